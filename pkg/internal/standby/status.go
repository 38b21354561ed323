package standby

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/state"
)

// settling is how long the status waits for what follows a change of stage at once, such as the removal of bookmarks.
const settling = 3 * time.Second

// Status returns status.source. Whoever sees a state can do what it allows, so it is given whether the client Services
// are open.
func Status(f Facts, routes bool) *api.SourceStatus {
	record, said := f.State.Source, f.said()
	isNew, serves := f.Now.Sub(record.Since) < settling, (routes || f.State.Accepted.Stopped) && f.isEnforced()
	status := &api.SourceStatus{LagBytes: said.Lag.Bytes, LagSeconds: said.Lag.Seconds}
	switch stage := record.Stage; {
	case stage == lifecycle.Superseded:
		return &api.SourceStatus{State: api.SourceSuperseded, Message: f.waysOn()}
	case f.source() == nil, stage == lifecycle.Checking && f.State.Formed, stage == lifecycle.Declined, stage == "":
		return nil
	case stage == lifecycle.Checking, stage == lifecycle.Copying, stage == lifecycle.Following && !serves && (isNew || !routes):
		status.State, status.Message, status.CopiedKeys, status.TotalKeys = api.SourceCopying, f.progress(), said.CopiedKeys, said.TotalKeys
	case stage == lifecycle.Following:
		status.State, status.Message = api.SourceFollowing, sentences(cmp.Or(said.Problem.Message, f.waiting()), leftOut(record))
		if !said.Linked && (!isNew || f.Follower.Report == nil) {
			status.State = api.SourceDisconnected
		}
	case stage == lifecycle.Opening && (isNew || !serves):
		status.State, status.Message = api.SourceFollowing, "opening to writes"
		status.LagBytes, status.LagSeconds = record.Cutover.GivenUp.Bytes, record.Cutover.GivenUp.Seconds
	default:
		ended := record.Cutover
		status = &api.SourceStatus{
			State: api.SourceCutOver, LagBytes: ended.GivenUp.Bytes, LagSeconds: ended.GivenUp.Seconds,
			CutoverTime: new(metav1.NewTime(ended.At.Truncate(time.Second))), Message: sentences(f.aftermath(ended), leftOut(record), f.wayBack()),
		}
	}
	return status
}

func sentences(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ". ")
}

func (f Facts) waiting() string {
	switch {
	case f.State.Accepted.Stopped:
		return "the instance is stopped"
	case f.Follower.Report == nil:
		return strings.TrimSuffix("waiting for the follower's pod: "+f.Follower.Trouble, ": ")
	}
	return f.said().Waiting
}

func (f Facts) progress() string {
	switch said := f.said(); {
	case f.State.Source.Stage == lifecycle.Following:
		return "opening to reads"
	case said.CopiedKeys > 0:
		return fmt.Sprintf("copying the source: %d of %d keys", said.CopiedKeys, max(said.TotalKeys, said.CopiedKeys))
	default:
		return cmp.Or(said.Problem.Message, f.waiting(), "copying the source")
	}
}

func leftOut(record state.Source) string {
	if record.LeftOut == "" {
		return ""
	}
	return "Valkey has no place for this, so it was left out: " + record.LeftOut
}

const unlessOurs = "An instance of Valkeeper that reports Superseded stays read-only, and can become the standby"

// aftermath says what to do about the old servers.
func (f Facts) aftermath(ended state.Cutover) string {
	switch {
	case ended.Nominal:
		return "the instance takes writes with the data that it had, and has copied nothing from spec.source"
	case ended.Forced:
		return fmt.Sprintf("the cutover was forced, and gave up the source's writes of the last %v (%d bytes, as far as is known). "+
			"The old servers take writes if they come back: point every client here, and keep them stopped",
			time.Duration(ended.GivenUp.Seconds)*time.Second, ended.GivenUp.Bytes)
	case ended.From == "":
		return "the instance has cut over: point every client here, and shut the old servers down"
	case ended.Instance != "":
		return "every write has arrived, and " + ended.Instance + " takes no more: point every client here, " +
			"and then delete that instance or make it the standby"
	case ended.Unheld != "":
		return "every write has arrived, and the old primaries hold any more. But not all of the replicas " + ended.Unheld + " could be held, and " +
			"one that is promoted takes writes, which would be lost: point every client here, and shut the old servers down now. " + unlessOurs
	case ended.Held:
		return "every write has arrived, and the old servers hold any more until they restart: point every client here, and then shut them down. " + unlessOurs
	}
	return "every write has arrived, but the old servers still take writes, which would be lost: point every client here, and shut them down now"
}

// wayBack says how an instance with data of its own comes to follow the source in its spec.
func (f Facts) wayBack() string {
	if !f.mayYield() {
		return ""
	}
	return "To follow spec.source, which replaces all data here, " + answerWith(f.token(askToReplace))
}

func (f Facts) waysOn() string {
	return sentences("clients may only read: point them at the instance that has cut over",
		cmp.Or(f.wayBack(), "To make this one its standby, name it in spec.source, without a cutover"),
		"To take writes here again, "+answerWith(f.token(askToOpen)))
}
