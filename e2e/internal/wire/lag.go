package wire

import "time"

// PathLag takes a LagTrial, and answers with a Lag when that is over.
const PathLag = "/lag"

// LagTrial overwrites Keys at a steady rate, and watches the writes arrive in a standby.
type LagTrial struct {
	Keys            Keys
	Standby         Target
	WritesPerSecond int
	Length          time.Duration
}

// Lag is what a LagTrial has found.
type Lag struct {
	// Longest is the most time from the source's acknowledgement of a write until it was read from the standby.
	Longest time.Duration
	// WritesPerSecond is below the trial's if the source could not keep up.
	WritesPerSecond float64
}
