// Package instance is the controller of Valkeys. It observes and acts; pkg/plan and pkg/lifecycle decide.
package instance

import (
	"context"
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
	"valkeeper.dev/valkeeper/pkg/state"
)

// Options configure the controller.
type Options struct {
	AgentImage      string
	LostNodeTimeout time.Duration
	// AfterOrder is called after each bundle or order that is sent to an agent.
	AfterOrder func()
}

// Controller reconciles instances.
type Controller struct {
	options   Options
	cluster   *kube.Cluster
	directory *accounts.Directory
	board     *accounts.Board
	log       *zap.Logger

	life     context.Context // Connections to agents outlive the passes that open them.
	loop     *kube.Loop
	memories kube.Memories[memory]
}

// memory is what is kept about an instance between passes.
type memory struct {
	uid    types.UID
	writer *kube.Writer
	links  *agents.Links
	// credentials outlast the deletion of both Secrets that hold them.
	credentials state.Credentials
	// settingsVerdicts and ruleVerdicts hold what servers have said, so that no question is asked twice.
	settingsVerdicts, ruleVerdicts map[string]string
	// resizeRefused holds, by pod, the size that the API server would not resize it to.
	resizeRefused map[types.UID]string
	wholeSince    time.Time
	changedAt     time.Time
}

// New returns a controller that listens to the cluster's caches.
func New(options Options, cluster *kube.Cluster, directory *accounts.Directory, board *accounts.Board, log *zap.Logger) *Controller {
	c := &Controller{options: options, cluster: cluster, directory: directory, board: board, log: log.Named("instance")}
	c.loop = kube.NewLoop("instance", c.sync, log)

	cluster.Valkeys.OnChange(func(valkey *api.Valkey) { c.loop.Add(cache.MetaObjectToName(valkey)) })
	follow(c, cluster.Pods)
	follow(c, cluster.Services)
	follow(c, cluster.Claims)
	follow(c, cluster.ConfigMaps)
	follow(c, cluster.Secrets)
	follow(c, cluster.StatefulSets)
	follow(c, cluster.Budgets)
	follow(c, cluster.Users)
	cluster.AllSecrets.OnChange(func(secret *metav1.PartialObjectMetadata) {
		for _, user := range cluster.Users.NamingSecret(cache.MetaObjectToName(secret)) {
			c.addOwnerOf(user)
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
	if instance, ok := kube.InstanceOf(object); ok {
		c.loop.Add(instance)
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
	c.loop.Run(ctx, workers)
}

func (c *Controller) sync(ctx context.Context, key cache.ObjectName) (time.Duration, error) {
	mem := c.memories.Of(key)
	if mem.writer != nil && !mem.writer.CaughtUp() {
		return 0, kube.ErrStale
	}
	valkey, exists := c.cluster.Valkeys.Get(key.Namespace, key.Name)
	if mem.links != nil && (!exists || valkey.UID != mem.uid) {
		mem.links.Close()
		c.board.Remove(key)
	}
	if !exists {
		c.memories.Forget(key)
		return 0, nil
	}
	if valkey.UID != mem.uid {
		*mem = memory{
			uid: valkey.UID, writer: &kube.Writer{}, links: agents.NewLinks(c.life, func() { c.loop.Add(key) }),
			resizeRefused: map[types.UID]string{}, changedAt: time.Now(),
		}
	}
	p := newPass(c, mem, valkey.DeepCopy())
	err := p.run(ctx)
	return p.recheck, err
}
