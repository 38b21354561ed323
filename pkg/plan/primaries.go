package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// route moves the role labels: away from an old primary first, so that no Service ever has two.
func (p *planner) route() {
	members := those(p.Members(), func(m Member) bool { return m.Pod != nil })
	slices.SortStableFunc(members, func(a, b Member) int {
		return cmp.Compare(btoi(b.Pod.Role == api.RolePrimary), btoi(a.Pod.Role == api.RolePrimary))
	})
	for _, m := range members {
		role := p.role(m)
		if role != m.Pod.Role {
			p.routine(m, Label{role}, fmt.Sprintf("labelling %s as %q", m.Name, role))
		}
		if m.Report != nil && m.Report.Demoted && role != api.RolePrimary {
			p.routine(m, Order{Order: protocol.Order{Dismiss: true}}, "clients no longer go to "+m.Name)
		}
	}
}

// fillVacancies appoints a primary where a shard has none and its own authority cannot name one.
func (p *planner) fillVacancies() {
	for _, shard := range p.Shards {
		if shard.Led() || p.disrupted[shard.Index] {
			continue
		}
		// One that has been superseded steps down by itself, and no other may start before it has.
		if slices.ContainsFunc(shard.Members, func(m Member) bool { return m.Running() && m.Report.Accepting }) {
			continue
		}
		ballot := p.ballot(shard)
		best, anyCopy := ballot.Best()
		chosen, _ := shard.find(best.Name)
		switch {
		case !anyCopy:
			p.startEmpty(shard, ballot)
		case best.Report.Copy.Damaged:
			p.stall(api.ReasonWaitingForCopy, fmt.Sprintf("the best copy of shard %d, on %s, is damaged (%s); repair its files, or %s",
				shard.Index, best.Name, best.Report.Problem, acceptAdvice(shard.Index)))
		case !chosen.staying() || slices.ContainsFunc(ballot, func(m election.Member) bool { return m.Live() && m.Report.Claiming }):
		case best.Live():
			p.promoteReplica(shard, ballot, chosen)
		default:
			p.resumeFromVolume(shard, ballot, chosen)
		}
	}
}

func (p *planner) promoteReplica(shard Set, ballot election.Shard, chosen Member) {
	record := p.State.Shards[shard.Index]
	old, _ := shard.find(record.Primary)
	oldHasMore := old.Name != chosen.Name && isUnaccounted(ballot, old.Name) && p.missedWrites(chosen, old)
	// Another authority may have promoted a member that the record still calls behind, while the operator could not see.
	unseenHasMore := !p.operatorIsAuthority() && chosen.Report.LeftBehind && len(ballot.Unaccounted()) > 0
	if oldHasMore || unseenHasMore || p.missedReplicatedWrites(chosen, ballot) {
		p.waitForCopies(shard, ballot)
		return
	}
	anyMayServe := slices.ContainsFunc(ballot, election.Member.MayServe)
	if !p.operatorIsAuthority() {
		// Only the operator can know that the silent members are gone, which is what makes skipping the vote safe.
		if chosen.Report.Stranded && !anyMayServe {
			p.appoint(chosen, ballot, "the old primary is gone, no election was possible, and this replica was the furthest ahead", false)
		}
		return
	}
	// A link that is still up leads to a server that may still run, whatever has become of its pod.
	if chosen.Report.Linked || anyMayServe && (ballot.Find(record.Primary).MayServe() || old.Name == chosen.Name || record.Term != record.Announced) {
		if chosen.Report.Silence != protocol.Silent {
			return
		}
		if vouchEnds := p.LastVouch.Add(p.timeout()); p.Now.Before(vouchEnds) {
			p.recheckAt(vouchEnds)
			return
		}
		p.appoint(chosen, ballot, fmt.Sprintf("the primary was silent for %s, and this replica was the furthest ahead", p.timeout()), true)
		return
	}
	p.appoint(chosen, ballot, "the primary's server stopped, and this replica was the furthest ahead", false)
}

// missedWrites reports whether a replica is known to lack writes that the old primary may still have.
func (p *planner) missedWrites(replica, old Member) bool {
	record := p.State.Shards[replica.Shard]
	// The old primary's last word is newer than the record, but goes with its pod and with this operator.
	if last := old.LastReport; p.spec().Persistent() && last != nil && last.Copy.WasPrimary && last.Copy.Term == record.Term {
		record.Behind = leftBehind(p.Shards[replica.Shard], last)
	}
	return replica.Report.Copy.Term < record.Term || replica.Report.LeftBehind || slices.Contains(record.Behind, replica.Name)
}

// missedReplicatedWrites reports whether a replica is known to lack writes that another, which does not answer, may have.
func (p *planner) missedReplicatedWrites(replica Member, ballot election.Shard) bool {
	record := p.State.Shards[replica.Shard]
	behind := replica.Report.Copy.Term < record.Announced || replica.Report.LeftBehind || slices.Contains(record.Behind, replica.Name)
	return behind && slices.ContainsFunc(ballot.Unaccounted(), func(m election.Member) bool {
		return m.Name != record.Primary && !slices.Contains(record.Behind, m.Name)
	})
}

func (p *planner) resumeFromVolume(shard Set, ballot election.Shard, chosen Member) {
	record := p.State.Shards[shard.Index]
	switch {
	case len(ballot.Unaccounted()) == 0:
		// Where there is another authority and everyone answers, the agents come to the same end by themselves.
		if p.operatorIsAuthority() || slices.ContainsFunc(ballot, func(m election.Member) bool { return m.Report == nil }) {
			p.appoint(chosen, ballot, "no primary was running, and its volume holds the best copy", false)
		}
	// A periodic snapshot may be hours behind a replica that does not answer.
	case p.operatorIsAuthority() && record.Primary == chosen.Name && chosen.Report.Copy.Term >= record.Term && !chosen.Report.Copy.Periodic:
		p.appoint(chosen, ballot, "it restarted with its volume, and no other had been promoted", false)
	default:
		p.waitForCopies(shard, ballot)
	}
}

