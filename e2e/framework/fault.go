package framework

import (
	"fmt"
	"testing"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Fault is something that happens to one member.
type Fault struct {
	Name      string
	Guarantee Guarantee
	// KeepsPod is set if the member comes back at the same pod IP.
	KeepsPod bool
	// Inject returns once the fault has taken effect.
	Inject func(t testing.TB, in *Instance, pod string)
}

// The faults that can strike one member.
var (
	ServerKilled = Fault{"server killed", KeepsReplicated, true, func(t testing.TB, in *Instance, pod string) {
		in.Crash(t, SignalServer("KILL"), pod)
	}}
	ContainerKilled = Fault{"container killed", KeepsReplicated, true, func(t testing.TB, in *Instance, pod string) {
		in.Crash(t, KillContainer, pod)
	}}
	PodDeleted = Fault{"pod deleted", KeepsAcknowledged, false, func(t testing.TB, in *Instance, pod string) {
		in.DeletePods(t, Gracefully, pod)
	}}
	PodForceDeleted = Fault{"pod force-deleted", KeepsReplicated, false, func(t testing.TB, in *Instance, pod string) {
		in.DeletePods(t, ByForce, pod)
	}}
	PodEvicted   = Fault{"pod evicted", KeepsAcknowledged, false, evict}
	ServerFrozen = Fault{"server frozen", KeepsReplicated, true, freezeUntilSuperseded}
	VolumeWiped  = Fault{"volume wiped", KeepsReplicated, false, wipeVolume}
	AOFDamaged   = Fault{"AOF damaged", KeepsReplicated, true, func(t testing.TB, in *Instance, pod string) {
		DamageAOF(t, in, pod)
		in.Crash(t, KillContainer, pod)
	}}
)

func evict(t testing.TB, in *Instance, pod string) {
	in.NS.AwaitReplacement(t, Pods, pod, func() {
		Eventually(t, "the budget to allow the eviction", func() error {
			return in.NS.site.kube().CoreV1().Pods(in.NS.Name).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod}})
		})
	})
}

func freezeUntilSuperseded(t testing.TB, in *Instance, pod string) {
	in.Freeze(t, pod)
	in.AwaitSuccessor(t, pod)
	in.Thaw(t, pod)
}

// AwaitSuccessor waits until the status names another primary in the pod's shard.
func (in *Instance) AwaitSuccessor(t testing.TB, pod string) {
	t.Helper()
	shard := Must(in.Pod(pod))(t).Labels[v1alpha1.LabelShard]
	in.AwaitStatus(t, "to replace the primary "+pod, func(status v1alpha1.ValkeyStatus) error {
		for _, member := range status.Members {
			if fmt.Sprint(member.Shard) == shard && member.Role == v1alpha1.RolePrimary && member.Pod != pod {
				return nil
			}
		}
		return fmt.Errorf("the members are %+v", status.Members)
	})
}

func wipeVolume(t testing.TB, in *Instance, pod string) {
	in.NS.AwaitReplacement(t, Claims, ClaimOf(pod), func() {
		in.NS.Delete(t, Claims, ClaimOf(pod))
		in.DeletePods(t, ByForce, pod)
	})
}

// ClaimOf names the PersistentVolumeClaim of a member.
func ClaimOf(pod string) string { return "data-" + pod }

// DamageAOF overwrites the start of the log, which no server can skip or cut off as an unfinished write.
func DamageAOF(t testing.TB, in *Instance, pod string) {
	t.Helper()
	Must(in.Shell(pod, `for log in /data/appendonlydir/*.incr.aof; do [ -f "$log" ] && echo damaged 1<>"$log" || exit 1; done`))(t)
}

// FailPrimary strikes the primary of the first shard under a ledger, and shows that it comes back as a replica.
func FailPrimary(t testing.TB, in *Instance, f Fault) {
	t.Helper()
	writer := in.StartLedger(t, f.Guarantee)
	old := in.Primary(t, 0)
	var direct Rivals
	if f.KeepsPod {
		direct = in.StartRivals(t, in.NS.Client(t))
	}

	f.Inject(t, in, old)
	in.AwaitWhole(t)

	Require(t, in.Answers(t, in.DefaultLogin(t), old, "ROLE", AsReplica))
	if f.KeepsPod {
		Require(t, direct.TookTurns(t))
	}
	writer.Verify(t)
}
