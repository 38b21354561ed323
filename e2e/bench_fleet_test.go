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
func (ns *namespace) createInstances(b *testing.B, first, end int, spec ...string) {
	b.Helper()
	for i := first; i < end; i++ {
		ns.createInstance(b, fmt.Sprintf("fleet%d", i), spec...)
	}
}

// awaitReadyCount asks for all instances in one request, so that the waiting costs the machine little.
func (ns *namespace) awaitReadyCount(b *testing.B, want int) {
	b.Helper()
	eventually(b, fmt.Sprintf("%d instances to be Ready", want), func() error {
		all := must(valkeeper.ValkeeperV1alpha1().Valkeys(ns.name).List(ctx, metav1.ListOptions{}))(b).Items
		ready := slices.DeleteFunc(all, func(valkey v1alpha1.Valkey) bool { return isReady(valkey.Status) != nil })
		return equal("their number", len(ready), want)
	})
}

// operatorCalls counts, in the audit log, the operator's requests so far that pass the filter.
func operatorCalls(b *testing.B, counts func(apiCall) bool) (calls float64) {
	b.Helper()
	const account = "system:serviceaccount:" + operatorNamespace + ":" + operatorName
	for line := range strings.Lines(testCluster(b, "audit-log")) {
		var call apiCall
		// A line without its end is still being written.
		if strings.HasSuffix(line, "\n") {
			require(b, json.Unmarshal([]byte(line), &call))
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

func beyondLeaseAndWatches(call apiCall) bool {
	return call.Verb != "watch" && !strings.HasPrefix(call.RequestURI, "/apis/coordination.k8s.io/")
}

// restartOperator returns the new leader once it has looked at that many instances and has no work left. A benchmark
// starts with it, so that it inherits no heap from the one before.
func restartOperator(b *testing.B, instances int) *corev1.Pod {
	b.Helper()
	stopOperator(b)()
	leader := new(awaitLeader(b))
	awaitSamples(b, leader, "that it has caught up", func(s samples) error {
		return errors.Join(
			s.is(1, "valkeeper_leader"), s.is(0, "valkeeper_workqueue_depth"),
			s.atLeast(float64(instances), "valkeeper_pass_duration_seconds_count", `queue="instance"`))
	})
	return leader
}

func operatorMiB(b *testing.B, leader *corev1.Pod) float64 {
	b.Helper()
	time.Sleep(afterglow)
	return must(must(scrape(leader))(b).sum("process_resident_memory_bytes"))(b) / miB
}

// operatorAtRest watches the operator for a while. Its CPU time includes one scrape, as it would in use.
func operatorAtRest(b *testing.B, leader *corev1.Pod) (percentOfCore, calls float64) {
	b.Helper()
	cpuSeconds := func() float64 { return must(must(scrape(leader))(b).sum("process_cpu_seconds_total"))(b) }
	time.Sleep(afterglow)
	callsBefore, cpuBefore := operatorCalls(b, beyondLeaseAndWatches), cpuSeconds()
	time.Sleep(restWindow)
	return 100 * (cpuSeconds() - cpuBefore) / restWindow.Seconds(), operatorCalls(b, beyondLeaseAndWatches) - callsBefore
}

func BenchmarkFleetOfClusters(b *testing.B) {
	const clusters = 10
	floor := bareStart(b, 6*clusters)
	leader, ns := restartOperator(b, 0), newNamespace(b)
	idle := operatorMiB(b, leader)
	took := timed(func() {
		ns.createInstances(b, 0, clusters, "arch: cluster")
		ns.awaitReadyCount(b, clusters)
	})
	name := fmt.Sprintf("fleet: ten clusters to Ready (%.1fx sixty bare pods)", took.Seconds()/floor.Seconds())
	record(measurement{name: name, result: took, target: floor * 3 / 2, floor: floor})

	_, calls := operatorAtRest(b, leader)
	recordAmount(amount{name: "fleet: API calls at rest, ten clusters", unit: inCalls, result: calls})
	recordAmount(amount{name: "fleet: operator memory, ten clusters", unit: inMiB, result: operatorMiB(b, leader), target: 50, floor: idle})
}

func BenchmarkFleetOfHundred(b *testing.B) {
	const few, many = 10, 100
	settle(b)
	leader, ns := restartOperator(b, 0), newNamespace(b)
	idle := operatorMiB(b, leader)
	idleCPU, _ := operatorAtRest(b, leader)
	ns.createInstances(b, 0, few, onePod)
	ns.awaitReadyCount(b, few)
	withFew := operatorMiB(b, leader)
	recordAmount(amount{name: "fleet: operator memory, 10 instances", unit: inMiB, result: withFew, target: 50, floor: idle})

	// A few at a time, so that a machine that cannot carry them all fails the benchmark before it is swamped.
	for made := few; made < many; made += few {
		ns.createInstances(b, made, made+few, onePod)
		ns.awaitReadyCount(b, made+few)
	}
	cpu, calls := operatorAtRest(b, leader)
	withMany := operatorMiB(b, leader)
	recordAmount(amount{
		name: fmt.Sprintf("fleet: operator memory for each further one (%.1f MiB at 100)", withMany),
		unit: inKiB, result: (withMany - withFew) * kiB / (many - few), target: 200,
	})
	recordAmount(amount{name: "fleet: operator CPU at rest, 100 instances", unit: inPercentOfCore, result: cpu, target: 3, floor: idleCPU})
	recordAmount(amount{name: "fleet: API calls at rest, 100 instances", unit: inCalls, result: calls})

	isWrite := func(call apiCall) bool {
		return call.ObjectRef.Namespace == ns.name && !slices.Contains([]string{"get", "list", "watch"}, call.Verb)
	}
	before := operatorCalls(b, isWrite)
	restartOperator(b, many)
	time.Sleep(quietWindow)
	recordAmount(amount{name: "fleet: writes after an operator restart, 100 instances", unit: inCalls, result: operatorCalls(b, isWrite) - before})
}

// createClutter makes Secrets of 2 KiB, and pods that a scheduling gate keeps from ever running.
func (ns *namespace) createClutter(b *testing.B, count int) {
	b.Helper()
	var pod corev1.PodSpec
	require(b, json.Unmarshal(must(json.Marshal(mergeYAML(b, fmt.Sprintf(`{schedulingGates: [{name: e2e.valkeeper.dev/never}],
  containers: [{name: app, image: "%s", securityContext: %s}]}`, image(newestVersion), restrictedContainer))))(b), &pod))
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		meta := metav1.ObjectMeta{Name: fmt.Sprintf("unrelated-%d", i), Labels: map[string]string{"app": "unrelated"}}
		group.Go(func() error {
			secret := &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"data": make([]byte, 2*kiB)}}
			_, secretErr := kube.CoreV1().Secrets(ns.name).Create(ctx, secret, metav1.CreateOptions{})
			_, podErr := kube.CoreV1().Pods(ns.name).Create(ctx, &corev1.Pod{ObjectMeta: meta, Spec: pod}, metav1.CreateOptions{})
			return errors.Join(secretErr, podErr)
		})
	}
	require(b, group.Wait())
}