// startEmpty gives a primary to a shard that is new, or whose every copy is provably gone.
func (p *planner) startEmpty(shard Set, ballot election.Shard) {
	if len(ballot.Unaccounted()) > 0 {
		p.waitForCopies(shard, ballot)
		return
	}
	candidates := those(shard.Members, Member.staying)
	// A new instance waits for the pods that are on their way, so as to choose primaries on different nodes.
	starting := slices.ContainsFunc(shard.Members, func(m Member) bool { return !m.Running() && p.trouble(m) == "" })
	if len(candidates) == 0 || !p.State.Formed && (!p.allows.Forming || starting) {
		return
	}
	load := p.primariesByNode()
	chosen := slices.MinFunc(candidates, func(a, b Member) int {
		// A cluster node that has kept its slots, though not its keys, carries on with them.
		return cmp.Or(cmp.Compare(len(b.cluster().Self.Slots), len(a.cluster().Self.Slots)), cmp.Compare(load[a.Pod.Node.Name], load[b.Pod.Node.Name]))
	})

	if p.State.Formed && p.State.Shards[shard.Index].Announced != 0 {
		step := p.appointment(chosen, ballot, "every copy was lost, so the shard starts empty", false)
		step.Reason, step.Warning = api.EventDataLost, true
		p.disrupt(step)
		return
	}
	step := p.appointment(chosen, ballot, "the shard is new", false)
	if order, ok := step.Action.(Order); ok {
		order.Appoint.Slots = p.foundingSlots(shard.Index)
	}
	p.disrupt(step)
}

// foundingSlots returns a shard's slots in a new cluster. Where volumes may hold an older cluster it returns none:
// which slots are free is known only once every shard has a primary.
func (p *planner) foundingSlots(shard int) slots.Set {
	inherits := slices.ContainsFunc(p.Members(), func(m Member) bool { return p.Inherited(m.Claim) })
	if !p.spec().IsCluster() || p.State.Formed || inherits || p.State.Restore != nil {
		return nil
	}
	share := slots.Even(shard, len(p.Shards))
	for _, m := range p.Members() {
		share = share.Without(m.cluster().Self.Slots)
	}
	return share
}

// primariesByNode counts the primaries on each node, with those that this plan appoints.
func (p *planner) primariesByNode() map[string]int {
	load := map[string]int{}
	primaries, _ := p.primaries()
	for _, step := range p.plan.Steps {
		if order, ok := step.Action.(Order); ok && order.Appoint != nil {
			primaries = append(primaries, step.Member)
		}
	}
	for _, primary := range primaries {
		load[primary.Pod.Node.Name]++
	}
	return load
}

func (p *planner) appoint(chosen Member, ballot election.Shard, reason string, outlastVouch bool) {
	p.disrupt(p.appointment(chosen, ballot, reason, outlastVouch))
}

func (p *planner) appointment(chosen Member, ballot election.Shard, reason string, outlastVouch bool) Step {
	p.electing = true
	p.plan.State.Shards[chosen.Shard].Planned = false
	appoint := &protocol.Promote{Term: p.name(chosen, ballot), Holding: chosen.Report.Copy.Term, Reason: reason}
	return Step{
		Member: chosen, Action: Order{protocol.Order{Appoint: appoint}, outlastVouch},
		Why: fmt.Sprintf("making %s the primary of shard %d: %s", chosen.Name, chosen.Shard, reason),
	}
}

// name returns the term of a member that is to be promoted, and records the choice if it is the operator's to make.
func (p *planner) name(chosen Member, ballot election.Shard) int64 {
	record := &p.plan.State.Shards[chosen.Shard]
	// An earlier pass made the same choice and did not get to carry it out. It stands as it was stored, so that an
	// operator which keeps dying after its first write still gets to the order.
	if stored := p.State.Shards[chosen.Shard]; stored.Primary == chosen.Name && stored.Term >= ballot.NextTerm() && stored.Term != stored.Announced {
		record.Predecessor, record.Primary, record.Term = stored.Predecessor, stored.Primary, stored.Term
		return stored.Term
	}
	term := max(ballot.NextTerm(), record.Term+1, p.Now.UnixMilli())
	if p.operatorIsAuthority() {
		record.Predecessor = cmp.Or(record.Predecessor, record.Primary)
		record.Primary, record.Term = chosen.Name, term
	}
	return term
}

// waitForCopies says which members a shard is waiting for. It is a stall once one of them cannot come by itself.
func (p *planner) waitForCopies(shard Set, ballot election.Shard) {
	var awaited []string
	var stuck, lost bool
	for _, unaccounted := range ballot.Unaccounted() {
		m, _ := shard.find(unaccounted.Name)
		awaited = append(awaited, fmt.Sprintf("%s (%s)", m.Name, cmp.Or(p.trouble(m), p.lag(m))))
		stuck, lost = stuck || p.trouble(m) != "", lost || p.lost(m)
	}
	if !stuck {
		return
	}
	advice := "put right what keeps it from running"
	if lost {
		advice = "bring that back, or " + acceptAdvice(shard.Index)
	}
	p.stall(api.ReasonWaitingForCopy, fmt.Sprintf("shard %d has no primary and waits for %s, which may hold its newest data; %s",
		shard.Index, strings.Join(awaited, " and "), advice))
}

func acceptAdvice(shard int) string {
	return fmt.Sprintf("annotate the instance with %s=%d to go on with what is left", api.AnnotationAcceptDataLoss, shard)
}
