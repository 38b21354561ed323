package agents

import (
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestOnlyTheRecordedPrimaryIsGrantedALease(t *testing.T) {
	start := time.Unix(1000, 0)
	now := start.Add(time.Minute)
	for name, c := range map[string]struct {
		change  func(*Grantor, *protocol.Report)
		granted bool
	}{
		"the recorded primary":  {func(*Grantor, *protocol.Report) {}, true},
		"when it does not ask":  {func(_ *Grantor, r *protocol.Report) { r.WantsVouch = false }, false},
		"in another term":       {func(_ *Grantor, r *protocol.Report) { r.Copy.Term-- }, false},
		"another member":        {func(_ *Grantor, r *protocol.Report) { r.Member = "b" }, false},
		"once it is replaced":   {func(g *Grantor, _ *protocol.Report) { g.Recognize("b", 8) }, false},
		"before any is on file": {func(g *Grantor, _ *protocol.Report) { g.Recognize("", 0) }, false},
	} {
		grantor := NewGrantor(start)
		grantor.Recognize("a", 7)
		report := &protocol.Report{Member: "a", WantsVouch: true, Copy: protocol.Copy{Term: 7}, Gauges: protocol.Gauges{Clock: 42}}
		c.change(grantor, report)
		// An earlier operator's lease may still run, so even with no grant the wait counts from the start.
		want, last := protocol.LeaseGrant{}, start
		if c.granted {
			want, last = protocol.LeaseGrant{Term: 7, Clock: 42}, now
		}
		if grant, granted := grantor.Grant(report, now); granted != c.granted || grant != want || !grantor.LastGrant().Equal(last) {
			t.Errorf("%s: got %+v, last at %s", name, grant, grantor.LastGrant())
		}
	}
}

func TestLastGrantNeverMovesBack(t *testing.T) {
	start := time.Unix(1000, 0)
	grantor := NewGrantor(start)
	grantor.Recognize("a", 0)
	if _, granted := grantor.Grant(&protocol.Report{Member: "a", WantsVouch: true}, start.Add(-time.Second)); !granted || !grantor.LastGrant().Equal(start) {
		t.Errorf("the last grant is at %s", grantor.LastGrant())
	}
}

func TestLeasesOfSentinelsCountUntilTheyAreSeenGone(t *testing.T) {
	start := time.Unix(1000, 0)
	grantor := NewGrantor(start)
	for i, mayGrant := range []bool{true, false, false} {
		grantor.NoteOthers(mayGrant, start.Add(time.Duration(i+1)*time.Second))
	}
	if want := start.Add(2 * time.Second); !grantor.LastGrant().Equal(want) {
		t.Errorf("the last grant is at %s, want %s", grantor.LastGrant(), want)
	}
}
