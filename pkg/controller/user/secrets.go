package user

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
)

// holdSecrets gives a Ready user's Secrets the finalizer.
func (p *pass) holdSecrets(ctx context.Context) error {
	for _, name := range p.user.Spec.PasswordSecrets {
		secret, exists := p.cluster.AllSecrets.Get(p.user.Namespace, name)
		if !exists || secret.DeletionTimestamp != nil || kube.HasFinalizer(secret) {
			continue
		}
		// Someone may have taken the user's finalizer off by hand since the cache saw it.
		live, exists, err := p.cluster.Users.Live(ctx, p.user.Namespace, p.user.Name)
		if err != nil || !exists || live.UID != p.user.UID || live.DeletionTimestamp != nil || !holdsSecret(live, name) {
			return err
		}
		if err := p.writer.SetFinalizer(ctx, p.cluster.AllSecrets.Kind, secret.DeepCopy(), true); err != nil {
			return err
		}
	}
	return nil
}

func holdsSecret(user *api.ValkeyUser, secret string) bool {
	return kube.HasFinalizer(user) && slices.Contains(user.Spec.PasswordSecrets, secret)
}

// release takes the finalizer off the Secrets that only this user holds, and then off the user.
func (p *pass) release(ctx context.Context) error {
	if !kube.HasFinalizer(p.user) {
		return nil
	}
	p.releasing.Lock()
	defer p.releasing.Unlock()
	for _, name := range p.user.Spec.PasswordSecrets {
		key := cache.NewObjectName(p.user.Namespace, name)
		shared := slices.ContainsFunc(p.cluster.Users.NamingSecret(key), func(other *api.ValkeyUser) bool {
			return other.UID != p.user.UID && kube.HasFinalizer(other) && !p.released[other.UID]
		})
		if secret, exists := p.cluster.AllSecrets.Get(key.Namespace, key.Name); exists && !shared {
			if err := p.writer.SetFinalizer(ctx, p.cluster.AllSecrets.Kind, secret.DeepCopy(), false); err != nil {
				return err
			}
		}
	}
	if err := p.writer.SetFinalizer(ctx, p.cluster.Users.Kind, p.user, false); err != nil {
		return err
	}
	// The cache shows the same in a moment.
	p.released[p.user.UID] = true
	time.AfterFunc(time.Minute, p.forgetRelease)
	return nil
}

func (p *pass) forgetRelease() {
	p.releasing.Lock()
	defer p.releasing.Unlock()
	delete(p.released, p.user.UID)
}

// sweep releases a Secret that carries the finalizer though no user holds it: one dropped from a user's list, or one
// whose user was removed by hand.
func (c *Controller) sweep(ctx context.Context, key cache.ObjectName) (time.Duration, error) {
	secret, exists := c.cluster.AllSecrets.Get(key.Namespace, key.Name)
	if !exists || !kube.HasFinalizer(secret) {
		return 0, nil
	}
	for _, user := range c.cluster.Users.NamingSecret(key) {
		if kube.HasFinalizer(user) {
			return 0, nil
		}
	}
	// A user's own pass holds a Secret only after its cache has shown the user's finalizer, so this view is not behind it.
	return 0, new(kube.Writer).SetFinalizer(ctx, c.cluster.AllSecrets.Kind, secret.DeepCopy(), false)
}

// warnOfSecrets makes each Event about a user's Secrets once for as long as its cause lasts.
func (p *pass) warnOfSecrets(declared accounts.Declaration) {
	warned := map[[2]string]bool{}
	warn := func(reason, secret, message string) bool {
		key := [2]string{reason, secret}
		if warned[key] = true; p.warned[key] {
			return false
		}
		p.cluster.Events.Event(p.user, corev1.EventTypeWarning, reason, message)
		return true
	}
	for _, name := range declared.Newlines {
		warn(api.EventTrailingNewline, name, fmt.Sprintf("the password in Secret %s ends in a line break; it works with and without it", name))
	}
	for _, name := range p.user.Spec.PasswordSecrets {
		secret, exists := p.cluster.AllSecrets.Get(p.user.Namespace, name)
		if !exists || secret.DeletionTimestamp == nil || !kube.HasFinalizer(secret) {
			continue
		}
		message := fmt.Sprintf("Secret %s is held by ValkeyUser %s: drop it from spec.passwordSecrets, or delete the user", name, p.user.Name)
		if warn(api.EventSecretHeld, name, message) {
			reference := &corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: secret.Namespace, Name: name, UID: secret.UID}
			p.cluster.Events.Event(reference, corev1.EventTypeWarning, api.EventSecretHeld, message)
		}
	}
	p.warned = warned
}
