package state

import (
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// CheckpointKey is where the Secret <name>-internal holds the Checkpoint.
const CheckpointKey = "checkpoint.json"

// Checkpoint is the part of a state that nothing which runs can tell again. A second copy of it is kept, so that a state
// which is deleted or put back does not let a held change through, nor a stale copy lead while the primary is away.
type Checkpoint struct {
	Revision             int64             `json:"revision"`
	DefaultImage         string            `json:"defaultImage"`
	DefaultExporterImage string            `json:"defaultExporterImage,omitempty"`
	Accepted             spec.Spec         `json:"accepted"`
	ProvenServer         spec.Shape        `json:"provenServer"`
	ProvenSentinel       spec.Shape        `json:"provenSentinel"`
	Measured             Usage             `json:"measured,omitzero"`
	Shards               []Shard           `json:"shards,omitempty"`
	Retired              []types.UID       `json:"retired,omitempty"`
	RestoreSkipped       string            `json:"restoreSkipped,omitempty"`
	Source               Source            `json:"source,omitzero"`
	Changes              staged.Changes    `json:"changes,omitzero"`
	Granted              spec.Size         `json:"granted,omitzero"`
	GrantedAt            int64             `json:"grantedAt,omitempty"`
	Renamed              map[string]string `json:"renamed,omitempty"`
}

// Checkpoint returns the state's.
func (s State) Checkpoint() Checkpoint {
	return Checkpoint{
		s.Revision, s.DefaultImage, s.DefaultExporterImage, s.Accepted, s.ProvenServer, s.ProvenSentinel, s.Measured,
		slices.Clone(s.Shards), s.Retired, s.RestoreSkipped, s.Source, s.Changes, s.Granted, s.GrantedAt, s.Renamed,
	}
}

// From returns the state with a checkpoint's fields, if that is the newer of the two.
func (s State) From(c Checkpoint) State {
	if c.Revision > s.Revision {
		s.Revision, s.DefaultImage, s.DefaultExporterImage = c.Revision, c.DefaultImage, c.DefaultExporterImage
		s.Accepted, s.ProvenServer, s.ProvenSentinel, s.Measured = c.Accepted, c.ProvenServer, c.ProvenSentinel, c.Measured
		s.Shards, s.Retired, s.RestoreSkipped, s.Source = slices.Clone(c.Shards), c.Retired, c.RestoreSkipped, c.Source
		s.Changes, s.Granted, s.GrantedAt, s.Renamed = c.Changes, c.Granted, c.GrantedAt, c.Renamed
	}
	return s
}

// After returns the state with the revision that it has as the successor of another.
func (s State) After(previous State, now time.Time) State {
	s.Revision = previous.Revision
	if s.Revision == 0 || spec.Digest(s.Checkpoint()) != spec.Digest(previous.Checkpoint()) {
		s.Revision = max(s.Revision+1, now.UnixMilli())
	}
	return s
}

// DecodeCheckpoint reads the stored form. What is no checkpoint reads as one that is older than any state.
func DecodeCheckpoint(content []byte) Checkpoint {
	var c Checkpoint
	if json.Unmarshal(content, &c) != nil {
		return Checkpoint{}
	}
	return c
}
