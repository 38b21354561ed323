package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Found is what exists of an instance whose state is new or lost.
type Found struct {
	// Formed is true if the instance carries its finalizer, which it gets only once it has formed.
	Formed bool
	// Started is true if members have been configured for anything but a restore.
	Started bool
	// Retained are the claims that its members would use and that nothing owns. A restore owns those that it fills.
	Retained []string
	// Image is that of the pods, if there are any.
	Image string
	// Members counts, by shard, the members that have a StatefulSet's place or a volume.
	Members []int
	// RetainedShards are the shards that have a retained claim, whatever the spec's architecture, and FilledShards those
	// of which one is bound.
	RetainedShards, FilledShards []int
	// Checkpoint is the copy of a lost state's, or zero.
	Checkpoint state.Checkpoint
}

// Mismatch says why retained volumes cannot be served whole under a spec, or "". Only a cluster has a second shard.
func (f Found) Mismatch(wanted spec.Spec, lossIsAccepted bool) string {
	const orEmpty = ". To start empty, delete the claims"
	switch {
	case f.Formed || len(f.FilledShards) == 0:
	case !wanted.IsCluster() && slices.Max(f.FilledShards) > 0:
		return fmt.Sprintf("the retained volumes hold a cluster of %d shards, and spec.arch %s would serve one of them: "+
			"delete the instance and create it with arch: cluster", slices.Max(f.RetainedShards)+1, wanted.Arch) + orEmpty
	case wanted.IsCluster() && slices.Max(f.RetainedShards) == 0 && !lossIsAccepted:
		return "the retained volumes hold one shard, which spec.arch cluster cannot take over: delete the instance and create it with " +
			"arch: replica or failover; a backup of that can be restored into a cluster" + orEmpty +
			". If they are all that is left of a cluster, " + acceptAdvice(0)
	}
	return ""
}

// Begin returns the first state of an instance. It makes room for every member that may hold data, so that retained
// volumes are started and drained, never left out.
func Begin(wanted spec.Spec, found Found) state.State {
	s := state.State{Formed: found.Formed, DefaultImage: spec.DefaultImage, DefaultExporterImage: spec.DefaultExporterImage}
	if wanted.Image == "" && found.Image != "" {
		s.DefaultImage = found.Image
	}
	s.Accepted = Complete(wanted, s)
	s.ProvenServer, s.ProvenSentinel = s.Accepted.ServerShape(), s.Accepted.SentinelShape()
	s = s.From(found.Checkpoint)
	for _, members := range found.Members[min(len(s.Shards), len(found.Members)):] {
		s.Shards = append(s.Shards, state.Shard{Members: max(members, 1)})
	}
	s.Shards = grown(s.Shards, s.Accepted.ShardCount(), func(int) int { return s.Accepted.ShardSize() })
	return s
}

// Complete fills in the parts of a spec that depend on the past.
func Complete(wanted spec.Spec, s state.State) spec.Spec {
	wanted.Image = cmp.Or(wanted.Image, s.DefaultImage)
	wanted.RestartedAt = cmp.Or(wanted.RestartedAt, s.Accepted.RestartedAt)
	wanted.Paused = false
	if wanted.HasExporter() && wanted.Metrics.Image == "" {
		wanted.Metrics = wanted.Metrics.DeepCopy()
		wanted.Metrics.Image = cmp.Or(s.DefaultExporterImage, spec.DefaultExporterImage)
	}
	return wanted
}

// Trial is what servers have said of the wanted settings.
type Trial struct {
	// Passed is true when every kind of running member would start with them.
	Passed bool
	// Objection is a server's reason not to.
	Objection string
}

