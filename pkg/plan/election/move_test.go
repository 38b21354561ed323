package election

import (
	"testing"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestPromotionThatMostSentinelsHaveMissedWaitsForAPrimaryOutOfReach(t *testing.T) {
	promoted := holding("a", protocol.Copy{Term: 1, Live: true}, 100)
	promoted.Report.Claiming = true
	fenced := primaryOf("b", 1)
	for name, c := range map[string]struct {
		old        Member
		byMinority bool
		want       Action
	}{
		"the old primary is silent":      {Member{Name: "b"}, true, Wait},
		"the same, once most know":       {Member{Name: "b"}, false, Confirm},
		"it is known to have stopped":    {Member{Name: "b", Down: true}, true, Confirm},
		"it answers, and takes no write": {fenced, true, Confirm},
	} {
		view := View{Self: "a", Named: "a", Authority: protocol.BySentinel, Shard: Shard{promoted, c.old}, ByMinority: c.byMinority}
		if move := Next(view); move.Action != c.want {
			t.Errorf("%s: the move is %+v, want %v", name, move, c.want)
		}
	}
}

func TestUnlistedMemberDoesNotTakeTheRole(t *testing.T) {
	stranded := holding("a", protocol.Copy{Term: 1, Live: true}, 100)
	stranded.Report.Stranded = true
	for name, self := range map[string]Member{"a replica": stranded, "a volume": holding("a", protocol.Copy{Term: 1}, 0)} {
		for _, authority := range authorities {
			for unlisted, want := range map[bool]Action{false: Resume, true: Wait} {
				if move := Next(View{Self: "a", Authority: authority, Shard: Shard{self}, Unlisted: unlisted}); move.Action != want {
					t.Errorf("%s under %v, unlisted %v: the move is %+v, want %v", name, authority, unlisted, move, want)
				}
			}
		}
	}
}

func TestMostNameCountsSentinelsThatDoNotAnswer(t *testing.T) {
	a, b := protocol.GroupView{Primary: "a"}, protocol.GroupView{Primary: "b"}
	for name, c := range map[string]struct {
		answers Sentinels
		total   int
		want    bool
	}{
		"two of three":                   {Sentinels{a, b, a}, 3, true},
		"one of them still failing over": {Sentinels{a, {Primary: "a", FailingOver: true}}, 3, true},
		"one of three":                   {Sentinels{a, b, b}, 3, false},
		"the only one that answers":      {Sentinels{a}, 3, false},
		"exactly half":                   {Sentinels{a, a}, 4, false},
	} {
		if got := c.answers.MostName("a", c.total); got != c.want {
			t.Errorf("%s: most name it: %v", name, got)
		}
	}
}

func TestReplicaThatIsCutOffFromTheSentinelsWaitsForAPrimaryThatMayRestartUnseen(t *testing.T) {
	promoted := holding("a", protocol.Copy{Term: 1, Live: true}, 100)
	promoted.Report.Claiming = true
	for old, want := range map[Member]Action{{Name: "b", Down: true}: Wait, {Name: "b", Report: &protocol.Report{State: protocol.Starting}}: Confirm, primaryOf("b", 1): Confirm} {
		view := View{Self: "a", Named: "a", Authority: protocol.BySentinel, Shard: Shard{promoted, old}, ByMinority: true, CutOff: true}
		if move := Next(view); move.Action != want {
			t.Errorf("beside %+v the move is %+v, want %v", old, move, want)
		}
	}
}

func TestReplicaAsksForAnElectionOnlyIfNoOtherMayBeElected(t *testing.T) {
	self := holding("a", protocol.Copy{Term: 1, Live: true}, 100)
	self.Report.Following = "b"
	behind := func(name string) Member { return holding(name, protocol.Copy{Term: 1, Live: true}, 90) }
	stopped := Member{Name: "b", Down: true}
	for name, c := range map[string]struct {
		others Shard
		want   Action
	}{
		"the other replica answers": {Shard{stopped, behind("c")}, Ask},
		"it is silent":              {Shard{stopped, {Name: "c"}}, Wait},
		"its primary runs, and has yet to say that it won": {Shard{behind("b")}, Wait},
	} {
		if move := Next(View{Self: "a", Authority: protocol.ByCluster, Shard: append(c.others, self)}); move.Action != c.want {
			t.Errorf("%s: the move is %+v, want %v", name, move, c.want)
		}
	}
	self.Report.Stranded = true
	if move := Next(View{Self: "a", Authority: protocol.ByCluster, Shard: Shard{stopped, {Name: "c"}, self}}); move.Action != Ask {
		t.Errorf("when no election has come, the move is %+v", move)
	}
}

func TestRestartedPrimaryResumesOnlyIfMostSentinelsNameIt(t *testing.T) {
	shard := Shard{holding("a", protocol.Copy{Term: 1, WasPrimary: true}, 0), {Name: "b"}}
	for disputed, want := range map[bool]Action{false: Resume, true: Wait} {
		if move := Next(View{Self: "a", Named: "a", Disputed: disputed, Authority: protocol.BySentinel, Shard: shard}); move.Action != want {
			t.Errorf("when that is disputed: %v, the move is %+v, want %v", disputed, move, want)
		}
	}
}

func TestPrimaryMayHaveASuccessor(t *testing.T) {
	replica, promoted := holding("b", protocol.Copy{Term: 1, Live: true}, 100), holding("b", protocol.Copy{Term: 1, Live: true}, 100)
	promoted.Report.Claiming = true
	for name, c := range map[string]struct {
		named string
		other Member
		want  bool
	}{
		"another has been promoted":         {"a", promoted, true},
		"the Sentinels name a silent one":   {"b", Member{Name: "b"}, true},
		"they name one that is a replica":   {"b", replica, false},
		"they name it, beside a silent one": {"a", Member{Name: "b"}, false},
	} {
		if got := (View{Self: "a", Named: c.named, Shard: Shard{primaryOf("a", 1), c.other}}).MayHaveSuccessor(); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestSentinelsMayVouchForAnotherUnlessEnoughRuleItOut(t *testing.T) {
	namesIt, hearsOld, lostOld := protocol.GroupView{Primary: "a"}, protocol.GroupView{Primary: "b", Healthy: true}, protocol.GroupView{Primary: "b"}
	for name, c := range map[string]struct {
		answers Sentinels
		want    bool
	}{
		"two hear the old primary":           {Sentinels{namesIt, hearsOld, hearsOld}, true},
		"one does, and one is silent":        {Sentinels{namesIt, hearsOld}, true},
		"one has lost it, and one is silent": {Sentinels{namesIt, lostOld}, false},
	} {
		if got := c.answers.MayVouchForAnother("a", 3, 2); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestSentinelsLearnOfAFencedPrimaryOnlyIfTheOperatorChoseIt(t *testing.T) {
	for _, appointed := range []bool{false, true} {
		primary, own := primaryOf("a", 2), protocol.GroupView{Primary: "b"}
		primary.Report.AwaitsFirstLease = appointed
		if _, corrected := (Sentinels{own}).Correction(own, Shard{primary, {Name: "b"}}); corrected != appointed {
			t.Errorf("when the operator chose it: %v, they learn of it: %v", appointed, corrected)
		}
	}
}

func TestPodThatRunsOnDoesNotResumeBesideItsReplacement(t *testing.T) {
	self := holding("a", protocol.Copy{Term: 1, Live: true, WasPrimary: true}, 100)
	for term, want := range map[int64]Action{1: Resume, 2: Wait} {
		view := View{Self: "a", Named: "a", Authority: protocol.BySentinel, Shard: Shard{self}, Writer: protocol.Writer{Primary: "a", Term: term}}
		if move := Next(view); move.Action != want {
			t.Errorf("when the witnesses know its name in term %d, the move is %+v, want %v", term, move, want)
		}
	}
}

func TestVolumeDoesNotResumeBesideAPromotedMemberThatIsStopping(t *testing.T) {
	for claiming, want := range map[bool]Action{false: Resume, true: Wait} {
		stopping := holding("b", protocol.Copy{Term: 1, Live: true}, 100)
		stopping.Report.Stopping, stopping.Report.Claiming = true, claiming
		volume := holding("a", protocol.Copy{Term: 1, WasPrimary: true}, 0)
		if move := Next(View{Self: "a", Authority: protocol.BySentinel, Shard: Shard{volume, stopping}}); move.Action != want {
			t.Errorf("when the other has been promoted: %v, the move is %+v", claiming, move)
		}
	}
}

func TestPromotionIsProclaimedOnlyIfItIsTheLatestChoiceAndCouldBeConfirmed(t *testing.T) {
	choice := func(member string, epoch int64) protocol.GroupView {
		return protocol.GroupView{Primary: "b", Epoch: 3, Choice: protocol.Choice{Member: member, Epoch: epoch}}
	}
	for name, c := range map[string]struct {
		sentinels  Sentinels
		leftBehind bool
		want       Action
	}{
		"it was chosen":              {sentinels: Sentinels{choice("a", 4)}, want: Proclaim},
		"none was":                   {sentinels: Sentinels{{Primary: "b", Epoch: 3}}, want: Wait},
		"another was chosen later":   {sentinels: Sentinels{choice("a", 4), choice("c", 5)}, want: Wait},
		"a later failover has ended": {sentinels: Sentinels{choice("a", 4), {Primary: "c", Epoch: 5}}, want: Wait},
		"it lacks writes":            {sentinels: Sentinels{choice("a", 4)}, leftBehind: true, want: Hold},
	} {
		promoted := holding("a", protocol.Copy{Term: 1, Live: true}, 100)
		promoted.Report.Claiming, promoted.Report.LeftBehind = true, c.leftBehind
		view := View{Self: "a", Named: c.sentinels.Latest().Primary, Authority: protocol.BySentinel, Shard: Shard{promoted, {Name: "b"}}}
		_, view.Chosen = c.sentinels.ChoiceOf("a")
		if move := Next(view); move.Action != c.want {
			t.Errorf("%s: the move is %+v, want %v", name, move, c.want)
		}
	}
}
