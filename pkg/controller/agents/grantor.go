package agents

import (
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Grantor is the operator's side of a primary's lease, where the operator is the authority. Leases are granted as reports
// arrive, not in reconciles, so that neither a busy queue nor a slow API server blocks writes. It reads no clock and does
// no I/O, and is safe for concurrent use.
type Grantor struct {
	mu        sync.Mutex
	primary   string
	term      int64
	lastGrant time.Time
	// othersGrant is true while Sentinels may grant leases too.
	othersGrant bool
}

// NewGrantor returns a grantor that recognizes no primary yet.
func NewGrantor(now time.Time) *Grantor {
	return &Grantor{lastGrant: now} // An earlier operator may have granted a lease just before this one took over.
}

// Recognize sets the one primary that is granted leases, which must be the recorded one. An empty name stops all grants.
func (g *Grantor) Recognize(primary string, term int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.primary, g.term = primary, term
}

// Grant returns the grant to send in answer to a report, and false if none is due. The lease counts as granted from now,
// whether or not it arrives.
func (g *Grantor) Grant(report *protocol.Report, now time.Time) (protocol.LeaseGrant, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !report.WantsVouch || report.Member != g.primary || report.Copy.Term != g.term {
		return protocol.LeaseGrant{}, false
	}
	if now.After(g.lastGrant) {
		g.lastGrant = now
	}
	return protocol.LeaseGrant{Term: report.Copy.Term, Clock: report.Gauges.Clock}, true
}

// NoteOthers says whether Sentinels may be granting leases. After a change of spec.arch, the operator waits out theirs as its own.
func (g *Grantor) NoteOthers(mayGrant bool, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if (mayGrant || g.othersGrant) && now.After(g.lastGrant) {
		g.lastGrant = now
	}
	g.othersGrant = mayGrant
}

// LastGrant returns the latest moment at which a lease may have been extended.
func (g *Grantor) LastGrant() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lastGrant
}
