package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/spec"
)

const (
	firstTerm = 5
	inMemory  = false
	onVolumes = true
)

var (
	noon  = time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)
	archs = []api.Arch{api.ArchReplica, api.ArchFailover, api.ArchCluster}
)

// world is a snapshot that a test changes.
type world struct{ *Snapshot }

// converged returns a whole instance. Member "1-0" is the first of shard 1 and its primary; each has a node to itself.
func converged(arch api.Arch, shards, size int, persistent bool) world {
	wanted := spec.Spec{ValkeySpec: api.ValkeySpec{
		Arch: arch, Shards: new(int32(shards)), ReplicasPerShard: new(int32(size - 1)), Resources: memory("1Gi"),
	}}
	if persistent {
		wanted.Storage = &api.Storage{}
	}
	return convergedTo(wanted)
}

func convergedTo(wanted spec.Spec) world {
	w := world{&Snapshot{
		Now: noon, Created: noon.Add(-time.Hour), WholeSince: noon.Add(-time.Minute), LastVouch: noon.Add(-time.Minute),
		Phase: api.PhaseReady, State: Begin(wanted, Found{Formed: true}), Generation: 1, LostNodeTimeout: 5 * time.Minute,
	}}
	for i := range wanted.ShardCount() {
		w.Shards = append(w.Shards, Set{Index: i, Template: w.spec().ServerShape().Stamp()})
		for range wanted.ShardSize() {
			m := w.add(&w.Shards[i])
			if wanted.IsCluster() {
				m.Report.Cluster = &protocol.ClusterView{OK: true, Self: protocol.ClusterNode{ID: m.Name, Connected: true}}
			}
		}
		if first := w.Shards[i].Members[0]; wanted.IsCluster() {
			first.cluster().Self.Slots = slots.Even(i, wanted.ShardCount())
		}
	}
	w.Sentinels = Set{Index: NoShard, Template: w.spec().SentinelShape().Stamp()}
	for range wanted.SentinelCount() {
		w.add(&w.Sentinels).Pod.Role = api.RoleSentinel
	}
	for _, shard := range w.Shards {
		w.lead(shard.Members[0].Name, firstTerm)
	}
	return w
}

func memory(limit string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(limit)}}
}

func (w world) add(set *Set) Member {
	name := strings.Replace(fmt.Sprintf("%d-%d", set.Index, len(set.Members)), "-1-", "s-", 1)
	m := Member{
		Name: name, Shard: set.Index,
		Pod:    &Pod{Stamp: set.Template, Node: Node{Name: "node-" + name}, Running: true, HasRun: true, Ready: true},
		Report: &protocol.Report{Member: name, Generation: 1, State: protocol.Running, Version: "9.1.2", Open: true},
	}
	if w.spec().Persistent() && set.Index != NoShard {
		m.Claim = &Claim{Bound: true, Created: w.Created}
	}
	set.Members = append(set.Members, m)
	return m
}

func (w world) member(name string) *Member {
	for _, set := range append(slices.Clone(w.Shards), w.Sentinels) {
		if i := slices.IndexFunc(set.Members, func(m Member) bool { return m.Name == name }); i >= 0 {
			return &set.Members[i]
		}
	}
	panic("no member " + name)
}

// lead makes a member the primary, with everyone in agreement.
func (w world) lead(name string, term int64) {
	primary := w.member(name)
	var replicas []string
	var owned slots.Set
	for _, m := range w.Shards[primary.Shard].Members {
		r, self := m.Report, &m.cluster().Self
		owned, self.Slots, self.PrimaryID = owned.Union(self.Slots), nil, name
		r.Copy, r.Gauges.Offset = protocol.Copy{Term: term, Live: true}, 100
		r.Primary, r.Accepting, r.Linked, r.Following, m.Pod.Role = false, false, true, name, api.RoleReplica
		if m.Name != name {
			replicas = append(replicas, m.Name)
		}
	}
	r, self := primary.Report, &primary.cluster().Self
	r.Primary, r.Accepting, r.Linked, r.Following, primary.Pod.Role = true, true, false, "", api.RolePrimary
	r.Copy.WasPrimary, r.Copy.InSync, self.Slots, self.PrimaryID = true, replicas, owned, ""
	record := &w.State.Shards[primary.Shard]
	record.Primary, record.Term, record.Announced = name, term, term
	for _, m := range w.Sentinels.Members {
		m.Report.Groups = []protocol.GroupView{{Primary: name, Healthy: true, Candidates: replicas, Peers: len(w.Sentinels.Members) - 1}}
	}
	w.gossip()
}

