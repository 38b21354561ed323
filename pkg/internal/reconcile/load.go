package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/internal/standby"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// load reads what is stored, and adopts what runs that the state lacks. inspecting is true if a Job reads a new source for
// a restore that is under way.
func load(ctx context.Context, env *Env, resource Resource) (seen observation, inspecting bool, result Result) {
	cache := env.Cache
	stored, err := env.Store.Load(ctx)
	seen = observation{resource: resource, saved: savedState{Record: stored.StateRecord, content: stored.State}}
	seen.secrets = secrets{internal: stored.Internal, config: stored.Config, bundle: cache.latestBundle(stored.Config, resource.Namespace)}
	if err != nil {
		return seen, false, Failed(err)
	}
	// However far the cache lags, the operator must not go back to granting leases to a primary that it has replaced.
	if version := stored.StateRecord.Version; version != 0 && version < cache.stateVersion {
		return seen, false, Failed(kube.ErrStale)
	}
	seen.objects = env.Workloads.Observe(ctx)
	// The Secret outlives its claims for a moment, or for good where it was copied without them.
	if slices.ContainsFunc(seen.objects.Claims, func(claim Claim) bool { return claim.Owner == Unowned && !claim.Terminating }) && resource.Spec.Persistent() {
		seen.retained = stored.Retained
	}
	stored.Retained = seen.retained
	cache.credentials = loadCredentials(resource, stored, seen.secrets.bundle, cache.credentials, env.NewPassword)
	seen.secrets.credentials = cache.credentials
	if stored.Internal.Checkpoint.Revision > cache.checkpoint.Revision {
		cache.checkpoint = stored.Internal.Checkpoint
	}
	switch {
	case stored.State != nil:
		seen.state = stored.State.From(cache.checkpoint)
	case cache.checkpoint.Revision != 0 && resource.HasFinalizer:
		found := find(env, seen)
		found.Checkpoint = cache.checkpoint
		seen.state = plan.Begin(resource.Spec, found)
	default:
		seen.state, seen.usable, result = begin(ctx, env, seen)
		seen.state = adopt(seen)
		seen.wanted, seen.specIsHeld = seen.state.Accepted, true
		return seen, false, result
	}
	seen.state, seen.usable = adopt(seen), true

	accepted := seen.state.Accepted
	// Where the operator names a mirror, the image that was pinned before there was an exporter may be out of reach.
	if resource.Spec.HasExporter() && !accepted.HasExporter() {
		seen.state.DefaultExporterImage = cmp.Or(env.DefaultExporterImage, seen.state.DefaultExporterImage)
	}
	seen.wanted = plan.Complete(resource.Spec, seen.state)
	if problem := validateChange(env, resource, seen.wanted, accepted); problem != "" {
		result.Stall(api.ReasonInvalidSpec, problem)
		seen.wanted, seen.specIsHeld = accepted, true
	}
	if plan.RestoreIsOutdated(seen.state, seen.wanted) && !seen.paused() {
		source, located := locateBackup(ctx, env.Restores, seen.wanted)
		inspecting, result = source.Inspecting, result.And(located)
		if source.Found {
			seen.state = plan.StartRestore(seen.state, seen.wanted, source.Restore, env.Now())
		} else {
			seen.wanted, seen.specIsHeld = accepted, true
		}
	}
	return seen, inspecting, result
}

// adopt returns the state with all that runs. What runs outranks what is stored, for the lifecycle's effects too.
func adopt(seen observation) state.State {
	s := withGrant(seen.state, seen.secrets.bundle.Granted)
	s.Changes, s.Renamed = staged.Latest(s.Changes, seen.secrets.bundle.Changes), renamedRevisions(seen)
	s = plan.Adopt(s, running(seen))
	s.Source = standby.Recover(s.Source, seen.secrets.bundle, seen.resource.Status.Source)
	switch {
	case !s.Formed:
	case seen.secrets.bundle.Restore != nil && len(s.PendingEffects) == 0:
		// The members still have no accounts for clients, so the state has lost track of the move into Ready.
		s.PendingEffects = lifecycle.Step(lifecycle.Facts{Reported: api.PhaseInitializing, Event: lifecycle.Whole}).Effects
	case seen.secrets.bundle.Restore == nil && seen.objects.ServicesOpen && seen.resource.HasFinalizer:
		// A state that was put back must not close Services that clients use.
		s.PendingEffects = nil
	}
	return s
}

