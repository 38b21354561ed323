package e2e

import (
	"fmt"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func recordFollowerMemory(b *testing.B, name string, in *fw.Instance) {
	b.Helper()
	follower := in.Follower(b)
	amount := fw.Amount{Name: name + ": peak memory of the follower", Unit: fw.InMiB, Result: peakMiB(b, &follower), Target: 150}
	// A new process would have forgotten its peak.
	fw.Require(b, fw.Equal("the follower's restarts", follower.Status.ContainerStatuses[0].RestartCount, 0))
	fw.RecordAmount(amount)
}

// nativeSync is how long an empty server that already runs takes to become a replica.
func nativeSync(b *testing.B, source *fw.Foreign) time.Duration {
	b.Helper()
	native := source.NS.StartForeign(b, "native", fw.ForeignOptions{Valkey: true})
	primary, replica := source.IP(b, source.Servers[0]), native.Servers[0]
	took := fw.Timed(func() {
		fw.Must(native.Ask(b, replica, "REPLICAOF", primary, fw.ServerPort))(b)
		native.Await(b, replica, "INFO replication", "master_link_status:up")
	})
	native.Kill(b, replica)
	return took
}

// BenchmarkSourceCopy copies the data of BenchmarkBackup from a plain Valkey into one member.
func BenchmarkSourceCopy(b *testing.B) {
	settle(b)
	in := fw.NewInstance(b, fw.OnePod)
	source := in.NS.StartForeign(b, "old", fw.ForeignOptions{Valkey: true})
	// Each part is written and read within the time that one call may take.
	var parts []fw.Bulk
	for i := range 4 {
		parts = append(parts, source.WriteBulk(b, fmt.Sprintf("%d:", i), 250))
	}
	floor := nativeSync(b, source)
	took := fw.Timed(func() {
		in.Edit(b, source.SourceSpec())
		in.AwaitSource(b, v1alpha1.SourceFollowing)
	})
	name := fmt.Sprintf("1 GB: first copy, spec.source to Following (%.1fx a replica's full sync)", took.Seconds()/floor.Seconds())
	fw.Record(fw.Measurement{Name: name, Result: took, Target: 2 * floor, Floor: floor})
	recordFollowerMemory(b, "1 GB", in)
	for _, part := range parts {
		part.ExpectIn(b, in)
	}
}

func BenchmarkSourceLag(b *testing.B) {
	const rate = 20_000
	for _, arch := range []v1alpha1.Arch{v1alpha1.ArchReplica, v1alpha1.ArchCluster} {
		b.Run(string(arch), func(b *testing.B) {
			settle(b)
			ns := fw.NewNamespace(b)
			source := ns.StartForeign(b, "old", fw.ForeignOptions{Valkey: true})
			in := ns.CreateInstance(b, "new", fw.ArchSpec(arch), source.SourceSpec())
			in.AwaitSource(b, v1alpha1.SourceFollowing)
			in.AwaitWhole(b)
			lag := fw.Must(fw.Call[wire.Lag](ns.Client(b), wire.PathLag, wire.LagTrial{
				Keys:    wire.Keys{Target: source.Target(), Prefix: "key:", Count: 100_000, Size: 100},
				Standby: in.Service(b, in.DefaultLogin(b)), WritesPerSecond: rate, Length: 20 * time.Second,
			}))(b)
			name := fmt.Sprintf("%s, %d writes a second", arch, rate)
			m := fw.Measurement{Name: name + ": longest lag", Result: lag.Longest, Target: time.Second}
			if lag.WritesPerSecond < 0.98*rate {
				m.Flaw = fmt.Sprintf("the source took only %.0f", lag.WritesPerSecond)
			}
			fw.Record(m)
			recordFollowerMemory(b, name, in)
		})
	}
}

// BenchmarkSourceCutover has a writer on each side. They run in one pod, and so by one clock.
func BenchmarkSourceCutover(b *testing.B) {
	for _, arch := range fw.Architectures {
		b.Run(string(arch), func(b *testing.B) {
			settle(b)
			old := fw.NewInstance(b, fw.ArchSpec(arch))
			old.Seed(b)
			in := old.NS.CreateInstance(b, "new", fw.ArchSpec(arch), "source: {instanceName: "+old.Name+"}")
			in.AwaitSource(b, v1alpha1.SourceFollowing)
			in.AwaitWhole(b)
			before := old.StartTally(b)
			after := in.NS.Client(b).NewLedger(in.Service(b, in.DefaultLogin(b)), fw.KeepsAcknowledged).Start(b)
			in.CutOver(b)
			held := after.Verify(b).FirstAck.Sub(before.Stop(b).LastAck)
			if held <= 0 {
				b.Fatalf("both sides took writes for %s", -held)
			}
			before.ExpectIn(b, in)
			fw.Record(fw.Measurement{Name: fmt.Sprintf("%s: writes held in a cutover", arch), Result: held, Target: time.Second})
		})
	}
}
