package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Memory here is the resident set, the program's own pages included, as `top` shows it.

const (
	kiB = 1 << 10
	miB = 1 << 20

	// restWindow is how long a process is watched at rest. CPU time comes in ticks of 10 ms, which is 0.05% of it.
	restWindow = 20 * time.Second
	// afterglow lets the tail of earlier work pass, such as a late Event.
	afterglow = 3 * time.Second
)

// createInstances makes those that are numbered from first up to, but not including, end.
func createInstances(b *testing.B, ns *fw.Namespace, first, end int, spec ...string) {
	b.Helper()
	for i := first; i < end; i++ {
		ns.CreateInstance(b, fmt.Sprintf("fleet%d", i), spec...)
	}
}

// awaitReadyCount asks for all instances in one request, so that the waiting costs the machine little.
func awaitReadyCount(b *testing.B, ns *fw.Namespace, want int) {
	b.Helper()
	fw.Eventually(b, fmt.Sprintf("%d instances to be Ready", want), func() error {
		return fw.Equal("their number", readyCount(b, ns), want)
	})
}

func readyCount(b *testing.B, ns *fw.Namespace) int {
	b.Helper()
	all := fw.Must(fw.Valkeeper.ValkeeperV1alpha1().Valkeys(ns.Name).List(ctx, metav1.ListOptions{}))(b).Items
	return len(slices.DeleteFunc(all, func(valkey v1alpha1.Valkey) bool { return fw.IsReady(valkey.Status) != nil }))
}

// operatorCalls counts, in the audit log, the operator's requests so far that pass the filter.
func operatorCalls(b *testing.B, counts func(fw.APICall) bool) (calls float64) {
	b.Helper()
	const account = "system:serviceaccount:" + fw.OperatorNamespace + ":" + fw.OperatorName
	for line := range strings.Lines(fw.TestCluster(b, "audit-log")) {
		var call fw.APICall
		// A line without its end is still being written.
		if strings.HasSuffix(line, "\n") {
			fw.Require(b, json.Unmarshal([]byte(line), &call))
		}
		if call.User.Username == account && counts(call) {
			calls++
		}
	}
	if calls == 0 {
		b.Fatal("the audit log shows no such request of the operator, so it cannot show silence")
	}
	return calls
}

func beyondLeaseAndWatches(call fw.APICall) bool {
	return call.Verb != "watch" && !strings.HasPrefix(call.RequestURI, "/apis/coordination.k8s.io/")
}

// restartOperator returns the new leader once it has looked at that many instances and has no work left. A benchmark
// starts with it, so that it inherits no heap from the one before.
func restartOperator(b *testing.B, instances int) *corev1.Pod {
	b.Helper()
	fw.StopOperator(b)()
	leader := new(fw.AwaitLeader(b))
	fw.AwaitSamples(b, leader, "that it has caught up", func(s fw.Samples) error {
		return errors.Join(
			s.Is(1, "valkeeper_leader"), s.Is(0, "valkeeper_workqueue_depth"),
			s.AtLeast(float64(instances), "valkeeper_pass_duration_seconds_count", `queue="instance"`))
	})
	return leader
}

func operatorMiB(b *testing.B, leader *corev1.Pod) float64 {
	b.Helper()
	time.Sleep(afterglow)
	return fw.Must(fw.Must(fw.Scrape(leader))(b).Sum("process_resident_memory_bytes"))(b) / miB
}

// operatorAtRest watches the operator for a while. Its CPU time includes one scrape, as it would in use.
func operatorAtRest(b *testing.B, leader *corev1.Pod) (percentOfCore, calls float64) {
	b.Helper()
	cpuSeconds := func() float64 { return fw.Must(fw.Must(fw.Scrape(leader))(b).Sum("process_cpu_seconds_total"))(b) }
	time.Sleep(afterglow)
	callsBefore, cpuBefore := operatorCalls(b, beyondLeaseAndWatches), cpuSeconds()
	time.Sleep(restWindow)
	return 100 * (cpuSeconds() - cpuBefore) / restWindow.Seconds(), operatorCalls(b, beyondLeaseAndWatches) - callsBefore
}

func BenchmarkFleetOfClusters(b *testing.B) { fw.Repeat(b, measureFleetOfClusters) }

func measureFleetOfClusters(b *testing.B) {
	const clusters = 10
	floor := bareStart(b, 6*clusters)
	leader, ns := restartOperator(b, 0), fw.NewNamespace(b)
	idle := operatorMiB(b, leader)
	took := fw.Timed(func() {
		createInstances(b, ns, 0, clusters, "arch: cluster")
		awaitReadyCount(b, ns, clusters)
	})
	fw.Record(fw.Measurement{Name: "fleet: ten clusters to Ready", Result: took, Target: 2 * floor, Floor: floor})
	if !fw.IsFirstRun(b) {
		return
	}

	_, calls := operatorAtRest(b, leader)
	fw.RecordAmount(fw.Amount{Name: "fleet: API calls at rest, ten clusters", Unit: fw.InCalls, Result: calls})
	fw.RecordAmount(fw.Amount{Name: "fleet: operator memory, ten clusters", Unit: fw.InMiB, Result: operatorMiB(b, leader), Target: 50, Floor: idle})
}

