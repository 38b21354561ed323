package e2e

import (
	"fmt"
	"net"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// A floor is what Kubernetes or Valkey takes for the same work with no operator.

// barePods are servers in a StatefulSet, each behind a trivial init container.
type barePods struct {
	ns    *fw.Namespace
	count int
}

// startBare also returns how long they took to be ready.
func startBare(b *testing.B, count int32) (barePods, time.Duration) {
	b.Helper()
	settle(b)
	bare := barePods{fw.NewNamespace(b), int(count)}
	return bare, fw.Timed(func() {
		fw.Require(b, bare.ns.Create(b, fw.StatefulSets, "bare", fmt.Sprintf(`
replicas: %d
podManagementPolicy: Parallel
serviceName: bare
selector: {matchLabels: {app: bare}}
template:
  metadata: {labels: {app: bare}}
  spec:
    automountServiceAccountToken: false
    initContainers: [{name: init, image: "%[2]s", command: [sh, -c, ":"], securityContext: %[3]s}]
    containers: [{name: valkey, image: "%[2]s", command: [valkey-server, --save, ""], securityContext: %[3]s}]`,
			count, fw.Image(fw.NewestVersion), fw.RestrictedContainer)))
		bare.awaitReady(b)
	})
}

func (p barePods) awaitReady(b *testing.B) {
	b.Helper()
	fw.Eventually(b, "the bare pods", func() error {
		set := fw.Must(fw.Kube.AppsV1().StatefulSets(p.ns.Name).Get(ctx, "bare", metav1.GetOptions{}))(b)
		return fw.Equal("the number that are ready", int(set.Status.ReadyReplicas), p.count)
	})
}

func (p barePods) remove(b *testing.B) {
	b.Helper()
	p.ns.Delete(b, fw.StatefulSets, "bare")
	p.ns.StartDeletion(b)
	settle(b)
}

func bareStart(b *testing.B, count int32) time.Duration {
	b.Helper()
	bare, took := startBare(b, count)
	bare.remove(b)
	return took
}

// bareRestarts is how long it takes to delete a pod and have its successor ready, so many times in a row.
func bareRestarts(b *testing.B, count int) time.Duration {
	b.Helper()
	bare, _ := startBare(b, 1)
	defer bare.remove(b)
	return fw.Timed(func() {
		for range count {
			bare.ns.AwaitReplacement(b, fw.Pods, "bare-0", func() { bare.ns.Delete(b, fw.Pods, "bare-0") })
			bare.awaitReady(b)
		}
	})
}

// proxyRest is longer than kube-proxy keeps one update apart from the next.
const proxyRest = 1500 * time.Millisecond

// bareRouting is one routing update: from the change of a Service's endpoint until a client reaches the new pod. The Service
// goes from the instance's replica, which refuses writes, to its primary.
func bareRouting(b *testing.B, in *fw.Instance) time.Duration {
	b.Helper()
	const service = "bare-route"
	selector := func(pod string) string { return "selector: {" + appsv1.StatefulSetPodNameLabel + ": " + pod + "}" }
	primary := in.Primary(b, 0)
	fw.Require(b, in.NS.Create(b, fw.Services, service, selector(in.Replica(b, 0)), "ports: [{port: 6379}]"))
	defer in.NS.Delete(b, fw.Services, service)
	target := in.Service(b, in.DefaultLogin(b))
	target.Mode, target.Address = wire.Plain, net.JoinHostPort(in.NS.Hostname(service), fw.ServerPort)
	fw.Eventually(b, "the first route", func() error { return in.NS.Client(b).Answers(target, "ROLE", fw.AsReplica) })
	writer := in.NS.Client(b).NewLedger(target, fw.KeepsAcknowledged)
	writer.Spec.ID = in.KeyTag(b, primary) + writer.Spec.ID
	writer.Start(b)
	time.Sleep(proxyRest)
	changed := time.Now()
	fw.Require(b, in.NS.Patch(b, fw.Services, service, "spec: {"+selector(primary)+"}"))
	return writer.Verify(b).FirstAck.Sub(changed)
}

// bareMigration is how long the servers take to move a quarter of the slots. It leaves the instance paused.
func bareMigration(b *testing.B, in *fw.Instance) time.Duration {
	b.Helper()
	admin, from, to := in.Admin(b), in.Primary(b, 0), in.Primary(b, 1)
	in.Edit(b, "paused: true")
	in.AwaitStatus(b, "to be paused", func(status v1alpha1.ValkeyStatus) error {
		return fw.Matches("the message", status.Message, "(?i)pause")
	})
	id := fw.Must(in.Ask(b, admin, to, "CLUSTER", "MYID"))(b)[0]
	return fw.Timed(func() {
		fw.Require(b, in.Answers(b, admin, from, "CLUSTER MIGRATESLOTS SLOTSRANGE 0 4095 NODE "+id, fw.OK))
		fw.Eventually(b, "the move", func() error {
			return in.Answers(b, admin, from, "CLUSTER GETSLOTMIGRATIONS", `^name \S+ operation EXPORT slot_ranges 0-4095( \S+){10,14} state success`)
		})
	})
}
