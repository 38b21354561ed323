package membercore

import (
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

var onlyB = []string{"b"}

func TestReplicaThatAppliesNothingFallsOutOfSync(t *testing.T) {
	m := leasedAgo(0)
	judge := func(own, theirs int64) {
		m.writes.nextAt = time.Time{}
		m.pollReplica(own, theirs)
	}
	judge(100, 100)
	if judge(200, 100); !slices.Equal(m.copy.InSync, onlyB) || m.copy.Missed != nil {
		t.Fatalf("a moment behind, the copy is %+v", m.copy)
	}
	if judge(300, 100); m.copy.InSync != nil || !slices.Equal(m.copy.Missed, onlyB) {
		t.Fatalf("long behind, the copy is %+v", m.copy)
	}
	if judge(300, 300); m.copy.Missed != nil {
		t.Fatalf("caught up, the copy is %+v", m.copy)
	}
}

func TestWriteJustAfterACutIsMissed(t *testing.T) {
	for acked, missed := range map[int64][]string{100: onlyB, 200: nil} {
		m := leasedAgo(0)
		m.pollReplica(200, acked)
		m.server.info.Offset, m.server.info.Replicas = 300, nil
		if m.judgeReplicas(); !slices.Equal(m.copy.Missed, missed) {
			t.Errorf("after an acknowledgement of %d, the copy is %+v", acked, m.copy)
		}
	}
}

func TestSaveHidesNoWrite(t *testing.T) {
	for name, c := range map[string]struct {
		next   valkey.Info
		missed []string
	}{
		"a write and a save": {valkey.Info{Primary: true, Offset: 200, LastSave: noon}, onlyB},
		"a save alone":       {valkey.Info{Primary: true, Offset: 100, LastSave: noon}, nil},
		"a ping alone":       {valkey.Info{Primary: true, Offset: 200}, nil},
	} {
		m := leasedAgo(0)
		m.server.info.Offset = 100
		m.recordPoll(Polled{Info: c.next})
		if m.judgeReplicas(); !slices.Equal(m.copy.Missed, c.missed) {
			t.Errorf("after %s, the copy is %+v", name, m.copy)
		}
	}
}

func TestReplicaIsInSyncOnlyOnceItHasTheWritesFromBefore(t *testing.T) {
	m := leasedAgo(0)
	for _, c := range []struct {
		own, theirs int64
		inSync      bool
	}{{0, 0, false}, {600, 0, false}, {600, 100, false}, {700, 600, true}} {
		if m.pollReplica(c.own, c.theirs); slices.Contains(m.copy.InSync, "b") != c.inSync {
			t.Errorf("at %d of %d, the copy is %+v", c.theirs, c.own, m.copy)
		}
	}
}

func TestOldPrimaryKnowsWhenItLosesWrites(t *testing.T) {
	m := leasedAgo(0)
	m.writes = writes{taken: true, after: 100}
	for base, loses := range map[int64]bool{100: true, 150: false} {
		successor := election.Member{Name: "b", Report: &protocol.Report{Why: protocol.Promotion{BaseOffset: base}}}
		successor.Report.Why.Base.Term = 5
		if m.losesWritesTo(successor) != loses {
			t.Errorf("to a successor from offset %d, it loses writes: %v", base, !loses)
		}
	}
}
