package member

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	watchdogTick = 200 * time.Millisecond
	// longStall is when a stall is told of though it has not ended. By then a server has said whether it runs a script.
	longStall = 6 * time.Second
	// scriptKillLimit covers the five seconds for which a script that has just begun lets no command in.
	scriptKillLimit = 7 * time.Second
	// noticeInterval keeps a condition that comes and goes from making an Event each time.
	noticeInterval = time.Minute
	// frozenExitLimit is how long a frozen server has to thaw and shut down. The grace period is meant for one that saves.
	frozenExitLimit = 25 * time.Second
)

// watchdog acts on a stalled server, as stall.go decides. It never takes the agent's acting lock, which a step may hold
// for as long as the stall lasts.
type watchdog struct {
	*agent
	toldAt time.Time
	// endedFor is the start of the last stall that outlasted the busy timeout.
	endedFor time.Time
}

func (a *agent) watchServer(ctx context.Context) {
	w := watchdog{agent: a}
	for ticker := time.NewTicker(watchdogTick); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if s := a.read(); s.booted && s.server != protocol.Exited {
			w.check(ctx, s, a.bundles.Current())
		}
	}
}

func (w *watchdog) check(ctx context.Context, before state, bundle *protocol.Bundle) {
	wait, waiting := w.server.Waiting()
	stalled := waiting && time.Since(wait.Since) > slowAfter
	if !stalled && before.stall.since.IsZero() && before.server != protocol.Unresponsive {
		return
	}
	if before.stall.busy() && !before.stall.since.Equal(wait.Since) && before.stall.waited+watchdogTick > unresponsiveAfter(bundle) {
		w.tell(ctx, before)
	}
	seen := symptoms{Activity: before.process.Activity(), since: wait.Since, refusal: causeOf(wait.Refusal)}
	s := w.update(func(s *state) {
		if stalled {
			s.noticeStall(seen, time.Now(), bundle)
		} else {
			s.stall = stall{}
		}
	})
	if s.stall.busy() && !s.stall.since.Equal(before.stall.since) {
		w.renew.Raise()
		w.register.Raise()
	}
	w.keepSuspension(s, bundle)
	if s.stall.busy() && s.server == protocol.Running && s.stall.waited > min(longStall, busyTimeout(bundle)*3/4) {
		w.tell(ctx, s)
	}
	if s.stall.busy() && s.server == protocol.Running && s.stall.waited-s.stall.suspendedFor > busyTimeout(bundle) && !w.endedFor.Equal(s.stall.since) {
		w.endedFor = s.stall.since
		go w.endPatience(ctx, s.stall)
	}
	w.publish()

	switch {
	case s.terminating && seen.Stopped && s.stall.waited > frozenExitLimit:
		w.kill(s, "it is frozen, and its pod is shutting down")
	case s.confirmed && !s.terminating && time.Since(s.answeredAt) > bundle.FailureTimeout && (s.stall.waited > slowAfter || s.givenUp()):
		_, others := w.self(bundle)
		if reason := w.read().killReason(w.peers.Survey(ctx, others, bundle.Keys), bundle); reason != "" && w.read().answeredAt.Equal(s.answeredAt) {
			w.kill(s, reason)
		}
	}
}

func causeOf(refusal error) protocol.BusyCause {
	switch {
	case errors.Is(refusal, valkey.ErrBusy):
		return protocol.BusyWithScript
	case errors.Is(refusal, valkey.ErrFull):
		return protocol.BusyWithClients
	}
	return ""
}

func (w *watchdog) keepSuspension(s state, bundle *protocol.Bundle) {
	wanted := s.wantsSuspension(bundle)
	if wanted == s.suspended {
		return
	}
	if wanted {
		w.Log.Warn("suspending the server: it is too busy to be fenced, and its lease has ended")
		s.process.Suspend()
	} else {
		w.Log.Info("resuming the server")
		s.process.Resume()
	}
	w.update(func(s *state) { s.suspended = wanted })
}

// endPatience kills the script that keeps the server busy, or else gives the server up.
func (a *agent) endPatience(ctx context.Context, long stall) {
	ctx, cancel := context.WithTimeout(ctx, scriptKillLimit)
	defer cancel()
	notice := protocol.BusyNotice{Cause: long.cause, Waited: long.waited}
	notice.ScriptKilled = long.cause == protocol.BusyWithScript && a.server.KillScript(ctx) == nil
	a.Log.Warn("the server has been busy for too long", zap.String("cause", string(notice.Cause)), zap.Bool("scriptKilled", notice.ScriptKilled))
	wait, waiting := a.server.Waiting()
	a.update(func(s *state) {
		if waiting && wait.Since.Equal(long.since) && s.stall.since.Equal(long.since) {
			s.stall.overdue = true
		}
		s.notify(protocol.Notice{Busy: &notice})
	})
	a.publish()
}

// tell makes a notice of a primary's stall, or of any member's script.
func (w *watchdog) tell(ctx context.Context, s state) {
	if time.Since(w.toldAt) < noticeInterval || !s.confirmed && s.stall.cause != protocol.BusyWithScript {
		return
	}
	w.toldAt = time.Now()
	notice := protocol.BusyNotice{Cause: s.stall.cause, Waited: s.stall.waited}
	go func() {
		// The slow log can be read only once the stall is over.
		if wait, waiting := w.server.Waiting(); !waiting || !wait.Since.Equal(s.stall.since) {
			ctx, cancel := context.WithTimeout(ctx, stepLimit)
			defer cancel()
			notice.Command, _ = w.server.SlowestCommand(ctx, s.stall.since, slowAfter/3) // The cause alone will do.
		}
		w.Log.Warn("the server is too busy to answer", zap.String("cause", string(notice.Cause)), zap.String("command", notice.Command))
		w.update(func(s *state) { s.notify(protocol.Notice{Busy: &notice}) })
		w.publish()
	}()
}

func (a *agent) kill(s state, reason string) {
	a.Log.Warn("killing the server", zap.String("why", reason))
	a.update(func(s *state) { s.killedFor = reason })
	s.process.Kill()
}

// depose kills a primary that has been given up, so that it acknowledges nothing when it wakes.
func (a *agent) depose(term int64) error {
	s := a.read()
	if s.copy.Term != term || !s.givenUp() {
		return protocol.Refuse("its server is neither frozen nor past the busy timeout")
	}
	a.kill(s, s.deposalReason())
	return nil
}
