package standby

import (
	"cmp"
	"fmt"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Obstacles are what keeps an instance from being as its spec says.
type Obstacles struct {
	Stall *plan.Stall
	// Awaited keeps a new instance from forming before its copy is whole.
	Awaited string
	// Recheck is when to look again, or zero.
	Recheck time.Duration
}

// Assess finds the obstacles.
func Assess(f Facts) Obstacles {
	o := Obstacles{Stall: f.stall()}
	stage := f.State.Source.Stage
	if (stage == lifecycle.Checking || stage == lifecycle.Copying) && !f.State.Accepted.Stopped {
		o.Awaited = f.progress()
	}
	switch hasFollower := f.State.SourceAllows().Follower != "" && !f.State.Accepted.Stopped; {
	// A follower begins a safe cutover only while it is polled.
	case hasFollower && f.cutover() != "", f.State.Source.Hold != state.Hold{} && stage != lifecycle.Superseded:
		o.Recheck = time.Second
	case hasFollower && f.Follower.Report == nil:
		o.Recheck = 5 * time.Second
	}
	return o
}

func answerWith(token string) string {
	return fmt.Sprintf("annotate the instance with %s=%s", api.AnnotationConfirm, token)
}

func (f Facts) stall() *plan.Stall {
	stage, follows := f.State.Source.Stage, f.State.SourceAllows().Follower == protocol.TaskFollow
	replace := "remove spec.source, or to replace all its data by the source's, " + answerWith(f.token(askToReplace))
	switch {
	case f.State.Source.Hold != state.Hold{}:
		return nil
	case stage == lifecycle.Declined:
		return &plan.Stall{Reason: api.ReasonInstanceHasData, Message: "the instance has data of its own, so it does not follow: " + replace}
	case stage == lifecycle.CutOver && f.hasNewSource():
		return &plan.Stall{Reason: api.ReasonInstanceHasData, Message: "the instance takes writes, so it does not follow a new source: " + replace}
	case follows && f.Removed:
		return &plan.Stall{Reason: api.ReasonCutoverBlocked, Message: "spec.source was removed before a cutover, so the instance goes on following: " +
			"put it back with a cutover, or to take writes with the data as it is now, " + answerWith(f.token(askToOpen))}
	case stage == lifecycle.Copying && f.cutover() == api.CutoverForce && f.holding() != protocol.HoldsCopy && !f.IsBusy():
		return &plan.Stall{Reason: api.ReasonCutoverBlocked, Message: "the instance has no whole copy to cut over with (" + f.progress() +
			"): wait for one, or to take writes with the data as it is now, " + answerWith(f.token(askToOpen))}
	case follows || stage == lifecycle.Checking:
		return cmp.Or(f.unfitMember(), f.problem())
	}
	return nil
}

// IsBusy reports whether a full copy is under way, which may rightly take any time.
func (f Facts) IsBusy() bool { return f.said().Fetching || f.said().WantsCopy != "" }

func (f Facts) unfitMember() *plan.Stall {
	for _, m := range f.Members() {
		switch {
		case !m.Running():
		case !m.Report.Version.AtLeast(protocol.OldestFollowing):
			return &plan.Stall{Reason: api.ReasonInvalidSpec, Message: fmt.Sprintf(
				"spec.source needs Valkey %s or later, and %s runs %s: set spec.image", protocol.OldestFollowing, m.Name, m.Report.Version)}
		case f.Bundle.Source != nil && m.Report.Generation == f.Bundle.Generation && !m.Report.AdmitsFollower:
			return &plan.Stall{Reason: api.ReasonInvalidSpec, Message: "the agent of " + m.Name + " is older than spec.source: " +
				"replace the pods with kubectl valkey restart"}
		}
	}
	return nil
}

var reasons = map[protocol.FollowerCause]string{
	protocol.SourceIsStranger: api.ReasonSourceChanged, protocol.CannotHold: api.ReasonUnsupported,
	protocol.DoesNotFit: api.ReasonDataDoesNotFit, protocol.CountsDiffer: api.ReasonCutoverBlocked,
}

func (f Facts) problem() *plan.Stall {
	problem := f.said().Problem
	if problem.Cause == "" {
		return nil
	}
	stall := &plan.Stall{Reason: cmp.Or(reasons[problem.Cause], api.ReasonSourceRefused), Message: problem.Message}
	if problem.Cause == protocol.CountsDiffer {
		stall.Message += ", so the source goes on serving"
	}
	if problem.Token != "" {
		stall.Message += ". To replace the instance's data by a full copy of the source as it is now, " + answerWith(problem.Token) +
			". To keep it and take writes, set spec.source.cutover to Force"
	}
	return stall
}
