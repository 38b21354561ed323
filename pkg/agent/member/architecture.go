package member

import (
	"context"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// architecture is how a primary is named, followed and replaced under each authority.
type architecture interface {
	// named asks the authority who the primary is.
	named(ctx context.Context) authorityWord
	// ask has the authority promote this replica in place of a primary whose server has stopped.
	ask(ctx context.Context, predecessor string) error
	// lead makes the server a primary without asking anyone.
	lead(ctx context.Context) error
	// follow makes the server a replica, and reports false if it cannot yet.
	follow(ctx context.Context, primary election.Member) (bool, error)
	// takeOver starts to move the role here from a live primary, with no acknowledged write left behind.
	takeOver(ctx context.Context, primary protocol.Member, view election.View, term int64) error
}

// authorityWord holds the authority's part of an election.View.
type authorityWord struct {
	primary  string
	disputed bool
	writer   protocol.Writer
}

func (a *agent) architecture(bundle *protocol.Bundle) architecture {
	switch bundle.Authority {
	case protocol.ByCluster:
		return clustered{a}
	case protocol.BySentinel:
		return watched{replicated{a, bundle}}
	case protocol.ByOperator:
	}
	return replicated{a, bundle}
}

// replicated is plain replication, where the operator gives the orders.
type replicated struct {
	*agent
	bundle *protocol.Bundle
}

func (replicated) named(context.Context) authorityWord { return authorityWord{} }
func (replicated) ask(context.Context, string) error   { return nil }
func (r replicated) lead(ctx context.Context) error    { return r.server.Lead(ctx) }

func (r replicated) follow(ctx context.Context, primary election.Member) (bool, error) {
	member, _ := r.bundle.Member(primary.Name)
	if info := r.read().info; info.Upstream == member.Endpoint {
		if info.LinkUp || info.Syncing || r.followedTerm == primary.Report.Copy.Term {
			return false, nil
		}
		// The primary is back in a new pod, and the server may be a minute into dialling the old one.
		if err := r.server.Follow(ctx, nowhere); err != nil {
			return false, err
		}
	}
	r.followedTerm = primary.Report.Copy.Term
	err := r.server.Follow(ctx, member.Endpoint)
	return err == nil, err
}

func (r replicated) takeOver(ctx context.Context, primary protocol.Member, _ election.View, term int64) error {
	if err := r.catchUp(ctx, primary, term); err != nil {
		return err
	}
	return r.lead(ctx)
}

// catchUp has the primary hold its writes, and returns once this replica has them all.
func (r replicated) catchUp(ctx context.Context, primary protocol.Member, term int64) error {
	// Half of the primary's patience: what follows must also happen before it takes writes again.
	ctx, cancel := context.WithTimeout(ctx, yieldLimit/2)
	defer cancel()
	yielded, err := r.peers.Link(primary, r.bundle.Keys).PauseWrites(ctx, term)
	if err != nil {
		return err
	}
	return r.reach(ctx, yielded.Offset)
}

// watched is replication under Sentinel.
type watched struct{ replicated }

func (w watched) sentinels(ctx context.Context) election.Sentinels {
	return w.peers.AskSentinels(ctx, w.bundle.Sentinels, w.bundle.Keys, w.bundle.Groups[0].Name)
}

func (w watched) named(ctx context.Context) authorityWord {
	sentinels := w.sentinels(ctx)
	return authorityWord{primary: sentinels.Latest().Primary, disputed: !sentinels.Agree(len(w.bundle.Sentinels)), writer: sentinels.Writer()}
}

func (w watched) ask(ctx context.Context, predecessor string) error {
	sentinel, err := w.willingSentinel(ctx, predecessor, func(view protocol.GroupView) []string { return view.Candidates })
	if err != nil {
		return err
	}
	return w.orderFailover(ctx, sentinel, predecessor)
}

func (w watched) takeOver(ctx context.Context, primary protocol.Member, view election.View, term int64) error {
	choices := func(view protocol.GroupView) []string { return view.Candidates }
	// Sentinel picks among the replicas by priority, so this one raises its own until Sentinel has seen that.
	if len(view.Shard) > 2 {
		choices = func(view protocol.GroupView) []string { return view.Preferred }
		w.update(func(s *state) { s.preferred = true })
		if err := w.keepGates(ctx); err != nil {
			return err
		}
	}
	sentinel, err := w.willingSentinel(ctx, primary.Name, choices)
	for deadline := time.Now().Add(3 * time.Second); err != nil && time.Now().Before(deadline) && !w.read().stopping; {
		time.Sleep(alertTick)
		sentinel, err = w.willingSentinel(ctx, primary.Name, choices)
	}
	if err != nil {
		return err
	}
	if err := w.catchUp(ctx, primary, term); err != nil {
		return err
	}
	return w.orderFailover(ctx, sentinel, primary.Name)
}

// willingSentinel finds a Sentinel that names the primary and has this member, and in a handover no other, as its choice.
func (w watched) willingSentinel(ctx context.Context, primary string, choices func(protocol.GroupView) []string) (protocol.Member, error) {
	var willing []string
	for _, sentinel := range w.peers.Survey(ctx, w.bundle.Sentinels, w.bundle.Keys) {
		if sentinel.Report == nil || sentinel.Report.Stopping {
			continue
		}
		view, _ := sentinel.Report.Group(w.bundle.Groups[0].Name)
		if view.FailingOver {
			return protocol.Member{}, protocol.Refuse("a failover is in progress")
		}
		otherPreferred := slices.ContainsFunc(view.Preferred, func(name string) bool { return name != w.Name })
		if view.Primary == primary && slices.Contains(choices(view), w.Name) && !otherPreferred {
			willing = append(willing, sentinel.Name)
		}
	}
	if len(willing) == 0 {
		return protocol.Member{}, protocol.Refuse("no Sentinel would promote it yet")
	}
	sentinel, _ := w.bundle.Member(willing[0])
	return sentinel, nil
}

func (w watched) orderFailover(ctx context.Context, sentinel protocol.Member, from string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	order := protocol.Order{FailOver: &protocol.FailOver{Group: w.bundle.Groups[0].Name, From: from}}
	return w.peers.Link(sentinel, w.bundle.Keys).Order(ctx, order)
}

// clustered is a cluster, whose primaries vote.
type clustered struct{ *agent }

// named trusts a server that is a primary in a healthy cluster: it has heard from a majority, which would have told it
// of a successor. Any member that may come to lead asks the witnesses, since its word of who is behind will replace theirs.
func (c clustered) named(ctx context.Context) authorityWord {
	var word authorityWord
	s, bundle := c.read(), c.bundles.Current()
	if s.info.Primary && s.cluster.OK && len(s.cluster.Self.Slots) > 0 {
		word.primary = c.Name
	}
	if !s.primary() && s.copy.Term != 0 {
		witnesses, group := c.witnesses(bundle)
		word.writer = c.peers.AskSentinels(ctx, witnesses, bundle.Keys, group).Writer()
	}
	return word
}

func (c clustered) ask(ctx context.Context, _ string) error {
	return c.server.Failover(ctx, valkey.WithVotes)
}

func (c clustered) lead(ctx context.Context) error {
	if c.read().info.Primary {
		return nil
	}
	return c.server.Failover(ctx, valkey.Alone)
}

func (c clustered) follow(ctx context.Context, primary election.Member) (bool, error) {
	s, id := c.read(), primary.Report.Cluster.Self.ID
	// A primary with slots steps down by itself when the news reaches it on the bus.
	if peer, known := s.cluster.Peer(id); !known || peer.PrimaryID != "" || s.cluster.Self.PrimaryID == id || len(s.cluster.Self.Slots) > 0 {
		return false, nil
	}
	err := c.server.Replicate(ctx, id)
	return err == nil, err
}

func (c clustered) takeOver(ctx context.Context, primary protocol.Member, view election.View, term int64) error {
	if len(view.Shard.Find(primary.Name).Report.Cluster.Self.Slots) == 0 {
		return protocol.Refuse("the shard has no slots, and the cluster holds no election for such a shard")
	}
	// The server's own handover goes by offsets, which do not show a command that an older release has skipped.
	if c.read().upstream.isNewer {
		if err := (replicated{c.agent, c.bundles.Current()}).catchUp(ctx, primary, term); err != nil {
			return err
		}
	}
	return c.server.Failover(ctx, valkey.WithPrimary)
}
