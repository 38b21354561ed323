package plan

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// Storage changes by a roll. A StatefulSet's claim template cannot change, so it is first deleted without its pods and made anew.

// Volumes describes a claim or a claim template. It is zero for a StatefulSet that has none.
type Volumes struct {
	// Class is empty for the default one.
	Class string
	Size  int64
}

// VolumesOf returns those of a spec's storage, which may be nil.
func VolumesOf(storage *api.Storage) Volumes {
	if storage == nil {
		return Volumes{}
	}
	return Volumes{Class: ptr.Deref(storage.StorageClassName, ""), Size: storage.Size.Value()}
}

func (v Volumes) storage() *api.Storage {
	storage := &api.Storage{Size: *spec.Bytes(v.Size)}
	if v.Class != "" {
		storage.StorageClassName = &v.Class
	}
	return storage
}

// OrphanStatefulSet deletes a StatefulSet and leaves its pods running.
type OrphanStatefulSet ExistingSet

func (OrphanStatefulSet) isAction() {}

// ReplaceClaim deletes a member's obsolete claim, provided that the pods which hold its data are still there.
type ReplaceClaim struct{ Relying []Member }

func (ReplaceClaim) isAction() {}

func (s *Snapshot) changesStorage() bool { return s.State.Changes.Has(staged.Storage) }

// hasVolume reports whether a member keeps its data on a volume now, whatever the spec asks for.
func (s *Snapshot) hasVolume(m Member) bool {
	if m.Pod != nil {
		return s.spec().Persistent() != m.Pod.OldStorage
	}
	return s.spec().Persistent() || m.Claim != nil
}

// claimIsObsolete reports whether the change of storage does away with a member's claim.
func (s *Snapshot) claimIsObsolete(m Member) bool {
	if m.Claim == nil || !s.changesStorage() {
		return false
	}
	return !s.spec().Persistent() || slices.Contains(s.State.Changes.Of(staged.Storage).Claims, m.Claim.UID)
}

// needsOtherStorage reports whether a member's pod is to be replaced for the sake of its storage.
func (s *Snapshot) needsOtherStorage(m Member) bool {
	return m.Pod != nil && (m.Pod.OldStorage || s.hasVolume(m) && s.claimIsObsolete(m))
}

// dataGoesWithPod reports whether the pod that follows a member's would start empty.
func (s *Snapshot) dataGoesWithPod(m Member) bool {
	return !s.hasVolume(m) || m.claimDeleted() || s.needsOtherStorage(m)
}

// ShardStorage returns what a shard's StatefulSet is to give a pod that it makes now. That is the spec's storage, but for
// two moments of a change.
func (s *Snapshot) ShardStorage(index int) *api.Storage {
	shard, wanted := s.Shards[index], s.spec().Storage
	if s.needsItsVolumes(shard) && wanted == nil {
		return those(shard.Members, Member.hasFilledClaim)[0].Claim.Volume.storage()
	}
	missing := slices.IndexFunc(shard.Members, func(m Member) bool { return m.Pod == nil })
	if missing >= 0 && !s.needsItsVolumes(shard) && s.isBlocked(shard.Members[missing]) {
		return nil
	}
	return wanted
}

// isBlocked reports whether a StatefulSet with a claim template would make no pod for a member. It gives up at the first pod
// that lacks a volume, and never gets to those after it. So volumes are added in the order of the pods.
func (s *Snapshot) isBlocked(m Member) bool {
	members := s.setOf(m).Members
	before := members[:slices.IndexFunc(members, func(other Member) bool { return other.Name == m.Name })]
	return s.spec().Persistent() && slices.ContainsFunc(before, func(other Member) bool {
		return other.Pod != nil && other.Pod.OldStorage && (!other.Pod.Terminating || other.onLostNode())
	})
}

func (m Member) hasFilledClaim() bool { return m.Claim != nil && m.Claim.Bound && !m.Claim.Terminating }

// needsItsVolumes reports whether volumes may hold the last copy of a shard whose storage is being added or removed.
func (s *Snapshot) needsItsVolumes(shard Set) bool {
	if !s.changesStorage() || shard.Led() || !slices.ContainsFunc(shard.Members, Member.hasFilledClaim) {
		return false
	}
	return all(shard.Members, func(m Member) bool { return s.hasVolume(m) || s.holdsNothing(m) })
}

// leavesVolumeIdle reports whether a member's pod has started without the volume that it has.
func (s *Snapshot) leavesVolumeIdle(m Member) bool {
	return s.changesStorage() && m.hasFilledClaim() && !s.hasVolume(m)
}

// makesWantedVolumes reports whether a shard's StatefulSet gives a new pod what ShardStorage says.
func (s *Snapshot) makesWantedVolumes(set Set) bool {
	return set.Index == NoShard || set.Volumes == nil || *set.Volumes == VolumesOf(s.ShardStorage(set.Index))
}

