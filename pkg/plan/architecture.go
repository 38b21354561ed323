package plan

import (
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// A rule looks at the snapshot and adds steps to the plan. Rules run in the order of their list, and a shard that one
// rule has disrupted is left alone by the rest.
type rule func(*planner)

// architecture holds all that the planner does differently for spec.arch replica, failover and cluster.
type architecture interface {
	repairRules() []rule
	convergeRules() []rule
	authority
	keyspace
}

// authority is the part of an architecture that depends on who chooses a shard's primary. See authority.go.
type authority interface {
	// promoteReplica is for a shard with no primary, whose best copy is a running replica's.
	promoteReplica(p *planner, v vacancy)
	// promoteFromVolume is for a shard with no primary, whose best copy has been loaded from a member's files.
	promoteFromVolume(p *planner, v vacancy)
	// recordChoice writes a promotion to the state before it is ordered, if the choice is the operator's to make.
	recordChoice(p *planner, promotion Promotion, term int64)
	// allowsHandover reports whether the authority would go along with a handover now.
	allowsHandover(p *planner, primary, successor Member) bool
	// backs reports whether those who could replace a primary are on its side. If so, members that the operator cannot
	// reach cannot have elected another.
	backs(s *Snapshot, primary Member) bool
}

// keyspace is the part of an architecture that depends on whether keys are spread over shards. See keyspace.go.
type keyspace interface {
	sharded() bool
	// unownedSlots returns the slots that no shard's primary claims.
	unownedSlots(s *Snapshot) slots.Set
	// foundingSlots returns the slots that the first primary of a new shard starts with.
	foundingSlots(s *Snapshot, shard int) slots.Set
	// nextMove returns the next slot move toward an even spread, if any is needed.
	nextMove(s *Snapshot) (move, bool)
	// gossipHealth says how the other nodes' view of a working member differs from its own.
	gossipHealth(s *Snapshot, m Member) Health
}

// arch is the one place in which the planner looks at spec.arch to choose its rules.
func (s *Snapshot) arch() architecture {
	switch s.State.Accepted.Arch {
	case api.ArchCluster:
		return clusterArch{}
	case api.ArchFailover:
		return failoverArch{}
	default:
		return replicaArch{}
	}
}

// replicaArch has one shard, whose primary the operator chooses.
type replicaArch struct {
	operatorAuthority
	oneShard
}

func (replicaArch) repairRules() []rule {
	return []rule{
		(*planner).recordPrimaries,
		(*planner).cancelHandovers,
		(*planner).syncRoleLabels,
		(*planner).acceptDataLoss,
		(*planner).remountVolumes,
		(*planner).fillVacancies,
		(*planner).relieveStoppingPrimary,
		(*planner).killBusyPrimary,
		(*planner).leaveFullDisks,
		(*planner).replaceLostMembers,
		(*planner).adviseOnStrandedVolumes,
		(*planner).honourPromotions,
		(*planner).leaveCordonedNodes,
		(*planner).keepUnstartedHandovers,
	}
}

func (replicaArch) convergeRules() []rule {
	return []rule{
		(*planner).withdrawUnstartedHandovers,
		(*planner).replaceBrokenPods,
		(*planner).resize,
		(*planner).retireShards, // Empty claims that a cluster of the same name left behind make surplus shards.
		(*planner).retireMembers,
		(*planner).roll,
		(*planner).warn,
		(*planner).announceNotices,
	}
}

// failoverArch has one shard, whose primary Sentinel chooses. A ValkeySentinel is such an instance with no shard. The
// agents hand over from a stopping primary and kill a busy one by themselves, as they do in a cluster.
type failoverArch struct {
	sentinelAuthority
	oneShard
}

func (failoverArch) repairRules() []rule {
	return []rule{
		(*planner).recordPrimaries,
		(*planner).cancelHandovers, // One may be left from before a change of spec.arch.
		(*planner).syncRoleLabels,
		(*planner).acceptDataLoss,
		(*planner).remountVolumes,
		(*planner).fillVacancies,
		(*planner).leaveFullDisks,
		(*planner).replaceLostMembers,
		(*planner).adviseOnStrandedVolumes,
		(*planner).honourPromotions,
		(*planner).leaveCordonedNodes,
	}
}

func (failoverArch) convergeRules() []rule {
	return []rule{
		(*planner).replaceBrokenPods,
		(*planner).resize,
		(*planner).retireShards,
		(*planner).retireMembers,
		(*planner).roll,
		(*planner).rollSentinels,
		(*planner).warn,
		(*planner).announceNotices,
	}
}

// clusterArch has several shards, whose primaries are chosen by the vote of the other primaries.
type clusterArch struct {
	clusterAuthority
	hashSlots
}

func (clusterArch) repairRules() []rule {
	return []rule{
		(*planner).recordPrimaries,
		(*planner).syncRoleLabels,
		(*planner).acceptDataLoss,
		(*planner).remountVolumes,
		(*planner).fillVacancies,
		(*planner).leaveFullDisks,
		(*planner).replaceLostMembers,
		(*planner).adviseOnStrandedVolumes,
		(*planner).introduceNodes,
		(*planner).forgetStaleNodes,
		(*planner).coverSlots,
		(*planner).finishOpenSlots,
		(*planner).bumpStaleEpochs,
		(*planner).honourPromotions,
		(*planner).leaveCordonedNodes,
	}
}

func (clusterArch) convergeRules() []rule {
	return []rule{
		(*planner).replaceBrokenPods,
		(*planner).resize,
		(*planner).reshard,
		(*planner).retireShards,
		(*planner).retireMembers,
		(*planner).roll,
		(*planner).spreadPrimaries,
		(*planner).warn,
		(*planner).announceNotices,
	}
}
