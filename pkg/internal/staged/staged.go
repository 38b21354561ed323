// Package staged is the one mechanism for a change that takes several stages. It is pure.
//
// A change is a record in the state: its kind, its stage and its target. Objects and bundles are rendered from the stage, so
// a reconcile that is cut short anywhere is simply repeated. Advance moves a record on by at most one stage, once the present
// one has had its effect. Each kind has a procedure, which lists its stages and says what becomes of a change whose target
// moves. Reverting an edit is such a move.
package staged

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Kind is what a change is about. At most one change of each kind is under way.
type Kind string

// Stage is a part of a procedure. The zero value means that no change is under way.
type Stage string

// Change is the stored record of one change.
type Change struct {
	Kind  Kind  `json:"kind"`
	Stage Stage `json:"stage"`
	// Since is when the stage began.
	Since time.Time `json:"since"`
	// Origin and Target identify what the change leads from and to.
	Origin string `json:"origin,omitempty"`
	Target string `json:"target,omitempty"`
	// Claims are those that a change of storage replaces.
	Claims []types.UID `json:"claims,omitempty"`
}

func (c Change) equal(o Change) bool {
	return c.Stage == o.Stage && c.Since.Equal(o.Since) && c.Origin == o.Origin && c.Target == o.Target && slices.Equal(c.Claims, o.Claims)
}

// Changes are those of one instance. They are replaced, never modified, so copies of a state may share them.
type Changes struct {
	// Revision rises with every difference, and so shows a state that was put back to before a bundle.
	Revision int64    `json:"revision,omitempty"`
	List     []Change `json:"list,omitempty"`
}

// Of returns the change of a kind, which has no stage if there is none.
func (c Changes) Of(kind Kind) Change {
	for _, change := range c.List {
		if change.Kind == kind {
			return change
		}
	}
	return Change{Kind: kind}
}

// At reports whether the change of a kind is at one of the stages.
func (c Changes) At(kind Kind, stages ...Stage) bool {
	return slices.Contains(stages, c.Of(kind).Stage)
}

// Has reports whether a change of a kind is under way.
func (c Changes) Has(kind Kind) bool { return c.Of(kind).Stage != "" }

// Without leaves one kind out. It is for a bundle that could not be given that change's effect.
func (c Changes) Without(kind Kind) Changes {
	c.List = slices.DeleteFunc(slices.Clone(c.List), func(change Change) bool { return change.Kind == kind })
	return c
}

// Latest returns the newer of the stored changes and the published ones. What the members were told outranks what is stored.
func Latest(stored, published Changes) Changes {
	if published.Revision > stored.Revision {
		return published
	}
	return stored
}

// Facts are what changes go by.
type Facts struct {
	Now time.Time
	// Published are the changes that the published bundle was rendered from.
	Published Changes
	// Behind names a pod that may be running without that bundle, or is empty.
	Behind string

	Keys    KeyFacts
	CA      CAFacts
	TLS     TLSFacts
	Storage StorageFacts
}

// procedure is how one kind of change goes.
type procedure struct {
	kind  Kind
	title string
	// stages are in their order.
	stages []stage
	// undo is the only stage of a change that is being taken back, where the others cannot do that.
	undo stage
	// steer begins, redirects or ends a change, by what is wanted now.
	steer func(Change, Facts) Change
}

type stage struct {
	name  Stage
	doing string
	// reachesEveryone is true if the stage lasts until every pod has a bundle that was rendered from it. No two pods are then
	// ever more than a stage apart.
	reachesEveryone bool
	// obstacle is what else keeps the stage from ending. It may be nil.
	obstacle func(Change, Facts) obstacle
}

// obstacle is zero if there is none. until is set if it is only a matter of time.
type obstacle struct {
	what  string
	until time.Time
}

var procedures = []procedure{tlsProcedure, storageProcedure, caProcedure, keysProcedure}

// Progress is how a change is doing.
type Progress struct {
	Change
	Message string
	// Until is when the stage ends, if it waits only for that time.
	Until time.Time
}

// Outcome is the result of Advance.
type Outcome struct {
	Changes  Changes
	Progress []Progress
	// Begun and Ended describe the changes that have just done so.
	Begun, Ended []string
}

// Advance returns the changes as they are to be stored now.
func Advance(changes Changes, f Facts) Outcome {
	outcome := Outcome{Changes: Changes{Revision: changes.Revision}}
	for _, p := range procedures {
		before := changes.Of(p.kind)
		change := p.advance(before, f)
		if !change.equal(before) {
			outcome.Changes.Revision = max(changes.Revision+1, f.Now.UnixMilli())
		}
		switch {
		case change.Stage != "":
			outcome.Changes.List = append(outcome.Changes.List, change)
			outcome.Progress = append(outcome.Progress, p.progress(change, f))
			if before.Stage == "" {
				outcome.Begun = append(outcome.Begun, p.title)
			}
		case before.Stage != "":
			outcome.Ended = append(outcome.Ended, p.title)
		}
	}
	return outcome
}

// Describe says how the changes are doing, and moves none on.
func Describe(changes Changes, f Facts) (progress []Progress) {
	for _, p := range procedures {
		if change := changes.Of(p.kind); change.Stage != "" {
			progress = append(progress, p.progress(change, f))
		}
	}
	return progress
}

func (p procedure) advance(before Change, f Facts) Change {
	change := p.steer(before, f)
	if stages, at := p.route(change.Stage); change.Stage != "" && change.equal(before) && stages[at].blocker(change, f) == (obstacle{}) {
		change.Stage = ""
		if at+1 < len(stages) {
			change.Stage = stages[at+1].name
		}
	}
	if change.Stage == "" {
		return Change{Kind: p.kind}
	}
	if change.Stage != before.Stage || change.Target != before.Target {
		change.Since = f.Now.UTC().Truncate(time.Millisecond)
	}
	return change
}

// route returns the stages that one belongs to, and its place among them. One of a later release counts as the first.
func (p procedure) route(name Stage) (stages []stage, at int) {
	if name == p.undo.name {
		return []stage{p.undo}, 0
	}
	return p.stages, max(slices.IndexFunc(p.stages, func(s stage) bool { return s.name == name }), 0)
}

func (s stage) blocker(change Change, f Facts) obstacle {
	if s.obstacle != nil {
		if found := s.obstacle(change, f); found.what != "" {
			return found
		}
	}
	switch {
	case !s.reachesEveryone:
	case !f.Published.Of(change.Kind).equal(change):
		return obstacle{what: "the pods have yet to be told"}
	case f.Behind != "":
		return obstacle{what: "waiting for " + f.Behind + " to hear of it, or to be known to have stopped"}
	}
	return obstacle{}
}

func (p procedure) progress(change Change, f Facts) Progress {
	stages, at := p.route(change.Stage)
	progress := Progress{Change: change, Message: fmt.Sprintf("%s, stage %d of %d: %s", p.title, at+1, len(stages), stages[at].doing)}
	if found := stages[at].blocker(change, f); found.what != "" {
		progress.Message, progress.Until = progress.Message+"; "+found.what, found.until
	}
	return progress
}
