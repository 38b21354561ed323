package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// user is a ValkeyUser resource.
type user struct {
	ns   *namespace
	name string
}

// createUser declares a user who may read, write and PING, unless the spec says otherwise.
func (in *instance) createUser(t testing.TB, name string, spec ...string) user {
	t.Helper()
	base := []string{"instanceName: " + in.name, rulesSpec("+@read +@write +ping ~*")}
	require(t, in.ns.create(t, valkeyUsers, name, slices.Concat(base, spec)...))
	return user{ns: in.ns, name: name}
}

func rulesSpec(rules string) string { return fmt.Sprintf("aclRules: %q", rules) }

// admin declares, on first use, a user with every right.
func (in *instance) admin(t testing.TB) login {
	t.Helper()
	admin := user{ns: in.ns, name: in.name + "-admin"}
	if _, err := in.ns.get(valkeyUsers, admin.name); apierrors.IsNotFound(err) {
		in.createUser(t, admin.name, "admin: true", rulesSpec("+@all ~* &*"))
	}
	return admin.awaitReady(t)
}

func (u user) get(t testing.TB) *v1alpha1.ValkeyUser {
	t.Helper()
	return must(valkeeper.ValkeeperV1alpha1().ValkeyUsers(u.ns.name).Get(ctx, u.name, metav1.GetOptions{}))(t)
}

func (u user) edit(t testing.TB, spec ...string) {
	t.Helper()
	require(t, u.ns.editSpec(t, valkeyUsers, u.name, spec...))
}

// remove deletes the user and waits until it is gone.
func (u user) remove(t testing.TB) {
	t.Helper()
	u.ns.delete(t, valkeyUsers, u.name)
	u.ns.awaitAbsent(t, valkeyUsers, u.name)
}

func (u user) binding() string { return u.name + "-valkey-user" }

// awaitReady returns the credentials in the user's binding.
func (u user) awaitReady(t testing.TB) login {
	t.Helper()
	u.await(t, v1alpha1.UserReady, "", "")
	return u.ns.loginFrom(t, u.binding())
}

// await waits for the phase, with a reason and a message that match the patterns.
func (u user) await(t testing.TB, phase v1alpha1.UserPhase, reason, message string) {
	t.Helper()
	eventually(t, fmt.Sprintf("user %s to be %s", u.name, phase), func() error {
		current := u.get(t)
		status := current.Status
		err := errors.Join(
			equal("the observed generation", status.ObservedGeneration, current.Generation),
			equal("the phase", status.Phase, phase),
			matches("the reason", condition(status.Conditions, v1alpha1.ConditionReady).Reason, reason),
			matches("the message", status.Message, message))
		if err != nil {
			return fmt.Errorf("%w (%s)", err, status.Message)
		}
		return nil
	})
}

// setPassword creates or edits a password Secret.
func (ns *namespace) setPassword(t testing.TB, name, password string) {
	t.Helper()
	data := map[string][]byte{"password": []byte(password)}
	_, err := kube.CoreV1().Secrets(ns.name).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		err = ns.patchWith(t, secrets, name, map[string]any{"data": data})
	}
	require(t, err)
}

// awaitPasswordIn waits until a Secret that the operator writes carries the password.
func (ns *namespace) awaitPasswordIn(t testing.TB, secret, password string) {
	t.Helper()
	eventually(t, secret+" to follow", func() error { return equal("its password", ns.loginFrom(t, secret).password, password) })
}

// hasFinalizer passes if the presence of the operator's finalizer is as wanted.
func (ns *namespace) hasFinalizer(k kind, name string, want bool) error {
	object, err := ns.get(k, name)
	if err != nil {
		return err
	}
	return equal(fmt.Sprintf("the presence of the finalizer on %s %s", k.name, name), finalized(object), want)
}

func (ns *namespace) awaitFinalizer(t testing.TB, k kind, name string, want bool) {
	t.Helper()
	eventually(t, "a finalizer to change", func() error { return ns.hasFinalizer(k, name, want) })
}

func finalized(object metav1.Object) bool {
	return slices.Contains(object.GetFinalizers(), v1alpha1.Finalizer)
}
