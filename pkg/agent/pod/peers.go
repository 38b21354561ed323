package pod

import (
	"context"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// lookTimeout is how long a peer has to answer. Taking a slow peer for a silent one is safe: it only delays decisions.
const lookTimeout = 500 * time.Millisecond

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

// Survey asks the members for their reports, all at once.
func (p *Peers) Survey(ctx context.Context, members []protocol.Member, keys protocol.Keys) election.Shard {
	shard := make(election.Shard, len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		asking.Go(func() {
			link := p.Link(member, keys)
			report, err := link.Poll(ctx, lookTimeout)
			shard[i] = election.Member{Name: member.Name, Report: report, Down: link.HasExited(err)}
		})
	}
	asking.Wait()
	return shard
}

// AskSentinels returns what each Sentinel that answers knows of a group.
func (p *Peers) AskSentinels(ctx context.Context, sentinels []protocol.Member, keys protocol.Keys, group string) election.Sentinels {
	var views election.Sentinels
	for _, sentinel := range p.Survey(ctx, sentinels, keys) {
		if sentinel.Report == nil {
			continue
		}
		if view, ok := sentinel.Report.Group(group); ok {
			views = append(views, view)
		}
	}
	return views
}
