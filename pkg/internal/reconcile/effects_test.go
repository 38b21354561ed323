package reconcile

import (
	"slices"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
)

func TestOrderIntoReadyWithACrashAfterEachWrite(t *testing.T) {
	for crashAfter, writes := 0, 1; crashAfter <= writes; crashAfter++ {
		w := newWorld(t, 2)
		w.addUser("app")
		w.crashAfter = crashAfter
		w.settle()
		w.wantOrder("check names", "support", "bundle", "statefulset", "promote", "state formed=true", "finalizer true", "bundle with users", "open", "await routes", "status Ready")
		if w.wantNone("status Degraded", "status Updating"); len(w.stored.State.PendingEffects) > 0 {
			t.Errorf("after a crash at write %d, %v are still pending", crashAfter, w.stored.State.PendingEffects)
		}
		writes = max(writes, len(w.calls))
	}
}

// worldAwaitingUser returns an instance that has its finalizer, and whose user's rules no server has checked.
func worldAwaitingUser(t *testing.T) *world {
	w := newWorld(t, 2)
	w.addUser("app")
	w.failing["dry run"] = errBroken
	w.settle()
	if want := []lifecycle.Effect{lifecycle.CreateUsers, lifecycle.OpenServices}; !slices.Equal(w.stored.State.PendingEffects, want) {
		t.Fatalf("%v are pending, want %v", w.stored.State.PendingEffects, want)
	}
	return w
}

func TestServicesWaitForUsersWhateverTheStatusAndMembers(t *testing.T) {
	for name, change := range map[string]func(*world){
		"status erased":       func(w *world) { w.resource.Status = Status{} },
		"status set to Ready": func(w *world) { w.resource.Status.Phase = api.PhaseReady },
		"a replica lost":      func(w *world) { w.kill("db-0-1") },
	} {
		w := worldAwaitingUser(t)
		change(w)
		w.restart()
		w.settle()
		if w.wantNone("open"); w.resource.Status.Phase != api.PhaseInitializing {
			t.Errorf("%s: it is %s", name, w.resource.Status.Phase)
		}
		clear(w.failing)
		w.settle()
		w.wantOrder("bundle with users", "open")
	}
}

func TestStateWithPendingEffectsThatIsPutBackClosesNothing(t *testing.T) {
	w := worldAwaitingUser(t)
	old := w.stored.State
	clear(w.failing)
	w.settle()
	w.addUser("late")
	w.stored.State, w.failing["dry run"], w.calls = old, errBroken, nil
	w.settle()
	w.wantNone("close", "status Initializing")
}

func TestOrderIntoDeletingWithACrashAfterEachWrite(t *testing.T) {
	for crashAfter := range 6 {
		w := readyWorld(t, 2)
		w.addUser("app")
		w.settle()
		w.resource.Deleting, w.stored, w.calls, w.crashAfter = true, Stored{}, nil, crashAfter
		w.settle()
		w.wantOrder("close", "user released", "finalizer false")
		w.wantNone("state", "bundle", "support")
	}
}

func TestDeletionEndsThoughServicesCannotBeClosed(t *testing.T) {
	w := readyWorld(t, 2)
	w.resource.Deleting, w.failing["close"] = true, errBroken
	if result := w.reconcile(); w.resource.HasFinalizer || result.Err() != nil {
		t.Errorf("got %q and %v", w.calls, result.Err())
	}
}

func TestInstanceThatNeverFormsHoldsNothing(t *testing.T) {
	w := newWorld(t, 2)
	w.failing["promote"] = errBroken
	w.settle()
	w.wantOrder("statefulset")
	w.wantNone("finalizer", "open")
}

func TestCopiedFinalizerIsDroppedFirst(t *testing.T) {
	w := newWorld(t, 2)
	w.resource.HasFinalizer = true
	w.settle()
	w.wantOrder("finalizer false", "state formed=false", "promote", "finalizer true")
}

func TestStopAndStart(t *testing.T) {
	w := readyWorld(t, 2)
	w.edit(func(s *api.ValkeySpec) { s.Stopped = true })
	w.settle()
	w.edit(func(s *api.ValkeySpec) { s.Stopped = false })
	w.settle()
	w.wantOrder("statefulset of 0", "close", "status Stopped", "statefulset of 2", "open", "status Ready")
	w.wantNone("delete")
}

func TestDriftOfFinalizerAndServicesIsRepaired(t *testing.T) {
	w := readyWorld(t, 2)
	w.resource.HasFinalizer, w.objects.ServicesOpen = false, false
	w.settle()
	w.wantOrder("finalizer true", "open")
}

func TestFinalizerThatIsRemovedOnTheWayIntoReadyComesBack(t *testing.T) {
	w := worldAwaitingUser(t)
	w.resource.HasFinalizer = false
	for _, user := range w.resource.Users {
		user.Finalizers = nil
	}
	clear(w.failing)
	w.settle()
	if !w.resource.HasFinalizer {
		t.Errorf("it has no finalizer, and is %s: %s", w.resource.Status.Phase, w.resource.Status.Message)
	}
}

func TestMemberThatFailsOnTheWayIntoReadyIsNotCalledReady(t *testing.T) {
	w := worldAwaitingUser(t)
	w.kill("db-0-1")
	clear(w.failing)
	for range 4 {
		if w.reconcile(); w.resource.Status.Phase == api.PhaseReady {
			t.Fatalf("it is Ready: %s", w.resource.Status.Message)
		}
	}
	if w.resource.Status.Phase != api.PhaseDegraded {
		t.Errorf("it is %s", w.resource.Status.Phase)
	}
}
