// Package instance is the controller of Valkeys and ValkeySentinels. It queues them, and connects each reconcile to
// Kubernetes and the agents. What a reconcile does is in pkg/internal/reconcile.
package instance

import (
	"context"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/metrics"
	"valkeeper.dev/valkeeper/pkg/names"
)

// Options configure the controller.
type Options struct {
	AgentImage      string
	LostNodeTimeout time.Duration
	// DefaultImage and DefaultExporterImage are for new instances. Empty means the built-in one.
	DefaultImage, DefaultExporterImage string
	// Namespace is the operator's own, and ClusterDomain the DNS domain of Services.
	Namespace, ClusterDomain string
	// AfterOrder is called after each bundle or order that is sent to an agent.
	AfterOrder func()
	Metrics    *metrics.Metrics
}

// Controller reconciles instances.
type Controller struct {
	options   Options
	cluster   *kube.Cluster
	directory *accounts.Directory
	board     *accounts.Board
	log       *zap.Logger

	life               context.Context // Connections to agents outlive the reconciles that open them.
	valkeys, sentinels *queue
}

// queue is the work on one kind of subject.
type queue struct {
	*kube.Loop
	find   finder
	caches kube.Memories[instanceCache]
}

func (c *Controller) newQueue(name string, find finder, log *zap.Logger) *queue {
	q := &queue{find: find}
	q.Loop = kube.NewLoop(name, func(ctx context.Context, key cache.ObjectName) (time.Duration, error) { return c.sync(ctx, q, key) }, log)
	return q
}

// New returns a controller that listens to the cluster's caches.
func New(options Options, cluster *kube.Cluster, directory *accounts.Directory, board *accounts.Board, log *zap.Logger) *Controller {
	c := &Controller{options: options, cluster: cluster, directory: directory, board: board, log: log.Named("instance")}
	c.valkeys, c.sentinels = c.newQueue("instance", c.findValkey, log), c.newQueue("sentinel", c.findSentinel, log)

	cluster.Valkeys.OnChange(func(valkey *api.Valkey) { c.valkeys.Add(cache.MetaObjectToName(valkey)) })
	// Shared Sentinels read the specs and bundles of the instances that may use them.
	cluster.Valkeys.OnUpdate(func(before, after *api.Valkey) {
		if before.Generation != after.Generation {
			c.addSentinelsOf(after.Namespace)
		}
		if before.Generation != after.Generation || kube.HasFinalizer(before) != kube.HasFinalizer(after) {
			c.addPartnersOf(before)
			c.addPartnersOf(after)
		}
	}, func(valkey *api.Valkey) {
		c.addSentinelsOf(valkey.Namespace)
		c.addPartnersOf(valkey)
		c.addNamesakesOf(valkey)
	})
	cluster.LimitRanges.OnChange(func(limits *corev1.LimitRange) { c.addAllOf(limits.Namespace) })
	cluster.Quotas.OnUpdate(func(before, after *corev1.ResourceQuota) {
		if !equality.Semantic.DeepEqual(before.Spec, after.Spec) {
			c.addAllOf(after.Namespace)
		}
	}, func(quota *corev1.ResourceQuota) { c.addAllOf(quota.Namespace) })
	cluster.Secrets.OnChange(func(secret *corev1.Secret) {
		if instance, _ := kube.InstanceOf(secret); secret.Name == names.Config(instance.Name) {
			c.addSentinelsOf(secret.Namespace)
			c.addStandbysOf(instance)
		}
	})
	follow(c, cluster.Sentinels)
	follow(c, cluster.Policies)
	follow(c, cluster.Pods)
	follow(c, cluster.Services)
	follow(c, cluster.Claims)
	follow(c, cluster.ConfigMaps)
	cluster.ConfigMaps.OnChange(func(stored *corev1.ConfigMap) {
		if valkey, exists := cluster.Valkeys.Get(stored.Namespace, stored.Labels[api.LabelInstance]); exists {
			c.addSourceOf(valkey)
		}
	})
	cluster.Secrets.OnChange(func(secret *corev1.Secret) {
		if owner := metav1.GetControllerOfNoCopy(secret); owner != nil && owner.Kind == "ValkeyUser" {
			c.addForUser(secret)
		} else {
			c.addOwnerOf(secret)
		}
	})
	follow(c, cluster.StatefulSets)
	follow(c, cluster.Budgets)
	cluster.Users.OnChange(func(user *api.ValkeyUser) { c.addForUser(user) })
	follow(c, cluster.Backups)
	follow(c, cluster.Jobs)
	follow(c, cluster.Deployments)
	cluster.Backups.OnChange(func(backup *api.ValkeyBackup) {
		for _, valkey := range cluster.Valkeys.InNamespace(backup.Namespace) {
			if from := valkey.Spec.RestoreFrom; from != nil && from.BackupName == backup.Name {
				c.valkeys.Add(cache.MetaObjectToName(valkey))
			}
		}
	})
	cluster.AllSecrets.OnChange(func(secret *metav1.PartialObjectMetadata) {
		for _, user := range cluster.Users.NamingSecret(cache.MetaObjectToName(secret)) {
			c.addForUser(user)
		}
		for _, sentinel := range cluster.Sentinels.NamingSecret(cache.MetaObjectToName(secret)) {
			c.addOwnerOf(sentinel)
		}
		for _, valkey := range cluster.Valkeys.NamingSecret(cache.MetaObjectToName(secret)) {
			c.valkeys.Add(cache.MetaObjectToName(valkey))
		}
	})
	cluster.Nodes.OnUpdate(func(before, after *corev1.Node) {
		same := equality.Semantic.DeepEqual
		if !same(before.Spec, after.Spec) || !same(before.Status, after.Status) || !same(before.Labels, after.Labels) {
			c.nodeChanged(after)
		}
	}, c.nodeChanged)
	return c
}

