package membercore

import (
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	watchdogTick = 200 * time.Millisecond
	// longStall is when a stall is reported though it has not ended. By then a server has said whether it runs a script.
	longStall = 6 * time.Second
	// scriptKillLimit covers the five seconds for which a script that has just begun lets no command in.
	scriptKillLimit = 7 * time.Second
	// NoticeInterval keeps a condition that comes and goes from making an Event each time.
	NoticeInterval = time.Minute
	// frozenExitLimit is how long a frozen server has to thaw and shut down. The grace period is meant for one that saves.
	frozenExitLimit = 25 * time.Second
)

// watchdog acts on a stalled server, as stall.go decides. It runs beside the jobs, since a job may wait for as long as the
// stall lasts.
type watchdog struct {
	*member
	// inspectAt is zero while the server owes no answer.
	inspectAt time.Time
	// querying is true while the peers are asked whether the server is to be killed.
	querying  bool
	noticedAt time.Time
	// timedOutSince is the start of the last stall that outlasted the busy timeout.
	timedOutSince time.Time
}

func (w *watchdog) advance() {
	s := &w.server
	suspect := s.inFlight > 0 || s.refusedPoll || w.stall.active() || s.state == protocol.Unresponsive
	if !suspect || !s.booted || s.state == protocol.Exited {
		w.inspectAt = time.Time{}
		return
	}
	if !w.inspectAt.IsZero() && w.out.Due(w.inspectAt) {
		w.out.Emit(Inspect{Then: w.onSymptoms})
		w.inspectAt = time.Time{}
	}
	if w.inspectAt.IsZero() {
		w.inspectAt = w.out.Now.Add(watchdogTick)
		w.out.Due(w.inspectAt)
	}
}

func (w *watchdog) onSymptoms(seen Symptoms) {
	before := w.stall.episode
	stalled := !seen.Since.IsZero() && w.out.Now.Sub(seen.Since) > slowAfter
	if w.server.gone() || !stalled && !before.active() && w.server.state != protocol.Unresponsive {
		return
	}
	hasEnded := before.busy() && !before.since.Equal(seen.Since)
	if hasEnded && before.waited+watchdogTick > unresponsiveAfter(w.bundle) {
		w.noticeEnded(before)
	}
	if stalled {
		w.observeStall(seen)
	} else {
		w.stall.episode = episode{}
	}
	if w.stall.busy() && !w.stall.since.Equal(before.since) {
		w.renewAt, w.registerAt = time.Time{}, time.Time{}
	}
	w.reportIsStale = true
	w.expirePause() // No sync does that while the server owes an answer, and no lease is taken during a pause.
	w.syncSuspension()
	if w.stall.busy() && w.server.state == protocol.Running {
		w.limitBusyTime()
	}
	w.killIfNeeded(seen)
}

func (w *watchdog) syncSuspension() {
	wanted := w.wantsSuspension()
	switch {
	case wanted && !w.stall.suspended:
		w.out.Warn("suspending the server: it is too busy to be fenced, and its lease has ended")
		w.out.Emit(Send{Signal: Suspend})
	case !wanted && w.stall.suspended:
		w.out.Info("resuming the server")
		w.out.Emit(Send{Signal: Resume})
	}
	w.stall.suspended = wanted
}

// limitBusyTime kills the script that has kept the server busy past the busy timeout, or else gives the server up.
func (w *watchdog) limitBusyTime() {
	long, timeout := w.stall.episode, BusyTimeout(w.bundle)
	notice := protocol.BusyNotice{Cause: long.cause, Waited: long.waited}
	if long.waited > min(longStall, timeout*3/4) && w.admitNotice(long) {
		w.notice(notice)
	}
	if long.waited-long.suspendedFor <= timeout || w.timedOutSince.Equal(long.since) {
		return
	}
	w.timedOutSince = long.since
	giveUp := func(seen Symptoms) {
		w.out.Warn("the server has been busy for too long", zap.String("cause", string(long.cause)), zap.Bool("scriptKilled", notice.ScriptKilled))
		if seen.Since.Equal(long.since) && w.stall.since.Equal(long.since) {
			w.stall.overdue = true
		}
		w.notify(protocol.Notice{Busy: &notice})
	}
	if long.cause != protocol.BusyWithScript {
		w.out.Emit(Inspect{Then: giveUp})
		return
	}
	w.out.Emit(KillScript{Timeout: scriptKillLimit, Then: func(err error) {
		notice.ScriptKilled = err == nil
		w.out.Emit(Inspect{Then: giveUp})
	}})
}

func (w *watchdog) killIfNeeded(seen Symptoms) {
	if w.server.terminating {
		if seen.Stopped && w.stall.waited > frozenExitLimit {
			w.kill("it is frozen, and its pod is shutting down")
		}
		return
	}
	answeredAt := w.server.answeredAt
	mayBeReplaced := (w.mayBePrimary() || w.mayWinWithoutWrites()) && !w.out.Within(w.bundle.FailureTimeout, answeredAt)
	if w.querying || !mayBeReplaced || w.stall.waited <= slowAfter && !w.givenUp() {
		return
	}
	w.querying = true
	w.queryPeers(w.others, func(others shard) {
		w.querying = false
		if reason := w.killReason(others); reason != "" && w.server.answeredAt.Equal(answeredAt) {
			w.kill(reason)
		}
	})
}

// admitNotice reports whether a stall is worth an Event now: any of a primary, or a script on any member.
func (w *watchdog) admitNotice(e episode) bool {
	matters := w.role == rolePrimary || e.cause == protocol.BusyWithScript
	if !matters || effect.Within(NoticeInterval, w.noticedAt, w.out.Now) {
		return false
	}
	w.noticedAt = w.out.Now
	return true
}

// noticeEnded names the slowest command too, since the slow log can be read once the stall is over.
func (w *watchdog) noticeEnded(e episode) {
	if w.admitNotice(e) {
		w.out.Emit(ReadSlowLog{Since: e.since, AtLeast: slowAfter / 3, Then: func(command string) {
			w.notice(protocol.BusyNotice{Cause: e.cause, Waited: e.waited, Command: command})
		}})
	}
}

func (w *watchdog) notice(busy protocol.BusyNotice) {
	w.out.Warn("the server is too busy to answer", zap.String("cause", string(busy.Cause)), zap.String("command", busy.Command))
	w.notify(protocol.Notice{Busy: &busy})
}

func (m *member) kill(reason string) {
	if m.server.killedFor == "" {
		m.out.Warn("killing the server", zap.String("why", reason))
		m.server.killedFor = reason
	}
	m.out.Emit(Send{Signal: Kill})
}

// depose kills a primary that has been given up, so that it acknowledges nothing when it wakes.
func (m *member) depose(term int64) error {
	if m.copy.Term != term || !m.givenUp() {
		return protocol.Refuse("its server is neither frozen nor past the busy timeout")
	}
	m.kill(m.deposalReason())
	return nil
}
