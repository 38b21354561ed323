package sim

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	instanceName = "v"
	controlTick  = 200 * time.Millisecond
	// nodeGrace is how long a node may be silent before it is not ready, and evictAfter before its pods are deleted.
	nodeGrace  = 15 * time.Second
	evictAfter = 100 * time.Second
)

// kubernetes models the API server with the controllers that matter: StatefulSets, the scheduler, nodes, claim protection and
// garbage collection. Volumes are local to a node.
type kubernetes struct {
	// volumeReplacedAt is when the product last deleted the claim of a member that stays.
	volumeReplacedAt instant
	w                *world
	control          *host
	nodes            []*node

	// resource has no UID while it does not exist.
	resource     reconcile.Resource
	stored       reconcile.Stored
	sets         map[string]*statefulSet
	pods         map[string]*pod
	claims       map[string]*claim
	serviceIPs   map[string]string
	servicesOpen bool
	// ca is the index of the authority that issues certificates now.
	ca      int
	version uint64

	// The operator's caches.
	cachedResource cache[reconcile.Resource]
	cachedStored   cache[ownedStore]
	cachedObjects  cache[reconcile.Objects]
	// mounted is the bundle that kubelets hand out. mountsLag counts the faults that hold that back.
	mounted   *protocol.Bundle
	mountsLag int
	// dirty is true while the controllers may have work.
	dirty bool
}

// ownedStore is the stored objects with their owner reference.
type ownedStore struct {
	reconcile.Stored
	owner types.UID
}

type node struct {
	*host
	k    *kubernetes
	pods []*pod
	// lost is true if it never comes back, and gone once a person has said so.
	cordoned, lost, gone bool
	heardAt              instant
	silentSince          time.Time
}

func (n *node) reachesAPI() bool { return n.k.w.connects(n.host, n.k.control) }

type statefulSet struct {
	reconcile.StatefulSet
	sentinel bool
	shard    int
	// orphaned is true from its deletion without its pods until it is made anew.
	orphaned bool
	// shrankAt is when it last removed a pod.
	shrankAt instant
}

func (s *statefulSet) persistent() bool { return s.Volumes != plan.Volumes{} }

type claim struct {
	reconcile.Claim
	member string
	node   *node
	disk   *disk
	// deletion is who deleted it.
	deletion cause
}

// cache is an informer's store. It shows each change after a lag, in order.
type cache[T any] struct {
	value   T
	version uint64
	lag     time.Duration
	shownAt instant
	// latest is the version of the last change.
	latest uint64
}

func (c *cache[T]) update(k *kubernetes, value T) {
	k.version++
	version, w := k.version, k.w
	c.latest, c.shownAt = version, max(c.shownAt, w.now+w.latency+c.lag)
	w.after(c.shownAt-w.now, func() {
		c.value, c.version = value, version
		w.operator.enqueue(0)
	})
}

func (k *kubernetes) spec() spec.Spec { return k.resource.Spec }

func (k *kubernetes) newUID() types.UID { return types.UID(k.w.newID()) }

func (k *kubernetes) resourceChanged() { k.cachedResource.update(k, k.resource) }

func (k *kubernetes) storedChanged() { k.cachedStored.update(k, ownedStore{k.stored, k.resource.UID}) }

func sorted[T any](byName map[string]T) []T {
	items := make([]T, 0, len(byName))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		items = append(items, byName[name])
	}
	return items
}

func (k *kubernetes) objectsChanged() {
	objects := reconcile.Objects{ServiceIPs: k.serviceIPs, ServicesOpen: k.servicesOpen}
	for _, set := range sorted(k.sets) {
		if !set.orphaned {
			objects.Sets = append(objects.Sets, set.StatefulSet)
		}
	}
	for _, p := range sorted(k.pods) {
		objects.Pods = append(objects.Pods, reconcile.Pod{Name: p.name, Pod: p.describe(), Term: p.term, ServerReady: p.status.ready, HasVolume: p.claim != nil})
	}
	for _, c := range sorted(k.claims) {
		objects.Claims = append(objects.Claims, c.Claim)
	}
	k.dirty = true
	k.cachedObjects.update(k, objects)
}

