package backup

import (
	"testing"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

func quietCluster() []election.Shard {
	var shards []election.Shard
	for i, name := range []string{"a", "b"} {
		shards = append(shards, election.Shard{{Name: name, Report: &protocol.Report{
			State: protocol.Running, Primary: true, Copy: protocol.Copy{Term: 5, Live: true},
			Cluster: &protocol.ClusterView{Self: protocol.ClusterNode{Slots: slots.Even(i, 2)}},
		}}})
	}
	return shards
}

func TestEveryDisturbanceChangesTheLayout(t *testing.T) {
	before, err := layoutOf(quietCluster())
	if again, _ := layoutOf(quietCluster()); err != nil || !again.equal(before) {
		t.Fatalf("a quiet cluster gives %v, %v", before, err)
	}
	for name, disturb := range map[string]func(a, b *protocol.Report){
		"a move runs":           func(a, _ *protocol.Report) { a.Cluster.Move.Running = true },
		"a move came and went":  func(a, _ *protocol.Report) { a.Cluster.LastMove++ },
		"a slot is open":        func(_, b *protocol.Report) { b.Cluster.Importing = map[int]string{1: "a"} },
		"slots changed hands":   func(a, b *protocol.Report) { a.Cluster, b.Cluster = b.Cluster, a.Cluster },
		"slots have no owner":   func(a, _ *protocol.Report) { a.Cluster.Self.Slots = nil },
		"the primary restarted": func(a, _ *protocol.Report) { a.Copy.Term++ },
		"the primary is gone":   func(a, _ *protocol.Report) { a.Primary = false },
	} {
		shards := quietCluster()
		disturb(shards[0][0].Report, shards[1][0].Report)
		if after, _ := layoutOf(shards); after.equal(before) {
			t.Errorf("%s, and the layout is the same", name)
		}
	}
}

func TestDonorHasEveryAcknowledgedWrite(t *testing.T) {
	replica := func(name string, offset int64) election.Member {
		return election.Member{Name: name, Report: &protocol.Report{
			State: protocol.Running, Open: true, Linked: true, Following: "a", Copy: protocol.Copy{Term: 5, Live: true}, Gauges: protocol.Gauges{Offset: offset},
		}}
	}
	shard := append(quietCluster()[0], replica("behind", 90), replica("current", 100))
	if chosen, _ := donor(shard, "a", 100); chosen.Name != "current" {
		t.Errorf("the donor is %q", chosen.Name)
	}
	if chosen, ok := donor(shard, "a", 101); ok {
		t.Errorf("the donor is %q, which lacks a write", chosen.Name)
	}
}
