package sim

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// History is an instance and what befalls it. The seed decides all that the rest leaves open, such as timing.
type History struct {
	Seed uint64
	Setting
	Faults []Fault
}

// Setting is the instance, and the machines that it runs on.
type Setting struct {
	Arch     api.Arch
	Storage  Storage
	Replicas int32
	Timeout  time.Duration
	Nodes    int
	// Skew bounds how far each clock is off.
	Skew time.Duration
	// Latency is that of the network, CommandTime that of a server, and DiskTime that of a write to a disk.
	Latency, CommandTime, DiskTime, ReconcileTime time.Duration
	// Lag is how long a write takes to reach a replica, beyond the network's latency.
	Lag time.Duration
	// Transfer is the longest time to save, send or load a shard's data. It stands for the data's size.
	Transfer time.Duration
}

// Storage is where an instance keeps its data.
type Storage string

// The kinds of storage.
const (
	Memory    Storage = "memory"
	AOF       Storage = "AOF"
	Snapshots Storage = "snapshots"
)

// busyTimeout is far below the default, so that faults outlast it often.
const busyTimeout = 12 * time.Second

func (s Setting) String() string {
	return fmt.Sprintf("%s on %s, %d replica(s), failureTimeout %s, %d nodes, %s to copy the data", s.Arch, s.Storage, s.Replicas, s.Timeout, s.Nodes, s.Transfer)
}

func (s Setting) spec() spec.Spec {
	wanted := api.ValkeySpec{
		Arch: s.Arch, ReplicasPerShard: &s.Replicas,
		FailureTimeout: &metav1.Duration{Duration: s.Timeout}, BusyTimeout: &metav1.Duration{Duration: busyTimeout},
	}
	if s.Storage != Memory {
		wanted.Storage = &api.Storage{Size: resource.MustParse("1Gi")}
	}
	if s.Storage == Snapshots {
		wanted.Config = withoutAOF()
	}
	return spec.Spec{ValkeySpec: wanted}
}

// Fault is one thing that goes wrong, or that a person does.
type Fault struct {
	Kind *Kind
	// After is the time since the fault before.
	After time.Duration
	// Step, if set, is the step of a protocol that the fault then waits for.
	Step Step
	// Target is whom it hits, in the given shard or in that of the step.
	Target Target
	Shard  int
	// Lasts is for the kinds that end.
	Lasts time.Duration
	// Choice makes the kind's other choices.
	Choice uint64
}

// Target is a pod by its part.
type Target string

// The targets.
const (
	aPrimary  Target = "primary"
	aReplica  Target = "replica"
	aSentinel Target = "Sentinel"
	// theActor is the pod that has taken the step, or else the one that the last fault hit.
	theActor Target = "actor"
)

// Step is a moment in a protocol.
type Step string

// The steps.
const (
	stepPaused      Step = "a primary pauses its writes"
	stepPromoted    Step = "a server becomes a primary"
	stepRecorded    Step = "a volume's record is written"
	stepSyncing     Step = "a full sync begins"
	stepTerminating Step = "a pod gets SIGTERM"
	stepMoved       Step = "slots move"
	stepOrdered     Step = "the operator calls an agent"
	stepWritten     Step = "the operator writes an object"
)

var steps = []Step{stepPaused, stepPaused, stepPromoted, stepPromoted, stepRecorded, stepSyncing, stepTerminating, stepMoved, stepOrdered, stepWritten}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// NewHistory draws a history. Each one has only a few kinds of fault, so that rare combinations come often.
func NewHistory(seed uint64) History {
	const ms = time.Millisecond
	r := rand.New(rand.NewPCG(seed, 0))
	h := History{Seed: seed, Setting: Setting{
		Arch: oneOf(r, api.ArchReplica, api.ArchFailover, api.ArchCluster), Storage: oneOf(r, Memory, Memory, AOF, AOF, AOF, Snapshots),
		Replicas: oneOf[int32](r, 0, 1, 1, 1, 1, 1, 2, 2), Timeout: oneOf(r, 2*time.Second, 3*time.Second, 3*time.Second, 5*time.Second),
		Nodes: oneOf(r, 3, 3, 4, 5), Skew: oneOf(r, 0, 0, 50*ms, 50*ms, 300*ms, 300*ms, time.Second, 20*time.Second),
		Latency: oneOf(r, ms/5, ms, 5*ms), CommandTime: oneOf(r, ms, 5*ms, 10*ms, 20*ms), DiskTime: oneOf(r, ms, 5*ms, 40*ms),
		ReconcileTime: oneOf(r, 10*ms, 100*ms, 300*ms), Transfer: oneOf(r, 30*ms, 30*ms, 400*ms, 400*ms, 3*time.Second, 12*time.Second),
	}}
	if h.Arch == api.ArchFailover {
		h.Replicas = max(h.Replicas, 1)
	}

	var pool []*Kind
	for range 2 + r.IntN(6) {
		pool = append(pool, drawKind(r))
	}
	gap := oneOf(r, 500*ms, time.Second, 2*time.Second, 4*time.Second)
	shard := r.IntN(3)
	for range 10 + r.IntN(50) {
		if r.IntN(4) == 0 {
			shard = r.IntN(5)
		}
		f := Fault{
			Kind: oneOf(r, pool...), After: time.Duration(r.ExpFloat64() * float64(gap)), Shard: shard, Choice: r.Uint64(),
			Target: oneOf(r, aPrimary, aPrimary, aPrimary, aReplica, aReplica, aSentinel, theActor),
			Lasts:  oneOf(r, 300*ms, time.Second, h.Timeout, h.Timeout*3/2, 3*h.Timeout, 3*h.Timeout, 20*time.Second, 70*time.Second, 5*time.Minute),
		}
		f.Lasts = f.Lasts/2 + time.Duration(r.Int64N(int64(f.Lasts)))
		if r.IntN(5) == 0 {
			f.Step = oneOf(r, steps...)
		}
		h.Faults = append(h.Faults, f)
	}
	h.Lag = oneOf(r, 0, 0, 30*ms, 250*ms)
	return h
}

