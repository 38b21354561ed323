package followerd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/follower/apply"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// The agents are asked less often the more of them there are.
const locateInterval, locateIntervalPerMember = 200 * time.Millisecond, 20 * time.Millisecond

var (
	errNoPrimary   = errors.New("waiting for every shard of the instance to have a primary")
	errMovingSlots = errors.New("the instance is moving slots between its shards")
)

// locator finds the instance's primaries by asking its agents, so that following goes on without the operator.
type locator struct {
	bundles *pod.Bundles
	peers   pod.Peers

	mu    sync.Mutex
	whole apply.Target
	flaw  error
}

func newLocator(bundles *pod.Bundles) *locator { return &locator{bundles: bundles, flaw: errNoPrimary} }

// Target implements follower.Env.
func (l *locator) Target() (apply.Target, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.whole, l.flaw
}

func (l *locator) keepLocating(ctx context.Context, afterEach func()) {
	for ctx.Err() == nil {
		bundle := l.bundles.Current()
		target, err := targetOf(bundle, l.peers.Query(ctx, bundle.Members, bundle.Keys))
		l.mu.Lock()
		if l.flaw = err; err == nil {
			l.whole = target
		}
		l.mu.Unlock()
		afterEach()
		select {
		case <-ctx.Done():
		case <-l.bundles.Changed:
		case <-time.After(locateInterval + time.Duration(len(bundle.Members))*locateIntervalPerMember):
		}
	}
}

// targetOf is given the answers in the order of the bundle's members.
func targetOf(bundle *protocol.Bundle, answers []election.Member) (target apply.Target, err error) {
	target.IsCluster, target.Password = bundle.Authority == protocol.ByCluster, bundle.Keys[0].Password(protocol.FollowerAccount)
	target.IsClosed = !slices.ContainsFunc(answers, func(m election.Member) bool { return m.Report != nil && m.Report.Access != protocol.Closed })
	if target.TLS, err = pod.ClientTLS(bundle.TLS); err != nil {
		return target, fmt.Errorf("reading the instance's certificate: %w", err)
	}
	var shards []election.Shard
	for i, member := range bundle.Members {
		shards = append(shards, make([]election.Shard, max(member.Shard+1-len(shards), 0))...)
		shards[member.Shard] = append(shards[member.Shard], answers[i])
	}
	var served slots.Set
	for _, shard := range shards {
		leader, isLed := shard.Primary()
		if !isLed {
			continue // A shard that is being added has no slots to miss.
		}
		report, owned := leader.Report, slots.All()
		if view := report.Cluster; view != nil {
			if owned = view.Self.Slots; view.Move.Running || len(view.Importing)+len(view.Migrating) > 0 || owned.Without(served).Count() != owned.Count() {
				return target, errMovingSlots
			}
		}
		if len(owned) == 0 || target.IsCluster && report.Cluster == nil {
			continue
		}
		member, _ := bundle.Member(leader.Name)
		served, target.Primaries = served.Union(owned), append(target.Primaries, apply.Primary{
			Name: leader.Name, Address: protocol.Endpoint{Host: member.IP, Port: bundle.TLS.Ports().Main()}.String(),
			Slots: owned, Version: report.Version, Replicas: len(report.Copy.InSync),
		})
	}
	if served.Count() != slots.Total {
		return target, errNoPrimary
	}
	return target, nil
}
