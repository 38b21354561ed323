package plan

import (
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func TestReplicaThatIsPartedFromAVoterIsNotPromoted(t *testing.T) {
	for name, part := range map[string]func(*protocol.ClusterNode){
		"its link is down":  func(voter *protocol.ClusterNode) { voter.Connected = false },
		"they have not met": func(voter *protocol.ClusterNode) { voter.ID = "another" },
	} {
		t.Run(name, func(t *testing.T) {
			w := converged(api.ArchCluster, 3, 2, onVolumes)
			w.silence("0-0").Pod.Node.Gone = true
			w.expect(t, "appoint 0-1")
			part(w.seenBy("0-1", "1-0"))
			w.expect(t)
		})
	}
}

func TestNoHandoverIsOrderedThatWouldHang(t *testing.T) {
	for name, hinder := range map[string]func(world){
		"the successor cannot reach a voter": func(w world) { w.seenBy("0-1", "1-0").Connected = false },
		"it is busy":                         func(w world) { w.member("0-1").Report.Busy = protocol.BusyWithScript },
	} {
		t.Run(name, func(t *testing.T) {
			w := converged(api.ArchCluster, 3, 2, onVolumes)
			w.member("0-0").Pod.Node.Cordoned = true
			w.expect(t, "succeed 0-1")
			hinder(w)
			w.expect(t)
		})
	}
}

func TestAuthorityDoesNotChangeUnderAStoppingPrimary(t *testing.T) {
	for stopping, want := range map[string]api.Arch{"0-0": api.ArchFailover, "0-1": api.ArchReplica} {
		w := converged(api.ArchFailover, 1, 2, inMemory)
		w.member(stopping).Pod.Terminating = true
		if w.edit(func(s *spec.Spec) { s.Arch = api.ArchReplica }); w.spec().Arch != want {
			t.Errorf("while %s stops, the arch becomes %s", stopping, w.spec().Arch)
		}
	}
}

func TestScaleInWaitsUntilTheDataIsOnAVolumeThatStays(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, onVolumes)
	w.edit(func(s *spec.Spec) { s.ReplicasPerShard = new(int32(0)) })
	w.expect(t, "retire 0-1")
	w.member("0-0").Report.Copy.Unsaved = true
	w.expect(t)
}

func TestScaleInKeepsAMemberThatHasOnlyItsFirstSnapshot(t *testing.T) {
	for keys, retires := range map[int64]bool{0: true, 1000: false} {
		w := converged(api.ArchReplica, 1, 2, inMemory)
		w.edit(func(s *spec.Spec) { s.ReplicasPerShard = new(int32(0)) })
		w.silence("0-0").Pod.Running = false
		w.restart("0-1", protocol.Copy{})
		w.member("0-1").Report.Gauges.Keys = keys
		if got := (&planner{Snapshot: w.Snapshot}).holdsNothing(*w.member("0-1")); got != retires {
			t.Errorf("with %d keys it may go: %v", keys, got)
		}
	}
}

func TestWhatALastReportSaidOutlivesThePod(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, onVolumes)
	old := w.silence("0-0")
	old.LastReport.Copy.InSync = nil
	w.State, old.LastReport = w.expect(t).State, nil
	w.expect(t)
}
