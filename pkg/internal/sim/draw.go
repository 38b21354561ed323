package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const ms = time.Millisecond

var steps = []Step{stepPaused, stepPaused, stepPromoted, stepPromoted, stepRecorded, stepSyncing, stepTerminating, stepMoved, stepOrdered, stepWritten}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// NewHistory draws a history: a storm, or a series of episodes.
func NewHistory(seed uint64) History {
	r := rand.New(rand.NewPCG(seed, 0))
	h := History{Seed: seed, Setting: drawSetting(r)}
	if r.IntN(2) == 0 {
		h.Faults = drawStorm(r, h.Timeout)
		return h
	}
	for range 12 {
		h.Faults = append(h.Faults, drawEpisode(r, h.Timeout)...)
	}
	return h
}

func drawSetting(r *rand.Rand) Setting {
	s := Setting{
		// A cluster costs three times the CPU.
		Arch:     oneOf(r, api.ArchReplica, api.ArchReplica, api.ArchFailover, api.ArchFailover, api.ArchCluster),
		Storage:  oneOf(r, Memory, Memory, AOF, AOF, AOF, Snapshots),
		Replicas: oneOf[int32](r, 0, 1, 1, 1, 1, 1, 2, 2), Timeout: oneOf(r, 2*time.Second, 2*time.Second, 3*time.Second, 3*time.Second, 5*time.Second),
		Nodes: oneOf(r, 3, 3, 4, 5), Skew: oneOf(r, 0, 0, 50*ms, 50*ms, 300*ms, 300*ms, time.Second, 20*time.Second),
		Latency: oneOf(r, ms/5, ms, 5*ms), CommandTime: oneOf(r, ms, 5*ms, 10*ms, 20*ms, 20*ms), DiskTime: oneOf(r, ms, 5*ms, 40*ms),
		ReconcileTime: oneOf(r, 10*ms, 100*ms, 300*ms, 300*ms, 600*ms), Transfer: oneOf(r, 30*ms, 30*ms, 400*ms, 400*ms, 3*time.Second, 12*time.Second),
		Lag: oneOf(r, 0, 0, 30*ms, 250*ms),
	}
	if s.Arch == api.ArchFailover {
		s.Replicas = max(s.Replicas, 1)
	}
	return s
}

func drawKind(r *rand.Rand) string {
	for {
		const heaviest = 10
		if kind := oneOf(r, Kinds...); r.IntN(heaviest) < kind.weight {
			return kind.Name
		}
	}
}

func roughly(r *rand.Rand, d time.Duration) time.Duration {
	return d/2 + time.Duration(r.Int64N(int64(d)))
}

// drawStorm gives the instance no time to recover. It has only a few kinds of fault, so that rare combinations come often.
func drawStorm(r *rand.Rand, timeout time.Duration) (faults []Fault) {
	var pool []string
	for range 2 + r.IntN(6) {
		pool = append(pool, drawKind(r))
	}
	gap, shard := oneOf(r, 500*ms, 500*ms, time.Second, 2*time.Second, 4*time.Second), r.IntN(3)
	for range 20 + r.IntN(70) {
		if r.IntN(4) == 0 {
			shard = r.IntN(5)
		}
		f := Fault{
			Kind: oneOf(r, pool...), After: time.Duration(r.ExpFloat64() * float64(gap)), Shard: shard, Choice: r.Uint64(),
			Target: oneOf(r, aPrimary, aPrimary, aPrimary, aReplica, aReplica, aSentinel, theActor),
			Lasts:  roughly(r, oneOf(r, 300*ms, time.Second, timeout, timeout*3/2, 3*timeout, 3*timeout, 20*time.Second, 70*time.Second, 5*time.Minute)),
		}
		if r.IntN(5) == 0 {
			f.Step = oneOf(r, steps...)
		}
		faults = append(faults, f)
	}
	return faults
}

// The kinds of fault by the part that they can play in an episode.
var (
	changes    = []string{"promotion requested", "pod deleted", "spec edited"}
	crashes    = []string{"server killed", "container killed", "power cut", "pod deleted", "server frozen", "server busy", "node isolated"}
	hindrances = []string{"replica lags", "members parted", "node isolated", "power cut", "server frozen", "server busy"}
	cuts       = []string{"members parted", "node isolated", "network split", "network split", "link cut", "node slow"}
	multiStage = []string{"TLS added or removed", "TLS added or removed", "storage added, removed or replaced", "storage added, removed or replaced", "keys rotated", "CA changed"}
	anyKind    []string
)

