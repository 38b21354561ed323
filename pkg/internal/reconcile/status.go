package reconcile

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
)

// How often an instance that is not whole is reconciled: watches tell of nearly everything, but not that an order had no
// effect. It costs no API call.
const (
	eagerRequeue   = 500 * time.Millisecond
	eagerFor       = 30 * time.Second
	patientRequeue = 3 * time.Second
)

// startupReports spaces the status writes of a new instance. Each costs the API server a validation of the whole resource.
const startupReports = 3 * time.Second

// WithoutNodes says what an operator that may not read Nodes cannot do.
const WithoutNodes = "the operator does not read Nodes, so primaries do not leave cordoned nodes ahead of a drain, members on a lost node " +
	"count as gone only once their pods are, servers are not told their zone, and NodePort access announces the nodes' internal IPs"

// outcome is all that a reconcile found and did.
type outcome struct {
	phase    api.Phase
	assessed plan.Assessment
	planned  plan.Plan
	result   Result
	source   sourceVerdict
}

func (o outcome) message() string {
	return cmp.Or(o.result.Waiting, o.planned.Progress, o.assessed.Message)
}

// verdict is what the status is to say.
type verdict struct {
	phase    api.Phase
	assessed plan.Assessment
	message  string
	stall    *plan.Stall
	// unfinished is true when the members are fine but the reconcile could not do all that the spec asks.
	unfinished bool
	// restoreSkipped says why spec.restoreFrom is ignored, or is empty.
	restoreSkipped string
	source         *api.SourceStatus
	changes        []api.ChangeStatus
	granted        *api.AutoscalingStatus
}

func firstStall(result Result) *plan.Stall {
	if len(result.Stalls) == 0 {
		return nil
	}
	return &result.Stalls[0]
}

// reportUnusable says why there is nothing to work on. A failure that is worth another try is not reported.
func reportUnusable(ctx context.Context, env *Env, seen observation, result Result) Result {
	if !seen.usable && len(result.Errs) > 0 {
		return result
	}
	postUnusable(env, seen)
	v := verdict{phase: seen.phase, message: result.Waiting, stall: firstStall(result), source: seen.resource.Status.Source}
	v.changes, v.granted, v.assessed.Scale = seen.resource.Status.Changes, seen.resource.Status.Autoscaling, int(seen.resource.Status.Scale)
	v.assessed.Desired, v.restoreSkipped = seen.resource.Spec.MemberCount(), seen.state.RestoreSkipped
	if v.phase == api.PhaseReady {
		v.phase = lifecycle.Next(v.phase, lifecycle.Broken)
	}
	result.Errs = nil
	return result.And(writeStatus(ctx, env, seen.resource, v))
}

// report writes the status if that is due, and returns the reconcile's result.
func report(ctx context.Context, env *Env, seen observation, o outcome) Result {
	cache, now, result := env.Cache, env.Now(), o.result
	o.assessed = cache.overDip(o, seen.resource.Status, now)
	o.assessed.Busy = o.assessed.Busy || o.source.isBusy
	if message := o.message(); message != cache.message || o.assessed.Busy {
		cache.message, cache.messageSince = message, now
	}
	v := judge(seen, o, now.Sub(cache.messageSince))

	sinceStatus := now.Sub(cache.statusChangedAt)
	atRest := o.assessed.Event == lifecycle.Whole || o.assessed.Event == lifecycle.Halted
	if !atRest || result.acted || o.source.isDue {
		result.Requeue(patientRequeue)
		if sinceStatus < eagerFor {
			result.Requeue(eagerRequeue)
		}
	}
	reported := seen.resource.Status
	samePhaseAndSpec := reported.Phase == v.phase && reported.ObservedGeneration == seen.resource.Generation
	// A write that failed may be the one that the spec asks for, so the next reconcile is the first that may say Ready.
	if len(result.Errs) > 0 && v.phase == api.PhaseReady && !samePhaseAndSpec {
		return result
	}
	anyStall := v.stall != nil || meta.IsStatusConditionTrue(reported.Conditions, api.ConditionStalled)
	onlyProgress := v.phase == api.PhaseInitializing && samePhaseAndSpec && !anyStall
	if onlyProgress && sinceStatus < startupReports {
		result.Requeue(startupReports - sinceStatus)
		return result
	}
	return result.And(writeStatus(ctx, env, seen.resource, v))
}

