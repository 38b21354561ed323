package e2e

import (
	"errors"
	"maps"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestClusterLosesSeveralMembers(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: cluster")
	seeded := in.seed(t)

	step(t, "most primaries", func(t *testing.T) {
		in.underLedger(t, keepsReplicated, func() {
			// Frozen servers cannot hand their role over on the way out.
			lost := in.primaries(t)[:2]
			in.freeze(t, lost...)
			in.deletePods(t, byForce, lost...)
		})
		seeded.verify(t)
	})

	step(t, "both copies of a shard", func(t *testing.T) {
		survivor := in.ns.client(t).newLedger(in.service(t, in.defaultLogin(t)), neverFails)
		survivor.spec.ID = in.keyTag(t, in.primary(t, 0)) + survivor.spec.ID
		survivor.start(t).awaitWrites(t)

		// Once frozen, neither can give its data to the other, whichever comes back first.
		shard := []string{"cache-2-0", "cache-2-1"}
		in.freeze(t, shard...)
		in.crash(t, killContainer, shard...)
		require(t, equal("the type of the Event", in.ns.awaitEvent(t, v1alpha1.EventDataLost, "shard 2").Type, "Warning"))
		in.awaitWhole(t)

		survivor.verify(t)
		if missing := seeded.missing(t); missing < seeded.count/4 || missing > seeded.count/2 {
			t.Fatalf("%d of %d keys are gone, want the third that was on the shard", missing, seeded.count)
		}
		in.seed(t).verify(t)
	})
}

// Two packets that pass each other on the bus leave a node with this view. Here it finds it in its nodes.conf.
func TestNodeThatTakesAReplicaForAPrimaryIsPutRight(t *testing.T) {
	t.Parallel()
	in := newInstance(t, "arch: cluster", withStorage)
	seeded, admin := in.seed(t), in.admin(t)
	mistaken, observer := in.replica(t, 0), in.replica(t, 1)
	id := in.nodeID(t, admin, mistaken)

	in.underLedger(t, keepsAcknowledged, func() {
		in.freeze(t, observer)
		must(in.shell(observer, `sed -i -E '/^`+id+`/s/ slave \S+ (\S+ \S+) \S+/ master - \1 1000/' /data/nodes.conf`))(t)
		in.crash(t, killContainer, observer)
		eventually(t, "the primary to outrank the stale epoch", func() error {
			return in.answers(t, admin, in.primary(t, 0), "CLUSTER INFO", `cluster_my_epoch:1\d\d\d`)
		})
		in.awaitWhole(t)
	})
	require(t, in.answers(t, admin, observer, "CLUSTER NODES", id+` \S+ slave `))
	seeded.verify(t)
}

// The subtests take turns, because each runs two instances.
func TestEveryPodRestartsAtOnce(t *testing.T) {
	t.Parallel()
	for _, arch := range sampled(v1alpha1.ArchCluster) {
		t.Run(string(arch), func(t *testing.T) {
			ns := newNamespace(t)
			left := ns.createInstance(t, "left", archSpec(arch), withStorage)
			right := ns.createInstance(t, "right", archSpec(arch), withStorage)
			leftKeys, rightKeys := left.seed(t), right.seed(t)
			// The best copy is then not the first pod.
			left.promote(t, "left-0-1")

			writer := left.startLedger(t, keepsAcknowledged)
			before := map[*instance]incarnations{left: left.incarnations(t), right: right.incarnations(t)}
			require(t, ns.objects(pods).DeleteCollection(ctx, gracefully, metav1.ListOptions{LabelSelector: v1alpha1.LabelInstance}))
			for in, old := range before {
				eventually(t, "new pods", func() error { return in.replacedSince(t, old, slices.Collect(maps.Keys(old))...) })
				in.awaitWhole(t)
			}

			writer.verify(t)
			leftKeys.verify(t)
			rightKeys.verify(t)
			leftKeys.in, rightKeys.in = right, left
			require(t, errors.Join(
				equal("the number of left's keys in right", leftKeys.count-leftKeys.missing(t), 0),
				equal("the number of right's keys in left", rightKeys.count-rightKeys.missing(t), 0)))
		})
	}
}

func TestOnlyCopy(t *testing.T) {
	t.Parallel()
	const pod = "cache-0-0"
	// With the default, a server acknowledges writes that it holds back while the disk is busy.
	in := newInstance(t, onePod, withStorage, "config: {appendfsync: always}")
	seeded := in.seed(t)

	step(t, "survives a crash", func(t *testing.T) {
		in.underLedger(t, keepsAcknowledged, func() { serverKilled.inject(t, in, pod) })
		seeded.verify(t)
	})
	step(t, "is not truncated unasked", func(t *testing.T) {
		damageAOF(t, in, pod)
		in.deletePods(t, gracefully, pod)
		in.awaitUnready(t, "(?i)AOF|append.only")
		consistently(t, failureTimeout, "the member to stay down", func() error { return isUnready(in.get(t).Status) })
	})
	step(t, "is given up when asked", func(t *testing.T) {
		in.acceptDataLoss(t)
		in.seed(t).verify(t)
	})
}
