package sentinelcore

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// longDownAfter takes the decision away from the Sentinel. The primary's agent bounds the wait, by ceasing to ask for it.
const longDownAfter = 24 * time.Hour

// patience keeps the Sentinel from taking a busy primary for dead. Each word from the primary's agent counts as an answer to
// a ping: it holds for one failure timeout, and a lease may rest on it.
type patience struct {
	out *effect.Outbox
	// groups are those whose down-after-milliseconds may be long.
	groups map[string]*busyPrimary
}

type busyPrimary struct {
	name    string
	heardAt time.Time
	// isLong is true while the Sentinel is known to wait.
	isLong, inFlight bool
	retryAt          time.Time
}

// extend notes that a group's primary is alive.
func (p *patience) extend(group, primary string) {
	if p.groups[group] == nil {
		p.groups[group] = &busyPrimary{}
	}
	p.groups[group].name, p.groups[group].heardAt = primary, p.out.Now
}

// advance has the Sentinel wait for each primary whose agent has spoken within the failure timeout, and for no other.
func (p *patience) advance(groups []protocol.Group) {
	for _, group := range groups {
		busy := p.groups[group.Name]
		if busy == nil || busy.inFlight {
			continue
		}
		wantsLong := !p.out.Due(busy.heardAt.Add(group.FailureTimeout))
		if wantsLong && busy.isLong || !p.out.Due(busy.retryAt) {
			continue
		}
		silence := group.FailureTimeout
		if wantsLong {
			silence = longDownAfter
		}
		busy.isLong, busy.inFlight = false, true // If the command fails, it may or may not have been run.
		heardAt := busy.heardAt
		p.out.Emit(SetDownAfter{Group: group.Name, Silence: silence, Then: func(err error) {
			busy.inFlight = false
			switch {
			case err != nil:
				busy.retryAt = p.out.Now.Add(alertTick)
			case wantsLong:
				busy.isLong = !busy.heardAt.IsZero() // It is zero after a restart, which the command may have preceded.
			case busy.heardAt.Equal(heardAt):
				delete(p.groups, group.Name)
			}
		}})
	}
}

// reset is for a Sentinel that has restarted with its usual timeouts. Its timers start anew, which keeps every lease.
func (p *patience) reset() {
	for _, busy := range p.groups {
		busy.heardAt, busy.isLong = time.Time{}, false
	}
}

// lastHeard returns how long ago the view's primary last answered, itself or through its agent.
func (p *patience) lastHeard(view protocol.GroupView) time.Duration {
	if busy := p.groups[view.Name]; busy != nil && busy.isLong && busy.name == view.Primary {
		return min(view.LastPong, p.out.Now.Sub(busy.heardAt))
	}
	return view.LastPong
}