func (w world) gossip() {
	nodes := w.nodes()
	for _, m := range nodes {
		m.cluster().Peers = nil
		for _, other := range nodes {
			if other.Name != m.Name {
				m.cluster().Peers = append(m.cluster().Peers, other.cluster().Self)
			}
		}
	}
}

// own deals the slots evenly to the first shards.
func (w world) own(shards int) {
	for i, shard := range w.Shards {
		primary, _ := shard.Primary()
		if primary.cluster().Self.Slots = nil; i < shards {
			primary.cluster().Self.Slots = slots.Even(i, shards)
		}
	}
	w.gossip()
}

// silence makes a primary stop answering, and its replicas notice.
func (w world) silence(name string) *Member {
	m := w.member(name)
	m.Report, m.LastReport = nil, m.Report
	for _, other := range w.Shards[m.Shard].Members {
		if r := other.Report; r != nil && r.Following == name {
			r.Linked, r.Silence, r.Stranded = false, protocol.Silent, true
		}
	}
	return m
}

// restart leaves a member running on what it found in its files.
func (w world) restart(name string, held protocol.Copy) {
	r := w.member(name).Report
	*r = protocol.Report{Member: name, Generation: 1, State: protocol.Running, Version: r.Version, Cluster: r.Cluster, Copy: held}
}

// edit changes the spec, and lets the state and the templates follow.
func (w world) edit(change func(*spec.Spec)) []Stall {
	wanted := spec.Spec{ValkeySpec: *w.State.Accepted.DeepCopy(), SentinelsOnly: w.spec().SentinelsOnly}
	change(&wanted)
	next, stalls := Intend(w.Snapshot, wanted, DryRun{Passed: true})
	w.State = next
	for i := range w.Shards {
		w.Shards[i].Template = w.ShardShape(i).Stamp()
	}
	w.Sentinels.Template = w.SentinelShape().Stamp()
	return stalls
}

func (w world) settle() { w.edit(func(*spec.Spec) {}) }

func newImage(s *spec.Spec) { s.Image = "valkey:next" }

func (w world) decide() Plan {
	assessed := Assess(w.Snapshot)
	return Decide(w.Snapshot, assessed, lifecycle.Allowed(lifecycle.Next(w.Phase, assessed.Event)))
}

// verb names a step that changes a member, and is "" for bookkeeping.
func verb(step Step) string {
	switch action := step.Action.(type) {
	case Order:
		switch {
		case action.Appoint != nil:
			return "appoint"
		case action.Succeed != nil:
			return "succeed"
		case action.Export != nil:
			return "export"
		case action.Claim != nil:
			return "claim"
		case action.Outrank != 0:
			return "outrank"
		case action.Salvage:
			return "salvage"
		}
	case DeletePod:
		return "delete"
	case DeleteClaim, ReplaceClaim:
		return "wipe"
	case Resize:
		return "resize"
	case Announce:
		if step.Reason == reasonScaling {
			return "retire"
		}
	}
	return ""
}

func changes(p Plan) []string {
	var list []string
	for _, step := range p.Steps {
		if verb(step) != "" {
			list = append(list, verb(step)+" "+step.Member.Name)
		}
	}
	return list
}

// expect decides, and requires exactly the given changes.
func (w world) expect(t *testing.T, want ...string) Plan {
	t.Helper()
	p := w.decide()
	if got := changes(p); !slices.Equal(got, want) {
		t.Fatalf("the plan is %q, want %q (%s)", got, want, Assess(w.Snapshot).Message)
	}
	return p
}
