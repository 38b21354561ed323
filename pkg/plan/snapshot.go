// Package plan makes every decision about an instance: a snapshot goes in and steps come out. It does no I/O and reads
// no clock, so the same snapshot always gives the same plan.
package plan

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Snapshot is an instance at one moment.
type Snapshot struct {
	Now, Created time.Time
	// Phase is the one that the reconcile started from.
	Phase api.Phase
	State state.State
	// AcceptDataLoss is the value of that annotation.
	AcceptDataLoss string
	// Generation and FailureTimeout are those of the published bundle.
	Generation     int64
	FailureTimeout time.Duration

	Shards    []Set
	Sentinels Set
	// SharedSentinels are a ValkeySentinel's. They are watched, and never changed.
	SharedSentinels []Member
	// Awaited is something outside the members that is not there yet, such as a load balancer's address.
	Awaited string
	// Changes say how those of several stages are doing.
	Changes []staged.Progress
	// RestoreJob is that of State.Restore's attempt.
	RestoreJob Job
	// Leftovers counts the pods that are no longer wanted and have not gone yet.
	Leftovers int
	// Claims counts those that are named for members, present or past.
	Claims int
	// Departing are the pods that are being deleted, whether or not they are still members. They have only a Name and a Pod.
	Departing []Member

	// Stalls are the problems that the reconcile has met so far.
	Stalls []Stall
	// LastVouch is the latest moment at which this operator, or one before it, may have extended a primary's lease.
	LastVouch time.Time
	// WholeSince is when the instance last became whole, or zero.
	WholeSince time.Time
	// LostNodeTimeout is how long a memory-only member may sit on a silent node.
	LostNodeTimeout time.Duration

	derived *derived
}

// NoShard is the shard of a Sentinel.
const NoShard = -1

// Stall is a problem that needs a person.
type Stall struct{ Reason, Message string }

// Set is one StatefulSet and its members: a shard, or the Sentinels.
type Set struct {
	Index int
	Name  string
	// UID is the StatefulSet's, if it exists.
	UID types.UID
	// ShortSince is when the StatefulSet, as it is now, was first seen to lack a pod, or zero.
	ShortSince time.Time
	// Refusal is why Kubernetes has not made that pod, if it has said.
	Refusal string
	// Template is the revision that a pod created now would get, or zero while the StatefulSet is catching up.
	Template spec.Stamp
	// Volumes are those that the StatefulSet would make. They are known only while the storage changes.
	Volumes *Volumes
	Members []Member
}

// Member is one pod that should exist.
type Member struct {
	Name  string
	Shard int
	// Pod and Claim are nil when the object does not exist.
	Pod   *Pod
	Claim *Claim
	// Report is nil when the agent did not answer. LastReport is then what it said last, if this operator ever heard it.
	// Refused is true if the connection was refused, and Exited if the agent had just said that its server had ended.
	Report, LastReport *protocol.Report
	Refused, Exited    bool
}

// Pod is what Kubernetes says about a member's pod.
type Pod struct {
	UID     types.UID
	IP      string
	Stamp   spec.Stamp
	Created time.Time
	// MemoryLimit is the one in the pod's spec, which others may have changed, or 0.
	MemoryLimit int64
	// AppliedMemoryLimit is the one that the container really has.
	AppliedMemoryLimit int64
	// Role is the pod's role label.
	Role api.Role
	Node Node
	// Running is true while the server's container runs, and HasRun once it ever has.
	Running, HasRun, Ready, Terminating bool
	// Trouble is why the pod does not run, in Kubernetes' words, when that is more than the time it takes to start.
	Trouble string
	// Unschedulable is true while no node can take the pod.
	Unschedulable bool
	// Holdup is what keeps the pod from running or being ready, other than its server. It may only be a matter of time.
	Holdup string
	// Resizing is true until the kubelet has applied the pod's resources, and CannotResize when it or the API will not.
	Resizing, CannotResize bool
	// ResizeForbidden is true if a quota or a policy is why, which would refuse a new pod too.
	ResizeForbidden bool
	WantsPromotion  bool
	// OldStorage is true when the pod has a volume and the accepted spec no storage, or the reverse.
	OldStorage bool
	// OtherAgent is true when a pod created now would copy its agent from another image.
	OtherAgent bool
}

// Node is where a pod runs. Its name is empty until the pod is scheduled.
type Node struct {
	Name, Zone string
	// Cordoned is also true when an autoscaler is about to drain the node.
	Cordoned bool
	// SilentSince is when the node stopped being ready, or zero.
	SilentSince time.Time
	// Gone is true when the Node is deleted or tainted out-of-service, which is a person's word that nothing runs on it.
	Gone bool
}

// Claim is a member's volume claim.
type Claim struct {
	UID types.UID
	// Backed is true when the claim asks for a snapshot, a clone or a given volume, which may hold data before it is bound.
	Bound, Backed bool
	Created       time.Time
	Terminating   bool
	// Growing is true while the volume is smaller than its claim asks.
	Growing bool
	// Volume is what the claim asks for.
	Volume Volumes
}

