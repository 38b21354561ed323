package plan

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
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
	// Recheck asks for a requeue after this long, when time alone may change the plan. It is zero otherwise.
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
	// Cause is that of a promotion or a handover, and zero for any other step.
	Cause Cause
	// Why is the log line, the Event and the status message.
	Why string
	// Reason is that of the Event. Routine steps have none, and make none.
	Reason  string
	Warning bool
}

// Annotations returns those of the step's Event. They are for programs, which must not parse Why.
func (s Step) Annotations() map[string]string {
	_, answersRequest := s.Action.(ClearPromote)
	if answersRequest && s.Reason == api.ReasonRefused {
		return map[string]string{api.AnnotationRefusedPromotion: s.Member.Name}
	}
	return nil
}

// Action is one of the types below.
type Action interface{ isAction() }

type (
	// Order is sent to the member's agent.
	Order struct {
		protocol.Order
		// OutlastVouch means that the order must wait until every lease that the operator has granted has expired.
		OutlastVouch bool
	}
	// Label sets the pod's role label, or removes it.
	Label struct{ Role api.Role }
	// Route points the open client Service at the pod by name, until the labels have followed.
	Route struct{}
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
func (Route) isAction()               {}
func (DeletePod) isAction()           {}
func (DeleteClaim) isAction()         {}
func (Resize) isAction()              {}
func (ClearPromote) isAction()        {}
func (ClearAcceptDataLoss) isAction() {}
func (StartRestoreJob) isAction()     {}
func (Announce) isAction()            {}
