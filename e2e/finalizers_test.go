package e2e

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestSecretsAreHeldAndReleased(t *testing.T) {
	t.Parallel()
	in := fw.NewInstance(t, fw.OnePod)
	ns := in.NS
	for _, name := range []string{"shared", "dropped", "deleted", "kept"} {
		ns.SetPassword(t, name, name+"-password")
	}
	alice := in.CreateUser(t, "alice", "passwordSecrets: [shared]")
	bob := in.CreateUser(t, "bob", "passwordSecrets: [shared, dropped, deleted, kept]")

	fw.Step(t, "held, but neither owned nor changed", func(t *testing.T) {
		alice.AwaitReady(t)
		bob.AwaitReady(t)
		for _, name := range bob.Get(t).Spec.PasswordSecrets {
			ns.AwaitFinalizer(t, fw.Secrets, name, true)
			data := ns.Secret(t, name)
			fw.Require(t, errors.Join(
				fw.Equal("the number of owners", len(fw.Must(ns.Get(fw.Secrets, name))(t).GetOwnerReferences()), 0),
				fw.Equal("the number of keys", len(data), 1),
				fw.Equal("the password", string(data["password"]), name+"-password")))
		}
	})
	fw.Step(t, "released when dropped from the list", func(t *testing.T) {
		bob.Edit(t, "passwordSecrets: [shared, deleted, kept]")
		ns.AwaitFinalizer(t, fw.Secrets, "dropped", false)
	})
	fw.Step(t, "a deletion is told who holds it", func(t *testing.T) {
		ns.Delete(t, fw.Secrets, "deleted")
		ns.AwaitEvent(t, v1alpha1.EventSecretHeld, "bob")
		bob.Edit(t, "passwordSecrets: [shared, kept]")
		ns.AwaitAbsent(t, fw.Secrets, "deleted")
	})
	fw.Step(t, "released with the last of two users", func(t *testing.T) {
		alice.Remove(t)
		fw.Require(t, ns.HasFinalizer(fw.Secrets, "shared", true))
		bob.Remove(t)
		fw.Require(t, errors.Join(ns.HasFinalizer(fw.Secrets, "shared", false), ns.HasFinalizer(fw.Secrets, "kept", false)))
	})

	carol := in.CreateUser(t, "carol", "passwordSecrets: [kept]")
	fw.Step(t, "released with the instance", func(t *testing.T) {
		ns.AwaitFinalizer(t, fw.Secrets, "kept", true)
		fw.DeleteInstance(t, in)
		fw.Require(t, errors.Join(ns.HasFinalizer(fw.ValkeyUsers, carol.Name, false), ns.HasFinalizer(fw.Secrets, "kept", false)))
		carol.Await(t, v1alpha1.UserPending, v1alpha1.ReasonInstanceMissing, "")
	})
	fw.Step(t, "a namespace in full use can be deleted", func(t *testing.T) {
		ns.CreateInstance(t, in.Name)
		carol.AwaitReady(t)
		ns.AwaitFinalizer(t, fw.Secrets, "kept", true)
		ns.StartDeletion(t)
		ns.AwaitDeletion(t)
	})
}

// `make chaos` has the sweep that leaves no write out.
func TestNamespaceGoesAfterCrash(t *testing.T) { sweepCrashes(t, 6) }

// For N in steps of the stride, an operator dies after its Nth write on the way through creating and deleting an
// instance and a user. The sweep ends with the first N that is never reached.
func sweepCrashes(t *testing.T, stride int32) {
	const (
		sideBySide = 8
		mostWrites = 120
	)
	fw.StopOperator(t)

	var (
		last     atomic.Int32
		complete atomic.Bool
		running  sync.WaitGroup
	)
	for range sideBySide {
		running.Go(func() {
			for !complete.Load() && !t.Failed() {
				writes := last.Add(stride)
				if writes > mostWrites {
					return
				}
				t.Run(fmt.Sprint(writes), func(t *testing.T) {
					if !crashThenDeleteNamespace(t, writes) {
						complete.Store(true)
						fw.Require(t, fw.Equal("that the operator got through without a write", writes == stride, false))
					}
				})
			}
		})
	}
	running.Wait()
	if !complete.Load() && !t.Failed() {
		t.Fatalf("the operator had not finished after %d writes", mostWrites)
	}
}

func crashThenDeleteNamespace(t *testing.T, writes int32) (crashed bool) {
	ns := fw.NewNamespace(t)
	ns.SetPassword(t, "app", "app-password")
	in := ns.CreateInstance(t, "cache", fw.OnePod)
	app := in.CreateUser(t, "app", "passwordSecrets: [app]")
	doomed := ns.RunOperator(t, "", fmt.Sprintf("--crash-after-writes=%d", writes), "--crash-mode=exit")

	reached := func(what string, check func() error) bool {
		fw.Eventually(t, what+", or the crash", func() error {
			if crashed = doomed.Crashed(t); crashed {
				return nil
			}
			return check()
		})
		return !crashed
	}
	if reached("the Secret to be held", func() error { return ns.HasFinalizer(fw.Secrets, "app", true) }) {
		ns.Delete(t, fw.ValkeyUsers, app.Name)
		if reached("the user to go", func() error { return fw.Absent(ns.Get(fw.ValkeyUsers, app.Name)) }) {
			ns.Delete(t, fw.Valkeys, in.Name)
			if reached("the instance to go", func() error { return fw.Absent(ns.Get(fw.Valkeys, in.Name)) }) {
				return false
			}
		}
	}

	// The next operator starts only when Kubernetes has taken all that no finalizer holds.
	ns.StartDeletion(t)
	fw.Eventually(t, "the deletion to reach every object", func() error {
		for _, k := range []fw.Kind{fw.Valkeys, fw.ValkeyUsers, fw.Secrets, fw.ConfigMaps, fw.StatefulSets} {
			for _, object := range ns.List(t, k) {
				if object.GetDeletionTimestamp() == nil {
					return fmt.Errorf("%s %s is untouched", k.Name, object.GetName())
				}
			}
		}
		return nil
	})
	ns.RunOperator(t, "")
	ns.AwaitDeletion(t)
	return true
}
