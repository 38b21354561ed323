package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
)

// These benchmarks run last, by the name of their file, since their objects take minutes to go.

// Two cores cannot carry many more real pods.
func BenchmarkFleetOfHundreds(b *testing.B) {
	settle(b)
	ns := fw.NewNamespace(b)
	measureGrowth(b, ns, "instances", []int{10, 200}, func(first, end int) {
		// A few at a time, so that a machine that cannot carry them all fails the benchmark before it is swamped.
		for ; first < end; first += 10 {
			createInstances(b, ns, first, first+10, fw.OnePod)
			awaitReadyCount(b, ns, first+10)
		}
	})
}

// The operator and the control plane are real. The figures at 200 show how well the simulated pods stand in for real ones.
func BenchmarkFleetOfAThousand(b *testing.B) {
	settle(b)
	ns := fw.NewNamespace(b)
	node := ns.NewSimulatedNode(b)
	measureGrowth(b, ns, "simulated instances", []int{10, 200, 1000}, func(first, end int) {
		for ; first < end; first += 50 {
			want := min(first+50, end)
			createInstances(b, ns, first, want, fw.OnePod, node.Spec())
			fw.Eventually(b, fmt.Sprintf("%d instances to be Ready", want), func() error {
				time.Sleep(time.Second) // Each look lists them all.
				node.StartPods(b)
				return fw.Equal("their number", readyCount(b, ns), want)
			})
		}
	})
}

// measureGrowth watches the operator with each number of instances. grow makes those from first up to end Ready.
func measureGrowth(b *testing.B, ns *fw.Namespace, what string, sizes []int, grow func(first, end int)) {
	b.Helper()
	few, most := sizes[0], sizes[len(sizes)-1]
	name := func(measure string, size int) string { return fmt.Sprintf("fleet: %s, %d %s", measure, size, what) }
	leader := restartOperator(b, 0)
	idle := operatorMiB(b, leader)
	idleCPU, _ := operatorAtRest(b, leader)
	grow(0, few)
	withFew := operatorMiB(b, leader)
	fw.RecordAmount(fw.Amount{Name: name("operator memory", few), Unit: fw.InMiB, Result: withFew, Target: 50, Floor: idle})

	for i, size := range sizes[1:] {
		grow(sizes[i], size)
		cpu, calls := operatorAtRest(b, leader)
		memory := operatorMiB(b, leader)
		fw.RecordAmount(fw.Amount{
			Name: name(fmt.Sprintf("operator memory for each further one (%.1f MiB in all)", memory), size),
			Unit: fw.InKiB, Result: (memory - withFew) * kiB / float64(size-few), Target: 200,
		})
		fw.RecordAmount(fw.Amount{Name: name("operator CPU at rest", size), Unit: fw.InPercentOfCore, Result: cpu, Target: 3, Floor: idleCPU})
		fw.RecordAmount(fw.Amount{Name: name("API calls at rest", size), Unit: fw.InCalls, Result: calls})
	}

	isWrite := func(call fw.APICall) bool {
		return call.ObjectRef.Namespace == ns.Name && !slices.Contains([]string{"get", "list", "watch"}, call.Verb)
	}
	before := operatorCalls(b, isWrite)
	restarted := operatorMiB(b, restartOperator(b, most))
	time.Sleep(fw.QuietWindow)
	fw.RecordAmount(fw.Amount{
		Name: name(fmt.Sprintf("writes after an operator restart (%.1f MiB)", restarted), most),
		Unit: fw.InCalls, Result: operatorCalls(b, isWrite) - before,
	})
}
