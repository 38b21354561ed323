package reconcile

import (
	"context"
	"slices"

	"go.uber.org/zap"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// This file executes the lifecycle's effects. No other may change the finalizer or open a Service.

// executor carries out the effects of one transition.
type executor struct {
	effects  Effects
	resource Resource
	desired  Desired
	// accountsExist is true when every valid user has its account in the published bundle.
	accountsExist bool
}

// run carries out effects in order. It returns the first that failed or has to wait, and those after it.
func (e executor) run(ctx context.Context, effects []lifecycle.Effect) (left []lifecycle.Effect, result Result) {
	for i, effect := range effects {
		done, one := e.runOne(ctx, effect)
		result = result.And(one)
		if !done {
			return effects[i:], result
		}
	}
	return nil, result
}

func (e executor) runOne(ctx context.Context, effect lifecycle.Effect) (done bool, result Result) {
	switch effect {
	case lifecycle.AddFinalizer:
		if e.resource.HasFinalizer || e.resource.Deleting {
			return true, result
		}
		err := e.effects.SetFinalizer(ctx, true)
		return err == nil, Failed(err)
	case lifecycle.CreateUsers:
		return e.accountsExist, result // syncBundle admits them, from the moment that the finalizer is on.
	case lifecycle.OpenServices:
		result = e.effects.OpenServices(ctx, e.desired)
		return len(result.Errs) == 0, result
	case lifecycle.CloseServices:
		// Nothing waits for this, or a deletion could hang. The garbage collector removes the Services in any case.
		return true, e.effects.CloseServices(ctx, e.desired)
	case lifecycle.ReleaseUsers:
		// The user controller releases them once it sees the deletion.
		return !slices.ContainsFunc(e.resource.Users, func(user *api.ValkeyUser) bool { return kube.HasFinalizer(user) }), result
	case lifecycle.RemoveFinalizer:
		err := e.effects.SetFinalizer(ctx, false)
		return err == nil, Failed(err)
	}
	return true, result // It is from a later release, which can repeat it.
}

// driftRepairs returns the effects that make true what a phase's row of the table by state says, unless the transition
// has them anyway.
func driftRepairs(phase api.Phase, due []lifecycle.Effect) []lifecycle.Effect {
	var effects []lifecycle.Effect
	allows := lifecycle.Allowed(phase)
	switch allows.Exposure {
	case lifecycle.RouteToHealthy:
		effects = append(effects, lifecycle.OpenServices)
	case lifecycle.RouteNowhere:
		effects = append(effects, lifecycle.CloseServices)
	case lifecycle.NoServices:
	}
	if allows.Finalizer == lifecycle.FinalizerAdded {
		effects = slices.Insert(effects, 0, lifecycle.AddFinalizer)
	}
	return slices.DeleteFunc(effects, func(effect lifecycle.Effect) bool { return slices.Contains(due, effect) })
}

// isForming reports whether a transition is a new instance's move into Ready.
func isForming(t lifecycle.Transition[api.Phase]) bool {
	return t.From == api.PhaseInitializing && t.To == api.PhaseReady
}

// treatmentOfUsers returns what may happen to accounts now. A new instance admits none before its finalizer is on.
func treatmentOfUsers(seen observation) lifecycle.Users {
	if slices.Contains(seen.state.PendingEffects, lifecycle.AddFinalizer) && !seen.resource.HasFinalizer {
		return lifecycle.UsersKept
	}
	return lifecycle.Allowed(seen.phase).Users
}

// arrival is where the lifecycle stands after a reconcile's effects.
type arrival struct {
	seen   observation
	phase  api.Phase
	result Result
}

// transit carries out the transition's effects, stores how far it came, and repairs drift in the phase that it reached.
func transit(ctx context.Context, env *Env, c convergence, repairs *repairer) arrival {
	seen, t := c.seen, c.transition
	if seen.paused() {
		if isForming(t) {
			return arrival{seen: seen, phase: t.From}
		}
		return arrival{seen: seen, phase: t.To}
	}
	// Users get their accounts only behind the finalizer, which someone may have removed since it was added.
	if isForming(t) && !seen.resource.HasFinalizer && !slices.Contains(t.Effects, lifecycle.AddFinalizer) {
		t.Effects = slices.Concat([]lifecycle.Effect{lifecycle.AddFinalizer}, t.Effects)
	}
	e := executor{env.Effects, seen.resource, c.desired, accountsExist(seen, c.accounts)}
	left, result := e.run(ctx, t.Effects)
	phase, done := t.To, t.Effects[:len(t.Effects)-len(left)]
	var err error
	if isForming(t) {
		next := seen.state
		next.PendingEffects = left
		seen, err = saveState(ctx, env, seen, next)
		result.Fail(err)
	}
	if len(left) > 0 {
		phase = t.From
	} else if isForming(t) {
		phase = lifecycle.Next(phase, c.assessed.Event) // A member may have failed while the effects waited.
	}
	// Services that are half open are not closed again.
	if len(left) == 0 || left[0] != lifecycle.OpenServices {
		for _, effect := range driftRepairs(phase, done) {
			_, repaired := e.runOne(ctx, effect)
			result = result.And(repaired)
		}
	}

	var scheduled Result
	seen, scheduled = syncSchedule(ctx, env, seen, c.desired, c.assessed.Available && routes(phase) && seen.state.SourceAllows().Clients != protocol.Closed)
	result = result.And(scheduled)
	// A client that sees Ready must be able to connect.
	if phase == api.PhaseReady && seen.resource.Status.Phase != api.PhaseReady && !seen.resource.Deleting {
		members, desired := seen.snapshot.Members(), c.desired
		seen, err = repairs.during(ctx, seen, func() { env.Effects.AwaitRoutes(ctx, desired, members) })
		result.Fail(err)
	}
	return arrival{seen, phase, result}
}

// routes reports whether the client Services are open in a phase.
func routes(phase api.Phase) bool {
	return lifecycle.Allowed(phase).Exposure == lifecycle.RouteToHealthy
}

// accountsExist reports whether clients could log in. During a restore the bundle has no account for them.
func accountsExist(seen observation, admitted admission) bool {
	if admitted.awaited != "" || seen.secrets.bundle.Restore != nil {
		return false
	}
	if len(seen.resource.Users) == 0 {
		return true
	}
	published := accountsOf(seen.secrets.bundle)
	for _, account := range admitted.accounts {
		if published[account.Name].Owner != account.Owner {
			return false
		}
	}
	return true
}

// finalize carries out the move into Deleting. It creates nothing, needs no member and stores no progress, since each of its
// effects can be observed. So it ends whatever else is already gone.
func finalize(ctx context.Context, env *Env, resource Resource) Result {
	env.Agents.Connect(nil, nil)
	if !resource.HasFinalizer {
		return Result{}
	}
	deleteOrphans(ctx, env, resource)
	t := lifecycle.Step(lifecycle.Facts{Reported: resource.Status.Phase, Formed: true, Event: lifecycle.Deleted})
	e := executor{effects: env.Effects, resource: resource, desired: Desired{Spec: resource.Spec}}
	left, result := e.run(ctx, t.Effects)
	if len(left) > 0 && left[0] == lifecycle.RemoveFinalizer {
		return result
	}
	if err := result.Err(); err != nil {
		env.Log.Debug("leaving the Services to the garbage collector", zap.Error(err))
	}
	if len(left) == 0 {
		return Result{}
	}
	return writeStatus(ctx, env, resource, verdict{phase: t.To, message: "releasing its users"})
}

// dropCopiedFinalizer repairs drift in Pending, where an instance has no finalizer.
func dropCopiedFinalizer(ctx context.Context, effects Effects) error {
	return effects.SetFinalizer(ctx, false)
}
