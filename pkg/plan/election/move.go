package election

import (
	"fmt"
	"slices"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// View is what one agent knows when its member is not a settled primary or replica.
type View struct {
	Self      string
	Shard     Shard
	Authority protocol.Authority
	// Named is the member that the authority calls the primary, or "" if it is silent or not the agent's to ask.
	Named string
	// Disputed is true when too few Sentinels agree on Named to rule out that the rest have chosen another.
	Disputed bool
	// ByMinority is true while at most half of the Sentinels name Named. The rest may still grant its predecessor a lease.
	ByMinority bool
	// CutOff is true while most Sentinels do not answer. They may back the predecessor when it has restarted.
	CutOff bool
	// Chosen is true while a Sentinel that leads a failover waits to see this member as a primary.
	Chosen bool
	// OthersMayGrant is true while the Sentinels could be granting another member a lease.
	OthersMayGrant bool
	// Writer is the latest primary that the shard's witnesses have heard from: the Sentinels, or members of other shards.
	Writer protocol.Writer
	// Persistent is true when a silent member's copy may return on its volume.
	Persistent bool
	// Unlisted is true when the bundle does not list the member, as in a scale-in, or may not list the others. It only seems alone.
	Unlisted bool
	// PromisedTo is the primary whose lease this member has extended and which may still rely on that.
	PromisedTo string
	// VouchedFor is the primary that the Sentinels know of, while it may hold a lease from them.
	VouchedFor string
	// PartedFromVoter is true when a cluster's primary that this replica does not hear may be running.
	PartedFromVoter bool
}

// Action is what an agent does about its member's role.
type Action int

// The actions.
const (
	Wait Action = iota
	// Follow replicates from Move.Member.
	Follow
	// Confirm accepts a promotion that the authority made.
	Confirm
	// Ask has the authority replace Move.Member, whose server is known to have stopped.
	Ask
	// Resume takes the primary role, which no other copy has a claim to.
	Resume
	// Hold makes the server a replica of no one, when it is a primary that has no right to be.
	Hold
	// Proclaim tells the Sentinels that the member which one of them chose is a primary. They would see it up to a second later.
	Proclaim
)

// Move is an action, whom it concerns, and why.
type Move struct {
	Action Action
	Member string
	Reason string
}

// Next decides an agent's move. Silence never makes a member the primary: Resume needs an answer from every other
// member or the authority's word, and a member without a copy is only ever promoted by the operator.
func Next(v View) Move {
	self := v.Shard.Find(v.Self)
	if !self.running() {
		return Move{}
	}
	primary, hasPrimary := v.Shard.Primary()
	if self.Report.Claiming && self.Report.Copy.Live {
		return v.judgeClaim(primary, hasPrimary)
	}
	if hasPrimary {
		switch {
		case primary.Name != v.Self:
			return Move{Follow, primary.Name, primary.Name + " is the primary"}
		case v.superseded():
			return Move{Hold, "", v.Writer.Primary + " has been the primary since, and may hold writes that this copy lacks"}
		}
		return Move{}
	}
	if self.Report.Primary {
		if v.Authority == protocol.ByCluster {
			return Move{}
		}
		return Move{Hold, "", "another member holds a copy from a later primary"}
	}
	if self.Report.Claiming && v.Authority != protocol.ByCluster {
		return Move{Hold, "", "it was made a primary before it had synced"}
	}
	best, anyCopy := v.Shard.Best()
	holdsBestCopy := anyCopy && best.Name == v.Self
	if !holdsBestCopy || self.Report.Stopping || v.Unlisted || v.rivalClaims() {
		return Move{}
	}
	if v.Authority == protocol.ByOperator && len(v.Shard) > 1 {
		return Move{}
	}
	return v.fillVacancy(self)
}

// Behind reports whether the witnesses say that this live copy lacks writes which a primary has on its volume.
func (v View) Behind() bool {
	self := v.Shard.Find(v.Self).Report
	held := protocol.Writer{Term: self.Copy.Term, Offset: self.Gauges.Offset}
	return v.Persistent && self.Copy.Live && slices.Contains(v.Writer.Missed, v.Self) && held.Compare(v.Writer) < 0
}

// superseded reports whether a primary that was cut off has had a successor that it must not replace: one with writes that
// may yet return, or a new pod of its own name.
func (v View) superseded() bool {
	later := v.Writer.Term > v.Shard.Find(v.Self).Report.Copy.Term
	return v.hasNamesake() || later && v.awaitsCopy()
}

// hasNamesake reports whether a new pod of this member's name has been the primary, while this one ran on where no Service leads.
func (v View) hasNamesake() bool {
	return v.Writer.Primary == v.Self && v.Writer.Term > v.Shard.Find(v.Self).Report.Copy.Term
}

// awaitsCopy reports whether this copy is known to lack writes that a member which does not answer may have.
func (v View) awaitsCopy() bool {
	return (v.Shard.Find(v.Self).Report.LeftBehind || v.Behind()) && len(v.Shard.Unaccounted()) > 0
}

// judgeClaim handles a replica that finds its server promoted.
func (v View) judgeClaim(primary Member, hasPrimary bool) Move {
	self := v.Shard.Find(v.Self).Report
	best, anyCopy := v.Shard.Best()
	bestIsOnVolume := anyCopy && !best.Report.Copy.Live
	switch {
	case v.Authority == protocol.ByCluster && hasPrimary && len(self.Cluster.Self.Slots) == 0:
		return Move{Follow, primary.Name, "it has no slots, and " + primary.Name + " is the primary"}
	case v.Authority == protocol.ByCluster:
		return Move{Confirm, "", "the cluster elected it when the primary stopped answering"}
	case hasPrimary && primary.Report.Accepting:
		return Move{Follow, primary.Name, "it was promoted while " + primary.Name + " takes writes"}
	case v.Authority == protocol.ByOperator:
		return Move{Hold, "", "it was promoted, but not by the operator"}
	case self.Copy.Term < v.Shard.NextTerm()-1:
		return Move{Hold, "", "it was promoted though another member holds a copy from a later primary"}
	case bestIsOnVolume || v.awaitsCopy():
		return Move{Hold, "", "it was promoted though another member's volume has writes that it lacks"}
	case v.Named == v.Self && !v.Bound() && !v.predecessorMayRenew():
		return Move{Confirm, "", "Sentinel promoted it when the primary stopped answering"}
	case v.Chosen && v.Named != v.Self:
		return Move{Proclaim, "", "a Sentinel has promoted it"}
	case self.Stranded && !hasPrimary && v.Named != v.Self:
		return Move{Hold, "", "no Sentinel confirmed its promotion"}
	}
	return Move{}
}

// predecessorMayRenew reports whether a member out of reach could get a lease from Sentinels that missed the promotion.
func (v View) predecessorMayRenew() bool {
	return v.ByMinority && slices.ContainsFunc(v.Shard, func(m Member) bool {
		mayRestartUnseen := m.Report == nil || m.Report.State == protocol.Exited
		return m.outOfReach() || v.CutOff && mayRestartUnseen
	})
}

// MayHaveSuccessor reports whether another member has been promoted, or is out of reach while the authority names it.
func (v View) MayHaveSuccessor() bool {
	namesAnother := v.Named != "" && v.Named != v.Self && v.Shard.Find(v.Named).MayServe()
	return namesAnother || slices.ContainsFunc(v.Shard, Member.Promoted)
}

// Bound reports whether a primary may still be acknowledging writes under a lease that this member has to wait out.
func (v View) Bound() bool { return v.mayUseLease(v.PromisedTo) || v.mayUseLease(v.VouchedFor) }

func (v View) mayUseLease(primary string) bool {
	if primary == "" {
		return false
	}
	// A pod that was deleted by force may run on where no Service leads. Its replica's link is what shows that.
	holder, self := v.Shard.Find(primary), v.Shard.Find(v.Self)
	holderTakesWrites := holder.Report != nil && holder.Report.Accepting
	stillLinked := self.Report != nil && self.Report.Linked
	return holder.MayServe() || holderTakesWrites || stillLinked
}

// rivalClaims reports whether another member has been promoted and is about to be confirmed, or has been superseded
// and is about to step down. In a cluster that one steps down only when it sees its successor.
func (v View) rivalClaims() bool {
	return slices.ContainsFunc(v.Shard, func(m Member) bool {
		aboutToStepDown := m.Live() && m.Report.Accepting && v.Authority != protocol.ByCluster
		return m.Name != v.Self && (m.Promoted() || aboutToStepDown)
	})
}

// fillVacancy is for the holder of the best copy in a shard with no primary in sight.
func (v View) fillVacancy(self Member) Move {
	allAnswered := len(v.Shard.Unaccounted()) == 0
	if !self.Live() {
		held := self.Report.Copy
		stillNamed := v.Named == v.Self && !v.Disputed
		wasLatestPrimary := held.WasPrimary && v.Writer.Term <= held.Term
		switch {
		case allAnswered:
			return Move{Resume, "", "no primary was running, every member answered, and its volume holds the best copy"}
		// A periodic snapshot may be hours behind a replica that does not answer.
		case stillNamed && wasLatestPrimary && !held.Periodic:
			return Move{Resume, "", "it restarted with its volume, and no other had been promoted"}
		}
		return Move{}
	}
	if v.hasNamesake() {
		return Move{}
	}
	// The name alone is not enough, since a namesake that has just been promoted has yet to tell the witnesses.
	wasDemoted := v.Named == v.Self && self.Report.Copy.WasPrimary
	// With no vote, a cluster's replica could give its side of a cut a majority. The operator can tell a cut from a voter's end.
	if allAnswered && (self.Report.Stranded && !v.PartedFromVoter || wasDemoted) {
		return Move{Resume, "", "no primary was running, every member answered, and it holds the best copy"}
	}
	if v.awaitsCopy() {
		return Move{}
	}
	predecessor := v.Named
	if self.Report.Following != "" && v.Authority == protocol.ByCluster {
		predecessor = self.Report.Following
	}
	// A primary that is merely silent is the authority's to time out. A silent replica may be asking too, so the authority's
	// own election goes first. That does not come if the primary restarts in time.
	predecessorMayServe := predecessor != "" && v.Shard.Find(predecessor).MayServe()
	rivalMayAsk := !self.Report.Stranded && slices.ContainsFunc(v.Shard, Member.outOfReach)
	// The bus tells of a member's election before its own agent does.
	predecessorHasWon := v.Authority == protocol.ByCluster && v.Shard.Find(predecessor).Live()
	if self.Report.Linked || predecessorMayServe || rivalMayAsk || predecessorHasWon {
		return Move{}
	}
	return Move{Ask, predecessor, fmt.Sprintf("the server of %s stopped, and this replica was the furthest ahead", predecessor)}
}
