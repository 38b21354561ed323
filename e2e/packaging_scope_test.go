//go:build sweep

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// expectUntouched shows that no operator works on the instance.
func (in *instance) expectUntouched(t testing.TB) {
	t.Helper()
	valkey := in.get(t)
	require(t, errors.Join(
		equal("the phase of "+in.name, valkey.Status.Phase, ""),
		equal("the number of its finalizers", len(valkey.Finalizers), 0),
		equal("the number of its pods", len(in.pods(t)), 0)))
}

func TestPackagingNamespaced(t *testing.T) {
	stopOperator(t)
	ns := newNamespace(t)
	foreign := newNamespace(t).createInstance(t, "foreign", onePod)
	must(ns.kubectl("apply", "--filename", "../deploy/namespaced"))(t)
	in := ns.createInstance(t, "cache")
	seeded := in.seed(t)

	step(t, "has no rights beyond its namespace", func(t *testing.T) {
		for _, question := range []string{"list nodes", "list secrets --all-namespaces", "list valkeys --namespace " + foreign.ns.name} {
			// kubectl exits with 1 when it says no.
			answer, _ := kubectl(append([]string{"auth", "can-i", "--as=system:serviceaccount:" + ns.name + ":" + operatorName}, strings.Fields(question)...)...)
			require(t, equal("whether it can "+question, strings.TrimSpace(answer), "no"))
		}
		foreign.expectUntouched(t)
	})
	step(t, "fails over", func(t *testing.T) {
		failPrimary(t, in, podForceDeleted)
		seeded.verify(t)
	})
	step(t, "announces node ports", func(t *testing.T) {
		in.expose(t, nodePort)
		in.checkReach(t, ns.clientFor(t, nodePort))
	})
	step(t, "serves a user", func(t *testing.T) { in.createUser(t, "app").awaitReady(t) })
	step(t, "says that it reads no Nodes, and is refused nothing", func(t *testing.T) {
		visible := condition(in.get(t).Status.Conditions, v1alpha1.ConditionNodesVisible)
		in.remove(t)
		log := ns.operatorsLog(t)
		require(t, errors.Join(equal("NodesVisible", visible.Status, metav1.ConditionFalse), matches("the log", log, "does not read Nodes")))
		if strings.Contains(log, "is forbidden: User") {
			t.Errorf("the operator lacks a right:\n%s", log)
		}
	})
}

func TestPackagingSplitsAFleetByLabel(t *testing.T) {
	stopOperator(t)
	ns := newNamespace(t)
	install := func(fleet string) (uninstall func()) {
		helm(t, ns.name, "install", fleet, chartDir, "--set", "crds.install=false,replicas=1,selector=fleet="+fleet)
		uninstall = undoAtCleanup(t, func() { helmUninstall(t, ns.name, fleet, fleet+"-valkeeper") })
		awaitRollout(t, ns.name, fleet+"-valkeeper")
		return uninstall
	}
	join := func(t *testing.T, in *instance, fleet string) {
		require(t, ns.patch(t, valkeys, in.name, "metadata: {labels: {fleet: "+fleet+"}}"))
	}
	blue, green, neither := ns.createInstance(t, "blue", onePod), ns.createInstance(t, "green", onePod), ns.createInstance(t, "neither", onePod)
	join(t, blue, "blue")
	join(t, green, "green")
	blueUser, greenUser := blue.createUser(t, "blue-app"), green.createUser(t, "green-app")

	uninstallBlue := install("blue")
	step(t, "one operator leaves the other's instances and users alone", func(t *testing.T) {
		blue.awaitReady(t)
		blueUser.awaitReady(t)
		green.expectUntouched(t)
		require(t, equal("the status of the other's user", fmt.Sprint(must(ns.get(valkeyUsers, "green-app"))(t).Object["status"]), "<nil>"))
	})
	install("green")
	step(t, "both lead at once", func(t *testing.T) {
		green.awaitReady(t)
		greenUser.awaitReady(t)
		blue.change(t, "config: {maxclients: 500}")
		leases := must(kube.CoordinationV1().Leases(ns.name).List(ctx, metav1.ListOptions{}))(t).Items
		require(t, equal("the number of Leases", len(leases), 2))
		neither.expectUntouched(t)
	})
	step(t, "a new label moves an instance without a restart", func(t *testing.T) {
		seeded, before := blue.seed(t), blue.incarnations(t)
		join(t, blue, "green")
		blue.change(t, "config: {maxclients: 600}")
		blueUser.awaitReady(t)
		uninstallBlue()
		blue.change(t, "config: {maxclients: 700}")
		require(t, blue.notRestartedSince(t, before))
		seeded.verify(t)
	})
	blue.remove(t)
	green.remove(t)
}

// TestPackagingOutsideTheCluster runs the operator as a plain process. The host has no route to pods, so the process
// joins the network of the control plane, and has nothing else of the cluster but a kubeconfig.
func TestPackagingOutsideTheCluster(t *testing.T) {
	dir := t.TempDir()
	program, config := filepath.Join(dir, "valkeeper"), filepath.Join(dir, "kubeconfig")
	runIn(t, "..", nil, "go", "build", "-o", program, "./cmd/valkeeper")

	server := must(kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{}))(t)
	access := must(clientcmd.LoadFromFile(kubeconfig))(t)
	require(t, clientcmd.ResolveLocalPaths(access))
	for _, cluster := range access.Clusters {
		cluster.Server = "https://" + net.JoinHostPort(server.Endpoints[0].Addresses[0], fmt.Sprint(*server.Ports[0].Port))
	}
	require(t, clientcmd.WriteToFile(*access, config))

	stopOperator(t)
	ns := newNamespace(t)
	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "nsenter", "--net="+strings.TrimSpace(testCluster(t, "network")),
		program, "--kubeconfig", config, "--health-address=127.0.0.1:0", "--metrics-address=127.0.0.1:0")
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, &log, &log
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, commandTimeout
	require(t, cmd.Start())
	t.Cleanup(func() {
		if err := cmd.Wait(); t.Failed() || !cmd.ProcessState.Success() {
			t.Errorf("log of the operator (%v):\n%s", err, &log)
		}
	})

	in := ns.createInstance(t, "cache")
	seeded := in.seed(t)
	failPrimary(t, in, podForceDeleted)
	seeded.verify(t)
	in.remove(t)
}
