package plan

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func volumes(class, size string) *api.Storage {
	return &api.Storage{StorageClassName: &class, Size: resource.MustParse(size)}
}

// storedOn returns a shard on the given storage, which may be nil.
func storedOn(storage *api.Storage, size int) world {
	w := converged(api.ArchReplica, 1, size, storage != nil)
	w.State.Accepted.Storage = storage
	for _, m := range w.Members() {
		if m.Claim != nil {
			m.Claim.UID, m.Claim.Volume = types.UID(m.Name), VolumesOf(storage)
		}
	}
	return w
}

// moveTo takes a change of storage to where members are replaced.
func (w world) moveTo(storage *api.Storage) world {
	before := w.spec().Storage
	w.edit(func(s *spec.Spec) { s.Storage = storage })
	for _, m := range w.Members() {
		m.Pod.OldStorage = (m.Claim != nil) != (storage != nil)
	}
	w.Shards[0].Volumes = new(VolumesOf(storage))
	for range 2 {
		w.State.Changes = staged.Advance(w.State.Changes, staged.Facts{Now: w.Now, Storage: w.StorageFacts(before)}).Changes
		before = storage
	}
	return w
}

func TestVolumesAreReplacedOneAtATime(t *testing.T) {
	storedOn(volumes("slow", "2Gi"), 2).moveTo(volumes("fast", "2Gi")).expect(t, "wipe 0-1", "delete 0-1")
	storedOn(volumes("slow", "2Gi"), 2).moveTo(volumes("slow", "1Gi")).expect(t, "wipe 0-1", "delete 0-1")
	storedOn(volumes("slow", "2Gi"), 2).moveTo(volumes("slow", "3Gi")).expect(t)
	// The volume stays until the member has synced without it.
	storedOn(volumes("slow", "2Gi"), 2).moveTo(nil).expect(t, "delete 0-1")
	// The first pod goes first, so it hands over.
	storedOn(nil, 2).moveTo(volumes("slow", "2Gi")).expect(t, "succeed 0-1")
}

func TestLoneMemberKeepsItsVolumeUntilAReplicaHasTheData(t *testing.T) {
	for _, storage := range []*api.Storage{nil, volumes("fast", "2Gi")} {
		w := storedOn(volumes("slow", "2Gi"), 1).moveTo(storage)
		w.expect(t)
		if w.settle(); w.State.Shards[0].Members != 2 {
			t.Errorf("the shard is to have %d members", w.State.Shards[0].Members)
		}
	}
}

func TestNoVolumeGoesWhileTheShardHasNoPrimary(t *testing.T) {
	for _, storage := range []*api.Storage{nil, volumes("fast", "2Gi")} {
		w := storedOn(volumes("slow", "2Gi"), 2).moveTo(storage)
		for _, name := range []string{"0-0", "0-1"} {
			pod := w.silence(name).Pod
			pod.Running, pod.Trouble = false, "CrashLoopBackOff"
		}
		w.expect(t)
	}
}

func TestVolumesComeBackWhenOnlyTheyHoldTheData(t *testing.T) {
	old := volumes("slow", "2Gi")
	w := storedOn(old, 2).moveTo(nil)
	for _, name := range []string{"0-0", "0-1"} {
		w.restart(name, protocol.Copy{})
		w.member(name).Pod.OldStorage = false
	}
	if got := VolumesOf(w.ShardStorage(0)); got != VolumesOf(old) {
		t.Fatalf("new pods get %+v", got)
	}
	w.Shards[0].Volumes = new(VolumesOf(old))
	w.expect(t, "delete 0-0", "delete 0-1")

	// The keys that a server had when it ended are no copy.
	ended := w.member("0-1").Report
	ended.State, ended.Gauges.Keys = protocol.Exited, 100
	w.expect(t, "delete 0-0", "delete 0-1")
}

func TestStorageThatCannotHoldTheDataIsHeld(t *testing.T) {
	for name, c := range map[string]struct {
		from, to *api.Storage
		retained int
		reason   string
	}{
		"too small to add":      {to: volumes("", "1Gi"), reason: api.ReasonDataDoesNotFit},
		"shrunk too far":        {from: volumes("", "4Gi"), to: volumes("", "1Gi"), reason: api.ReasonDataDoesNotFit},
		"over another's claims": {to: volumes("", "4Gi"), retained: 2, reason: api.ReasonRetainedData},
	} {
		w := storedOn(c.from, 2)
		w.fill(600)
		w.Claims = c.retained
		stalls := w.edit(func(s *spec.Spec) { s.Storage = c.to })
		if len(stalls) != 1 || stalls[0].Reason != c.reason || VolumesOf(w.spec().Storage) != VolumesOf(c.from) {
			t.Errorf("%s: the storage is %+v, with %+v", name, w.spec().Storage, stalls)
		}
	}
}

func TestStopWaitsForTheVolumes(t *testing.T) {
	w := storedOn(nil, 2).moveTo(volumes("slow", "2Gi"))
	if w.edit(func(s *spec.Spec) { s.Stopped = true }); w.spec().Stopped {
		t.Error("members without volumes are stopped")
	}
}

func TestRemovalEndsWhenTheSpecAsksForVolumesAgain(t *testing.T) {
	for size, stalls := range map[string]int{"1Gi": 0, "100Mi": 1} {
		w := storedOn(volumes("slow", "1Gi"), 2).moveTo(nil)
		w.fill(600)
		got := w.edit(func(s *spec.Spec) { s.Storage = volumes("slow", size) })
		if len(got) != stalls || VolumesOf(w.spec().Storage) != VolumesOf(volumes("slow", "1Gi")) {
			t.Errorf("%s gives the storage %+v, with %+v", size, w.spec().Storage, got)
		}
	}
}

func TestCorrectedPodKeepsItsOldVolume(t *testing.T) {
	w := storedOn(volumes("slow", "2Gi"), 1).moveTo(volumes("fast", "2Gi"))
	pod := w.silence("0-0").Pod
	pod.Running, pod.Trouble = false, "CrashLoopBackOff"
	w.edit(newImage)
	w.expect(t, "delete 0-0")
}

func TestShardIsNotRetiredWhileItsStatefulSetIsMadeAnew(t *testing.T) {
	w := converged(api.ArchCluster, 4, 2, inMemory)
	w.edit(func(s *spec.Spec) { s.Shards = new(int32(3)) })
	w.own(3)
	w.State.Changes.List = []staged.Change{{Kind: staged.Storage, Stage: staged.PrepareStorage}}
	w.expect(t)
	w.Shards[3].Volumes = &Volumes{}
	w.expect(t, "retire 3-0")
}
