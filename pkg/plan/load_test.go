package plan

import (
	"slices"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func TestBusyPrimaryIsDeposedOnlyWhenOverdueAndReplaceable(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	deposes := func() bool {
		return slices.ContainsFunc(w.decide().Steps, func(step Step) bool { order, ok := step.Action.(Order); return ok && order.Depose != 0 })
	}
	primary := w.member("0-0").Report
	primary.Busy = protocol.BusyWithScript
	if w.expect(t); deposes() {
		t.Error("it is deposed for being busy")
	}
	primary.Overdue = true
	if !deposes() || Assess(w.Snapshot).Available {
		t.Error("it stays past the busy timeout")
	}
	if w.silence("0-1"); deposes() {
		t.Error("the only copy is deposed")
	}
}

func TestPrimaryLeavesAFullDiskOnlyIfItRefusesWrites(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, onVolumes)
	primary := w.member("0-0").Report
	primary.DiskProblem, primary.StillWritable = "full", true
	if w.expect(t); !Assess(w.Snapshot).Available {
		t.Error("a failed rewrite makes it unavailable")
	}
	primary.StillWritable = false
	w.expect(t, "succeed 0-1")
	w.member("0-1").Report.DiskProblem = "full"
	w.expect(t)
}

func TestLimitFallsOnlyAfterTheFilesHaveShrunk(t *testing.T) {
	for want, change := range map[string]func(*spec.Spec){"resize 0-1": func(*spec.Spec) {}, "delete 0-1": newImage} {
		w := converged(api.ArchReplica, 1, 2, onVolumes)
		w.edit(func(s *spec.Spec) { s.Resources = memory("128Mi"); change(s) })
		w.member("0-0").Report.Compacting, w.member("0-1").Report.Compacting = true, true
		w.expect(t)
		w.member("0-1").Report.Compacting = false
		w.expect(t, want)
	}
}

func TestHandoverWaitsUntilVotesCanReachTheSuccessor(t *testing.T) {
	w := converged(api.ArchCluster, 3, 2, onVolumes)
	w.member("0-1").Pod.WantsPromotion = true
	w.expect(t, "succeed 0-1")
	w.seenBy("1-0", "0-1").Unanswered = true
	w.expect(t)
}
