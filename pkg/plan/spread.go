package plan

import (
	"slices"
	"time"
)

// spreadDelay is how long an instance must have been whole before its primaries are moved for the sake of spread.
const spreadDelay = 20 * time.Second

// spreadPrimaries undoes the crowding that failovers and rolls leave. Each handover strictly lowers it, so they end.
func (p *planner) spreadPrimaries() {
	if !p.plan.State.Rebalance || !p.whole || p.electing {
		return
	}
	primaries, _ := p.primaries()
	var best Member
	least := crowding(primaries)
	for i, shard := range p.Shards {
		for _, successor := range those(p.successors(shard), func(m Member) bool { return !m.Pod.Node.Cordoned }) {
			moved := slices.Clone(primaries)
			moved[i] = successor
			if after := crowding(moved); slices.Compare(after, least) < 0 {
				best, least = successor, after
			}
		}
	}
	switch due := p.WholeSince.Add(spreadDelay); {
	case best.Name == "":
		p.plan.State.Rebalance = false
	case p.Now.Before(due):
		p.requeueAt(due)
	default:
		p.handOver(Promotion{Member: best, Cause: CauseSpread})
	}
}

// crowding counts the pairs of members that share a node, then those that share a zone.
func crowding(members []Member) []int {
	pairs := make([]int, 2)
	nodes, zones := map[string]int{}, map[string]int{}
	for _, m := range members {
		pairs[0] += nodes[m.Pod.Node.Name]
		pairs[1] += zones[m.Pod.Node.Zone]
		nodes[m.Pod.Node.Name]++
		zones[m.Pod.Node.Zone]++
	}
	return pairs
}
