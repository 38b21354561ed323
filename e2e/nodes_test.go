package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// fleet is a set of instances that meet each node fault together, because such faults are slow and cannot overlap.
// The clients run on the first worker and the operator on the second. The third is the victim.
type fleet struct {
	ns       *fw.Namespace
	operator fw.PrivateOperator
	victim   string
	// replicated have two members a shard, one of them on the victim.
	replicated []*fw.Instance
}

// newFleet makes an instance of each architecture, named after it. The cluster is first, so that it is checked
// before the operator spreads its primaries again.
func newFleet(t testing.TB) *fleet {
	t.Helper()
	f := newEmptyFleet(t)
	for _, arch := range []v1alpha1.Arch{v1alpha1.ArchCluster, v1alpha1.ArchFailover, v1alpha1.ArchReplica} {
		f.add(t, string(arch), fw.ArchSpec(arch))
	}
	return f
}

func newEmptyFleet(t testing.TB) *fleet {
	t.Helper()
	fw.StopOperator(t)
	f := &fleet{ns: fw.NewNamespace(t), victim: fw.Workers[2]}
	f.operator = f.ns.RunOperator(t, fw.Workers[1])
	return f
}

func (f *fleet) add(t testing.TB, name, spec string) *fw.Instance {
	t.Helper()
	in := f.ns.CreateInstance(t, name, spec, fw.PreferNode(f.victim))
	f.replicated = append(f.replicated, in)
	return in
}

// aim puts the primary of each first shard on the node, and every other primary elsewhere. It returns the former.
func (f *fleet) aim(t testing.TB, node string) map[*fw.Instance]string {
	t.Helper()
	targets := map[*fw.Instance]string{}
	for _, in := range f.replicated {
		in.AwaitWhole(t)
		placed := map[int32]bool{}
		for _, member := range in.Get(t).Status.Members {
			if placed[member.Shard] || (member.Node == node) != (member.Shard == 0) {
				continue
			}
			placed[member.Shard] = true
			if member.Role != v1alpha1.RolePrimary {
				in.Promote(t, member.Pod)
			}
		}
		if !placed[0] {
			t.Fatalf("the first shard of %s has no member on %s", in.Name, node)
		}
		targets[in] = in.Primary(t, 0)
	}
	return targets
}

func (f *fleet) startLedgers(t testing.TB, held fw.Guarantee) map[*fw.Instance]*fw.Ledger {
	t.Helper()
	writers := map[*fw.Instance]*fw.Ledger{}
	for _, in := range f.replicated {
		writers[in] = in.StartLedger(t, held)
	}
	return writers
}

func (f *fleet) startRivals(t testing.TB) map[*fw.Instance]fw.Rivals {
	t.Helper()
	all := map[*fw.Instance]fw.Rivals{}
	for _, in := range f.replicated {
		all[in] = in.StartRivals(t, f.ns.ClientOn(t, f.victim))
	}
	return all
}

// awaitFailover waits until each instance has a new primary and takes writes through its Service.
func (f *fleet) awaitFailover(t testing.TB, old map[*fw.Instance]string, writers map[*fw.Instance]*fw.Ledger) {
	t.Helper()
	for _, in := range f.replicated {
		in.AwaitSuccessor(t, old[in])
		writers[in].AwaitWrites(t)
	}
}

func (f *fleet) verify(t testing.TB, demoted map[*fw.Instance]string, writers map[*fw.Instance]*fw.Ledger) {
	t.Helper()
	for _, in := range f.replicated {
		verifyHealed(t, in, demoted[in], writers[in])
	}
}

// verifyHealed waits until the instance is whole, with the demoted pod, if any, as a replica, and checks its ledger.
func verifyHealed(t testing.TB, in *fw.Instance, demoted string, writer *fw.Ledger) {
	t.Helper()
	in.AwaitWhole(t)
	if demoted != "" {
		fw.Require(t, in.Answers(t, in.DefaultLogin(t), demoted, "ROLE", fw.AsReplica))
	}
	writer.Verify(t)
}

func TestNodeFaults(t *testing.T) {
	f := newFleet(t)
	unfenced := f.add(t, "unfenced", "fencing: 'Off'")
	single := f.ns.CreateInstance(t, "single", fw.OnePod, fw.WithStorage, fw.PreferNode(f.victim))
	var seeded []fw.Dataset
	for _, in := range f.replicated {
		seeded = append(seeded, in.Seed(t))
	}
	onlyCopy := single.Seed(t)
	fw.Require(t, fw.Equal("the node of the only copy", single.Get(t).Status.Members[0].Node, f.victim))

	fw.Step(t, "cut off from the API server", func(t *testing.T) { f.loseAPIServer(t) })
	fw.Step(t, "cut off from the operator", func(t *testing.T) { f.loseOperator(t, unfenced) })
	fw.Step(t, "cut off from everything", func(t *testing.T) { f.isolate(t, unfenced) })
	fw.Step(t, "powered off and on", func(t *testing.T) {
		old, writers := f.aim(t, f.victim), f.startLedgers(t, fw.KeepsReplicated)
		powerOn := fw.PowerOff(t, f.victim)
		f.awaitFailover(t, old, writers)
		powerOn()
		f.verify(t, old, writers)
		onlyCopy.Verify(t)
	})

	f.operator.Stop()
	f.operator = f.ns.RunOperator(t, fw.Workers[1], "--lost-node-timeout=5s")
	fw.Step(t, "never returns", func(t *testing.T) { f.loseForGood(t, single) })
	fw.Step(t, "drained", func(t *testing.T) { f.drain(t, single) })
	for _, data := range seeded {
		data.Verify(t)
	}
}

