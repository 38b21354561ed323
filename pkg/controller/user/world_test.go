package user

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
)

var (
	errCrashed  = errors.New("the operator has crashed")
	errConflict = errors.New("the object has changed")
)

// world is a store in memory: one instance, its users and their Secrets, with a cache of the users that lags. It fails
// the test on any write of the operator's that leaves a Secret's finalizer without a holder.
type world struct {
	t        *testing.T
	instance *api.Valkey
	users    map[string]*api.ValkeyUser
	cached   map[string]*api.ValkeyUser
	secrets  map[string]*metav1.PartialObjectMetadata
	releases *releases
	version  int

	// crashes makes the operator die after each of its writes.
	crashes, dead bool
	bindingErr    error
	events        []string
	// seen counts the operator's writes by their kind.
	seen map[string]int
}

func newWorld(t *testing.T) *world {
	return &world{
		t: t, instance: formedInstance(), releases: newReleases(), seen: map[string]int{},
		users: map[string]*api.ValkeyUser{}, cached: map[string]*api.ValkeyUser{}, secrets: map[string]*metav1.PartialObjectMetadata{},
	}
}

func (w *world) touch(object metav1.Object) {
	w.version++
	object.SetResourceVersion(fmt.Sprint(w.version))
}

func (w *world) createUser(name string, secrets ...string) {
	user := &api.ValkeyUser{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(fmt.Sprint(name, w.version)), Generation: 1}}
	user.Spec.PasswordSecrets = secrets
	w.users[name] = user
	w.touch(user)
}

func (w *world) createSecret(name string) {
	w.secrets[name] = &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}}
	w.touch(w.secrets[name])
}

func (w *world) delete(object metav1.Object) {
	object.SetDeletionTimestamp(&metav1.Time{})
	w.touch(object)
	w.collect()
}

// collect removes the deleted objects that no finalizer holds.
func (w *world) collect() {
	gone := func(object metav1.Object) bool {
		return object.GetDeletionTimestamp() != nil && !kube.HasFinalizer(object)
	}
	maps.DeleteFunc(w.users, func(_ string, user *api.ValkeyUser) bool { return gone(user) })
	maps.DeleteFunc(w.secrets, func(_ string, secret *metav1.PartialObjectMetadata) bool { return gone(secret) })
}

func (w *world) refreshCache() {
	clear(w.cached)
	for name, user := range w.users {
		w.cached[name] = user.DeepCopy()
	}
}

// unheld returns the Secrets that carry the finalizer though no user with the finalizer names them.
func (w *world) unheld() []string {
	var names []string
	for name, secret := range w.secrets {
		held := false
		for _, user := range w.users {
			held = held || kube.HasFinalizer(user) && slices.Contains(user.Spec.PasswordSecrets, name)
		}
		if kube.HasFinalizer(secret) && !held {
			names = append(names, name)
		}
	}
	return names
}

// reconcile runs the real decision and effects on the cached user. The instance's side answers at once.
func (w *world) reconcile(name string) {
	user, exists := w.cached[name]
	if !exists {
		return
	}
	f := applied()
	f.user, f.instance = user.DeepCopy(), w.instance
	f.account.User, f.account.Dropped = user.UID, user.DeletionTimestamp != nil
	w.run(func(e executor) error {
		_, err := e.execute(w.t.Context(), f, decide(f))
		return err
	})
}

func (w *world) reconcileSecret(name string) {
	w.run(func(e executor) error { return e.releaseUnheldSecret(w.t.Context(), cache.ObjectName{Name: name}) })
}

func (w *world) run(reconcile func(executor) error) {
	err := reconcile(executor{w, w.releases})
	if err != nil && !errors.Is(err, errCrashed) && !errors.Is(err, errConflict) {
		w.t.Fatal(err)
	}
	if w.dead {
		w.dead, w.releases = false, newReleases()
		w.refreshCache()
	}
}

func (w *world) write(what string, object metav1.Object, change func(stored metav1.Object)) error {
	if w.dead {
		return errCrashed
	}
	var stored metav1.Object
	if user, exists := w.users[object.GetName()]; exists {
		stored = user
	} else if secret, exists := w.secrets[object.GetName()]; exists {
		stored = secret
	}
	if stored == nil || stored.GetResourceVersion() != object.GetResourceVersion() {
		return errConflict
	}
	before := w.unheld()
	change(stored)
	w.touch(stored)
	object.SetResourceVersion(stored.GetResourceVersion())
	object.SetFinalizers(stored.GetFinalizers())
	w.collect()
	for _, name := range w.unheld() {
		if !slices.Contains(before, name) {
			w.t.Fatalf("after %s %s, Secret %s carries the finalizer and no user holds it", what, object.GetName(), name)
		}
	}
	w.seen[what]++
	w.dead = w.crashes
	return nil
}

func (w *world) setFinalizers(verb string, object metav1.Object, finalizers []string) error {
	if slices.Equal(object.GetFinalizers(), finalizers) {
		return nil
	}
	what := verb + " Secret"
	if _, isUser := object.(*api.ValkeyUser); isUser {
		what = verb + " user"
	}
	return w.write(what, object, func(stored metav1.Object) { stored.SetFinalizers(finalizers) })
}

func (w *world) addFinalizer(_ context.Context, object metav1.Object) error {
	return w.setFinalizers("holding", object, []string{api.Finalizer})
}

func (w *world) removeFinalizer(_ context.Context, object metav1.Object) error {
	return w.setFinalizers("releasing", object, nil)
}

func (w *world) saveStatus(_ context.Context, user *api.ValkeyUser) error {
	return w.write("reporting", user, func(metav1.Object) { w.users[user.Name].Status = *user.Status.DeepCopy() })
}

func (w *world) applyBinding(context.Context, *corev1.Secret, metav1.OwnerReference) error {
	return w.bindingErr
}

func (w *world) warn(_ runtime.Object, reason, _ string) { w.events = append(w.events, reason) }

func (w *world) secret(key cache.ObjectName) (*metav1.PartialObjectMetadata, bool) {
	secret, exists := w.secrets[key.Name]
	return secret.DeepCopy(), exists
}

func (w *world) usersNaming(secret cache.ObjectName) []*api.ValkeyUser {
	return slices.DeleteFunc(slices.Collect(maps.Values(w.cached)), func(user *api.ValkeyUser) bool {
		return !slices.Contains(user.Spec.PasswordSecrets, secret.Name)
	})
}

func (w *world) liveUser(_ context.Context, key cache.ObjectName) (*api.ValkeyUser, bool, error) {
	user, exists := w.users[key.Name]
	return user.DeepCopy(), exists, nil
}
