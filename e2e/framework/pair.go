package framework

import (
	"errors"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// MembersApart puts a shard's two members on the second and third worker, so that a fault of either node spares the
// clients, the Sentinels and a private operator on the first.
func MembersApart() string {
	return fmt.Sprintf(`
podTemplate:
  spec:
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [%s]}]}]
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {}, matchLabelKeys: [%s, %s]}`, Workers[0], v1alpha1.LabelInstance, v1alpha1.LabelShard)
}

// SentinelsOn is the spec fragment that puts all Sentinels on one node.
func SentinelsOn(node string) string {
	return "sentinel: {podTemplate: {spec: {nodeSelector: {kubernetes.io/hostname: " + node + "}}}}"
}

// Pair is an instance whose primary, A, is on the second worker and whose replica, B, is on the third.
type Pair struct {
	*Instance
	A, B string
}

// NewQuietNamespace returns a namespace with an operator of its own on the first worker. The test must not be parallel.
func NewQuietNamespace(t testing.TB, flags ...string) *Namespace {
	t.Helper()
	StopOperator(t)
	ns := NewNamespace(t)
	ns.RunOperator(t, Workers[0], flags...)
	return ns
}

// CreatePairs creates a Pair of each architecture, named after it.
func (ns *Namespace) CreatePairs(t testing.TB, archs []v1alpha1.Arch, spec ...string) []Pair {
	t.Helper()
	var pairs []Pair
	for _, arch := range archs {
		own := []string{ArchSpec(arch), MembersApart()}
		if arch == v1alpha1.ArchFailover {
			own = append(own, SentinelsOn(Workers[0]))
		}
		pairs = append(pairs, Pair{Instance: ns.CreateInstance(t, string(arch), append(own, spec...)...)})
	}
	for i, p := range pairs {
		pairs[i] = p.Aimed(t)
	}
	return pairs
}

// InFirstShard is a key of a cluster's first shard.
const InFirstShard = "{b}"

// CreateClusterPair returns a cluster's first shard as a pair. The other shards are on the first worker, and keep a majority.
func (ns *Namespace) CreateClusterPair(t testing.TB, spec ...string) Pair {
	t.Helper()
	return Pair{Instance: ns.CreatePlacedCluster(t, Workers[1:3], spec...)}.Aimed(t)
}

// Unplaced is the spec fragment that keeps each member's pod from being scheduled until Place is called for it.
const Unplaced = "podTemplate: {spec: {schedulingGates: [{name: e2e.valkeeper.dev/placed}]}}"

// CreatePlacedCluster puts a member of the first shard on each of the nodes, and the other shards on the first worker.
func (ns *Namespace) CreatePlacedCluster(t testing.TB, nodes []string, spec ...string) *Instance {
	t.Helper()
	in := ns.CreateInstance(t, "cluster", append([]string{
		"arch: cluster", "spread: None", fmt.Sprint("replicasPerShard: ", len(nodes)-1),
		Unplaced,
	}, spec...)...)
	for shard := range 3 {
		for i, node := range nodes {
			if shard > 0 {
				node = Workers[0]
			}
			in.Place(t, fmt.Sprintf("cluster-%d-%d", shard, i), node)
		}
	}
	return in
}

// Place lets a pod of a placed cluster be scheduled. A recreated pod must be placed again.
func (in *Instance) Place(t testing.TB, pod, node string) {
	t.Helper()
	Eventually(t, pod+" to be placed", func() error {
		return in.NS.Patch(t, Pods, pod, "spec: {schedulingGates: null, nodeSelector: {kubernetes.io/hostname: "+node+"}}")
	})
}

// Aimed puts the primary role on the second worker, and names the members.
func (p Pair) Aimed(t testing.TB) Pair {
	t.Helper()
	p.AwaitWhole(t)
	if p.A, p.B = p.Primary(t, 0), p.Replica(t, 0); Must(p.Pod(p.A))(t).Spec.NodeName != Workers[1] {
		p.A, p.B = p.B, p.A
		p.Promote(t, p.A)
	}
	return p
}

// Unsharded lists the architectures that have one shard.
var Unsharded = []v1alpha1.Arch{v1alpha1.ArchReplica, v1alpha1.ArchFailover}

// Writes passes if the member acknowledges a write of the value "kept" to the key.
func (in *Instance) Writes(t testing.TB, pod, key string) error {
	t.Helper()
	return in.Answers(t, in.DefaultLogin(t), pod, "SET "+key+" kept", OK)
}

// AwaitWrite retries Writes until it passes.
func (in *Instance) AwaitWrite(t testing.TB, pod, key string) {
	t.Helper()
	Eventually(t, pod+" to take a write", func() error { return in.Writes(t, pod, key) })
}

// RefusesWrites passes if the member does not acknowledge a write.
func (in *Instance) RefusesWrites(t testing.TB, pod string) error {
	t.Helper()
	if in.Writes(t, pod, InFirstShard+"refused") == nil {
		return errors.New(pod + " takes writes")
	}
	return nil
}

// ExpectKept waits until the instance is whole, and then checks once that the key has the value "kept".
func (in *Instance) ExpectKept(t testing.TB, key string) {
	t.Helper()
	in.AwaitWhole(t)
	Require(t, in.Answers(t, in.DefaultLogin(t), in.Primary(t, 0), "GET "+key, "^kept$"))
}

// AwaitAvailable waits until the Available condition has that status.
func (in *Instance) AwaitAvailable(t testing.TB, want metav1.ConditionStatus) {
	t.Helper()
	in.AwaitStatus(t, "to have Available "+string(want), func(status v1alpha1.ValkeyStatus) error {
		return Equal("Available", Condition(status.Conditions, v1alpha1.ConditionAvailable).Status, want)
	})
}
