package instance

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/render"
)

// object is something that should exist.
type object struct {
	kind   *kube.Kind
	wanted kube.Object
}

func (p *pass) apply(ctx context.Context, o object) error {
	if existing, ok := o.kind.Cached(o.wanted); ok && len(o.wanted.GetOwnerReferences()) > 0 {
		if err := p.mayAdopt(ctx, existing); err != nil {
			return err
		}
	}
	return p.writer.Apply(ctx, o.kind, o.wanted, p.owner)
}

// sets returns the StatefulSets that should exist.
func (p *pass) sets() []render.Set {
	var sets []render.Set
	for i, shard := range p.snapshot.Shards {
		sets = append(sets, render.Set{Shard: i, Members: len(shard.Members), Shape: p.snapshot.ShardShape(i), HoldsDrains: p.snapshot.HoldsDrains(i)})
	}
	if count := len(p.snapshot.Sentinels.Members); count > 0 {
		sets = append(sets, render.Set{Sentinel: true, Members: count, Shape: p.snapshot.SentinelShape()})
	}
	return sets
}

func (p *pass) podNames(set render.Set) []string {
	pods := make([]string, set.Members)
	for i := range pods {
		pods[i] = names.Pod(p.instance().SetName(set), i)
	}
	return pods
}

// groundwork returns what a set's pods need to exist before they do, and their budget.
func (p *pass) groundwork(set render.Set) []object {
	in := p.instance()
	var objects []object
	nodePorts := p.nodePorts()
	for _, pod := range p.podNames(set) {
		objects = append(objects, object{p.cluster.Services.Kind, in.MemberService(set, pod)})
		if in.Spec.External() {
			objects = append(objects, object{p.cluster.Services.Kind, in.ExternalService(set, pod, nodePorts[pod])})
		}
		if !in.Spec.Persistent() || set.Sentinel {
			continue
		}
		// A stopped instance makes no claims, which leaves room to put restored ones in their place.
		if _, exists := p.cluster.Claims.Get(p.key.Namespace, names.Claim(pod)); exists || !in.Spec.Stopped {
			objects = append(objects, object{p.cluster.Claims.Kind, in.Claim(set, pod)})
		}
	}
	if in.Spec.HasBudgets() {
		objects = append(objects, object{p.cluster.Budgets.Kind, in.Budget(set)})
	}
	return objects
}

func (p *pass) policies() []object {
	if len(p.stored.state.Accepted.Reach().AllowFrom) == 0 {
		return nil
	}
	return []object{{p.cluster.Policies.Kind, p.instance().NetworkPolicy(p.options.Namespace, p.related())}}
}

// allObjects returns everything that is applied for the instance.
func (p *pass) allObjects() ([]object, error) {
	in := p.instance()
	objects := append(p.policies(), object{p.cluster.Secrets.Kind, p.connectionSecret("")})
	for _, service := range in.ClientServices(false) {
		objects = append(objects, object{p.cluster.Services.Kind, service})
	}
	for _, set := range p.sets() {
		sts, err := in.StatefulSet(set)
		if err != nil {
			return nil, err
		}
		objects = append(append(objects, p.groundwork(set)...), object{p.cluster.StatefulSets.Kind, sts})
	}
	return objects, nil
}

func (p *pass) connection() render.Connection {
	return p.instance().Connection(cmp.Or(p.shared.password, p.credentials.SentinelPassword), p.stored.bundle.TLS)
}

func (p *pass) connectionSecret(password string) *corev1.Secret {
	return p.connection().Secret(p.instance().Meta(names.Connection(p.key.Name)), acl.DefaultUser, password)
}

// applyBudget is how long a pass goes on making objects. Hundreds take longer, and must hold up neither a failover nor the status.
const applyBudget = 3 * time.Second

var errOutOfTime = errors.New("making the objects of its members")

// makeMemberObjects applies what the members need and removes what no member does.
func (p *pass) makeMemberObjects(ctx context.Context) {
	if !lifecycle.Allowed(p.phase).Members {
		return
	}
	objects := p.policies()
	for _, set := range p.sets() {
		objects = append(objects, p.groundwork(set)...)
	}
	blocked, deadline := false, time.Now().Add(applyBudget)
	for _, err := range kube.Together(objects, func(o object) error {
		if time.Now().After(deadline) {
			return errOutOfTime
		}
		if claim, ok := o.wanted.(*corev1.PersistentVolumeClaim); ok {
			return p.applyClaim(ctx, claim)
		}
		return p.apply(ctx, o)
	}) {
		_, taken := errors.AsType[*kube.TakenError](err)
		blocked = blocked || taken || errors.Is(err, errOutOfTime)
		if growth, ok := errors.AsType[*growthError](err); ok {
			p.stall(api.ReasonVolumeResize, growth)
		} else {
			p.fail(err)
		}
	}
	// A pod must not start on someone else's volume.
	if !blocked {
		for _, err := range kube.Together(p.sets(), func(set render.Set) error {
			if time.Now().After(deadline) {
				return errOutOfTime
			}
			return p.applyStatefulSet(ctx, set)
		}) {
			p.fail(err)
		}
	}
	p.fail(p.prune(ctx))
}

