package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Plan is what to do about a snapshot.
type Plan struct {
	// State must be stored before any step is taken.
	State state.State
	// Steps of one shard are taken in order, and end at the first that fails. Shards go side by side.
	Steps []Step
	// Stall is what a person has to decide, if anything.
	Stall *Stall
	// Progress says what is being done or waited for, when that says more than the members' health.
	Progress string
	// Recheck is when time alone may change the plan, or zero.
	Recheck time.Duration

	started started
}

// started is what a plan sets going that its snapshot cannot show yet. Converge takes it over from Repair.
type started struct {
	// disrupted holds the shards that have had their one disruptive step.
	disrupted map[int]bool
	// electing is true once a step starts an election. A cluster's voters vote once an epoch, so two would collide.
	electing bool
	// exporting is true once a step starts a slot move.
	exporting bool
	// restoring is true while a restore keeps every other rule from running.
	restoring bool
}

// Then returns the two plans as one, for the status. The earlier plan's stall and progress are the more urgent.
func (p Plan) Then(next Plan) Plan {
	next.Steps = slices.Concat(p.Steps, next.Steps)
	next.Stall, next.Progress = cmp.Or(p.Stall, next.Stall), cmp.Or(p.Progress, next.Progress)
	if next.Recheck == 0 || p.Recheck != 0 && p.Recheck < next.Recheck {
		next.Recheck = p.Recheck
	}
	return next
}

// Step is one thing to do.
type Step struct {
	Member Member
	Action Action
	// Why is the log line, the Event and the status message.
	Why string
	// Reason is that of the Event. Routine steps have none, and make none.
	Reason  string
	Warning bool
	// Annotations go on the Event. They are for programs, which must not parse Why.
	Annotations map[string]string
}

// Action is one of the types below.
type Action interface{ isAction() }

type (
	// Order is sent to the member's agent.
	Order struct {
		protocol.Order
		// OutlastVouch means that no lease which the operator granted to another member may still run.
		OutlastVouch bool
	}
	// Label sets the pod's role label, or removes it.
	Label struct{ Role api.Role }
	// DeletePod lets the StatefulSet make the pod anew.
	DeletePod struct {
		// Force does not wait for a kubelet that will never answer.
		Force bool
		// Grace is the least time that the pod is to have to shut down.
		Grace time.Duration
		// Relying are the members that must still be there, untouched, for this to be safe.
		Relying []Member
	}
	// DeleteClaim gives up the member's volume.
	DeleteClaim struct{}
	// Resize changes the pod's CPU and memory in place.
	Resize struct {
		Resources corev1.ResourceRequirements
		Stamp     spec.Stamp
	}
	// ClearPromote removes the pod's request for the primary role.
	ClearPromote struct{}
	// ClearAcceptDataLoss removes that annotation from the instance.
	ClearAcceptDataLoss struct{}
	// StartRestoreJob has the loaders sent their snapshots.
	StartRestoreJob struct{}
	// Announce only makes the Event.
	Announce struct{}
)

func (Order) isAction()               {}
func (Label) isAction()               {}
func (DeletePod) isAction()           {}
func (DeleteClaim) isAction()         {}
func (Resize) isAction()              {}
func (ClearPromote) isAction()        {}
func (ClearAcceptDataLoss) isAction() {}
func (StartRestoreJob) isAction()     {}
func (Announce) isAction()            {}

// Rules run in order. A shard that one rule has disrupted is left alone by the rest.
var repairRules = []func(*planner){
	(*planner).recordPrimaries,
	(*planner).callOffHandovers,
	(*planner).route,
	(*planner).acceptDataLoss,
	(*planner).fillVacancies,
	(*planner).relieveStoppingPrimaries,
	(*planner).deposeBusyPrimaries,
	(*planner).leaveFullDisks,
	(*planner).replaceLostMembers,
	(*planner).introduceNodes,
	(*planner).forgetGhosts,
	(*planner).coverSlots,
	(*planner).finishOpenSlots,
	(*planner).outrankStaleRoles,
	(*planner).honourPromotions,
	(*planner).leaveCordonedNodes,
	(*planner).keepUnstartedHandovers,
}

