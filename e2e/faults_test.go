package e2e

import (
	"errors"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestPrimaryFails(t *testing.T) {
	t.Parallel()
	// The members take turns as primary. In this order no container restarts twice, so none meets kubelet's back-off.
	faults := map[string][]fw.Fault{
		fw.MemoryOnly:  {fw.ServerKilled, fw.ContainerKilled, fw.PodDeleted, fw.PodForceDeleted, fw.ServerFrozen},
		fw.WithStorage: {fw.ServerKilled, fw.AOFDamaged, fw.PodEvicted, fw.VolumeWiped},
	}
	for _, data := range fw.Persistence {
		t.Run(data.Name, func(t *testing.T) {
			t.Parallel()
			fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
				in := fw.NewInstance(t, fw.ArchSpec(arch), data.Spec)
				seeded, firstSuccessor := in.Seed(t), in.Replica(t, 0)
				for _, f := range faults[data.Spec] {
					fw.Step(t, f.Name, func(t *testing.T) {
						fw.FailPrimary(t, in, f)
						seeded.Verify(t)
					})
				}
				in.NS.AwaitEvent(t, v1alpha1.EventFailover, firstSuccessor)
			})
		})
	}
}

func TestRolesChange(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch))
		seeded, who := in.Seed(t), in.DefaultLogin(t)

		fw.Step(t, "by the promote annotation", func(t *testing.T) {
			old, chosen := in.Primary(t, 0), in.Replica(t, 0)
			held := in.NS.Client(t).Hold(t, fw.Must(in.Direct(who, old, fw.ServerPort))(t))
			in.UnderLedger(t, fw.KeepsAcknowledged, func() { in.Promote(t, chosen) })
			in.NS.AwaitEvent(t, v1alpha1.EventHandover, chosen)
			// In a cluster the old primary redirects its clients instead.
			if arch != v1alpha1.ArchCluster {
				held.AwaitClosed(t)
			}
		})
		fw.Step(t, "by hand", func(t *testing.T) {
			admin, primary, replica := in.Admin(t), in.Primary(t, 0), in.Replica(t, 0)
			in.UnderLedger(t, fw.KeepsAcknowledged, func() {
				if arch == v1alpha1.ArchCluster {
					fw.Require(t, in.Answers(t, admin, replica, "CLUSTER FAILOVER", fw.OK))
					in.AwaitSuccessor(t, primary)
					return
				}
				// The replica, now a second primary, falls behind and must not be taken for the best copy.
				fw.Require(t, in.Answers(t, admin, replica, "REPLICAOF NO ONE", fw.OK))
			})
		})
		fw.Step(t, "not when only a replica is lost", func(t *testing.T) {
			primary := in.Primary(t, 0)
			in.UnderLedger(t, fw.NeverFails, func() {
				replica := in.Replica(t, 0)
				in.Freeze(t, replica)
				fw.Consistently(t, 2*fw.FailureTimeout, "the primary to stay", func() error { return in.Answers(t, who, primary, "ROLE", fw.AsPrimary) })
				in.Thaw(t, replica)
			})
		})
		seeded.Verify(t)
	})
}

func TestSentinelsAreLost(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, "arch: failover")
	seeded, sentinels, primary := in.Seed(t), fw.SentinelPods(in.Get(t)), in.Primary(t, 0)
	whole := func(t *testing.T) {
		in.AwaitWhole(t)
		fw.Require(t, fw.Equal("the primary", in.Primary(t, 0), primary))
	}

	// Had each new pod a new identity, the dead ones would now outnumber the living and block an election.
	fw.Step(t, "one after another", func(t *testing.T) {
		in.UnderLedger(t, fw.NeverFails, func() {
			for _, pod := range append(sentinels, sentinels[0]) {
				in.DeletePods(t, fw.Gracefully, pod)
				whole(t)
			}
		})
	})
	fw.Step(t, "all processes", func(t *testing.T) {
		in.UnderLedger(t, fw.NeverFails, func() { in.Crash(t, fw.SignalServer("KILL"), sentinels...) })
		whole(t)
	})
	fw.Step(t, "all pods", func(t *testing.T) {
		in.UnderLedger(t, fw.NeverFails, func() { in.DeletePods(t, fw.ByForce, sentinels...) })
		whole(t)
	})
	fw.Step(t, "an election is still possible", func(t *testing.T) { fw.FailPrimary(t, in, fw.ServerFrozen) })
	seeded.Verify(t)
}

func TestPaused(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t)
	admin := in.Admin(t)
	in.Edit(t, "paused: true", "config: {hz: 20}")
	in.AwaitStatus(t, "to say that it is paused", func(status v1alpha1.ValkeyStatus) error {
		return fw.Matches("the message", status.Message, "(?i)pause")
	})
	in.NS.Delete(t, fw.Services, "cache-replicas")
	fw.Consistently(t, fw.FailureTimeout, "no change", func() error {
		return errors.Join(fw.Absent(in.NS.Get(fw.Services, "cache-replicas")), in.HasOption(t, admin, "hz", "10"))
	})

	in.Change(t, "paused: false")
	fw.Must(in.NS.Get(fw.Services, "cache-replicas"))(t)
	fw.Require(t, in.HasOption(t, admin, "hz", "20"))

	in.Edit(t, "paused: true")
	fw.DeleteInstance(t, in)
}

// The script keeps a core busy, so this test is not parallel.
func TestBusyPrimaryKeepsItsRole(t *testing.T) {
	for _, arch := range fw.Architectures {
		t.Run(string(arch), func(t *testing.T) {
			in := fw.NewInstance(t, fw.ArchSpec(arch))
			primary := in.Primary(t, 0)
			in.Undisturbed(t, func() { fw.Require(t, <-in.Begin(t, primary, fw.Spinning(7*time.Second))) })
			in.NS.AwaitEvent(t, v1alpha1.EventServerBusy, primary+" was busy with a script")
			fw.Require(t, in.Answers(t, in.DefaultLogin(t), primary, "ROLE", fw.AsPrimary))
		})
	}
}
