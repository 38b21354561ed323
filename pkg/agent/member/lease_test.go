package member

import (
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

var underSentinel = &protocol.Bundle{Authority: protocol.BySentinel, Fencing: true, FailureTimeout: time.Minute}

// leasedAgo returns a primary of term 5 that was last granted a lease so long ago.
func leasedAgo(ago time.Duration) *state {
	s := &state{confirmed: true, booted: true, copy: protocol.Copy{Term: 5, Live: true, WasPrimary: true}, info: valkey.Info{Primary: true}}
	s.extendLease(time.Now().Add(-ago), underSentinel)
	return s
}

func TestEveryNewPeriodOfWritingNeedsANewTerm(t *testing.T) {
	for name, c := range map[string]struct {
		ago            time.Duration
		grant          grant
		writes, renews bool
	}{
		"Sentinels extend a running lease":     {time.Second, grant{vouched: true}, true, false},
		"Sentinels vouch after a gap":          {time.Hour, grant{vouched: true}, false, true},
		"every replica promises after a gap":   {time.Hour, grant{unopposed: true}, true, false},
		"the same, after another's term":       {time.Hour, grant{unopposed: true, registeredTerm: 6}, false, true},
		"Sentinels vouch, and a rival answers": {time.Hour, grant{vouched: true, rivalTerm: 6}, false, false},
		"no one grants":                        {time.Hour, grant{}, false, false},
	} {
		s := leasedAgo(c.ago)
		c.grant.from = time.Now()
		s.takeGrant(c.grant, underSentinel)
		if writes, renews := !s.wantsFence(underSentinel), !s.lease.regrantedAt.IsZero(); writes != c.writes || renews != c.renews {
			t.Errorf("%s: it takes writes: %v, and a new term: %v", name, writes, renews)
		}
	}
}

func TestLeaseShortensWithItsBundleAndNeverLengthens(t *testing.T) {
	shorter, longer := *underSentinel, *underSentinel
	shorter.LeaseTimeout, longer.FailureTimeout = time.Second, time.Hour
	if s := leasedAgo(10 * time.Second); s.wantsFence(underSentinel) || !s.wantsFence(&shorter) {
		t.Error("the lease does not follow a shorter timeout")
	}
	if !leasedAgo(time.Minute).wantsFence(&longer) {
		t.Error("a longer timeout lengthens a lease that was granted before")
	}
}

func TestReplicaThatAppliesNothingFallsOutOfSync(t *testing.T) {
	other := protocol.Member{Name: "b", Endpoint: protocol.Endpoint{Host: "b"}}
	s := leasedAgo(0)
	judge := func(own, theirs int64) {
		next := valkey.Info{Primary: true, Offset: own, Changes: own, Replicas: []valkey.Replica{{Endpoint: other.Endpoint, Online: true, Offset: theirs}}}
		s.noticeWrites(next)
		s.info, s.writes.nextAt = next, time.Time{}
		s.judgeReplicas([]protocol.Member{other}, underSentinel)
	}
	judge(100, 100)
	if judge(200, 100); !slices.Equal(s.copy.InSync, []string{"b"}) || s.copy.Missed != nil {
		t.Fatalf("a moment behind, the copy is %+v", s.copy)
	}
	if judge(300, 100); s.copy.InSync != nil || !slices.Equal(s.copy.Missed, []string{"b"}) {
		t.Fatalf("long behind, the copy is %+v", s.copy)
	}
	if judge(300, 300); s.copy.Missed != nil {
		t.Fatalf("caught up, the copy is %+v", s.copy)
	}
}

func TestWriteJustAfterACutIsMissed(t *testing.T) {
	other := protocol.Member{Name: "b", Endpoint: protocol.Endpoint{Host: "b"}}
	for acked, missed := range map[int64][]string{100: {"b"}, 200: nil} {
		s := leasedAgo(0)
		next := valkey.Info{Primary: true, Offset: 200, Changes: 1, Replicas: []valkey.Replica{{Endpoint: other.Endpoint, Online: true, Offset: acked}}}
		s.noticeWrites(next)
		s.info = next
		s.judgeReplicas([]protocol.Member{other}, underSentinel)
		s.info.Offset, s.info.Replicas = 300, nil
		if s.judgeReplicas([]protocol.Member{other}, underSentinel); !slices.Equal(s.copy.Missed, missed) {
			t.Errorf("after an acknowledgement of %d, the copy is %+v", acked, s.copy)
		}
	}
}

func TestSaveHidesNoWrite(t *testing.T) {
	for name, c := range map[string]struct {
		next   valkey.Info
		missed []string
	}{
		"a write and a save": {valkey.Info{Primary: true, Offset: 200, LastSave: time.Now()}, []string{"b"}},
		"a save alone":       {valkey.Info{Primary: true, Offset: 100, LastSave: time.Now()}, nil},
		"a ping alone":       {valkey.Info{Primary: true, Offset: 200}, nil},
	} {
		s := leasedAgo(0)
		s.info.Offset = 100
		s.noticeWrites(c.next)
		s.info = c.next
		if s.judgeReplicas([]protocol.Member{{Name: "b"}}, underSentinel); !slices.Equal(s.copy.Missed, c.missed) {
			t.Errorf("after %s, the copy is %+v", name, s.copy)
		}
	}
}

func TestFullSyncsThatComeToNothingAreAProblem(t *testing.T) {
	s := &state{}
	look := func(now valkey.Info) { s.noticeFullSyncs(now); s.info = now }
	for range futileSyncs + 1 {
		if s.syncProblem() != "" {
			t.Fatalf("it is a problem after %d", s.upstream.fullSyncs)
		}
		look(valkey.Info{LinkUp: true})
		look(valkey.Info{Syncing: true})
	}
	if s.syncProblem() == "" {
		t.Fatal("it is never a problem")
	}
	s.upstream.busyAt = time.Now().Add(-2 * syncPatience)
	if look(valkey.Info{LinkUp: true}); s.syncProblem() != "" {
		t.Error("it stays a problem once the link holds")
	}
}

func TestOldPrimaryKnowsWhenItLosesWrites(t *testing.T) {
	s := leasedAgo(0)
	s.writes = writes{taken: true, after: 100}
	for base, loses := range map[int64]bool{100: true, 150: false} {
		successor := election.Member{Name: "b", Report: &protocol.Report{Why: protocol.Promotion{Base: protocol.Copy{Term: 5}, BaseOffset: base}}}
		if s.losesWritesTo(successor) != loses {
			t.Errorf("to a successor from offset %d, it loses writes: %v", base, !loses)
		}
	}
}

func TestSkippedCommandSpoilsTheCopy(t *testing.T) {
	s := &state{booted: true, copy: protocol.Copy{Term: 5, Live: true}, info: valkey.Info{LinkUp: true, Skips: 3}}
	if s.noticeSkips(s.info, underSentinel); s.copy.Skipped {
		t.Fatal("errors from before count")
	}
	if s.noticeSkips(valkey.Info{LinkUp: true, Skips: 4}, underSentinel); !s.copy.Skipped || s.wantsResync() {
		t.Fatalf("the state is %+v", s)
	}
	if s.upstream.skippedAt = time.Now().Add(-2 * skipsOver); !s.wantsResync() {
		t.Error("it never syncs afresh")
	}
}
