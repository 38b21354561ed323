package instance

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// pass is one look at one instance.
type pass struct {
	*Controller
	*memory
	subject subject
	// resource and reported are the subject's object and the status that it had.
	resource kube.Object
	reported api.ValkeyStatus
	key      cache.ObjectName
	owner    metav1.OwnerReference
	log      *zap.Logger

	stored   stored
	pods     map[string]*corev1.Pod
	answers  map[string]agents.Answer
	users    userAccounts
	shared   sharing
	snapshot *plan.Snapshot
	phase    api.Phase

	// inspecting is true when a Job reads the source of a restore.
	inspecting bool

	stalls []plan.Stall
	// waiting is a passing obstacle that needs no one.
	waiting string
	// errs are failures that do not stop the rest of the pass.
	errs    []error
	recheck time.Duration
}

func newPass(c *Controller, mem *memory, key cache.ObjectName, s subject) *pass {
	return &pass{
		Controller: c, memory: mem, subject: s, resource: s.object(), reported: s.status(), key: key,
		owner: s.owner(), log: c.log.WithLazy(zap.Stringer("resource", key)),
	}
}

// run observes, settles what the instance should be, makes the objects for that, and then plans and acts on the members.
func (p *pass) run(ctx context.Context) error {
	// Shared Sentinels go on serving for as long as their deletion waits.
	if p.deleting() && len(p.sharers()) == 0 {
		return p.finalize(ctx)
	}
	wanted, usable, err := p.load(ctx)
	if err != nil {
		return err
	}
	formed := kube.HasFinalizer(p.resource) || usable && p.stored.state.Formed
	p.phase = lifecycle.Resume(p.reported.Phase, formed)
	if !usable {
		return p.reportUnusable(ctx)
	}
	p.phase = lifecycle.Next(p.phase, lifecycle.Usable)

	p.findShared()
	// The Job first: once it has succeeded, any later report shows what it loaded.
	restoreJob := p.observeRestoreJob(ctx)
	p.observe(ctx)
	if !p.paused() {
		if err := p.intend(ctx, wanted); err != nil {
			if kube.IsRefused(err) && formed {
				p.publish(ctx) // A deleted user loses its account all the same.
			}
			return p.giveUp(ctx, err)
		}
		p.makeMemberObjects(ctx)
	}
	p.publish(ctx)

	p.checkAccess()
	p.snapshot.Stalls, p.snapshot.Awaited, p.snapshot.RestoreJob = p.stalls, p.waiting, restoreJob
	assessed := plan.Assess(p.snapshot)
	p.phase = lifecycle.Next(p.phase, assessed.Event)
	p.noteWholeness(assessed)
	var planned plan.Plan
	if !p.paused() {
		planned = plan.Decide(p.snapshot, assessed, lifecycle.Allowed(p.phase))
		if err := p.act(ctx, planned); err != nil {
			return p.giveUp(ctx, err)
		}
		p.keepLifecycle(ctx)
		p.fail(p.keepSchedule(ctx, assessed.Available && p.open()))
	}
	p.post()
	return errors.Join(append(p.errs, p.report(ctx, assessed, planned))...)
}

// giveUp ends a pass that could not store its state. If that needs a person, such as for a quota, the status says so.
func (p *pass) giveUp(ctx context.Context, err error) error {
	if !kube.IsRefused(err) {
		return err
	}
	p.fail(err)
	return p.reportUnusable(ctx)
}

func (p *pass) deleting() bool { return p.resource.GetDeletionTimestamp() != nil }

func (p *pass) paused() bool { return p.subject.spec().Paused }

// instance is what objects are rendered from: the accepted spec, which may be behind the resource's.
func (p *pass) instance() render.Instance { return p.instanceOf(p.stored.state.Accepted) }

func (p *pass) instanceOf(s spec.Spec) render.Instance {
	return render.Instance{
		Namespace: p.key.Namespace, Name: p.key.Name, Owner: p.owner, Spec: s,
		AgentImage: p.options.AgentImage, Restoring: p.stored.state.Restore != nil,
	}
}

