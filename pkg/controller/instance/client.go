package instance

import (
	"context"
	"maps"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/render"
)

// client reads and writes objects on behalf of one resource. The parts of reconcile.Env share it.
type client struct {
	cluster *kube.Cluster
	writer  *kube.Writer
	options *Options
	subject subject
	key     cache.ObjectName
	bounds  render.Bounds
	owner   metav1.OwnerReference
	// common is that of the accepted spec, as the state was last loaded or saved. The resource's own may be invalid, and would
	// then keep the state from being stored.
	common atomic.Pointer[render.Common]
}

// object is something that should exist.
type object struct {
	kind   *kube.Kind
	wanted kube.Object
}

// instance returns what objects are rendered from.
func (c *client) instance(desired reconcile.Desired) render.Instance {
	return render.Instance{
		Namespace: c.key.Namespace, Name: c.key.Name, Owner: c.owner, Spec: desired.Spec,
		AgentImage: c.options.AgentImage, Restoring: desired.Restoring, Bounds: c.bounds, ServedPorts: desired.ServedPorts,
	}
}

func (c *client) apply(ctx context.Context, o object) error {
	if existing, ok := o.kind.Cached(o.wanted); ok && len(o.wanted.GetOwnerReferences()) > 0 {
		if err := c.mayAdopt(ctx, existing); err != nil {
			return err
		}
	}
	return c.writer.Apply(ctx, o.kind, o.wanted, c.owner)
}

// mayAdopt fails for an existing object that has no owner if the resource is being deleted, which the cache may not show yet.
// A deletion with --cascade=orphan takes the owner off each object, and the instance runs on. An object that was given its
// owner back would be collected.
func (c *client) mayAdopt(ctx context.Context, existing metav1.Object) error {
	if existing.GetResourceVersion() == "" || metav1.GetControllerOfNoCopy(existing) != nil {
		return nil
	}
	live, exists, err := c.subject.live(ctx)
	if err != nil {
		return err
	}
	if !exists || live.GetUID() != c.owner.UID || live.GetDeletionTimestamp() != nil {
		return kube.ErrStale
	}
	return nil
}

// own gives metadata the instance's labels and owner, and keeps what others have put there.
func (c *client) own(meta *metav1.ObjectMeta, name string) {
	meta.Namespace, meta.Name = c.key.Namespace, name
	ptr.Deref(c.common.Load(), render.CommonIn(*meta)).SetOn(meta)
	maps.Copy(meta.Labels, render.Labels(c.key.Name))
	if metav1.GetControllerOfNoCopy(meta) == nil {
		meta.OwnerReferences = append(meta.OwnerReferences, c.owner)
	}
}

// isOwned reports whether own would change nothing.
func (c *client) isOwned(meta *metav1.ObjectMeta) bool {
	if metav1.GetControllerOfNoCopy(meta) == nil {
		return false
	}
	owned := *meta
	c.own(&owned, meta.Name)
	return maps.Equal(owned.Labels, meta.Labels) && maps.Equal(owned.Annotations, meta.Annotations)
}

// saveSecret replaces the data of a Secret, which is blank if it does not exist, and returns the result.
func (c *client) saveSecret(ctx context.Context, existing *corev1.Secret, name string, data map[string][]byte) (*corev1.Secret, error) {
	if err := c.mayAdopt(ctx, existing); err != nil {
		return nil, err
	}
	wanted := existing.DeepCopy()
	c.own(&wanted.ObjectMeta, name)
	wanted.Data = data
	return wanted, c.writer.Save(ctx, c.cluster.Secrets.Kind, wanted)
}

// service returns one of the instance's own Services.
func (c *client) service(name string) (*corev1.Service, bool) {
	service, ok := c.cluster.Services.Get(c.key.Namespace, name)
	return service, ok && c.cluster.Services.CheckOwner(service, c.owner, c.key.Name) == nil
}

// readOwned returns a blank object if there is none, and a *kube.TakenError if it is not the instance's.
func readOwned[T kube.Object](ctx context.Context, c *client, objects kube.Cache[T], name string) (T, error) {
	found, exists, err := objects.CachedOrLive(ctx, c.key.Namespace, name)
	if err == nil && exists {
		err = objects.CheckOwner(found, c.owner, c.key.Name)
	}
	return found, err
}
