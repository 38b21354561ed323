package plan

import (
	"fmt"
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

// rules run in this order. Repair outranks change: a shard that one rule has disrupted is left alone by the rest.
var rules = []func(*planner){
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
	// disrupted holds the shards that have had their one disruptive step.
	disrupted map[int]bool
	// electing is true once a step starts an election. A cluster's voters vote once an epoch, so two would collide.
	electing bool
}

// Decide returns the steps that a snapshot calls for and its phase allows.
func Decide(s *Snapshot, assessed Assessment, allows lifecycle.Allows) Plan {
	p := &planner{Snapshot: s, allows: allows, whole: assessed.Event == lifecycle.Whole, disrupted: map[int]bool{}}
	p.plan.State = s.State.Clone()
	if !allows.Members || s.spec().Stopped {
		return p.plan
	}
	p.plan.State.Formed = s.State.Formed || allows.Finalizer == lifecycle.FinalizerAdded
	if s.State.Restore != nil && p.plan.State.Formed {
		// The loaders were chosen before their nodes were known.
		p.plan.State.Restore, p.plan.State.Rebalance = nil, s.spec().IsCluster()
	} else if s.State.Restore != nil && !p.superviseRestore() {
		return p.plan
	}
	for _, rule := range rules {
		rule(p)
	}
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
