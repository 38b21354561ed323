package reconcile

import (
	"context"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan"
)

// syncSchedule makes the backup that is due, and deletes those beyond spec.backup.keep.
func syncSchedule(ctx context.Context, env *Env, seen observation, desired Desired, serving bool) (_ observation, result Result) {
	schedule, _ := desired.Spec.Schedule() // A spec with errors is never accepted.
	if !seen.state.Formed || schedule == nil && seen.state.ScheduledAt.IsZero() {
		return seen, result
	}
	now := env.Now()
	planned := plan.Schedule(plan.Timetable{
		Now: now.UTC(), Schedule: schedule, Since: seen.state.ScheduledAt, Keep: desired.Spec.Keep(), Serving: serving, Backups: env.Backups.List(),
	})
	if !planned.Next.IsZero() {
		result.Requeue(max(planned.Next.Sub(now), time.Millisecond))
	}
	if !planned.Due.IsZero() {
		if err := env.Backups.Create(ctx, desired, planned.Due); err != nil {
			return seen, result.And(Failed(err))
		}
	}
	for _, name := range planned.Prune {
		result.Fail(env.Backups.Delete(ctx, name))
	}
	next := seen.state
	next.ScheduledAt = planned.Since
	seen, err := saveState(ctx, env, seen, next)
	return seen, result.And(Failed(err))
}
