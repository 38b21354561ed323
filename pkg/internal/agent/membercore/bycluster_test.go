package membercore

import (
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

func TestRestartedClusterPrimaryLeadsOnlyOnceItHearsMostVoters(t *testing.T) {
	heard, unheard := node{Slots: someSlots, Connected: true}, node{Slots: someSlots}
	for name, c := range map[string]struct {
		peers []node
		leads bool
	}{
		"one of two other voters":   {[]node{heard, unheard}, true},
		"neither":                   {[]node{unheard, unheard}, false},
		"exactly half, with itself": {[]node{heard, unheard, unheard}, false},
		"only replicas":             {[]node{unheard, unheard, {Connected: true}, {Connected: true}}, false},
		"one that owes a pong":      {[]node{{Slots: someSlots, Connected: true, Unanswered: true}, unheard}, false},
		"one that is failing":       {[]node{{Slots: someSlots, Connected: true, Failing: true}, unheard}, false},
	} {
		d := newDriver(t, quickPair(protocol.ByCluster), primarysFiles)
		d.info, d.cluster = valkey.Info{Primary: true}, &protocol.ClusterView{OK: true, Self: node{ID: "a", Slots: someSlots}, Peers: c.peers}
		if d.wait(time.Second); d.report.Primary != c.leads || d.gates.Open != c.leads {
			t.Errorf("when it hears %s, it leads: %v, and its port is open: %v", name, d.report.Primary, d.gates.Open)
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