func (k *kubernetes) tick() bool {
	if k.mountsLag == 0 && k.stored.Config.Bundle != nil {
		k.mounted = k.stored.Config.Bundle
	}
	const mountPeriod = 20 * time.Second
	remounts := k.w.now%mountPeriod < controlTick
	for _, n := range k.nodes {
		for _, p := range n.pods {
			p.syncKubelet()
			if remounts && p.agent != nil && n.reachesAPI() {
				p.offer(k.mounted)
			}
		}
		if !k.control.off {
			k.watchNode(n)
		}
	}
	if k.dirty && !k.control.off {
		k.dirty = false
		k.releaseClaims()
		for _, set := range sorted(k.sets) {
			k.syncSet(set)
		}
		for _, p := range sorted(k.pods) {
			k.schedule(p)
		}
	}
	return true
}

func (k *kubernetes) watchNode(n *node) {
	if n.reachesAPI() {
		n.heardAt = k.w.now
	}
	silence := k.w.since(n.heardAt)
	if isSilent := silence > nodeGrace; isSilent == n.silentSince.IsZero() {
		n.silentSince = time.Time{}
		if isSilent {
			n.silentSince = k.w.timeOn(k.control)
		}
		k.objectsChanged()
	}
	for _, p := range n.pods {
		if p.exists() && (n.gone || silence > evictAfter && !p.terminating) {
			k.deletePod(p, byFault, n.gone)
		}
	}
}

func (k *kubernetes) syncSet(set *statefulSet) {
	if set.orphaned {
		return
	}
	for ordinal := range set.Replicas {
		name := names.Pod(set.Name, ordinal)
		if p := k.pods[name]; p != nil && p.claim == nil && set.persistent() {
			return // The controller fails to give the pod its volume, and goes no further.
		}
		c := k.claims[names.Claim(name)]
		if k.pods[name] != nil || c != nil && c.Terminating {
			continue
		}
		p := &pod{
			w: k.w, name: name, set: set, uid: k.newUID(), created: k.w.timeOn(k.control), stamp: set.Template, image: set.Image, grace: gracePeriod,
			disk: k.newDisk(name), sentinelMemory: func() valkey.SentinelMemory { return valkey.SentinelMemory{} },
		}
		if set.sentinel {
			p.role = api.RoleSentinel
		}
		if set.persistent() {
			p.claim = k.ensureClaim(name, set.Volumes)
			p.disk = p.claim.disk
		}
		k.pods[name], k.w.podByUID[p.uid] = p, p
		k.objectsChanged()
	}
	for _, p := range sorted(k.pods) {
		if ordinal, _ := names.Ordinal(p.name); p.set == set && ordinal >= set.Replicas && !p.terminating {
			set.shrankAt, p.disk.wasScaledIn = k.w.now, true
			k.deletePod(p, byProduct, false)
		}
	}
}

func (k *kubernetes) newDisk(member string) *disk {
	return &disk{
		removed:  func(why cause) { k.w.oracle.copiesGone(why, k.pods[member]) },
		setAside: func(damaged *file) { k.w.oracle.judgeSetAside(k.pods[member], damaged) },
	}
}

func (k *kubernetes) ensureClaim(member string, volume plan.Volumes) *claim {
	name := names.Claim(member)
	if k.claims[name] == nil {
		held := plan.Claim{UID: k.newUID(), Created: k.w.timeOn(k.control), Volume: volume}
		k.claims[name] = &claim{Claim: reconcile.Claim{Name: name, Owner: reconcile.Unowned, Claim: held}, member: member, disk: k.newDisk(member)}
		k.objectsChanged()
	}
	return k.claims[name]
}

