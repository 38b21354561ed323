package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// fleet is a set of instances that meet each node fault together, because such faults are slow and cannot overlap.
// The clients run on the first worker and the operator on the second. The third is the victim.
type fleet struct {
	ns       *namespace
	operator privateOperator
	victim   string
	// replicated have two members a shard, one of them on the victim.
	replicated []*instance
}

// newFleet makes an instance of each architecture, named after it. The cluster is first, so that it is checked
// before the operator spreads its primaries again.
func newFleet(t testing.TB) *fleet {
	t.Helper()
	stopOperator(t)
	f := &fleet{ns: newNamespace(t), victim: workers[2]}
	f.operator = f.ns.runOperator(t, workers[1])
	for _, arch := range []v1alpha1.Arch{v1alpha1.ArchCluster, v1alpha1.ArchFailover, v1alpha1.ArchReplica} {
		f.add(t, string(arch), archSpec(arch))
	}
	return f
}

func (f *fleet) add(t testing.TB, name, spec string) *instance {
	t.Helper()
	in := f.ns.createInstance(t, name, spec, preferNode(f.victim))
	f.replicated = append(f.replicated, in)
	return in
}

// aim puts the primary of each first shard on the node, and every other primary elsewhere. It returns the former.
func (f *fleet) aim(t testing.TB, node string) map[*instance]string {
	t.Helper()
	targets := map[*instance]string{}
	for _, in := range f.replicated {
		in.awaitWhole(t)
		placed := map[int32]bool{}
		for _, member := range in.get(t).Status.Members {
			if placed[member.Shard] || (member.Node == node) != (member.Shard == 0) {
				continue
			}
			placed[member.Shard] = true
			if member.Role != v1alpha1.RolePrimary {
				in.promote(t, member.Pod)
			}
		}
		if !placed[0] {
			t.Fatalf("the first shard of %s has no member on %s", in.name, node)
		}
		targets[in] = in.primary(t, 0)
	}
	return targets
}

func (f *fleet) startLedgers(t testing.TB, held guarantee) map[*instance]*ledger {
	t.Helper()
	writers := map[*instance]*ledger{}
	for _, in := range f.replicated {
		writers[in] = in.startLedger(t, held)
	}
	return writers
}

func (f *fleet) startRivals(t testing.TB) map[*instance]rivals {
	t.Helper()
	all := map[*instance]rivals{}
	for _, in := range f.replicated {
		all[in] = in.startRivals(t, f.ns.clientOn(t, f.victim))
	}
	return all
}

// awaitFailover waits until each instance has a new primary and takes writes through its Service.
func (f *fleet) awaitFailover(t testing.TB, old map[*instance]string, writers map[*instance]*ledger) {
	t.Helper()
	for _, in := range f.replicated {
		in.awaitSuccessor(t, old[in])
		writers[in].awaitWrites(t)
	}
}

func (f *fleet) verify(t testing.TB, demoted map[*instance]string, writers map[*instance]*ledger) {
	t.Helper()
	for _, in := range f.replicated {
		verifyHealed(t, in, demoted[in], writers[in])
	}
}

// verifyHealed waits until the instance is whole, with the demoted pod, if any, as a replica, and checks its ledger.
func verifyHealed(t testing.TB, in *instance, demoted string, writer *ledger) {
	t.Helper()
	in.awaitWhole(t)
	if demoted != "" {
		require(t, in.answers(t, in.defaultLogin(t), demoted, "ROLE", asReplica))
	}
	writer.verify(t)
}

func TestNodeFaults(t *testing.T) {
	f := newFleet(t)
	unfenced := f.add(t, "unfenced", "fencing: 'Off'")
	single := f.ns.createInstance(t, "single", onePod, withStorage, preferNode(f.victim))
	var seeded []dataset
	for _, in := range f.replicated {
		seeded = append(seeded, in.seed(t))
	}
	onlyCopy := single.seed(t)
	require(t, equal("the node of the only copy", single.get(t).Status.Members[0].Node, f.victim))

	step(t, "cut off from the API server", func(t *testing.T) { f.loseAPIServer(t) })
	step(t, "cut off from the operator", func(t *testing.T) { f.loseOperator(t, unfenced) })
	step(t, "cut off from everything", func(t *testing.T) { f.isolate(t, unfenced) })
	step(t, "powered off and on", func(t *testing.T) {
		old, writers := f.aim(t, f.victim), f.startLedgers(t, keepsReplicated)
		powerOn := powerOff(t, f.victim)
		f.awaitFailover(t, old, writers)
		powerOn()
		f.verify(t, old, writers)
		onlyCopy.verify(t)
	})

	f.operator.stop()
	f.operator = f.ns.runOperator(t, workers[1], "--lost-node-timeout=5s")
	step(t, "never returns", func(t *testing.T) { f.loseForGood(t, single) })
	step(t, "drained", func(t *testing.T) { f.drain(t, single) })
	for _, data := range seeded {
		data.verify(t)
	}
}