// createClutter makes Secrets of 2 KiB, and pods that a scheduling gate keeps from ever running.
func createClutter(b *testing.B, ns *fw.Namespace, count int) {
	b.Helper()
	var pod corev1.PodSpec
	fw.Require(b, json.Unmarshal(fw.Must(json.Marshal(fw.MergeYAML(b, fmt.Sprintf(`{schedulingGates: [{name: e2e.valkeeper.dev/never}],
  containers: [{name: app, image: "%s", securityContext: %s}]}`, fw.Image(fw.NewestVersion), fw.RestrictedContainer))))(b), &pod))
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		meta := metav1.ObjectMeta{Name: fmt.Sprintf("unrelated-%d", i), Labels: map[string]string{"app": "unrelated"}}
		group.Go(func() error {
			secret := &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"data": make([]byte, 2*kiB)}}
			_, secretErr := fw.Kube.CoreV1().Secrets(ns.Name).Create(ctx, secret, metav1.CreateOptions{})
			_, podErr := fw.Kube.CoreV1().Pods(ns.Name).Create(ctx, &corev1.Pod{ObjectMeta: meta, Spec: pod}, metav1.CreateOptions{})
			return errors.Join(secretErr, podErr)
		})
	}
	fw.Require(b, group.Wait())
}

// Both figures are of an operator that has just started, because its first lists are where clutter would cost most.
func BenchmarkFleetBesideClutter(b *testing.B) {
	// Two starts of the same operator differ by up to about this many MiB.
	const instances, clutter, noise = 10, 2000, 2
	settle(b)
	ns := fw.NewNamespace(b)
	createInstances(b, ns, 0, instances, fw.OnePod)
	awaitReadyCount(b, ns, instances)
	alone := operatorMiB(b, restartOperator(b, instances))
	createClutter(b, ns, clutter)
	fw.RecordAmount(fw.Amount{
		Name: fmt.Sprintf("fleet: operator memory beside %d other Secrets and pods each", clutter),
		Unit: fw.InMiB, Result: operatorMiB(b, restartOperator(b, instances)), Target: alone + noise, Floor: alone,
	})
}

// agentUsage is what the kernel has counted for one agent.
type agentUsage struct {
	at       time.Time
	cpu      time.Duration
	resident float64
}

func agentUsages(b *testing.B, in *fw.Instance) map[string]agentUsage {
	b.Helper()
	const tick = 10 * time.Millisecond
	usages := map[string]agentUsage{}
	for _, pod := range in.Pods(b) {
		out := fw.Must(in.Shell(pod.Name, `read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ < /proc/1/stat
while read -r key size _; do if [ "$key" = VmRSS: ]; then echo $((user + system)) "$size"; fi; done < /proc/1/status`))(b)
		var ticks, residentKiB int64
		fw.Must(fmt.Sscan(out, &ticks, &residentKiB))(b)
		usages[pod.Name] = agentUsage{at: time.Now(), cpu: time.Duration(ticks) * tick, resident: float64(residentKiB * kiB)}
	}
	return usages
}

// Each row is the hungriest agent of an instance, Sentinels' included.
func BenchmarkFleetAgents(b *testing.B) {
	settle(b)
	ns := fw.NewNamespace(b)
	var instances []*fw.Instance
	for _, arch := range fw.Architectures {
		instances = append(instances, ns.CreateInstance(b, string(arch), fw.ArchSpec(arch)))
	}
	awaitReadyCount(b, ns, len(instances))
	time.Sleep(afterglow)
	before := map[*fw.Instance]map[string]agentUsage{}
	for _, in := range instances {
		before[in] = agentUsages(b, in)
	}
	time.Sleep(restWindow)
	for _, in := range instances {
		memory := fw.Amount{Name: in.Name + ": agent memory at rest", Unit: fw.InMiB, Target: 12}
		cpu := fw.Amount{Name: in.Name + ": agent CPU at rest", Unit: fw.InPercentOfCore, Target: 0.3}
		for pod, now := range agentUsages(b, in) {
			then := before[in][pod]
			memory.Result = max(memory.Result, now.resident/miB)
			cpu.Result = max(cpu.Result, 100*(now.cpu-then.cpu).Seconds()/now.at.Sub(then.at).Seconds())
		}
		fw.RecordAmount(memory)
		fw.RecordAmount(cpu)
	}
}

// The instance is of the one architecture whose failover is the operator's work. The others are on a node of their own,
// and hang when it is cut off: no packet to their agents is answered or refused.
func BenchmarkFleetFailover(b *testing.B) {
	const others = 20
	settle(b)
	fw.StopOperator(b)
	ns, victim := fw.NewNamespace(b), fw.Workers[2]
	ns.RunOperator(b, fw.Workers[1])
	uncordon := fw.Cordon(b, victim)
	in := ns.CreateInstance(b, "cache", fw.ArchSpec(v1alpha1.ArchReplica))
	in.Seed(b)
	uncordon()
	stallAfter := func(trouble func()) time.Duration {
		return in.UnderLedger(b, fw.ServerKilled.Guarantee, func() {
			trouble()
			fw.ServerKilled.Inject(b, in, in.Primary(b, 0))
		}).LongestStall
	}

	alone := stallAfter(func() {})
	busy := stallAfter(func() {
		createInstances(b, ns, 0, others, fw.OnePod, "podTemplate: {spec: {nodeSelector: {kubernetes.io/hostname: "+victim+"}}}")
	})
	fw.Record(fw.Measurement{Name: "fleet: stall, server killed while 20 others are created", Result: busy, Target: alone + time.Second, Floor: alone})

	awaitReadyCount(b, ns, others+1)
	hung := stallAfter(func() {
		fw.Partition(b, victim, "all")
		awaitReadyCount(b, ns, 1)
	})
	fw.Record(fw.Measurement{Name: "fleet: stall, server killed while 20 others hang", Result: hung, Target: alone + time.Second, Floor: alone})
}
