package instance

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/panics"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/state"
)

func testClient() *client {
	s := valkeySubject{valkey: &api.Valkey{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "uid"}}}
	return &client{subject: s, key: cache.NewObjectName("shop", "db"), owner: s.owner()}
}

func TestStoredObjectsDriftOnlyWhenSavingWouldChangeThem(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*store)
		// drifted is for the state, the internal Secret and the config Secret.
		drifted [3]bool
	}{
		"as saved":        {func(*store) {}, [3]bool{}},
		"deleted":         {func(s *store) { s.stateMap, s.internal = &corev1.ConfigMap{}, &corev1.Secret{} }, [3]bool{}},
		"others' labels":  {func(s *store) { s.stateMap.Labels["team"] = "a" }, [3]bool{}},
		"a label removed": {func(s *store) { delete(s.stateMap.Labels, api.LabelManagedBy) }, [3]bool{true, false, false}},
		"a key added":     {func(s *store) { s.internal.Data["more"] = []byte("x") }, [3]bool{false, true, false}},
		"no owner":        {func(s *store) { s.config.OwnerReferences = nil }, [3]bool{false, false, true}},
		"no bundle":       {func(s *store) { s.config.Data[protocol.BundleFile] = []byte("{") }, [3]bool{false, false, true}},
	} {
		s := &store{client: testClient(), stateMap: &corev1.ConfigMap{}, internal: &corev1.Secret{}, config: &corev1.Secret{}}
		for _, meta := range []*metav1.ObjectMeta{&s.stateMap.ObjectMeta, &s.internal.ObjectMeta, &s.config.ObjectMeta} {
			s.own(meta, "name")
			meta.ResourceVersion = "7"
		}
		saved, credentials := state.State{Shards: []state.Shard{{Members: 2}}}, state.Credentials{Keys: protocol.Keys{"k"}, DefaultPassword: "d", SentinelPassword: "s"}
		encoded, _ := saved.Encode()
		s.stateMap.Data = map[string]string{stateKey: encoded}
		s.internal.Data, _ = internalData(credentials, saved.Checkpoint())
		s.config.Data, _ = configData(credentials, &protocol.Bundle{Generation: 3})
		c.change(s)
		stored, err := s.decode()
		if got := [3]bool{stored.StateRecord.Drifted, stored.Internal.Drifted, stored.Config.Drifted}; err != nil || got != c.drifted {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestOwnerOf(t *testing.T) {
	w := workloads{testClient()}
	labels, earlier := map[string]string{api.LabelInstance: "db"}, w.owner
	earlier.UID = "earlier"
	for name, c := range map[string]struct {
		meta metav1.ObjectMeta
		want reconcile.Owner
	}{
		"ours, without the label": {metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{w.owner}}, reconcile.OwnedByInstance},
		"retained":                {metav1.ObjectMeta{Labels: labels}, reconcile.Unowned},
		"an earlier instance's":   {metav1.ObjectMeta{Labels: labels, OwnerReferences: []metav1.OwnerReference{earlier}}, reconcile.OwnedByOther},
		"a stranger's":            {metav1.ObjectMeta{}, reconcile.OwnedByOther},
	} {
		if got := w.ownerOf(&c.meta); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestClaimThatMayHoldDataIsBacked(t *testing.T) {
	for name, c := range map[string]struct {
		claim corev1.PersistentVolumeClaim
		want  plan.Claim
	}{
		"new":             {corev1.PersistentVolumeClaim{}, plan.Claim{}},
		"from a snapshot": {corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{DataSource: &corev1.TypedLocalObjectReference{}}}, plan.Claim{Backed: true}},
		"a given volume":  {corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}}, plan.Claim{Bound: true, Backed: true}},
		"provisioned": {corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"pv.kubernetes.io/bound-by-controller": "yes"}},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "pv"},
		}, plan.Claim{Bound: true}},
	} {
		if got := describeClaim(&c.claim); *got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestPodInTheMiddleOfAResize(t *testing.T) {
	limit := func(size string) corev1.ResourceRequirements {
		return corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(size)}}
	}
	role := roleMetadata(api.RolePrimary, 9)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{annotationTerm: *role.Annotations[annotationTerm]}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: limit("2Gi")}}},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{Name: names.ServerContainer, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, Resources: new(limit("1Gi"))},
		}},
	}
	if got := describePod(pod); !got.Resizing || got.MemoryLimit != 2<<30 || got.AppliedMemoryLimit != 1<<30 || got.Term != 9 {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyACompletedBackupIsRestored(t *testing.T) {
	of := func(phase api.BackupPhase) *api.ValkeyBackup {
		return &api.ValkeyBackup{Status: api.ValkeyBackupStatus{Phase: phase, Location: &api.Location{}, Contents: api.Contents{Shards: 1}}}
	}
	deleted := of(api.BackupCompleted)
	deleted.DeletionTimestamp = &metav1.Time{}
	for name, c := range map[string]struct {
		backup        *api.ValkeyBackup
		waits, stalls bool
	}{
		"completed": {backup: of(api.BackupCompleted)},
		"missing":   {waits: true},
		"running":   {backup: of(api.BackupRunning), waits: true},
		"failed":    {backup: of(api.BackupFailed), waits: true, stalls: true},
		"deleted":   {backup: deleted, waits: true, stalls: true},
	} {
		if got := checkBackup("nightly", c.backup); (got.Waiting != "") != c.waits || (len(got.Stalls) > 0) != c.stalls {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestOverlapRepairsOnlyWhileWorkIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for takes, want := range map[time.Duration]int{overlapInterval / 2: 0, overlapInterval * 7 / 2: 3} {
			repairs := 0
			realRuntime{}.Overlap(func() { time.Sleep(takes) }, func() { repairs++ })
			if repairs != want {
				t.Errorf("%d repairs during work of %s, want %d", repairs, takes, want)
			}
		}
	})
}

func TestPanicReachesTheReconcileOnceAllWorkHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ended atomic.Bool
		slow, fail := func() { time.Sleep(time.Second); ended.Store(true) }, func() { panic("boom") }
		for name, run := range map[string]func(){
			"in a repair":  func() { realRuntime{}.Overlap(slow, fail) },
			"in slow work": func() { realRuntime{}.Overlap(func() { slow(); fail() }, func() {}) },
			"in one job":   func() { realRuntime{}.Parallel(2, func(i int) { []func(){fail, slow}[i]() }) },
		} {
			ended.Store(false)
			if caught := panics.Catch(run); caught == nil || caught.Cause != "boom" || !ended.Load() {
				t.Errorf("%s: caught %v, and the work has ended: %v", name, caught, ended.Load())
			}
		}
	})
}
