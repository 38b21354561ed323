package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// requested is the reason of a handover that a person asked for, which spreading must not undo.
const requested = "the promote annotation asked for it"

// After so many failures in a row, a handover that a person asked for is refused, and any other is a stall.
const (
	requestedTakeovers = 3
	stallingTakeovers  = 5
)

// successors returns the replicas that could take over from a shard's primary now, best first.
func (p *planner) successors(shard Set) []Member {
	primary, ok := shard.Primary()
	if !ok {
		return nil
	}
	// A primary that is stopping no longer says who keeps up. The successor checks that again in any case.
	keepsUp := func(m Member) bool {
		return primary.Report.Stopping || slices.Contains(primary.Report.Copy.InSync, m.Name)
	}
	var successors []Member
	for _, candidate := range p.ballot(shard).Successors(primary.Name) {
		if m, _ := shard.find(candidate.Name); m.staying() && p.trouble(m) == "" && keepsUp(m) {
			successors = append(successors, m)
		}
	}
	slices.SortStableFunc(successors, func(a, b Member) int {
		return cmp.Or(
			cmp.Compare(btoi(a.Pod.Node.Cordoned), btoi(b.Pod.Node.Cordoned)),
			cmp.Compare(a.Report.Takeover.Failures, b.Report.Takeover.Failures),
		)
	})
	return successors
}

func btoi(b bool) int {
	if b {
		return 1
	}
	return 0
}

// handOver moves the primary role to a successor without losing a write, if this is a good moment.
func (p *planner) handOver(to Member, reason string) {
	shard := p.Shards[to.Shard]
	primary, _ := shard.Primary()
	if p.disrupted[to.Shard] || p.electing || primary.cluster().Move.Running || p.mayBeSuperseded(shard, primary) {
		return
	}
	// A primary that is stopping has no time to wait.
	if last := to.Report.Takeover; last.Failures > 0 && primary.staying() {
		failure := fmt.Sprintf("%s failed to take over from %s, and will try again: %s", to.Name, primary.Name, last.Error)
		if last.Failures >= stallingTakeovers {
			p.stall(api.ReasonHandoverFailed, failure+"; its log may say why, and deleting its pod makes it sync afresh")
		}
		if last.BackingOff {
			p.progress("%s", failure)
			return
		}
	}
	// A cluster holds no election for a shard without slots.
	if p.spec().IsCluster() && len(primary.cluster().Self.Slots) == 0 {
		return
	}
	// Voters refuse a replica whose primary they do not know as such, and the primary's writes would be held in vain.
	if p.spec().IsCluster() && (!p.works(to) || p.disagreement(to) != "" || p.disagreement(primary) != "" || p.slotsMoving() || p.missesVotes(to)) {
		return
	}
	p.electing = true
	succeed := &protocol.Switchover{Term: p.name(to, p.ballot(shard)), Reason: reason}
	p.plan.State.Shards[to.Shard].Planned = p.operatorIsAuthority()
	p.disrupt(Step{
		Member: to, Action: Order{Order: protocol.Order{Succeed: succeed}},
		Why: fmt.Sprintf("handing shard %d over from %s to %s: %s", to.Shard, primary.Name, to.Name, reason),
	})
}

// missesVotes reports whether a voter has no working link to a cluster's replica. It may still be dialling the pod before.
func (s *Snapshot) missesVotes(replica Member) bool {
	voters, _ := s.primaries()
	return slices.ContainsFunc(voters, func(voter Member) bool {
		seen, _ := voter.cluster().Peer(replica.cluster().Self.ID)
		return seen.Unanswered
	})
}

// relieveStoppingPrimaries is for the operator's own shards. Under another authority the agent arranges it.
func (p *planner) relieveStoppingPrimaries() {
	if !p.operatorIsAuthority() {
		return
	}
	shard := p.Shards[0]
	primary, ok := shard.Primary()
	if successors := p.successors(shard); ok && !primary.staying() && len(successors) > 0 {
		p.handOver(successors[0], "the pod of "+primary.Name+" is shutting down")
	}
}

// deposeBusyPrimaries ends a primary that is past the busy timeout, after which a replica is promoted as for any crash.
// Under another authority the agent does that itself.
func (p *planner) deposeBusyPrimaries() {
	if !p.operatorIsAuthority() {
		return
	}
	shard := p.Shards[0]
	if primary, ok := shard.Primary(); ok && primary.Report.Overdue && !p.disrupted[shard.Index] && p.ballot(shard).HasHeir(primary.Report.Copy) {
		p.disrupt(Step{
			Member: primary, Action: Order{Order: protocol.Order{Depose: primary.Report.Copy.Term}}, Reason: api.EventServerBusy, Warning: true,
			Why: "killing the server of " + primary.Name + ", which has been busy for longer than spec.busyTimeout",
		})
	}
}

