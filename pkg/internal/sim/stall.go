package sim

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// scriptThreshold is how long a script runs before the server answers BUSY.
const scriptThreshold = 5 * time.Second

// stall models a server that does not answer, and the agent's one connection to it.
type stall struct {
	// frozen counts the faults that have stopped the process, and suspended is the agent's doing.
	frozen    int
	suspended bool
	thawedAt  instant
	// stalls counts the times that it has been busy, and busyAt is when the last began.
	stalls int
	busyAt instant
	busy   *work
	// wait describes the commands that have had no answer. The first of waiting is on the wire, and the rest await their turn.
	wait    valkey.Wait
	waiting []*waitingCommand
}

// work is what keeps a server busy.
type work struct {
	since instant
	// script is true if the server comes to answer BUSY, and killable if that script has not written.
	script, killable bool
}

type waitingCommand struct {
	run  func(error)
	done bool
}

func (t *stall) stalled() bool { return t.frozen > 0 || t.suspended || t.busy != nil }

func (s *server) answersBusy() bool {
	return s.busy != nil && s.busy.script && s.frozen == 0 && !s.suspended && s.w.since(s.busy.since) >= scriptThreshold
}

// send has the agent send a command. run is called with nil when the server runs it, or with the reason why it does not.
// timedOut is called first if the agent gives up. A timeout of zero is none.
func (s *server) send(timeout time.Duration, run func(error), timedOut func()) {
	if !s.alive {
		run(errReset)
		return
	}
	if !s.stalled() {
		s.wait = valkey.Wait{}
		run(nil)
		return
	}
	if s.wait.Since.IsZero() {
		s.wait.Since = s.clock()
	}
	if s.answersBusy() {
		s.wait.Refusal = valkey.ErrBusy
		run(valkey.ErrBusy)
		return
	}
	c := &waitingCommand{run: run}
	s.waiting = append(s.waiting, c)
	if timeout != 0 {
		s.w.after(timeout, func() {
			if !c.done {
				c.done = s.waiting[0] != c
				timedOut()
			}
		})
	}
}

func (s *server) answerWaiting(err error) {
	waiting := s.waiting
	s.waiting = nil
	for _, c := range waiting {
		if !c.done {
			c.done = true
			c.run(err)
		}
	}
}

func (s *server) failWaiting() {
	s.wait = valkey.Wait{}
	s.answerWaiting(errReset)
}

// wake runs the writes that waited in clients' sockets before the agent's commands, which is the worst order.
func (s *server) wake() {
	if !s.responsive() {
		return
	}
	s.troubledAt = s.w.now
	s.w.oracle.offerWrites(s)
	s.wait = valkey.Wait{}
	s.answerWaiting(nil)
}

func (s *server) beginWork(w *work) {
	s.stalls, s.busyAt = s.stalls+1, s.w.now
	w.since, s.busy, s.troubledAt = s.w.now, w, s.w.now
	s.w.after(scriptThreshold, func() {
		if s.answersBusy() && len(s.waiting) > 0 {
			s.wait.Refusal = valkey.ErrBusy
			s.answerWaiting(valkey.ErrBusy)
		}
	})
}

func (s *server) endWork(w *work) {
	if s.busy == w {
		s.busy = nil
		// Its agent has then not seen the promotion, and has no lease to suspend it by.
		if elected := s.w.oracle.lastPromotion[s.pod.set.shard]; s.clusterNode != nil && elected.by != s && w.since-s.promotedAt < clientTick {
			s.thawedAt = s.w.now
		}
		s.wake()
	}
}

func (s *server) killScript() error {
	if !s.answersBusy() || !s.busy.killable {
		return valkey.ErrBusy
	}
	s.endWork(s.busy)
	return nil
}

func (s *server) symptoms() (seen membercore.Symptoms) {
	seen.Wait, seen.Stopped = s.wait, s.frozen > 0 || s.suspended
	seen.Runnable = s.busy != nil && !seen.Stopped
	return seen
}
