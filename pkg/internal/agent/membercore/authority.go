package membercore

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// authorityOf is the one place where the agent chooses by architecture.
func authorityOf(bundle *protocol.Bundle) authority {
	switch bundle.Authority {
	case protocol.ByCluster:
		return byCluster{}
	case protocol.BySentinel:
		return bySentinel{}
	default:
		return byOperator{}
	}
}

// authority is how a primary is named, followed, fenced and replaced in one architecture.
type authority interface {
	traits() traits
	// addToSetup adds the options and accounts that the architecture needs.
	addToSetup(*Setup, Identity, *protocol.Bundle)
	// addElectionGates adds the gates that tell the authority whether it may choose this member.
	addElectionGates(*member, *Gates)
	// spellGates adds the gates to options. user sets an option to the spec's value, or else to a fallback.
	spellGates(g Gates, options map[string]string, user func(name, fallback string))

	// settled reports whether the member has a role that needs no query of its peers.
	settled(*member) bool
	// witnesses returns the agents outside the shard with which its primary registers, and the shard's name there.
	witnesses(*member) (agents []protocol.Member, group string)
	// consult returns whom to query for an election, and the function that adds their answers to its view.
	consult(*member) ([]protocol.Member, func(*election.View, shard))
	// electionTime is how long the authority may take to replace a primary.
	electionTime(*protocol.Bundle) time.Duration
	// requestElection has the authority promote this replica in place of a primary whose server has stopped.
	requestElection(m *member, predecessor string) effect.Task
	// lead makes the server a primary without asking anyone.
	lead(*member) effect.Task
	// follow makes the server a replica of the primary. It is nil if the server is one already, or cannot be yet.
	follow(m *member, primary election.Member) effect.Task
	// handoverStages lists the states of a handover from the primary.
	handoverStages(m *member, primary election.Member) ([]handoverStage, error)
	// completeGrant adds the authority's word to that of the replicas, and calls apply with what that means for the lease.
	completeGrant(m *member, bundle *protocol.Bundle, g grant, apply func(func(*primary)))
}

// traits are what the rules that all architectures share need to know of one.
type traits struct {
	// sharded servers have slots, and a bus to the other shards.
	sharded bool
	// fencesItself is true when a primary that is cut off stops without its agent. It needs a lease only while it is busy.
	fencesItself bool
	// redirectsClients is true when a former primary sends its clients on to the new one.
	redirectsClients bool
	// needsOperator is true when no replica is promoted while the operator is away.
	needsOperator bool
	// electsUnseen is true when a replica that does not answer may be promoted without the other members hearing of it.
	electsUnseen bool
}