// isBeingMadeAnew reports whether a shard's StatefulSet has let go of its pods, or is about to. Deleting it would leave them running.
func (s *Snapshot) isBeingMadeAnew(shard Set) bool {
	return s.changesStorage() && (shard.Volumes == nil || !s.makesWantedVolumes(shard))
}

// remountVolumes gives pods their volumes back, where every copy in memory was lost while the storage changed.
func (p *planner) remountVolumes() {
	for _, shard := range those(p.Shards, p.needsItsVolumes) {
		if shard.Volumes == nil || !p.makesWantedVolumes(shard) {
			continue
		}
		for _, m := range shard.Members {
			if m.Pod != nil && !m.Pod.Terminating && !p.hasVolume(m) {
				p.disrupt(Step{
					Member: m, Action: DeletePod{}, Reason: reasonReplacing,
					Why: fmt.Sprintf("replacing %s, since only volumes may still hold the data of shard %d", m.Name, shard.Index),
				})
			}
		}
	}
}

// mayNeedOldVolume reports whether a volume that is to go may hold what no working primary has.
func (s *Snapshot) mayNeedOldVolume(m Member) bool {
	if !s.hasVolume(m) || !s.needsOtherStorage(m) || s.holdsNothing(m) {
		return false
	}
	primary, hasPrimary := s.setOf(m).Primary()
	return !hasPrimary || !s.standsIn(primary)
}

// mayLeaveItsStorage reports whether a broken pod's replacement can be on the wanted storage.
func (s *Snapshot) mayLeaveItsStorage(m Member) bool {
	return s.needsOtherStorage(m) && s.wouldGetWantedStorage(m) && !s.mayNeedOldVolume(m)
}

// giveUpClaim deletes an obsolete claim just before the pod that uses it, so that the next pod gets a new one. Kubernetes
// keeps the volume for as long as the pod runs. The claims of a storage that is being removed stay a little longer.
func (p *planner) giveUpClaim(m Member, relying []Member) {
	if p.spec().Persistent() && p.claimIsObsolete(m) && !m.Claim.Terminating {
		p.add(Step{Member: m, Action: ReplaceClaim{relying}, Why: "deleting the old volume of " + m.Name})
	}
}

// pruneStorage returns the steps that make way for new claim templates, and delete the obsolete claims that no pod uses.
func (s *Snapshot) pruneStorage() (steps []Step) {
	for _, shard := range s.Shards {
		if !s.makesWantedVolumes(shard) {
			steps = append(steps, Step{
				Member: Member{Shard: shard.Index}, Action: OrphanStatefulSet{shard.Name, shard.UID},
				Why: "making StatefulSet " + shard.Name + " anew for its claim template; its pods keep running",
			})
			continue
		}
		for _, m := range those(shard.Members, s.claimIsObsolete) {
			isIdle := m.Pod == nil && !m.Claim.Bound || m.Pod != nil && !s.hasVolume(m) && (!m.Claim.Bound || s.works(m))
			if isIdle && !m.Claim.Terminating && !s.needsItsVolumes(shard) {
				steps = append(steps, Step{Member: m, Action: ReplaceClaim{those(shard.Members, s.works)}, Why: "deleting the old volume of " + m.Name})
			}
		}
	}
	return steps
}

// StorageFacts compares the members with the accepted spec. before is the storage of the spec that was accepted until now.
func (s *Snapshot) StorageFacts(before *api.Storage) staged.StorageFacts {
	wanted := VolumesOf(s.spec().Storage)
	facts := staged.StorageFacts{Wanted: fmt.Sprintf("%s/%d", wanted.Class, wanted.Size), ComesOrGoes: (before == nil) == s.spec().Persistent()}
	for _, shard := range s.stayingShards() {
		facts.OldSets += btoi(s.isBeingMadeAnew(shard))
		for ordinal, m := range shard.Members {
			isOld := m.Pod != nil && m.Pod.OldStorage
			facts.Members++
			facts.OldPods += btoi(isOld)
			facts.Pending += btoi(ordinal >= s.spec().ShardSize() || s.changesStorage() && (s.needsOtherStorage(m) || !s.standsIn(m)))
			facts.Leftovers += btoi(s.claimIsObsolete(m))
			if s.misfits(m.Claim, VolumesOf(before), wanted) {
				facts.Misfits = append(facts.Misfits, m.Claim.UID)
			}
		}
	}
	slices.Sort(facts.Misfits)
	if !s.spec().Persistent() {
		facts.Leftovers = s.Claims
	}
	return facts
}

