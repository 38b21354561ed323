package reconcile

import (
	"context"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/plan"
)

// repairer plans and carries out what must not wait, such as a failover. One reconcile may have it do so several times, each
// time on a new snapshot.
type repairer struct {
	env *Env
	// latest is the last plan, assessed what it was made for, and failedShards those whose steps it could not all take.
	latest       plan.Plan
	assessed     plan.Assessment
	failedShards []int
	// changedState is true if the last plan's state had to be stored.
	changedState bool
	// outdated is true if something has been changed, or time has passed, since the last plan's snapshot.
	outdated bool
	// result gathers those of all the runs.
	result Result
}

// run repairs once. It fails only if the state cannot be stored.
func (r *repairer) run(ctx context.Context, seen observation) (observation, error) {
	r.assessed, r.outdated = plan.Assess(seen.snapshot), false
	if seen.paused() {
		return seen, nil
	}
	r.latest = plan.Repair(seen.snapshot, r.assessed, lifecycle.Allowed(seen.phase))
	if slices.ContainsFunc(r.latest.Steps, consumesAcceptDataLoss) {
		seen.resource.AcceptDataLoss = "" // A person's word counts once.
	}
	before := seen.saved.Version
	seen, err := saveState(ctx, r.env, seen, r.latest.State)
	if err != nil {
		return seen, err
	}
	r.changedState = seen.saved.Version != before
	measurePrimaries(r.env, seen, r.latest.Steps)
	var result Result
	r.failedShards, result = takeSteps(ctx, r.env, seen, r.latest.Steps)
	result.Requeue(r.latest.Recheck)
	r.result = r.result.And(result)
	return seen, nil
}

func consumesAcceptDataLoss(step plan.Step) bool {
	_, clears := step.Action.(plan.ClearAcceptDataLoss)
	return clears
}

// during runs work that may be slow, and goes on repairing while it lasts. The work must not store the state or take a
// snapshot. during returns the observation as the repairs have left it.
func (r *repairer) during(ctx context.Context, seen observation, work func()) (observation, error) {
	if !seen.state.Formed || seen.paused() {
		work() // No client waits for a failover.
		return seen, nil
	}
	var err error
	r.env.Overlap(work, func() {
		if err == nil {
			seen, err = r.run(ctx, refresh(ctx, r.env, seen))
			r.outdated = true
		}
	})
	return seen, err
}

// measurePrimaries times each change of primary from the first snapshot in which the shard had none.
func measurePrimaries(env *Env, seen observation, steps []plan.Step) {
	vacantSince, now := env.Cache.vacantSince, seen.snapshot.Now
	for _, step := range steps {
		if step.Reason != api.EventHandover && step.Reason != api.EventFailover {
			continue
		}
		var vacant time.Duration
		if since, wasVacant := vacantSince[step.Member.Shard]; wasVacant {
			vacant = now.Sub(since)
		}
		env.Reporter.PrimaryChanged(step.Reason, vacant)
	}
	stillVacant := map[int]time.Time{}
	for _, shard := range seen.snapshot.Shards {
		if shard.Led() || seen.state.Accepted.Stopped {
			continue
		}
		stillVacant[shard.Index] = now
		if since, wasVacant := vacantSince[shard.Index]; wasVacant {
			stillVacant[shard.Index] = since
		}
	}
	env.Cache.vacantSince = stillVacant
}
