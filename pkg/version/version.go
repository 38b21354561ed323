// Package version tells which release a program belongs to.
package version

import "runtime/debug"

// Version is the release of this program. A release sets it with
// -ldflags "-X valkeeper.dev/valkeeper/pkg/version.Version=v1.2.3". Without that it is the module's version as
// the go command recorded it, or "dev".
var Version string

func init() {
	info, _ := debug.ReadBuildInfo()
	Version = choose(Version, info)
}

func choose(stamped string, info *debug.BuildInfo) string {
	switch {
	case stamped != "":
		return stamped
	case info != nil && info.Main.Version != "" && info.Main.Version != "(devel)":
		return info.Main.Version
	default:
		return "dev"
	}
}
