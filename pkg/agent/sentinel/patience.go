package sentinel

import (
	"context"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// longDownAfter takes the decision away from the Sentinel. The primary's agent bounds the wait, by ceasing to ask for it.
const longDownAfter = 24 * time.Hour

// patience keeps the Sentinel from taking a busy primary for dead. Each word from the primary's agent counts as an answer
// to a ping: it holds for one failure timeout, and a lease may rest on it. The zero value is ready to use.
type patience struct {
	mu sync.Mutex
	// groups are those whose down-after-milliseconds may be long.
	groups map[string]busyPrimary
}

type busyPrimary struct {
	name    string
	heardAt time.Time
}

// extend takes in that a group's primary is alive.
func (p *patience) extend(ctx context.Context, server *valkey.Conn, group, primary string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.groups == nil {
		p.groups = map[string]busyPrimary{}
	}
	if p.groups[group].name == "" {
		p.groups[group] = busyPrimary{} // If the command fails, it may or may not have been run.
		if err := server.SetDownAfter(ctx, group, longDownAfter); err != nil {
			return err
		}
	}
	p.groups[group] = busyPrimary{primary, time.Now()}
	return nil
}

// expire gives the failure timeout back to each group whose primary's agent has been silent for that long.
func (p *patience) expire(ctx context.Context, server *valkey.Conn, groups []protocol.Group) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, group := range groups {
		busy, isLong := p.groups[group.Name]
		if !isLong || time.Since(busy.heardAt) < group.FailureTimeout {
			continue
		}
		p.groups[group.Name] = busyPrimary{}
		if server.SetDownAfter(ctx, group.Name, group.FailureTimeout) == nil {
			delete(p.groups, group.Name)
		}
	}
}

// reset is for a Sentinel that has restarted with its usual timeouts. Its timers start anew, which keeps every promise.
func (p *patience) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for group := range p.groups {
		p.groups[group] = busyPrimary{}
	}
}

func (p *patience) active() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.groups) > 0
}

// lastHeard returns how long ago the view's primary last answered, itself or through its agent.
func (p *patience) lastHeard(view protocol.GroupView) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if busy := p.groups[view.Name]; busy.name != "" && busy.name == view.Primary {
		return min(view.LastPong, time.Since(busy.heardAt))
	}
	return view.LastPong
}
