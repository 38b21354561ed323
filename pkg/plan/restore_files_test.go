package plan

import (
	"slices"
	"strings"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/state"
)

// converting returns a cluster that has just loaded converted files, whose Job has not ended.
func converting() world {
	w := restored(3)
	w.State.Restore.Converted, w.State.Restore.Loaded = true, false
	w.RestoreJob = Job{Exists: true}
	return w
}

func TestConvertedRestoreWaitsToTellWhatWasLeftOut(t *testing.T) {
	w := converting()
	tells := func(s Step) bool {
		return s.Reason == api.EventLeftOut && s.Warning && strings.Contains(s.Why, "an index")
	}
	if p := w.decide(); p.State.Restore.Loaded || p.State.Restore.Attempt != attempt {
		t.Fatalf("before the Job's answer, the restore is %+v", p.State.Restore)
	}
	w.RestoreJob.Succeeded, w.RestoreJob.Conversion = true, task.Conversion{LeftOut: "an index"}
	p := w.decide()
	if !p.State.Restore.Loaded || !slices.ContainsFunc(p.Steps, tells) {
		t.Fatalf("the restore is %+v, and the plan %+v", p.State.Restore, p.Steps)
	}
	w.State = p.State
	if p := w.decide(); slices.ContainsFunc(p.Steps, tells) {
		t.Error("it is told twice")
	}
}

func TestNoSecondJobAddsToConvertedShards(t *testing.T) {
	w := converting()
	w.RestoreJob = Job{}
	if p := w.decide(); p.State.Restore.Attempt <= attempt {
		t.Errorf("the restore is %+v, and the plan %+v", p.State.Restore, p.Steps)
	}
}

func TestConvertedFilesSuitAnyNumberOfShards(t *testing.T) {
	files := api.Contents{Shards: 6, Memory: 6000, ShardMemory: 1000}
	for arch, shards := range map[api.Arch]int{api.ArchReplica: 1, api.ArchCluster: 3} {
		wanted := converged(arch, shards, 2, false).spec()
		got := Spread(wanted, files)
		if int(got.Shards) != shards || int(got.ShardMemory) != 6000/shards || Unrestorable(wanted, got) != "" {
			t.Errorf("%s: got %+v", arch, got)
		}
	}
}

func TestOtherPathsAreAnotherSource(t *testing.T) {
	accepted := restored(3).spec()
	accepted.RestoreFrom = &api.RestoreFrom{S3: &api.S3{Bucket: "b"}, Paths: &[]string{"a", "b"}}
	for paths, skipped := range map[string]bool{"b a": false, "a c": true} {
		wanted := accepted
		wanted.RestoreFrom = &api.RestoreFrom{S3: &api.S3{Bucket: "b"}, Paths: new(strings.Fields(paths))}
		if why := whyRestoreIsSkipped(state.State{Accepted: accepted}, wanted); (why != "") != skipped {
			t.Errorf("%s: got %q", paths, why)
		}
	}
}
