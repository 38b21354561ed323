package member

import (
	"cmp"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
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

func busyTimeout(bundle *protocol.Bundle) time.Duration {
	return cmp.Or(bundle.BusyTimeout, protocol.DefaultBusyTimeout)
}

// stall is a time in which the server runs none of the agent's commands. The zero value is a server that answers.
type stall struct {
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

func (t stall) busy() bool   { return t.cause != "" }
func (t stall) frozen() bool { return !t.since.IsZero() && !t.busy() }

// symptoms are what the agent sees of a stalled server.
type symptoms struct {
	pod.Activity
	since time.Time
	// refusal is the cause that the server has given itself, if any.
	refusal protocol.BusyCause
}

// noticeStall tells busy from frozen.
func (s *state) noticeStall(seen symptoms, now time.Time, bundle *protocol.Bundle) {
	t := &s.stall
	if !t.since.Equal(seen.since) {
		*t = stall{since: seen.since, workedAt: now}
	}
	if s.suspended {
		t.suspendedFor += now.Sub(t.since) - t.waited
	}
	t.waited = now.Sub(t.since)
	// A server that moves keys sleeps until the target answers.
	if seen.Runnable || seen.InDisk || seen.Ticks != t.ticks || s.suspended || s.move.Running {
		t.ticks, t.workedAt = seen.Ticks, now
	}
	idle := now.Sub(t.workedAt)
	// An unlinked replica that sleeps does so, presumably, on its primary's socket.
	awaitsSnapshot := !s.info.Primary && !s.info.LinkUp && !seen.Runnable && !seen.Stopped && idle < snapshotWaitLimit

	switch {
	case s.suspended:
		t.cause = cmp.Or(t.cause, protocol.BusyWithWork)
	case seen.Stopped || s.terminating:
		t.cause = ""
	case seen.refusal != "":
		t.cause = seen.refusal
	case seen.InDisk:
		t.cause = protocol.BusyWithDisk
	case idle < idleLimit || awaitsSnapshot:
		t.cause = protocol.BusyWithWork
	default:
		t.cause = ""
	}
	if t.busy() {
		s.busyAt, s.busyFor = now, t.waited
	}

	switch {
	case s.server != protocol.Running && s.server != protocol.Starting && s.server != protocol.Unresponsive:
	case t.frozen() && t.waited > unresponsiveAfter(bundle)-restingTick, t.overdue && !s.confirmed:
		s.server = protocol.Unresponsive
	case t.busy() && awaitsSnapshot && t.waited > idleLimit:
		s.server = protocol.Starting
	case t.busy() && s.server == protocol.Unresponsive:
		s.server = protocol.Running
	}
}

func unresponsiveAfter(bundle *protocol.Bundle) time.Duration {
	return max(bundle.FailureTimeout/2, 2*restingTick)
}

// seemsDead reports whether Sentinels or cluster nodes may take this primary for dead though it is not. A cluster keeps that
// opinion for two failure timeouts after the server answers again. Held writes also hold up a Sentinel's pings.
func (s state) seemsDead(bundle *protocol.Bundle) bool {
	const lingerTimeouts = 3
	lastExcuse := min(time.Since(s.busyAt), time.Since(s.hold.renewedAt))
	return s.primary() && !s.stall.frozen() && lastExcuse < lingerTimeouts*bundle.FailureTimeout
}

// wantsSuspension reports whether the server could wake and acknowledge writes after a successor has been promoted.
func (s state) wantsSuspension(bundle *protocol.Bundle) bool {
	switch {
	case !s.confirmed || !s.stall.busy() || s.terminating:
		return false
	case bundle.Authority == protocol.ByCluster:
		// Until then the cluster's own timeout protects it.
		mayBeReplaced := s.stall.waited > leaseLength(bundle)-restingTick
		return mayBeReplaced && !s.lone && !time.Now().Before(s.lease.end(bundle))
	}
	// It has to run to take the new term under which it may use such a lease.
	regranted := time.Since(s.lease.regrantedAt) < leaseLength(bundle)
	return !s.fenced && s.wantsFence(bundle) && !regranted
}

// givenUp reports whether the primary may be killed for a replica to take over.
func (s state) givenUp() bool {
	return s.confirmed && (s.stall.frozen() || s.stall.overdue || s.server == protocol.Unresponsive)
}

// killReason says why a primary that has not answered for a failure timeout must die now, or is "". Where the operator is
// the authority it may be away, and a server that may yet recover is better than none.
func (s state) killReason(others election.Shard, bundle *protocol.Bundle) string {
	if rival, ok := others.Primary(); ok && rival.Report.Copy.Term > s.copy.Term {
		return "it does not answer, and " + rival.Name + " is the primary"
	}
	if s.givenUp() && bundle.Authority != protocol.ByOperator && others.HasHeir(s.copy) {
		return s.deposalReason()
	}
	return ""
}

func (s state) deposalReason() string {
	if s.stall.overdue {
		return "it was busy for longer than spec.busyTimeout, and a replica can take over"
	}
	return "it is frozen, and a replica can take over"
}
