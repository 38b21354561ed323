package standby

import (
	"cmp"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

const (
	// holdGrace lets the follower of a cutover that has failed release this instance, before it stops taking writes for good.
	holdGrace = 2 * time.Second
	// forceGrace is how long a forced cutover waits for a follower that may have writes still to apply.
	forceGrace = 15 * time.Second
)

// Decide returns the next record, and the Events to send once that is stored.
func Decide(f Facts) (state.Source, []plan.Step) {
	next, event := f.watchHold()
	if next.Hold == (state.Hold{}) || next.Stage == lifecycle.Superseded {
		event = f.event()
	}
	stage := lifecycle.NextSource(next.Current(), event)
	if stage == next.Current() {
		return next, nil
	}
	next.Stage, next.Since = stage, f.Now.UTC()
	switch event {
	case lifecycle.SourceRemoved:
		next = state.Source{Since: next.Since}
	case lifecycle.DataYielded:
		next = state.Source{Stage: stage, Since: next.Since, Yielded: f.Now.UnixMilli(), MayReplace: true, Presumed: f.Confirm != f.token(askToReplace)}
	case lifecycle.CopyWhole:
		next.MayReplace, next.LeftOut = false, cmp.Or(f.said().LeftOut, next.LeftOut)
	case lifecycle.CopyFinal:
		next.MayReplace, next.Cutover = false, state.Cutover{CutoverOutcome: f.outcome(), At: next.Since, From: f.servers()}
		if next.Cutover.Held && f.source() != nil {
			next.Cutover.Instance = f.source().InstanceName
		}
	case lifecycle.FoundInheritance, lifecycle.Reopened:
		next.Hold, next.Cutover = state.Hold{}, state.Cutover{At: next.Since, From: f.servers(), Nominal: true}
	default:
	}
	return next, f.announce(event, next)
}

// watchHold follows a hold of the members' writes from when it is first seen. Only a release that is sure ends it.
func (f Facts) watchHold() (state.Source, lifecycle.SourceEvent) {
	record, members := f.State.Source, f.Members()
	if record.Stage == lifecycle.Superseded || f.State.SourceAllows().Clients != "" {
		return record, ""
	}
	var terms int64
	for _, shard := range f.State.Shards {
		terms += shard.Term
	}
	isHeld := slices.ContainsFunc(members, func(m plan.Member) bool { return m.Report != nil && m.Report.Superseded })
	// This covers a hold that has ended unseen, and Valkey 8.0, which does not show one.
	isSucceeded := f.SucceededAt.After(record.Since) && f.SucceededAt.After(f.Created)
	if (isHeld || isSucceeded) && record.Hold == (state.Hold{}) {
		record.Hold = state.Hold{Since: f.Now.UTC(), Terms: terms, Source: spec.Digest(f.source())}
	}
	isUndisturbed := terms == record.Hold.Terms && !slices.ContainsFunc(members, func(m plan.Member) bool { return !m.Running() || !m.Report.Copy.Live })
	switch {
	case record.Hold == state.Hold{}:
	case isSucceeded:
		return record, lifecycle.HeldForGood
	case isUndisturbed && !isHeld:
		record.Hold = state.Hold{}
	case !isUndisturbed || f.Now.Sub(record.Hold.Since) >= holdGrace:
		return record, lifecycle.HeldForGood
	}
	return record, ""
}

func (f Facts) event() lifecycle.SourceEvent {
	switch stage := f.State.Source.Current(); {
	case stage == lifecycle.Opening && f.holding() == protocol.HoldsNoTrace && f.isEnforced():
		return lifecycle.CleanedUp
	case stage == lifecycle.Superseded && f.Confirm == f.token(askToOpen):
		return lifecycle.Reopened
	case f.source() == nil:
		return lifecycle.SourceRemoved
	case stage == lifecycle.Standalone && f.State.Restore == nil:
		return lifecycle.SourceNamed
	case f.mayYield() && (f.Confirm == f.token(askToReplace) || f.hasNamedSuccessor()):
		return lifecycle.DataYielded
	case f.isForcedWithoutFollower():
		return lifecycle.CopyFinal
	}
	return f.finding()
}

// mayYield is false while the spec still asks for a cutover that has happened.
func (f Facts) mayYield() bool {
	switch record := f.State.Source; record.Stage {
	case lifecycle.Declined:
		return true
	case lifecycle.CutOver, lifecycle.Superseded:
		return f.source() != nil && (f.cutover() == "" || f.hasNewSource())
	default:
		return false
	}
}

// hasNewSource reports whether the spec names other servers than it did at the cutover.
func (f Facts) hasNewSource() bool {
	ended := f.State.Source.Cutover
	return f.source() != nil && f.servers() != ended.From && (ended.From != "" || ended.Nominal || ended.At.IsZero())
}

// hasNamedSuccessor reports whether a person has given a superseded instance a source to follow. Its data is in the
// instance that has cut over, so that needs no more words.
func (f Facts) hasNamedSuccessor() bool {
	record := f.State.Source
	return record.Stage == lifecycle.Superseded && f.cutover() == "" && record.Hold.Source != "" && record.Hold.Source != spec.Digest(f.source())
}

func (f Facts) isForcedWithoutFollower() bool {
	isForced := f.cutover() == api.CutoverForce
	if f.State.SourceAllows().Follower != protocol.TaskFollow {
		return false
	} else if (isForced || f.Removed) && f.Confirm == f.token(askToOpen) {
		return true
	}
	return isForced && f.State.Source.Stage == lifecycle.Following && f.Follower.Report == nil && f.Follower.Silent >= forceGrace
}

func (f Facts) finding() lifecycle.SourceEvent {
	isChecking := f.State.Source.Stage == lifecycle.Checking
	switch holding := f.holding(); {
	case isChecking && f.unfitMember() != nil:
	case holding == protocol.HoldsOwnData && isChecking && !f.State.Formed && f.cutover() != "":
		return lifecycle.FoundInheritance
	case holding == protocol.HoldsOwnData:
		return lifecycle.FoundOwnData
	case holding == protocol.HoldsFinalCopy:
		return lifecycle.CopyFinal
	case holding == protocol.HoldsPart, holding == protocol.HoldsCopy && f.said().WantsCopy != "":
		return lifecycle.CopyNeeded
	case holding == protocol.HoldsCopy:
		return lifecycle.CopyWhole
	}
	return ""
}

func (f Facts) outcome() protocol.CutoverOutcome {
	if f.holding() == protocol.HoldsFinalCopy {
		return f.said().Outcome
	}
	return protocol.CutoverOutcome{Forced: true, GivenUp: f.said().Lag}
}

func (f Facts) announce(event lifecycle.SourceEvent, next state.Source) []plan.Step {
	switch event {
	case lifecycle.CopyNeeded:
		why := cmp.Or(f.said().WantsCopy, "the instance has no whole copy of the source")
		return []plan.Step{{Reason: api.EventCopyingSource, Why: "clients are shut out for a full copy, since " + why, Warning: f.State.Source.Stage == lifecycle.Following}}
	case lifecycle.DataYielded:
		return []plan.Step{{Reason: api.EventCopyingSource, Why: "clients are shut out, and a full copy of the source replaces the instance's data"}}
	case lifecycle.CopyWhole:
		steps := []plan.Step{{Reason: api.EventFollowing, Why: "the copy is whole, and clients may read"}}
		if f.said().LeftOut != "" {
			steps = append(steps, plan.Step{Reason: api.EventLeftOut, Why: leftOut(next), Warning: true})
		}
		return steps
	case lifecycle.CopyFinal, lifecycle.FoundInheritance, lifecycle.Reopened:
		return []plan.Step{{Reason: api.EventCutOver, Why: f.aftermath(next.Cutover), Warning: next.Cutover.Forced || next.Cutover.Nominal}}
	case lifecycle.HeldForGood:
		return []plan.Step{{Reason: api.EventSuperseded, Why: "another instance has cut over from this one, so clients may only read"}}
	default:
		return nil
	}
}
