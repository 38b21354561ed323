package plan

import (
	"strings"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func TestChangeIsHeldWhenTheDataDoesNotFit(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*spec.Spec)
		held   string
	}{
		"fewer shards":    {func(s *spec.Spec) { s.Shards = new(int32(3)) }, "800 MiB of data and has room for 756 MiB"},
		"less memory":     {func(s *spec.Spec) { s.Resources = memory("512Mi") }, "600 MiB of data and has room for 372 MiB"},
		"lower maxmemory": {func(s *spec.Spec) { s.Config = api.Config{"maxmemory": api.ConfigString("100Mi")} }, "room for 100 MiB"},
		"fewer, larger":   {func(s *spec.Spec) { s.Shards, s.Resources = new(int32(3)), memory("2Gi") }, ""},
		"keys may be evicted": {func(s *spec.Spec) {
			s.Resources, s.Config = memory("512Mi"), api.Config{"maxmemory-policy": api.ConfigString("allkeys-lru")}
		}, ""},
	} {
		w := converged(api.ArchCluster, 4, 2, inMemory)
		for _, m := range w.Members() {
			m.Report.Gauges.UsedMemory = 600 << 20
		}
		before := spec.Digest(w.spec())
		stalls := w.edit(c.change)
		held := spec.Digest(w.spec()) == before
		if held != (c.held != "") || len(stalls) != btoi(held) || held && !strings.Contains(stalls[0].Message, c.held) {
			t.Errorf("%s: held is %v, with %+v", name, held, stalls)
		}
	}
}

func halveMemory(s *spec.Spec) { s.Resources = memory("512Mi") }

func TestHeldCutOutlastsACrash(t *testing.T) {
	w := converged(api.ArchReplica, 1, 1, onVolumes)
	lone, before := w.member("0-0"), w.spec().Capacity()
	lone.Report.Gauges.UsedMemory = 600 << 20
	w.edit(halveMemory)
	lone.Report, lone.Pod.Running, lone.Pod.Trouble = nil, false, "CrashLoopBackOff"
	if stalls := w.edit(halveMemory); w.spec().Capacity() != before || len(stalls) != 1 {
		t.Errorf("the capacity is %d, with %+v", w.spec().Capacity(), stalls)
	}
}

func TestCutWaitsForASlowPrimaryButNotForOneThatCannotRun(t *testing.T) {
	w := converged(api.ArchReplica, 1, 1, onVolumes)
	lone, before := w.silence("0-0"), w.spec().Capacity()
	if w.edit(halveMemory); w.spec().Capacity() != before {
		t.Fatal("the cut is accepted unmeasured")
	}
	lone.Pod = &Pod{Trouble: "it cannot be scheduled: Insufficient memory"}
	if w.edit(halveMemory); w.spec().Capacity() == before {
		t.Error("the cure is held")
	}
}
