package e2e

import (
	"errors"
	"fmt"
	"testing"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// fault is something that happens to one member.
type fault struct {
	name      string
	guarantee guarantee
	// keepsPod is set if the member comes back at the same pod IP.
	keepsPod bool
	// inject returns once the fault has taken effect.
	inject func(t testing.TB, in *instance, pod string)
}

var (
	serverKilled = fault{"server killed", keepsReplicated, true, func(t testing.TB, in *instance, pod string) {
		in.crash(t, signalServer("KILL"), pod)
	}}
	containerKilled = fault{"container killed", keepsReplicated, true, func(t testing.TB, in *instance, pod string) {
		in.crash(t, killContainer, pod)
	}}
	podDeleted = fault{"pod deleted", keepsAcknowledged, false, func(t testing.TB, in *instance, pod string) {
		in.deletePods(t, gracefully, pod)
	}}
	podForceDeleted = fault{"pod force-deleted", keepsReplicated, false, func(t testing.TB, in *instance, pod string) {
		in.deletePods(t, byForce, pod)
	}}
	podEvicted   = fault{"pod evicted", keepsAcknowledged, false, evict}
	serverFrozen = fault{"server frozen", keepsReplicated, true, freezeUntilSuperseded}
	volumeWiped  = fault{"volume wiped", keepsReplicated, false, wipeVolume}
	aofDamaged   = fault{"AOF damaged", keepsReplicated, true, func(t testing.TB, in *instance, pod string) {
		damageAOF(t, in, pod)
		in.crash(t, killContainer, pod)
	}}
)

func evict(t testing.TB, in *instance, pod string) {
	in.ns.awaitReplacement(t, pods, pod, func() {
		eventually(t, "the budget to allow the eviction", func() error {
			return kube.CoreV1().Pods(in.ns.name).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod}})
		})
	})
}

func freezeUntilSuperseded(t testing.TB, in *instance, pod string) {
	in.freeze(t, pod)
	in.awaitSuccessor(t, pod)
	in.thaw(t, pod)
}

// awaitSuccessor waits until the status names another primary in the pod's shard.
func (in *instance) awaitSuccessor(t testing.TB, pod string) {
	t.Helper()
	shard := must(in.pod(pod))(t).Labels[v1alpha1.LabelShard]
	in.awaitStatus(t, "to replace the primary "+pod, func(status v1alpha1.ValkeyStatus) error {
		for _, member := range status.Members {
			if fmt.Sprint(member.Shard) == shard && member.Role == v1alpha1.RolePrimary && member.Pod != pod {
				return nil
			}
		}
		return fmt.Errorf("the members are %+v", status.Members)
	})
}

func wipeVolume(t testing.TB, in *instance, pod string) {
	in.ns.awaitReplacement(t, claims, claimOf(pod), func() {
		in.ns.delete(t, claims, claimOf(pod))
		in.deletePods(t, byForce, pod)
	})
}

func claimOf(pod string) string { return "data-" + pod }

// damageAOF overwrites the start of the log, which no server can skip or cut off as an unfinished write.
func damageAOF(t testing.TB, in *instance, pod string) {
	t.Helper()
	must(in.shell(pod, `for log in /data/appendonlydir/*.incr.aof; do [ -f "$log" ] && echo damaged 1<>"$log" || exit 1; done`))(t)
}

// failPrimary strikes the primary of the first shard under a ledger, and shows that it comes back as a replica.
func failPrimary(t testing.TB, in *instance, f fault) {
	t.Helper()
	writer := in.startLedger(t, f.guarantee)
	old := in.primary(t, 0)
	var direct rivals
	if f.keepsPod {
		direct = in.startRivals(t, in.ns.client(t))
	}

	f.inject(t, in, old)
	in.awaitWhole(t)

	require(t, in.answers(t, in.defaultLogin(t), old, "ROLE", asReplica))
	if f.keepsPod {
		require(t, direct.tookTurns(t))
	}
	writer.verify(t)
}

