package instance

import (
	"cmp"
	"context"
	"strings"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// How often an instance that is not whole is looked at again: watches tell of nearly everything, but not that an order
// had no effect. It costs no API call.
const (
	eagerRecheck   = 500 * time.Millisecond
	eagerFor       = 30 * time.Second
	patientRecheck = 3 * time.Second
)

// startupReports spaces the status writes of a new instance. Each costs the API server a validation of the whole resource.
const startupReports = 3 * time.Second

// WithoutNodes says what an operator that may not read Nodes cannot do.
const WithoutNodes = "the operator does not read Nodes, so primaries do not leave cordoned nodes ahead of a drain, members on a lost node " +
	"count as gone only once their pods are, servers are not told their zone, and NodePort access announces the nodes' internal IPs"

// verdict is what a pass has to report.
type verdict struct {
	plan.Assessment
	message string
	stall   *plan.Stall
	// unfinished is true when the members are fine but the pass could not do all that the spec asks.
	unfinished bool
}

func (p *pass) firstStall() *plan.Stall {
	if len(p.stalls) == 0 {
		return nil
	}
	return &p.stalls[0]
}

func (p *pass) reportUnusable(ctx context.Context) error {
	p.postNothing()
	if p.phase == api.PhaseReady {
		p.phase = lifecycle.Next(p.phase, lifecycle.Broken)
	}
	wanted := p.subject.spec()
	return p.writeStatus(ctx, verdict{
		Assessment: plan.Assessment{Desired: wanted.MemberCount()}, message: p.waiting, stall: p.firstStall(),
	})
}

func (p *pass) report(ctx context.Context, assessed plan.Assessment, planned plan.Plan) error {
	v := verdict{
		Assessment: assessed, message: cmp.Or(p.waiting, planned.Progress, assessed.Message),
		stall: cmp.Or(planned.Stall, p.firstStall(), assessed.Stall), unfinished: p.waiting != "",
	}
	if v.message != p.message || assessed.Busy {
		p.message, p.messageSince = v.message, time.Now()
	}
	if p.stored.state.Formed && !p.paused() {
		v.stall = cmp.Or(v.stall, assessed.Stuck(v.message, time.Since(p.messageSince)))
	}
	if p.paused() {
		v.unfinished = spec.Digest(plan.Complete(p.subject.spec(), p.stored.state)) != spec.Digest(p.stored.state.Accepted)
	}
	if p.deleting() {
		p.phase, v.message = lifecycle.Next(p.phase, lifecycle.Deleted), "waiting for the instances that use it: "+strings.Join(p.related(), ", ")
	}
	if p.entering() {
		if p.phase = lifecycle.Shown(p.phase, true); assessed.Event == lifecycle.Whole {
			v.message = "creating the accounts of its users"
		}
	}
	if assessed.Event != lifecycle.Whole && assessed.Event != lifecycle.Halted || len(planned.Steps) > 0 {
		p.recheckIn(patientRecheck)
		if time.Since(p.changedAt) < eagerFor {
			p.recheckIn(eagerRecheck)
		}
	}
	// A write that failed may be the one that the spec asks for, so the next pass is the first that may say Ready.
	if len(p.errs) > 0 && p.phase == api.PhaseReady && (p.reported.Phase != p.phase || p.reported.ObservedGeneration != p.resource.GetGeneration()) {
		return nil
	}
	if wait := startupReports - time.Since(p.changedAt); wait > 0 && p.stillStarting(v) {
		p.recheckIn(wait)
		return nil
	}
	return p.writeStatus(ctx, v)
}

// stillStarting reports whether all that is new is how far the members of a new instance have come.
func (p *pass) stillStarting(v verdict) bool {
	return p.phase == api.PhaseInitializing && p.reported.Phase == p.phase && p.reported.ObservedGeneration == p.resource.GetGeneration() &&
		v.stall == nil && !meta.IsStatusConditionTrue(p.reported.Conditions, api.ConditionStalled)
}

// writeStatus writes the status if it has changed.
func (p *pass) writeStatus(ctx context.Context, v verdict) error {
	if v.stall != nil {
		v.message = v.stall.Message
	}
	if p.paused() {
		v.message = "paused; " + v.message
	}
	status := p.subject.status()
	status.Phase, status.ObservedGeneration, status.Message = p.phase, p.resource.GetGeneration(), v.message
	status.ReadyMembers, status.DesiredMembers = int32(v.Ready), int32(v.Desired) // The CRD bounds them.
	status.Members, status.Version, status.Binding = v.Members, cmp.Or(string(v.Version), status.Version), nil
	if p.phase != api.PhasePending {
		status.Binding = &api.Binding{Name: names.Connection(p.key.Name)}
	}

	reason, stallMessage := string(p.phase), ""
	if v.stall != nil {
		reason, stallMessage = v.stall.Reason, v.stall.Message
	}
	ready := p.phase == api.PhaseReady && v.stall == nil && !v.unfinished
	conditions := kube.Conditions{List: &status.Conditions, Generation: p.resource.GetGeneration()}
	conditions.Set(api.ConditionReady, ready, reason, v.message)
	conditions.Set(api.ConditionAvailable, v.Available && p.open(), string(p.phase), "")
	conditions.Set(api.ConditionReconciling, !ready && v.stall == nil && p.phase != api.PhaseStopped && !p.paused(), string(p.phase), "")
	conditions.Set(api.ConditionStalled, v.stall != nil, reason, stallMessage)
	if p.cluster.ReadsNodes {
		meta.RemoveStatusCondition(&status.Conditions, api.ConditionNodesVisible)
	} else {
		conditions.Set(api.ConditionNodesVisible, false, "NotPermitted", WithoutNodes)
	}
	status.Backup = plan.LatestBackups(status.Backup, p.cluster.Backups.OfInstance(p.key), p.resource.GetCreationTimestamp().Time)
	if !p.subject.withStatus(status, p) {
		return nil
	}
	if err := p.writer.SaveStatus(ctx, p.subject.kind(), p.resource); err != nil {
		return err
	}
	p.changedAt = time.Now()
	p.announce(p.reported, v)
	return nil
}

// announce tells of a new phase or a new stall.
func (p *pass) announce(before api.ValkeyStatus, v verdict) {
	if before.Phase != p.phase {
		p.log.Info(v.message, zap.String("phase", string(p.phase)))
		severity := corev1.EventTypeNormal
		if p.phase == api.PhaseDegraded {
			severity = corev1.EventTypeWarning
		}
		p.cluster.Events.Event(p.resource, severity, string(p.phase), v.message)
	}
	if was := meta.FindStatusCondition(before.Conditions, api.ConditionStalled); v.stall != nil && (was == nil || was.Reason != v.stall.Reason) {
		p.log.Warn(v.stall.Message, zap.String("stalled", v.stall.Reason))
		p.cluster.Events.Event(p.resource, corev1.EventTypeWarning, v.stall.Reason, v.stall.Message)
	}
}