// Both figures are of an operator that has just started, because its first lists are where clutter would cost most.
func BenchmarkFleetBesideClutter(b *testing.B) {
	// Two starts of the same operator differ by up to about this many MiB.
	const instances, clutter, noise = 10, 2000, 2
	settle(b)
	ns := newNamespace(b)
	ns.createInstances(b, 0, instances, onePod)
	ns.awaitReadyCount(b, instances)
	alone := operatorMiB(b, restartOperator(b, instances))
	ns.createClutter(b, clutter)
	recordAmount(amount{
		name: fmt.Sprintf("fleet: operator memory beside %d other Secrets and pods each", clutter),
		unit: inMiB, result: operatorMiB(b, restartOperator(b, instances)), target: alone + noise, floor: alone,
	})
}

// agentUsage is what the kernel has counted for one agent.
type agentUsage struct {
	at       time.Time
	cpu      time.Duration
	resident float64
}

func (in *instance) agentUsages(b *testing.B) map[string]agentUsage {
	b.Helper()
	const tick = 10 * time.Millisecond
	usages := map[string]agentUsage{}
	for _, pod := range in.pods(b) {
		out := must(in.shell(pod.Name, `read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ < /proc/1/stat
while read -r key size _; do if [ "$key" = VmRSS: ]; then echo $((user + system)) "$size"; fi; done < /proc/1/status`))(b)
		var ticks, residentKiB int64
		must(fmt.Sscan(out, &ticks, &residentKiB))(b)
		usages[pod.Name] = agentUsage{at: time.Now(), cpu: time.Duration(ticks) * tick, resident: float64(residentKiB * kiB)}
	}
	return usages
}

// Each row is the hungriest agent of an instance, Sentinels' included.
func BenchmarkFleetAgents(b *testing.B) {
	settle(b)
	ns := newNamespace(b)
	var instances []*instance
	for _, arch := range architectures {
		instances = append(instances, ns.createInstance(b, string(arch), archSpec(arch)))
	}
	ns.awaitReadyCount(b, len(instances))
	time.Sleep(afterglow)
	before := map[*instance]map[string]agentUsage{}
	for _, in := range instances {
		before[in] = in.agentUsages(b)
	}
	time.Sleep(restWindow)
	for _, in := range instances {
		memory := amount{name: in.name + ": agent memory at rest", unit: inMiB, target: 12}
		cpu := amount{name: in.name + ": agent CPU at rest", unit: inPercentOfCore, target: 0.3}
		for pod, now := range in.agentUsages(b) {
			then := before[in][pod]
			memory.result = max(memory.result, now.resident/miB)
			cpu.result = max(cpu.result, 100*(now.cpu-then.cpu).Seconds()/now.at.Sub(then.at).Seconds())
		}
		recordAmount(memory)
		recordAmount(cpu)
	}
}

// The instance is of the one architecture whose failover is the operator's work. The others are on a node of their own,
// and hang when it is cut off: no packet to their agents is answered or refused.
func BenchmarkFleetFailover(b *testing.B) {
	const others = 20
	settle(b)
	stopOperator(b)
	ns, victim := newNamespace(b), workers[2]
	ns.runOperator(b, workers[1])
	uncordon := cordon(b, victim)
	in := ns.createInstance(b, "cache", archSpec(v1alpha1.ArchReplica))
	in.seed(b)
	uncordon()
	stallAfter := func(trouble func()) time.Duration {
		return in.underLedger(b, serverKilled.guarantee, func() {
			trouble()
			serverKilled.inject(b, in, in.primary(b, 0))
		}).LongestStall
	}

	alone := stallAfter(func() {})
	busy := stallAfter(func() {
		ns.createInstances(b, 0, others, onePod, "podTemplate: {spec: {nodeSelector: {kubernetes.io/hostname: "+victim+"}}}")
	})
	record(measurement{name: "fleet: stall, server killed while 20 others are created", result: busy, target: alone + time.Second, floor: alone})

	ns.awaitReadyCount(b, others+1)
	hung := stallAfter(func() {
		partition(b, victim, "all")
		ns.awaitReadyCount(b, 1)
	})
	record(measurement{name: "fleet: stall, server killed while 20 others hang", result: hung, target: alone + time.Second, floor: alone})
}
