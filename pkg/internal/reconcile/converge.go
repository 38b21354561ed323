package reconcile

import (
	"context"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/plan"
)

// convergence is how far converge came.
type convergence struct {
	seen       observation
	desired    Desired
	accounts   admission
	assessed   plan.Assessment
	transition lifecycle.Transition[api.Phase]
	// planned holds the last repair too.
	planned plan.Plan
	result  Result
}

// converge accepts what it safely can of the spec, syncs the objects and the bundle with that, and then takes the next step
// of any roll or change of size. It fails only if the state cannot be stored, or what it has observed turns out to be stale.
func converge(ctx context.Context, env *Env, seen observation, observed Result, repairs *repairer) (convergence, error) {
	adopted := seen.objects
	seen, intended, err := acceptSpec(ctx, env, seen, repairs)
	var followed Result
	if err == nil {
		seen, followed, err = followSource(ctx, env, seen)
	}
	result := observed.And(intended)
	if err != nil {
		return convergence{seen: seen, result: result}, err
	}

	var applied Result
	var published publication
	accepted, desired := seen, seen.desired()
	seen, err = repairs.during(ctx, seen, func() {
		applied = syncObjects(ctx, env, accepted, desired, adopted)
		published = syncBundle(ctx, env, accepted)
	})
	seen.secrets, result = published.secrets, result.And(applied).And(published.result).And(followed)
	if err == nil && (repairs.outdated || published.changed) {
		// The rules of converge count on those of repair having seen the same members.
		seen, err = repairs.run(ctx, refresh(ctx, env, seen))
	}
	if err == nil && !placedAlike(accepted.objects.Pods, seen.objects.Pods) {
		err = kube.ErrStale // Members would count as current with a bundle that no longer fits their pods.
	}
	c := convergence{seen: seen, desired: desired, accounts: published.accounts, result: result}
	if err != nil {
		return c, err
	}
	c.result = c.result.And(checkAccess(env.Access, seen.snapshot, desired))
	return changeMembers(ctx, env, c, repairs)
}

// changeMembers assesses the instance with all that the syncs have met, and plans and takes the steps that its next phase allows.
func changeMembers(ctx context.Context, env *Env, c convergence, repairs *repairer) (convergence, error) {
	snapshot := *c.seen.snapshot
	snapshot.Stalls, snapshot.Awaited, snapshot.Changes = c.result.Stalls, c.result.Waiting, describeChanges(c.seen)
	c.assessed = repairs.assessed
	if repairs.changedState || len(snapshot.Stalls) > 0 || snapshot.Awaited != "" || len(snapshot.Changes) > 0 {
		c.assessed = plan.Assess(&snapshot)
	}
	c.result.Requeue(c.assessed.Recheck.Sub(snapshot.Now))
	snapshot.WholeSince = env.Cache.noteWholeness(c.assessed.Event, snapshot.Now)
	c.transition = lifecycle.Step(lifecycle.Facts{
		Reported: c.seen.phase, Formed: c.seen.formed(), Pending: c.seen.state.PendingEffects, Event: c.assessed.Event,
	})
	if c.seen.paused() {
		return c, nil
	}

	planned := plan.Converge(&snapshot, c.assessed, lifecycle.Allowed(c.transition.To), repairs.latest)
	if isForming(c.transition) {
		if !planned.State.Formed {
			c.transition = lifecycle.Transition[api.Phase]{From: c.seen.phase, To: c.seen.phase} // A restore has had to start over.
		}
		planned.State.PendingEffects = c.transition.Effects // They are stored in the write that sets Formed.
	}
	var err error
	c.seen, err = saveState(ctx, env, c.seen, planned.State)
	if err != nil {
		return c, err
	}
	steps := slices.DeleteFunc(slices.Clone(planned.Steps), func(step plan.Step) bool {
		return slices.Contains(repairs.failedShards, step.Member.Shard)
	})
	_, taken := takeSteps(ctx, env, c.seen, steps)
	taken.Requeue(planned.Recheck)
	c.planned, c.result = repairs.latest.Then(planned), c.result.And(taken)
	return c, nil
}

// noteWholeness returns when the instance last became whole, or zero if it is not.
func (c *Cache) noteWholeness(event lifecycle.Event, now time.Time) time.Time {
	if event != lifecycle.Whole {
		c.wholeSince = time.Time{}
	} else if c.wholeSince.IsZero() {
		c.wholeSince = now
	}
	return c.wholeSince
}
