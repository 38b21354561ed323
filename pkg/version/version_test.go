package version

import (
	"runtime/debug"
	"testing"
)

func TestTheStampWinsOverTheModuleVersion(t *testing.T) {
	module := func(version string) *debug.BuildInfo {
		return &debug.BuildInfo{Main: debug.Module{Version: version}}
	}
	for _, test := range []struct {
		name, stamped string
		info          *debug.BuildInfo
		want          string
	}{
		{"a release", "v1.2.3", module("v0.1.0"), "v1.2.3"},
		{"go install", "", module("v0.1.0"), "v0.1.0"},
		{"a tree without history", "", module("(devel)"), "dev"},
		{"an empty module version", "", module(""), "dev"},
		{"no build information", "", nil, "dev"},
	} {
		if got := choose(test.stamped, test.info); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
