package instance

import (
	"crypto/rand"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/controller/jobs"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/panics"
)

// WithoutNodes says what an operator that may not read Nodes cannot do.
const WithoutNodes = reconcile.WithoutNodes

// instanceCache is what is kept about an instance between reconciles.
type instanceCache struct {
	uid             types.UID
	writer          *kube.Writer
	links           *agents.Links
	requested       certificateRequest
	reconcile       *reconcile.Cache
	retainedRefusal refusal
}

// env connects one reconcile to Kubernetes and the agents.
func (c *Controller) env(key cache.ObjectName, s subject, cached *instanceCache) *reconcile.Env {
	k := &client{cluster: c.cluster, writer: cached.writer, subject: s, key: key, owner: s.owner(), options: &c.options}
	k.bounds = jobs.BoundsOf(c.cluster, key.Namespace)
	return &reconcile.Env{
		Runtime: realRuntime{}, Store: &store{client: k, retainedRefusal: &cached.retainedRefusal}, Workloads: workloads{k}, Pods: pods{k}, Effects: effects{k, cached.links},
		Reporter: reporter{k}, Agents: agentClient{cached.links, c.options.AfterOrder}, Grantor: cached.links.Grantor(),
		Cache: cached.reconcile, Log: c.log.WithLazy(zap.Stringer("resource", key)),
		LostNodeTimeout: c.options.LostNodeTimeout, AgentImage: c.options.AgentImage,
		DefaultImage: c.options.DefaultImage, DefaultExporterImage: c.options.DefaultExporterImage,

		Users: users{k, c.directory, c.board}, Certificates: certificates{k, &cached.requested}, Access: access{k},
		Sharing: sharing{k}, Restores: restores{k}, Backups: backups{k}, Sources: sources{k},
	}
}

// callLimit bounds one call to one agent, and other waits that would hold up the rest of a reconcile.
const callLimit = 3 * time.Second

// overlapInterval is the longest that a failover waits behind slow work.
const overlapInterval = 200 * time.Millisecond

type realRuntime struct{}

func (realRuntime) Now() time.Time                  { return time.Now() }
func (realRuntime) NewPassword() string             { return rand.Text() }
func (realRuntime) Parallel(n int, job func(i int)) { panics.Each(n, kube.MostAtOnce, job) }

func (realRuntime) Overlap(work, meanwhile func()) {
	done := make(chan struct{})
	var running panics.Group
	defer running.Wait()
	running.Go(func() {
		defer close(done)
		work()
	})
	for {
		select {
		case <-done:
			return
		case <-time.After(overlapInterval):
			meanwhile()
		}
	}
}
