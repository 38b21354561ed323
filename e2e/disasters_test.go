package e2e

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestClusterLosesSeveralMembers(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, "arch: cluster")
	seeded := in.Seed(t)

	fw.Step(t, "most primaries", func(t *testing.T) {
		in.UnderLedger(t, fw.KeepsReplicated, func() {
			// Frozen servers cannot hand their role over on the way out.
			lost := in.Primaries(t)[:2]
			in.Freeze(t, lost...)
			in.DeletePods(t, fw.ByForce, lost...)
		})
		seeded.Verify(t)
	})

	fw.Step(t, "both copies of a shard", func(t *testing.T) {
		survivor := in.NS.Client(t).NewLedger(in.Service(t, in.DefaultLogin(t)), fw.NeverFails)
		survivor.Spec.ID = in.KeyTag(t, in.Primary(t, 0)) + survivor.Spec.ID
		survivor.Start(t).AwaitWrites(t)

		// Once frozen, neither can give its data to the other, whichever comes back first.
		shard := []string{"cache-2-0", "cache-2-1"}
		in.Freeze(t, shard...)
		in.Crash(t, fw.KillContainer, shard...)
		fw.Require(t, fw.Equal("the type of the Event", in.NS.AwaitEvent(t, v1alpha1.EventDataLost, "shard 2").Type, "Warning"))
		in.AwaitWhole(t)

		survivor.Verify(t)
		if missing := seeded.Missing(t); missing < seeded.Count/4 || missing > seeded.Count/2 {
			t.Fatalf("%d of %d keys are gone, want the third that was on the shard", missing, seeded.Count)
		}
		in.Seed(t).Verify(t)
	})
}

// Two packets that pass each other on the bus leave a node with this view. Here it finds it in its nodes.conf.
func TestNodeThatTakesAReplicaForAPrimaryIsPutRight(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, "arch: cluster", fw.WithStorage)
	seeded, admin := in.Seed(t), in.Admin(t)
	mistaken, observer := in.Replica(t, 0), in.Replica(t, 1)
	id := in.NodeID(t, admin, mistaken)

	in.UnderLedger(t, fw.KeepsAcknowledged, func() {
		in.Freeze(t, observer)
		// The file may still have the flag nofailover, from when the replica joined.
		fw.Must(in.Shell(observer, `sed -i -E '/^`+id+`/s/ slave\S* \S+ (\S+ \S+) \S+/ master - \1 1000/' /data/nodes.conf &&
grep -E '^`+id+` .* master - .* 1000 ' /data/nodes.conf`))(t)
		in.Crash(t, fw.KillContainer, observer)
		fw.Eventually(t, "the primary to outrank the stale epoch", func() error {
			return in.Answers(t, admin, in.Primary(t, 0), "CLUSTER INFO", `cluster_my_epoch:1\d\d\d`)
		})
		in.AwaitWhole(t)
	})
	fw.Require(t, in.Answers(t, admin, observer, "CLUSTER NODES", id+` \S+ slave `))
	seeded.Verify(t)
}

// A member on a new volume calls itself if it hears of the node that it has replaced. Here it is told to.
func TestNodeThatCallsItselfKeepsItsClientAddress(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, "arch: cluster", fw.OnePod)
	in.Expose(t, corev1.ServiceTypeNodePort)
	pod := in.Primary(t, 0)
	announced := func() string {
		return fw.Must(in.Shell(pod, `awk '/myself/ {print $2}' /data/nodes.conf`))(t)
	}
	before := announced()
	busIP, _, _ := strings.Cut(before, ":6379@")

	fw.Require(t, in.Answers(t, in.Admin(t), pod, "CLUSTER MEET "+busIP+" 6379", "OK"))
	fw.Eventually(t, "the agent to notice", func() error {
		return fw.Matches("its log", fw.Must(in.NS.Kubectl("logs", pod, "--container=valkey"))(t), "announcing the client address again")
	})
	fw.Eventually(t, "the address and zone to be back", func() error { return fw.Equal("what it announces", announced(), before) })
	in.AwaitExposed(t, corev1.ServiceTypeNodePort)
}

// The subtests take turns, because each runs two instances.
func TestEveryPodRestartsAtOnce(t *testing.T) {
	t.Parallel()
	for _, arch := range fw.Architectures {
		t.Run(string(arch), func(t *testing.T) {
			ns := fw.NewNamespace(t)
			left := ns.CreateInstance(t, "left", fw.ArchSpec(arch), fw.WithStorage)
			right := ns.CreateInstance(t, "right", fw.ArchSpec(arch), fw.WithStorage)
			leftKeys, rightKeys := left.Seed(t), right.Seed(t)
			// The best copy is then not the first pod.
			left.Promote(t, "left-0-1")

			writer := left.StartLedger(t, fw.KeepsAcknowledged)
			before := map[*fw.Instance]fw.Incarnations{left: left.Incarnations(t), right: right.Incarnations(t)}
			fw.Require(t, ns.Objects(fw.Pods).DeleteCollection(ctx, fw.Gracefully, metav1.ListOptions{LabelSelector: v1alpha1.LabelInstance}))
			for in, old := range before {
				fw.Eventually(t, "new pods", func() error { return in.ReplacedSince(t, old, slices.Collect(maps.Keys(old))...) })
				in.AwaitWhole(t)
			}

			writer.Verify(t)
			leftKeys.Verify(t)
			rightKeys.Verify(t)
			leftKeys.Instance, rightKeys.Instance = right, left
			fw.Require(t, errors.Join(
				fw.Equal("the number of left's keys in right", leftKeys.Count-leftKeys.Missing(t), 0),
				fw.Equal("the number of right's keys in left", rightKeys.Count-rightKeys.Missing(t), 0)))
		})
	}
}

func TestOnlyCopy(t *testing.T) {
	t.Parallel()
	const pod = "cache-0-0"
	// With the default, a server acknowledges writes that it holds back while the disk is busy.
	in := fw.NewInstance(t, fw.OnePod, fw.WithStorage, "config: {appendfsync: always}")
	seeded := in.Seed(t)

	fw.Step(t, "survives a crash", func(t *testing.T) {
		in.UnderLedger(t, fw.KeepsAcknowledged, func() { fw.ServerKilled.Inject(t, in, pod) })
		seeded.Verify(t)
	})
	fw.Step(t, "is not truncated unasked", func(t *testing.T) {
		fw.DamageAOF(t, in, pod)
		in.DeletePods(t, fw.Gracefully, pod)
		in.AwaitUnready(t, "(?i)AOF|append.only")
		fw.Consistently(t, fw.FailureTimeout, "the member to stay down", func() error { return fw.IsUnready(in.Get(t).Status) })
	})
	fw.Step(t, "is given up when asked", func(t *testing.T) {
		in.AcceptDataLoss(t)
		in.Seed(t).Verify(t)
	})
}