// schedule prefers the node with the fewest pods of the same set.
func (k *kubernetes) schedule(p *pod) {
	if p.node != nil {
		return
	}
	var fitting []*node
	for _, n := range k.nodes {
		hasVolume := p.claim == nil || p.claim.node == nil || p.claim.node == n
		if hasVolume && !n.cordoned && !n.gone && n.silentSince.IsZero() {
			fitting = append(fitting, n)
		}
	}
	if len(fitting) == 0 {
		if p.status.trouble == "" {
			p.status.trouble = "it cannot be scheduled (Unschedulable)"
			k.objectsChanged()
		}
		return
	}
	siblings := func(n *node) int {
		return len(slices.DeleteFunc(slices.Clone(n.pods), func(other *pod) bool { return other.set != p.set }))
	}
	k.w.rand.Shuffle(len(fitting), func(i, j int) { fitting[i], fitting[j] = fitting[j], fitting[i] })
	p.node, p.status.trouble = slices.MinFunc(fitting, func(a, b *node) int { return cmp.Compare(siblings(a), siblings(b)) }), ""
	p.node.pods = append(slices.Clip(p.node.pods), p)
	if p.claim != nil {
		p.claim.node, p.claim.Bound = p.node, true
	}
	k.w.trace(p.name, "is scheduled on ", p.node.name)
	k.objectsChanged()
}

// deletePod with force removes the object at once. What runs goes on until the kubelet hears of that.
func (k *kubernetes) deletePod(p *pod, by cause, force bool) {
	if !p.terminating {
		wasSafe := p.set.Replicas > 1 && k.w.oracle.isWhole(p.set)
		ready, _ := k.w.condition(api.ConditionReady)
		p.deletion = deletion{by: by, at: k.w.now, wasSafe: wasSafe, wasReady: wasSafe && ready && k.w.oracle.flaw() == ""}
		p.terminating = true
	}
	if force || p.node == nil {
		p.grace = forcedGrace
		k.removePod(p)
	}
	k.objectsChanged()
}

func (k *kubernetes) removePod(p *pod) {
	if p.exists() {
		delete(k.pods, p.name)
		k.objectsChanged()
	}
}

func (k *kubernetes) deleteClaim(c *claim, by cause) {
	if ordinal, _ := names.Ordinal(c.member); by == byProduct && ordinal >= k.spec().ShardSize() {
		by = byScaleIn
	}
	if by == byProduct {
		k.volumeReplacedAt = k.w.now
	}
	c.Terminating, c.deletion = true, by
	k.objectsChanged()
}

// releaseClaims removes the deleted claims that no scheduled pod uses.
func (k *kubernetes) releaseClaims() {
	for _, c := range sorted(k.claims) {
		users := slices.DeleteFunc(sorted(k.pods), func(p *pod) bool { return p.claim != c })
		if !c.Terminating || slices.ContainsFunc(users, func(p *pod) bool { return p.node != nil }) {
			continue
		}
		delete(k.claims, c.Name)
		for _, p := range users {
			k.removePod(p)
		}
		k.w.trace(c.Name, "is gone")
		k.objectsChanged()
		k.w.oracle.copiesGone(c.deletion, nil)
	}
}

func (k *kubernetes) deleteSet(set *statefulSet, by cause) {
	delete(k.sets, set.Name)
	for _, p := range sorted(k.pods) {
		if p.set == set {
			k.deletePod(p, by, false)
		}
	}
	k.objectsChanged()
}

func (k *kubernetes) create(s spec.Spec) {
	k.resource = reconcile.Resource{Namespace: "ns", Name: instanceName, UID: k.newUID(), Generation: 1, Created: k.w.timeOn(k.control), Spec: s}
	k.resourceChanged()
}

// collectGarbage ends a deletion once the finalizer is off. Claims are retained.
func (k *kubernetes) collectGarbage() {
	if !k.resource.Deleting || k.resource.HasFinalizer {
		return
	}
	k.resource.UID, k.resource.Deleting, k.stored, k.mounted = "", false, reconcile.Stored{}, nil
	k.serviceIPs, k.servicesOpen = nil, false
	for _, set := range sorted(k.sets) {
		k.deleteSet(set, byUser) // With the pods of one that is orphaned, which the operator deletes if its cache shows that.
	}
	k.resourceChanged()
	k.storedChanged()
}
