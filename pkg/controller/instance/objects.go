package instance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/render"
)

// workloads renders and applies the objects that an instance is made of.
type workloads struct{ *client }

func podNames(in render.Instance, sets ...render.Set) []string {
	var pods []string
	for _, set := range sets {
		for ordinal := range set.Members {
			pods = append(pods, names.Pod(in.SetName(set), ordinal))
		}
	}
	return pods
}

// support returns what pods need to exist before they do, their budgets and the network policy.
func (w workloads) support(desired reconcile.Desired) []object {
	in := w.instance(desired)
	var objects []object
	if len(in.Spec.Reach().AllowFrom) > 0 {
		objects = append(objects, object{w.cluster.Policies.Kind, in.NetworkPolicy(w.options.Namespace, desired.Related)})
	}
	nodePorts := w.nodePorts(in, desired.Sets)
	for _, set := range desired.Sets {
		for _, pod := range podNames(in, set) {
			objects = append(objects, object{w.cluster.Services.Kind, in.MemberService(set, pod)})
			if in.Spec.External() {
				objects = append(objects, object{w.cluster.Services.Kind, in.ExternalService(set, pod, nodePorts[pod])})
			}
			if !in.Spec.Persistent() || set.Sentinel {
				continue
			}
			// A stopped instance makes no claims, which leaves room to put restored ones in their place.
			if _, exists := w.cluster.Claims.Get(w.key.Namespace, names.Claim(pod)); exists || !in.Spec.Stopped {
				objects = append(objects, object{w.cluster.Claims.Kind, in.Claim(set, pod)})
			}
		}
		if in.Spec.HasBudgets() {
			objects = append(objects, object{w.cluster.Budgets.Kind, in.Budget(set)})
		}
	}
	return objects
}

// nodePorts returns the fixed node port of each pod that has one.
func (w workloads) nodePorts(in render.Instance, sets []render.Set) map[string]int32 {
	// Services on their way out count too, since their ports are not free yet.
	current := map[string]int32{}
	for _, service := range w.cluster.Services.OfInstance(w.key) {
		if pod, isExternal := names.PodOfExternal(service.Name); isExternal && len(service.Spec.Ports) > 0 {
			current[pod] = service.Spec.Ports[0].NodePort
		}
	}
	return render.AssignNodePorts(in.Spec.Reach().NodePorts, podNames(in, sets...), current)
}

// supportAndClientServices is for their names and types. The lifecycle's effects apply the client Services.
func (w workloads) supportAndClientServices(desired reconcile.Desired) []object {
	var objects []object
	for _, service := range w.instance(desired).ClientServices(false) {
		objects = append(objects, object{w.cluster.Services.Kind, service})
	}
	return append(objects, w.support(desired)...)
}

func (w workloads) CheckNames(ctx context.Context, desired reconcile.Desired) []error {
	in := w.instance(desired)
	connection := object{w.cluster.Secrets.Kind, &corev1.Secret{ObjectMeta: in.Meta(names.Connection(w.key.Name))}}
	objects := append([]object{connection}, w.supportAndClientServices(desired)...)
	for _, set := range desired.Sets {
		sts, err := in.StatefulSet(set)
		if err != nil {
			return []error{err}
		}
		objects = append(objects, object{w.cluster.StatefulSets.Kind, sts})
	}
	return kube.Together(objects, func(o object) error {
		_, err := o.kind.Existing(ctx, o.wanted, w.owner)
		return err
	})
}

func (w workloads) ApplySupport(ctx context.Context, desired reconcile.Desired, deadline time.Time) []error {
	errs := kube.Together(w.support(desired), func(o object) error {
		if time.Now().After(deadline) {
			return reconcile.ErrOutOfTime
		}
		if claim, ok := o.wanted.(*corev1.PersistentVolumeClaim); ok {
			return w.applyClaim(ctx, desired, claim)
		}
		return w.apply(ctx, o)
	})
	if errors.Join(errs...) != nil {
		return errs
	}
	return w.applyHeadless(ctx, desired)
}

func (w workloads) statefulSet(desired reconcile.Desired, set render.Set) (*appsv1.StatefulSet, error) {
	in := w.instance(desired)
	in.Spec.Storage = desired.StorageOf(set)
	return in.StatefulSet(set)
}

func (w workloads) ApplyStatefulSet(ctx context.Context, desired reconcile.Desired, set render.Set) error {
	sts, err := w.statefulSet(desired, set)
	if err != nil {
		return err
	}
	// Claim templates cannot change. Claims follow the spec all the same, since they are applied one by one.
	existing, exists, err := w.cluster.StatefulSets.CachedOrLive(ctx, sts.Namespace, sts.Name)
	if err != nil {
		return err
	}
	if exists && len(sts.Spec.VolumeClaimTemplates) != len(existing.Spec.VolumeClaimTemplates) && w.ownerOf(existing) != reconcile.OwnedByOther {
		return nil
	}
	if exists && len(sts.Spec.VolumeClaimTemplates) == 1 && len(existing.Spec.VolumeClaimTemplates) == 1 {
		wanted, kept := &sts.Spec.VolumeClaimTemplates[0].Spec, existing.Spec.VolumeClaimTemplates[0].Spec
		wanted.Resources, wanted.StorageClassName = kept.Resources, kept.StorageClassName
	}
	if exists {
		sts.Spec.ServiceName = existing.Spec.ServiceName // Nor can this, which the first release chose otherwise for Sentinels.
	}
	if err := w.apply(ctx, object{w.cluster.StatefulSets.Kind, sts}); err != nil {
		return err
	}
	return pods(w).shareCommon(ctx, sts)
}