func (f *fleet) loseAPIServer(t *testing.T) {
	primaries, writers := f.aim(t, f.victim), f.startLedgers(t, fw.NeverFails)
	heal := fw.Partition(t, f.victim, "control-plane")
	fw.Consistently(t, 2*fw.FailureTimeout, "the primaries to stay", func() error {
		var errs []error
		for in, pod := range primaries {
			errs = append(errs, in.Answers(t, in.DefaultLogin(t), pod, "ROLE", fw.AsPrimary))
		}
		return errors.Join(errs...)
	})
	heal()
	f.verify(t, nil, writers)
}

// loseOperator also parts the primaries from any replica beside the operator, so writes may stop or move. They must
// never be taken in two places.
func (f *fleet) loseOperator(t *testing.T, unfenced *fw.Instance) {
	f.aim(t, f.victim)
	writers, direct := f.startLedgers(t, fw.KeepsReplicated), f.startRivals(t)
	heal := fw.Partition(t, f.victim, fw.Workers[1])
	time.Sleep(3 * fw.FailureTimeout) // The window in which no second primary may appear.
	heal()
	for _, in := range f.replicated {
		verifyHealed(t, in, "", writers[in])
		if overlap := direct[in].Overlap(t); in != unfenced {
			expectFenced(t, in, overlap)
		}
	}
}

func (f *fleet) isolate(t *testing.T, unfenced *fw.Instance) {
	old, writers, direct := f.aim(t, f.victim), f.startLedgers(t, fw.KeepsReplicated), f.startRivals(t)
	heal := fw.Partition(t, f.victim, "all")
	f.awaitFailover(t, old, writers)
	// A primary that did not fence itself would go on acknowledging through this window.
	time.Sleep(fw.FailureTimeout + time.Second)
	heal()
	for _, in := range f.replicated {
		verifyHealed(t, in, old[in], writers[in])
		if overlap := direct[in].Overlap(t); in != unfenced {
			expectFenced(t, in, overlap)
		} else if overlap < fw.FailureTimeout {
			t.Errorf("with fencing off, the old primary went on for only %s beside the new one", overlap)
		}
	}
}

func expectFenced(t *testing.T, in *fw.Instance, overlap time.Duration) {
	t.Helper()
	var allowed time.Duration
	if in.Arch(t) == v1alpha1.ArchCluster {
		allowed = fw.FailureTimeout
	}
	if overlap > allowed {
		t.Errorf("two primaries of %s acknowledged writes for %s", in.Name, overlap)
	}
}

func (f *fleet) loseForGood(t *testing.T, single *fw.Instance) {
	old, writers := f.aim(t, f.victim), f.startLedgers(t, fw.KeepsReplicated)
	powerOn := fw.PowerOff(t, f.victim)
	f.awaitFailover(t, old, writers)
	// Ready has to wait for the node, as three Sentinels need three nodes here.
	for _, in := range f.replicated {
		in.AwaitStatus(t, "to replace its members", func(status v1alpha1.ValkeyStatus) error {
			for _, member := range status.Members {
				if member.Node == f.victim || !member.Ready {
					return fmt.Errorf("a member is %+v", member)
				}
			}
			return nil
		})
	}

	single.AwaitUnready(t, v1alpha1.AnnotationAcceptDataLoss)
	fw.Must(f.ns.Get(fw.Claims, fw.ClaimOf("single-0-0")))(t)
	single.AcceptDataLoss(t)

	powerOn()
	f.verify(t, nil, writers)
}

// drain empties the node of the one-pod instance. Each shard of the others has a member there too, since they have
// left the victim.
func (f *fleet) drain(t *testing.T, single *fw.Instance) {
	seeded := single.Seed(t)
	node := single.Get(t).Status.Members[0].Node
	lone := f.ns.CreateInstance(t, "lone", fw.OnePod, fw.PreferNode(node))
	inMemory := lone.Seed(t)
	fw.Require(t, fw.Equal("the node of the lone memory-only member", lone.Get(t).Status.Members[0].Node, node))
	old, writers := f.aim(t, node), f.startLedgers(t, fw.KeepsAcknowledged)

	uncordon := fw.Cordon(t, node)
	f.awaitFailover(t, old, writers)
	fw.Must(fw.Kubectl("drain", node, "--pod-selector", v1alpha1.LabelInstance, "--delete-emptydir-data", "--timeout", fw.Patience.String()))(t)
	uncordon()

	f.verify(t, nil, writers)
	single.AwaitWhole(t)
	seeded.Verify(t)
	lone.AwaitWhole(t)
	inMemory.Verify(t)
}
