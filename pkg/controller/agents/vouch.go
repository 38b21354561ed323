package agents

import (
	"context"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// lease is the operator's side of a primary's lease, where the operator is the authority. Vouching happens as reports
// arrive, not in passes, so that neither a busy queue nor a slow API server blocks writes.
type lease struct {
	primary string
	term    int64
	// last is when any primary was last vouched for.
	last time.Time
}

// Recognize sets the one primary that is vouched for, which must be the recorded one. An empty name stops vouching.
func (ls *Links) Recognize(primary string, term int64) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.lease.primary, ls.lease.term = primary, term
}

// LastVouch returns the latest moment at which a lease may have been extended.
func (ls *Links) LastVouch() time.Time {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.lease.last
}

func (ls *Links) vouch(ctx context.Context, l *link, report *protocol.Report) {
	ls.mu.Lock()
	recognized := report.WantsVouch && ls.lease.primary == l.Name && ls.lease.term == report.Copy.Term
	if recognized {
		ls.lease.last = time.Now()
	}
	ls.mu.Unlock()
	if recognized {
		ctx, cancel := context.WithTimeout(ctx, lookTimeout)
		defer cancel()
		_ = l.GrantLease(ctx, protocol.LeaseGrant{Term: report.Copy.Term, Clock: report.Gauges.Clock}) // The agent asks again.
	}
}
