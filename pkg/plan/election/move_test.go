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
