package sim

import (
	"math/rand/v2"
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
	if r.IntN(5) < 3 {
		h.Faults = drawStorm(r, h.Timeout)
		return h
	}
	for range 10 {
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

// drawEpisode aims a few faults at one shard of a Ready instance. A storm seldom lets a replica fall far behind before the
// next fault comes, and the oracle has to excuse much in it.
func drawEpisode(r *rand.Rand, timeout time.Duration) []Fault {
	faults, shard := make([]Fault, 3+r.IntN(4)), r.IntN(4)
	wellPastNotice := 4*timeout + 6*time.Second
	for i := range faults {
		faults[i] = Fault{
			Kind: drawKind(r), Shard: shard, Choice: r.Uint64(), Target: oneOf(r, aPrimary, aPrimary, theIncumbent, theHeir, theHeir, aReplica),
			After: roughly(r, oneOf(r, 20*ms, 20*ms, 300*ms, 300*ms, timeout, 2*timeout, wellPastNotice)),
		}
		if i > 0 && r.IntN(4) == 0 {
			faults[i].After, faults[i].Step, faults[i].Target = 0, oneOf(r, steps...), oneOf(r, theActor, theIncumbent, theHeir)
		}
	}
	// Each lasts until about the time of a later one.
	for i := range faults {
		for _, later := range faults[i+1 : i+1+r.IntN(len(faults)-i)] {
			faults[i].Lasts += later.After
		}
		faults[i].Lasts += roughly(r, oneOf(r, 100*ms, timeout/2, 2*timeout, 2*timeout, wellPastNotice))
	}
	faults[0].Fresh, faults[0].After = true, roughly(r, time.Second)
	return faults
}
