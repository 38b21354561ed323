package plan

import (
	"fmt"
	"slices"
	"strings"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// introduceNodes has every node meet every other that it will not reach by itself. Both ways round, that takes a second;
// left to gossip, it takes many.
func (p *planner) introduceNodes() {
	// The first primary of a new shard can set its epoch only while it knows no other node.
	anyPrimary := slices.ContainsFunc(p.nodes(), func(m Member) bool { return m.Report.Primary })
	if !p.State.Formed && (p.electing || !anyPrimary) {
		return
	}
	nodes := those(p.nodes(), func(m Member) bool {
		mayYetFoundShard := !p.State.Formed && m.Report.Copy.Term == 0 && !p.Shards[m.Shard].Led()
		return m.staying() && m.Report.Busy == "" && !mayYetFoundShard
	})
	for _, m := range nodes {
		var unreached []string
		for _, other := range nodes {
			if other.Name != m.Name && needsIntroduction(m.cluster(), other.cluster()) {
				unreached = append(unreached, other.Name)
			}
		}
		if len(unreached) > 0 {
			p.routine(m, Order{Order: protocol.Order{Meet: unreached}}, fmt.Sprintf("introducing %s to %s", m.Name, strings.Join(unreached, ", ")))
		}
	}
}

// needsIntroduction reports whether a node will not reach a peer by itself. It will if the peer reaches it, since each
// ping tells it the peer's address.
//
// A needless MEET does harm. It breaks the link that the two have, and loses a vote that is on its way. It also passes for
// a sign of life on a dial that hangs, which the server would otherwise give up.
func needsIntroduction(node, peer *protocol.ClusterView) bool {
	seen, known := node.Peer(peer.Self.ID)
	if !known || seen.Replaced {
		return true
	}
	if seen.Connected && !seen.Failing {
		return false
	}
	seenBack, _ := peer.Peer(node.Self.ID)
	return !seenBack.Heard() || seenBack.Failing
}

// staleNodes returns, by member, the nodes that it lists and that are certainly no member.
func (s *Snapshot) staleNodes() map[string][]protocol.ClusterNode {
	nodes := s.nodes()
	everyoneAnswers := len(nodes) == len(s.Members())
	known := map[string]bool{}
	for _, m := range nodes {
		known[m.cluster().Self.ID] = true
	}
	stale := map[string][]protocol.ClusterNode{}
	for _, m := range nodes {
		for _, peer := range m.cluster().Peers {
			if !known[peer.ID] && (everyoneAnswers || peer.Replaced) {
				stale[m.Name] = append(stale[m.Name], peer)
			}
		}
	}
	return stale
}

// forgetStaleNodes drops a node that is gone, but only once no one lists slots or a replica under it. Its replica can be
// elected only while the voters know it.
func (p *planner) forgetStaleNodes() {
	stale := p.staleNodes()
	if len(stale) == 0 {
		return
	}
	needed := map[string]bool{}
	for _, m := range p.nodes() {
		needed[m.cluster().Self.PrimaryID] = true
		for _, peer := range m.cluster().Peers {
			needed[peer.ID] = needed[peer.ID] || len(peer.Slots) > 0 && !p.shadowsOwners(peer)
		}
	}
	for _, m := range p.nodes() {
		var ids []string
		for _, node := range stale[m.Name] {
			if !needed[node.ID] {
				ids = append(ids, node.ID)
			}
		}
		if len(ids) > 0 {
			p.routine(m, Order{Order: protocol.Order{Forget: ids}}, fmt.Sprintf("%s forgets %d node(s) that are gone", m.Name, len(ids)))
		}
	}
}

// shadowsOwners reports whether primaries have all the slots that are listed under a node, but lose to its epoch. A primary
// that took them before it knew of that epoch never would win.
func (s *Snapshot) shadowsOwners(node protocol.ClusterNode) bool {
	listed := node.Slots
	primaries, everyShard := s.primaries()
	for _, primary := range primaries {
		if self := primary.cluster().Self; self.Epoch <= node.Epoch {
			listed = listed.Without(self.Slots)
		}
	}
	return everyShard && len(listed) == 0
}

// coverSlots gives the slots of lost shards to the primaries that have too few. It waits until every shard has a
// primary, since until then a slot that looks free may belong to a copy that is still to come.
func (p *planner) coverSlots() {
	primaries, everyShard := p.primaries()
	free := p.arch().unownedSlots(p.Snapshot)
	if !everyShard || len(free) == 0 || p.electing || p.slotsMoving() {
		return
	}
	// Reports are not taken at one instant: a slot that has just moved may be in neither end's own list.
	if slices.ContainsFunc(primaries, func(m Member) bool { return len(m.cluster().Peers) < len(primaries)-1 }) || p.successorMayHaveSlots(primaries) {
		return
	}
	hasData, givenUp := map[string]bool{}, p.slotsLostToStaleNodes(primaries)
	for _, m := range p.Members() {
		hasData[m.cluster().Self.ID] = m.Report != nil && m.Report.Copy.Live
	}
	for _, primary := range primaries {
		for _, peer := range those(primary.cluster().Peers, func(n protocol.ClusterNode) bool { return hasData[n.ID] }) {
			free = free.Without(peer.Slots.Without(givenUp[peer.ID]))
		}
	}
	lost := p.lostRetainedSlots(free)
	if len(lost) > 0 && p.AcceptDataLoss == "" {
		p.stall(api.ReasonRetainedData, fmt.Sprintf("the retained volumes lack the shard that held slots %s; bring its claims back and "+
			"create the instance again, or %s", lost, acceptAdvice(0)))
		return
	}
	if len(lost) > 0 {
		p.add(Step{Member: primaries[0], Action: Announce{}, Reason: api.EventDataLost, Warning: true,
			Why: fmt.Sprintf("going on without the keys of slots %s, as the annotation allows", lost)})
	}
	quotas := quotas(ownership(primaries), p.spec().ShardCount())
	for i, primary := range primaries {
		if claim := free.Head(quotas[i] - primary.cluster().Self.Slots.Count()); len(claim) > 0 {
			free = free.Without(claim)
			p.disrupt(Step{
				Member: primary, Action: Order{Order: protocol.Order{Claim: claim}}, Reason: reasonResharding,
				Why: fmt.Sprintf("giving slots %s, which have no owner, to shard %d", claim, i),
			})
		}
	}
}

// slotsLostToStaleNodes returns, by node ID, the slots of a primary that has lost all to a predecessor which is gone. Peers that
// have missed that node's claim go on listing them under the primary.
func (s *Snapshot) slotsLostToStaleNodes(primaries []Member) map[string]slots.Set {
	stale, lost := s.staleNodes(), map[string]slots.Set{}
	for _, primary := range primaries {
		// The node may have imported them from this one, and its replica then has their keys.
		if len(primary.cluster().Self.Slots) > 0 || primary.Shard >= s.spec().ShardCount() {
			continue
		}
		id := primary.cluster().Self.ID
		for _, node := range stale[primary.Name] {
			lost[id] = lost[id].Union(node.Slots)
		}
	}
	return lost
}

// successorMayHaveSlots reports whether a primary without slots may just have lost them to a member that does not answer.
func (s *Snapshot) successorMayHaveSlots(primaries []Member) bool {
	for i, primary := range primaries {
		if len(primary.cluster().Self.Slots) == 0 && slices.ContainsFunc(s.copies(s.Shards[i]), election.Member.MayServe) {
			return true
		}
	}
	return false
}

// lostRetainedSlots returns the free slots that had an owner in the cluster which a new instance takes over.
func (s *Snapshot) lostRetainedSlots(free slots.Set) slots.Set {
	if s.State.Formed || s.State.Restore != nil || !s.inheritsVolumes() {
		return nil
	}
	ownerless := free
	for _, nodes := range s.staleNodes() {
		for _, stale := range nodes {
			ownerless = ownerless.Without(stale.Slots)
		}
	}
	return free.Without(ownerless)
}

// openSlots returns the slots that a key-by-key move has marked on some primary.
func (s *Snapshot) openSlots() []int {
	var open []int
	primaries, _ := s.primaries()
	for _, primary := range primaries {
		for slot := range primary.cluster().Importing {
			open = append(open, slot)
		}
		for slot := range primary.cluster().Migrating {
			open = append(open, slot)
		}
	}
	slices.Sort(open)
	return slices.Compact(open)
}

// slotsMoving reports whether a move runs, or this plan starts one.
func (p *planner) slotsMoving() bool { return p.exporting || p.moveRunning() }

func (s *Snapshot) moveRunning() bool {
	return slices.ContainsFunc(s.Members(), func(m Member) bool { return m.cluster().Move.Running })
}

// finishOpenSlots completes a key-by-key move that was cut short. Keys may be on both sides, so it always goes forward.
func (p *planner) finishOpenSlots() {
	primaries, everyShard := p.primaries()
	open := p.openSlots()
	if !everyShard || len(open) == 0 || p.slotsMoving() {
		return
	}
	slot := open[0]
	ownerAt := slices.IndexFunc(primaries, func(m Member) bool { return m.cluster().Self.Slots.Contains(slot) })
	if ownerAt < 0 {
		return
	}
	owner := primaries[ownerAt]
	for _, target := range primaries {
		var between slots.Set
		for _, slot := range those(open, owner.cluster().Self.Slots.Contains) {
			_, importing := target.cluster().Importing[slot]
			migrating := owner.cluster().Migrating[slot] == target.cluster().Self.ID
			if importing || migrating {
				between = between.Union(slots.One(slot))
			}
		}
		if target.Name != owner.Name && between.Contains(slot) {
			p.export(owner, protocol.Export{Slots: between, To: target.Name, KeyByKey: true}, fmt.Sprintf("finishing the move of slot(s) %s", between))
			return
		}
	}
	for _, primary := range primaries {
		p.routine(primary, Order{Order: protocol.Order{CloseSlots: []int{slot}}}, fmt.Sprintf("closing slot %d, which is moving nowhere", slot))
	}
}
