//go:build linux

package native

import (
	"os"
	"slices"
	"testing"
)

func TestAReusedProcessIDIsNotTheRecordedProcess(t *testing.T) {
	self, err := identify(os.Getpid())
	if err != nil || !self.alive() {
		t.Fatalf("this process is not alive: %v", err)
	}
	earlier, beforeReboot := self, self
	earlier.StartTime, beforeReboot.BootID = "-1", "another"
	for _, stale := range []process{earlier, beforeReboot, {}} {
		if stale.alive() {
			t.Errorf("%+v counts as alive", stale)
		}
	}
}

func TestHierarchiesOfAHybridHost(t *testing.T) {
	got := parseHierarchies("3:name=systemd:/\n2:memory:/a:b\n1:cpu,cpuacct:/\n0::/\n")
	if want := []hierarchy{{"memory", "/a:b"}, {"cpu,cpuacct", "/"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
