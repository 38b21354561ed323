package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Running is what Kubernetes shows of an instance, whatever its state says.
type Running struct {
	// Formed is true if the instance carries its finalizer.
	Formed bool
	// Sets holds the UID of each shard's StatefulSet.
	Sets map[int]types.UID
	// Volumes are those that each of the StatefulSets makes.
	Volumes []Volumes
	// Pods are those that have been given a role.
	Pods []RunningPod
}

// RunningPod is a pod that is, or has been, a member.
type RunningPod struct {
	Name           string
	UID            types.UID
	Shard, Ordinal int
	// Term is the one in which it was labelled as the primary, or zero if it is not.
	Term int64
}

// Adopt returns the state with all that runs. A state that was restored from an older copy lacks the shards, members and
// primaries that came since. They are taken in, so that only the rules which guard the data can remove them.
func Adopt(s state.State, running Running) state.State {
	s = s.Clone()
	if running.Formed {
		s.Formed, s.Restore = true, nil
	}
	if !s.Changes.Has(staged.Storage) && len(running.Volumes) > 0 {
		s.Accepted.Storage = adoptedStorage(s.Accepted.Storage, running.Volumes)
	}
	if !s.Formed || s.Accepted.SentinelsOnly {
		return s
	}
	var retired []types.UID
	isRetired := func(uid types.UID) bool {
		if !slices.Contains(s.Retired, uid) {
			return false
		}
		retired = append(retired, uid)
		return true
	}
	count := len(s.Shards)
	for shard, uid := range running.Sets {
		if shard >= len(s.Shards) && s.Accepted.IsCluster() && !isRetired(uid) {
			count = max(count, shard+1)
		}
	}
	if count > len(s.Shards) {
		s.Accepted.Shards = new(int32(count)) // The CRD bounded it. Going back to fewer is an ordinary scale-in.
		s.Shards = grown(s.Shards, count, func(int) int { return s.Accepted.ShardSize() })
	}
	for _, pod := range those(running.Pods, func(pod RunningPod) bool { return pod.Shard < len(s.Shards) }) {
		record := &s.Shards[pod.Shard]
		if pod.Ordinal >= record.Members && !isRetired(pod.UID) {
			record.Members = pod.Ordinal + 1
		}
		if pod.Term > record.Term && pod.Ordinal < record.Members {
			*record = state.Shard{Members: record.Members, Primary: pod.Name, Term: pod.Term, Announced: pod.Term}
		}
	}
	slices.Sort(retired)
	s.Retired = retired
	return s
}

// adoptedStorage goes by the StatefulSets for whether there is any. Outside a change they all agree with the accepted spec, unless
// the state is from before one. Going on to the wanted storage is then an ordinary edit.
func adoptedStorage(accepted *api.Storage, sets []Volumes) *api.Storage {
	at := slices.IndexFunc(sets, func(v Volumes) bool { return v != Volumes{} })
	switch {
	case at < 0:
		return nil
	case accepted == nil:
		return sets[at].storage()
	}
	return accepted
}
