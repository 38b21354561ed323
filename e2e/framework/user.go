package framework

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

// User is a ValkeyUser resource.
type User struct {
	NS   *Namespace
	Name string
}

// CreateUser declares a user who may read, write and PING, unless the spec says otherwise.
func (in *Instance) CreateUser(t testing.TB, name string, spec ...string) User {
	t.Helper()
	base := []string{"instanceName: " + in.Name, RulesSpec("+@read +@write +ping ~*")}
	Require(t, in.NS.Create(t, ValkeyUsers, name, slices.Concat(base, spec)...))
	return User{NS: in.NS, Name: name}
}

// RulesSpec is the spec fragment that sets a user's ACL rules.
func RulesSpec(rules string) string { return fmt.Sprintf("aclRules: %q", rules) }

// Admin declares, on first use, a user with every right.
func (in *Instance) Admin(t testing.TB) Login {
	t.Helper()
	admin := User{NS: in.NS, Name: in.Name + "-admin"}
	if _, err := in.NS.Get(ValkeyUsers, admin.Name); apierrors.IsNotFound(err) {
		in.CreateUser(t, admin.Name, "admin: true", RulesSpec("+@all ~* &*"))
	}
	return admin.AwaitReady(t)
}

// Get reads the resource.
func (u User) Get(t testing.TB) *v1alpha1.ValkeyUser {
	t.Helper()
	return Must(u.NS.site.valkeeper().ValkeeperV1alpha1().ValkeyUsers(u.NS.Name).Get(ctx, u.Name, metav1.GetOptions{}))(t)
}

// Edit merges the fragments into the spec, and does not wait.
func (u User) Edit(t testing.TB, spec ...string) {
	t.Helper()
	Require(t, u.NS.EditSpec(t, ValkeyUsers, u.Name, spec...))
}

// Remove deletes the user and waits until it is gone.
func (u User) Remove(t testing.TB) {
	t.Helper()
	u.NS.Delete(t, ValkeyUsers, u.Name)
	u.NS.AwaitAbsent(t, ValkeyUsers, u.Name)
}

// Binding names the Secret in which the operator publishes the user's credentials.
func (u User) Binding() string { return u.Name + "-valkey-user" }

// AwaitReady returns the credentials in the user's binding.
func (u User) AwaitReady(t testing.TB) Login {
	t.Helper()
	u.Await(t, v1alpha1.UserReady, "", "")
	return u.NS.loginFrom(t, u.Binding())
}

// Await waits for the phase, with a reason and a message that match the patterns.
func (u User) Await(t testing.TB, phase v1alpha1.UserPhase, reason, message string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("user %s to be %s", u.Name, phase), func() error {
		current := u.Get(t)
		status := current.Status
		err := errors.Join(
			Equal("the observed generation", status.ObservedGeneration, current.Generation),
			Equal("the phase", status.Phase, phase),
			Matches("the reason", Condition(status.Conditions, v1alpha1.ConditionReady).Reason, reason),
			Matches("the message", status.Message, message))
		if err != nil {
			return fmt.Errorf("%w (%s)", err, status.Message)
		}
		return nil
	})
}

// SetPassword creates or edits a password Secret.
func (ns *Namespace) SetPassword(t testing.TB, name, password string) {
	t.Helper()
	data := map[string][]byte{"password": []byte(password)}
	_, err := ns.site.kube().CoreV1().Secrets(ns.Name).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		err = ns.patchWith(t, Secrets, name, map[string]any{"data": data})
	}
	Require(t, err)
}

// AwaitPasswordIn waits until a Secret that the operator writes carries the password.
func (ns *Namespace) AwaitPasswordIn(t testing.TB, secret, password string) {
	t.Helper()
	Eventually(t, secret+" to follow", func() error { return Equal("its password", ns.loginFrom(t, secret).Password, password) })
}

// HasFinalizer passes if the presence of the operator's finalizer is as wanted.
func (ns *Namespace) HasFinalizer(k Kind, name string, want bool) error {
	object, err := ns.Get(k, name)
	if err != nil {
		return err
	}
	return Equal(fmt.Sprintf("the presence of the finalizer on %s %s", k.Name, name), finalized(object), want)
}

// AwaitFinalizer waits until HasFinalizer passes.
func (ns *Namespace) AwaitFinalizer(t testing.TB, k Kind, name string, want bool) {
	t.Helper()
	Eventually(t, "a finalizer to change", func() error { return ns.HasFinalizer(k, name, want) })
}

func finalized(object metav1.Object) bool {
	return slices.Contains(object.GetFinalizers(), v1alpha1.Finalizer)
}
