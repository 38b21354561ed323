// Package state is what the operator must remember about an instance, in the form in which it is stored.
package state

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// Format is the version of the stored form.
const Format = 1

// State is the content of the ConfigMap <name>-state.
type State struct {
	Format int `json:"format"`
	// Formed is true once every member has been up and in sync. From then on clients may have written data.
	Formed bool `json:"formed,omitempty"`
	// PendingEffects are those of the move into Ready that are still to be carried out. They are first stored with Formed.
	PendingEffects []lifecycle.Effect `json:"pendingEffects,omitempty"`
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
	// RestoreSkipped says why the accepted spec's restoreFrom is ignored, or is empty.
	RestoreSkipped string `json:"restoreSkipped,omitempty"`
	Source         Source `json:"source,omitzero"`
	// Changes are those of several stages that are under way.
	Changes staged.Changes `json:"changes,omitzero"`
	// Granted is what autoscaling has given beyond the spec, as of GrantedAt in Unix milliseconds.
	Granted   spec.Size `json:"granted,omitzero"`
	GrantedAt int64     `json:"grantedAt,omitempty"`
	// Denied is a memory limit that autoscaling does not try for now, or zero.
	Denied Denial `json:"denied,omitzero"`
	// Held is the part of the spec that waits for the maintenance window, or zero.
	Held Held `json:"held,omitzero"`
	// Rolling is true once a roll that only the pods have shown to be needed may run. It stays so when the window closes.
	Rolling bool `json:"rolling,omitempty"`
	// Renamed maps the revisions that an earlier release put on pods to today's names for the same pod configs.
	Renamed map[string]string `json:"renamed,omitempty"`
	// ScheduledAt is when spec.backup.schedule was set, or last made a backup.
	ScheduledAt time.Time `json:"scheduledAt,omitzero"`
	// Revision rises with every change to what a Checkpoint holds, and so shows a state that was put back.
	Revision int64 `json:"revision,omitempty"`
	// Retired are the StatefulSets and pods that a scale-in has let go. No others are ever taken for surplus.
	Retired []types.UID `json:"retired,omitempty"`
	// Warned names the standing warnings that an Event has told of, and Noticed is each member's last such notice.
	Warned  []string         `json:"warned,omitempty"`
	Noticed map[string]int64 `json:"noticed,omitempty"`
}

// Shard is what is remembered of one shard.
type Shard struct {
	Members int `json:"members"`
	// Primary and Term name the primary. Where the operator is the authority, it writes them before it promotes.
	Primary string `json:"primary,omitempty"`
	Term    int64  `json:"term,omitempty"`
	// Planned is true while Primary is the successor in a handover.
	Planned bool `json:"planned,omitempty"`
	// Behind are the replicas that lack writes which the primary has on its volume.
	Behind []string `json:"behind,omitempty"`
	// Missed are the members that lack writes which the primary is known to have acknowledged, up to MissedOffset.
	Missed       []string `json:"missed,omitempty"`
	MissedOffset int64    `json:"missedOffset,omitempty"`
	// Announced is the last term that an Event has told of. Predecessor is its primary, while Primary names a successor.
	Announced   int64  `json:"announced,omitempty"`
	Predecessor string `json:"predecessor,omitempty"`
	// Trying is an unproven shape that the shard gets at once, because its pods do not run with the one that they have.
	Trying spec.Stamp `json:"trying,omitzero"`
}

// Refusal records that a StatefulSet could make no pod of a shape.
type Refusal struct {
	Stamp       spec.Stamp `json:"stamp"`
	StatefulSet string     `json:"statefulSet"`
	At          time.Time  `json:"at"`
	// Cause is in Kubernetes' words, if it gave any.
	Cause string `json:"cause,omitempty"`
}

// Denial records that Kubernetes would not give the members a memory limit.
type Denial struct {
	Memory int64     `json:"memory"`
	At     time.Time `json:"at"`
}

// Held is an edit that waits for the maintenance window.
type Held struct {
	// What names it for people, and Digest tells it from a later edit.
	What   string `json:"what"`
	Digest string `json:"digest"`
}

// Usage is the memory, in bytes, that the largest shard takes and that all do.
type Usage struct {
	Largest int64 `json:"largest"`
	Total   int64 `json:"total"`
}

// Clone returns a copy whose shards and notices can be changed.
func (s State) Clone() State {
	s.Shards, s.Noticed = slices.Clone(s.Shards), maps.Clone(s.Noticed)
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
