// Package state is what the operator must remember about an instance, in the form in which it is stored.
package state

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/spec"
)

// Format is the version of the stored form.
const Format = 1

// State is the content of the ConfigMap <name>-state.
type State struct {
	Format int `json:"format"`
	// Formed is true once every member has been up and in sync. From then on clients may have written data.
	Formed bool `json:"formed,omitempty"`
	// DefaultImage and DefaultExporterImage are pinned at creation.
	DefaultImage         string `json:"defaultImage"`
	DefaultExporterImage string `json:"defaultExporterImage,omitempty"`
	// Accepted is the last good spec, which the instance runs on while the current one is bad or held.
	Accepted spec.Spec `json:"accepted"`
	// ProvenServer and ProvenSentinel are the last shapes that a pod has been seen to work with.
	ProvenServer   spec.Shape `json:"provenServer"`
	ProvenSentinel spec.Shape `json:"provenSentinel"`
	// Refused is a shape that is not tried for now, or zero.
	Refused Refusal `json:"refused,omitzero"`
	// Measured is the memory that the data took when the instance was stopped or a cut was held, for as long as that lasts.
	Measured Usage `json:"measured,omitzero"`
	// Shards are those that should exist now. They grow at once with the spec, and shrink only when that is safe.
	Shards []Shard `json:"shards"`
	// Rebalance is true from a repair or a roll until primaries are spread again.
	Rebalance bool `json:"rebalance,omitempty"`
	// Restore is nil unless one is under way. It goes for good in the write that sets Formed.
	Restore *Restore `json:"restore,omitempty"`
	// ScheduledAt is when spec.backup.schedule was set, or last made a backup.
	ScheduledAt time.Time `json:"scheduledAt,omitzero"`
}

// Shard is what is remembered of one shard.
type Shard struct {
	Members int `json:"members"`
	// Primary and Term name the primary. Where the operator is the authority, it writes them before it promotes.
	Primary string `json:"primary,omitempty"`
	Term    int64  `json:"term,omitempty"`
	// Behind are the replicas that lack writes which the primary has on its volume.
	Behind []string `json:"behind,omitempty"`
	// Announced is the last term that an Event has told of.
	Announced int64 `json:"announced,omitempty"`
}

// Refusal records that a StatefulSet could make no pod of a shape.
type Refusal struct {
	Stamp       spec.Stamp `json:"stamp"`
	StatefulSet string     `json:"statefulSet"`
	At          time.Time  `json:"at"`
}

// Usage is the memory, in bytes, that the largest shard takes and that all do.
type Usage struct {
	Largest int64 `json:"largest"`
	Total   int64 `json:"total"`
}

// Clone returns a copy whose shards can be changed.
func (s State) Clone() State {
	s.Shards = slices.Clone(s.Shards)
	return s
}

// Encode returns the stored form.
func (s State) Encode() (string, error) {
	s.Format = Format
	encoded, err := json.MarshalIndent(s, "", "  ")
	return string(encoded), err
}

// NewerFormatError is for something that a later release of Valkeeper stored.
type NewerFormatError struct{ Format int }

func (e *NewerFormatError) Error() string {
	return fmt.Sprintf("the instance's state is of format %d, which needs a newer Valkeeper: upgrade the operator", e.Format)
}

// Decode reads the stored form. Text that is not a state reads as none, so that it is rebuilt from what runs.
func Decode(text string) (*State, error) {
	var s State
	err := json.Unmarshal([]byte(text), &s)
	if s.Format > Format {
		return nil, &NewerFormatError{s.Format}
	}
	if err != nil || s.Format == 0 || len(s.Shards) == 0 && !s.Accepted.SentinelsOnly {
		return nil, nil // No state is a normal answer.
	}
	return &s, nil
}
