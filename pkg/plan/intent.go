package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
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
	// Granted is what autoscaling gave the instance, or the one that left its volumes.
	Granted spec.Size
	// ImageModules is that of the members' settings, if they have any.
	ImageModules bool
	// DefaultImage and DefaultExporterImage are the operator's. Empty means the built-in one.
	DefaultImage, DefaultExporterImage string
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
	s := state.State{
		Formed: found.Formed, DefaultImage: cmp.Or(found.DefaultImage, spec.DefaultImage),
		DefaultExporterImage: cmp.Or(found.DefaultExporterImage, spec.DefaultExporterImage),
	}
	s.Accepted.ImageModules = found.ImageModules || !found.Formed && !found.Started
	if wanted.Image == "" && found.Image != "" {
		s.DefaultImage = found.Image
	}
	s.Granted = found.Granted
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
	wanted = wanted.WithoutScale().GrownTo(s.Granted)
	wanted.Image = cmp.Or(wanted.Image, s.DefaultImage)
	wanted.RestartedAt = cmp.Or(wanted.RestartedAt, s.Accepted.RestartedAt)
	wanted.Paused, wanted.ImageModules = false, s.Accepted.ImageModules
	if wanted.HasExporter() && wanted.Metrics.Image == "" {
		wanted.Metrics = wanted.Metrics.DeepCopy()
		wanted.Metrics.Image = cmp.Or(s.DefaultExporterImage, spec.DefaultExporterImage)
	}
	return wanted
}

// DryRun is the result of trying the wanted settings on throwaway servers.
type DryRun struct {
	// Passed is true when every kind of running member would start with them.
	Passed bool
	// Objection is a server's validation error.
	Objection string
}

// Intend returns the state that the instance should now work toward: as much of a valid spec as is safe to accept, and
// the reasons for holding back the rest.
func Intend(s *Snapshot, wanted spec.Spec, dryRun DryRun) (state.State, []Stall) {
	s = s.cached()
	next, stalls := s.accept(wanted, dryRun)

	// after is the instance as it will be once the next state is stored.
	after := s.cached()
	after.State = next
	after.noteWorkingConfigs(s)
	after.State.Rolling = after.rolling()
	next = after.State

	next.Shards = grown(next.Shards, next.Accepted.ShardCount(), after.wantedMembers)
	leavesSentinels := s.spec().Authority() == protocol.BySentinel && next.Accepted.Authority() == protocol.ByOperator
	for _, shard := range s.Shards {
		next.Shards[shard.Index].Trying = after.earlyRevision(shard)
		// They may have promoted a member that the operator never saw. A term above the announced one says that the primary is unknown.
		isUnseenReplica := func(m election.Member) bool { return m.Name != next.Shards[shard.Index].Primary }
		if leavesSentinels && !shard.Led() && slices.ContainsFunc(s.copies(shard).Unaccounted(), isUnseenReplica) {
			next.Shards[shard.Index].Term++
		}
	}
	next.Refused = after.rejectedRevision()
	if next.Refused.StatefulSet != "" {
		cause := cmp.Or(next.Refused.Cause, "the Events of StatefulSet "+next.Refused.StatefulSet+" say why")
		stalls = append(stalls, Stall{api.ReasonMemberFailed, "Kubernetes makes no pod of the new spec, so the roll has stopped; " + cause})
	}
	return next, stalls
}

// accept returns the state with the wanted spec, in which each change that is not safe yet has been put back.
func (s *Snapshot) accept(wanted spec.Spec, dryRun DryRun) (state.State, []Stall) {
	before := s.spec()
	var stalls []Stall

	// Before anything has run there is no server to ask, and no data to lose.
	invalid := dryRun.Objection != ""
	if !dryRun.Passed && (s.State.Formed || invalid) {
		wanted.Config, wanted.Modules = before.Config, before.Modules
		// While pods are still being replaced, the new ones may yet take what the old ones refuse.
		if invalid && !s.rollPending(wanted) {
			stalls = append(stalls, Stall{api.ReasonInvalidConfig, "the server refuses spec.config or spec.modules: " + dryRun.Objection})
		}
	}
	tooSmall := s.checkFit(wanted)
	if tooSmall != nil {
		stalls = append(stalls, *tooSmall)
	}
	if tooSmall != nil || s.awaitsMeasure(wanted) {
		wanted.Shards, wanted.Resources, wanted.Config = before.Shards, before.Resources, before.Config
	}
	if s.maxMemoryAwaitsResize(wanted) {
		wanted.Config = before.Config
	}
	if problem := s.loneDowngrade(wanted); problem != "" {
		wanted.Image = before.Image
		stalls = append(stalls, Stall{api.ReasonDowngrade, problem})
	}
	if s.VotersAwait(wanted) != "" {
		wanted.Arch, wanted.Sentinel, wanted.ReplicasPerShard = before.Arch, before.Sentinel, before.ReplicasPerShard
	}
	if unfit := s.checkStorage(wanted); unfit != nil {
		wanted, stalls = s.holdStorage(wanted), append(stalls, *unfit)
	}
	if replacesVolumes(before.Storage, wanted.Storage) && !s.canChangeStorage() {
		wanted = withStorageOf(before, wanted)
	}
	wanted, held := s.holdForWindow(wanted)
	if s.stopAwaitsVolumes(wanted) {
		wanted.Stopped = false
	}
	if wanted.Source == nil && before.Source != nil && s.State.SourceAllows().Follower == protocol.TaskFollow {
		wanted.Source = before.Source // Only a cutover ends following.
	}
	next := s.State.Clone()
	next.Accepted, next.Measured, next.Held = wanted, s.measured(wanted, tooSmall), held
	next.RestoreSkipped = whyRestoreIsSkipped(s.State, wanted)
	return next, stalls
}

