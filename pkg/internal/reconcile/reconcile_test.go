package reconcile

import (
	"errors"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestRestIsFree(t *testing.T) {
	w := readyWorld(t, 3)
	w.addUser("app")
	w.settle()
	for range 2 {
		w.calls = nil
		w.logs.TakeAll()
		if result := w.reconcile(); len(w.calls) > 0 || w.logs.Len() > 0 || result.RequeueAfter != 0 || result.Err() != nil {
			t.Errorf("at rest it calls %q, logs %v and returns %+v", w.calls, w.logs.All(), result)
		}
		w.restart()
	}
}

func TestDriftedObjectsAreWrittenOnce(t *testing.T) {
	w := readyWorld(t, 2)
	generation := w.stored.Config.Bundle.Generation
	w.stored.StateRecord.Drifted, w.stored.Internal.Drifted, w.stored.Config.Drifted = true, true, true
	w.settle()
	if want := []string{"state formed=true primary=db-0-0", "internal", "bundle"}; !slices.Equal(w.calls, want) || w.stored.Config.Bundle.Generation != generation {
		t.Errorf("got %q, want %q under the same generation", w.calls, want)
	}
}

func editEverything(w *world) {
	w.addUser("app")
	w.runUserController()
	w.edit(func(s *api.ValkeySpec) {
		s.ReplicasPerShard, s.Config = new(int32(3)), map[string]api.ConfigValue{"maxclients": api.ConfigString("500")}
	})
}

func TestRepairComesFirstAndSurvivesConverge(t *testing.T) {
	for _, failing := range []string{"nothing", "dry run", "support", "internal", "bundle", "push", "status"} {
		w := readyWorld(t, 3)
		editEverything(w)
		w.kill("db-0-0")
		w.failing[failing] = errBroken
		w.reconcile()
		promoted := w.indexOf("promote db-0-1")
		w.wantOrder("state formed=true primary=db-0-1", "promote db-0-1")
		for _, later := range []string{"dry run", "support", "internal", "bundle", "push"} {
			if at := w.indexOf(later); at >= 0 && at < promoted || at < 0 && failing == "nothing" {
				t.Errorf("with %s failing, %q is missing or comes before the promotion: %q", failing, later, w.calls)
			}
		}
	}
}

func TestFailoverDoesNotWaitForSlowWork(t *testing.T) {
	for _, slow := range []string{"dry run", "support", "push", "await routes"} {
		w := readyWorld(t, 3)
		if slow == "await routes" {
			w.resource.Status = Status{}
		} else {
			editEverything(w)
		}
		w.slow, w.whileSlow = slow, func() { w.kill("db-0-0") }
		if err := w.reconcile().Err(); err != nil {
			t.Errorf("%s: %v", slow, err)
		}
		w.wantOrder("promote db-0-1", slow)
		if primary := w.stored.State.Shards[0].Primary; primary != "db-0-1" {
			t.Errorf("%s: the rest of the reconcile has recorded %s", slow, primary)
		}
	}
}

func TestNoStepBeforeItsStateIsStored(t *testing.T) {
	w := readyWorld(t, 3)
	w.kill("db-0-0")
	w.failing["state"] = errBroken
	if result := w.reconcile(); len(w.calls) > 0 || !errors.Is(result.Err(), errBroken) {
		t.Errorf("got %q and %v", w.calls, result.Err())
	}
}

func (w *world) asksForLease(name string) bool {
	report := &protocol.Report{Member: name, WantsVouch: true, Copy: w.reports["db-0-2"].Copy}
	_, granted := w.env.Grantor.Grant(report, w.now)
	return granted
}

func TestOperatorGrantsNoLeaseOnceSentinelsAreTheAuthority(t *testing.T) {
	w := readyWorld(t, 3)
	w.edit(func(s *api.ValkeySpec) { s.Arch = api.ArchFailover })
	w.failing["bundle"] = errBroken
	if w.reconcile(); w.stored.State.Accepted.Arch != api.ArchFailover || !w.asksForLease("db-0-0") {
		t.Fatalf("the primary gets no lease while its bundle cannot be changed, after %q", w.calls)
	}
	clear(w.failing)
	if w.reconcile(); w.asksForLease("db-0-0") {
		t.Error("a primary that has missed the change still gets a lease")
	}
}

func TestOperatorGrantsNoLeaseWhileSentinelsMayPromoteAMember(t *testing.T) {
	w := readyWorld(t, 3)
	for _, heeds := range []bool{true, false} {
		w.reports["db-0-1"].HeedsSentinels = heeds
		if w.reconcile(); w.asksForLease("db-0-0") == heeds {
			t.Errorf("the replica heeds Sentinels: %[1]v, and the primary gets a lease: %[1]v", heeds)
		}
	}
}

func TestPromotionWaitsForALeaseGrantedAfterTheSnapshot(t *testing.T) {
	w := readyWorld(t, 3)
	w.silence("db-0-0")
	granted := false
	w.slow, w.whileSlow = "state formed=true primary=db-0-1", func() { granted = w.asksForLease("db-0-0") }
	w.reconcile()
	if !granted || w.asksForLease("db-0-0") {
		t.Fatalf("the old primary must get a lease until its successor is stored, and none after: %q", w.calls)
	}
	w.wantNone("promote")
	w.now = w.now.Add(w.stored.Config.Bundle.FailureTimeout)
	w.reconcile()
	w.wantOrder("promote db-0-1")
}

func TestStaleStateGrantsNoLease(t *testing.T) {
	w := readyWorld(t, 3)
	stale := w.stored
	w.silence("db-0-0")
	w.failing["promote"] = errBroken
	w.reconcile()
	w.stored = stale
	if err := w.reconcile().Err(); !errors.Is(err, kube.ErrStale) || w.asksForLease("db-0-0") {
		t.Errorf("got %v, or a lease for the replaced primary", err)
	}
}

func TestLostStateComesBackFromTheCheckpoint(t *testing.T) {
	w := readyWorld(t, 3)
	w.edit(func(s *api.ValkeySpec) { s.Config = map[string]api.ConfigValue{"requirepass": api.ConfigString("x")} })
	w.stored.State, w.stored.StateRecord = nil, Record{}
	w.restart()
	w.settle()
	stalled := meta.FindStatusCondition(w.resource.Status.Conditions, api.ConditionStalled)
	if s := w.stored.State; s == nil || len(s.Accepted.Config) > 0 || s.Shards[0].Primary != "db-0-0" || stalled.Reason != api.ReasonInvalidSpec {
		t.Errorf("the state is %+v, and the stall %+v", s, stalled)
	}
}

func TestDeletedUserLosesItsAccountThoughTheStateIsRefused(t *testing.T) {
	w := readyWorld(t, 2)
	w.addUser("app")
	w.settle()
	w.resource.Users, w.stored.State, w.stored.StateRecord = nil, nil, Record{}
	w.failing["state"] = &kube.RefusedError{Kind: "ConfigMap", Err: errors.New("quota")}
	w.reconcile()
	if _, stays := w.stored.Config.Bundle.Account("app"); stays || !meta.IsStatusConditionTrue(w.resource.Status.Conditions, api.ConditionStalled) {
		t.Errorf("the account stays, or the status does not say why: %+v", w.resource.Status)
	}
}

func TestNoPodStartsOnAnothersVolume(t *testing.T) {
	w := readyWorld(t, 2)
	delete(w.objects.ServiceIPs, "db-0-1")
	w.objects.Sets, w.failing["support"] = nil, &kube.TakenError{Kind: KindClaim}
	w.reconcile()
	w.wantNone("statefulset")
}

func TestScaleInDeletesAClaimOnlyByTheLiveState(t *testing.T) {
	w := readyWorld(t, 3)
	w.edit(func(s *api.ValkeySpec) { s.ReplicasPerShard = new(int32(1)) })
	w.reconcile()
	w.slow, w.whileSlow = "read state", func() { w.stored.StateRecord.Version++ }
	if err := w.reconcile().Err(); !errors.Is(err, kube.ErrStale) {
		t.Errorf("got %v after %q", err, w.calls)
	}
	w.wantNone("delete")
	w.settle()
	w.wantOrder("statefulset of 2", "delete data-db-0-2")
	w.wantNone("delete data-db-0-1", "delete data-db-0-0", "delete db-0")
}

func TestStateThatIsPutBackDeletesNoMember(t *testing.T) {
	w := readyWorld(t, 2)
	old := w.stored
	w.edit(func(s *api.ValkeySpec) { s.ReplicasPerShard = new(int32(2)) })
	w.settle()
	w.edit(func(s *api.ValkeySpec) { s.ReplicasPerShard = new(int32(1)) })
	w.stored, w.calls = old, nil
	w.kill("db-0-1")
	w.restart()
	w.settle()
	w.wantNone("delete", "statefulset")
}

func TestPodIsDeletedOnlyWhileThoseItReliesOnStand(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world)
		action plan.DeletePod
		want   string
	}{
		"as planned":        {func(*world) {}, plan.DeletePod{Grace: time.Second}, "delete pod db-0-1 within <nil>"},
		"with a long save":  {func(*world) {}, plan.DeletePod{Grace: time.Minute}, "delete pod db-0-1 within 1m0s"},
		"by force":          {func(w *world) { w.pod("db-0-1").Terminating = true }, plan.DeletePod{Force: true}, "delete pod db-0-1 within 0s"},
		"replaced already":  {func(w *world) { w.pod("db-0-1").UID = "new" }, plan.DeletePod{}, ""},
		"the other is gone": {func(w *world) { w.objects.Pods = w.objects.Pods[1:] }, plan.DeletePod{}, ""},
		"the other leaves":  {func(w *world) { w.pod("db-0-0").Terminating = true }, plan.DeletePod{}, ""},
	} {
		w := readyWorld(t, 2)
		seen, _ := observe(t.Context(), w.env, w.resource)
		members := seen.snapshot.Members()
		c.action.Relying = members[:1]
		c.change(w)
		err := deletePod(t.Context(), w.env.Pods, members[1], c.action)
		if c.want == "" && (len(w.calls) > 0 || !errors.Is(err, kube.ErrStale)) || c.want != "" && !slices.Equal(w.calls, []string{c.want}) {
			t.Errorf("%s: got %q and %v", name, w.calls, err)
		}
	}
}

