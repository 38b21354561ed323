package wire

import "time"

// The calls on journals, each with its request and its result.
const (
	PathJournalStart = "/journal/start" // Journal, nothing
	PathJournalStop  = "/journal/stop"  // the journal's ID, []Ack
	PathAbsent       = "/absent"        // Lookup, the keys that are absent or do not hold their own name
)

// JournalDir is where a client pod needs a volume if it is to keep journals.
const JournalDir = "/journals"

// Journal is a writer that records each acknowledgement in a file, and goes on when its node has been powered on again.
type Journal struct {
	ID string
	// Tag is the hash tag of every key.
	Tag string
	// Target is in plain text. Its Mode is Cluster if redirections are to be followed.
	Target Target
}

// Ack is an acknowledged write. Its value is its key.
type Ack struct {
	Key string
	// Server is the run_id of the process that acknowledged it.
	Server      string
	Sent, Acked time.Time
	// Confirmed is set if WAIT counted a replica.
	Confirmed bool
}

// Lookup names keys that a Journal wrote.
type Lookup struct {
	Target Target
	Keys   []string
}
