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

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// `make e2e-interop` builds these.
const (
	certManagerProgram = "../dist/bin/certmanager"
	pythonArchive      = "../dist/e2e-python.tar"
)

var (
	issuers      = newKind("Issuer", "cert-manager.io", "v1", "issuers")
	certificates = newKind("Certificate", "cert-manager.io", "v1", "certificates")
)

//go:embed testdata/client.py
var pythonClient string

// runCertManager installs cert-manager's CRDs, which then stay, and runs its controllers until the test ends.
func (ns *namespace) runCertManager(t *testing.T) {
	t.Helper()
	module := must(runCommand("go", "-C", "../hack/certmanager", "list", "-m", "-f", "{{.Dir}}", "github.com/cert-manager/cert-manager"))(t)
	crds := filepath.Join(strings.TrimSpace(module), "deploy", "crds")
	must(kubectl("apply", "--server-side", "--filename", crds))(t)
	eventually(t, "the CRDs to be established", func() error {
		_, err := kubectl("wait", "--for", "condition=Established", "--filename", crds)
		return err
	})

	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), certManagerProgram, kubeconfig, ns.name)
	cmd.Stdout, cmd.Stderr = &log, &log
	require(t, cmd.Start())
	t.Cleanup(func() {
		if err := cmd.Wait(); t.Failed() {
			t.Logf("log of cert-manager (%v):\n%s", err, &log)
		}
	})
}

func TestInteropCertManager(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.runCertManager(t)
	require(t, errors.Join(
		ns.create(t, issuers, "bootstrap", "selfSigned: {}"),
		ns.create(t, certificates, "root", "{isCA: true, commonName: root, secretName: root, issuerRef: {name: bootstrap}}"),
		ns.create(t, issuers, "own", "ca: {secretName: root}")))
	in := ns.createInstance(t, "cache", "arch: cluster", "tls: {issuerRef: {name: own, kind: Issuer}}")
	seeded := in.seed(t)
	issued := func(t *testing.T) keyPair { return keyPair{certificate: ns.secret(t, "cache-tls")[corev1.TLSCertKey]} }

	step(t, "issues", func(t *testing.T) {
		root := bytes.TrimSpace(ns.secret(t, "root")[corev1.TLSCertKey])
		require(t, errors.Join(
			equal("ca.crt", string(bytes.TrimSpace(ns.secret(t, "cache-connection")[caKey])), string(root)),
			in.serves(t, issued(t))))
		in.checkReach(t, ns.client(t))
	})
	step(t, "issues again when the Secret is deleted", func(t *testing.T) {
		before, held := in.incarnations(t), ns.client(t).hold(t, in.listeners(t)[0])
		in.underLedger(t, neverFails, func() {
			ns.awaitReplacement(t, secrets, "cache-tls", func() { ns.delete(t, secrets, "cache-tls") })
			in.awaitServed(t, issued(t))
		})
		require(t, errors.Join(held.isOpen(), in.notRestartedSince(t, before)))
	})
	step(t, "covers load balancers", func(t *testing.T) {
		in.expose(t, loadBalancer)
		in.checkReach(t, ns.clientFor(t, loadBalancer))
	})
	step(t, "issues a client certificate", func(t *testing.T) {
		in.change(t, "tls: {requireClientCert: true}")
		eventually(t, "clients without one to be turned away", func() error {
			return in.turnsAway(t, func(target *wire.Target) { target.TLS.Certificate, target.TLS.Key = nil, nil })
		})
	})
	seeded.verify(t)
}

func TestInteropPython(t *testing.T) {
	t.Parallel()
	testCluster(t, "load", must(filepath.Abs(pythonArchive))(t))
	forEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch))
		for _, serviceType := range []corev1.ServiceType{clusterIP, nodePort, loadBalancer} {
			step(t, string(serviceType), func(t *testing.T) {
				in.expose(t, serviceType)
				// Once these ways are open, the script needs no retries.
				in.checkReach(t, in.ns.clientFor(t, serviceType))
				for _, target := range in.entrances(t) {
					runPython(t, in, serviceType, target)
				}
			})
		}
	})
}

func runPython(t *testing.T, in *instance, serviceType corev1.ServiceType, target wire.Target) {
	t.Helper()
	host, port, err := net.SplitHostPort(target.Address)
	require(t, err)
	name, place := strings.ToLower(fmt.Sprintf("python-%s-%s", target.Mode, serviceType)), ""
	if serviceType != clusterIP {
		place = outsideSpec(t)
	}
	require(t, in.ns.create(t, pods, name, place, fmt.Sprintf(`{nodeName: %s, restartPolicy: Never, containers: [
  {name: python, image: "valkeeper.dev/e2e-python:dev", imagePullPolicy: IfNotPresent, args: ["-c", %q, %q, %q, %q],
   envFrom: [{secretRef: {name: %s-connection}}], securityContext: %s}]}`,
		workers[0], pythonClient, target.Mode, host, port, in.name, restrictedContainer)))
	eventually(t, name+" to succeed", func() error {
		phase := must(in.pod(name))(t).Status.Phase
		if phase == corev1.PodFailed {
			t.Fatalf("%s failed; its log is in the report", name)
		}
		return equal("its phase", phase, corev1.PodSucceeded)
	})
}