func (s *Snapshot) spec() spec.Spec { return s.State.Accepted }

// timeout is the one that leases are granted for, which follows the spec's only when that is safe.
func (s *Snapshot) timeout() time.Duration { return cmp.Or(s.FailureTimeout, s.spec().Timeout()) }

// watchers returns the Sentinels that watch the instance, whoever runs them.
func (s *Snapshot) watchers() []Member { return slices.Concat(s.Sentinels.Members, s.SharedSentinels) }

// sets returns the shards and then the Sentinels.
func (s *Snapshot) sets() []Set { return append(slices.Clip(s.Shards), s.Sentinels) }

func (s *Snapshot) setOf(m Member) *Set {
	if m.Shard == NoShard {
		return &s.Sentinels
	}
	return &s.Shards[m.Shard]
}

// stayingShards returns the shards that no scale-in is removing.
func (s *Snapshot) stayingShards() []Set { return s.Shards[:min(len(s.Shards), s.spec().ShardCount())] }

func (set Set) find(name string) (Member, bool) {
	if i := slices.IndexFunc(set.Members, func(m Member) bool { return m.Name == name }); i >= 0 {
		return set.Members[i], true
	}
	return Member{}, false
}

// Running reports whether the member's server answers.
func (m Member) Running() bool { return m.Report != nil && m.Report.State == protocol.Running }

// staying reports whether the member answers and nothing has told it to stop.
func (m Member) staying() bool {
	return m.Running() && !m.Report.Stopping && m.Pod != nil && !m.Pod.Terminating
}

// down reports whether a member that does not answer is known not to run, by the word of its agent, the kubelet or a person.
func (m Member) down() bool {
	if m.Pod == nil || m.Pod.Node.Gone || m.Exited {
		return true
	}
	// A silent node's kubelet may have restarted the container without our hearing of it.
	mayHaveRestarted := m.Pod.HasRun && !m.Pod.Node.SilentSince.IsZero()
	return !m.Pod.Running && !mayHaveRestarted
}

// unseen reports whether a member may be running without answering.
func (m Member) unseen() bool { return m.Report == nil && !m.down() }

// claimDeleted reports whether the member's claim has been deleted, so that its volume goes with its pod.
func (m Member) claimDeleted() bool {
	return m.Claim != nil && m.Claim.Terminating && m.Pod != nil && m.Pod.Node.Name != ""
}

func (m Member) onLostNode() bool {
	return m.Report == nil && m.Pod != nil && (m.Pod.Node.Gone || !m.Pod.Node.SilentSince.IsZero())
}

// awaitsNode reports whether a member's pod may yet get a new node. An autoscaler adds one only for a pod that is unschedulable.
func (s *Snapshot) awaitsNode(m Member) bool {
	return m.Pod != nil && m.Pod.Unschedulable && s.Now.Sub(m.Pod.Created) < s.LostNodeTimeout
}

// empty reports whether a member that does not answer is known to hold no copy.
func (s *Snapshot) empty(m Member) bool {
	switch {
	case !m.down():
		return false
	case !s.hasVolume(m):
		// An append-only file in the pod's own folder outlives the container.
		return m.Pod == nil || m.Pod.Node.Gone || !m.Pod.HasRun || s.spec().Option("appendonly") != "yes"
	case m.Claim == nil:
		return true
	case m.Claim.Backed:
		return false
	}
	neverWritten := !s.State.Formed && !m.Claim.Created.Before(s.Created)
	return !m.Claim.Bound || neverWritten
}

// Inherited reports whether a volume may hold data from before the instance.
func (s *Snapshot) Inherited(claim *Claim) bool {
	return claim != nil && (claim.Backed || claim.Created.Before(s.Created))
}

func (s *Snapshot) inheritsVolumes() bool {
	return slices.ContainsFunc(s.Members(), func(m Member) bool { return s.Inherited(m.Claim) })
}

// copies returns a shard as the election sees it.
func (s *Snapshot) copies(shard Set) election.Shard {
	copies := make(election.Shard, len(shard.Members))
	for i, m := range shard.Members {
		copies[i] = election.Member{Name: m.Name, Report: m.Report}
		if m.Report == nil {
			copies[i].Down, copies[i].Empty = m.down(), s.empty(m)
		}
	}
	return copies
}

// Primary returns a shard's confirmed primary.
func (set Set) Primary() (Member, bool) {
	copies := make(election.Shard, 0, 8) // Rules call this all the time, and a constant size stays on the stack.
	for i := range set.Members {
		copies = append(copies, election.Member{Name: set.Members[i].Name, Report: set.Members[i].Report})
	}
	primary, _ := copies.Primary()
	return set.find(primary.Name)
}

// Led reports whether a shard has a confirmed primary.
func (set Set) Led() bool {
	_, hasPrimary := set.Primary()
	return hasPrimary
}

// cluster returns the member's view of the cluster, which is empty if it has none.
func (m Member) cluster() *protocol.ClusterView {
	if m.Report == nil || m.Report.Cluster == nil {
		return &protocol.ClusterView{}
	}
	return m.Report.Cluster
}
