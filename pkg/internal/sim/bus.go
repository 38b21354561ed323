package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// writableDelay is how long after its start a primary serves nothing.
const writableDelay = 2 * time.Second

// clusterConf is nodes.conf. A node writes it at every change, so the file and the node share it.
type clusterConf struct {
	self                        *peer
	peers                       []*peer
	currentEpoch, lastVoteEpoch int64
}

// peer is what one node knows of another, or of itself.
type peer struct {
	id, member, shardID string
	primaryID           string
	slots               slots.Set
	epoch, offset       int64

	heardAt, pingedAt instant
	// connected is true if this node's last ping was answered, and replaced if another node answered it.
	connected, replaced bool
	// suspected is PFAIL, and failed FAIL.
	suspected, failed bool
	failedAt          instant
	// accusers holds when each voter last said that it does not hear the node.
	accusers map[string]instant
}

func (p *peer) votes() bool { return p.primaryID == "" && len(p.slots) > 0 }

// clusterNode models a server's part in the cluster bus. An exchange between two nodes takes no time.
type clusterNode struct {
	*clusterConf
	// disowned are the slots whose owner has ceased to claim them. Anyone may take them, whatever the epochs.
	disowned              slots.Set
	srv                   *server
	ok                    bool
	startedAt, minorityAt instant
	banned                map[string]instant
	vote                  candidacy
}

func loadClusterNode(s *server) *clusterNode {
	if s.disk.nodes == nil {
		id := s.w.newID()
		s.disk.nodes = &clusterConf{self: &peer{id: id, shardID: id}}
	}
	n := &clusterNode{clusterConf: s.disk.nodes, srv: s, startedAt: s.w.now, minorityAt: never, banned: map[string]instant{}}
	n.vote.at = never
	n.self.member = s.pod.name
	for _, p := range n.peers {
		p.heardAt, p.pingedAt, p.connected, p.suspected, p.accusers = s.w.now, never, false, false, nil
	}
	s.primary = n.self.primaryID == ""
	if upstream := n.find(n.self.primaryID); upstream != nil {
		s.upstream = endpointOf(upstream.member)
	}
	return n
}

// claimLoadedKeys is what a primary does with keys whose slots are not its own: it takes free slots, and drops the other keys.
func (n *clusterNode) claimLoadedKeys() {
	for key, v := range n.srv.data {
		if v != nil && n.srv.primary && n.owner(slotOf(key)) == nil {
			n.self.slots = n.self.slots.Union(slots.One(slotOf(key)))
		}
	}
	n.dropForeignKeys()
}

func (n *clusterNode) dropForeignKeys() {
	for key, v := range n.srv.data {
		if v != nil && n.srv.primary && !n.self.slots.Contains(slotOf(key)) {
			if owner := n.owner(slotOf(key)); owner != nil {
				n.srv.w.oracle.judgeSuccessor(n.srv.w.serverOf(owner.member))
			}
			n.srv.propagate(command{key: key, replaces: true})
			n.srv.w.oracle.copiesGone(byProduct, n.srv.pod)
		}
	}
}

func (n *clusterNode) find(id string) *peer {
	if id == n.self.id {
		return n.self
	}
	for _, p := range n.peers {
		if p.id == id {
			return p
		}
	}
	return nil
}

func (n *clusterNode) all() []*peer { return append(slices.Clip(n.peers), n.self) }

func (n *clusterNode) owner(slot int) *peer {
	for _, p := range n.all() {
		if p.slots.Contains(slot) {
			return p
		}
	}
	return nil
}

func (n *clusterNode) serves(slot int) bool { return n.ok && n.self.slots.Contains(slot) }

func (n *clusterNode) timeout() time.Duration { return n.srv.gates.NodeTimeout }

// dial returns the node that answers at a peer's address, which may be another.
func (n *clusterNode) dial(member string) *clusterNode {
	if s := n.srv.w.serverAt(member, n.srv.host()); s != nil && s != n.srv && s.tls == n.srv.tls {
		return s.clusterNode
	}
	return nil
}