// Intend returns the state that the instance should now work toward: as much of a valid spec as is safe to accept, and
// the reasons for holding back the rest.
func Intend(s *Snapshot, wanted spec.Spec, trial Trial) (state.State, []Stall) {
	next, before := s.State.Clone(), s.spec()
	var stalls []Stall

	// Before anything has run there is no server to ask, and no data to lose.
	if !trial.Passed && (s.State.Formed || trial.Objection != "") {
		wanted.Config, wanted.Modules = before.Config, before.Modules
		// While pods are still being replaced, the new ones may yet take what the old ones refuse.
		if trial.Objection != "" && !s.rollPending(wanted) {
			stalls = append(stalls, Stall{api.ReasonInvalidConfig, "the server refuses spec.config or spec.modules: " + trial.Objection})
		}
	}
	misfit := s.misfit(wanted)
	if misfit != "" {
		stalls = append(stalls, Stall{api.ReasonDataDoesNotFit, misfit})
	}
	if misfit != "" || s.awaitsMeasure(wanted) {
		wanted.Shards, wanted.Resources, wanted.Config = before.Shards, before.Resources, before.Config
	}
	if s.maxMemoryAwaitsResize(wanted) {
		wanted.Config = before.Config
	}
	if problem := s.loneDowngrade(wanted); problem != "" {
		wanted.Image, stalls = before.Image, append(stalls, Stall{api.ReasonDowngrade, problem})
	}
	if s.HoldsVoters(wanted) {
		wanted.Arch, wanted.Sentinel, wanted.ReplicasPerShard = before.Arch, before.Sentinel, before.ReplicasPerShard
	}
	if wanted.Stopped && !before.Stopped && slices.ContainsFunc(s.Members(), Member.doomed) {
		wanted.Stopped = false // The volume would go with the pod. The stop follows once the member has a new one.
	}
	next.Accepted, next.Measured = wanted, s.measured(wanted, misfit != "")

	if !s.State.Formed || wanted.SentinelsOnly || s.proves(s.Members(), wanted.ServerShape()) {
		next.ProvenServer = wanted.ServerShape()
	}
	sentinelsAreNew := before.SentinelCount() == 0 && next.ProvenServer.Stamp() == wanted.ServerShape().Stamp()
	if !s.State.Formed || sentinelsAreNew || s.proves(s.Sentinels.Members, wanted.SentinelShape()) {
		next.ProvenSentinel = wanted.SentinelShape()
	}
	with := *s
	with.State = next
	next.Shards = grown(next.Shards, wanted.ShardCount(), with.wantedMembers)
	for _, shard := range s.Shards {
		next.Shards[shard.Index].Trying = with.trying(shard)
	}
	if next.Refused = with.refusal(); next.Refused.StatefulSet != "" {
		stalls = append(stalls, Stall{api.ReasonMemberFailed, "Kubernetes makes no pod of the new spec, so the roll has stopped; " +
			"the Events of StatefulSet " + next.Refused.StatefulSet + " say why"})
	}
	return next, stalls
}

// HoldsVoters reports whether a spec changes who grants leases, while a pod may be running that would not hear of it.
// It and its side of a partition would go on by the old rules.
func (s *Snapshot) HoldsVoters(wanted spec.Spec) bool {
	voters := func(s spec.Spec) string {
		return fmt.Sprint(s.Arch, s.SharedSentinels(), s.SentinelCount(), s.Quorum(math.MaxInt32))
	}
	return s.State.Formed && voters(wanted) != voters(s.spec()) && slices.ContainsFunc(slices.Concat(s.Own(), s.SharedSentinels), Member.unseen)
}

// grown returns the shards with at least the given count and sizes.
func grown(shards []state.Shard, count int, size func(shard int) int) []state.Shard {
	for len(shards) < count {
		shards = append(shards, state.Shard{})
	}
	for i := range count {
		shards[i].Members = max(shards[i].Members, size(i))
	}
	return shards
}

// wantedMembers is the spec's shard size, but for a lone member whose data would go with its pod, and that has to be
// replaced or drained: it gets a replica to keep its data meanwhile.
func (s *Snapshot) wantedMembers(shard int) int {
	size := s.spec().ShardSize()
	if size > 1 || !s.State.Formed || shard >= len(s.Shards) {
		return size
	}
	lone := s.Shards[shard].Members[0]
	if s.spec().Persistent() {
		return 1 + btoi(lone.doomed())
	}
	mayRoll := shard == canaryShard || s.serverIsProven()
	if lone.Running() && (lone.Pod.Node.Cordoned || mayRoll && needsReplacing(lone, s.spec().ServerShape().Stamp())) {
		return 2
	}
	return 1
}

// HoldsDrains reports whether a shard's budget must keep a drain waiting until a lone member whose data would go
// with its pod has a replica. It gives way when that replica has nowhere to run, or the drain would never finish.
func (s *Snapshot) HoldsDrains(shard int) bool {
	return s.spec().ShardSize() == 1 && (!s.spec().Persistent() || s.Shards[shard].Members[0].doomed()) &&
		all(s.Shards[shard].Members[1:], func(m Member) bool { return s.fault(m) == "" })
}

func (s *Snapshot) rollPending(wanted spec.Spec) bool {
	revision := wanted.ServerShape().Stamp().Revision
	return slices.ContainsFunc(s.Members(), func(m Member) bool { return m.Pod != nil && m.Pod.Stamp.Revision != revision })
}

// maxMemoryAwaitsResize reports whether the user's own maxmemory is to rise along with limits that have not risen yet.
func (s *Snapshot) maxMemoryAwaitsResize(wanted spec.Spec) bool {
	before, size := s.spec(), wanted.ServerShape().Stamp().Size
	rises := wanted.Option("maxmemory") != before.Option("maxmemory") && wanted.MaxMemory() > before.MaxMemory() && before.MaxMemory() != 0
	return rises && slices.ContainsFunc(s.Members(), func(m Member) bool {
		return m.Running() && (m.Pod.Stamp.Size != size || m.Pod.Resizing)
	})
}