// misfits reports whether an edit from one kind of volume to another calls for a new claim. Only an edit does: a claim that
// was grown by hand, or retained from an instance of another class, is left alone.
func (s *Snapshot) misfits(claim *Claim, before, wanted Volumes) bool {
	if claim == nil || before == (Volumes{}) && !s.changesStorage() {
		return false
	}
	has, isEdited := claim.Volume, wanted != before
	switch {
	case wanted == Volumes{}:
		return isEdited
	case wanted.Class == "" && before.Class != "" && has.Class == before.Class:
		return true
	case s.changesStorage():
		return wanted.Class != "" && has.Class != wanted.Class || has.Size != wanted.Size && (isEdited || !claim.Bound)
	}
	return wanted.Class != before.Class && wanted.Class != "" && has.Class != wanted.Class || wanted.Size < before.Size && has.Size > wanted.Size
}

// replacesVolumes reports whether an edit of the storage needs a roll. Volumes grow without one.
func replacesVolumes(before, after *api.Storage) bool {
	from, to := VolumesOf(before), VolumesOf(after)
	return (before == nil) != (after == nil) || from.Class != to.Class || to.Size < from.Size
}

// canChangeStorage is false until members that start from their volumes have done so. Their next pods may get none.
func (s *Snapshot) canChangeStorage() bool {
	if s.spec().Stopped {
		return false
	}
	return !s.spec().Persistent() || s.changesStorage() || all(s.Shards, func(shard Set) bool {
		return shard.Led() || !slices.ContainsFunc(shard.Members, Member.hasFilledClaim)
	})
}

// StorageAwaits says what an edit of the storage has to wait for, or "".
func (s *Snapshot) StorageAwaits(wanted spec.Spec) string {
	switch {
	case !replacesVolumes(s.spec().Storage, wanted.Storage) || s.canChangeStorage():
		return ""
	case s.spec().Stopped:
		return "the instance runs"
	}
	return "every shard has a primary"
}

// leastVolumeFactor is how many times its data a new volume must hold. A rewrite keeps the old files until it has ended.
const leastVolumeFactor = 2

// checkStorage returns a stall if the members cannot be moved to the wanted storage.
func (s *Snapshot) checkStorage(wanted spec.Spec) *Stall {
	before := s.spec()
	if !wanted.Persistent() || !replacesVolumes(before.Storage, wanted.Storage) {
		return nil
	}
	if !before.Persistent() && !s.changesStorage() && s.Claims > 0 && !slices.ContainsFunc(s.Members(), s.hasVolume) {
		return &Stall{api.ReasonRetainedData, "the change is held: the members would overwrite the claims that an earlier instance of this name has left; " +
			"delete those claims, or use them under another name"}
	}
	data, present := s.largest(func(g protocol.Gauges) int64 { return g.DataMemory }), s.smallestVolume()
	// A size that members already have is no worse than before, and must be open to whoever undoes an edit.
	if size := wanted.Storage.Size.Value(); size < leastVolumeFactor*data && (present == Volumes{} || size < present.Size) {
		return &Stall{api.ReasonDataDoesNotFit, fmt.Sprintf("the change is held: a member holds %d MiB of data and needs a volume of at least %d MiB to "+
			"rewrite its files, not %d MiB; raise spec.storage.size, or delete keys", data/mebibyte, leastVolumeFactor*data/mebibyte+1, size/mebibyte)}
	}
	return nil
}

// smallestVolume returns the smallest that a member has, or zero.
func (s *Snapshot) smallestVolume() (smallest Volumes) {
	for _, m := range those(s.Members(), Member.hasFilledClaim) {
		if smallest == (Volumes{}) || m.Claim.Volume.Size < smallest.Size {
			smallest = m.Claim.Volume
		}
	}
	return smallest
}

// holdStorage returns what to accept in place of a spec whose storage does not fit. Volumes are not removed while it asks for some.
func (s *Snapshot) holdStorage(wanted spec.Spec) spec.Spec {
	before := s.spec()
	if present := s.smallestVolume(); !before.Persistent() && s.changesStorage() && present != (Volumes{}) {
		before.Storage = present.storage()
	}
	return withStorageOf(before, wanted)
}

// stopAwaitsVolumes reports whether data would go with the pods. A stop follows once every member has the volume that it is to have.
func (s *Snapshot) stopAwaitsVolumes(wanted spec.Spec) bool {
	inFlux := s.changesStorage() || replacesVolumes(s.spec().Storage, wanted.Storage) || slices.ContainsFunc(s.Members(), Member.claimDeleted)
	return wanted.Stopped && !s.spec().Stopped && (inFlux || !wanted.Persistent())
}

// largest returns the highest value of a gauge among the members that answer.
func (s *Snapshot) largest(gauge func(protocol.Gauges) int64) (most int64) {
	for _, m := range those(s.Members(), Member.Running) {
		most = max(most, gauge(m.Report.Gauges))
	}
	return most
}
