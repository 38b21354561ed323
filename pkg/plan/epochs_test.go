package plan

import (
	"slices"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// seenBy returns what one node lists for another.
func (w world) seenBy(observer, name string) *protocol.ClusterNode {
	peers := w.member(observer).cluster().Peers
	return &peers[slices.IndexFunc(peers, func(n protocol.ClusterNode) bool { return n.ID == name })]
}

func TestPrimaryOutranksAStaleRoleOnlyWhenThatTakesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		change func(w world)
		want   []string
	}{
		"all else is well":          {func(world) {}, []string{"outrank 0-0"}},
		"gossip will put it right":  {func(w world) { w.member("0-0").cluster().Self.Epoch = 5 }, nil},
		"the replica is not linked": {func(w world) { w.member("0-1").Report.Linked = false }, nil},
		"the replica has won slots": {func(w world) {
			w.seenBy("1-0", "0-1").Slots, w.seenBy("1-0", "0-0").Slots = slots.Even(0, 3), nil
		}, nil},
		"another replica is taking over": {func(w world) { w.member("0-2").Report.Claiming = true }, nil},
		"slots are moving":               {func(w world) { w.member("2-0").cluster().Move.Running = true }, nil},
		"a primary cannot be asked":      {func(w world) { w.member("2-0").Report = nil }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := converged(api.ArchCluster, 3, 3, inMemory)
			mistaken := w.seenBy("1-0", "0-1")
			mistaken.PrimaryID, mistaken.Epoch = "", 5
			c.change(w)
			w.expect(t, c.want...)
		})
	}
}

func TestMoveWaitsUntilTheTargetKnowsTheEpochOfTheSource(t *testing.T) {
	w := converged(api.ArchCluster, 4, 2, inMemory)
	w.edit(func(s *spec.Spec) { s.Shards = new(int32(3)) })
	w.member("3-0").cluster().Self.Epoch = 9
	w.expect(t)
	w.gossip()
	w.expect(t, "export 3-0")
}
