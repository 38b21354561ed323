package user

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
)

var (
	userNames   = []string{"ann", "bob", "cy"}
	secretNames = []string{"s1", "s2"}
)

// settle reconciles everything until nothing is written.
func (w *world) settle() {
	for range 50 {
		before := w.version
		w.refreshCache()
		for _, name := range userNames {
			w.reconcile(name)
		}
		for _, name := range secretNames {
			w.reconcileSecret(name)
		}
		if w.version == before {
			return
		}
	}
	w.t.Fatal("the writes do not end")
}

// disturb does one thing that a person, the cache or the operator might.
func (w *world) disturb(r *rand.Rand) {
	name, secretName := userNames[r.IntN(len(userNames))], secretNames[r.IntN(len(secretNames))]
	user, secret := w.users[name], w.secrets[secretName]
	someSecrets := [][]string{nil, {"s1"}, {"s2"}, {"s1", "s2"}}[r.IntN(4)]
	switch n := r.IntN(40); {
	case n < 18:
		w.reconcile(name)
	case n < 20:
		w.reconcileSecret(secretName)
	case n < 29:
		w.refreshCache()
	case secret == nil:
		w.createSecret(secretName)
	case user == nil:
		w.createUser(name, someSecrets...)
	case n < 32:
		w.delete(user)
	case n == 32:
		w.delete(secret)
	case n == 33:
		user.Status = api.ValkeyUserStatus{}
		w.touch(user)
	case n < 36 && w.instance == nil:
		w.instance = formedInstance()
	case n == 35:
		w.instance = nil
	case n > 37:
		// Only releaseUnheldSecret can make good what these two leave, and it goes by the cache.
		if n == 38 {
			user.Spec.PasswordSecrets, user.Generation = someSecrets, user.Generation+1
		} else {
			user.Finalizers = nil
		}
		w.touch(user)
		w.collect()
		w.refreshCache()
	}
}

// A Secret carries the finalizer only while a user that carries it holds the Secret, and deletion always ends.
func TestFinalizersSurviveACrashAfterEveryWrite(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, w := rand.New(rand.NewPCG(seed, 0)), newWorld(t)
			w.seen, w.crashes = seen, seed%2 == 0
			for range 200 {
				w.disturb(r)
			}
			w.instance = formedInstance()
			w.settle()
			w.requireSettled()

			w.instance.DeletionTimestamp = &metav1.Time{}
			w.settle()
			for name, user := range w.users {
				if kube.HasFinalizer(user) {
					t.Errorf("%s holds up the instance's deletion", name)
				}
			}
			if unheld := w.unheld(); len(unheld) > 0 {
				t.Errorf("%v keep the finalizer after the instance's deletion", unheld)
			}
		})
	}
	for _, what := range []string{"holding user", "holding Secret", "releasing user", "releasing Secret", "reporting"} {
		if seen[what] < 100 {
			t.Errorf("only %d writes were for %s", seen[what], what)
		}
	}
}

func (w *world) requireSettled() {
	if unheld := w.unheld(); len(unheld) > 0 {
		w.t.Errorf("%v keep the finalizer with no holder", unheld)
	}
	for name, user := range w.users {
		if user.DeletionTimestamp != nil || user.Status.Phase != api.UserReady {
			w.t.Errorf("%s is left %s", name, user.Status.Phase)
		}
		for _, held := range user.Spec.PasswordSecrets {
			if secret, exists := w.secrets[held]; exists && !kube.HasFinalizer(secret) {
				w.t.Errorf("%s does not hold %s", name, held)
			}
		}
	}
}

// admitted returns a world in which ann has her finalizer, and is about to be verified.
func admitted(t *testing.T) *world {
	w := newWorld(t)
	w.createSecret("s1")
	w.createUser("ann", "s1")
	w.users["ann"].Finalizers = []string{api.Finalizer}
	w.refreshCache()
	return w
}

func TestUserThatLostItsFinalizerByHandHoldsNoSecret(t *testing.T) {
	w := admitted(t)
	w.settle()
	w.secrets["s1"].Finalizers, w.users["ann"].Finalizers = nil, nil
	w.reconcile("ann") // The cache still shows her finalizer.
	if kube.HasFinalizer(w.secrets["s1"]) {
		t.Error("the Secret is held")
	}
}

func TestBindingThatCannotBeWrittenFailsTheUser(t *testing.T) {
	w := admitted(t)
	w.bindingErr = &kube.TakenError{}
	w.settle()
	status := w.users["ann"].Status
	if status.Phase != api.UserFailed || status.Binding != nil || kube.HasFinalizer(w.secrets["s1"]) {
		t.Errorf("the status is %+v, and the Secret has %v", status, w.secrets["s1"].Finalizers)
	}
	if !slices.Equal(w.events, []string{api.ReasonNameConflict}) {
		t.Errorf("the Events are %v", w.events)
	}
}

func TestFlawInASecretIsToldOnceWhileItLasts(t *testing.T) {
	w, f := newWorld(t), applied()
	var warned map[warning]bool
	for _, newlines := range [][]string{{"s1"}, {"s1"}, nil, {"s1"}} {
		f.declared.Newlines = newlines
		warned = warnOfSecrets(w, f, warned)
	}
	if len(w.events) != 2 {
		t.Errorf("the Events are %v", w.events)
	}
}