// noteWorkingConfigs makes each wanted pod config the last known good one, if a member works with it or there is nothing
// to protect. Members are judged as they were before the spec was accepted.
func (s *Snapshot) noteWorkingConfigs(before *Snapshot) {
	markGood := func(shard int, lastGood *spec.Shape) {
		*lastGood = s.wantedConfig(shard)
		s.revisions(shard).lastGood = s.revisions(shard).wanted
	}
	if !s.State.Formed || s.spec().SentinelsOnly || before.worksWith(s.Members(), s.wantedRevision(canaryShard)) {
		markGood(canaryShard, &s.State.ProvenServer)
	}
	sentinelsAreNew := before.spec().SentinelCount() == 0 && !s.isUntested(canaryShard)
	if !s.State.Formed || sentinelsAreNew || before.worksWith(s.Sentinels.Members, s.wantedRevision(NoShard)) {
		markGood(NoShard, &s.State.ProvenSentinel)
	}
}

// voters is all in a spec that decides who grants leases.
type voters struct {
	arch              api.Arch
	shared            string
	sentinels, quorum int
}

func votersOf(s spec.Spec) voters {
	return voters{s.Arch, s.SharedSentinels(), s.SentinelCount(), s.Quorum(math.MaxInt32)}
}

// VotersAwait says what a change to who grants leases has to wait for, or "".
func (s *Snapshot) VotersAwait(wanted spec.Spec) string {
	handsOver := func(m Member) bool { return m.Running() && m.Report.Primary && m.Pod.Terminating }
	switch {
	case !s.State.Formed || votersOf(wanted) == votersOf(s.spec()):
		return ""
	// One that would not hear of it would go on by the old rules, and so would its side of a partition.
	case slices.ContainsFunc(slices.Concat(s.Own(), s.SharedSentinels), Member.unseen):
		return "every pod answers, or is known to have stopped"
	case slices.ContainsFunc(s.Own(), handsOver):
		return "the primary, which is shutting down, has handed over"
	// New Sentinels learn the primary from the members that they reach.
	case wanted.Authority() == protocol.BySentinel && slices.ContainsFunc(s.Members(), s.isOfEarlierTerm):
		return "every member has synced from the latest primary"
	}
	return ""
}

// SentinelsMayOverrule reports whether the primary of a term has been replaced by Sentinels that the instance is leaving, or
// may yet be. The operator grants it no lease meanwhile.
func (s *Snapshot) SentinelsMayOverrule(term int64) bool {
	return slices.ContainsFunc(s.Members(), func(m Member) bool {
		return m.Report != nil && (m.Report.HeedsSentinels || m.Report.Primary && m.Report.Copy.Term > term)
	})
}

func (s *Snapshot) isOfEarlierTerm(m Member) bool {
	return s.copies(s.Shards[m.Shard]).Outdated(m.Name)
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

// wantedMembers returns the size that a shard should have now, which is normally the spec's. A lone member whose data would
// go with its pod gets a temporary replica before it is replaced or drained.
func (s *Snapshot) wantedMembers(shard int) int {
	size := s.spec().ShardSize()
	if size > 1 || s.State.Restore != nil || shard >= len(s.Shards) {
		return size
	}
	lone := s.Shards[shard].Members[0]
	movesData := s.needsOtherStorage(lone) && !s.holdsNothing(lone)
	if s.hasVolume(lone) && !s.needsOtherStorage(lone) || !s.State.Formed {
		return 1 + btoi(lone.claimDeleted() || movesData)
	}
	mayRoll := shard == canaryShard || !s.isUntested(shard)
	rollIsDue := mayRoll && s.needsNewPod(lone)
	if lone.claimDeleted() || lone.Running() && (lone.Pod.Node.Cordoned || rollIsDue) {
		return 2
	}
	return 1
}

// HoldsDrains reports whether a shard's budget must keep a drain waiting until a lone member whose data would go
// with its pod has a replica. It gives way when that replica has long had nowhere to run, or the drain would never finish.
func (s *Snapshot) HoldsDrains(shard int) bool {
	if s.spec().ShardSize() != 1 {
		return false
	}
	members := s.Shards[shard].Members
	return s.dataGoesWithPod(members[0]) && all(members[1:], func(m Member) bool { return s.reportedFailure(m).OK() || s.awaitsNode(m) })
}

func (s *Snapshot) rollPending(wanted spec.Spec) bool {
	revision := wanted.ServerShape().Stamp().Revision
	return slices.ContainsFunc(s.Members(), func(m Member) bool { return m.Pod != nil && m.Pod.Stamp.Revision != revision })
}

// maxMemoryAwaitsResize reports whether the user's own maxmemory is to rise along with limits that have not risen yet.
func (s *Snapshot) maxMemoryAwaitsResize(wanted spec.Spec) bool {
	before := s.spec()
	rises := wanted.Option("maxmemory") != before.Option("maxmemory") && wanted.MaxMemory() > before.MaxMemory() && before.MaxMemory() != 0
	if !rises {
		return false
	}
	size := wanted.ServerShape().Stamp().Size
	return slices.ContainsFunc(s.Members(), func(m Member) bool {
		return m.Running() && (m.Pod.Stamp.Size != size || m.Pod.Resizing)
	})
}
