package plan

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// reshardTo carries out every move, and returns who owns what afterwards and how many slots moved.
func reshardTo(t rapid.TB, before []slots.Set, staying int) (owned []slots.Set, moved int) {
	owned = append(slices.Clone(before), make([]slots.Set, max(0, staying-len(before)))...)
	for range 1000 {
		next, ok := planMove(owned, staying)
		if !ok {
			return owned, moved
		}
		if len(next.slots) == 0 || len(next.slots.Without(owned[next.from])) > 0 {
			t.Fatalf("shard %d is to give %q and owns %s", next.from, next.slots, owned[next.from])
		}
		owned[next.from], owned[next.to] = owned[next.from].Without(next.slots), owned[next.to].Union(next.slots)
		moved += next.slots.Count()
	}
	t.Fatalf("the moves do not end")
	return nil, 0
}

func TestReshardEndsEvenWithTheFewestMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, staying := make([]slots.Set, rapid.IntRange(1, 12).Draw(t, "shards")), rapid.IntRange(3, 12).Draw(t, "staying")
		for rest := slots.All(); len(rest) > 0; {
			run, owner := rest.Head(rapid.IntRange(200, 6000).Draw(t, "run")), rapid.IntRange(0, len(before)-1).Draw(t, "owner")
			before[owner], rest = before[owner].Union(run), rest.Without(run)
		}
		share, odd, kept := slots.Total/staying, slots.Total%staying, 0
		for _, set := range before[:min(staying, len(before))] {
			if kept += min(set.Count(), share); set.Count() > share && odd > 0 {
				kept, odd = kept+1, odd-1
			}
		}
		after, moved := reshardTo(t, before, staying)
		for i, set := range after {
			if n := set.Count(); i < staying && n != share && n != share+1 || i >= staying && n != 0 {
				t.Fatalf("shard %d ends with %d slots", i, n)
			}
		}
		if moved != slots.Total-kept {
			t.Fatalf("%d slots moved, and %d would do", moved, slots.Total-kept)
		}
	})
}

func TestScalingOutAndBackRestoresWholeRanges(t *testing.T) {
	three := []slots.Set{slots.Even(0, 3), slots.Even(1, 3), slots.Even(2, 3)}
	four, _ := reshardTo(t, three, 4)
	if back, _ := reshardTo(t, four, 3); !reflect.DeepEqual(back[:3], three) {
		t.Errorf("%v became %v and then %v", three, four, back)
	}
}

func TestFailedMoveIsShownAndBacksOff(t *testing.T) {
	w := converged(api.ArchCluster, 4, 2, inMemory)
	w.own(3)
	w.expect(t, "export 0-0")
	move := &w.member("0-0").cluster().Move
	*move = protocol.Move{Running: true}
	w.expect(t)
	*move = protocol.Move{Error: "the target is out of memory", BackingOff: true}
	if p := w.expect(t); !strings.Contains(p.Progress, move.Error) {
		t.Errorf("the progress is %q", p.Progress)
	}
	move.BackingOff = false
	w.expect(t, "export 0-0")
}

func TestReshardWaitsForTheSourcesReplica(t *testing.T) {
	w := converged(api.ArchCluster, 4, 2, inMemory)
	w.own(3)
	w.expect(t, "export 0-0")
	w.member("0-0").Report.Copy.InSync = nil
	w.expect(t)
}

func TestShardGoesOnlyWithoutSlotsAndKeys(t *testing.T) {
	w := converged(api.ArchCluster, 4, 2, inMemory)
	w.edit(func(s *spec.Spec) { s.Shards = new(int32(3)) })
	w.member("3-0").Report.Gauges.Keys = 1
	w.expect(t, "export 3-0")
	w.own(3)
	w.expect(t)
	w.member("3-0").Report.Gauges.Keys = 0
	if p := w.expect(t, "retire 3-0"); len(p.State.Shards) != 3 {
		t.Errorf("%d shards are left", len(p.State.Shards))
	}
}

// The cluster holds no election in such a shard, so the handover would be refused for ever and hold up the rest.
func TestShardWithoutSlotsIsNotHandedOver(t *testing.T) {
	for want, shards := range map[string]int32{"export 0-0": 4, "retire 3-0": 3} {
		t.Run(want, func(t *testing.T) {
			w := converged(api.ArchCluster, 4, 2, inMemory)
			w.own(3)
			w.edit(func(s *spec.Spec) { s.Shards = &shards })
			w.member("3-0").Pod.Node.Cordoned = true
			w.expect(t, want)
		})
	}
}

func TestPrimaryTakesBackSlotsThatItLostToANodeThatIsGone(t *testing.T) {
	w := converged(api.ArchCluster, 3, 2, inMemory)
	view := w.member("2-0").cluster()
	gone := protocol.ClusterNode{ID: "gone", Epoch: view.Self.Epoch + 1, Slots: view.Self.Slots}
	view.Self.Slots, view.Peers = nil, append(view.Peers, gone)
	w.expect(t, "claim 2-0")
}

// The node that is gone may just have imported them, and its replica then has their keys.
func TestSlotsThatAPrimaryGaveToANodeThatIsGoneAreNotFree(t *testing.T) {
	w := converged(api.ArchCluster, 3, 2, inMemory)
	view := w.member("2-0").cluster()
	gone := protocol.ClusterNode{ID: "gone", Epoch: view.Self.Epoch + 1, Slots: view.Self.Slots.Head(10)}
	view.Self.Slots, view.Peers = view.Self.Slots.Without(gone.Slots), append(view.Peers, gone)
	w.expect(t)
}

// Reports are not taken at one instant, so an old primary can show without its slots before its successor shows as the primary.
func TestSlotsOfASuccessorAreNotGivenAway(t *testing.T) {
	for name, c := range map[string]struct {
		change func(w world)
		want   []string
	}{
		"its report is older": {func(world) {}, nil},
		"it does not answer":  {func(w world) { w.member("2-1").Report = nil }, nil},
		"it has no data":      {func(w world) { w.restart("2-1", protocol.Copy{}) }, []string{"claim 2-0"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := converged(api.ArchCluster, 3, 2, inMemory)
			old, successor := &w.member("2-0").cluster().Self, &w.member("2-1").cluster().Self
			old.Slots, successor.Slots = nil, old.Slots
			w.gossip()
			successor.Slots = nil
			c.change(w)
			w.expect(t, c.want...)
		})
	}
}