// beat is one fault of a plot. It comes after one of the waits, in failure timeouts, or at one of the steps.
type beat struct {
	kinds   []string
	targets []Target
	waits   []float64
	steps   []Step
}

var (
	incumbent = []Target{theIncumbent}
	heir      = []Target{theHeir}
	either    = []Target{aPrimary, theIncumbent, theHeir, aReplica}

	atOnce = []float64{0.01, 0.1}
	// pastNotice is long enough for a primary to find that its replica is behind, and to say so.
	pastNotice = []float64{7}
	pastLease  = []float64{1.5, 3, 7}
	anyWait    = []float64{0.01, 0.01, 0.1, 0.1, 1, 2, 7}

	anyBeat = beat{anyKind, either, anyWait, nil}
)

// plots are the shapes of episodes. Each is followed by up to three faults of any kind.
var plots = [][]beat{
	{anyBeat, anyBeat},
	// A change is interrupted.
	{{changes, incumbent, atOnce, nil}, {slices.Concat(crashes, hindrances), []Target{theActor, theIncumbent, theHeir}, nil, steps}},
	{{changes, incumbent, atOnce, nil}, {hindrances, heir, nil, []Step{stepPaused, stepPromoted, stepTerminating}}},
	// A change of several stages is interrupted.
	{{multiStage, incumbent, atOnce, nil}, {slices.Concat(crashes, hindrances, []string{"operator killed", "link cut"}), either, []float64{0.1, 0.2, 0.4, 1, 2}, nil}},
	{{multiStage, incumbent, atOnce, nil}, {[]string{"operator killed", "link cut", "every pod deleted"}, either, nil, []Step{stepSwitched, stepSwitched, stepTerminating}}},
	// A failover is interrupted.
	{{crashes, incumbent, atOnce, nil}, {slices.Concat(crashes, cuts), heir, nil, []Step{stepPromoted, stepOrdered, stepRecorded}}},
	// A replica falls behind, and the primary fails.
	{{hindrances, heir, atOnce, nil}, {crashes, incumbent, pastNotice, nil}},
	// The primary fails, and then its successor.
	{{crashes, incumbent, atOnce, nil}, {crashes, heir, pastLease, nil}},
	// The network fails bit by bit.
	{{cuts, incumbent, atOnce, nil}, {cuts, either, pastLease, nil}, {slices.Concat(cuts, crashes), incumbent, anyWait, nil}},
	// A change is made during a cut, or just before one.
	{{cuts, incumbent, atOnce, nil}, {changes[2:], either, anyWait, nil}, {cuts, incumbent, atOnce, nil}},
}

// drawEpisode aims a few faults at one shard of a Ready instance. A storm seldom lets a replica fall far behind before the
// next fault comes, and the oracle has to excuse much in it.
func drawEpisode(r *rand.Rand, timeout time.Duration) (faults []Fault) {
	timeouts := func(counts ...float64) time.Duration {
		return roughly(r, time.Duration(oneOf(r, counts...)*float64(timeout)))
	}
	shard := r.IntN(4)
	for _, b := range slices.Concat(oneOf(r, plots...), slices.Repeat([]beat{anyBeat}, r.IntN(4))) {
		f := Fault{Kind: drawKind(r), Shard: shard, Choice: r.Uint64(), Target: oneOf(r, b.targets...)}
		if b.kinds != nil {
			f.Kind = oneOf(r, b.kinds...)
		}
		if b.steps != nil {
			f.Step = oneOf(r, b.steps...)
		} else {
			f.After = timeouts(b.waits...)
		}
		faults = append(faults, f)
	}
	// Each lasts until about the time of a later one.
	for i := range faults {
		for _, later := range faults[i+1 : min(i+2+r.IntN(3), len(faults))] {
			faults[i].Lasts += later.After
		}
		faults[i].Lasts += timeouts(0.05, 0.2, 0.5, 2, 2, 7)
	}
	faults[0].Fresh, faults[0].After = true, roughly(r, time.Second)
	return faults
}
