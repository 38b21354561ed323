package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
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
	p.plan.State.Warned = standing
}

// passOnNotices makes an Event of each thing that an agent has to tell.
func (p *planner) passOnNotices() {
	members, noticed := p.Members(), map[string]int64{}
	for _, m := range members {
		last := p.State.Noticed[m.Name]
		if noticed[m.Name] = last; m.Report == nil {
			continue
		}
		for _, notice := range m.Report.Notices {
			if notice.At <= last {
				continue
			}
			noticed[m.Name] = notice.At
			step := Step{Member: Member{Shard: NoShard}, Action: Announce{}, Warning: true, Reason: api.EventDriftReverted}
			step.Why = fmt.Sprintf("%s put back %s, which had been changed by hand; spec.config makes a change last", m.Name, strings.Join(notice.Reverted, ", "))
			if notice.OverwrittenBy != "" {
				step.Reason = api.EventDataLost
				step.Why = fmt.Sprintf("%s has given up writes that it acknowledged and that never reached %s, now the primary", m.Name, notice.OverwrittenBy)
			}
			p.tell(step)
		}
	}
	maps.DeleteFunc(noticed, func(_ string, at int64) bool { return at == 0 })
	if p.plan.State.Noticed = nil; len(noticed) > 0 {
		p.plan.State.Noticed = noticed
	}
}
