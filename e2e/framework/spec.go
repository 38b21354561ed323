package framework

import (
	"fmt"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Fragments of a spec.
const (
	OnePod      = "replicasPerShard: 0"
	MemoryOnly  = ""
	WithStorage = "storage: {size: 1Gi}"
	// AbsentImage is on a closed port of the node itself, so that the pull fails at once and reaches no registry.
	AbsentImage = `image: "127.0.0.1:1/valkey:9.1.0"`
	Nowhere     = "podTemplate: {spec: {nodeSelector: {e2e.valkeeper.dev/no-such-node: 'true'}}}"
)

// Versions and defaults that the tests depend on.
const (
	OldestVersion = "8.0.1"
	NewestVersion = "9.1.0"
	// DefaultRelease begins the version of the default image, for which the native cluster has an earlier patch.
	DefaultRelease = "9.1."

	// FailureTimeout is the default of spec.failureTimeout.
	FailureTimeout = 3 * time.Second
)

// Architectures lists every architecture.
var Architectures = []v1alpha1.Arch{v1alpha1.ArchReplica, v1alpha1.ArchFailover, v1alpha1.ArchCluster}

// Persistence names the two ways to keep data.
var Persistence = []struct{ Name, Spec string }{{"memory", MemoryOnly}, {"storage", WithStorage}}

// ArchSpec is the spec fragment that sets the architecture.
func ArchSpec(arch v1alpha1.Arch) string { return "arch: " + string(arch) }

// Image names the stock image of a Valkey version.
func Image(version string) string { return "docker.io/valkey/valkey:" + version }

// VersionSpec is the spec fragment that sets the Valkey version.
func VersionSpec(version string) string { return "image: " + Image(version) }

// MemorySpec is the spec fragment that sets the memory limit.
func MemorySpec(limit string) string {
	return fmt.Sprintf("resources: {requests: {memory: 64Mi}, limits: {memory: %s}}", limit)
}

// RestartSpec is the spec fragment that requests a rolling restart.
func RestartSpec() string { return fmt.Sprintf("restartedAt: %q", time.Now().Format(time.RFC3339Nano)) }

// ForEachArch runs the test for each architecture, in parallel.
func ForEachArch(t *testing.T, test func(t *testing.T, arch v1alpha1.Arch)) {
	t.Helper()
	for _, arch := range Architectures {
		t.Run(string(arch), func(t *testing.T) {
			t.Parallel()
			test(t, arch)
		})
	}
}
