package election

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

var authorities = []protocol.Authority{protocol.ByOperator, protocol.BySentinel, protocol.ByCluster}

func holding(name string, held protocol.Copy, offset int64) Member {
	return Member{Name: name, Report: &protocol.Report{
		Member: name, State: protocol.Running, Copy: held, Gauges: protocol.Gauges{Offset: offset}, Cluster: &protocol.ClusterView{},
	}}
}

func primaryOf(name string, term int64) Member {
	m := holding(name, protocol.Copy{Term: term, Live: true, WasPrimary: true}, 100)
	m.Report.Primary = true
	return m
}

func anyView(t *rapid.T) View {
	names := []string{"a", "b", "c"}[:rapid.IntRange(1, 3).Draw(t, "size")]
	anyName := rapid.SampledFrom(append([]string{""}, names...))
	v := View{Self: "a", Authority: rapid.SampledFrom(authorities).Draw(t, "authority"), Named: anyName.Draw(t, "named"), PromisedTo: anyName.Draw(t, "promised to")}
	for _, name := range names {
		flag := func(label string) bool { return rapid.Bool().Draw(t, name+" "+label) }
		m := holding(name, protocol.Copy{Term: rapid.Int64Range(1, 3).Draw(t, name+" term"), WasPrimary: flag("was primary")}, rapid.Int64Range(0, 2).Draw(t, "offset"))
		r := m.Report
		r.Copy.InSync = slices.DeleteFunc(slices.Clone(names), func(other string) bool { return flag("lost " + other) })
		kinds := []string{"replica", "files", "empty", "primary", "damaged", "frozen", "silent", "down"}
		if name == v.Self {
			kinds = kinds[:6]
		}
		switch rapid.SampledFrom(kinds).Draw(t, name) {
		case "replica":
			r.Copy.Live, r.Linked, r.Stranded, r.Claiming, r.Following = true, flag("linked"), flag("stranded"), flag("claiming"), anyName.Draw(t, "following")
		case "files":
			r.Claiming = flag("claiming")
		case "empty":
			r.Copy, r.Claiming = protocol.Copy{}, flag("claiming")
		case "primary":
			r.Copy.Live, r.Copy.WasPrimary, r.Primary, r.Accepting = true, true, true, flag("accepting")
		case "damaged":
			r.State, r.Copy.Damaged = protocol.Failed, true
		case "frozen":
			r.State, r.Copy.Live = protocol.Unresponsive, true
		case "silent":
			m.Report = nil
		case "down":
			m.Report, m.Down = nil, true
		}
		v.Shard = append(v.Shard, m)
	}
	return v
}

func TestMovesAreSafe(t *testing.T) {
	type observed = protocol.Report
	anyOther := func(v View, holds func(r *observed) bool) bool {
		return slices.ContainsFunc(v.Shard[1:], func(m Member) bool { return holds(m.Report) })
	}
	for name, broken := range map[string]func(v View, self *observed, move Move) bool{
		"a member without a copy never takes the role": func(_ View, self *observed, move Move) bool {
			return self.Copy.Term == 0 && (move.Action == Resume || move.Action == Ask || move.Action == Confirm)
		},
		"an older copy never seeks the role": func(v View, self *observed, move Move) bool {
			return (move.Action == Resume || move.Action == Ask) && anyOther(v, func(r *observed) bool { return r != nil && r.Copy.Term > self.Copy.Term })
		},
		"no one resumes beside a primary": func(v View, _ *observed, move Move) bool {
			return move.Action == Resume && anyOther(v, func(r *observed) bool {
				return r != nil && (r.Primary && r.Accepting || r.Claiming && r.Copy.Live) && r.Copy.Term >= v.Shard[0].Report.Copy.Term
			})
		},
		"silence alone makes no primary": func(v View, self *observed, move Move) bool {
			unseen := anyOther(v, func(r *observed) bool { return r == nil || r.State == protocol.Unresponsive })
			return move.Action == Resume && unseen && (v.Named != v.Self || !self.Copy.WasPrimary)
		},
		"a silent primary is left to the authority": func(v View, _ *observed, move Move) bool {
			old := v.Shard.Find(move.Member)
			return move.Action == Ask && move.Member != "" && old.Report == nil && !old.Down
		},
		"no one acts for the operator": func(v View, _ *observed, move Move) bool {
			return v.Authority == protocol.ByOperator && len(v.Shard) > 1 && (move.Action == Resume || move.Action == Confirm)
		},
		"a promotion by Sentinel waits for every lease": func(v View, _ *observed, move Move) bool {
			holder := v.Shard.Find(v.PromisedTo)
			leased := v.PromisedTo != "" && holder.Report == nil && !holder.Down || holder.Report != nil && holder.Report.Accepting
			return v.Authority == protocol.BySentinel && move.Action == Confirm && (leased || v.Named != v.Self)
		},
		"only a confirmed primary is followed": func(v View, _ *observed, move Move) bool {
			return move.Action == Follow && !v.Shard.Find(move.Member).Report.Primary
		},
	} {
		t.Run(name, func(t *testing.T) {
			seen := map[Action]int{}
			rapid.Check(t, func(t *rapid.T) {
				v := anyView(t)
				move := Next(v)
				seen[move.Action]++
				if broken(v, v.Shard[0].Report, move) {
					t.Fatalf("the move is %+v", move)
				}
			})
			// An agent that always waits would break no rule.
			for _, action := range []Action{Follow, Confirm, Ask, Resume, Hold} {
				if seen[action] == 0 {
					t.Errorf("action %d was never chosen: %v", action, seen)
				}
			}
		})
	}
}

