package plan

import (
	"cmp"
	"fmt"
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// warn tells of each standing risk once, for as long as it stands.
func (p *planner) warn() {
	var standing []string
	warn := func(reason, format string, args ...any) {
		step := Step{Action: Announce{}, Reason: reason, Warning: true, Why: fmt.Sprintf(format, args...)}
		key := spec.Digest(step.Why)
		if standing = append(standing, key); !slices.Contains(p.State.Warned, key) {
			step.Member.Shard = NoShard // No shard's failed step may keep it back.
			p.tell(step)
		}
	}
	if needed := p.spec().ReplicasToWrite(); needed > 0 && needed == p.spec().ShardSize()-1 {
		warn(api.EventRiskyConfig, "spec.config.min-replicas-to-write is %d, which takes every replica, so writes fail during each roll, "+
			"drain and failover: lower it, or raise replicasPerShard", needed)
	}
	if maxMemory, limit := p.spec().MaxMemory(), p.spec().MemoryLimit(); limit != 0 && maxMemory > limit {
		warn(api.EventRiskyConfig, "spec.config.maxmemory is %d MiB and the memory limit %d MiB, so a server is killed before it evicts or "+
			"refuses a write: lower maxmemory, or raise the limit", maxMemory/mebibyte, limit/mebibyte)
	}
	for _, m := range those(p.Members(), Member.doomed) {
		warn(api.EventClaimDeleted, "the claim of %s has been deleted, and its volume goes with the pod; leave the pod alone, "+
			"and it is replaced once another member has its data", m.Name)
	}
	for _, m := range those(p.Members(), p.squeezed) {
		warn(api.EventMemoryLimitLowered, "something other than spec.resources, such as a VerticalPodAutoscaler, has lowered the memory limit of %s "+
			"to %d MiB, which is too little for its data: raise it, and leave the memory of these pods to Valkeeper", m.Name, m.Pod.MemoryLimit/mebibyte)
	}
	if version, flaw := p.flawedVersion(); flaw != "" {
		warn(api.EventRiskyVersion, "Valkey %s %s: set spec.image to %s or a later patch", version, flaw, spec.DefaultImage)
	}
	p.plan.State.Warned = standing
}

// squeezed reports whether someone else has given a pod a memory limit that its shard's data does not fit in.
func (s *Snapshot) squeezed(m Member) bool {
	wanted := s.spec().MemoryLimit()
	if m.Pod == nil || m.Pod.MemoryLimit == 0 || m.Pod.Stamp != s.spec().ServerShape().Stamp() || wanted != 0 && m.Pod.MemoryLimit >= wanted {
		return false
	}
	// An instance that evicts comes down to the new maxmemory at once, and only just.
	room := spec.SafeMaxMemory(m.Pod.MemoryLimit) * 9 / 10
	return slices.ContainsFunc(s.Shards[m.Shard].Members, func(other Member) bool {
		last := cmp.Or(other.Report, other.LastReport)
		return last != nil && last.Gauges.UsedMemory > room
	})
}

// knownFlaws are those of releases that the default image replaces.
var knownFlaws = map[protocol.ServerVersion]string{
	"9.1.0": "can lose a write after a crash has torn its append-only file, and has security holes",
	"9.1.1": "can lose a write after a crash has torn its append-only file, and has security holes",
}

func (s *Snapshot) flawedVersion() (protocol.ServerVersion, string) {
	for _, m := range s.Own() {
		if last := cmp.Or(m.Report, m.LastReport); last != nil && knownFlaws[last.Version] != "" && s.State.Formed {
			return last.Version, knownFlaws[last.Version]
		}
	}
	return "", ""
}