func TestAcceptDataLossCountsOnceInAReconcile(t *testing.T) {
	w := readyWorld(t, 3)
	editEverything(w)
	w.resource.AcceptDataLoss = "0"
	w.reconcile()
	w.calls = w.calls[w.indexOf("clear accept-data-loss")+1:]
	w.wantOrder("push")
	w.wantNone("clear accept-data-loss")
}

func TestKeysRotateOneStepOnceEveryPodHasTheLast(t *testing.T) {
	w := readyWorld(t, 2)
	old := w.stored.Config.Bundle.Keys[0]
	w.resource.RotatePasswords, w.failing["push db-0-1"] = "now", errBroken
	for range 3 {
		w.reconcile()
	}
	w.wantOrder("internal", "bundle", "push db-0-0")
	staged := w.stored.Config.Bundle.Keys
	if len(staged) != 2 || staged[0] != old {
		t.Fatal("while a pod lacks the new key, that must be accepted and not yet used")
	}
	clear(w.failing)
	w.settle()
	if !slices.Equal(w.stored.Config.Bundle.Keys, staged[1:]) {
		t.Error("the new key must be the only one left")
	}
}

func TestLeasesShortenBeforeGrantorsWaitLess(t *testing.T) {
	w := readyWorld(t, 2)
	before, after := w.stored.Config.Bundle.FailureTimeout, 2*time.Second
	w.edit(func(s *api.ValkeySpec) { s.FailureTimeout = &metav1.Duration{Duration: after} })
	w.failing["push db-0-1"] = errBroken
	for range 3 {
		w.reconcile()
	}
	if b := w.stored.Config.Bundle; b.FailureTimeout != before || b.LeaseTimeout != after {
		t.Errorf("while a pod is behind, the timeouts are %s and %s", b.FailureTimeout, b.LeaseTimeout)
	}
	clear(w.failing)
	w.settle()
	if b := w.stored.Config.Bundle; b.FailureTimeout != after || b.LeaseTimeout != 0 {
		t.Errorf("in the end they are %s and %s", b.FailureTimeout, b.LeaseTimeout)
	}
}

