package sentinelcore

import (
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestCleanupsLeaveTimeToFindAPrimaryDead(t *testing.T) {
	groups := []protocol.Group{{FailureTimeout: time.Second}, {FailureTimeout: 10 * time.Second}}
	var c cleanups
	var admitted []int
	start := time.Now()
	for _, second := range []int{0, 2, 4, 31, 32, 34, 62, 200, 202, 204} {
		if c.admit(start.Add(time.Duration(second)*time.Second), groups) {
			admitted = append(admitted, second)
		}
	}
	if want := []int{0, 2, 32, 62, 200, 202}; !slices.Equal(admitted, want) {
		t.Errorf("they are made at %v, want %v", admitted, want)
	}
}
