package sentinel

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// promptCleanups is how many in a row need not wait. A change of addresses may take more than one.
const promptCleanups = 2

// cleanups spaces the restarts that rid a Sentinel of strangers and stuck links. Each sets back the down timer of every
// group, so a cause that stays would otherwise keep the Sentinel from ever finding a primary dead.
type cleanups struct {
	inARow int
	last   time.Time
}

// admit reports whether another may be made now, and counts it if so.
func (c *cleanups) admit(now time.Time, groups []protocol.Group) bool {
	// Each Sentinel then sees a dead primary as down for two thirds of the time, so a majority does at some moment.
	var pause time.Duration
	for _, group := range groups {
		pause = max(pause, 3*group.FailureTimeout)
	}
	switch since := now.Sub(c.last); {
	case since > 2*pause:
		c.inARow = 0
	case since < pause && c.inARow >= promptCleanups:
		return false
	}
	c.inARow, c.last = c.inARow+1, now
	return true
}