// leaveFullDisks hands over from a primary that refuses writes because it cannot save, to a replica that can.
func (p *planner) leaveFullDisks() {
	for _, shard := range p.Shards {
		primary, ok := shard.Primary()
		if successors := p.successors(shard); ok && refusesWritesForDisk(primary.Report) && len(successors) > 0 && p.State.Restore == nil {
			p.handOver(successors[0], primary.Name+" cannot write to its disk")
		}
	}
}

// NotPromoting begins the Event that refuses a pod's request for the primary role.
func NotPromoting(pod string) string { return "not promoting " + pod + ": " }

// honourPromotions acts on the promote annotation.
func (p *planner) honourPromotions() {
	if p.State.Restore != nil {
		return // A handover would start the restore over.
	}
	for _, m := range those(p.Own(), func(m Member) bool { return m.Pod != nil && m.Pod.WantsPromotion }) {
		refuse := func(why string) {
			p.tell(Step{Member: m, Action: ClearPromote{}, Reason: api.ReasonRefused, Warning: true, Why: NotPromoting(m.Name) + why})
		}
		switch {
		case m.Shard == NoShard:
			refuse("it is a Sentinel")
		case m.Running() && m.Report.Primary:
			p.routine(m, ClearPromote{}, m.Name+" is the primary")
		case m.Running() && m.Report.Claiming && m.Report.Copy.Live:
		case m.Running() && m.Report.Copy.Live && !p.Shards[m.Shard].Led():
			// The primary is slow to answer, or this very handover is half way. Either passes.
		case m.Report == nil && m.Pod.Ready && !m.down() && !m.onLostNode():
			// It is slow to answer itself.
		case !slices.ContainsFunc(p.successors(p.Shards[m.Shard]), func(s Member) bool { return s.Name == m.Name }):
			refuse(cmp.Or(p.trouble(m), p.lag(m), "it is not in sync"))
		case m.Pod.Node.Cordoned:
			refuse("its node is cordoned")
		case m.Report.Takeover.Failures >= requestedTakeovers && m.Report.Takeover.BackingOff:
			refuse(m.Report.Takeover.Error)
		default:
			p.handOver(m, requested)
		}
	}
}

// leaveCordonedNodes hands over before a drain gets to the primary.
func (p *planner) leaveCordonedNodes() {
	for _, shard := range p.Shards {
		primary, ok := shard.Primary()
		if !ok || !primary.Pod.Node.Cordoned || !primary.staying() || p.State.Restore != nil {
			continue
		}
		// Not to a member that a roll or a scale-in would hand back from.
		successors := those(p.successors(shard), func(m Member) bool {
			return !m.Pod.Node.Cordoned && !p.outdated(m) && !p.retiring(m)
		})
		if len(successors) > 0 {
			p.handOver(successors[0], "node "+primary.Pod.Node.Name+" is cordoned")
		}
	}
}

// calm is how long an instance must have been whole before its primaries are moved for the sake of spread.
const calm = 20 * time.Second

// spreadPrimaries undoes the crowding that failovers and rolls leave. Each handover strictly lowers it, so they end.
func (p *planner) spreadPrimaries() {
	if !p.plan.State.Rebalance || !p.whole || p.electing {
		return
	}
	primaries, _ := p.primaries()
	var best Member
	least := crowding(primaries)
	for i, shard := range p.Shards {
		for _, successor := range those(p.successors(shard), func(m Member) bool { return !m.Pod.Node.Cordoned }) {
			moved := slices.Clone(primaries)
			if moved[i] = successor; slices.Compare(crowding(moved), least) < 0 {
				best, least = successor, crowding(moved)
			}
		}
	}
	switch due := p.WholeSince.Add(calm); {
	case best.Name == "":
		p.plan.State.Rebalance = false
	case p.Now.Before(due):
		p.recheckAt(due)
	default:
		p.handOver(best, "that spreads the primaries over more nodes or zones")
	}
}

// crowding counts the pairs of members that share a node, then those that share a zone.
func crowding(members []Member) []int {
	pairs := make([]int, 2)
	nodes, zones := map[string]int{}, map[string]int{}
	for _, m := range members {
		pairs[0] += nodes[m.Pod.Node.Name]
		pairs[1] += zones[m.Pod.Node.Zone]
		nodes[m.Pod.Node.Name]++
		zones[m.Pod.Node.Zone]++
	}
	return pairs
}
