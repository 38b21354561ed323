// Package spec reads a ValkeySpec: its defaults, what it means for the server, and what is wrong with it. It is pure.
package spec

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// DefaultImage is the newest patch of the newest release that the e2e tests run.
const DefaultImage = "docker.io/valkey/valkey:9.1.2"

// DefaultExporterImage is the release of redis_exporter that the e2e tests run.
const DefaultExporterImage = "docker.io/oliver006/redis_exporter:v1.99.0"

// Spec is a ValkeySpec whose methods fill in the defaults.
type Spec struct {
	api.ValkeySpec
	// SentinelsOnly is true for a ValkeySentinel: a failover instance with no shards.
	SentinelsOnly bool `json:"sentinelsOnly,omitempty"`
	// ImageModules is true if the modules of the image are the default. It is pinned at creation, since old agents do not load
	// them, and a replica without a module cannot follow a primary that has it.
	ImageModules bool `json:"imageModules,omitempty"`
}

// OfSentinel returns the spec of shared Sentinels.
func OfSentinel(s api.ValkeySentinelSpec) Spec {
	return Spec{SentinelsOnly: true, ValkeySpec: api.ValkeySpec{
		Arch: api.ArchFailover, Image: s.Image, Access: s.Access, TLS: s.TLS,
		Sentinel: &api.Sentinel{Replicas: s.Replicas, Resources: s.Resources, PodTemplate: s.PodTemplate},
	}}
}

// IsCluster reports whether the instance is sharded.
func (s Spec) IsCluster() bool { return s.Arch == api.ArchCluster }

// Authority returns who chooses the primary.
func (s Spec) Authority() protocol.Authority {
	switch s.Arch {
	case api.ArchCluster:
		return protocol.ByCluster
	case api.ArchFailover:
		return protocol.BySentinel
	default:
		return protocol.ByOperator
	}
}

// ShardCount returns the number of shards.
func (s Spec) ShardCount() int {
	if s.SentinelsOnly {
		return 0
	}
	if !s.IsCluster() {
		return 1
	}
	return int(ptr.Deref(cmp.Or(s.Scale, s.Shards), 3))
}

// ShardSize returns the number of members in each shard.
func (s Spec) ShardSize() int {
	if s.Scale != nil && !s.IsCluster() {
		return 1 + int(*s.Scale)
	}
	return 1 + int(ptr.Deref(s.ReplicasPerShard, 1))
}

// WithoutScale returns the spec with scale in the place of the field that it overrides.
func (s Spec) WithoutScale() Spec {
	switch {
	case s.Scale == nil:
	case s.IsCluster():
		s.Shards = s.Scale
	default:
		s.ReplicasPerShard = s.Scale
	}
	s.Scale = nil
	return s
}

// MemberCount returns the number of data members, or of shared Sentinels.
func (s Spec) MemberCount() int {
	if s.SentinelsOnly {
		return s.SentinelCount()
	}
	return s.ShardCount() * s.ShardSize()
}

// Timeout returns how long a primary may be unreachable before it counts as dead.
func (s Spec) Timeout() time.Duration {
	if s.FailureTimeout == nil {
		return 3 * time.Second
	}
	return s.FailureTimeout.Duration
}

// ShutdownTime returns how long a member with so much data may need to hand over, save and stop.
func ShutdownTime(data int64) time.Duration {
	// The rate is about that of small keys on a fifth of a core.
	const handover, savedPerSecond = 30 * time.Second, 16 << 20
	return handover + time.Duration(data/savedPerSecond)*time.Second
}

// Persistent reports whether members have volumes.
func (s Spec) Persistent() bool { return s.Storage != nil }

// RetainsVolumes reports whether volumes outlive the instance.
func (s Spec) RetainsVolumes() bool { return s.Storage == nil || ptr.Deref(s.Storage.Retain, true) }

// HasBudgets reports whether the instance has PodDisruptionBudgets.
func (s Spec) HasBudgets() bool {
	return s.DisruptionBudget == nil || ptr.Deref(s.DisruptionBudget.Enabled, true)
}

// HasExporter reports whether members have the sidecar for metrics.
func (s Spec) HasExporter() bool { return s.Metrics != nil && s.Metrics.Enabled }

// Reach returns the access settings, which may be all defaults.
func (s Spec) Reach() api.Access { return ptr.Deref(s.Access, api.Access{}) }

// Sentinels returns the Sentinels' settings, which may be all defaults.
func (s Spec) Sentinels() api.Sentinel { return ptr.Deref(s.Sentinel, api.Sentinel{}) }

// External reports whether clients outside the Kubernetes cluster are served.
func (s Spec) External() bool {
	return s.Reach().ServiceType == corev1.ServiceTypeNodePort || s.Reach().ServiceType == corev1.ServiceTypeLoadBalancer
}

// SharedSentinels returns the name of the ValkeySentinel that the instance uses, or "".
func (s Spec) SharedSentinels() string {
	if s.Arch != api.ArchFailover {
		return ""
	}
	return s.Sentinels().SharedName
}

// Group returns the name by which Sentinels know the instance.
func (s Spec) Group(namespace, instance string) string {
	return cmp.Or(s.Sentinels().GroupName, names.Group(namespace, instance))
}

// SentinelCount returns the number of Sentinels that the instance runs.
func (s Spec) SentinelCount() int {
	if s.Arch != api.ArchFailover || s.SharedSentinels() != "" {
		return 0
	}
	return int(ptr.Deref(s.Sentinels().Replicas, 3))
}

// Quorum returns how many of the given number of Sentinels must find the primary down.
func (s Spec) Quorum(sentinels int) int {
	return min(cmp.Or(int(ptr.Deref(s.Sentinels().Quorum, 0)), sentinels/2+1), sentinels)
}

// MemoryLimit returns the server container's limit in bytes, or 0.
func (s Spec) MemoryLimit() int64 { return s.Resources.Limits.Memory().Value() }

// SafeMaxMemory returns the maxmemory for a memory limit: what is left after the agent, less a quarter for replication
// buffers and the pages that a fork copies. No limit gives no maxmemory.
func SafeMaxMemory(limit int64) int64 {
	const agentAndBase = 16 << 20
	return max((limit-agentAndBase)/4*3, limit/4)
}

// Digest returns a short hash of any value that encodes as JSON.
func Digest[T any](value T) string {
	encoded, err := json.Marshal(value)
	if err != nil {
		encoded = []byte(err.Error()) // Only malformed raw JSON fails, and the API server stores none.
	}
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:8])
}

// withoutResizable returns the resources that only a new pod can change.
func withoutResizable(resources corev1.ResourceRequirements) corev1.ResourceRequirements {
	rest := *resources.DeepCopy()
	for _, list := range []corev1.ResourceList{rest.Limits, rest.Requests} {
		delete(list, corev1.ResourceCPU)
		delete(list, corev1.ResourceMemory)
	}
	return rest
}
