package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

func (p *prober) isGiven(address string) bool { return slices.Contains(p.Addresses, address) }

// survey finds the source's shards. Those of the last survey stand in for addresses that do not answer.
func (p *prober) survey(ctx context.Context, last Survey) Survey {
	found := Survey{At: time.Now()}
	defer p.forget(found.At.Add(-probeLimit))
	if p.SentinelGroup != "" {
		found.Shards = []Shard{p.askSentinels(ctx)}
		return found
	}
	given := p.askAll(ctx, aboutItself, p.Addresses)
	var nodes []string
	for _, got := range given {
		if got.IsSentinel {
			found.Err = refusal("%s is a Sentinel: set spec.source.sentinelGroup, which is mymaster in most charts", got.Address)
			return found
		} else if got.err == nil && got.IsCluster {
			nodes = append(nodes, got.Address)
		}
	}
	noneAnswers := !slices.ContainsFunc(given, func(got answer) bool { return got.err == nil })
	if found.IsCluster = len(nodes) > 0 || last.IsCluster && noneAnswers; !found.IsCluster {
		found.Shards = []Shard{p.unsharded(ctx, given)}
		return found
	}
	for _, shard := range last.Shards {
		for _, server := range shard.servers() {
			nodes = append(nodes, server.Address)
		}
	}
	if found.Shards, found.Err = p.askCluster(ctx, nodes); found.Err != nil {
		found.Err = cmp.Or(firstError(given), found.Err)
	}
	return found
}

// firstError prefers one that a person can act on.
func firstError(answers []answer) (first error) {
	for _, got := range answers {
		if _, refused := errors.AsType[*protocol.FollowerError](got.err); refused {
			return got.err
		}
		first = cmp.Or(first, got.err)
	}
	return first
}

func (p *prober) askSentinels(ctx context.Context) Shard {
	answers := p.askAll(ctx, aboutGroup, p.Addresses)
	votes, named := map[string]int{}, ""
	for i, got := range answers {
		if got.err == nil && got.primary == "" {
			answers[i].err = refusal("the Sentinel %s watches no group %q: check spec.source.sentinelGroup", got.Address, p.SentinelGroup)
		} else if got.err == nil {
			if votes[got.primary]++; votes[got.primary] > votes[named] {
				named = got.primary
			}
		}
	}
	if named == "" {
		return Shard{Slots: slots.All(), Err: firstError(answers)}
	}
	return p.unsharded(ctx, p.askAll(ctx, aboutItself, []string{named}))
}

// unsharded finds the primary among the servers or above them, and then its replicas.
func (p *prober) unsharded(ctx context.Context, given []answer) Shard {
	var primaries, replicas []Server
	for _, got := range given {
		switch {
		case got.err != nil || got.Busy:
		case got.IsPrimary:
			primaries = append(primaries, got.Server)
		case got.LinkUp:
			replicas = append(replicas, got.Server)
		}
	}
	if len(primaries) == 0 && len(replicas) > 0 {
		// In another network the same address may be a stranger's.
		if above := p.ask(ctx, question{aboutItself, replicas[0].Upstream}); above.err == nil && above.IsPrimary && above.Stream == replicas[0].Stream {
			primaries = append(primaries, above.Server)
		}
	}
	shard := Shard{Slots: slots.All()}
	if len(primaries) == 0 {
		shard.Replicas, shard.Err = replicas, cmp.Or(firstError(given), fmt.Errorf("no primary answers at or above %s", given[0].Address))
		return shard
	}
	if i := slices.IndexFunc(primaries, func(s Server) bool { return s.RunID != primaries[0].RunID }); i >= 0 {
		shard.Err = refusal("%s and %s are both primaries, and no cluster: spec.source.addresses must name one source", primaries[0].Address, primaries[i].Address)
		return shard
	}
	shard.Primary = primaries[0]
	shard.Replicas = replicasOf(shard.Primary, append(p.askAll(ctx, aboutItself, shard.Primary.Replicas), given...))
	return shard
}

func replicasOf(primary Server, answers []answer) (replicas []Server) {
	for _, got := range answers {
		known := slices.ContainsFunc(replicas, func(s Server) bool { return s.RunID == got.RunID })
		if got.err == nil && !got.IsPrimary && got.LinkUp && !got.Busy && got.Stream == primary.Stream && !known {
			replicas = append(replicas, got.Server)
		}
	}
	return replicas
}

func (p *prober) askCluster(ctx context.Context, nodes []string) ([]Shard, error) {
	var failures []answer
	for _, node := range nodes {
		got := p.ask(ctx, question{aboutSlots, node})
		if len(got.owners) == 0 || got.err != nil {
			failures = append(failures, got)
			continue
		}
		shards := make([]Shard, len(got.owners))
		var asking sync.WaitGroup
		for i, owners := range got.owners {
			asking.Go(func() { shards[i] = clusterShard(owners.Slots, p.askAll(ctx, aboutItself, owners.Addresses)) })
		}
		asking.Wait()
		sortShards(shards)
		return shards, nil
	}
	return nil, cmp.Or(firstError(failures), errors.New("no node of the source's cluster has slots"))
}

// clusterShard takes a primary's own word for its slots, which others learn of later.
func clusterShard(rumoured slots.Set, answers []answer) Shard {
	for _, got := range answers {
		if got.err == nil && got.view != nil && len(got.view.Self.Slots) > 0 {
			return Shard{
				Slots: got.view.Self.Slots, Primary: got.Server, Replicas: replicasOf(got.Server, answers),
				Moving: len(got.view.Importing)+len(got.view.Migrating) > 0,
			}
		}
	}
	return Shard{Slots: rumoured, Err: cmp.Or(firstError(answers), fmt.Errorf("the source's slots %.100s have no primary", rumoured))}
}
