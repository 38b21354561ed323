package plan

import (
	"slices"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestPrune(t *testing.T) {
	existing := Existing{
		Sets:   []ExistingSet{{Name: "first"}, {Name: "fourth"}, {Name: "sentinels"}},
		Claims: []ExistingClaim{{Pod: "0-1", Ordinal: 1}, {Pod: "0-2", Ordinal: 2}, {Pod: "3-0", Shard: 3}},
	}
	for name, c := range map[string]struct {
		arch   api.Arch
		shards int
		change func(world)
		want   []string
	}{
		"after a scale-in":         {api.ArchCluster, 3, func(world) {}, []string{"fourth", "sentinels", "0-2", "3-0"}},
		"while a primary is away":  {api.ArchCluster, 3, func(w world) { w.member("0-0").Report = nil }, []string{"fourth", "sentinels"}},
		"while stopped":            {api.ArchCluster, 3, func(w world) { w.State.Accepted.Stopped = true }, []string{"fourth", "sentinels"}},
		"before it has formed":     {api.ArchCluster, 3, func(w world) { w.State.Formed = false }, []string{"fourth", "sentinels"}},
		"with a cluster's volumes": {api.ArchFailover, 1, func(world) {}, []string{"fourth", "0-2"}},
	} {
		w := converged(c.arch, c.shards, 2, onVolumes)
		w.Shards[0].Name, w.Sentinels.Name = "first", "sentinels"
		c.change(w)
		var deleted []string
		for _, step := range Prune(w.Snapshot, existing) {
			switch action := step.Action.(type) {
			case DeleteStatefulSet:
				deleted = append(deleted, action.Name)
			case DeleteClaim:
				deleted = append(deleted, step.Member.Name)
			}
		}
		if !slices.Equal(deleted, c.want) {
			t.Errorf("%s: it deletes %q, want %q", name, deleted, c.want)
		}
	}
}
