// Package standby decides how an instance goes on with its source, and what its status says of that. It is pure.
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

// Facts are what the decisions go by.
type Facts struct {
	*plan.Snapshot
	// Removed is true if the resource has no source, whatever the accepted spec has.
	Removed bool
	// Confirm is the value of that annotation.
	Confirm string
	// SucceededAt is when another instance of the namespace last cut over from this one, or zero.
	SucceededAt time.Time
	// Bundle is the published one.
	Bundle   *protocol.Bundle
	Follower Follower
}

// Follower is what is known of the follower.
type Follower struct {
	// Report is nil if none answers. Silent then says for how long, Trouble why, and Lag what it has grown to.
	Report  *protocol.Report
	Silent  time.Duration
	Trouble string
	Lag     protocol.Lag
}

func (f Facts) source() *api.Source { return f.State.Accepted.Source }

func (f Facts) cutover() api.Cutover {
	if f.source() == nil {
		return ""
	}
	return f.source().Cutover
}

func (f Facts) said() protocol.FollowerReport {
	if f.Follower.Report == nil {
		return protocol.FollowerReport{Lag: f.Follower.Lag}
	}
	return f.Follower.Report.Follower
}

// holding ignores what the follower has found under any orders but those of the present stage.
func (f Facts) holding() protocol.Holding {
	published, due := f.Bundle.Source, Orders(f.State, f.Confirm)
	if f.Follower.Report == nil || f.Follower.Report.Generation != f.Bundle.Generation || published == nil || due == nil {
		return ""
	}
	if published.Task != due.Task || published.Yielded != due.Yielded || f.Bundle.Access != f.State.SourceAllows().Clients {
		return ""
	}
	return f.said().Holding
}

// isEnforced reports whether every member that serves gives clients what the stage allows.
func (f Facts) isEnforced() bool {
	return !slices.ContainsFunc(f.Members(), func(m plan.Member) bool { return m.Running() && m.Report.Access != f.State.SourceAllows().Clients })
}

// servers names what a source points at, and none of the ways to get in.
func (f Facts) servers() string {
	source := f.source()
	if source == nil {
		return ""
	}
	return spec.Digest([]string{source.InstanceName, source.SentinelGroup, spec.Digest(slices.Sorted(slices.Values(source.Addresses)))})
}

// The questions that a person can answer.
const (
	askToReplace = "replace"
	askToOpen    = "open"
)

// token names one question in one stage, so that an answer which is left in git allows nothing later.
func (f Facts) token(question string) string {
	return question + "-" + spec.Digest([]string{f.State.Source.Since.UTC().Format(time.RFC3339Nano), f.servers()})[:8]
}

// Orders returns what the follower is to do, without the way to the source, or nil if none is to run.
func Orders(s state.State, confirm string) *protocol.Source {
	task := s.SourceAllows().Follower
	if task == "" {
		return nil
	}
	orders := &protocol.Source{Task: task, Yielded: s.Source.Yielded, MayReplace: s.Source.MayReplace, Presumed: s.Source.Presumed}
	if task == protocol.TaskFollow {
		orders.Confirmed = confirm
	}
	// The source's writes must not be held for an instance that has yet to get its users and Services.
	if source := s.Accepted.Source; task == protocol.TaskFollow && source != nil && s.Formed && len(s.PendingEffects) == 0 {
		orders.Cutover = protocol.Cutover(source.Cutover)
	}
	return orders
}

// Recover mends a record that has been lost or put back, from the published bundle and the status.
func Recover(record state.Source, bundle *protocol.Bundle, reported *api.SourceStatus) state.Source {
	reported = cmp.Or(reported, &api.SourceStatus{})
	since := time.UnixMilli(bundle.Generation).UTC() // Generations follow the clock.
	switch {
	case bundle.Access == "" && reported.CutoverTime != nil && reported.CutoverTime.After(record.Since):
		at := reported.CutoverTime.Time
		return state.Source{Stage: lifecycle.CutOver, Since: at, Cutover: state.Cutover{At: at}}
	case record.Stage != "" || !record.Since.IsZero() || bundle.Access == "":
		return record
	case bundle.Source == nil:
		return state.Source{Stage: lifecycle.Superseded, Since: since}
	case bundle.Source.Task != protocol.TaskFollow:
		return record
	case bundle.Access == protocol.Closed:
		return state.Source{Stage: lifecycle.Copying, Since: since, Yielded: bundle.Source.Yielded}
	}
	return state.Source{Stage: lifecycle.Following, Since: since, Yielded: bundle.Source.Yielded}
}
