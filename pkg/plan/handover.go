package plan

import (
	"cmp"
	"fmt"
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// After so many failures in a row, a handover that a person asked for is refused, and any other is a stall.
const (
	refuseAfterFailures = 3
	stallAfterFailures  = 5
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
	for _, candidate := range p.copies(shard).Successors(primary.Name) {
		m, _ := shard.find(candidate.Name)
		if m.staying() && !p.failing(m) && keepsUp(m) {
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

// handOver moves the primary role to a successor without losing a write, if this is a good moment.
func (p *planner) handOver(promotion Promotion) {
	successor := promotion.Member
	shard := p.Shards[successor.Shard]
	primary, _ := shard.Primary()
	if p.disrupted[shard.Index] || p.electing || primary.cluster().Move.Running || p.mayBeSuperseded(shard, primary) {
		return
	}
	if successor.Report.Busy != "" {
		return // The order would hang, and the status with it.
	}
	// A primary that is stopping has no time to wait out a back-off.
	if last := successor.Report.Takeover; last.Failures > 0 && primary.staying() {
		failure := fmt.Sprintf("%s failed to take over from %s, and will try again: %s", successor.Name, primary.Name, last.Error)
		if last.Failures >= stallAfterFailures {
			p.stall(api.ReasonHandoverFailed, failure+"; its log may say why, and deleting its pod makes it sync afresh")
		}
		if last.BackingOff {
			p.progress("%s", failure)
			return
		}
	}
	if !p.arch().allowsHandover(p, primary, successor) {
		return
	}
	order := &protocol.Switchover{Term: p.startElection(promotion), Reason: p.explain(promotion)}
	p.disrupt(Step{
		Member: successor, Action: Order{Order: protocol.Order{Succeed: order}}, Cause: promotion.Cause,
		Why: fmt.Sprintf("handing shard %d over from %s to %s: %s", shard.Index, primary.Name, successor.Name, order.Reason),
	})
}

// handOverToBest hands over to the first of the successors, if there is any.
func (p *planner) handOverToBest(successors []Member, cause Cause) {
	if len(successors) > 0 {
		p.handOver(Promotion{Member: successors[0], Cause: cause})
	}
}

// isSuccessor reports whether the named member could take over from its shard's primary now.
func (p *planner) isSuccessor(shard Set, name string) bool {
	return slices.ContainsFunc(p.successors(shard), func(m Member) bool { return m.Name == name })
}

// relieveStoppingPrimary hands over from a primary whose pod is shutting down.
func (p *planner) relieveStoppingPrimary() {
	shard := p.Shards[0]
	if primary, ok := shard.Primary(); ok && !primary.staying() {
		p.handOverToBest(p.successors(shard), CausePrimaryStopping)
	}
}

// killBusyPrimary ends a primary that is past the busy timeout. A replica is then promoted as after any crash.
func (p *planner) killBusyPrimary() {
	shard := p.Shards[0]
	primary, ok := shard.Primary()
	if !ok || !primary.Report.Overdue || p.disrupted[shard.Index] || !p.copies(shard).HasHeir(primary.Report.Copy) {
		return
	}
	p.disrupt(Step{
		Member: primary, Action: Order{Order: protocol.Order{Depose: primary.Report.Copy.Term}}, Reason: api.EventServerBusy, Warning: true,
		Why: "killing the server of " + primary.Name + ", which has been busy for longer than spec.busyTimeout",
	})
}

// leaveFullDisks hands over from a primary that refuses writes because it cannot save, to a replica that can.
func (p *planner) leaveFullDisks() {
	for _, shard := range p.Shards {
		primary, ok := shard.Primary()
		if ok && refusesWritesForDisk(primary.Report) && p.State.Restore == nil {
			p.handOverToBest(p.successors(shard), CauseDiskFull)
		}
	}
}

// NotPromoting begins the Event that refuses a pod's request for the primary role. Programs know that Event by its
// api.AnnotationRefusedPromotion.
func NotPromoting(pod string) string { return "not promoting " + pod + ": " }

// honourPromotions acts on the promote annotation.
func (p *planner) honourPromotions() {
	if p.State.Restore != nil {
		return // A handover would start the restore over.
	}
	for _, m := range those(p.Own(), Member.wantsPromotion) {
		p.honourPromotion(m)
	}
}

func (m Member) wantsPromotion() bool { return m.Pod != nil && m.Pod.WantsPromotion }

func (p *planner) honourPromotion(m Member) {
	if m.Shard == NoShard {
		p.refusePromotion(m, "it is a Sentinel")
		return
	}
	shard := p.Shards[m.Shard]
	// With no primary in sight, either that is slow to answer or this very handover is half way.
	mayBeTakingOver := m.Running() && m.Report.Copy.Live && (m.Report.Claiming || !shard.Led())
	slowToAnswer := m.unseen() && m.Pod.Ready && !m.onLostNode()
	switch {
	case m.Running() && m.Report.Primary:
		p.routine(m, ClearPromote{}, m.Name+" is the primary")
	case mayBeTakingOver || slowToAnswer:
		// The request stands until a later snapshot can decide it.
	case !p.isSuccessor(shard, m.Name):
		p.refusePromotion(m, cmp.Or(p.failure(m).Message, p.syncHealth(m).Message, "it is not in sync"))
	case m.Pod.Node.Cordoned:
		p.refusePromotion(m, "its node is cordoned")
	case m.Report.Takeover.Failures >= refuseAfterFailures && m.Report.Takeover.BackingOff:
		p.refusePromotion(m, m.Report.Takeover.Error)
	default:
		p.handOver(Promotion{Member: m, Cause: CauseUserRequest})
	}
}

func (p *planner) refusePromotion(m Member, why string) {
	p.add(Step{Member: m, Action: ClearPromote{}, Reason: api.ReasonRefused, Warning: true, Why: NotPromoting(m.Name) + why})
}

// leaveCordonedNodes hands over before a drain gets to the primary.
func (p *planner) leaveCordonedNodes() {
	for _, shard := range p.Shards {
		primary, ok := shard.Primary()
		if !ok || !primary.Pod.Node.Cordoned || !primary.staying() || p.State.Restore != nil {
			continue
		}
		// A member that a roll or a scale-in is about to remove would only have to hand over again.
		successors := those(p.successors(shard), func(m Member) bool {
			return !m.Pod.Node.Cordoned && !p.outdated(m) && !p.retiring(m)
		})
		p.handOverToBest(successors, CauseNodeCordoned)
	}
}