// longestDip is how long a handover or a new bundle may take to reach every member and the Services.
const longestDip = 5 * time.Second

// overDip keeps the reported members through the moment of a healthy change at which each is between two states, and so none
// counts as ready.
func (c *Cache) overDip(o outcome, reported Status, now time.Time) plan.Assessment {
	a := o.assessed
	if a.Ready > 0 || a.Desired < 2 || o.phase != api.PhaseUpdating {
		c.dipSince = time.Time{}
		return a
	}
	c.dipSince = cmp.Or(c.dipSince, now)
	if now.Sub(c.dipSince) < longestDip && reported.ReadyMembers > 0 {
		a.Ready, a.Members = min(int(reported.ReadyMembers), a.Desired), reported.Members
		a.Message = cmp.Or(a.Change, "finishing the change")
	}
	return a
}

// judge picks the most urgent message and stall. unchanged is how long the message has been the same.
func judge(seen observation, o outcome, unchanged time.Duration) verdict {
	v := verdict{
		phase: o.phase, assessed: o.assessed, message: o.message(), unfinished: o.result.Waiting != "", restoreSkipped: seen.state.RestoreSkipped,
		stall: cmp.Or(o.planned.Stall, firstStall(o.result), o.assessed.Stall), source: o.source.status,
	}
	v.unfinished = v.unfinished || o.source.isDue
	v.changes, v.granted = statusOfChanges(describeChanges(seen)), seen.state.Granted.Status()
	if seen.resource.Spec.Stopped && !seen.state.Accepted.Stopped && seen.state.Changes.Has(staged.Storage) {
		v.message += "; the stop follows the change of storage"
	}
	if seen.paused() {
		wanted := plan.Complete(seen.resource.Spec, seen.state)
		v.unfinished = !sameWhenStored(&wanted, new(seen.state.Accepted))
	} else if seen.state.Formed {
		v.stall = cmp.Or(v.stall, o.assessed.Stuck(v.message, unchanged))
	}
	switch {
	case seen.resource.Deleting:
		v.phase = lifecycle.Next(v.phase, lifecycle.Deleted)
		v.message = "waiting for the instances that use it: " + strings.Join(seen.resource.sharerNames(), ", ")
	case v.phase == api.PhaseInitializing && o.assessed.Event == lifecycle.Whole:
		v.message = "creating the accounts of its users"
		v.stall = cmp.Or(v.stall, plan.Assessment{Event: lifecycle.Changing}.Stuck(v.message, unchanged))
	}
	return v
}

