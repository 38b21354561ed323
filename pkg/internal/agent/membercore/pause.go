package membercore

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	// pauseLimit is how long a primary pauses writes for a successor.
	pauseLimit = 4 * time.Second
	// usualPause is as long as a handover that goes well needs.
	usualPause = 500 * time.Millisecond
)

// pause is the primary's side of a handover. The successor's side is in handover.go.
type pause struct {
	// at is when the primary last paused in this term, and until is set while it still does.
	at, until time.Time
	// unresolved is true while the successor that it paused for may have taken over.
	unresolved bool
	successor  string
	// taken is true once the primary has seen its successor confirmed.
	taken bool
}

// revocation is the latest term that the member has promised the operator not to hand over to. It outlasts the member's own
// term, since the successor's request may come at any time.
type revocation struct {
	term int64
	at   time.Time
}

func (p pause) active() bool { return !p.until.IsZero() }

// succeeded reports whether the primary holds writes for a successor that has taken over.
func (p pause) succeeded() bool { return p.active() && p.taken }

// endedBefore reports whether the primary is not paused, and has not begun a pause since the given time.
func (p pause) endedBefore(t time.Time) bool { return !p.active() && !t.Before(p.at) }

// covers reports whether the handover to a term has been called off. An older agent names no term, and is refused for as
// long as its request could be on the way.
func (r revocation) covers(term int64, now time.Time) bool {
	if term == 0 {
		return effect.Within(commandLimit, r.at, now)
	}
	return term <= r.term
}

// pauseForSuccessor ends with a poll, whose offset is past the last acknowledged write. The primary gives up its lease too,
// so if no one takes over it takes writes again only once its replicas or its authority have said that no one will.
func (m *member) pauseForSuccessor(request protocol.PauseRequest) effect.Task {
	return effect.Decide(func() effect.Task {
		if !m.leads() {
			return effect.Fail(protocol.Refuse("%s is not the primary", m.Name))
		}
		if m.revoked.covers(request.Term, m.out.Now) {
			return effect.Fail(protocol.Refuse("the handover was called off"))
		}
		if m.hasYieldedToAnother(request.Successor) {
			return effect.Fail(protocol.Refuse("another replica is taking over"))
		}
		m.server.paused = true
		giveUpLease := effect.Do(func() {
			p := &m.primary
			p.pause.at, p.pause.until, p.pause.unresolved = m.out.Now, m.out.Now.Add(pauseLimit), true
			p.pause.successor, p.pause.taken = request.Successor, false
			p.lease = lease{}
			m.publish()
		})
		// The server's own limit is only a backstop: the agent ends the pause.
		return effect.InOrder(m.command(with(Server.PauseWrites, pauseLimit+commandLimit)), giveUpLease, m.poll)
	})
}

// hasYieldedToAnother reports whether the primary has taken no writes since it paused for a different successor. One that
// promotes itself has no authority to keep it from leading beside the other.
func (m *member) hasYieldedToAnother(successor string) bool {
	p := m.primary.pause
	return p.unresolved && p.successor != successor && (p.active() || m.wantsFence())
}

// expirePause gives up on the successor once the pause has had its time.
func (m *member) expirePause() {
	if pause := &m.primary.pause; pause.active() && m.out.Now.After(pause.until) {
		m.out.Warn("no replica took over; asking for a new lease")
		pause.until, m.renewAt = time.Time{}, time.Time{}
	}
}

// endPause lets paused writes go on once the pause is over, but only to meet the gates as they now are.
func (m *member) endPause(done func(error)) {
	if !m.server.paused || m.primary.pause.active() || m.isHeldForGood() {
		done(nil)
		return
	}
	effect.InOrder(m.applyGates, m.command(Server.ResumeWrites), effect.Do(func() { m.server.paused = false }))(done)
}

// revoke calls off a handover whose successor has gone silent. Without a pause it cannot have taken over.
func (m *member) revoke(term int64) error {
	if !m.leads() || m.primary.pause.unresolved {
		return protocol.Refuse("its successor may have taken over")
	}
	m.revoked = revocation{max(m.revoked.term, term), m.out.Now}
	return nil
}