// Variants returns a seed's history with several timings. One of them tends to show its fault still, when a change to the code
// has moved the timing of the seed itself.
func Variants(seed uint64) []History {
	const count = 6
	variants := make([]History, count)
	for i := range variants {
		variants[i] = NewHistory(seed)
		if i > 0 {
			variants[i].Seed, variants[i].Lag = seed+uint64(i-1), 0
		}
	}
	return variants
}

// Stats counts what histories have seen, so that a product which does nothing cannot pass.
type Stats struct {
	Histories, Faults, Writes, Reconciles int
	// Actions counts the product's API requests, orders and log lines.
	Actions int
	// Seen counts faults by kind, Events by reason, and the outcomes that docs/failures.md allows.
	Seen map[string]int
}

func (s *Stats) count(what string) {
	if s.Seen == nil {
		s.Seen = map[string]int{}
	}
	s.Seen[what]++
}

// Add adds the counts of other histories.
func (s *Stats) Add(other Stats) {
	s.Histories, s.Faults, s.Writes = s.Histories+other.Histories, s.Faults+other.Faults, s.Writes+other.Writes
	s.Reconciles, s.Actions = s.Reconciles+other.Reconciles, s.Actions+other.Actions
	for what, n := range other.Seen {
		s.count(what)
		s.Seen[what] += n - 1
	}
}

// Violation is a broken promise.
type Violation struct {
	// Promise is one of a few fixed phrases, and Detail says how it broke.
	Promise, Detail string
}

func (v *Violation) String() string { return v.Promise + ": " + v.Detail }

// Finding is a history that fails, and how many faults it took to find.
type Finding struct {
	Seed   uint64
	Faults int
	Violation
}

// Shrink returns a history with fewer faults that breaks the same promise.
func Shrink(h History, promise string) History {
	fails := func(faults []Fault) bool {
		_, v := Run(History{h.Seed, h.Setting, faults})
		return v != nil && v.Promise == promise
	}
	for size := len(h.Faults) / 2; size >= 1; {
		before := len(h.Faults)
		for i := 0; i+size <= len(h.Faults); {
			if kept, dropped := without(h.Faults, i, size); fails(kept) {
				h.Faults = kept
			} else if fails(dropped) {
				h.Faults = dropped
			} else {
				i += size
			}
		}
		if size > 1 || len(h.Faults) == before {
			size /= 2
		}
	}
	return h
}

// without returns the faults less a run of them, twice: with the later ones at their old times, and moved up.
func without(faults []Fault, from, count int) (timeKept, timeDropped []Fault) {
	timeDropped = append(append([]Fault{}, faults[:from]...), faults[from+count:]...)
	timeKept = append([]Fault{}, timeDropped...)
	if from < len(timeKept) {
		for _, f := range faults[from : from+count] {
			timeKept[from].After += f.After
		}
	}
	return timeKept, timeDropped
}

// Tell returns what happens in a history, for a person to read. It leaves out the forming of the instance, and lines that repeat.
func Tell(h History) string {
	var lines, told []string
	_, _ = run(h, &lines) // The lines say what broke.
	const timeColumn, memory = 10, 12
	for _, line := range lines {
		repeats := false
		for _, earlier := range told[max(0, len(told)-memory):] {
			repeats = repeats || earlier[timeColumn:] == line[timeColumn:]
		}
		if !repeats {
			told = append(told, line)
		}
	}
	return fmt.Sprintf("seed %d: %s\n%s\n", h.Seed, h.Setting, strings.Join(told, "\n"))
}
