package plan

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

const gibibyte = 1 << 30

// growing returns a cluster of three 1Gi shards, each with room for 756 MiB and holding the given number of MiB.
func growing(used int64, maxMemory string) world {
	w := converged(api.ArchCluster, 3, 2, inMemory)
	w.State.Accepted.Autoscaling = &api.Autoscaling{MaxMemory: new(resource.MustParse(maxMemory)), MaxShards: new(int32(6))}
	w.fill(used)
	return w
}

func (w world) fill(used int64) {
	for _, m := range w.Members() {
		gauges := &m.Report.Gauges
		gauges.UsedMemory, gauges.DataMemory, gauges.Keys = used*mebibyte, used*mebibyte, 100
	}
}

func (w world) evict(policy string) {
	w.State.Accepted.Config = api.Config{"maxmemory-policy": api.ConfigString(policy)}
}

func TestAutoscale(t *testing.T) {
	for name, c := range map[string]struct {
		used, rate int64
		maxMemory  string
		change     func(world)
		want       spec.Size
		warning    string
	}{
		"with room":                 {used: 500, maxMemory: "4Gi"},
		"memory first":              {used: 540, maxMemory: "4Gi", want: spec.Size{Memory: 2 * gibibyte}},
		"no further than the limit": {used: 540, maxMemory: "1536Mi", want: spec.Size{Memory: 1536 * mebibyte}},
		"early for fast writes":     {used: 400, rate: 20 * mebibyte, maxMemory: "4Gi", want: spec.Size{Memory: 2 * gibibyte}},
		"not for a burst":           {used: 100, rate: 50 * mebibyte, maxMemory: "4Gi"},
		"then shards":               {used: 540, maxMemory: "1Gi", want: spec.Size{Shards: 4}},
		"one step at a time":        {used: 540, maxMemory: "4Gi", change: func(w world) { w.member("2-1").Pod.Resizing = true }},
		"beside a lost node": {used: 540, maxMemory: "4Gi", want: spec.Size{Memory: 2 * gibibyte}, change: func(w world) {
			w.silence("2-1").Pod.Resizing = true
		}},
		"no shard while one has no primary": {used: 540, maxMemory: "1Gi", change: func(w world) { w.silence("2-0") }},
		"a full cache":                      {used: 756, maxMemory: "4Gi", change: func(w world) { w.evict("allkeys-lfu") }},
		"keys that may be evicted":          {used: 756, maxMemory: "4Gi", change: func(w world) { w.evict("volatile-lru") }},
		"keys that may not": {used: 756, maxMemory: "4Gi", want: spec.Size{Memory: 2 * gibibyte}, change: func(w world) {
			w.evict("volatile-lru")
			w.member("1-0").Report.Gauges.LastingKeys = 80
		}},
		"one big key": {used: 10, maxMemory: "1Gi", warning: "would not help", change: func(w world) {
			w.member("1-0").Report.Gauges.UsedMemory = 600 * mebibyte
		}},
		"at the ceiling": {used: 540, maxMemory: "1Gi", warning: "ceiling", change: func(w world) { *w.State.Accepted.Autoscaling.MaxShards = 3 }},
	} {
		w := growing(c.used, c.maxMemory)
		if c.change != nil {
			c.change(w)
		}
		growth, warnings := Autoscale(w.Snapshot, w.spec(), c.rate), strings.Join(w.autoscalingLimits(), "; ")
		if growth.Granted != c.want || strings.Contains(growth.Why, "room for 756 MiB") != (c.want != spec.Size{}) {
			t.Errorf("%s: the growth is %+v, want %+v", name, growth, c.want)
		}
		if (warnings == "") != (c.warning == "") || !strings.Contains(warnings, c.warning) {
			t.Errorf("%s: the warnings are %q", name, warnings)
		}
	}
}

func TestVolumesGrowWhileARewriteStillFits(t *testing.T) {
	for used, want := range map[int64]int64{300: 0, 400: 2 * gibibyte} {
		w := converged(api.ArchReplica, 1, 2, onVolumes)
		w.State.Accepted.Storage.Size, w.State.Accepted.Autoscaling = resource.MustParse("1Gi"), &api.Autoscaling{MaxStorage: new(resource.MustParse("9Gi"))}
		for _, m := range w.Members() {
			m.Claim.Volume.Size = gibibyte
		}
		w.fill(used)
		if got := Autoscale(w.Snapshot, w.spec(), 0).Granted.Storage; got != want {
			t.Errorf("%d MiB are granted %d", used, got)
		}
	}
}

func TestSwitchingAutoscalingOffNeverShrinksBelowTheData(t *testing.T) {
	granted := spec.Size{Memory: gibibyte, Shards: 4}
	for name, c := range map[string]struct {
		used   int64
		silent bool
		want   spec.Size
	}{"needed": {used: 200, want: granted}, "unknown": {used: 50, silent: true, want: granted}, "spare": {used: 50}} {
		w := converged(api.ArchCluster, 4, 2, inMemory)
		asked := w.spec()
		asked.Shards, asked.Resources, w.State.Granted = new(int32(3)), memory("512Mi"), granted
		w.fill(c.used)
		if c.silent {
			w.silence("3-0")
		}
		if got := Autoscale(w.Snapshot, asked, 0).Granted; got != c.want {
			t.Errorf("%s: what stays granted is %+v", name, got)
		}
	}
}

func TestGrantThatKubernetesDeniesIsTakenBack(t *testing.T) {
	for name, c := range map[string]struct {
		size              int
		forbidden, denied bool
	}{"by a quota": {2, true, true}, "for a lone member": {1, false, true}, "a replica may move": {2, false, false}} {
		w := converged(api.ArchCluster, 3, c.size, onVolumes)
		w.State.Accepted.Autoscaling = growing(0, "4Gi").spec().Autoscaling
		asked := w.spec()
		asked.Resources, w.State.Granted.Memory = memory("512Mi"), gibibyte
		w.fill(300)
		pod := w.member("1-0").Pod
		pod.CannotResize, pod.ResizeForbidden, pod.AppliedMemoryLimit = true, c.forbidden, 512*mebibyte
		growth := Autoscale(w.Snapshot, asked, 0)
		if (growth.Granted.Memory == 0) != c.denied || (growth.Denied.Memory == gibibyte) != c.denied {
			t.Errorf("%s: the growth is %+v", name, growth)
		}
	}
}

func TestShardsGrowWhileMemoryIsDenied(t *testing.T) {
	w := growing(540, "4Gi")
	w.State.Denied = state.Denial{Memory: 2 * gibibyte, At: w.Now}
	if growth := Autoscale(w.Snapshot, w.spec(), 0); growth.Granted != (spec.Size{Shards: 4}) || growth.Denied != w.State.Denied {
		t.Errorf("the growth is %+v", growth)
	}
	if w.Now = w.Now.Add(rejectionRetry); Autoscale(w.Snapshot, w.spec(), 0).Denied != (state.Denial{}) {
		t.Error("the memory is never tried again")
	}
}