func (f *fleet) loseAPIServer(t *testing.T) {
	primaries, writers := f.aim(t, f.victim), f.startLedgers(t, neverFails)
	heal := partition(t, f.victim, "control-plane")
	consistently(t, 2*failureTimeout, "the primaries to stay", func() error {
		var errs []error
		for in, pod := range primaries {
			errs = append(errs, in.answers(t, in.defaultLogin(t), pod, "ROLE", asPrimary))
		}
		return errors.Join(errs...)
	})
	heal()
	f.verify(t, nil, writers)
}

// loseOperator also parts the primaries from any replica beside the operator, so writes may stop or move. They must
// never be taken in two places.
func (f *fleet) loseOperator(t *testing.T, unfenced *instance) {
	f.aim(t, f.victim)
	writers, direct := f.startLedgers(t, keepsReplicated), f.startRivals(t)
	heal := partition(t, f.victim, workers[1])
	time.Sleep(3 * failureTimeout) // The window in which no second primary may appear.
	heal()
	for _, in := range f.replicated {
		verifyHealed(t, in, "", writers[in])
		if overlap := direct[in].overlap(t); in != unfenced {
			expectFenced(t, in, overlap)
		}
	}
}

func (f *fleet) isolate(t *testing.T, unfenced *instance) {
	old, writers, direct := f.aim(t, f.victim), f.startLedgers(t, keepsReplicated), f.startRivals(t)
	heal := partition(t, f.victim, "all")
	f.awaitFailover(t, old, writers)
	// A primary that did not fence itself would go on acknowledging through this window.
	time.Sleep(failureTimeout + time.Second)
	heal()
	for _, in := range f.replicated {
		verifyHealed(t, in, old[in], writers[in])
		if overlap := direct[in].overlap(t); in != unfenced {
			expectFenced(t, in, overlap)
		} else if overlap < failureTimeout {
			t.Errorf("with fencing off, the old primary went on for only %s beside the new one", overlap)
		}
	}
}

func expectFenced(t *testing.T, in *instance, overlap time.Duration) {
	t.Helper()
	var allowed time.Duration
	if in.arch(t) == v1alpha1.ArchCluster {
		allowed = failureTimeout
	}
	if overlap > allowed {
		t.Errorf("two primaries of %s acknowledged writes for %s", in.name, overlap)
	}
}

func (f *fleet) loseForGood(t *testing.T, single *instance) {
	old, writers := f.aim(t, f.victim), f.startLedgers(t, keepsReplicated)
	powerOn := powerOff(t, f.victim)
	f.awaitFailover(t, old, writers)
	// Ready has to wait for the node, as three Sentinels need three nodes here.
	for _, in := range f.replicated {
		in.awaitStatus(t, "to replace its members", func(status v1alpha1.ValkeyStatus) error {
			for _, member := range status.Members {
				if member.Node == f.victim || !member.Ready {
					return fmt.Errorf("a member is %+v", member)
				}
			}
			return nil
		})
	}

	single.awaitUnready(t, v1alpha1.AnnotationAcceptDataLoss)
	must(f.ns.get(claims, claimOf("single-0-0")))(t)
	single.acceptDataLoss(t)

	powerOn()
	f.verify(t, nil, writers)
}

// drain empties the node of the one-pod instance. Each shard of the others has a member there too, since they have
// left the victim.
func (f *fleet) drain(t *testing.T, single *instance) {
	seeded := single.seed(t)
	node := single.get(t).Status.Members[0].Node
	lone := f.ns.createInstance(t, "lone", onePod, preferNode(node))
	inMemory := lone.seed(t)
	require(t, equal("the node of the lone memory-only member", lone.get(t).Status.Members[0].Node, node))
	old, writers := f.aim(t, node), f.startLedgers(t, keepsAcknowledged)

	uncordon := cordon(t, node)
	f.awaitFailover(t, old, writers)
	must(kubectl("drain", node, "--pod-selector", v1alpha1.LabelInstance, "--delete-emptydir-data", "--timeout", patience.String()))(t)
	uncordon()

	f.verify(t, nil, writers)
	single.awaitWhole(t)
	seeded.verify(t)
	lone.awaitWhole(t)
	inMemory.verify(t)
}
