package election

import (
	"testing"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestSnapshotsRankByHowFarTheyGo(t *testing.T) {
	type held = protocol.Copy
	periodic := func(name string, offset, written int64) Member {
		return holding(name, held{Term: 1, WasPrimary: true, Periodic: true, SavedOffset: offset, Written: written}, 0)
	}
	final := func(name string, offset, written int64) Member {
		return holding(name, held{Term: 1, SavedOffset: offset, Written: written}, 0)
	}
	for name, shard := range map[string]Shard{
		"a replica's later snapshot":        {periodic("a", 10, 9), final("best", 20, 1)},
		"a replica that stopped early":      {periodic("best", 20, 1), final("a", 10, 9)},
		"clocks, for want of an offset":     {periodic("a", protocol.UnknownOffset, 1), final("best", 20, 9)},
		"an agent that knows no offsets":    {periodic("best", 10, 1), final("a", 0, 9)},
		"a live replica past the snapshot":  {periodic("a", 10, 9), holding("best", held{Term: 1, Live: true}, 20)},
		"a live replica short of it":        {periodic("best", 20, 1), holding("a", held{Term: 1, Live: true, UnlinkedAt: 9}, 10)},
		"the same, though it was in sync":   {holding("best", held{Term: 1, WasPrimary: true, Periodic: true, SavedOffset: 20, InSync: []string{"a"}}, 0), holding("a", held{Term: 1, Live: true}, 10)},
		"short of a replica's snapshot":     {final("best", 20, 1), holding("a", held{Term: 1, Live: true}, 10)},
		"level with it":                     {final("a", 20, 1), holding("best", held{Term: 1, Live: true}, 20)},
		"short of one with holes":           {holding("a", held{Term: 1, SavedOffset: 20, Skipped: true}, 0), holding("best", held{Term: 1, Live: true}, 10)},
		"two replicas' snapshots":           {final("a", 10, 9), final("best", 20, 1)},
		"a replica that skipped a command":  {holding("a", held{Term: 1, Live: true, Skipped: true}, 9), holding("best", held{Term: 1, Live: true}, 1)},
		"and the files of the one it skips": {holding("a", held{Term: 1, Live: true, Skipped: true}, 9), holding("best", held{Term: 1, WasPrimary: true, InSync: []string{"a"}}, 0)},
	} {
		if best, _ := shard.Best(); best.Name != "best" {
			t.Errorf("%s: %q is best", name, best.Name)
		}
	}
}

// In each case b does not answer, and the Sentinels name a.
func TestMemberThatMayLackWritesDoesNotLead(t *testing.T) {
	claiming := holding("a", protocol.Copy{Term: 1, Live: true}, 100)
	claiming.Report.Claiming = true
	files := holding("a", protocol.Copy{Term: 1, WasPrimary: true}, 0)
	missed := func(term, offset int64) protocol.Writer {
		return protocol.Writer{Primary: "b", Term: term, Offset: offset, Missed: []string{"a"}}
	}
	for name, c := range map[string]struct {
		self Member
		view View
		want Action
	}{
		"an old primary whose successor wrote":         {primaryOf("a", 1), View{Persistent: true, Writer: missed(2, 1)}, Hold},
		"an old primary whose successor did not":       {primaryOf("a", 1), View{Persistent: true, Writer: protocol.Writer{Primary: "b", Term: 2}}, Wait},
		"an old primary whose successor has no volume": {primaryOf("a", 1), View{Writer: missed(2, 1)}, Wait},
		"a pod that runs on beside its replacement":    {primaryOf("a", 1), View{Writer: protocol.Writer{Primary: "a", Term: 3}}, Hold},
		"a replica that was cut off":                   {claiming, View{Persistent: true, Writer: missed(1, 200)}, Hold},
		"a replica that has caught up since":           {claiming, View{Persistent: true, Writer: missed(1, 100)}, Confirm},
		"a primary that restarted":                     {files, View{}, Resume},
		"the same, on a minority's word":               {files, View{Disputed: true}, Wait},
		"the same, after a later primary":              {files, View{Writer: missed(2, 1)}, Wait},
		"the same, from a periodic snapshot":           {holding("a", protocol.Copy{Term: 1, WasPrimary: true, Periodic: true}, 0), View{}, Wait},
	} {
		c.view.Self, c.view.Named, c.view.Authority, c.view.Shard = "a", "a", protocol.BySentinel, Shard{c.self, {Name: "b"}}
		if move := Next(c.view); move.Action != c.want {
			t.Errorf("%s: the move is %+v, want %v", name, move, c.want)
		}
	}
}

func TestPromotionYieldsToFilesThatHoldMore(t *testing.T) {
	shard := Shard{holding("a", protocol.Copy{Term: 1, Live: true}, 9), holding("b", protocol.Copy{Term: 1, WasPrimary: true}, 0)}
	shard[0].Report.Claiming = true
	if move := Next(View{Self: "a", Named: "a", Shard: shard, Authority: protocol.BySentinel}); move.Action != Hold {
		t.Errorf("the move is %+v", move)
	}
}

func TestOnlyAMajorityOfSentinelsAgrees(t *testing.T) {
	a := protocol.GroupView{Primary: "a"}
	if !(Sentinels{a, a}).Agree(3) || (Sentinels{a}).Agree(3) || (Sentinels{a, {Primary: "a", FailingOver: true}}).Agree(3) {
		t.Error("two of three must name the primary, and not be replacing it")
	}
}

func TestDamagedFilesDoNotMakeSnapshotsRankByTime(t *testing.T) {
	shard := Shard{
		holding("a", protocol.Copy{Term: 1, WasPrimary: true, Damaged: true}, 0),
		holding("b", protocol.Copy{Term: 1, SavedOffset: 10, Written: 2}, 0),
		holding("c", protocol.Copy{Term: 1, SavedOffset: 20, Written: 1}, 0),
	}
	if best, _ := shard.Best(); best.Name != "c" {
		t.Errorf("the best is %s", best.Name)
	}
}
