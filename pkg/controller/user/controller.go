// Package user is the controller of ValkeyUsers and of the finalizers on their Secrets. It never talks to a member:
// the instance controller puts accounts there, and shares the result.
//
// A reconcile gathers facts, decides on a transition in decide.go, and carries out its effects in effects.go.
package user

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
)

// Controller reconciles users.
type Controller struct {
	cluster   *kube.Cluster
	directory *accounts.Directory
	board     *accounts.Board
	log       *zap.Logger

	users, secrets *kube.Loop
	caches         kube.Memories[userCache]
	releases       *releases
}

// userCache is what outlives the reconcile of one user.
type userCache struct {
	writer kube.Writer
	// warned holds the flaws in the user's Secrets for which an Event has been made.
	warned map[warning]bool
	// applyingSince is when the account of a user with no status yet began to be applied.
	applyingSince time.Time
}

// New returns a controller that listens to the cluster's caches.
func New(cluster *kube.Cluster, directory *accounts.Directory, board *accounts.Board, log *zap.Logger) *Controller {
	c := &Controller{cluster: cluster, directory: directory, board: board, log: log.Named("user"), releases: newReleases()}
	c.users = kube.NewLoop("user", c.reconcileUser, log)
	c.secrets = kube.NewLoop("secret", c.reconcileSecret, log)
	board.Subscribe(c.users.Add)

	cluster.Users.OnChange(c.userChanged)
	cluster.Valkeys.OnUpdate(func(before, after *api.Valkey) {
		if holdsUsers(before) != holdsUsers(after) || before.UID != after.UID || cluster.Selects(before) != cluster.Selects(after) {
			c.instanceChanged(after)
		}
	}, c.instanceChanged)
	cluster.AllSecrets.OnChange(c.secretChanged)
	cluster.Secrets.OnChange(c.bindingChanged)
	return c
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, workers int) {
	var running sync.WaitGroup
	running.Go(func() { c.users.Run(ctx, workers) })
	running.Go(func() { c.secrets.Run(ctx, 1) })
	running.Wait()
}

func (c *Controller) userChanged(user *api.ValkeyUser) {
	c.users.Add(cache.MetaObjectToName(user))
	for _, namesake := range c.cluster.Users.Namesakes(user) {
		c.users.Add(cache.MetaObjectToName(namesake))
	}
	for _, secret := range user.Spec.PasswordSecrets {
		c.secrets.Add(cache.NewObjectName(user.Namespace, secret))
	}
}

func (c *Controller) instanceChanged(instance *api.Valkey) {
	for _, user := range c.cluster.Users.OfInstance(cache.MetaObjectToName(instance)) {
		c.users.Add(cache.MetaObjectToName(user))
	}
}

func (c *Controller) secretChanged(secret *metav1.PartialObjectMetadata) {
	key := cache.MetaObjectToName(secret)
	for _, user := range c.cluster.Users.NamingSecret(key) {
		c.users.Add(cache.MetaObjectToName(user))
	}
	if kube.HasFinalizer(secret) {
		c.secrets.Add(key)
	}
}

func (c *Controller) bindingChanged(secret *corev1.Secret) {
	if owner := metav1.GetControllerOfNoCopy(secret); owner != nil && owner.Kind == kind {
		c.users.Add(cache.NewObjectName(secret.Namespace, owner.Name))
	}
}

const kind = "ValkeyUser"

func (c *Controller) reconcileUser(ctx context.Context, key cache.ObjectName) (time.Duration, error) {
	cached := c.caches.Of(key)
	if !cached.writer.CaughtUp() {
		return 0, kube.ErrStale
	}
	user, exists := c.cluster.Users.Get(key.Namespace, key.Name)
	if !exists || c.cluster.ServedElsewhere(user) {
		c.caches.Forget(key)
		return 0, nil
	}
	// A Secret that cannot be read must not hold up a release, so the decision is made without it.
	f, readErr := c.observe(ctx, user.DeepCopy())
	if !cached.applyingSince.IsZero() {
		f.applyingFor = time.Since(cached.applyingSince)
	}

	d := decide(f)

	effects := c.executor(&cached.writer)
	if d.quietFor > 0 && cached.applyingSince.IsZero() {
		cached.applyingSince = time.Now()
	}
	if d.checkSecrets {
		cached.warned = warnOfSecrets(effects.store, f, cached.warned)
	}
	requeueAfter, err := effects.execute(ctx, f, d)
	return requeueAfter, errors.Join(err, readErr)
}

// observe returns facts that hold even if it fails. They then lack the declaration.
func (c *Controller) observe(ctx context.Context, user *api.ValkeyUser) (facts, error) {
	key, _ := kube.InstanceOf(user)
	instance, _ := c.cluster.Valkeys.Get(key.Namespace, key.Name)
	status := c.board.Read(key)
	f := facts{user: user, instance: instance, accounts: status.Summary, account: status.Outcomes[user.Name]}
	if user.DeletionTimestamp != nil {
		return f, nil
	}
	declared, err := c.directory.Declare(ctx, user, c.cluster.Users.Namesakes(user))
	if err == nil {
		f.declared = &declared
	}
	return f, err
}

func (c *Controller) reconcileSecret(ctx context.Context, key cache.ObjectName) (time.Duration, error) {
	return 0, c.executor(&kube.Writer{}).releaseUnheldSecret(ctx, key)
}

func (c *Controller) executor(writer *kube.Writer) executor {
	return executor{store: kubeStore{c.cluster, writer, c.log}, releases: c.releases}
}
