package plan

import (
	"fmt"
	"maps"
	"time"

	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/state"
)

// planner is what a rule works with: the snapshot, which it only reads, and the plan so far.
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
	return p.run(p.arch().repairRules())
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
	return &planner{Snapshot: s.cached(), allows: allows, whole: assessed.Event == lifecycle.Whole, plan: Plan{State: from.Clone()}}
}

// begin notes that the instance has formed, and reports whether any rule may run.
func (p *planner) begin() bool {
	if !p.allows.Members || p.spec().Stopped {
		return false
	}
	next := &p.plan.State
	next.Formed = next.Formed || p.allows.Finalizer == lifecycle.FinalizerAdded
	if next.Restore != nil && next.Formed {
		// The restore's primaries were chosen before their nodes were known, so they may be crowded.
		next.Restore, next.Rebalance = nil, p.arch().sharded()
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
	return p.run(p.arch().convergeRules())
}

func (p *planner) run(rules []rule) Plan {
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

// add adds a step that leaves its shard free for a disruptive one.
func (p *planner) add(step Step) { p.plan.Steps = append(p.plan.Steps, step) }

// disrupt adds a shard's one disruptive step.
func (p *planner) disrupt(step Step) {
	if p.disrupted == nil {
		p.disrupted = map[int]bool{}
	}
	p.disrupted[step.Member.Shard] = true
	p.add(step)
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

func (p *planner) requeueAt(when time.Time) {
	wait := max(when.Sub(p.Now), time.Millisecond)
	if p.plan.Recheck == 0 || wait < p.plan.Recheck {
		p.plan.Recheck = wait
	}
}