func (n *clusterNode) cron() {
	w := n.srv.w
	for _, p := range n.peers {
		if !p.replaced && (!p.connected || w.since(p.pingedAt) > n.timeout()/3) {
			n.ping(p)
		}
		wasSuspected := p.suspected
		p.suspected = w.since(p.heardAt) > n.timeout()
		if p.suspected && !p.failed {
			n.failIfAgreed(p)
		}
		if p.suspected && !wasSuspected && n.self.votes() {
			n.broadcast()
		}
	}
	n.runForElection()
	n.updateState()
}

func (n *clusterNode) broadcast() {
	for _, p := range n.peers {
		if !p.replaced {
			n.ping(p)
		}
	}
}

func (n *clusterNode) ping(p *peer) {
	other := n.dial(p.member)
	p.pingedAt, p.connected = n.srv.w.now, other != nil && other.self.id == p.id
	if other != nil && !p.connected {
		p.replaced = true
		n.markFailed(p)
	}
	if !p.connected {
		return
	}
	other.hear(n)
	n.hear(other)
	if p.failed && (!p.votes() || n.srv.w.since(p.failedAt) > 2*n.timeout()) {
		p.failed = false
	}
}

func (n *clusterNode) markFailed(p *peer) {
	if p != nil && p != n.self && !p.failed {
		p.failed, p.failedAt = true, n.srv.w.now
	}
}

func (n *clusterNode) quorum() int {
	voters := 0
	if n.self.votes() {
		voters++
	}
	for _, p := range n.peers {
		if p.votes() {
			voters++
		}
	}
	return voters/2 + 1
}

func (n *clusterNode) failIfAgreed(p *peer) {
	accusers := 0
	if n.self.votes() {
		accusers++
	}
	for _, at := range p.accusers {
		if n.srv.w.since(at) < 2*n.timeout() {
			accusers++
		}
	}
	if accusers < n.quorum() {
		return
	}
	n.markFailed(p)
	for _, other := range n.peers {
		if node := n.dial(other.member); node != nil && node.find(n.self.id) != nil {
			node.markFailed(node.find(p.id))
		}
	}
}

func (n *clusterNode) add(id, member string) {
	now := n.srv.w.now
	if until, banned := n.banned[id]; n.find(id) == nil && (!banned || now > until) {
		n.peers = append(slices.Clip(n.peers), &peer{id: id, member: member, shardID: id, heardAt: now, pingedAt: never})
	}
}

// hear processes a ping or a pong.
func (n *clusterNode) hear(from *clusterNode) {
	sender := n.find(from.self.id)
	if sender == nil {
		return
	}
	sender.heardAt, sender.suspected, sender.offset, sender.shardID = n.srv.w.now, false, from.srv.head.offset, from.self.shardID
	sender.replaced = false
	if n.self.primaryID == sender.id {
		n.self.shardID = sender.shardID
	}
	n.currentEpoch = max(n.currentEpoch, from.currentEpoch)
	if from.self.primaryID == "" {
		n.hearPrimary(sender, from)
	} else {
		n.hearReplica(sender, from)
	}
	for _, theirs := range from.peers {
		ours := n.find(theirs.id)
		switch {
		case ours == nil && !theirs.replaced && theirs.connected:
			n.add(theirs.id, theirs.member)
		case ours == nil || ours == n.self || !sender.votes():
		case theirs.suspected || theirs.failed:
			if ours.accusers == nil {
				ours.accusers = map[string]instant{}
			}
			ours.accusers[sender.id] = n.srv.w.now
		case len(ours.accusers) > 0:
			delete(ours.accusers, sender.id)
		}
	}
}

func (n *clusterNode) hearPrimary(sender *peer, from *clusterNode) {
	sender.primaryID, sender.epoch = "", max(sender.epoch, from.self.epoch)
	if !slices.Equal(sender.slots, from.self.slots) {
		n.disowned = n.disowned.Union(sender.slots.Without(from.self.slots))
		n.acceptClaim(sender, from.self.slots)
		// A node that claims slots which have moved on is told who has them now.
		for _, owner := range n.all() {
			theirs := from.find(owner.id)
			if theirs != nil && theirs != from.self && owner.epoch > max(sender.epoch, theirs.epoch) && overlap(owner.slots, from.self.slots) {
				theirs.primaryID, theirs.epoch = "", owner.epoch
				from.acceptClaim(theirs, owner.slots)
			}
		}
	}
	if n.self.primaryID == "" && sender.epoch == n.self.epoch && n.self.id < sender.id {
		n.currentEpoch++
		n.self.epoch = n.currentEpoch
	}
}

