package volume

import (
	"cmp"
	"fmt"
	"slices"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

const recordFormat = 1

// Record is what a volume says about the data on it.
type Record struct {
	Format   int    `json:"format"`
	Instance string `json:"instance"`
	Shard    int    `json:"shard"`
	// Version is that of the server which wrote the data.
	Version protocol.ServerVersion `json:"version"`
	// AOF is true when the append-only file holds the data, and false when the snapshot does. The server always starts
	// from that one: started with the other, it would come up stale or empty and then overwrite the good file.
	AOF bool `json:"aof"`
	// Final is true when the snapshot was written by a shutdown, and so has every write.
	Final bool `json:"final,omitempty"`

	Term       int64    `json:"term"`
	WasPrimary bool     `json:"wasPrimary,omitempty"`
	InSync     []string `json:"inSync,omitempty"`
	Missed     []string `json:"missed,omitempty"`
	Skipped    bool     `json:"skipped,omitempty"`
	// Stream is the term's replication ID.
	Stream string `json:"stream,omitempty"`
	// Earlier is the term of a snapshot that was there when this term began. Until the next is taken, it is all there is.
	Earlier Lineage `json:"earlier,omitzero"`
	// Between are the terms that have ended since. A snapshot that was begun in one of them may have been finished later.
	Between []Lineage `json:"between,omitempty"`
	// Restore is the attempt that the data belongs to, until the instance has formed.
	Restore int64 `json:"restore,omitempty"`
}

// Lineage is a term and its replication ID.
type Lineage struct {
	Term   int64  `json:"term"`
	Stream string `json:"stream"`
}

// Equal reports whether two records say the same.
func (r Record) Equal(o Record) bool {
	return r.Format == o.Format && r.Instance == o.Instance && r.Shard == o.Shard && r.Version == o.Version &&
		r.AOF == o.AOF && r.Final == o.Final && r.Term == o.Term && r.WasPrimary == o.WasPrimary &&
		slices.Equal(r.InSync, o.InSync) && slices.Equal(r.Missed, o.Missed) && r.Skipped == o.Skipped &&
		r.Stream == o.Stream && r.Earlier == o.Earlier && slices.Equal(r.Between, o.Between) && r.Restore == o.Restore
}

// holding returns the record for a copy of which only the lineage is known.
func (r Record) holding(held Lineage) Record {
	r.Term, r.Stream, r.Earlier, r.Between = held.Term, held.Stream, Lineage{}, nil
	r.WasPrimary, r.InSync, r.Missed = false, nil, nil
	r.Skipped = r.Skipped && held.Term != 0
	return r
}

func (r Record) endedTerms() []Lineage { return append([]Lineage{r.Earlier}, r.Between...) }

// endTerm returns Earlier and Between for the next term, given the streams of the snapshot and of that term.
func (r Record) endTerm(saved, next string) (earlier Lineage, between []Lineage) {
	const mostKept = 16
	between = append([]Lineage{{r.Term, r.Stream}}, r.Between[:min(len(r.Between), mostKept-1)]...)
	isKnown := slices.ContainsFunc(r.endedTerms(), func(l Lineage) bool { return l.Stream == saved })
	if saved == "" || saved == next || isKnown {
		return r.Earlier, between
	}
	// A full sync may have brought it from a primary whose term the member never learnt. It is older than the next term in any case.
	return Lineage{r.Term, saved}, between
}

// Describing returns the record for a live copy, whose term has the given replication ID.
func (r Record) Describing(held protocol.Copy, stream string, version protocol.ServerVersion) Record {
	r.Term, r.Stream, r.Version = held.Term, cmp.Or(stream, r.Stream), version
	r.WasPrimary, r.InSync, r.Missed, r.Skipped = held.WasPrimary, held.InSync, held.Missed, held.Skipped
	return r
}

// Holds reports whether the data is that of the given shard.
func (r Record) Holds(instance string, shard int) bool {
	return r.Instance == instance && r.Shard == shard
}

// TooNewFor reports whether the data was written by a later major version than the given one.
func (r Record) TooNewFor(version protocol.ServerVersion) bool {
	return r.Term != 0 && r.Version.Major() > version.Major()
}

// HasLaterCommands reports whether the data was written by a later release of the same major version. The given one
// loads it unless its append-only file has a command that is new.
func (r Record) HasLaterCommands(version protocol.ServerVersion) bool {
	return r.Term != 0 && r.Version.Release() > version.Release() && !r.TooNewFor(version)
}

// IsOfEarlierAttempt reports whether the volume must be emptied to take part in a restore. Data that no restore put there
// is never emptied: its record names no attempt.
func (r Record) IsOfEarlierAttempt(restore *protocol.Restore) bool {
	isClientData := r.Restore == 0 && r.Term != 0
	return restore != nil && r.Restore < restore.Attempt && !isClientData
}

// validate says why a server must not start on this volume.
func (r Record) validate(instance string, shard int, version protocol.ServerVersion) error {
	switch {
	case r.Term == 0 || r.Format == 0:
	case !r.Holds(instance, shard):
		return fmt.Errorf("the volume holds shard %d of instance %s; delete %s from it to adopt the data", r.Shard, r.Instance, RecordFile)
	case r.TooNewFor(version):
		return fmt.Errorf("Valkey %s cannot read the data that %s wrote; set spec.image back", version, r.Version) //nolint:staticcheck // It is a name.
	}
	return nil
}
