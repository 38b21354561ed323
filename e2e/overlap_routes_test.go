//go:build sweep

package e2e

import (
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
)

// A Service leads to a pod's old address for a moment after the pod has gone, and a link that is dialled then hangs.
func TestOverlapBusLinksThatHangAreDialledAgain(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"9.1.0", "8.0.1"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			in := fw.NewNamespace(t).CreatePlacedCluster(t, fw.Workers[1:3], fw.WithStorage, fw.VersionSpec(version))
			in.AwaitWhole(t)
			seeded := in.Seed(t)
			fw.Step(t, "to one node", func(t *testing.T) { replaceMisrouted(t, in, in.Replica(t, 0)) })
			fw.Step(t, "between nodes", func(t *testing.T) { replaceMisrouted(t, in, in.Replica(t, 0), in.Replica(t, 1), in.Replica(t, 2)) })
			seeded.Verify(t)
		})
	}
}

// replaceMisrouted keeps the bus from reaching the new pods until they serve, and until one of several misses another.
func replaceMisrouted(t *testing.T, in *fw.Instance, pods ...string) {
	nodes, admin := map[string]string{}, in.Admin(t)
	for _, pod := range pods {
		nodes[pod] = fw.Must(in.Pod(pod))(t).Spec.NodeName
	}
	restore := in.Misroute(t, "bus", pods...)
	in.DeletePods(t, fw.Gracefully, pods...)
	fw.Eventually(t, "a node to miss the old pods", func() error { return in.Answers(t, admin, in.Primary(t, 0), "CLUSTER NODES", `slave,fail[ ,]`) })
	for _, pod := range pods {
		in.Place(t, pod, nodes[pod])
	}
	for _, pod := range pods {
		fw.Eventually(t, pod+" to serve", func() error { return in.Answers(t, admin, pod, "PING", fw.Pong) })
	}
	if len(pods) > 1 {
		fw.Eventually(t, "the new pods to miss each other", func() error { return in.Answers(t, admin, pods[0], "CLUSTER NODES", "slave,fail") })
	}
	restore()
	in.AwaitWhole(t)
}
