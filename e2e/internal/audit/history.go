// Package audit judges a round of faults by what docs/failures.md allows. It does no I/O.
package audit

import (
	"slices"
	"strings"
	"time"
)

// Kind is what a fault does to the members that it hits.
type Kind int

const (
	// Harmless faults cost no copy and no write.
	Harmless Kind = iota
	// Change is an edit of the spec. The operator may replace members for it, when that is safe.
	Change
	// Deletion ends a pod gracefully, whether or not that is safe.
	Deletion
	// Crash kills or freezes a server.
	Crash
	// ForceDeletion is a Crash after which the server may still run.
	ForceDeletion
	// DiskLoss is a ForceDeletion that takes the volume's data with it.
	DiskLoss
	// PowerCut is a Crash that also loses what was not yet on disk.
	PowerCut
	// Cut parts a node from some or all others.
	Cut
	// LongCut outlasts the lost-node timeout, so that memory-only members may be replaced.
	LongCut
)

// Fault is one fault as it happened.
type Fault struct {
	Kind Kind
	// Hit names the pods that it struck. A cut between two nodes strikes those on both.
	Hit []string
	// It took effect between Began and Struck, and was undone at Ended.
	Began, Struck, Ended time.Time
	// Blinds is set if it stopped the operator or cut it off.
	Blinds bool
}

// Write is an acknowledged write.
type Write struct {
	// Tag is its key's hash tag, which one member at a time may serve.
	Tag string
	// Member is the pod, as in cache-0-1, or the result of Unknown.
	Member string
	// Server tells the processes of a member apart.
	Server      string
	Sent, Acked time.Time
	// Confirmed is set if a replica had it, and Lost if it was absent once the instance was whole again.
	Confirmed, Lost bool
}

// History is what one instance went through, from whole to whole.
type History struct {
	Cluster, Storage bool
	FailureTimeout   time.Duration
	// Members are the pods that it began with.
	Members []string
	Faults  []Fault
	Writes  []Write
	// DataLost is set if a Warning Event of that reason was recorded meanwhile.
	DataLost bool
}

// Unknown stands for a member of the same shard whose name was not learnt, since it came and went within the round.
func Unknown(sibling string) string { return shardOf(sibling) + "?" }

func shardOf(member string) string { return member[:strings.LastIndex(member, "-")+1] }

func (f Fault) hits(member string) bool {
	return slices.ContainsFunc(f.Hit, func(pod string) bool { return pod == member || Unknown(pod) == member })
}

func (f Fault) hitsSiblingOf(member string) bool {
	return slices.ContainsFunc(f.Hit, func(pod string) bool { return pod != member && shardOf(pod) == shardOf(member) })
}

func (f Fault) is(kinds ...Kind) bool { return slices.Contains(kinds, f.Kind) }

func (h History) anyFault(match func(Fault) bool) bool { return slices.ContainsFunc(h.Faults, match) }