func (p *pass) applyStatefulSet(ctx context.Context, set render.Set) error {
	// Pods come only once the bundle lists them, so that their peers know of them first and they start without a wait.
	for _, pod := range p.podNames(set) {
		if _, listed := p.stored.bundle.Member(pod); !listed {
			return nil
		}
	}
	sts, err := p.instance().StatefulSet(set)
	if err != nil {
		return err
	}
	// Claim templates cannot change. Claims follow the spec all the same, since they are applied one by one.
	if existing, ok := p.cluster.StatefulSets.Get(sts.Namespace, sts.Name); ok && len(sts.Spec.VolumeClaimTemplates) == 1 && len(existing.Spec.VolumeClaimTemplates) == 1 {
		sts.Spec.VolumeClaimTemplates[0].Spec.Resources = existing.Spec.VolumeClaimTemplates[0].Spec.Resources
	}
	return p.apply(ctx, object{p.cluster.StatefulSets.Kind, sts})
}

// growthError is a refusal to grow a volume.
type growthError struct{ refusal *kube.RefusedError }

func (e *growthError) Error() string {
	return "the volume " + e.refusal.Name + " cannot grow to spec.storage.size: " + e.refusal.Err.Error() +
		"; allow expansion on its class, or replace the volumes one at a time"
}

// applyClaim keeps what cannot change on an existing claim, and grows it if it can.
func (p *pass) applyClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	existing, exists, err := p.cluster.Claims.CachedOrLive(ctx, claim.Namespace, claim.Name)
	if err != nil {
		return err
	}
	if !exists {
		return p.apply(ctx, object{p.cluster.Claims.Kind, claim})
	}
	if p.stored.state.Accepted.RetainsVolumes() && p.snapshot.Inherited(describeClaim(existing)) {
		claim.OwnerReferences = nil // A restore owns only the volumes that it has filled.
	}
	claim.Spec.AccessModes = existing.Spec.AccessModes
	if claim.Spec.StorageClassName != nil {
		claim.Spec.StorageClassName = existing.Spec.StorageClassName
	}
	var growth error
	if existing.Status.Phase == corev1.ClaimBound && existing.Spec.Resources.Requests.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0 {
		err := p.apply(ctx, object{p.cluster.Claims.Kind, claim})
		refusal, refused := errors.AsType[*kube.RefusedError](err)
		if !refused {
			return err
		}
		growth = &growthError{refusal}
	}
	claim = claim.DeepCopy()
	claim.Spec.Resources.Requests = existing.Spec.Resources.Requests
	return errors.Join(growth, p.apply(ctx, object{p.cluster.Claims.Kind, claim}))
}

// prune deletes the objects of members and features that the state no longer has.
func (p *pass) prune(ctx context.Context) error {
	wanted, err := p.allObjects()
	if err != nil {
		return err
	}
	surplus := slices.Concat(owned(p, p.cluster.StatefulSets), owned(p, p.cluster.Services), owned(p, p.cluster.Budgets), owned(p, p.cluster.Policies))
	surplus = slices.DeleteFunc(surplus, func(o object) bool {
		if pod, isExternal := names.PodOfExternal(o.wanted.GetName()); isExternal && p.stillAnnounces(pod) {
			return true
		}
		return slices.ContainsFunc(wanted, func(w object) bool { return w.kind == o.kind && w.wanted.GetName() == o.wanted.GetName() })
	})
	for _, claim := range p.cluster.Claims.OfInstance(p.key) {
		if shard, ordinal, ours := p.placeOf(claim); ours && claim.DeletionTimestamp == nil && p.snapshot.Outgrown(shard, ordinal) {
			surplus = append(surplus, object{p.cluster.Claims.Kind, claim})
		}
	}
	if len(surplus) == 0 {
		return nil
	}
	live, exists, err := p.cluster.ConfigMaps.Live(ctx, p.key.Namespace, p.stored.stateMap.Name)
	if err != nil {
		return err
	} else if !exists || live.ResourceVersion != p.stored.stateMap.ResourceVersion {
		return kube.ErrStale
	}
	return errors.Join(kube.Together(surplus, func(o object) error {
		p.log.Info("deleting what is no longer needed", zap.String("name", o.wanted.GetName()))
		return p.writer.Delete(ctx, o.kind, p.key.Namespace, o.wanted.GetName(), o.wanted.GetUID(), nil)
	})...)
}

// stillAnnounces reports whether a pod may still be reached through its external Service, as replicas and Sentinels do.
func (p *pass) stillAnnounces(pod string) bool {
	member, listed := p.stored.bundle.Member(pod)
	internal := member.Endpoint.Host == member.IP || member.Endpoint.Host == names.Host(p.key.Namespace, pod)
	return listed && (!internal || slices.ContainsFunc(p.snapshot.Own(), func(m plan.Member) bool {
		return m.Running() && m.Report.Generation != p.stored.bundle.Generation
	}))
}

func owned[T kube.Object](p *pass, objects kube.Cache[T]) []object {
	var ours []object
	for _, found := range objects.OfInstance(p.key) {
		if metav1.IsControlledBy(found, p.resource) && found.GetDeletionTimestamp() == nil {
			ours = append(ours, object{objects.Kind, found})
		}
	}
	return ours
}
