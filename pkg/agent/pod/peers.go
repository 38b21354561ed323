package pod

import (
	"context"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// pollTimeout is how long a peer has to answer. Taking a slow peer for a silent one is safe: it only delays decisions.
const pollTimeout = 500 * time.Millisecond

// Peers holds an agent's links to other agents. The zero value is ready to use.
type Peers struct {
	mu    sync.Mutex
	links map[string]*protocol.Link
}

// Link returns the link to a member, through the member's own Service.
func (p *Peers) Link(member protocol.Member, keys protocol.Keys) *protocol.Link {
	p.mu.Lock()
	defer p.mu.Unlock()
	link := p.links[member.Name]
	if link == nil || link.IP != member.IP {
		if p.links == nil {
			p.links = map[string]*protocol.Link{}
		}
		link = protocol.NewLink(member.Name, member.IP, keys)
		p.links[member.Name] = link
	}
	link.SetKeys(keys)
	return link
}

// Query asks the members for their reports, all at once.
func (p *Peers) Query(ctx context.Context, members []protocol.Member, keys protocol.Keys) election.Shard {
	shard := make(election.Shard, len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		asking.Go(func() {
			link := p.Link(member, keys)
			report, err := link.Poll(ctx, pollTimeout)
			shard[i] = election.Member{Name: member.Name, Report: report, Down: link.HasExited(err)}
		})
	}
	asking.Wait()
	return shard
}
