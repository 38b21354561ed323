package membercore

import (
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestEveryNewPeriodOfWritingNeedsANewTerm(t *testing.T) {
	for name, c := range map[string]struct {
		ago            time.Duration
		grant          grant
		writes, renews bool
	}{
		"Sentinels extend a running lease":     {time.Second, grant{bySentinels: true}, true, false},
		"Sentinels grant one after a gap":      {time.Hour, grant{bySentinels: true}, false, true},
		"every replica grants one after a gap": {time.Hour, grant{byReplicas: true}, true, false},
		"the same, after another's term":       {time.Hour, grant{byReplicas: true, registeredTerm: 6}, false, true},
		"Sentinels grant, and a rival answers": {time.Hour, grant{bySentinels: true, rivalTerm: 6}, false, false},
		"no one grants":                        {time.Hour, grant{}, false, false},
	} {
		m := leasedAgo(c.ago)
		c.grant.from = noon
		m.primary.accept(c.grant, m.copy.Term, m.bundle)
		if writes, renews := !m.wantsFence(), !m.primary.lease.regrantedAt.IsZero(); writes != c.writes || renews != c.renews {
			t.Errorf("%s: it takes writes: %v, and a new term: %v", name, writes, renews)
		}
	}
}

func TestLeaseShortensWithItsBundleAndNeverLengthens(t *testing.T) {
	m := leasedAgo(10 * time.Second)
	if m.wantsFence() {
		t.Fatal("the lease has ended early")
	}
	if m.bundle.LeaseTimeout = time.Second; !m.wantsFence() {
		t.Error("the lease does not follow a shorter timeout")
	}
	m = leasedAgo(time.Minute)
	if m.bundle.FailureTimeout = time.Hour; !m.wantsFence() {
		t.Error("a longer timeout lengthens a lease that was granted before")
	}
}

func TestOperatorsGrantCountsFromTheReportThatItAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		term   int64
		age    time.Duration
		writes bool
	}{
		"a fresh one":         {5, time.Second, true},
		"one that came late":  {5, time.Minute, false},
		"one for a past term": {4, time.Second, false},
		"one from the future": {5, -time.Second, false},
	} {
		m := leasedAgo(time.Hour)
		m.acceptOperatorGrant(protocol.LeaseGrant{Term: c.term, Clock: noon.Sub(m.startedAt) - c.age})
		if m.wantsFence() == c.writes {
			t.Errorf("after %s, it takes writes: %v", name, !c.writes)
		}
	}
}

func TestOnlyAReplicaGrantsALease(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*member)
		want   protocol.HeartbeatAck
	}{
		"a replica":              {func(*member) {}, protocol.HeartbeatAck{Granted: true}},
		"a candidate":            {(*member).standAsCandidate, protocol.HeartbeatAck{}},
		"one Sentinel promoted":  {func(m *member) { m.server.info.Primary = true }, protocol.HeartbeatAck{}},
		"a copy of a later term": {func(m *member) { m.copy.Term = 6 }, protocol.HeartbeatAck{RivalTerm: 6}},
		"a primary of its own":   {func(m *member) { m.role = rolePrimary }, protocol.HeartbeatAck{RivalTerm: 5}},
	} {
		m := liveReplica(pairUnder(protocol.ByOperator))
		c.change(m)
		if got := m.ackHeartbeat(protocol.Heartbeat{From: "b", Term: 5}); got != c.want || (m.silence() == protocol.Silent) != (!got.Granted && m.role != rolePrimary) {
			t.Errorf("%s answers %+v, and its silence is %v", name, got, m.silence())
		}
	}
}

func TestOperatorPromotesNoOneBesideAPrimaryThatSentinelsCouldStillBack(t *testing.T) {
	running := func(name string, term int64, primary bool) election.Member {
		return election.Member{Name: name, Report: &protocol.Report{State: protocol.Running, Primary: primary, Copy: protocol.Copy{Term: term, Live: true}}}
	}
	for _, stillLeads := range []bool{false, true} {
		view := election.View{Self: "a", Authority: protocol.BySentinel, Shard: shard{running("a", 5, false), running("b", 4, stillLeads)}}
		if err := mayPromote(view, protocol.Promote{Holding: 5}); (err != nil) != stillLeads {
			t.Errorf("when the earlier primary still leads: %v, the answer is %v", stillLeads, err)
		}
	}
}

