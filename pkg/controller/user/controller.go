// Package user is the controller of ValkeyUsers and of the finalizers on their Secrets. It never talks to a member:
// the instance controller puts accounts there, and posts the result.
package user

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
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
	memories       kube.Memories[memory]

	// releasing makes users that share a Secret let go of it in turn, so that the last one knows it is the last.
	releasing sync.Mutex
	released  map[types.UID]bool
}

type memory struct {
	writer kube.Writer
	// warned holds the Events that have been made for the user, by reason and Secret.
	warned map[[2]string]bool
	// applyingSince is when the account of a user with no status yet began to be applied.
	applyingSince time.Time
}

// New returns a controller that listens to the cluster's caches.
func New(cluster *kube.Cluster, directory *accounts.Directory, board *accounts.Board, log *zap.Logger) *Controller {
	c := &Controller{cluster: cluster, directory: directory, board: board, log: log.Named("user"), released: map[types.UID]bool{}}
	c.users, c.secrets = kube.NewLoop("user", c.sync, log), kube.NewLoop("secret", c.sweep, log)
	board.Subscribe(c.users.Add)

	cluster.Users.OnChange(c.userChanged)
	cluster.Valkeys.OnUpdate(func(before, after *api.Valkey) {
		if holds(before) != holds(after) || before.UID != after.UID || cluster.Selects(before) != cluster.Selects(after) {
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

// holds reports whether an instance's users may carry finalizers.
func holds(instance *api.Valkey) bool {
	return kube.HasFinalizer(instance) && instance.DeletionTimestamp == nil
}

func (c *Controller) sync(ctx context.Context, key cache.ObjectName) (time.Duration, error) {
	memory := c.memories.Of(key)
	if !memory.writer.CaughtUp() {
		return 0, kube.ErrStale
	}
	user, exists := c.cluster.Users.Get(key.Namespace, key.Name)
	if !exists || c.cluster.ServedElsewhere(user) {
		c.memories.Forget(key)
		return 0, nil
	}
	p := &pass{Controller: c, memory: memory, user: user.DeepCopy()}
	err := p.run(ctx)
	return p.recheck, err
}
