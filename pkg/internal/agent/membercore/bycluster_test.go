package membercore

import (
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

type node = protocol.ClusterNode

var someSlots = slots.Even(0, 3)

// primarysFiles is the volume of a primary of term 5, with an append-only file.
var primarysFiles = volume.State{
	Record: volume.Record{AOF: true, Term: 5, WasPrimary: true}, Copy: protocol.Copy{Term: 5, WasPrimary: true}, WasPrimary: true,
}

func TestRestartedClusterPrimaryLeadsOnlyIfMostVotersBackIt(t *testing.T) {
	voter := func(sees ...node) *protocol.Report {
		return &protocol.Report{Cluster: &protocol.ClusterView{Self: node{Slots: slots.Even(1, 3)}, Peers: sees}}
	}
	backs, seesSuccessor := voter(node{ID: "a", Slots: someSlots}), voter(node{ID: "a"}, node{ID: "b", Slots: someSlots, Epoch: 9})
	for name, c := range map[string]struct {
		c, d  *protocol.Report
		leads bool
	}{
		"one of two other voters backs it": {backs, nil, true},
		"neither answers":                  {nil, nil, false},
		"one has seen a successor":         {backs, seesSuccessor, false},
	} {
		bundle := quickPair(protocol.ByCluster)
		bundle.Members = append(bundle.Members, protocol.Member{Name: "c", Shard: 1}, protocol.Member{Name: "d", Shard: 2})
		d := newDriver(t, bundle, primarysFiles)
		d.peers = map[string]*protocol.Report{"c": c.c, "d": c.d}
		// A server that has just started calls every peer connected.
		peer := node{Slots: slots.Even(1, 3), Connected: true}
		d.info, d.cluster = valkey.Info{Primary: true}, &protocol.ClusterView{OK: true, Self: node{ID: "a", Slots: someSlots}, Peers: []node{peer, peer}}
		if d.wait(time.Second); d.report.Primary != c.leads || d.gates.Open != c.leads {
			t.Errorf("when %s, it leads: %v, and its port is open: %v", name, d.report.Primary, d.gates.Open)
		}
	}
}

func TestReplicaStandsForNoElectionAgainstAPrimaryThatIsBack(t *testing.T) {
	for name, end := range map[string]func(*driver){
		"until three failure timeouts have passed": func(d *driver) { d.wait(4 * time.Second) },
		"or the flag is cleared, for good": func(d *driver) {
			d.cluster.Peers[0].Failing = false
			d.wait(time.Second)
			d.cluster.Peers[0].Failing = true
			d.wait(time.Second)
		},
	} {
		d := newDriver(t, quickPair(protocol.ByCluster), volume.State{})
		d.cluster = &protocol.ClusterView{OK: true, Self: node{ID: "a", PrimaryID: "b"}, Peers: []node{{ID: "b", Slots: someSlots, Failing: true}}}
		d.syncFromB()
		if d.wait(5 * time.Second); !d.gates.NoElection {
			t.Errorf("%s: it stands while the old flag lasts", name)
		}
		if end(d); d.gates.NoElection {
			t.Errorf("%s: it is still barred", name)
		}
	}
}

func TestReplicaThatIsToldItIsBehindStandsForNoElectionUntilItHasCaughtUp(t *testing.T) {
	m := liveReplica(pairUnder(protocol.ByCluster))
	m.witness(protocol.Register{Group: "0", Writer: protocol.Writer{Primary: "b", Term: 5, Offset: 200, Missed: []string{"a"}}})
	for offset, barred := range map[int64]bool{100: true, 200: false} {
		if m.server.info.Offset = offset; m.wantedGates().NoElection != barred {
			t.Errorf("at offset %d it is barred: %v", offset, !barred)
		}
	}
}

func TestReplicaStandsOnlyAgainstThePrimaryThatItSawStop(t *testing.T) {
	for predecessor, want := range map[string][]string{"b": {"fail over"}, "c": nil} {
		d := newDriver(t, quickPair(protocol.ByCluster), volume.State{})
		d.cluster = &protocol.ClusterView{OK: true, Self: node{ID: "a", PrimaryID: "b"}, Peers: []node{{ID: "b", Slots: someSlots}}}
		d.syncFromB()
		d.run(d.core.authority.requestElection(d.core.member, predecessor))
		d.wantCalls(want...)
	}
}

func TestReplicaThatFrozeAsItStoodForElectionCountsAsPromoted(t *testing.T) {
	for stoodAt, claims := range map[time.Time]bool{{}: false, noon: true} {
		m := liveReplica(pairUnder(protocol.ByCluster))
		m.server.answeredAt, m.replica.stoodAt, m.stall.since = noon, stoodAt, noon
		if m.report().Claiming != claims {
			t.Errorf("when it stood at %s, it counts as promoted: %v", stoodAt, !claims)
		}
	}
}

func TestReplicaTakesOverWithNoVoteOnlyIfNoUnheardVoterMayRun(t *testing.T) {
	voter := &protocol.ClusterView{Self: node{ID: "c", Slots: slots.Even(1, 3)}}
	for name, c := range map[string]struct {
		voter     *protocol.Report
		takesOver bool
	}{
		"says that its server has ended": {&protocol.Report{State: protocol.Exited}, true},
		"does not answer":                {nil, false},
		"leads":                          {&protocol.Report{State: protocol.Running, Primary: true, Copy: protocol.Copy{Live: true}, Cluster: voter}, false},
	} {
		bundle := quickPair(protocol.ByCluster)
		bundle.Members = append(bundle.Members, protocol.Member{Name: "c", Shard: 1})
		d := newDriver(t, bundle, volume.State{})
		d.cluster = &protocol.ClusterView{
			Self: node{ID: "a", PrimaryID: "b"}, Peers: []node{{ID: "b", Slots: someSlots}, {ID: "c", Slots: voter.Self.Slots, Failing: true}},
		}
		d.syncFromB()
		d.peers, d.info.LinkUp = map[string]*protocol.Report{"b": {State: protocol.Exited}, "c": c.voter}, false
		d.wait(5 * time.Second)
		if got := slices.Contains(d.calls, "take over"); got != c.takesOver {
			t.Errorf("when the voter's agent %s, the replica takes over: %v", name, got)
		}
	}
}