// begin makes the state of an instance that has none, from the spec and from what exists.
func begin(ctx context.Context, env *Env, seen observation) (_ state.State, usable bool, result Result) {
	resource, wanted := seen.resource, seen.resource.Spec
	if finalizerIsCopied(seen) {
		// Nothing is stored until the cache shows it gone.
		result.Errs = []error{cmp.Or(dropCopiedFinalizer(ctx, env.Effects), kube.ErrStale)}
		return state.State{}, false, result
	}
	if problem := validate(env, resource, wanted, nil); problem != "" {
		result.Stall(api.ReasonInvalidSpec, problem)
		return state.State{}, false, result
	}
	found := find(env, seen)
	seen.state = plan.Begin(wanted, found)
	if found.Formed {
		return seen.state, true, result
	}
	lossIsAccepted := resource.AcceptDataLoss != ""
	if why := found.Mismatch(wanted, lossIsAccepted); why != "" {
		result.StallAndRetry(api.ReasonRetainedData, why)
		return seen.state, false, result
	}
	if seen.paused() {
		result.Await("nothing has been created")
		return seen.state, false, result
	}

	switch why := found.WhyNotRestore(); {
	case wanted.RestoreFrom == nil:
	case why != "":
		seen.state.RestoreSkipped = why
		tell(env, plan.Step{Reason: api.EventRestoreSkipped, Warning: true, Why: why})
	default:
		var source Source
		source, result = locateBackup(ctx, env.Restores, seen.state.Accepted)
		if !source.Found {
			return seen.state, false, result
		}
		seen.state = plan.StartRestore(seen.state, seen.state.Accepted, source.Restore, env.Now())
	}
	result = result.And(checkPrerequisites(ctx, env, seen))
	return seen.state, len(result.Stalls)+len(result.Errs) == 0 && result.Waiting == "", result
}

// checkPrerequisites runs before anything is made, so that a missing Secret or a name conflict leaves nothing half built.
func checkPrerequisites(ctx context.Context, env *Env, seen observation) Result {
	_, result := findShared(env.Sharing, seen)
	if settings := seen.resource.Spec.TLS; settings != nil && settings.SecretName != "" {
		_, read := env.Certificates.Read(ctx, settings)
		result = result.And(read)
	}
	seen.snapshot = takeSnapshot(env, seen, env.Now())
	result.Fail(env.Workloads.CheckNames(ctx, seen.desired())...)
	return result
}

// finalizerIsCopied reports whether the resource came with the finalizer, as one made from `kubectl get -o yaml` does.
// Believed, it would pass for formed: the restore would be skipped, and the instance would open empty.
func finalizerIsCopied(seen observation) bool {
	untouched := seen.resource.Status.Phase == "" && seen.secrets.internal.Version == 0 && seen.secrets.config.Version == 0
	return seen.resource.HasFinalizer && untouched && len(seen.objects.Sets) == 0
}

// locateBackup finds the source of a restore, and counts it as found only if the spec can take its contents.
func locateBackup(ctx context.Context, restores Restores, wanted spec.Spec) (Source, Result) {
	source, result := restores.Locate(ctx, wanted)
	if !source.Found {
		return source, result
	}
	if source.Restore.Converted {
		source.Contents = plan.Spread(wanted, source.Contents)
	}
	if problem := plan.Unrestorable(wanted, source.Contents); problem != "" {
		source.Found = false
		return source, result.And(CannotRestore("%s cannot be restored: %s", spec.URL(source.Restore.From), problem))
	}
	source.Restore.Shards = int(source.Contents.Shards)
	return source, result
}

// CannotRestore is the result for a source that is of no use. It also waits, which keeps an earlier attempt, from another
// source, from making the instance Ready.
func CannotRestore(format string, args ...any) Result {
	result := Result{Waiting: fmt.Sprintf(format, args...)}
	result.StallAndRetry(api.ReasonRestoreFailed, result.Waiting)
	return result
}

// validate says what is wrong with a spec, or "". previous is nil for an instance without a state.
func validate(env *Env, resource Resource, wanted spec.Spec, previous *spec.Spec) string {
	in := render.Instance{Namespace: resource.Namespace, Name: resource.Name, Spec: wanted, AgentImage: env.AgentImage}
	errs := append(wanted.Validate(previous), in.ValidatePods()...)
	if previous != nil {
		errs = append(errs, wanted.ValidateSize(*previous)...)
	} else if !resource.HasFinalizer {
		errs = append(errs, wanted.ValidateSize(spec.Spec{})...)
	}
	if len(errs) == 0 {
		return ""
	}
	return errs.ToAggregate().Error()
}

// validation is the last answer of validate, which renders pods and so is too slow for every reconcile.
type validation struct {
	specs   *[2]spec.Spec
	problem string
}

func validateChange(env *Env, resource Resource, wanted, accepted spec.Spec) string {
	c, specs := env.Cache, &[2]spec.Spec{wanted, accepted}
	if !reflect.DeepEqual(specs, c.validation.specs) {
		c.validation = validation{specs, validate(env, resource, wanted, &accepted)}
	}
	return c.validation.problem
}
