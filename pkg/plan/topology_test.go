package plan

import (
	"testing"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestNodesAreIntroducedOnlyIfTheyWillNotLinkByThemselves(t *testing.T) {
	type node = protocol.ClusterNode
	linked, failing := &node{Connected: true}, &node{Connected: true, Failing: true}
	view := func(self, other string, sees *node) *protocol.ClusterView {
		v := &protocol.ClusterView{Self: node{ID: self}}
		if sees != nil {
			v.Peers = []node{*sees}
			v.Peers[0].ID = other
		}
		return v
	}
	for name, c := range map[string]struct {
		seen, seenBack *node
		want           bool
	}{
		"it is unknown":                                 {nil, linked, true},
		"it is linked":                                  {linked, linked, false},
		"it is between two dials":                       {&node{}, linked, false},
		"each has a closed address for the other":       {&node{}, &node{}, true},
		"its address is closed, and its own dial hangs": {&node{}, &node{Connected: true, Unanswered: true}, true},
		"another node has its address":                  {&node{Replaced: true}, linked, true},
		"a dial hangs, and it reaches this node":        {&node{Connected: true, Failing: true, Unanswered: true}, linked, false},
		"neither reaches the other":                     {failing, failing, true},
		"it fails, and does not know this node":         {failing, nil, true},
	} {
		if got := needsIntroduction(view("a", "b", c.seen), view("b", "a", c.seenBack)); got != c.want {
			t.Errorf("when %s, the peer is introduced: %v", name, got)
		}
	}
}