func (w workloads) Orphan(ctx context.Context, old reconcile.Ref, desired reconcile.Desired, successor render.Set) error {
	sts, err := w.statefulSet(desired, successor)
	if err != nil {
		return err
	}
	if err := w.writer.TryCreate(ctx, w.cluster.StatefulSets.Kind, sts); err != nil {
		return err
	}
	return w.writer.Orphan(ctx, w.cluster.StatefulSets.Kind, w.key.Namespace, old.Name, old.UID)
}

func (w workloads) ApplyConnection(ctx context.Context, connection render.Connection, password string) error {
	meta := w.instance(reconcile.Desired{}).Meta(names.Connection(w.key.Name))
	return w.apply(ctx, object{w.cluster.Secrets.Kind, connection.Secret(meta, acl.DefaultUser, password)})
}

// applyClaim keeps what cannot change on an existing claim, and grows it if it can.
func (w workloads) applyClaim(ctx context.Context, desired reconcile.Desired, claim *corev1.PersistentVolumeClaim) error {
	existing, exists, err := w.cluster.Claims.CachedOrLive(ctx, claim.Namespace, claim.Name)
	if err != nil {
		return err
	}
	if !exists {
		return w.apply(ctx, object{w.cluster.Claims.Kind, claim})
	}
	if desired.Spec.RetainsVolumes() && desired.Inherited(describeClaim(existing)) {
		claim.OwnerReferences = nil // A restore owns only the volumes that it has filled.
	}
	claim.Spec.AccessModes = existing.Spec.AccessModes
	claim.Spec.StorageClassName = existing.Spec.StorageClassName // Also where the spec no longer names it, or the apply would take it away.
	var growth error
	mayGrow := existing.Status.Phase == corev1.ClaimBound && !slices.Contains(desired.Obsolete, existing.UID)
	if mayGrow && existing.Spec.Resources.Requests.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0 {
		err := w.apply(ctx, object{w.cluster.Claims.Kind, claim})
		refusal, refused := errors.AsType[*kube.RefusedError](err)
		if !refused {
			return err
		}
		growth = &reconcile.StallError{Reason: api.ReasonVolumeResize, Message: fmt.Sprintf(
			"the volume %s cannot grow to %s: %v; allow expansion on its class, set another storageClassName, or delete the claims one at a time to "+
				"have them replaced", refusal.Name, claim.Spec.Resources.Requests.Storage(), refusal.Err)}
	}
	claim = claim.DeepCopy()
	claim.Spec.Resources.Requests = existing.Spec.Resources.Requests
	return errors.Join(growth, w.apply(ctx, object{w.cluster.Claims.Kind, claim}))
}

func (w workloads) Surplus(desired reconcile.Desired) []reconcile.Ref {
	wanted := map[reconcile.Ref]bool{}
	for _, o := range slices.Concat(w.supportAndClientServices(desired), w.headless(desired)) {
		wanted[reconcile.Ref{Kind: o.kind.Name(), Name: o.wanted.GetName()}] = true
	}
	surplus := slices.Concat(owned(w.client, w.cluster.Services), owned(w.client, w.cluster.Budgets), owned(w.client, w.cluster.Policies))
	if !desired.KeepsCertificates {
		issued := []string{names.CA(w.key.Name), names.TLS(w.key.Name), names.ClientTLS(w.key.Name)}
		surplus = append(surplus, slices.DeleteFunc(owned(w.client, w.cluster.Secrets), func(secret reconcile.Ref) bool { return !slices.Contains(issued, secret.Name) })...)
	}
	if !desired.Follower {
		surplus = append(surplus, owned(w.client, w.cluster.Deployments)...)
	}
	if !desired.Restoring {
		surplus = append(surplus, owned(w.client, w.cluster.Jobs)...)
	}
	return slices.DeleteFunc(surplus, func(found reconcile.Ref) bool { return wanted[reconcile.Ref{Kind: found.Kind, Name: found.Name}] })
}

func owned[T kube.Object](c *client, objects kube.Cache[T]) []reconcile.Ref {
	var ours []reconcile.Ref
	for _, found := range objects.OfInstance(c.key) {
		if metav1.IsControlledBy(found, c.subject.object()) && found.GetDeletionTimestamp() == nil {
			ours = append(ours, reconcile.Ref{Kind: objects.Name(), Name: found.GetName(), UID: found.GetUID()})
		}
	}
	return ours
}

func (w workloads) Delete(ctx context.Context, object reconcile.Ref) error {
	c := w.cluster
	for _, kind := range []*kube.Kind{c.StatefulSets.Kind, c.Claims.Kind, c.Services.Kind, c.Budgets.Kind, c.Policies.Kind, c.Jobs.Kind, c.Deployments.Kind, c.Secrets.Kind} {
		if kind.Name() == object.Kind {
			return w.writer.Delete(ctx, kind, w.key.Namespace, object.Name, object.UID, nil)
		}
	}
	return fmt.Errorf("an instance has no %s to delete", object.Kind)
}
