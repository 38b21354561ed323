package e2e

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Each benchmark measures once, for the table that TestMain prints, and is meant for -benchtime 1x. A missed target
// fails nothing. A broken guarantee does.

// settle waits until the pods of earlier benchmarks no longer compete for the machine.
func settle(b *testing.B) {
	b.Helper()
	eventually(b, "earlier pods to go", func() error {
		terminating := must(kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Terminating"}))(b)
		for _, ns := range terminating.Items {
			if left := must(kube.CoreV1().Pods(ns.Name).List(ctx, metav1.ListOptions{}))(b).Items; len(left) > 0 {
				return fmt.Errorf("%s still has %d", ns.Name, len(left))
			}
		}
		return nil
	})
}

// bareStart is how long Kubernetes alone takes to start that many servers, each behind a trivial init container.
func bareStart(b *testing.B, count int32) time.Duration {
	b.Helper()
	settle(b)
	ns := newNamespace(b)
	took := timed(func() {
		require(b, ns.create(b, statefulSets, "bare", fmt.Sprintf(`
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
			count, image(newestVersion), restrictedContainer)))
		eventually(b, "the bare pods", func() error {
			set := must(kube.AppsV1().StatefulSets(ns.name).Get(ctx, "bare", metav1.GetOptions{}))(b)
			return equal("the number that are ready", set.Status.ReadyReplicas, count)
		})
	})
	ns.startDeletion(b)
	settle(b)
	return took
}

func BenchmarkForm(b *testing.B) {
	podCount := map[v1alpha1.Arch]int32{v1alpha1.ArchReplica: 2, v1alpha1.ArchFailover: 5, v1alpha1.ArchCluster: 6}
	for _, arch := range architectures {
		b.Run(string(arch), func(b *testing.B) {
			floor, ns := bareStart(b, podCount[arch]), newNamespace(b)
			took := timed(func() { ns.createInstance(b, "cache", archSpec(arch)).awaitReady(b) })
			name := fmt.Sprintf("%s: apply to Ready (%.1fx a bare StatefulSet)", arch, took.Seconds()/floor.Seconds())
			record(measurement{name: name, result: took, target: floor * 5 / 2, floor: floor})
		})
	}
}

func BenchmarkUsers(b *testing.B) {
	settle(b)
	in := newInstance(b, "arch: cluster")
	in.awaitWhole(b)
	// The floor is the time that it takes to ask six members.
	floor := timed(func() { in.awaitAll(b, in.defaultLogin(b), "PING", pong) })

	in.ns.setPassword(b, "app", "first-password")
	record(measurement{name: "cluster: new user on all members", target: time.Second, floor: floor, result: timed(func() {
		in.createUser(b, "app", "passwordSecrets: [app]")
		in.awaitAll(b, login{"app", "first-password"}, "PING", pong)
	})})
	in.ns.awaitFinalizer(b, secrets, "app", true)
	record(measurement{name: "cluster: changed password on all members", target: time.Second, floor: floor, result: timed(func() {
		in.ns.setPassword(b, "app", "second-password")
		in.awaitAll(b, login{"app", "second-password"}, "PING", pong)
	})})

	const users = 200
	many := measurement{name: fmt.Sprintf("cluster: %d users Ready", users), target: 10 * time.Second}
	many.result = timed(func() {
		many.floor = timed(func() {
			for i := range users {
				in.createUser(b, fmt.Sprintf("user-%d", i))
			}
		})
		eventually(b, "all users to be Ready", func() error {
			for _, u := range must(valkeeper.ValkeeperV1alpha1().ValkeyUsers(in.ns.name).List(ctx, metav1.ListOptions{}))(b).Items {
				if err := equal("the phase of "+u.Name, u.Status.Phase, v1alpha1.UserReady); err != nil {
					return err
				}
			}
			return nil
		})
	})
	record(many)
}

// silentFaultTarget is the stall allowed when a primary falls silent, which takes failureTimeout to notice.
const silentFaultTarget = failureTimeout + 2*time.Second

func BenchmarkPrimaryFails(b *testing.B) {
	const ms = time.Millisecond
	stalls := []struct {
		fault                  fault
		cluster, others, floor time.Duration
	}{
		{serverKilled, 500 * ms, 2000 * ms, 0},
		{containerKilled, 500 * ms, 2000 * ms, 0},
		{podDeleted, 200 * ms, 2000 * ms, 0},
		{podEvicted, 200 * ms, 2000 * ms, 0},
		{podForceDeleted, 500 * ms, 2000 * ms, 0},
		{serverFrozen, silentFaultTarget, silentFaultTarget, failureTimeout},
	}
	for _, arch := range architectures {
		b.Run(string(arch), func(b *testing.B) {
			settle(b)
			in := newInstance(b, archSpec(arch))
			in.seed(b)
			for _, stall := range stalls {
				progress := in.underLedger(b, stall.fault.guarantee, func() { stall.fault.inject(b, in, in.primary(b, 0)) })
				m := measurement{name: fmt.Sprintf("%s: stall, %s", arch, stall.fault.name), result: progress.LongestStall, target: stall.others, floor: stall.floor}
				if arch == v1alpha1.ArchCluster {
					m.target = stall.cluster
				}
				record(m)
			}
		})
	}
}

func BenchmarkNodeFails(b *testing.B) {
	settle(b)
	f := newFleet(b)
	for _, outage := range []struct {
		name  string
		begin func() (end func())
	}{
		{"node cut off", func() func() { return partition(b, f.victim, "all") }},
		{"node powered off", func() func() { return powerOff(b, f.victim) }},
	} {
		old, writers := f.aim(b, f.victim), f.startLedgers(b, keepsReplicated)
		end := outage.begin()
		f.awaitFailover(b, old, writers)
		end()
		f.verify(b, old, writers)
		for _, in := range f.replicated {
			stall := writers[in].progress(b).LongestStall
			record(measurement{name: in.name + ": stall, " + outage.name, result: stall, target: silentFaultTarget, floor: failureTimeout})
		}
	}
}

// loadedInstance holds 300,000 keys of 200 bytes.
func loadedInstance(b *testing.B, arch v1alpha1.Arch) (*instance, dataset) {
	b.Helper()
	in := newInstance(b, archSpec(arch), memorySpec("512Mi"))
	return in, dataset{in: in, prefix: "key:", count: 300_000, size: 200}.write(b)
}

// timeChange completes the measurement with the time from an edit to Ready, under a ledger.
func timeChange(b *testing.B, in *instance, m measurement, spec string) (measurement, wire.Progress) {
	b.Helper()
	progress := in.underLedger(b, keepsAcknowledged, func() { m.result = timed(func() { in.change(b, spec) }) })
	return m, progress
}

func BenchmarkClusterChanges(b *testing.B) {
	wave := bareStart(b, 3)
	in, seeded := loadedInstance(b, v1alpha1.ArchCluster)

	for _, change := range []struct {
		name, spec string
		target     time.Duration
	}{
		{"change a live option", "config: {hz: 20}", time.Second},
		{"change the memory limit", memorySpec("640Mi"), 3 * time.Second},
	} {
		before := in.incarnations(b)
		m, _ := timeChange(b, in, measurement{name: "cluster: " + change.name, target: change.target}, change.spec)
		if in.notRestartedSince(b, before) != nil {
			m.flaw = "pods restarted"
		}
		record(m)
	}

	out, _ := timeChange(b, in, measurement{name: "cluster: 3 to 4 shards", target: 10 * time.Second, floor: wave}, "shards: 4")
	record(out)
	back, _ := timeChange(b, in, measurement{name: "cluster: 4 to 3 shards", target: 6 * time.Second}, "shards: 3")
	record(back)

	// At best the replicas start together, and then the old primaries.
	roll, progress := timeChange(b, in, measurement{name: "cluster: roll six pods", target: 25 * time.Second, floor: 2 * wave}, restartSpec())
	record(roll)
	stall := measurement{name: "cluster: stall, roll", result: progress.LongestStall, target: 100 * time.Millisecond}
	if progress.Errors > 0 {
		stall.flaw = fmt.Sprintf("%d client errors", progress.Errors)
	}
	record(stall)
	seeded.verify(b)
}

func BenchmarkFailoverRoll(b *testing.B) {
	wave := bareStart(b, 1)
	in, seeded := loadedInstance(b, v1alpha1.ArchFailover)
	roll, _ := timeChange(b, in, measurement{name: "failover: roll", target: 25 * time.Second, floor: 2 * wave}, restartSpec())
	record(roll)
	seeded.verify(b)
}
