package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// Existing are the StatefulSets and claims that an instance has, whatever its state says.
type Existing struct {
	Sets   []ExistingSet
	Claims []ExistingClaim
}

// ExistingSet is a StatefulSet that the instance owns.
type ExistingSet struct {
	Name string
	UID  types.UID
}

// ExistingClaim is a claim that is named for one of the instance's pods.
type ExistingClaim struct {
	Pod            string
	Shard, Ordinal int
	Claim          Claim
}

// DeleteStatefulSet removes a shard or the Sentinels, with their pods.
type DeleteStatefulSet ExistingSet

func (DeleteStatefulSet) isAction() {}

// Prune returns the steps that delete the StatefulSets and claims that a scale-in has left over. The snapshot's state must
// be the stored one, and must have been through Adopt with the same objects.
func Prune(s *Snapshot, existing Existing) []Step {
	steps := s.pruneStorage()
	for _, set := range existing.Sets {
		isShard := slices.ContainsFunc(s.Shards, func(shard Set) bool { return shard.Name == set.Name })
		isSentinels := set.Name == s.Sentinels.Name && len(s.Sentinels.Members) > 0
		if !isShard && !isSentinels {
			steps = append(steps, Step{
				Member: Member{Shard: NoShard}, Action: DeleteStatefulSet(set), Why: "deleting StatefulSet " + set.Name + ", which is no longer needed",
			})
		}
	}
	for _, claim := range existing.Claims {
		if s.Outgrown(claim.Shard, claim.Ordinal) {
			steps = append(steps, Step{
				Member: Member{Name: claim.Pod, Shard: claim.Shard, Claim: new(claim.Claim)}, Action: DeleteClaim{},
				Why: "deleting the volume of " + claim.Pod + ", which is no longer a member",
			})
		}
	}
	return steps
}
