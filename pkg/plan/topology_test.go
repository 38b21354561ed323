package plan

import (
	"testing"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestNodesAreIntroducedOnlyIfTheyWillNotLinkByThemselves(t *testing.T) {
	for name, c := range map[string]struct {
		peer protocol.ClusterNode
		want bool
	}{
		"it is unknown":                {protocol.ClusterNode{ID: "another", Connected: true}, true},
		"it is linked":                 {protocol.ClusterNode{ID: "peer", Connected: true}, false},
		"it is between two dials":      {protocol.ClusterNode{ID: "peer"}, false},
		"its address refuses for long": {protocol.ClusterNode{ID: "peer", Unanswered: true}, true},
		"another node has its address": {protocol.ClusterNode{ID: "peer", Replaced: true}, true},
		"it counts as failed":          {protocol.ClusterNode{ID: "peer", Connected: true, Failing: true}, true},
	} {
		view := &protocol.ClusterView{Peers: []protocol.ClusterNode{c.peer}}
		if got := needsIntroduction(view, "peer"); got != c.want {
			t.Errorf("when %s, the peer is introduced: %v", name, got)
		}
	}
}
