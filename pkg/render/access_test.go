package render

import (
	"maps"
	"testing"
)

func TestPodsKeepTheirNodePorts(t *testing.T) {
	// The Sentinel came before the second member, and the third member's port is no longer listed.
	current := map[string]int32{"c-0-0": 30001, "c-sentinel-0": 30002, "c-0-2": 31000}
	got := AssignNodePorts([]int32{30001, 30002, 30003, 30004}, []string{"c-0-0", "c-0-1", "c-0-2", "c-0-3", "c-sentinel-0"}, current)
	if want := map[string]int32{"c-0-0": 30001, "c-0-1": 30003, "c-0-2": 30004, "c-sentinel-0": 30002}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
