package plan

import (
	"fmt"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Promotion is the choice of a member as the primary of its shard.
type Promotion struct {
	Member Member
	Cause  Cause
}

// Cause is why a member is promoted.
type Cause int

// The causes of a promotion in a shard that has no primary.
const (
	CauseNewShard Cause = iota + 1
	CauseAllCopiesLost
	// CauseOnlySnapshotLeft is for a member that loaded a full sync whose source was lost meanwhile.
	CauseOnlySnapshotLeft
	CausePrimaryExited
	// CausePrimarySilent is the only cause for which the old primary may still run, so its lease must have ended.
	CausePrimarySilent
	CausePrimaryRestarted
	CauseBestVolume
	CauseNoElection
)

// The causes of a handover, in which the primary takes part.
const (
	CausePrimaryStopping Cause = iota + 100
	CauseDiskFull
	CauseUserRequest
	CauseNodeCordoned
	CauseRoll
	CauseScaleIn
	CauseSpread
)

func (c Cause) isHandover() bool { return c >= CausePrimaryStopping }

// explain puts a promotion's cause into words. The agent repeats them in its reports, for the Event.
func (s *Snapshot) explain(promotion Promotion) string {
	old, _ := s.Shards[promotion.Member.Shard].Primary()
	switch promotion.Cause {
	case CauseNewShard:
		return "the shard is new"
	case CauseAllCopiesLost:
		return "every copy was lost, so the shard starts empty"
	case CauseOnlySnapshotLeft:
		return "every copy was lost but the snapshot of its first sync, which lacks the writes since"
	case CausePrimaryExited:
		return "the primary's server stopped, and this replica was the furthest ahead"
	case CausePrimarySilent:
		return fmt.Sprintf("the primary was silent for %s, and this replica was the furthest ahead", s.timeout())
	case CausePrimaryRestarted:
		return "it restarted with its volume, and no other had been promoted"
	case CauseBestVolume:
		return "no primary was running, and its volume holds the best copy"
	case CauseNoElection:
		return "the old primary is gone, no election was possible, and this replica was the furthest ahead"
	case CausePrimaryStopping:
		return "the pod of " + old.Name + " is shutting down"
	case CauseDiskFull:
		return old.Name + " cannot write to its disk"
	case CauseUserRequest:
		return "the promote annotation asked for it"
	case CauseNodeCordoned:
		return "node " + old.Pod.Node.Name + " is cordoned"
	case CauseRoll:
		return old.Name + " is to be replaced"
	case CauseScaleIn:
		return old.Name + " is being removed"
	case CauseSpread:
		return "that spreads the primaries over more nodes or zones"
	}
	return ""
}

// promote makes a member the primary of a shard that has none.
func (p *planner) promote(promotion Promotion) {
	m, reason := promotion.Member, p.explain(promotion)
	order := &protocol.Promote{Term: p.startElection(promotion), Holding: m.Report.Copy.Term, Reason: reason}
	step := Step{
		Member: m, Cause: promotion.Cause,
		Action: Order{Order: protocol.Order{Appoint: order}, OutlastVouch: promotion.Cause == CausePrimarySilent},
		Why:    fmt.Sprintf("making %s the primary of shard %d: %s", m.Name, m.Shard, reason),
	}
	if promotion.Cause == CauseNoElection {
		for _, other := range p.copies(p.Shards[m.Shard]) {
			if other.Name != m.Name && other.Live() {
				order.Rivals = append(order.Rivals, other.Name)
			}
		}
	}
	if promotion.Cause == CauseNewShard {
		order.Slots = p.arch().foundingSlots(p.Snapshot, m.Shard)
	}
	if promotion.Cause == CauseAllCopiesLost || promotion.Cause == CauseOnlySnapshotLeft {
		step.Reason, step.Warning = api.EventDataLost, true
	}
	p.disrupt(step)
}

// startElection records a promotion, and returns the least term that the new primary may take.
func (p *planner) startElection(promotion Promotion) int64 {
	p.electing = true
	m := promotion.Member
	stored, record := p.State.Shards[m.Shard], &p.plan.State.Shards[m.Shard]
	nextTerm := p.copies(p.Shards[m.Shard]).NextTerm()
	term := max(nextTerm, record.Term+1, p.Now.UnixMilli())

	// An earlier reconcile may have stored the same choice and died before the order. Keeping its record as it is saves
	// a write, so that an operator which dies after every write still gets to the order.
	alreadyChosen := stored.Primary == m.Name && stored.Term >= nextTerm && stored.Term != stored.Announced
	if alreadyChosen {
		term = stored.Term
		record.Predecessor, record.Primary, record.Term = stored.Predecessor, stored.Primary, stored.Term
	}
	p.arch().recordChoice(p, promotion, term)
	return term
}