// statusOf returns the status that a verdict calls for.
func statusOf(resource Resource, v verdict, now time.Time) Status {
	reason, stallMessage, message := string(v.phase), "", v.message
	if v.stall != nil {
		reason, stallMessage, message = v.stall.Reason, v.stall.Message, v.stall.Message
	}
	if v.stall == nil && v.source != nil && sourceRemarks[v.source.State] != "" {
		message += "; " + sourceRemarks[v.source.State]
	}
	if v.restoreSkipped != "" {
		message += "; " + v.restoreSkipped
	}
	if resource.Spec.Paused {
		message = "paused; " + message
	}
	status := resource.Status
	status.Phase, status.ObservedGeneration, status.Message, status.Source = v.phase, resource.Generation, message, v.source
	status.ReadyMembers, status.DesiredMembers = int32(v.assessed.Ready), int32(v.assessed.Desired) // The CRD bounds them.

	status.Conditions = slices.Clone(status.Conditions)
	set := func(kind string, holds bool, reason, message string) {
		condition := metav1.Condition{
			Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: message,
			ObservedGeneration: resource.Generation, LastTransitionTime: metav1.NewTime(now),
		}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	ready := v.phase == api.PhaseReady && v.stall == nil && !v.unfinished
	idle := v.stall != nil || v.phase == api.PhaseStopped || resource.Spec.Paused
	readyReason := reason
	if v.phase == api.PhaseUpdating && v.stall == nil && !v.unfinished && !v.assessed.Due.IsZero() {
		readyReason = api.ReasonScheduled
	}
	set(api.ConditionReady, ready, readyReason, message)
	set(api.ConditionAvailable, v.assessed.Available && routes(v.phase) && takesWrites(v.source), string(v.phase), "")
	set(api.ConditionReconciling, !ready && !idle, string(v.phase), "")
	set(api.ConditionStalled, v.stall != nil, reason, stallMessage)
	if resource.NodesHidden {
		set(api.ConditionNodesVisible, false, "NotPermitted", WithoutNodes)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, api.ConditionNodesVisible)
	}
	if v.restoreSkipped != "" {
		set(api.ConditionRestoreSkipped, true, api.EventRestoreSkipped, v.restoreSkipped)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, api.ConditionRestoreSkipped)
	}

	if resource.Spec.SentinelsOnly {
		status.Instances = resource.sharerNames()
		return status
	}
	status.Members, status.Version, status.Binding = v.assessed.Members, cmp.Or(string(v.assessed.Version), status.Version), nil
	if v.phase != api.PhasePending {
		status.Binding = &api.Binding{Name: names.Connection(resource.Name)}
	}
	status.Changes, status.Autoscaling, status.HeldUntil = v.changes, v.granted, nil
	if !v.assessed.HeldUntil.IsZero() {
		status.HeldUntil = new(metav1.NewTime(v.assessed.HeldUntil))
	}
	status.Scale, status.Selector = int32(v.assessed.Scale), scaleSelector(resource) // The CRD bounds it.
	status.Backup = plan.LatestBackups(status.Backup, resource.Backups, resource.Created)
	return status
}

// scaleSelector picks one pod for each of what spec.scale counts, since an autoscaler multiplies by the number of pods.
func scaleSelector(resource Resource) string {
	role := api.RoleReplica
	if resource.Spec.IsCluster() {
		role = api.RolePrimary
	}
	return api.LabelInstance + "=" + resource.Name + "," + api.LabelRole + "=" + string(role)
}

// writeStatus writes the status if it has changed, and tells of a new phase or a new stall.
func writeStatus(ctx context.Context, env *Env, resource Resource, v verdict) Result {
	before, status := resource.Status, statusOf(resource, v, env.Now())
	// The first comparison is the quick one. The second takes an empty list for a missing one.
	if reflect.DeepEqual(&before, &status) || equality.Semantic.DeepEqual(&before, &status) {
		return Result{}
	}
	if err := env.Reporter.WriteStatus(ctx, status); err != nil {
		return Result{Errs: []error{err}}
	}
	env.Cache.statusChangedAt = env.Now()
	if before.Phase != v.phase {
		env.Log.Info(status.Message, zap.String("phase", string(v.phase)))
		env.Reporter.Event(plan.Step{Reason: string(v.phase), Why: status.Message, Warning: v.phase == api.PhaseDegraded})
	}
	was := meta.FindStatusCondition(before.Conditions, api.ConditionStalled)
	if v.stall != nil && (was == nil || was.Reason != v.stall.Reason) {
		env.Log.Warn(v.stall.Message, zap.String("stalled", v.stall.Reason))
		env.Reporter.Event(plan.Step{Reason: v.stall.Reason, Why: v.stall.Message, Warning: true})
	}
	return Result{}
}
