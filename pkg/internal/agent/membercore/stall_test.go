package membercore

import (
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// stallFor has a running primary show the same activity every second, for the two minutes up to noon.
func stallFor(m *member, activity pod.Activity) *member {
	const seconds = 120
	seen := Symptoms{Activity: activity}
	seen.Since = noon.Add(-seconds * time.Second)
	for i := range seconds {
		m.out.Begin(seen.Since.Add(time.Duration(i+1) * time.Second))
		m.observeStall(seen)
	}
	return m
}

func TestBusyIsToldFromFrozen(t *testing.T) {
	for name, c := range map[string]struct {
		activity     pod.Activity
		moving, busy bool
	}{
		"it runs, or waits for a CPU":     {pod.Activity{Runnable: true}, false, true},
		"it waits for its disk":           {pod.Activity{InDisk: true}, false, true},
		"it waits for the target of keys": {pod.Activity{}, true, true},
		"it sleeps":                       {pod.Activity{}, false, false},
		"it is stopped":                   {pod.Activity{Stopped: true}, true, false},
	} {
		s := leasedAgo(0)
		s.export.running = c.moving
		stallFor(s, c.activity)
		if s.seemsDead() != c.busy || s.givenUp() == c.busy || (s.server.state == protocol.Running) != c.busy {
			t.Errorf("%s: the server is %s, with %+v", name, s.server.state, s.stall)
		}
	}
}

func TestBusyPrimaryIsSuspendedOnlyWithoutALease(t *testing.T) {
	busy := func(leased time.Duration) *member { return stallFor(leasedAgo(leased), pod.Activity{Runnable: true}) }
	if busy(0).wantsSuspension() || !busy(time.Hour).wantsSuspension() {
		t.Error("suspension does not follow the lease")
	}
	lone := busy(time.Hour)
	if lone.others = nil; lone.wantsSuspension() || lone.wantsFence() {
		t.Error("a lone member needs a lease")
	}
	held := leasedAgo(time.Hour)
	held.stall.suspended = true
	if stallFor(held, pod.Activity{Stopped: true}); held.givenUp() || held.stall.suspendedFor != held.stall.waited {
		t.Errorf("the agent's own doing counts against the server: %+v", held.stall)
	}
}

func TestOverduePrimaryIsKilledOnlyForAnHeir(t *testing.T) {
	replica := func(change func(*protocol.Report)) election.Shard {
		report := &protocol.Report{State: protocol.Running, Copy: protocol.Copy{Term: 5, Live: true}}
		change(report)
		return election.Shard{{Name: "b", Report: report}}
	}
	s := stallFor(leasedAgo(0), pod.Activity{Runnable: true})
	s.copy.InSync = []string{"b"}
	fit := replica(func(*protocol.Report) {})
	if s.killReason(fit) != "" {
		t.Error("it is killed before the busy timeout")
	}
	s.stall.overdue = true
	underOperator := *s
	underOperator.authority = byOperator{}
	if s.killReason(fit) == "" || underOperator.killReason(fit) != "" {
		t.Error("it is not killed exactly where the authority needs no operator")
	}
	for name, others := range map[string]election.Shard{
		"is silent":     {{Name: "b"}},
		"has restarted": replica(func(r *protocol.Report) { r.Copy.Live = false }),
		"is behind":     replica(func(r *protocol.Report) { r.LeftBehind = true }),
		"is busy too":   replica(func(r *protocol.Report) { r.Busy = protocol.BusyWithWork }),
	} {
		if s.killReason(others) != "" {
			t.Errorf("it is killed though its replica %s", name)
		}
	}
}

func TestVotersStandInForASilentReplica(t *testing.T) {
	self := protocol.ClusterNode{ID: "a", Slots: slots.Even(0, 3), Epoch: 1}
	voter := protocol.ClusterNode{ID: "b", Slots: slots.Even(1, 3)}
	own := &protocol.ClusterView{Self: self, Peers: []protocol.ClusterNode{voter, {ID: "c", Slots: slots.Even(2, 3)}}}
	seeing := func(as protocol.ClusterNode, peers ...protocol.ClusterNode) election.Shard {
		return election.Shard{{Report: &protocol.Report{Cluster: &protocol.ClusterView{Self: as, Peers: peers}}}, {}}
	}
	for name, c := range map[string]struct {
		others           election.Shard
		backed, replaced bool
	}{
		"a voter of a cluster that is down": {seeing(voter, self), true, false},
		"only a replica":                    {seeing(protocol.ClusterNode{}, self), false, false},
		"a voter that knows a successor":    {seeing(voter, protocol.ClusterNode{ID: "a"}, protocol.ClusterNode{Slots: self.Slots, Epoch: 2}), false, true},
	} {
		if backed, replaced := votersOn(own, c.others); backed != c.backed || replaced != c.replaced {
			t.Errorf("%s: it is backed: %v, and replaced: %v", name, backed, replaced)
		}
	}
}

func TestClusterReplicaThatWasStalledAsksWhatItHasMissed(t *testing.T) {
	bundle := pairUnder(protocol.ByCluster)
	bundle.Persistent = true
	m := liveReplica(bundle)
	m.gates.open, m.server.cluster = true, &protocol.ClusterView{}
	m.server.info.LinkUp, m.server.info.Upstream = true, m.others[0].Endpoint
	if !m.authority.settled(m) {
		t.Fatal("it is not settled before the stall")
	}
	stallFor(m, pod.Activity{Runnable: true})
	if m.stall = (stall{}); m.authority.settled(m) || !m.wantedGates().NoElection {
		t.Errorf("it asks no one, or stands for election: %+v", m.wantedGates())
	}
}

func TestClusterServerThatHasOnlyStartedGrantsABusyPrimaryItsLease(t *testing.T) {
	for _, live := range []bool{false, true} {
		m := liveReplica(pairUnder(protocol.ByCluster))
		m.server.info.Primary, m.copy.Live = true, live
		if ack := m.ackHeartbeat(protocol.Heartbeat{From: "b", Term: 5, Busy: true}); ack.Granted == live {
			t.Errorf("with a live copy: %v, it answers %+v", live, ack)
		}
	}
}

func TestWatchdogSuspendsABusyPrimaryWhoseLeaseHasEnded(t *testing.T) {
	w := watchdog{member: stallFor(leasedAgo(time.Hour), pod.Activity{Runnable: true})}
	if w.syncSuspension(); !w.stall.suspended {
		t.Error("it could wake and acknowledge writes")
	}
}

func TestFrozenPrimaryIsKilledForAnyWholeCopyOfALaterTerm(t *testing.T) {
	m := stallFor(leasedAgo(time.Hour), pod.Activity{Stopped: true})
	for held, kills := range map[*protocol.Copy]bool{{Term: 6}: true, {Term: 6, Damaged: true}: false, {Term: 5}: false} {
		others := election.Shard{{Name: "b", Report: &protocol.Report{State: protocol.Starting, Copy: *held}}}
		if reason := m.killReason(others); (reason != "") != kills {
			t.Errorf("beside %+v the reason is %q", held, reason)
		}
	}
}

func TestPauseOfABusyPrimaryEndsInTime(t *testing.T) {
	w := watchdog{member: leasedAgo(0)}
	w.primary.pause.until = noon.Add(-time.Second)
	seen := Symptoms{Activity: pod.Activity{Runnable: true}}
	seen.Since = noon.Add(-time.Second)
	if w.onSymptoms(seen); w.primary.pause.active() {
		t.Error("it can never take a lease again")
	}
}

func TestFrozenPrimaryThatWasRemovedIsKilledOnlyAfterAHandover(t *testing.T) {
	for _, paused := range []bool{false, true} {
		m := stallFor(leasedAgo(time.Hour), pod.Activity{Stopped: true})
		m.self, m.others, m.primary.pause.unresolved = protocol.Member{}, nil, paused
		if reason := m.killReason(nil); (reason != "") != paused {
			t.Errorf("when it has paused for a successor: %v, the reason is %q", paused, reason)
		}
	}
}

func TestStalledReplicaThatIsBehindIsKilledOnceItsPrimaryIsLost(t *testing.T) {
	m := liveReplica(pairUnder(protocol.ByCluster))
	m.volume.Record.AOF, m.server.cluster = true, &protocol.ClusterView{}
	stallFor(m, pod.Activity{Stopped: true})
	lost := election.Shard{{Name: "b"}}
	serving := election.Shard{{Name: "b", Report: &protocol.Report{State: protocol.Running, Primary: true, Copy: m.copy}}}
	if m.killReason(lost) != "" {
		t.Error("it is killed though it lacks nothing")
	}
	m.witness(protocol.Register{Group: "0", Writer: protocol.Writer{Primary: "b", Term: 5, Offset: 200, Missed: []string{"a"}}})
	if m.killReason(serving) != "" || m.killReason(lost) == "" {
		t.Error("it is not killed exactly when its primary is lost")
	}
	if m.volume.Record.AOF = false; m.killReason(lost) != "" {
		t.Error("it is killed though its memory may hold more than any snapshot")
	}
}