// Each agent lists itself last, so any dependence on order would let two believe themselves best.
func TestEveryoneAgreesOnTheBestCopy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shard := anyView(t).Shard
		one, _ := shard.Best()
		if other, _ := rapid.Permutation(shard).Draw(t, "order").Best(); one.Name != other.Name {
			t.Fatalf("both %s and %s are best", one.Name, other.Name)
		}
	})
}

func TestBest(t *testing.T) {
	type held = protocol.Copy
	for name, shard := range map[string]Shard{
		"any copy beats none":               {holding("a", held{}, 9), holding("best", held{Term: 1}, 0)},
		"term beats offset":                 {holding("a", held{Term: 1, Live: true}, 9), holding("best", held{Term: 2}, 0)},
		"offset orders replicas":            {holding("a", held{Term: 1, Live: true}, 1), holding("best", held{Term: 1, Live: true}, 2)},
		"the last primary resumes":          {holding("a", held{Term: 1, Written: 9}, 0), holding("best", held{Term: 1, WasPrimary: true}, 0)},
		"a replica that kept up has more":   {holding("a", held{Term: 1, WasPrimary: true, InSync: []string{"best"}}, 0), holding("best", held{Term: 1, Live: true}, 1)},
		"a replica that lagged has less":    {holding("a", held{Term: 1, Live: true}, 9), holding("best", held{Term: 1, WasPrimary: true}, 0)},
		"sound files beat damaged ones":     {holding("a", held{Term: 1, WasPrimary: true, Damaged: true}, 0), holding("best", held{Term: 1}, 0)},
		"a later term is best even damaged": {holding("a", held{Term: 1, Live: true}, 9), holding("best", held{Term: 2, Damaged: true}, 0)},
	} {
		if best, _ := shard.Best(); best.Name != "best" {
			t.Errorf("%s: %q is best", name, best.Name)
		}
	}
}

// The old primary was cut off, and comes back just after its successor has restarted.
func TestSupersededPrimaryIsNotFollowed(t *testing.T) {
	shard := Shard{primaryOf("old", 1), holding("new", protocol.Copy{Term: 2, WasPrimary: true}, 0)}
	for _, authority := range authorities {
		if move := Next(View{Self: "new", Shard: shard, Authority: authority}); move.Action == Follow {
			t.Errorf("%s: the copy of term 2 is overwritten: %+v", authority, move)
		}
	}
	if view, ok := (Sentinels{}).Correction(protocol.GroupView{Primary: "new"}, shard); ok {
		t.Errorf("Sentinels are sent back to %s", view.Primary)
	}
}

func TestStaleCopyIsNotConfirmed(t *testing.T) {
	shard := Shard{holding("stale", protocol.Copy{Term: 1, Live: true}, 9), holding("current", protocol.Copy{Term: 2, WasPrimary: true}, 0)}
	shard[0].Report.Claiming = true
	if move := Next(View{Self: "stale", Named: "stale", Shard: shard, Authority: protocol.BySentinel}); move.Action == Confirm {
		t.Errorf("the move is %+v", move)
	}
}

func TestSentinelsVouch(t *testing.T) {
	hears := func(ago time.Duration) protocol.GroupView {
		return protocol.GroupView{Primary: "a", Healthy: true, LastPong: ago}
	}
	for name, c := range map[string]struct {
		views  Sentinels
		quorum int
		age    time.Duration
	}{
		"a majority":                {Sentinels{hears(30), hears(10), hears(20)}, 2, 20},
		"a minority":                {Sentinels{hears(10), {Primary: "a"}}, 2, 0},
		"a link that was dropped":   {Sentinels{hears(10), {Primary: "a", Unlinked: true, LastPong: 40}}, 2, 40},
		"one makes a quorum":        {Sentinels{hears(10), hears(20)}, 1, 0},
		"one is failing over":       {Sentinels{hears(10), hears(20), {Primary: "a", FailingOver: true}}, 2, 0},
		"one is failing over to it": {Sentinels{hears(10), hears(20), {Primary: "a", FailingOver: true, Healthy: true, LastPong: 30}}, 2, 20},
		"a later choice exists":     {Sentinels{hears(10), hears(20), {Primary: "b", Epoch: 1}}, 2, 0},
	} {
		if age, ok := c.views.Vouch("a", 3, c.quorum); age != c.age || ok != (c.age != 0) {
			t.Errorf("%s: got %d, %v", name, age, ok)
		}
	}
}

func TestOldPrimaryIsOutdoneByASuccessorOrAReplicaThatKeptUp(t *testing.T) {
	old := Member{Name: "a", Report: &protocol.Report{Copy: protocol.Copy{Term: 2, WasPrimary: true, InSync: []string{"b"}}}}
	for name, c := range map[string]struct {
		other Member
		want  bool
	}{
		"a successor":                {primaryOf("b", 3), true},
		"a replica in sync":          {holding("b", protocol.Copy{Term: 2, Live: true}, 100), true},
		"a replica that fell behind": {holding("c", protocol.Copy{Term: 2, Live: true}, 90), false},
		"a successor's files":        {holding("b", protocol.Copy{Term: 3, WasPrimary: true}, 0), true},
		"a replica's files":          {holding("b", protocol.Copy{Term: 2}, 0), false},
		"no answer":                  {Member{Name: "b"}, false},
	} {
		if got := (Shard{old, c.other}).Outdone("a"); got != c.want {
			t.Errorf("beside %s it is %v", name, got)
		}
	}
}
