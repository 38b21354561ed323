package state

import (
	"cmp"
	"time"

	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Source is where an instance stands with its source, and with any instance that follows it.
type Source struct {
	// Stage is empty for lifecycle.Standalone.
	Stage lifecycle.SourceStage `json:"stage,omitempty"`
	Since time.Time             `json:"since,omitzero"`
	// Yielded, MayReplace and Presumed are as in protocol.Source.
	Yielded    int64 `json:"yielded,omitempty"`
	MayReplace bool  `json:"mayReplace,omitempty"`
	Presumed   bool  `json:"presumed,omitempty"`
	// LeftOut is what the last full copy had no place for.
	LeftOut string  `json:"leftOut,omitempty"`
	Cutover Cutover `json:"cutover,omitzero"`
	Hold    Hold    `json:"hold,omitzero"`
}

// Cutover is how an instance last came to take writes in spite of a source.
type Cutover struct {
	protocol.CutoverOutcome
	At time.Time `json:"at"`
	// From is a digest of the servers that the spec named.
	From string `json:"from,omitempty"`
	// Instance is the one in spec.source.instanceName, if the cutover was safe and held its writes.
	Instance string `json:"instance,omitempty"`
	// Nominal is true if the instance took nothing from them.
	Nominal bool `json:"nominal,omitempty"`
}

// Hold records that another instance's follower holds the members' writes.
type Hold struct {
	Since time.Time `json:"since"`
	// Terms is the sum of the shards' terms then. A hold ends with a server's process, and so does a term.
	Terms int64 `json:"terms,omitempty"`
	// Source is a digest of spec.source then.
	Source string `json:"source,omitempty"`
}

// Current returns the stage.
func (s Source) Current() lifecycle.SourceStage { return cmp.Or(s.Stage, lifecycle.Standalone) }

// SourceAllows returns what clients and the follower may do.
func (s State) SourceAllows() lifecycle.SourceAllows {
	return lifecycle.SourceAllowed(s.Source.Current(), s.Formed)
}
