package plan

import (
	"slices"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestStatusGivesEachMembersReason(t *testing.T) {
	for want, change := range map[api.MemberReason]func(*Member){
		api.MemberNodeLost:         func(m *Member) { m.Report, m.Pod.Node.Gone = nil, true },
		api.MemberPodFailed:        func(m *Member) { m.Report, m.Pod.Trouble = nil, "no such image" },
		api.MemberServerFailed:     func(m *Member) { m.Report.State = protocol.Failed },
		api.MemberCannotSave:       func(m *Member) { m.Report.DiskProblem = "full" },
		api.MemberSyncFailed:       func(m *Member) { m.Report.SyncProblem = "denied" },
		api.MemberPodMissing:       func(m *Member) { m.Report, m.Pod = nil, nil },
		api.MemberAgentUnreachable: func(m *Member) { m.Report = nil },
		api.MemberLoading:          func(m *Member) { m.Report.State = protocol.Starting },
		api.MemberSyncing:          func(m *Member) { m.Report.Linked = false },
		api.MemberConfiguring:      func(m *Member) { m.Report.Generation = 0 },
		api.MemberNotRouted:        func(m *Member) { m.Pod.Ready = false },
	} {
		w := converged(api.ArchReplica, 1, 2, onVolumes)
		w.Phase = api.PhaseUpdating
		change(w.member("0-1"))
		a := Assess(w.Snapshot)
		if primary, replica := a.Members[0], a.Members[1]; primary.Reason != "" || replica.Reason != want || replica.Message == "" || replica.Ready {
			t.Errorf("the members are %+v, want the second to be %s", a.Members, want)
		}
		if broken := a.Event == lifecycle.Broken; broken != want.IsFailure() {
			t.Errorf("%s during a change is %s", want, a.Event)
		}
	}
}

func TestRefusedPromotionNamesThePodForPrograms(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, onVolumes)
	pod := w.member("0-1").Pod
	pod.WantsPromotion, pod.Node.Cordoned = true, true
	steps := w.expect(t).Steps
	if !slices.ContainsFunc(steps, func(step Step) bool { return step.Annotations()[api.AnnotationRefusedPromotion] == "0-1" }) {
		t.Errorf("the steps are %+v", steps)
	}
}
