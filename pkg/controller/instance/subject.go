package instance

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// subject is the resource that a reconcile is about. A ValkeySentinel is run as an instance named <name>-shared that has
// Sentinels and no shards, so shared Sentinels and an instance's own are kept by the same code.
type subject interface {
	// object is the reconcile's own copy.
	object() kube.Object
	// live reads it from the API server, and reports false if it is gone.
	live(ctx context.Context) (kube.Object, bool, error)
	kind() *kube.Kind
	owner() metav1.OwnerReference
	spec() spec.Spec
	status() reconcile.Status
	setStatus(status reconcile.Status)
}

// finder returns the subject of a key, if there is one.
type finder func(key cache.ObjectName) (subject, bool)

type valkeySubject struct {
	valkey *api.Valkey
	cache  *kube.Kind
}

func (c *Controller) findValkey(key cache.ObjectName) (subject, bool) {
	valkey, ok := c.cluster.Valkeys.Get(key.Namespace, key.Name)
	return valkeySubject{valkey.DeepCopy(), c.cluster.Valkeys.Kind}, ok && c.cluster.Selects(valkey)
}

func (s valkeySubject) object() kube.Object { return s.valkey }
func (s valkeySubject) kind() *kube.Kind    { return s.cache }
func (s valkeySubject) spec() spec.Spec     { return spec.Spec{ValkeySpec: s.valkey.Spec} }
func (s valkeySubject) status() reconcile.Status {
	return reconcile.Status{ValkeyStatus: s.valkey.Status}
}

func (s valkeySubject) live(ctx context.Context) (kube.Object, bool, error) {
	return kube.Cache[*api.Valkey]{Kind: s.cache}.Live(ctx, s.valkey.Namespace, s.valkey.Name)
}

func (s valkeySubject) owner() metav1.OwnerReference {
	return render.Owner("Valkey", s.valkey.Name, s.valkey.UID)
}

func (s valkeySubject) setStatus(status reconcile.Status) { s.valkey.Status = status.ValkeyStatus }

type sentinelSubject struct {
	sentinel *api.ValkeySentinel
	cache    *kube.Kind
}

func (c *Controller) findSentinel(key cache.ObjectName) (subject, bool) {
	name, _ := names.OfShared(key.Name)
	sentinel, ok := c.cluster.Sentinels.Get(key.Namespace, name)
	return sentinelSubject{sentinel.DeepCopy(), c.cluster.Sentinels.Kind}, ok && c.cluster.Selects(sentinel)
}

func (s sentinelSubject) object() kube.Object { return s.sentinel }
func (s sentinelSubject) kind() *kube.Kind    { return s.cache }
func (s sentinelSubject) spec() spec.Spec     { return spec.OfSentinel(s.sentinel.Spec) }

func (s sentinelSubject) live(ctx context.Context) (kube.Object, bool, error) {
	return kube.Cache[*api.ValkeySentinel]{Kind: s.cache}.Live(ctx, s.sentinel.Namespace, s.sentinel.Name)
}

func (s sentinelSubject) owner() metav1.OwnerReference {
	return render.Owner("ValkeySentinel", s.sentinel.Name, s.sentinel.UID)
}

func (s sentinelSubject) status() reconcile.Status {
	status := s.sentinel.Status
	return reconcile.Status{Instances: status.Instances, ValkeyStatus: api.ValkeyStatus{
		Phase: status.Phase, ObservedGeneration: status.ObservedGeneration, Conditions: status.Conditions,
		Message: status.Message, ReadyMembers: status.ReadyMembers, DesiredMembers: status.DesiredMembers,
	}}
}

func (s sentinelSubject) setStatus(status reconcile.Status) {
	s.sentinel.Status = api.ValkeySentinelStatus{
		Phase: status.Phase, ObservedGeneration: status.ObservedGeneration, Conditions: status.Conditions,
		Message: status.Message, ReadyMembers: status.ReadyMembers, DesiredMembers: status.DesiredMembers, Instances: status.Instances,
	}
}

// describe returns a subject, and the resources that refer to it, as a reconcile takes them.
func (c *Controller) describe(key cache.ObjectName, s subject) reconcile.Resource {
	object := s.object()
	resource := reconcile.Resource{
		Namespace: key.Namespace, Name: key.Name, UID: object.GetUID(), Generation: object.GetGeneration(),
		Created: object.GetCreationTimestamp().Time, Deleting: object.GetDeletionTimestamp() != nil, HasFinalizer: kube.HasFinalizer(object),
		Spec: s.spec(), Status: s.status(), NodesHidden: !c.cluster.ReadsNodes,
		Orphaning:       slices.Contains(object.GetFinalizers(), metav1.FinalizerOrphanDependents),
		AcceptDataLoss:  object.GetAnnotations()[api.AnnotationAcceptDataLoss],
		RotatePasswords: object.GetAnnotations()[api.AnnotationRotateInternalPasswords],
		Confirm:         object.GetAnnotations()[api.AnnotationConfirm],
	}
	if resource.Spec.SentinelsOnly {
		resource.Sharers = sharersOf(c.cluster, key)
	} else {
		resource.Users, resource.Backups = c.cluster.Users.OfInstance(key), c.cluster.Backups.OfInstance(key)
		resource.Standbys, resource.SucceededAt = standbysOf(c.cluster, key), succeededAt(c.cluster, key)
	}
	return resource
}