func TestGenerationRisesPastWhatMembersHave(t *testing.T) {
	w := readyWorld(t, 2)
	ahead := w.now.Add(time.Hour).UnixMilli()
	w.reports["db-0-1"].Generation = ahead
	w.settle()
	if got := w.stored.Config.Bundle.Generation; got <= ahead || w.reports["db-0-1"].Generation != got {
		t.Errorf("the generation is %d, and a member had %d", got, ahead)
	}
}

func TestPausedChangesNothingButTheStatus(t *testing.T) {
	w := readyWorld(t, 3)
	w.edit(func(s *api.ValkeySpec) { s.Paused, s.ReplicasPerShard = true, new(int32(4)) })
	w.kill("db-0-0")
	w.settle()
	if want := []string{"status Degraded", "event Degraded"}; !slices.Equal(w.calls, want) {
		t.Errorf("got %q, want %q", w.calls, want)
	}
}

func TestReadyIsNotReportedForASpecThatFailedToApply(t *testing.T) {
	w := readyWorld(t, 2)
	w.edit(func(s *api.ValkeySpec) { s.Config = map[string]api.ConfigValue{"maxclients": api.ConfigString("500")} })
	w.failing["bundle"] = errBroken
	w.reconcile()
	w.wantOrder("dry run", "state")
	w.wantNone("status Ready")
}

func BenchmarkAtRest(b *testing.B) {
	w := readyWorld(b, 6)
	b.ReportAllocs()
	for b.Loop() {
		w.reconcile()
	}
}
