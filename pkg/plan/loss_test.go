package plan

import (
	"slices"
	"testing"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func TestShardDoesNotStartEmptyBesideAFirstSnapshot(t *testing.T) {
	for keys, cause := range map[int64]Cause{1000: CauseOnlySnapshotLeft, 0: CauseAllCopiesLost} {
		w := converged(api.ArchReplica, 1, 2, inMemory)
		w.restart("0-0", protocol.Copy{})
		w.restart("0-1", protocol.Copy{Unsaved: true})
		loader := w.member("0-1").Report
		loader.State = protocol.Starting
		w.expect(t)

		loader.State, loader.Gauges.Keys = protocol.Running, keys
		want := "appoint 0-1"
		if keys == 0 {
			want = "appoint 0-0"
		}
		p := w.expect(t, want)
		if !slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Cause == cause && s.Reason == api.EventDataLost }) {
			t.Errorf("with %d keys loaded, the steps are %+v", keys, p.Steps)
		}
	}
}

func reasonOf(stall *Stall) string {
	if stall == nil {
		return ""
	}
	return stall.Reason
}

func TestPodThatCannotBeScheduledWithItsVolumeGetsAdvice(t *testing.T) {
	for name, c := range map[string]struct {
		change func(world, *Member)
		want   string
	}{
		"after the lost-node timeout": {func(world, *Member) {}, api.ReasonNodeLost},
		"before it":                   {func(_ world, m *Member) { m.Pod.Created = noon.Add(-time.Minute) }, ""},
		"with no volume yet":          {func(_ world, m *Member) { m.Claim.Bound = false }, ""},
		"in a new instance":           {func(w world, _ *Member) { w.State.Formed = false }, ""},
		"with a retained volume":      {func(w world, m *Member) { w.State.Formed, m.Claim.Backed = false, true }, api.ReasonNodeLost},
		"on an untested spec": {func(w world, m *Member) {
			w.State.Accepted.Image = "valkey:next"
			m.Pod.Stamp = w.spec().ServerShape().Stamp()
		}, api.ReasonMemberFailed},
	} {
		for _, arch := range archs {
			shards := 1
			if arch == api.ArchCluster {
				shards = 3
			}
			w := converged(arch, shards, 2, onVolumes)
			m := w.silence("0-1")
			m.Pod = &Pod{Stamp: m.Pod.Stamp, Created: noon.Add(-w.LostNodeTimeout), Trouble: "volume node affinity conflict"}
			c.change(w, m)
			if p := w.expect(t); c.want != "" {
				expectPlanStall(t, p, c.want, api.AnnotationAcceptDataLoss+"=0")
			} else if p.Stall != nil {
				t.Errorf("%s, in %s: the stall is %+v", name, arch, p.Stall)
			}
		}
	}
}

func TestPodThatCannotLeaveALostNodeStallsAScaleInOrAStop(t *testing.T) {
	for name, c := range map[string]struct {
		pod       string
		silentFor time.Duration
		stopped   bool
		want      string
	}{
		"left by a scale-in":           {"0-2", time.Hour, false, api.ReasonNodeLost},
		"before the lost-node timeout": {"0-2", time.Minute, false, ""},
		"left by a stop":               {"0-1", time.Hour, true, api.ReasonNodeLost},
		"a member that is to return":   {"0-1", time.Hour, false, ""}, // replaceLostMembers decides on that one.
	} {
		w := converged(api.ArchReplica, 1, 2, onVolumes)
		w.edit(func(s *spec.Spec) { s.Stopped = c.stopped })
		w.Departing = []Member{{Name: c.pod, Pod: &Pod{Terminating: true, Node: Node{Name: "lost", SilentSince: noon.Add(-c.silentFor)}}}}
		if stall := Assess(w.Snapshot).Stall; reasonOf(stall) != c.want {
			t.Errorf("%s: the stall is %+v", name, stall)
		}
	}
}