func follow[T kube.Object](c *Controller, objects kube.Cache[T]) {
	objects.OnChange(func(object T) { c.addOwnerOf(object) })
}

func (c *Controller) addOwnerOf(object metav1.Object) {
	key, ok := kube.InstanceOf(object)
	if !ok {
		return
	}
	c.valkeys.Add(key)
	if _, isShared := names.OfShared(key.Name); isShared {
		c.sentinels.Add(key)
		for _, valkey := range c.cluster.Valkeys.OfInstance(key) {
			c.valkeys.Add(cache.MetaObjectToName(valkey))
		}
	}
}

// addForUser gathers the changes of many users into one reconcile, which takes time in proportion to their number.
func (c *Controller) addForUser(object metav1.Object) {
	if key, ok := kube.InstanceOf(object); ok {
		c.valkeys.AddAfter(key, time.Duration(len(c.board.Read(key).Outcomes))*reconcilePerUser)
	}
}

func (c *Controller) addSentinelsOf(namespace string) {
	for _, sentinel := range c.cluster.Sentinels.InNamespace(namespace) {
		c.sentinels.Add(cache.NewObjectName(namespace, names.Shared(sentinel.Name)))
	}
}

// addPartnersOf is for an instance's standbys, which log in to it, and for its source, whose network policy admits it.
func (c *Controller) addPartnersOf(valkey *api.Valkey) {
	c.addStandbysOf(cache.MetaObjectToName(valkey))
	c.addSourceOf(valkey)
}

func (c *Controller) addSourceOf(valkey *api.Valkey) {
	if source := valkey.Spec.Source; source != nil && source.InstanceName != "" {
		c.valkeys.Add(cache.NewObjectName(valkey.Namespace, source.InstanceName))
	}
}

func (c *Controller) addStandbysOf(source cache.ObjectName) {
	for _, name := range standbysOf(c.cluster, source) {
		c.valkeys.Add(cache.NewObjectName(source.Namespace, name))
	}
}

func (c *Controller) addAllOf(namespace string) {
	c.addSentinelsOf(namespace)
	for _, valkey := range c.cluster.Valkeys.InNamespace(namespace) {
		c.valkeys.Add(cache.MetaObjectToName(valkey))
	}
}

// addNamesakesOf is for the instances whose headless Services may have a name that this one needs.
func (c *Controller) addNamesakesOf(valkey *api.Valkey) {
	for _, other := range c.cluster.Valkeys.InNamespace(valkey.Namespace) {
		if strings.HasPrefix(other.Name, valkey.Name+"-") || strings.HasPrefix(valkey.Name, other.Name+"-") {
			c.valkeys.Add(cache.MetaObjectToName(other))
		}
	}
}

func (c *Controller) nodeChanged(node *corev1.Node) {
	for _, pod := range c.cluster.Pods.OnNode(node.Name) {
		c.addOwnerOf(pod)
	}
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, workers int) {
	c.life = ctx
	defer c.options.Metrics.Observe(c.measured)()
	defer c.options.Metrics.ObserveFailedUsers(c.failedUsers)()
	var running sync.WaitGroup
	running.Go(func() { c.valkeys.Run(ctx, workers) })
	running.Go(func() { c.sentinels.Run(ctx, max(workers/4, 1)) })
	running.Wait()
}

func (c *Controller) sync(ctx context.Context, q *queue, key cache.ObjectName) (time.Duration, error) {
	cached := q.caches.Of(key)
	if cached.writer != nil && !cached.writer.CaughtUp() {
		return 0, kube.ErrStale
	}
	subject, exists := q.find(key)
	if cached.links != nil && (!exists || subject.object().GetUID() != cached.uid) {
		cached.links.Close()
		c.board.Remove(key, cached.uid)
		c.options.Metrics.Forget(key.Namespace, key.Name)
	}
	if !exists {
		q.caches.Forget(key)
		return 0, nil
	}
	if uid := subject.object().GetUID(); uid != cached.uid {
		links := agents.NewLinks(c.life, func() { q.Add(key) })
		*cached = instanceCache{uid: uid, writer: &kube.Writer{}, links: links, reconcile: reconcile.NewCache(time.Now())}
	}
	result := reconcile.Run(ctx, c.env(key, subject, cached), c.describe(key, subject))
	return result.RequeueAfter, result.Err()
}
