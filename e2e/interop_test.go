//go:build sweep

package e2e

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// `make e2e-interop` builds these.
const (
	certManagerProgram = "../dist/bin/certmanager"
	pythonArchive      = "../dist/e2e-python.tar"
)

var (
	issuers      = fw.NewKind("Issuer", "cert-manager.io", "v1", "issuers")
	certificates = fw.NewKind("Certificate", "cert-manager.io", "v1", "certificates")
)

//go:embed testdata/client.py
var pythonClient string

// runCertManager installs cert-manager's CRDs, which then stay, and runs its controllers until the test ends.
func runCertManager(t *testing.T, ns *fw.Namespace) {
	t.Helper()
	module := fw.Must(fw.RunCommand("go", "-C", "../hack/certmanager", "list", "-m", "-f", "{{.Dir}}", "github.com/cert-manager/cert-manager"))(t)
	crds := filepath.Join(strings.TrimSpace(module), "deploy", "crds")
	fw.Must(fw.Kubectl("apply", "--server-side", "--filename", crds))(t)
	fw.Eventually(t, "the CRDs to be established", func() error {
		_, err := fw.Kubectl("wait", "--for", "condition=Established", "--filename", crds)
		return err
	})

	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), certManagerProgram, fw.Kubeconfig, ns.Name)
	cmd.Stdout, cmd.Stderr = &log, &log
	fw.Require(t, cmd.Start())
	t.Cleanup(func() {
		if err := cmd.Wait(); t.Failed() {
			t.Logf("log of cert-manager (%v):\n%s", err, &log)
		}
	})
}

func TestInteropCertManager(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	runCertManager(t, ns)
	fw.Require(t, errors.Join(
		ns.Create(t, issuers, "bootstrap", "selfSigned: {}"),
		ns.Create(t, certificates, "root", "{isCA: true, commonName: root, secretName: root, issuerRef: {name: bootstrap}}"),
		ns.Create(t, issuers, "own", "ca: {secretName: root}")))
	in := ns.CreateInstance(t, "cache", "arch: cluster", "tls: {issuerRef: {name: own, kind: Issuer}}")
	seeded := in.Seed(t)
	issued := func(t *testing.T) fw.KeyPair {
		return fw.KeyPair{Certificate: ns.Secret(t, "cache-tls")[corev1.TLSCertKey]}
	}

	fw.Step(t, "issues", func(t *testing.T) {
		root := bytes.TrimSpace(ns.Secret(t, "root")[corev1.TLSCertKey])
		fw.Require(t, errors.Join(
			fw.Equal("ca.crt", string(bytes.TrimSpace(ns.Secret(t, "cache-connection")[fw.CAKey])), string(root)),
			in.Serves(t, issued(t))))
		in.CheckReach(t, ns.Client(t))
	})
	fw.Step(t, "issues again when the Secret is deleted", func(t *testing.T) {
		before, held := in.Incarnations(t), ns.Client(t).Hold(t, in.Listeners(t)[0])
		in.UnderLedger(t, fw.NeverFails, func() {
			ns.AwaitReplacement(t, fw.Secrets, "cache-tls", func() { ns.Delete(t, fw.Secrets, "cache-tls") })
			in.AwaitServed(t, issued(t))
		})
		fw.Require(t, errors.Join(held.IsOpen(), in.NotRestartedSince(t, before)))
	})
	fw.Step(t, "covers load balancers", func(t *testing.T) {
		in.Expose(t, fw.LoadBalancer)
		in.CheckReach(t, ns.ClientFor(t, fw.LoadBalancer))
	})
	fw.Step(t, "issues a client certificate", func(t *testing.T) {
		in.Change(t, "tls: {requireClientCert: true}")
		fw.Eventually(t, "clients without one to be turned away", func() error {
			return in.TurnsAway(t, func(target *wire.Target) { target.TLS.Certificate, target.TLS.Key = nil, nil })
		})
	})
	seeded.Verify(t)
}

func TestInteropPython(t *testing.T) {
	t.Parallel()
	fw.TestCluster(t, "load", fw.Must(filepath.Abs(pythonArchive))(t))
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch))
		for _, serviceType := range []corev1.ServiceType{fw.ClusterIP, fw.NodePort, fw.LoadBalancer} {
			fw.Step(t, string(serviceType), func(t *testing.T) {
				in.Expose(t, serviceType)
				// Once these ways are open, the script needs no retries.
				in.CheckReach(t, in.NS.ClientFor(t, serviceType))
				for _, target := range in.Entrances(t) {
					runPython(t, in, serviceType, target)
				}
			})
		}
	})
}

func runPython(t *testing.T, in *fw.Instance, serviceType corev1.ServiceType, target wire.Target) {
	t.Helper()
	host, port, err := net.SplitHostPort(target.Address)
	fw.Require(t, err)
	name, place := strings.ToLower(fmt.Sprintf("python-%s-%s", target.Mode, serviceType)), ""
	if serviceType != fw.ClusterIP {
		place = fw.OutsideSpec(t)
	}
	fw.Require(t, in.NS.Create(t, fw.Pods, name, place, fmt.Sprintf(`{nodeName: %s, restartPolicy: Never, containers: [
  {name: python, image: "valkeeper.dev/e2e-python:dev", imagePullPolicy: IfNotPresent, args: ["-c", %q, %q, %q, %q],
   envFrom: [{secretRef: {name: %s-connection}}], securityContext: %s}]}`,
		fw.Workers[0], pythonClient, target.Mode, host, port, in.Name, fw.RestrictedContainer)))
	fw.Eventually(t, name+" to succeed", func() error {
		phase := fw.Must(in.Pod(name))(t).Status.Phase
		if phase == corev1.PodFailed {
			t.Fatalf("%s failed; its log is in the report", name)
		}
		return fw.Equal("its phase", phase, corev1.PodSucceeded)
	})
}
