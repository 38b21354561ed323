package membercore

import (
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestKnownNodeIsMetAgainOnlyAfterAPause(t *testing.T) {
	hangs := node{ID: "b", Connected: true, Failing: true}
	for name, c := range map[string]struct {
		seen    node
		after   time.Duration
		idThen  string
		repeats bool
	}{
		"the dial has just begun":      {hangs, time.Second, "b", false},
		"two timeouts have passed":     {hangs, 6 * time.Second, "b", true},
		"the MEET has broken the link": {node{ID: "b"}, time.Second, "b", false},
		"the node is unknown":          {node{ID: "other", Connected: true}, time.Second, "b", true},
		"the member is another node":   {hangs, time.Second, "new", true},
	} {
		bundle := quickPair(protocol.ByCluster)
		bundle.Members[1].IP = "10.0.0.2"
		d := newDriver(t, bundle, volume.State{})
		d.cluster = &protocol.ClusterView{Self: node{ID: "a"}, Peers: []node{c.seen}}
		meets := func(id string) bool {
			d.calls = nil
			d.peers["b"] = &protocol.Report{State: protocol.Running, Cluster: &protocol.ClusterView{Self: node{ID: id}}}
			d.order(protocol.Order{Meet: []string{"b"}})
			return slices.Contains(d.calls, "meet 10.0.0.2")
		}
		if d.wait(time.Second); !meets("b") {
			t.Fatalf("when %s, there is no first MEET", name)
		}
		if d.wait(c.after); meets(c.idThen) != c.repeats {
			t.Errorf("when %s, the MEET is repeated: %v", name, !c.repeats)
		}
	}
}
