package e2e

import (
	"fmt"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// loadedInstance holds 300,000 keys of 200 bytes.
func loadedInstance(b *testing.B, arch v1alpha1.Arch) (*fw.Instance, fw.Dataset) {
	b.Helper()
	in := fw.NewInstance(b, fw.ArchSpec(arch), fw.MemorySpec("512Mi"))
	return in, fw.Dataset{Instance: in, Prefix: "key:", Count: 300_000, Size: 200}.Write(b)
}

// timeChange completes the measurement with the time from an edit to Ready, under a ledger.
func timeChange(b *testing.B, in *fw.Instance, m fw.Measurement, spec string) (fw.Measurement, wire.Progress) {
	b.Helper()
	progress := in.UnderLedger(b, fw.KeepsAcknowledged, func() { m.Result = fw.Timed(func() { in.Change(b, spec) }) })
	return m, progress
}

func BenchmarkClusterChanges(b *testing.B) { fw.Repeat(b, measureClusterChanges) }

func measureClusterChanges(b *testing.B) {
	// The canary comes first, then the other replicas, and then their old primaries.
	newShard, restarts := bareStart(b, 2), bareRestarts(b, 3)
	in, seeded := loadedInstance(b, v1alpha1.ArchCluster)

	for _, change := range []struct {
		name, spec string
		target     time.Duration
	}{
		{"change a live option", "config: {hz: 20}", time.Second},
		{"change the memory limit", fw.MemorySpec("640Mi"), 3 * time.Second},
	} {
		before := in.Incarnations(b)
		m, _ := timeChange(b, in, fw.Measurement{Name: "cluster: " + change.name, Target: change.target}, change.spec)
		if in.NotRestartedSince(b, before) != nil {
			m.Flaw = "pods restarted"
		}
		fw.Record(m)
	}

	out, _ := timeChange(b, in, fw.Measurement{Name: "cluster: 3 to 4 shards"}, "shards: 4")
	back, _ := timeChange(b, in, fw.Measurement{Name: "cluster: 4 to 3 shards", Target: 6 * time.Second}, "shards: 3")
	fw.Record(back)

	roll, progress := timeChange(b, in, fw.Measurement{Name: "cluster: roll six pods", Target: times(1.3, restarts), Floor: restarts}, fw.RestartSpec())
	fw.Record(roll)
	stall := fw.Measurement{Name: "cluster: stall, roll", Result: progress.LongestStall, Target: 100 * time.Millisecond}
	if progress.Errors > 0 {
		stall.Flaw = fmt.Sprintf("%d client errors", progress.Errors)
	}
	fw.Record(stall)
	seeded.Verify(b)

	out.Floor = newShard + bareMigration(b, in)
	out.Target = times(1.5, out.Floor)
	fw.Record(out)
}

func BenchmarkFailoverRoll(b *testing.B) {
	fw.Repeat(b, func(b *testing.B) {
		// The canary comes first, and then one Sentinel at a time.
		restarts := bareRestarts(b, 4)
		in, seeded := loadedInstance(b, v1alpha1.ArchFailover)
		roll, _ := timeChange(b, in, fw.Measurement{Name: "failover: roll", Target: times(1.3, restarts), Floor: restarts}, fw.RestartSpec())
		fw.Record(roll)
		seeded.Verify(b)
	})
}
