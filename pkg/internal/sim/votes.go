package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// This file models a cluster's elections, and the CLUSTER commands.

const (
	manualFailoverLimit = 5 * time.Second
	banLength           = time.Minute
)

// candidacy is a replica's attempt to be elected.
type candidacy struct {
	// at is when it asks for votes, and asked is true once it has.
	at    instant
	asked bool
	// manualUntil is the end of a CLUSTER FAILOVER. That may begin once the replica has reached manualOffset.
	manualUntil  instant
	manualOffset int64
}

func (n *clusterNode) runForElection() {
	w, primary := n.srv.w, n.find(n.self.primaryID)
	manual := w.now < n.vote.manualUntil && n.srv.head.offset >= n.vote.manualOffset
	if primary == nil || len(primary.slots) == 0 || !manual && !n.mayStandFor(primary) {
		return
	}
	if retry := 2 * max(2*n.timeout(), 2*time.Second); w.since(n.vote.at) > retry {
		n.vote.at, n.vote.asked = w.now, false
		if !manual {
			n.vote.at += w.between(0, 500*time.Millisecond) + time.Duration(n.rank())*time.Second
		}
	}
	if n.vote.asked || w.now < n.vote.at {
		return
	}
	n.vote.asked = true
	n.currentEpoch++
	votes := 0
	for _, p := range n.peers {
		if voter := n.dial(p.member); voter != nil && voter.self.id == p.id && voter.grantsVote(n, primary, manual) {
			votes++
		}
	}
	if votes >= n.quorum() {
		n.takeOver(primary, n.currentEpoch)
	}
}

func (n *clusterNode) mayStandFor(primary *peer) bool {
	const validityFactor = 10
	isRecent := n.srv.w.since(n.srv.linkedAt) < pingInterval+(validityFactor+1)*n.timeout()
	return primary.failed && !n.srv.gates.NoElection && (isRecent || n.srv.gates.AnyLinkAge)
}

// rank counts the other replicas that are known to be further ahead.
func (n *clusterNode) rank() (ahead int) {
	for _, p := range n.peers {
		if p.primaryID == n.self.primaryID && p.offset > n.srv.head.offset {
			ahead++
		}
	}
	return ahead
}

func (n *clusterNode) grantsVote(candidate *clusterNode, claim *peer, manual bool) bool {
	n.hear(candidate)
	asker := n.find(candidate.self.id)
	if asker == nil || !n.self.votes() || candidate.currentEpoch < n.currentEpoch || n.lastVoteEpoch == n.currentEpoch {
		return false
	}
	primary := n.find(asker.primaryID)
	hasNewerOwner := slices.ContainsFunc(n.all(), func(p *peer) bool { return p.epoch > claim.epoch && overlap(p.slots, claim.slots) })
	if primary == nil || !primary.failed && !manual || hasNewerOwner {
		return false
	}
	n.lastVoteEpoch = n.currentEpoch
	return true
}

func (n *clusterNode) takeOver(primary *peer, epoch int64) {
	n.self.primaryID, n.self.epoch, n.self.slots, primary.slots = "", epoch, primary.slots, nil
	n.vote = candidacy{at: never}
	n.srv.lead()
	n.srv.wasElected = true
	n.updateState()
	n.broadcast()
}

func (n *clusterNode) Failover(ctx context.Context, mode valkey.FailoverMode) error {
	primary := n.find(n.self.primaryID)
	if primary == nil || n.srv.loading {
		return errors.New("it is no replica")
	}
	if mode == valkey.Alone {
		_ = n.BumpEpoch(ctx)
		n.takeOver(primary, n.self.epoch)
		n.srv.w.oracle.tookOver(n.srv)
		return nil
	}
	n.vote = candidacy{at: never, manualUntil: n.srv.w.now + manualFailoverLimit}
	if mode == valkey.WithPrimary {
		other := n.dial(primary.member)
		if other == nil || other.self.id != primary.id || primary.failed {
			n.vote.manualUntil = 0
			return errors.New("the primary is down or failed")
		}
		_ = other.srv.PauseWrites(ctx, manualFailoverLimit)
		n.vote.manualOffset = other.srv.head.offset
	}
	return nil
}

