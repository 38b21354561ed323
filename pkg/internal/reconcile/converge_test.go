package reconcile

import (
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/state"
)

func TestNewPodsComeOnlyOnceTheBundleListsThem(t *testing.T) {
	w := readyWorld(t, 2)
	w.edit(func(s *api.ValkeySpec) { s.ReplicasPerShard = new(int32(2)) })
	w.settle()
	w.wantOrder("support db-0-2", "bundle", "statefulset of 3")
}

func TestShardWhoseRepairFailedIsNotRolled(t *testing.T) {
	w := readyWorld(t, 3)
	w.pod("db-0-2").Stamp.Revision, w.pod("db-0-2").Role = "old", api.RolePrimary
	w.failing["label"] = errBroken
	w.reconcile()
	w.wantNone("delete pod")
	clear(w.failing)
	w.reconcile()
	w.wantOrder("label db-0-2 replica", "delete pod db-0-2")
}

func TestServicesStayClosedWhileTheBundleIsThatOfARestore(t *testing.T) {
	w := readyWorld(t, 2)
	restoring := *w.stored.Config.Bundle
	restoring.Restore = &protocol.Restore{Attempt: 1}
	w.stored.Config.Bundle, w.objects.ServicesOpen, w.failing["bundle"] = &restoring, false, errBroken
	w.settle()
	w.wantNone("open")
	clear(w.failing)
	w.settle()
	w.wantOrder("bundle", "open")
}

func TestJobOfAnEarlierAttemptSaysNothingOfTheNext(t *testing.T) {
	w := readyWorld(t, 2)
	seen, _ := observe(t.Context(), w.env, w.resource)
	seen.state.Restore, seen.restoreJob = &state.Restore{Attempt: 1}, plan.Job{Exists: true, Succeeded: true}
	next := seen.state
	next.Restore = &state.Restore{Attempt: 2}
	seen, err := saveState(t.Context(), w.env, seen, next)
	if err != nil || seen.snapshot.RestoreJob.Succeeded {
		t.Errorf("got %+v, %v", seen.snapshot.RestoreJob, err)
	}
}

func TestReadyWaitsForTheBundleOfAPodThatChangedMeanwhile(t *testing.T) {
	w := readyWorld(t, 2)
	w.edit(func(s *api.ValkeySpec) { s.Config = map[string]api.ConfigValue{"maxclients": api.ConfigString("500")} })
	w.slow, w.whileSlow = "push", func() { w.pod("db-0-0").AppliedMemoryLimit = 1 << 30 }
	w.reconcile()
	w.wantNone("status Ready")
	w.calls = nil
	w.reconcile()
	w.wantOrder("bundle", "push", "status Ready")
}