func TestPrimaryFails(t *testing.T) {
	t.Parallel()
	// The members take turns as primary. In this order no container restarts twice, so none meets kubelet's back-off.
	faults := map[string][]fault{
		memoryOnly:  {serverKilled, containerKilled, podDeleted, podForceDeleted, serverFrozen},
		withStorage: {serverKilled, aofDamaged, podEvicted, volumeWiped},
	}
	chosen := map[string][]v1alpha1.Arch{memoryOnly: sampled(v1alpha1.ArchFailover, v1alpha1.ArchCluster), withStorage: sampled(v1alpha1.ArchReplica)}
	for _, data := range persistence {
		t.Run(data.name, func(t *testing.T) {
			t.Parallel()
			forArchs(t, chosen[data.spec], func(t *testing.T, arch v1alpha1.Arch) {
				in := newInstance(t, archSpec(arch), data.spec)
				seeded, firstSuccessor := in.seed(t), in.replica(t, 0)
				for _, f := range faults[data.spec] {
					step(t, f.name, func(t *testing.T) {
						failPrimary(t, in, f)
						seeded.verify(t)
					})
				}
				in.ns.awaitEvent(t, v1alpha1.EventFailover, firstSuccessor)
			})
		})
	}
}

func TestRolesChange(t *testing.T) {
	t.Parallel()
	forArchs(t, sampled(v1alpha1.ArchReplica), func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch))
		seeded, who := in.seed(t), in.defaultLogin(t)

		step(t, "by the promote annotation", func(t *testing.T) {
			old, chosen := in.primary(t, 0), in.replica(t, 0)
			held := in.ns.client(t).hold(t, must(in.direct(who, old, serverPort))(t))
			in.underLedger(t, keepsAcknowledged, func() { in.promote(t, chosen) })
			in.ns.awaitEvent(t, v1alpha1.EventHandover, chosen)
			// In a cluster the old primary redirects its clients instead.
			if arch != v1alpha1.ArchCluster {
				held.awaitClosed(t)
			}
		})
		step(t, "by hand", func(t *testing.T) {
			admin, primary, replica := in.admin(t), in.primary(t, 0), in.replica(t, 0)
			in.underLedger(t, keepsAcknowledged, func() {
				if arch == v1alpha1.ArchCluster {
					require(t, in.answers(t, admin, replica, "CLUSTER FAILOVER", okay))
					in.awaitSuccessor(t, primary)
					return
				}
				// The replica, now a second primary, falls behind and must not be taken for the best copy.
				require(t, in.answers(t, admin, replica, "REPLICAOF NO ONE", okay))
			})
		})
		step(t, "not when only a replica is lost", func(t *testing.T) {
			primary := in.primary(t, 0)
			in.underLedger(t, neverFails, func() {
				replica := in.replica(t, 0)
				in.freeze(t, replica)
				consistently(t, 2*failureTimeout, "the primary to stay", func() error { return in.answers(t, who, primary, "ROLE", asPrimary) })
				in.thaw(t, replica)
			})
		})
		seeded.verify(t)
	})
}

func TestSentinelsAreLost(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: failover")
	seeded, sentinels, primary := in.seed(t), sentinelPods(in.get(t)), in.primary(t, 0)
	whole := func(t *testing.T) {
		in.awaitWhole(t)
		require(t, equal("the primary", in.primary(t, 0), primary))
	}

	// Had each new pod a new identity, the dead ones would now outnumber the living and block an election.
	step(t, "one after another", func(t *testing.T) {
		in.underLedger(t, neverFails, func() {
			for _, pod := range append(sentinels, sentinels[0]) {
				in.deletePods(t, gracefully, pod)
				whole(t)
			}
		})
	})
	step(t, "all processes", func(t *testing.T) {
		in.underLedger(t, neverFails, func() { in.crash(t, signalServer("KILL"), sentinels...) })
		whole(t)
	})
	step(t, "all pods", func(t *testing.T) {
		in.underLedger(t, neverFails, func() { in.deletePods(t, byForce, sentinels...) })
		whole(t)
	})
	step(t, "an election is still possible", func(t *testing.T) { failPrimary(t, in, serverFrozen) })
	seeded.verify(t)
}

func TestPaused(t *testing.T) {
	t.Parallel()
	in := newInstance(t)
	admin := in.admin(t)
	in.edit(t, "paused: true", "config: {hz: 20}")
	in.awaitStatus(t, "to say that it is paused", func(status v1alpha1.ValkeyStatus) error {
		return matches("the message", status.Message, "(?i)pause")
	})
	in.ns.delete(t, services, "cache-replicas")
	consistently(t, failureTimeout, "no change", func() error {
		return errors.Join(absent(in.ns.get(services, "cache-replicas")), in.hasOption(t, admin, "hz", "10"))
	})

	in.change(t, "paused: false")
	must(in.ns.get(services, "cache-replicas"))(t)
	require(t, in.hasOption(t, admin, "hz", "20"))

	in.edit(t, "paused: true")
	deleteInstance(t, in)
}
