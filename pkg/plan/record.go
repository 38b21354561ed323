package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/state"
)

// recordPrimaries remembers who leads each shard, and announces every change, whoever made it.
func (p *planner) recordPrimaries() {
	for i, shard := range p.Shards {
		primary, ok := shard.Primary()
		if !ok {
			p.plan.State.Shards[i].Behind = p.lastBehind(shard)
			continue
		}
		if p.mayBeSuperseded(shard, primary) {
			if !primary.Report.Accepting && !p.canCancelHandover(shard, primary) {
				p.waitForCopies(shard)
			}
			continue
		}
		record, term := &p.plan.State.Shards[i], primary.Report.Copy.Term
		if record.Announced != 0 && record.Announced != term {
			p.announcePrimary(primary, *record)
		}
		record.Primary, record.Term, record.Announced = primary.Name, term, term
		record.Predecessor, record.Planned, record.Missed = "", false, primary.Report.Copy.Missed
		record.MissedOffset = primary.Report.Copy.MissedOffset
		record.Behind = nil
		if p.hasVolume(primary) && p.State.Formed {
			record.Behind = leftBehind(shard, primary.Report)
		}
	}
}

func (p *planner) announcePrimary(primary Member, before state.Shard) {
	why, old := primary.Report.Why, cmp.Or(before.Predecessor, before.Primary)
	if why.Renewed && old == primary.Name && why.Base.Term == before.Announced {
		return // No other was the primary in between.
	}
	step := Step{Member: primary, Action: Announce{}, Reason: api.EventFailover, Warning: true}
	switch {
	case primary.Report.Copy.Term < before.Announced:
		step.Why = fmt.Sprintf("%s is the primary of shard %d again, in place of %s, whose copy is gone", primary.Name, primary.Shard, old)
		why = protocol.Promotion{Base: protocol.BaseCopy{Term: primary.Report.Copy.Term}}
	case old == primary.Name:
		step.Why = fmt.Sprintf("%s is the primary of shard %d again: %s", primary.Name, primary.Shard, why.Reason)
	default:
		step.Why = fmt.Sprintf("%s is now the primary of shard %d, in place of %s: %s", primary.Name, primary.Shard, old, why.Reason)
	}
	if why.Planned {
		step.Reason, step.Warning = api.EventHandover, false
	}
	p.add(step)
	// Spreading must not undo a handover that a person asked for. The request stays on the pod until this same plan clears it.
	p.plan.State.Rebalance = p.arch().sharded() && !primary.wantsPromotion()
	if lacks := lostWrites(primary.Name, why, before); lacks != "" {
		p.add(Step{
			Member: primary, Action: Announce{}, Reason: api.EventDataLost, Warning: true,
			Why: fmt.Sprintf("shard %d goes on from the copy of %s, which lacks %s", primary.Shard, primary.Name, lacks),
		})
	}
}

// lostWrites says which acknowledged writes a new primary's copy is known to lack, or "". An empty start has its own Event.
func lostWrites(primary string, why protocol.Promotion, before state.Shard) string {
	switch {
	case why.Planned || why.Base.Term == 0:
		return ""
	case why.Base.Periodic:
		return "every write since its snapshot of " + time.UnixMilli(why.Base.Written).UTC().Format(time.RFC3339)
	case why.Base.Skipped:
		return "the writes that its server failed to run"
	case why.Base.Term == before.Announced && before.MissedOffset > 0 && why.BaseOffset >= before.MissedOffset:
		return "" // It caught up after the record was made.
	case why.Base.Term <= before.Announced && slices.Contains(before.Missed, primary):
		return "the writes that " + cmp.Or(before.Predecessor, before.Primary) + " acknowledged while it was not in sync"
	}
	return ""
}

