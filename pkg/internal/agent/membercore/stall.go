package membercore

import (
	"cmp"
	"errors"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// A server that does not answer is busy or frozen, and the kernel knows which. A frozen one loses its lease like a dead one.
// For a busy one the agent goes on renewing the lease, and has the authority wait, until the busy timeout. If the lease ends
// all the same, no command can fence the server in time, so the agent suspends it.

const (
	// slowAfter is how long a command may wait before the server counts as stalled.
	slowAfter = 300 * time.Millisecond
	// idleLimit is how long a stalled server may sleep and use no CPU before it counts as frozen.
	idleLimit = time.Second
	// snapshotWaitLimit is the same for a replica, which answers no one while it waits for the next part of a snapshot.
	snapshotWaitLimit = 10 * time.Minute
)

// BusyTimeout returns how long a live server may be too busy to answer.
func BusyTimeout(bundle *protocol.Bundle) time.Duration {
	return cmp.Or(bundle.BusyTimeout, protocol.DefaultBusyTimeout)
}

func unresponsiveAfter(bundle *protocol.Bundle) time.Duration {
	return max(bundle.FailureTimeout/2, 2*restingTick)
}

// stall is what is known of the times in which the server runs none of the agent's commands.
type stall struct {
	episode
	// suspended is true while the agent keeps the server stopped.
	suspended bool
	// lastBusyAt is when the server was last found busy, and lastBusyFor how long it had then been so.
	lastBusyAt  time.Time
	lastBusyFor time.Duration
}

// episode is one such time. The zero value is a server that answers.
type episode struct {
	since  time.Time
	waited time.Duration
	// suspendedFor is the part of that which is the agent's doing, and does not count toward the busy timeout.
	suspendedFor time.Duration
	// cause is empty when the server is frozen.
	cause protocol.BusyCause
	// ticks is the server's CPU time, which last rose at workedAt.
	ticks    int64
	workedAt time.Time
	// overdue is true once the busy timeout has passed and no script could be killed.
	overdue bool
}

func (e *episode) active() bool { return !e.since.IsZero() }
func (e *episode) busy() bool   { return e.cause != "" }
func (e *episode) frozen() bool { return e.active() && !e.busy() }

// slowness is how long a server that has been busy of late took to answer, within bounds.
func (t *stall) slowness(now time.Time) time.Duration {
	const longest = 5 * time.Second
	if !effect.Within(longest, t.lastBusyAt, now) {
		return 0
	}
	return min(t.lastBusyFor, longest)
}

// observeStall tells busy from frozen.
func (m *member) observeStall(seen Symptoms) {
	t, s, now := &m.stall, &m.server, m.out.Now
	if !t.since.Equal(seen.Since) {
		t.episode = episode{since: seen.Since, workedAt: now}
	}
	if t.suspended {
		t.suspendedFor += now.Sub(t.since) - t.waited
	}
	t.waited = now.Sub(t.since)
	works := seen.Runnable || seen.InDisk || seen.Ticks != t.ticks
	// A server that moves keys sleeps until the target answers.
	if works || t.suspended || m.export.running {
		t.ticks, t.workedAt = seen.Ticks, now
	}
	idle := now.Sub(t.workedAt)
	// An unlinked replica that sleeps does so, presumably, on its primary's socket.
	awaitsSnapshot := !s.info.Primary && !s.info.LinkUp && !seen.Runnable && !seen.Stopped && idle < snapshotWaitLimit

	switch {
	case t.suspended:
		t.cause = cmp.Or(t.cause, protocol.BusyWithWork)
	case seen.Stopped || s.terminating:
		t.cause = ""
	case errors.Is(seen.Refusal, valkey.ErrBusy):
		t.cause = protocol.BusyWithScript
	case errors.Is(seen.Refusal, valkey.ErrFull):
		t.cause = protocol.BusyWithClients
	case seen.InDisk:
		t.cause = protocol.BusyWithDisk
	case idle < idleLimit || awaitsSnapshot:
		t.cause = protocol.BusyWithWork
	default:
		t.cause = ""
	}
	if t.busy() {
		t.lastBusyAt, t.lastBusyFor = now, t.waited
	}

	if t.waited > m.bundle.FailureTimeout && m.role != rolePrimary {
		m.replica.isolatedAt = now // It receives as little as one that is cut off.
	}

	longFrozen := t.frozen() && t.waited > unresponsiveAfter(m.bundle)-restingTick
	switch {
	case s.gone():
	case longFrozen || t.overdue && m.role != rolePrimary:
		s.state = protocol.Unresponsive
	case t.busy() && awaitsSnapshot && t.waited > idleLimit:
		s.state = protocol.Starting
	case t.busy() && s.state == protocol.Unresponsive:
		s.state = protocol.Running
	}
}

// seemsDead reports whether Sentinels or cluster nodes may take this primary for dead though it is not. A cluster keeps that
// opinion for two failure timeouts after the server answers again. Held writes also hold up a Sentinel's pings.
func (m *member) seemsDead() bool {
	lingers := 3 * m.bundle.FailureTimeout
	wasSlow := m.out.Within(lingers, m.stall.lastBusyAt) || m.out.Within(lingers, m.hold.renewedAt)
	return m.leads() && !m.stall.frozen() && wasSlow
}

// wantsSuspension reports whether the server could wake and acknowledge writes after a successor has been promoted.
func (m *member) wantsSuspension() bool {
	if m.role != rolePrimary || !m.stall.busy() || m.server.terminating {
		return false
	}
	if m.authority.traits().fencesItself {
		// Until then the cluster's own timeout protects it.
		mayBeReplaced := m.stall.waited > leaseLength(m.bundle)-restingTick && !m.lone()
		return mayBeReplaced && !m.out.Now.Before(m.primary.lease.end(m.bundle))
	}
	// One that is regranted has to run to take its new term.
	return !m.gates.fenced && m.wantsFence() && !m.isRegranted()
}

func (m *member) mayBePrimary() bool { return m.role == rolePrimary || m.mayHaveWonElection() }

// mayWinWithoutWrites reports whether a cluster's replica is behind, and too stalled to be barred from an election. A restart
// bars it, and costs nothing that its append-only file has.
func (m *member) mayWinWithoutWrites() bool {
	isBarred := m.gates.set.NoElection || !m.copy.Live
	return m.role == roleReplica && m.stall.active() && m.volume.Record.AOF && !isBarred && m.wasToldItIsBehind()
}

// givenUp reports whether the primary may be killed for a replica to take over.
func (m *member) givenUp() bool {
	return m.mayBePrimary() && (m.stall.frozen() || m.stall.overdue || m.server.state == protocol.Unresponsive)
}

// killReason says why a server that has not answered for a failure timeout must die now, or is "". Where the operator is
// the authority it may be away, and a server that may yet recover is better than none.
func (m *member) killReason(others shard) string {
	if best, ok := others.Best(); ok && best.Report.Copy.Term > m.copy.Term && !best.Report.Copy.Damaged {
		return "it does not answer, and " + best.Name + " has the data of a later primary"
	}
	if _, isLed := others.Primary(); !isLed && m.mayWinWithoutWrites() {
		return "it does not answer and has missed writes, and could be elected the moment it wakes"
	}
	// It knows no peers any more, and so cannot see its successor.
	if m.givenUp() && !m.listed() && m.primary.pause.unresolved {
		return "it does not answer, and has been removed after a handover"
	}
	if m.givenUp() && !m.authority.traits().needsOperator && others.HasHeir(m.copy) {
		return m.deposalReason()
	}
	return ""
}

func (m *member) deposalReason() string {
	if m.stall.overdue {
		return "it was busy for longer than spec.busyTimeout, and a replica can take over"
	}
	return "it is frozen, and a replica can take over"
}
