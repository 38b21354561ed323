package e2e

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestSecretsAreHeldAndReleased(t *testing.T) {
	t.Parallel()
	in := newInstance(t, onePod)
	ns := in.ns
	for _, name := range []string{"shared", "dropped", "deleted", "kept"} {
		ns.setPassword(t, name, name+"-password")
	}
	alice := in.createUser(t, "alice", "passwordSecrets: [shared]")
	bob := in.createUser(t, "bob", "passwordSecrets: [shared, dropped, deleted, kept]")

	step(t, "held, but neither owned nor changed", func(t *testing.T) {
		alice.awaitReady(t)
		bob.awaitReady(t)
		for _, name := range bob.get(t).Spec.PasswordSecrets {
			ns.awaitFinalizer(t, secrets, name, true)
			data := ns.secret(t, name)
			require(t, errors.Join(
				equal("the number of owners", len(must(ns.get(secrets, name))(t).GetOwnerReferences()), 0),
				equal("the number of keys", len(data), 1),
				equal("the password", string(data["password"]), name+"-password")))
		}
	})
	step(t, "released when dropped from the list", func(t *testing.T) {
		bob.edit(t, "passwordSecrets: [shared, deleted, kept]")
		ns.awaitFinalizer(t, secrets, "dropped", false)
	})
	step(t, "a deletion is told who holds it", func(t *testing.T) {
		ns.delete(t, secrets, "deleted")
		ns.awaitEvent(t, v1alpha1.EventSecretHeld, "bob")
		bob.edit(t, "passwordSecrets: [shared, kept]")
		ns.awaitAbsent(t, secrets, "deleted")
	})
	step(t, "released with the last of two users", func(t *testing.T) {
		alice.remove(t)
		require(t, ns.hasFinalizer(secrets, "shared", true))
		bob.remove(t)
		require(t, errors.Join(ns.hasFinalizer(secrets, "shared", false), ns.hasFinalizer(secrets, "kept", false)))
	})

	carol := in.createUser(t, "carol", "passwordSecrets: [kept]")
	step(t, "released with the instance", func(t *testing.T) {
		ns.awaitFinalizer(t, secrets, "kept", true)
		deleteInstance(t, in)
		require(t, errors.Join(ns.hasFinalizer(valkeyUsers, carol.name, false), ns.hasFinalizer(secrets, "kept", false)))
		carol.await(t, v1alpha1.UserPending, v1alpha1.ReasonInstanceMissing, "")
	})
	step(t, "a namespace in full use can be deleted", func(t *testing.T) {
		ns.createInstance(t, in.name)
		carol.awaitReady(t)
		ns.awaitFinalizer(t, secrets, "kept", true)
		ns.startDeletion(t)
		ns.awaitDeletion(t)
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
	stopOperator(t)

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
						require(t, equal("that the operator got through without a write", writes == stride, false))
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
	ns := newNamespace(t)
	ns.setPassword(t, "app", "app-password")
	in := ns.createInstance(t, "cache", onePod)
	app := in.createUser(t, "app", "passwordSecrets: [app]")
	doomed := ns.runOperator(t, "", fmt.Sprintf("--crash-after-writes=%d", writes), "--crash-mode=exit")

	reached := func(what string, check func() error) bool {
		eventually(t, what+", or the crash", func() error {
			if crashed = doomed.crashed(t); crashed {
				return nil
			}
			return check()
		})
		return !crashed
	}
	if reached("the Secret to be held", func() error { return ns.hasFinalizer(secrets, "app", true) }) {
		ns.delete(t, valkeyUsers, app.name)
		if reached("the user to go", func() error { return absent(ns.get(valkeyUsers, app.name)) }) {
			ns.delete(t, valkeys, in.name)
			if reached("the instance to go", func() error { return absent(ns.get(valkeys, in.name)) }) {
				return false
			}
		}
	}

	// The next operator starts only when Kubernetes has taken all that no finalizer holds.
	ns.startDeletion(t)
	eventually(t, "the deletion to reach every object", func() error {
		for _, k := range []kind{valkeys, valkeyUsers, secrets, configMaps, statefulSets} {
			for _, object := range ns.list(t, k) {
				if object.GetDeletionTimestamp() == nil {
					return fmt.Errorf("%s %s is untouched", k.name, object.GetName())
				}
			}
		}
		return nil
	})
	ns.runOperator(t, "")
	ns.awaitDeletion(t)
	return true
}