// intend takes in as much of the spec as is safe.
func (p *pass) intend(ctx context.Context, wanted spec.Spec) error {
	trial, err := p.trySettings(ctx, wanted)
	if err != nil {
		// The status must not pass the new spec off as applied.
		p.errs, p.waiting = append(p.errs, err), "asking a member about the new settings"
	}
	before := p.stored.state.Accepted
	if wanted.SharedSentinels() != before.SharedSentinels() && !p.mayMoveToShared(wanted) {
		wanted.Arch, wanted.Sentinel = before.Arch, before.Sentinel
	}
	if err := p.leaveIssuer(ctx, before.TLS, wanted.TLS); err != nil {
		return err
	}
	next, stalls := plan.Intend(p.snapshot, wanted, trial)
	p.stalls = append(p.stalls, stalls...)
	if p.snapshot.HoldsVoters(wanted) {
		p.await("the change to arch or sentinel waits until every pod answers, or is known to have stopped")
	}
	if err := p.saveState(ctx, next); err != nil {
		return err
	}
	if next.Accepted.SharedSentinels() != before.SharedSentinels() {
		return kube.ErrStale // The pass has observed other Sentinels than it now needs.
	}
	p.snapshot = p.assemble()
	return nil
}

// keepLifecycle does what the phase calls for, in the order that entering Ready needs: the finalizer, then the users,
// which wait for it, then the client Services.
func (p *pass) keepLifecycle(ctx context.Context) {
	allows := lifecycle.Allowed(p.phase)
	if allows.Finalizer == lifecycle.FinalizerAdded && !p.deleting() {
		p.fail(p.writer.SetFinalizer(ctx, p.subject.kind(), p.resource, true))
	}
	open := p.open()
	for _, service := range p.instance().ClientServices(open) {
		p.fail(p.applyClientService(ctx, service))
	}
	if open && p.phase == api.PhaseReady && p.reported.Phase != api.PhaseReady {
		p.awaitRoutes(ctx)
	}
}

// entering reports whether a new instance has been whole but still has to take its finalizer or its first users, or to end its
// restore.
func (p *pass) entering() bool {
	unfinished := p.reported.Phase == api.PhaseInitializing && (!kube.HasFinalizer(p.resource) || p.users.awaited != "")
	return lifecycle.Shown(p.phase, true) != p.phase && (unfinished || p.stored.bundle.Restore != nil)
}

// open reports whether the client Services may route.
func (p *pass) open() bool {
	return lifecycle.Allowed(lifecycle.Shown(p.phase, p.entering())).Exposure == lifecycle.RouteToHealthy
}

func (p *pass) noteWholeness(assessed plan.Assessment) {
	if assessed.Event != lifecycle.Whole {
		p.wholeSince = time.Time{}
	} else if p.wholeSince.IsZero() {
		p.wholeSince = p.snapshot.Now
	}
	p.snapshot.WholeSince = p.wholeSince
}

// fail sorts an error into what needs a person, what will pass, and what is worth another try.
func (p *pass) fail(err error) {
	taken, isTaken := errors.AsType[*kube.TakenError](err)
	certificate, isCertificate := errors.AsType[*certificateError](err)
	switch {
	case err == nil:
	case errors.Is(err, errOutOfTime):
		p.await(err.Error())
		p.recheckIn(time.Millisecond)
	case isCertificate:
		p.failCertificate(certificate)
	case isTaken && taken.Leaving:
		p.await(taken.Error())
	case isTaken:
		p.stall(api.ReasonNameConflict, err)
	case kube.IsRefused(err):
		p.stall(api.ReasonRefused, err)
	default:
		p.errs = append(p.errs, err)
	}
}

// await notes the first passing obstacle.
func (p *pass) await(what string) { p.waiting = cmp.Or(p.waiting, what) }

// stall notes an obstacle outside the instance. No watch tells when it has gone, so it is looked at again in a while.
func (p *pass) stall(reason string, err error) {
	p.stalls = append(p.stalls, plan.Stall{Reason: reason, Message: err.Error()})
	p.recheckIn(kube.RefusalMemory / 2)
}

func (p *pass) recheckIn(wait time.Duration) {
	if wait > 0 && (p.recheck == 0 || wait < p.recheck) {
		p.recheck = wait
	}
}

// finalize withdraws the Services and lets the instance go once its users have. It creates nothing and needs no member,
// so it ends whatever else is already gone.
func (p *pass) finalize(ctx context.Context) error {
	p.phase = lifecycle.Next(lifecycle.Resume(p.reported.Phase, true), lifecycle.Deleted)
	p.links.Close()
	if !kube.HasFinalizer(p.resource) {
		return nil
	}
	allows := lifecycle.Allowed(p.phase)
	if err := p.closeServices(ctx, allows.Exposure == lifecycle.RouteToHealthy); err != nil {
		p.log.Debug("leaving the Services to the garbage collector", zap.Error(err))
	}
	if slices.ContainsFunc(p.declaredUsers(), func(user *api.ValkeyUser) bool { return kube.HasFinalizer(user) }) {
		return p.writeStatus(ctx, verdict{message: "releasing its users"})
	}
	return p.writer.SetFinalizer(ctx, p.subject.kind(), p.resource, allows.Finalizer != lifecycle.FinalizerReleased)
}
