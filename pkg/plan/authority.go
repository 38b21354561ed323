package plan

import (
	"cmp"
	"slices"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// operatorAuthority is the operator itself. It grants the primary's lease, so it knows when that has ended.
type operatorAuthority struct{}

func (operatorAuthority) promoteReplica(p *planner, v vacancy) {
	record, replica := p.State.Shards[v.shard.Index], v.best
	// A link that is still up leads to a server that may still run, whatever has become of its pod.
	stillLinked := replica.Report.Linked
	// Unless the record names another member that was seen to take the role, any silent member may be the primary.
	primaryIsUnknown := record.Primary == replica.Name || record.Term != record.Announced
	silentMayLead := v.copies.Find(record.Primary).MayServe() || primaryIsUnknown
	oldPrimaryMayRun := stillLinked || v.anyMayServe() && silentMayLead

	leaseEnds := p.LastVouch.Add(p.timeout())
	switch {
	case !oldPrimaryMayRun:
		p.promote(Promotion{Member: replica, Cause: CausePrimaryExited})
	case replica.Report.Silence != protocol.Silent:
		// The replica's last heartbeat ack may still extend the old primary's lease.
	case p.Now.Before(leaseEnds):
		p.requeueAt(leaseEnds)
	default:
		p.promote(Promotion{Member: replica, Cause: CausePrimarySilent})
	}
}

func (operatorAuthority) promoteFromVolume(p *planner, v vacancy) {
	record, held := p.State.Shards[v.shard.Index], v.best.Report.Copy
	isLatestPrimary := record.Primary == v.best.Name && held.Term >= record.Term
	switch {
	case len(v.copies.Unaccounted()) == 0:
		p.promote(Promotion{Member: v.best, Cause: CauseBestVolume})
	// A periodic snapshot may be hours behind a replica that does not answer.
	case isLatestPrimary && !held.Periodic:
		p.promote(Promotion{Member: v.best, Cause: CausePrimaryRestarted})
	default:
		p.waitForCopies(v.shard)
	}
}

// recordChoice also ends the lease grants to the old primary, since those follow the record.
func (operatorAuthority) recordChoice(p *planner, promotion Promotion, term int64) {
	record := &p.plan.State.Shards[promotion.Member.Shard]
	if record.Term != term {
		record.Predecessor = cmp.Or(record.Predecessor, record.Primary)
	}
	record.Primary, record.Term = promotion.Member.Name, term
	record.Planned = promotion.Cause.isHandover()
}

func (operatorAuthority) allowsHandover(*planner, Member, Member) bool { return true }

func (operatorAuthority) backs(s *Snapshot, primary Member) bool {
	return !s.mayBeSuperseded(s.Shards[primary.Shard], primary)
}

// electedAuthority is what Sentinel and a cluster have in common: they replace a primary without the operator, which
// steps in only where they cannot.
type electedAuthority struct{}

func (electedAuthority) promoteReplica(p *planner, v vacancy) {
	switch replica := v.best.Report; {
	// The record may be out of date: the authority may have promoted a silent member while the operator could not see.
	case replica.LeftBehind && len(v.copies.Unaccounted()) > 0:
		p.waitForCopies(v.shard)
	// Only the operator can know that the silent members are gone, which is what makes skipping the vote safe.
	case replica.Stranded && !v.anyMayServe() && !p.isPartedFromAVoter(v.best):
		p.promote(Promotion{Member: v.best, Cause: CauseNoElection})
	}
}

func (electedAuthority) promoteFromVolume(p *planner, v vacancy) {
	everyoneAnswers := all(v.copies, func(m election.Member) bool { return m.Report != nil })
	switch {
	case len(v.copies.Unaccounted()) > 0:
		p.waitForCopies(v.shard)
	// When everyone answers, the agents come to the same end by themselves.
	case !everyoneAnswers && !p.isPartedFromAVoter(v.best):
		p.promote(Promotion{Member: v.best, Cause: CauseBestVolume})
	}
}

func (electedAuthority) recordChoice(p *planner, promotion Promotion, _ int64) {
	p.plan.State.Shards[promotion.Member.Shard].Planned = false
}

// sentinelAuthority is a quorum of the Sentinels.
type sentinelAuthority struct{ electedAuthority }

func (sentinelAuthority) allowsHandover(*planner, Member, Member) bool { return true }

func (sentinelAuthority) backs(s *Snapshot, _ Member) bool {
	sentinels := s.watchers()
	return 2*count(sentinels, s.works) > len(sentinels)
}

// clusterAuthority is the vote of a cluster's primaries.
type clusterAuthority struct{ electedAuthority }

func (clusterAuthority) allowsHandover(p *planner, primary, successor Member) bool {
	// A cluster holds no election for a shard without slots.
	if len(primary.cluster().Self.Slots) == 0 {
		return false
	}
	// Voters refuse a replica whose primary they do not know as such, and the primary's writes would be paused in vain.
	votersKnowBoth := p.works(successor) && p.peersAgree(successor) && p.peersAgree(primary)
	return votersKnowBoth && !p.slotsMoving() && !p.missesVotes(successor) && !p.isPartedFromAVoter(successor)
}

func (clusterAuthority) backs(_ *Snapshot, primary Member) bool { return primary.cluster().OK }

// missesVotes reports whether a voter has no working link to a cluster's replica. The voter may still be dialling the
// replica's previous pod.
func (s *Snapshot) missesVotes(replica Member) bool {
	voters, _ := s.primaries()
	return slices.ContainsFunc(voters, func(voter Member) bool {
		seen, _ := voter.cluster().Peer(replica.cluster().Self.ID)
		return seen.Unanswered
	})
}

// isPartedFromAVoter reports whether a cluster's replica does not hear a primary that runs. Promoted with no vote, it could
// give its side of the cut a majority of its own.
func (s *Snapshot) isPartedFromAVoter(replica Member) bool {
	return slices.ContainsFunc(s.Members(), func(voter Member) bool {
		if !voter.Running() || voter.Report.Busy != "" || len(voter.cluster().Self.Slots) == 0 {
			return false
		}
		seen, known := replica.cluster().Peer(voter.cluster().Self.ID)
		if !known {
			return s.State.Formed && voter.Name != replica.Name
		}
		return !seen.Heard()
	})
}
