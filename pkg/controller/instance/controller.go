// Package instance is the controller of Valkeys and ValkeySentinels. It observes and acts; pkg/plan and pkg/lifecycle decide.
package instance

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/metrics"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Options configure the controller.
type Options struct {
	AgentImage      string
	LostNodeTimeout time.Duration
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

	life               context.Context // Connections to agents outlive the passes that open them.
	valkeys, sentinels *queue
}

// queue is the work on one kind of subject.
type queue struct {
	*kube.Loop
	find     finder
	memories kube.Memories[memory]
}

func (c *Controller) newQueue(name string, find finder, log *zap.Logger) *queue {
	q := &queue{find: find}
	q.Loop = kube.NewLoop(name, func(ctx context.Context, key cache.ObjectName) (time.Duration, error) { return c.sync(ctx, q, key) }, log)
	return q
}

// memory is what is kept about an instance between passes.
type memory struct {
	uid    types.UID
	writer *kube.Writer
	links  *agents.Links
	// credentials outlast the deletion of both Secrets that hold them.
	credentials state.Credentials
	// lastBundle outlasts the deletion of its Secret, and with it the last good rules of users.
	lastBundle []byte
	// checkpoint outlasts the deletion of the state together with the Secret that holds its copy.
	checkpoint state.Checkpoint
	// publishedAt is when the bundle last changed.
	publishedAt time.Time
	// reissuedAt is when the bundle was last given a new generation for agents that had other keys.
	reissuedAt time.Time
	// stateVersion is the resource version of the state as this operator last wrote it.
	stateVersion uint64
	// settingsVerdicts and ruleVerdicts hold what servers have said, so that no question is asked twice.
	settingsVerdicts, ruleVerdicts map[string]string
	// resizeRefused holds, by pod, the size that the API server would not resize it to.
	resizeRefused map[types.UID]string
	// shortages holds the StatefulSets that lack a pod, by name.
	shortages map[string]shortage
	// requested is a hash of the cert-manager Certificates that were last applied.
	requested   string
	requestedAt time.Time
	wholeSince  time.Time
	changedAt   time.Time
	// message is what the instance has been doing or waiting for since messageSince.
	message      string
	messageSince time.Time
	// vacantSince holds when each shard that has no primary was first seen so.
	vacantSince map[int]time.Time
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
	}, func(valkey *api.Valkey) { c.addSentinelsOf(valkey.Namespace) })
	cluster.Secrets.OnChange(func(secret *corev1.Secret) {
		if secret.Name == names.Config(secret.Labels[api.LabelInstance]) {
			c.addSentinelsOf(secret.Namespace)
		}
	})
	follow(c, cluster.Sentinels)
	follow(c, cluster.Policies)
	follow(c, cluster.Pods)
	follow(c, cluster.Services)
	follow(c, cluster.Claims)
	follow(c, cluster.ConfigMaps)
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

// addForUser gathers the changes of many users into one pass, which takes time in proportion to their number.
func (c *Controller) addForUser(object metav1.Object) {
	if key, ok := kube.InstanceOf(object); ok {
		c.valkeys.AddAfter(key, time.Duration(len(c.board.Read(key).Outcomes))*passPerUser)
	}
}

func (c *Controller) addSentinelsOf(namespace string) {
	for _, sentinel := range c.cluster.Sentinels.InNamespace(namespace) {
		c.sentinels.Add(cache.NewObjectName(namespace, names.Shared(sentinel.Name)))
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
	var running sync.WaitGroup
	running.Go(func() { c.valkeys.Run(ctx, workers) })
	running.Go(func() { c.sentinels.Run(ctx, max(workers/4, 1)) })
	running.Wait()
}

func (c *Controller) sync(ctx context.Context, q *queue, key cache.ObjectName) (time.Duration, error) {
	mem := q.memories.Of(key)
	if mem.writer != nil && !mem.writer.CaughtUp() {
		return 0, kube.ErrStale
	}
	subject, exists := q.find(key)
	if mem.links != nil && (!exists || subject.object().GetUID() != mem.uid) {
		mem.links.Close()
		c.board.Remove(key, mem.uid)
		c.options.Metrics.Forget(key.Namespace, key.Name)
	}
	if !exists {
		q.memories.Forget(key)
		return 0, nil
	}
	if uid := subject.object().GetUID(); uid != mem.uid {
		*mem = memory{
			uid: uid, writer: &kube.Writer{}, links: agents.NewLinks(c.life, func() { q.Add(key) }),
			resizeRefused: map[types.UID]string{}, shortages: map[string]shortage{}, changedAt: time.Now(),
		}
	}
	p := newPass(c, mem, key, subject)
	err := p.run(ctx)
	return p.recheck, err
}
