package plan

import (
	"cmp"
	"fmt"
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// warn makes one Event for each risk, and no other for as long as that risk lasts.
func (p *planner) warn() {
	var standing []string
	warn := func(reason, format string, args ...any) {
		step := Step{Action: Announce{}, Reason: reason, Warning: true, Why: fmt.Sprintf(format, args...)}
		key := spec.Digest(step.Why)
		standing = append(standing, key)
		if !slices.Contains(p.State.Warned, key) {
			step.Member.Shard = NoShard // In a shard's list, an earlier step that failed would skip it.
			p.add(step)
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
	for _, limit := range p.autoscalingLimits() {
		warn(api.EventAutoscalingLimit, "%s", limit)
	}
	for _, m := range those(p.Members(), func(m Member) bool { return m.claimDeleted() && !p.claimIsObsolete(m) }) {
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
	if m.Pod == nil || m.Pod.MemoryLimit == 0 {
		return false
	}
	belowSpec := wanted == 0 || m.Pod.MemoryLimit < wanted
	if !belowSpec || m.Pod.Stamp != s.wantedRevision(m.Shard) {
		return false
	}
	// The margin catches an instance that evicts, whose data falls to just below the new maxmemory at once.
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
		last := cmp.Or(m.Report, m.LastReport)
		if last != nil && knownFlaws[last.Version] != "" && s.State.Formed {
			return last.Version, knownFlaws[last.Version]
		}
	}
	return "", ""
}
