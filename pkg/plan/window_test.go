package plan

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
)

var windowOpens = noon.Add(2 * time.Hour)

func beforeTheWindow() world {
	w := converged(api.ArchCluster, 3, 2, inMemory)
	w.State.Accepted.MaintenanceWindow = &api.MaintenanceWindow{Schedule: "0 14 * * *", Duration: metav1.Duration{Duration: time.Hour}}
	return w
}

func TestWindowHoldsOnlyRollsAndReshards(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*spec.Spec)
		held   string
	}{
		"image":    {newImage, "the roll"},
		"shards":   {func(s *spec.Spec) { s.Shards = new(int32(4)) }, "the reshard"},
		"storage":  {func(s *spec.Spec) { s.Storage = &api.Storage{} }, "the change of storage"},
		"restart":  {func(s *spec.Spec) { s.RestartedAt = "now" }, ""},
		"memory":   {func(s *spec.Spec) { s.Resources = memory("2Gi") }, ""},
		"replicas": {func(s *spec.Spec) { s.ReplicasPerShard = new(int32(2)) }, ""},
	} {
		w := beforeTheWindow()
		before := spec.Digest(w.spec())
		w.edit(c.change)
		assessed, isHeld := Assess(w.Snapshot), c.held != ""
		if (spec.Digest(w.spec()) == before) != isHeld || assessed.HeldUntil.Equal(windowOpens) != isHeld || !strings.Contains(assessed.Message, c.held) {
			t.Errorf("%s: held until %s, with %q", name, assessed.HeldUntil, assessed.Message)
		}
		if isHeld && assessed.Stuck(assessed.Message, time.Hour) != nil {
			t.Errorf("%s: waiting counts as being stuck", name)
		}
		w.Now = windowOpens
		if w.edit(c.change); spec.Digest(w.spec()) == before {
			t.Errorf("%s: it is held inside the window", name)
		}
	}
}

func TestRollOutlastsItsWindow(t *testing.T) {
	w := beforeTheWindow()
	w.Now = windowOpens
	w.edit(newImage)
	w.Now = windowOpens.Add(2 * time.Hour)
	w.settle()
	w.expect(t, "delete 0-1")
}

func TestOptionThatNeedsARestartWaitsForTheWindow(t *testing.T) {
	w := beforeTheWindow()
	w.member("0-1").Report.RestartNeeded = true
	w.settle()
	w.expect(t)
	w.Now = windowOpens
	w.settle()
	w.expect(t, "delete 0-1")
}

func TestDrainDoesNotWaitForTheWindow(t *testing.T) {
	w := beforeTheWindow()
	w.edit(newImage)
	w.member("1-0").Pod.Node.Cordoned = true
	w.expect(t, "succeed 1-1")
}

func TestHeldVolumesStillGrowAndAreRetained(t *testing.T) {
	w := storedOn(volumes("slow", "2Gi"), 2)
	w.State.Accepted.MaintenanceWindow = beforeTheWindow().spec().MaintenanceWindow
	w.State.Accepted.Storage.Retain = new(false)
	w.edit(func(s *spec.Spec) { s.Storage = volumes("fast", "4Gi") })
	if got := VolumesOf(w.spec().Storage); got != VolumesOf(volumes("slow", "4Gi")) || !w.spec().RetainsVolumes() {
		t.Errorf("the storage is %+v", w.spec().Storage)
	}
}