func TestPrimaryThatIsAboutToRenewItsTermSaysThatItTakesWrites(t *testing.T) {
	m := leasedAgo(time.Hour)
	if m.gates.fenced = true; m.report().Accepting {
		t.Fatal("it says so while it is fenced")
	}
	if m.primary.accept(grant{from: noon, bySentinels: true}, m.copy.Term, m.bundle); !m.report().Accepting {
		t.Error("a promoted replica would take it for fenced")
	}
}

func TestPromotedReplicaWaitsOutALeaseThatSentinelsMayHaveGranted(t *testing.T) {
	for name, c := range map[string]struct {
		othersMayGrant bool
		term           int64
		bound          bool
	}{
		"the Sentinels have lost the primary": {false, 5, false},
		"most may still hear it":              {true, 5, true},
		"it has renewed its term":             {false, 6, true},
	} {
		m := liveReplica(pairUnder(protocol.BySentinel))
		m.server.info.Primary = true
		view := election.View{Self: "a", OthersMayGrant: c.othersMayGrant, Writer: protocol.Writer{Primary: "b", Term: c.term}}
		if m.noteOthersGrant(&view); view.Bound() != c.bound {
			t.Errorf("%s: it is bound: %v", name, !c.bound)
		}
	}
}

func TestPrimaryThatHasHeardALaterOneTakesNoLease(t *testing.T) {
	d := drivePrimary(t)
	for range 10 {
		d.core.ackHeartbeat(protocol.Heartbeat{From: "b", Term: 6})
		d.wait(time.Second)
	}
	d.wantCalls("fenced true")
}

func TestPrimaryRenewsNoTermWhileTheSentinelsNameASilentMember(t *testing.T) {
	for named, renews := range map[string]bool{"a": true, "b": false} {
		d := drivePrimary(t)
		d.core.primary.lease.regrantedAt = d.now
		task := d.core.election.renewTerm(promotion{view: election.View{Self: "a", Named: named}})
		d.run(task)
		if got := d.core.copy.Term > 5; got != renews {
			t.Errorf("when they name %s, it renews its term: %v", named, got)
		}
	}
}

func TestWitnessesThatAreOutOfDateDoNotChangeWhomAReplicaHasPromised(t *testing.T) {
	m := liveReplica(pairUnder(protocol.BySentinel))
	m.ackHeartbeat(protocol.Heartbeat{From: "b", Term: 5})
	m.server.info.Primary = true
	view := election.View{Self: "a", OthersMayGrant: true, Writer: protocol.Writer{Primary: "a", Term: 4}}
	if m.noteOthersGrant(&view); view.PromisedTo != "b" {
		t.Errorf("it is promised to %q", view.PromisedTo)
	}
}

// The witnesses go on naming a later primary whose copy is gone, while the earlier one leads again.
func TestReplicaWaitsOutItsOwnGrantWhomeverTheWitnessesName(t *testing.T) {
	m := liveReplica(pairUnder(protocol.BySentinel))
	m.ackHeartbeat(protocol.Heartbeat{From: "b", Term: 5})
	m.server.info.Primary = true
	view := election.View{Self: "a", Shard: shard{{Name: "c", Down: true}}, Writer: protocol.Writer{Primary: "c", Term: 6}}
	if m.noteOthersGrant(&view); !view.Bound() {
		t.Errorf("it is free to lead: %+v", view)
	}
}

func TestReplicaRemembersWhomTheSentinelsMayBackWhileItCannotAskThem(t *testing.T) {
	m := liveReplica(pairUnder(protocol.BySentinel))
	m.server.info.Primary = true
	m.noteOthersGrant(&election.View{Self: "a", Writer: protocol.Writer{Primary: "b", Term: 6}})
	m.out.Begin(noon.Add(time.Hour))
	view := election.View{Self: "a", OthersMayGrant: true}
	if m.noteOthersGrant(&view); !view.Bound() {
		t.Errorf("it is free to lead: %+v", view)
	}
}