func (n *clusterNode) hearReplica(sender *peer, from *clusterNode) {
	primary := n.find(from.self.primaryID)
	if primary == nil {
		return
	}
	if theirs := from.find(primary.id); len(sender.slots) > 0 && primary != n.self && primary.shardID == sender.shardID && theirs.epoch >= sender.epoch {
		primary.primaryID, primary.epoch = "", max(primary.epoch, theirs.epoch)
		primary.slots = primary.slots.Union(sender.slots)
	}
	sender.primaryID, sender.slots = primary.id, nil
	if n.self.primaryID == sender.id && primary != n.self {
		n.becomeReplicaOf(primary)
	}
}

func overlap(a, b slots.Set) bool { return a.Without(b).Count() != a.Count() }

// acceptClaim gives a primary each slot whose owner has a lower epoch.
func (n *clusterNode) acceptClaim(claimant *peer, claimed slots.Set) {
	ours := n.self
	if upstream := n.find(n.self.primaryID); upstream != nil {
		ours = upstream
	}
	before := ours.slots.Count()
	n.disowned = n.disowned.Without(n.self.slots)
	for _, p := range n.all() {
		if p != claimant && p.epoch >= claimant.epoch {
			claimed = claimed.Without(p.slots.Without(n.disowned))
		}
	}
	for _, p := range n.all() {
		if p != claimant && len(p.slots) > 0 {
			p.slots = p.slots.Without(claimed)
		}
	}
	claimant.slots, n.disowned = claimant.slots.Union(claimed), n.disowned.Without(claimed)
	switch {
	case ours == claimant || ours.slots.Count() == before:
	case len(ours.slots) == 0 && claimant.shardID == n.self.shardID:
		n.becomeReplicaOf(claimant)
	default:
		n.dropForeignKeys()
	}
}

func (n *clusterNode) becomeReplicaOf(primary *peer) {
	n.self.primaryID, n.self.shardID, n.self.slots, n.vote.manualUntil = primary.id, primary.shardID, nil, 0
	n.srv.pausedUntil = min(n.srv.pausedUntil, n.srv.w.now)
	n.srv.follow(endpointOf(primary.member))
}

func (n *clusterNode) updateState() {
	w := n.srv.w
	reachable := 0
	if n.self.votes() {
		reachable++
	}
	for _, p := range n.peers {
		if p.votes() && !p.suspected && !p.failed {
			reachable++
		}
	}
	rejoinDelay := min(max(n.timeout(), 500*time.Millisecond), 5*time.Second)
	switch {
	case n.srv.primary && !n.ok && w.since(n.startedAt) < writableDelay:
	case reachable < n.quorum():
		n.ok, n.minorityAt = false, w.now
	case !n.srv.primary || w.since(n.minorityAt) >= rejoinDelay:
		n.ok = true
	}
}

// view is CLUSTER NODES and CLUSTER INFO.
func (n *clusterNode) view() *protocol.ClusterView {
	describe := func(p *peer) protocol.ClusterNode {
		node := protocol.ClusterNode{
			ID: p.id, PrimaryID: p.primaryID, Slots: p.slots, Epoch: p.epoch, Client: endpointOf(p.member),
			Connected: p.connected || p == n.self, Failing: p.suspected || p.failed, Replaced: p.replaced,
		}
		if p.primaryID != "" {
			if primary := n.find(p.primaryID); primary != nil {
				node.Epoch = primary.epoch
			}
		}
		return node
	}
	view := &protocol.ClusterView{OK: n.ok, Self: describe(n.self), Peers: make([]protocol.ClusterNode, len(n.peers))}
	for i, p := range n.peers {
		view.Peers[i] = describe(p)
	}
	return view
}

// describeNodes is CLUSTER NODES in one line: each node with its epoch, and its slots or its primary.
func (n *clusterNode) describeNodes() string {
	var nodes []string
	for _, p := range n.all() {
		has := strconv.Itoa(p.slots.Count())
		if primary := n.find(p.primaryID); primary != nil {
			has = "<" + primary.member
		}
		nodes = append(nodes, fmt.Sprintf("%s@%d:%s", p.member, p.epoch, has))
	}
	return strings.Join(nodes, " ")
}