var convergeRules = []func(*planner){
	(*planner).withdrawUnstartedHandovers,
	(*planner).replaceBrokenPods,
	(*planner).resize,
	(*planner).reshard,
	(*planner).retireShards,
	(*planner).retireMembers,
	(*planner).roll,
	(*planner).rollSentinels,
	(*planner).spreadPrimaries,

	(*planner).warn,
	(*planner).passOnNotices,
}

type planner struct {
	*Snapshot
	allows lifecycle.Allows
	whole  bool
	plan   Plan
	started
}

// Repair returns the steps that must not wait: it records primaries, moves role labels, promotes, hands over from
// primaries that are about to go, gives up lost data on request, mends a cluster and supervises a restore.
func Repair(s *Snapshot, assessed Assessment, allows lifecycle.Allows) Plan {
	p := newPlanner(s, s.State, assessed, allows)
	if !p.begin() {
		return p.plan
	}
	if p.plan.State.Restore != nil && !p.superviseRestore() {
		p.restoring = true
		return p.run(nil)
	}
	return p.run(repairRules)
}

// Converge returns the steps toward the spec: rolls, resizes, reshards, scale-ins, spreading and warnings. It leaves
// alone what the repair has started, and returns none of the repair's steps.
//
// The snapshot may be later than the repair's. Its State must be repaired.State, or one that was made from that.
func Converge(s *Snapshot, assessed Assessment, allows lifecycle.Allows, repaired Plan) Plan {
	return newPlanner(s, s.State, assessed, allows).converge(repaired)
}

// Decide returns the steps of Repair and then of Converge, for one snapshot.
func Decide(s *Snapshot, assessed Assessment, allows lifecycle.Allows) Plan {
	repaired := Repair(s, assessed, allows)
	return repaired.Then(newPlanner(s, repaired.State, assessed, allows).converge(repaired))
}

func newPlanner(s *Snapshot, from state.State, assessed Assessment, allows lifecycle.Allows) *planner {
	return &planner{Snapshot: s, allows: allows, whole: assessed.Event == lifecycle.Whole, plan: Plan{State: from.Clone()}}
}

// begin notes that the instance has formed, and reports whether any rule may run.
func (p *planner) begin() bool {
	if !p.allows.Members || p.spec().Stopped {
		return false
	}
	next := &p.plan.State
	next.Formed = next.Formed || p.allows.Finalizer == lifecycle.FinalizerAdded
	if next.Restore != nil && next.Formed {
		// The loaders were chosen before their nodes were known.
		next.Restore, next.Rebalance = nil, p.spec().IsCluster()
	}
	return true
}

func (p *planner) converge(repaired Plan) Plan {
	p.started = repaired.started
	p.disrupted = maps.Clone(p.disrupted)
	if p.restoring || !p.begin() {
		return p.plan
	}
	if restore := p.plan.State.Restore; restore != nil && !restore.Loaded {
		return p.plan
	}
	return p.run(convergeRules)
}

func (p *planner) run(rules []func(*planner)) Plan {
	for _, rule := range rules {
		rule(p)
	}
	p.plan.started = p.started
	return p.plan
}

// routine adds a step that harms nothing and is not worth an Event.
func (p *planner) routine(m Member, action Action, why string) {
	p.plan.Steps = append(p.plan.Steps, Step{Member: m, Action: action, Why: why})
}

// tell adds a step that makes an Event.
func (p *planner) tell(step Step) { p.plan.Steps = append(p.plan.Steps, step) }

// disrupt adds a shard's one disruptive step.
func (p *planner) disrupt(step Step) {
	if p.disrupted == nil {
		p.disrupted = map[int]bool{}
	}
	p.disrupted[step.Member.Shard] = true
	p.tell(step)
	p.progress("%s", step.Why)
}

// progress keeps the first message, which comes from the most urgent rule.
func (p *planner) progress(format string, args ...any) {
	if p.plan.Progress == "" {
		p.plan.Progress = fmt.Sprintf(format, args...)
	}
}

func (p *planner) stall(reason, message string) {
	if p.plan.Stall == nil {
		p.plan.Stall = &Stall{reason, message}
	}
}

func (p *planner) recheckAt(when time.Time) {
	if wait := max(when.Sub(p.Now), time.Millisecond); p.plan.Recheck == 0 || wait < p.plan.Recheck {
		p.plan.Recheck = wait
	}
}

func (p *planner) operatorIsAuthority() bool { return p.spec().Authority() == protocol.ByOperator }
