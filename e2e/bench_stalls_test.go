package e2e

import (
	"fmt"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const ms = time.Millisecond

// watchers are writers that take every way into an instance.
type watchers struct {
	// audited shows that the guarantee holds. The others are timed, and so do not wait for a replica. sentinel may be nil.
	audited, service, sentinel *fw.Ledger
}

func startWatchers(b *testing.B, in *fw.Instance, held fw.Guarantee) watchers {
	b.Helper()
	start := func(target wire.Target) *fw.Ledger {
		writer := in.NS.Client(b).NewLedger(target, fw.KeepsAcknowledged)
		writer.Spec.Timeout = 200 * ms // The last attempt at a dead node counts as stall.
		return writer.Start(b).AwaitWrites(b)
	}
	w := watchers{audited: in.StartLedger(b, held), service: start(in.Service(b, in.DefaultLogin(b)))}
	if in.Arch(b) == v1alpha1.ArchFailover {
		w.sentinel = start(in.ThroughSentinels(b))
	}
	return w
}

// record takes the target of a client that needs no routing update, and that of one that does.
func (w watchers) record(b *testing.B, in *fw.Instance, fault string, direct, routed fw.Measurement) {
	b.Helper()
	in.AwaitWhole(b)
	w.audited.Verify(b)
	arch := in.Arch(b)
	if arch == v1alpha1.ArchCluster {
		routed = direct
	}
	routed.Name, routed.Result = fmt.Sprintf("%s: stall, %s", arch, fault), w.service.AwaitWrites(b).Stop(b).LongestStall
	fw.Record(routed)
	if w.sentinel != nil {
		direct.Name, direct.Result = "Sentinel client: stall, "+fault, w.sentinel.AwaitWrites(b).Stop(b).LongestStall
		fw.Record(direct)
	}
}

// plannedStall is the target of a handover, for a client that needs no routing update.
func plannedStall(arch v1alpha1.Arch) time.Duration {
	if arch == v1alpha1.ArchCluster {
		return 200 * ms
	}
	return 300 * ms
}

func BenchmarkPrimaryFails(b *testing.B) {
	promote := fw.Fault{Name: "handover", Inject: func(t testing.TB, in *fw.Instance, _ string) { in.Promote(t, in.Replica(t, 0)) }}
	for _, arch := range fw.Architectures {
		b.Run(string(arch), func(b *testing.B) {
			settle(b)
			in := fw.NewInstance(b, fw.ArchSpec(arch))
			in.Seed(b)
			// The members take turns. With an odd number of faults no container restarts twice, and so none meets the kubelet's back-off.
			for range *fw.Runs {
				update := bareRouting(b, in)
				for _, stall := range []struct {
					fault          fw.Fault
					held           fw.Guarantee
					direct, beyond time.Duration
				}{
					{promote, fw.OnlyReconnects, plannedStall(arch), 200 * ms},
					{fw.ServerKilled, fw.KeepsReplicated, 300 * ms, 300 * ms},
					{fw.PodDeleted, fw.OnlyReconnects, plannedStall(arch), 200 * ms},
				} {
					w := startWatchers(b, in, stall.held)
					time.Sleep(proxyRest)
					stall.fault.Inject(b, in, in.Primary(b, 0))
					w.record(b, in, stall.fault.Name, fw.Measurement{Target: stall.direct}, fw.Measurement{Target: update + stall.beyond, Floor: update})
				}
			}
		})
	}
}

func BenchmarkOtherFaults(b *testing.B) {
	const silent = fw.FailureTimeout + 2*time.Second
	for _, arch := range fw.Architectures {
		b.Run(string(arch), func(b *testing.B) {
			settle(b)
			in := fw.NewInstance(b, fw.ArchSpec(arch))
			in.Seed(b)
			for _, stall := range []struct {
				fault          fw.Fault
				direct, routed time.Duration
			}{
				{fw.ContainerKilled, 500 * ms, 2000 * ms}, {fw.PodEvicted, plannedStall(arch), 2000 * ms},
				{fw.PodForceDeleted, 500 * ms, 2000 * ms}, {fw.ServerFrozen, silent, silent},
			} {
				w := startWatchers(b, in, stall.fault.Guarantee)
				stall.fault.Inject(b, in, in.Primary(b, 0))
				w.record(b, in, stall.fault.Name, fw.Measurement{Target: stall.direct}, fw.Measurement{Target: stall.routed})
			}
		})
	}
}

// Each instance loses its primary alone, since one's routing update would delay another's.
func BenchmarkNodeFails(b *testing.B) {
	const silence, beyond = fw.FailureTimeout, 700 * ms
	for _, arch := range fw.Architectures {
		b.Run(string(arch), func(b *testing.B) {
			settle(b)
			f := newEmptyFleet(b)
			in := f.add(b, "cache", fw.ArchSpec(arch))
			strike := func(name string, begin func() (end func())) {
				old := f.aim(b, f.victim)[in]
				update := bareRouting(b, in)
				w := startWatchers(b, in, fw.KeepsReplicated)
				end := begin()
				in.AwaitSuccessor(b, old)
				w.service.AwaitWrites(b)
				end()
				w.record(b, in, name, fw.Measurement{Target: silence + beyond, Floor: silence}, fw.Measurement{Target: silence + update + beyond, Floor: silence + update})
			}
			strike("node cut off", func() func() { return fw.Partition(b, f.victim, "all") })
			for range *fw.Runs {
				strike("node powered off", func() func() { return fw.PowerOff(b, f.victim) })
				// New pods have no back-off to wait out after the next power cut.
				in.Change(b, fw.RestartSpec())
			}
		})
	}
}
