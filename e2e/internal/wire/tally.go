package wire

import "time"

// The calls on a Tally, each with its request and its result.
const (
	PathTallyStart = "/tally/start" // Tally, nothing
	PathTallyRead  = "/tally/read"  // the tally's ID, Progress
	PathTallyStop  = "/tally/stop"  // the tally's ID, Progress
	PathTallyAudit = "/tally/audit" // Audit, Discrepancies
)

// Tally increments counters and appends to lists, on every shard. It never repeats a write, so that its audit also
// shows a write that a server applied twice.
type Tally struct {
	// ID is also the prefix of the keys.
	ID     string
	Target Target
	// Timeout bounds one write.
	Timeout time.Duration
}

// Discrepancies count the ways in which the data differs from what a Tally was told.
type Discrepancies struct {
	// Lost writes were acknowledged, and are absent.
	Lost int
	// Extra writes are there more often than they were sent, or although they were refused.
	Extra int
	// Reordered elements of a list come before one that was acknowledged before they were sent.
	Reordered int
}