func (n *clusterNode) MeetAt(_ context.Context, at protocol.Endpoint) error {
	member := at.Host
	if other := n.dial(member); other != nil {
		n.add(other.self.id, member)
		other.add(n.self.id, n.self.member)
		if p := n.find(other.self.id); p != nil {
			p.replaced = false
			n.ping(p)
		}
	}
	return nil
}

// Forget reaches every node that is in touch.
func (n *clusterNode) Forget(_ context.Context, id string) error {
	if id == n.self.id || id == n.self.primaryID {
		return errors.New("it cannot forget itself or its primary")
	}
	nodes := []*clusterNode{n}
	for _, p := range n.peers {
		if other := n.dial(p.member); other != nil && other.self.id != id && other.self.primaryID != id {
			nodes = append(nodes, other)
		}
	}
	for _, node := range nodes {
		node.peers = slices.DeleteFunc(slices.Clone(node.peers), func(p *peer) bool { return p.id == id })
		node.banned[id] = n.srv.w.now + banLength
	}
	return nil
}

func (n *clusterNode) Replicate(_ context.Context, id string) error {
	primary := n.find(id)
	switch {
	case primary == nil || primary == n.self || primary.primaryID != "" || n.srv.loading:
		return errors.New("it can only replicate a primary")
	case n.srv.primary && (len(n.self.slots) > 0 || n.srv.data.count() > 0):
		return errors.New("the node must be empty and without assigned slots")
	}
	n.becomeReplicaOf(primary)
	n.broadcast()
	return nil
}

func (n *clusterNode) SetEpoch(_ context.Context, epoch int) error {
	if len(n.peers) > 0 || n.self.epoch != 0 {
		return errors.New("the node knows others")
	}
	n.self.epoch, n.currentEpoch = int64(epoch), max(n.currentEpoch, int64(epoch))
	return nil
}

func (n *clusterNode) BumpEpoch(context.Context) error {
	highest := n.currentEpoch
	for _, p := range n.peers {
		highest = max(highest, p.epoch)
	}
	if n.self.epoch == 0 || n.self.epoch != highest {
		n.currentEpoch++
		n.self.epoch = n.currentEpoch
	}
	return nil
}

func (n *clusterNode) AddSlots(_ context.Context, set slots.Set) error {
	if slices.ContainsFunc(n.all(), func(p *peer) bool { return overlap(p.slots, set) }) {
		return errors.New("a slot is already busy")
	}
	n.self.slots = n.self.slots.Union(set)
	return nil
}

func (n *clusterNode) UnassignSlots(_ context.Context, set slots.Set) error {
	for _, p := range n.all() {
		p.slots = p.slots.Without(set)
	}
	return nil
}

// errNotModelled is for the commands of key-by-key moves and of restores.
var errNotModelled = errors.New("the model does not have the command")

func (n *clusterNode) CloseSlot(context.Context, int) error       { return errNotModelled }
func (n *clusterNode) DropSlots(context.Context, slots.Set) error { return errNotModelled }

// export ends an atomic move: the target takes the keys and a new epoch, and the source drops its own.
func (n *clusterNode) export(set slots.Set, targetID string) error {
	var target *clusterNode
	if p := n.find(targetID); p != nil {
		target = n.dial(p.member)
	}
	isIntact := n.srv.responsive() && n.srv.primary && len(set.Without(n.self.slots)) == 0
	if !isIntact || target == nil || target.self.id != targetID || !target.srv.primary || !target.srv.gates.Open || target.srv.exitBy != 0 {
		return errors.New("the move broke off")
	}
	for key, v := range n.srv.data {
		if set.Contains(slotOf(key)) {
			n.srv.w.oracle.judgeSuccessor(n.srv)
			target.srv.propagate(command{key: key, replaces: true, moved: v})
			n.srv.w.oracle.moved(key, target.srv)
		}
	}
	_ = target.UnassignSlots(context.Background(), set)
	target.self.slots = target.self.slots.Union(set)
	target.currentEpoch = max(target.currentEpoch, n.currentEpoch)
	_ = target.BumpEpoch(context.Background())
	n.hear(target)
	target.broadcast()
	n.srv.w.oracle.judgeMove(target.srv)
	n.srv.w.reach(stepMoved, target.srv.pod)
	return nil
}
