package pod

import (
	"context"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Deprecated: Use Query.
func (p *Peers) Survey(ctx context.Context, members []protocol.Member, keys protocol.Keys) election.Shard {
	return p.Query(ctx, members, keys)
}

// Deprecated: Use Query, and Report.Group on each answer.
func (p *Peers) AskSentinels(ctx context.Context, sentinels []protocol.Member, keys protocol.Keys, group string) election.Sentinels {
	return effect.GroupViews(p.Query(ctx, sentinels, keys), group)
}

// Looks lets goroutines poll a server one at a time. The zero value is ready to use.
//
// Deprecated: The agents schedule their polls in one goroutine, and no longer use it.
type Looks struct {
	mu    sync.Mutex
	began time.Time
	took  time.Duration
	err   error
}

// Take returns the result of a poll that began after the call did. Callers that waited together share one.
func (l *Looks) Take(ctx context.Context, poll func(context.Context) error) error {
	asked := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.began.After(asked) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), effect.ReportWait)
		defer cancel()
		l.began = time.Now()
		l.err = poll(ctx)
		l.took = time.Since(l.began)
	}
	return l.err
}

// Pace returns how long to wait between polls that should be frequent.
func (l *Looks) Pace(shortest, longest time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return min(max(20*l.took, shortest), longest)
}