// lastBehind names the replicas that did not keep up with a shard's recorded primary. That one's last report is newer than the
// record, but is lost with its pod and when the operator restarts.
func (s *Snapshot) lastBehind(shard Set) []string {
	record := s.State.Shards[shard.Index]
	old, _ := shard.find(record.Primary)
	if last := old.LastReport; s.hasVolume(old) && last != nil && last.Copy.WasPrimary && last.Copy.Term == record.Term {
		return leftBehind(shard, last)
	}
	return record.Behind
}

// leftBehind names the replicas that do not keep up with the primary whose report this is.
func leftBehind(shard Set, primary *protocol.Report) []string {
	var names []string
	for _, m := range shard.Members {
		if m.Name != primary.Member && !slices.Contains(primary.Copy.InSync, m.Name) {
			names = append(names, m.Name)
		}
	}
	return names
}

// mayBeSuperseded reports whether a member that cannot be asked may hold a later term than the primary's. Going back to
// the earlier one would have the operator grant leases to both, and its writes would be lost when the other returns.
func (s *Snapshot) mayBeSuperseded(shard Set, primary Member) bool {
	record := &s.State.Shards[shard.Index]
	switch term := primary.Report.Copy.Term; {
	case record.Term <= term || record.Primary == primary.Name:
		return false
	case record.Announced > term:
		return len(s.copies(shard).Unaccounted()) > 0 // Its successor's replicas hold that term too.
	case record.Planned && primary.Report.Revoked >= record.Term:
		return false
	}
	return isUnaccounted(s.copies(shard), record.Primary)
}

func isUnaccounted(copies election.Shard, name string) bool {
	return slices.ContainsFunc(copies.Unaccounted(), func(m election.Member) bool { return m.Name == name })
}

// canCancelHandover reports whether the primary's recorded successor never got as far as having it pause its writes.
func (s *Snapshot) canCancelHandover(shard Set, primary Member) bool {
	record := s.State.Shards[shard.Index]
	return record.Planned && record.Announced <= primary.Report.Copy.Term && primary.Report.Revocable
}

// cancelHandovers gives the role back to a primary whose successor has gone silent before it took over.
func (p *planner) cancelHandovers() {
	for _, shard := range p.Shards {
		primary, ok := shard.Primary()
		if ok && p.mayBeSuperseded(shard, primary) && p.canCancelHandover(shard, primary) {
			record := p.State.Shards[shard.Index]
			p.routine(primary, Order{Order: protocol.Order{Revoke: record.Term}}, "calling off the handover to "+record.Primary)
		}
	}
}

// unstartedHandover returns a shard's primary if the state names a successor that is fit to take over and has not.
func (p *planner) unstartedHandover(shard Set) (Member, bool) {
	record := p.State.Shards[shard.Index]
	if !record.Planned || p.disrupted[shard.Index] {
		return Member{}, false
	}
	primary, hasPrimary := shard.Primary()
	if !hasPrimary || record.Announced != primary.Report.Copy.Term || record.Term <= record.Announced {
		return Member{}, false
	}
	return primary, p.isSuccessor(shard, record.Primary)
}

// keepUnstartedHandovers leaves it to Converge to withdraw a handover that it may be about to order again. Otherwise an
// operator that dies after each write would withdraw it and record it by turns, and never get to the order.
func (p *planner) keepUnstartedHandovers() {
	for i, shard := range p.Shards {
		if _, unstarted := p.unstartedHandover(shard); unstarted {
			record, stored := &p.plan.State.Shards[i], p.State.Shards[i]
			record.Primary, record.Term, record.Predecessor, record.Planned = stored.Primary, stored.Term, stored.Predecessor, true
		}
	}
}

// withdrawUnstartedHandovers records the primary again. A later rule that still wants the handover puts it back.
func (p *planner) withdrawUnstartedHandovers() {
	for i, shard := range p.Shards {
		if primary, unstarted := p.unstartedHandover(shard); unstarted {
			record := &p.plan.State.Shards[i]
			record.Primary, record.Term, record.Predecessor, record.Planned = primary.Name, primary.Report.Copy.Term, "", false
		}
	}
}
