//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// membersApart puts a shard's two members on the second and third worker, so that a fault of either node spares the
// clients, the Sentinels and a private operator on the first.
func membersApart() string {
	return fmt.Sprintf(`
podTemplate:
  spec:
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [%s]}]}]
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {}, matchLabelKeys: [%s, %s]}`, workers[0], v1alpha1.LabelInstance, v1alpha1.LabelShard)
}

func sentinelsOn(node string) string {
	return "sentinel: {podTemplate: {spec: {nodeSelector: {kubernetes.io/hostname: " + node + "}}}}"
}

// pair is an instance whose primary, a, is on the second worker and whose replica, b, is on the third.
type pair struct {
	*instance
	a, b string
}

// newQuietNamespace returns a namespace with an operator of its own on the first worker. The test must not be parallel.
func newQuietNamespace(t testing.TB, flags ...string) *namespace {
	t.Helper()
	stopOperator(t)
	ns := newNamespace(t)
	ns.runOperator(t, workers[0], flags...)
	return ns
}

func (ns *namespace) createPairs(t testing.TB, archs []v1alpha1.Arch, spec ...string) []pair {
	t.Helper()
	var pairs []pair
	for _, arch := range archs {
		own := []string{archSpec(arch), membersApart()}
		if arch == v1alpha1.ArchFailover {
			own = append(own, sentinelsOn(workers[0]))
		}
		pairs = append(pairs, pair{instance: ns.createInstance(t, string(arch), append(own, spec...)...)})
	}
	for i, p := range pairs {
		pairs[i] = p.aimed(t)
	}
	return pairs
}

// inFirstShard is a key of a cluster's first shard.
const inFirstShard = "{b}"

// createClusterPair returns a cluster's first shard as a pair. The other shards are on the first worker, and keep a majority.
func (ns *namespace) createClusterPair(t testing.TB, spec ...string) pair {
	t.Helper()
	return pair{instance: ns.createPlacedCluster(t, workers[1:3], spec...)}.aimed(t)
}

// createPlacedCluster puts a member of the first shard on each of the nodes, and the other shards on the first worker.
func (ns *namespace) createPlacedCluster(t testing.TB, nodes []string, spec ...string) *instance {
	t.Helper()
	in := ns.createInstance(t, "cluster", append([]string{
		"arch: cluster", "spread: None", fmt.Sprint("replicasPerShard: ", len(nodes)-1),
		"podTemplate: {spec: {schedulingGates: [{name: e2e.valkeeper.dev/placed}]}}",
	}, spec...)...)
	for shard := range 3 {
		for i, node := range nodes {
			if shard > 0 {
				node = workers[0]
			}
			in.place(t, fmt.Sprintf("cluster-%d-%d", shard, i), node)
		}
	}
	return in
}

// place lets a pod of a placed cluster be scheduled. One that is made again needs it again.
func (in *instance) place(t testing.TB, pod, node string) {
	t.Helper()
	eventually(t, pod+" to be placed", func() error {
		return in.ns.patch(t, pods, pod, "spec: {schedulingGates: null, nodeSelector: {kubernetes.io/hostname: "+node+"}}")
	})
}

// aimed puts the primary role on the second worker, and names the members.
func (p pair) aimed(t testing.TB) pair {
	t.Helper()
	p.awaitWhole(t)
	if p.a, p.b = p.primary(t, 0), p.replica(t, 0); must(p.pod(p.a))(t).Spec.NodeName != workers[1] {
		p.a, p.b = p.b, p.a
		p.promote(t, p.a)
	}
	return p
}

var unsharded = []v1alpha1.Arch{v1alpha1.ArchReplica, v1alpha1.ArchFailover}

func (in *instance) writes(t testing.TB, pod, key string) error {
	t.Helper()
	return in.answers(t, in.defaultLogin(t), pod, "SET "+key+" kept", okay)
}

func (in *instance) awaitWrite(t testing.TB, pod, key string) {
	t.Helper()
	eventually(t, pod+" to take a write", func() error { return in.writes(t, pod, key) })
}

func (in *instance) refusesWrites(t testing.TB, pod string) error {
	t.Helper()
	if in.writes(t, pod, inFirstShard+"refused") == nil {
		return errors.New(pod + " takes writes")
	}
	return nil
}

// expectKept waits for the instance, never for the key.
func (in *instance) expectKept(t testing.TB, key string) {
	t.Helper()
	in.awaitWhole(t)
	require(t, in.answers(t, in.defaultLogin(t), in.primary(t, 0), "GET "+key, "^kept$"))
}

func (in *instance) awaitAvailable(t testing.TB, want metav1.ConditionStatus) {
	t.Helper()
	in.awaitStatus(t, "to have Available "+string(want), func(status v1alpha1.ValkeyStatus) error {
		return equal("Available", condition(status.Conditions, v1alpha1.ConditionAvailable).Status, want)
	})
}

// saved is an object as a backup tool keeps it.
type saved struct {
	kind   kind
	object *unstructured.Unstructured
}

func (ns *namespace) save(t testing.TB, k kind, name string) saved {
	t.Helper()
	return saved{k, must(ns.get(k, name))(t)}
}

func (ns *namespace) putBack(t testing.TB, objects ...saved) {
	t.Helper()
	for _, s := range objects {
		s.object.SetResourceVersion("")
		must(ns.objects(s.kind).Update(ctx, s.object, metav1.UpdateOptions{}))(t)
	}
}

// createCopy makes the object here with no UID, owner or status, as Velero does.
func (ns *namespace) createCopy(t testing.TB, s saved) {
	t.Helper()
	copied := s.object.DeepCopy()
	delete(copied.Object, "status")
	copied.Object["metadata"] = map[string]any{"name": s.object.GetName()}
	copied.SetLabels(s.object.GetLabels())
	copied.SetAnnotations(s.object.GetAnnotations())
	must(ns.objects(s.kind).Create(ctx, copied, metav1.CreateOptions{}))(t)
}
