package effect

import (
	"errors"
	"time"
)

// ReportWait is how long a request for a report waits for the server. It is within what callers allow for a report.
const ReportWait = 300 * time.Millisecond

// ErrNoAnswer ends the wait for a poll. The poll itself goes on, so a server that is always slow is still seen.
var ErrNoAnswer = errors.New("the server did not answer in time")

// Poller has a core poll its server once at a time, so that an older result never replaces a newer one. Callers that wait
// together share one poll. The zero value is ready to use.
type Poller struct {
	startedAt time.Time
	took      time.Duration
	// current wait for the poll in flight, and next for the one after it.
	current, next []waiter
}

type waiter struct {
	deadline time.Time
	done     func(error)
}

// Await calls done with the outcome of a poll that begins after this call, or with ErrNoAnswer at the deadline.
func (p *Poller) Await(deadline time.Time, done func(error)) {
	p.next = append(p.next, waiter{deadline, done})
}

// Start reports whether the core is to emit a poll now. It must then call Finish with the outcome.
func (p *Poller) Start(now time.Time) bool {
	if !p.startedAt.IsZero() || len(p.next) == 0 {
		return false
	}
	p.startedAt, p.current, p.next = now, p.next, nil
	return true
}

// Finish resumes those that waited for the poll.
func (p *Poller) Finish(now time.Time, err error) {
	waiters := p.current
	p.took, p.startedAt, p.current = now.Sub(p.startedAt), time.Time{}, nil
	for _, w := range waiters {
		w.done(err)
	}
}

// Expire resumes the first waiter whose deadline has passed, and reports whether there was one.
func (p *Poller) Expire(out *Outbox) bool {
	for _, waiters := range [...]*[]waiter{&p.current, &p.next} {
		for i, w := range *waiters {
			if out.Due(w.deadline) {
				*waiters = append((*waiters)[:i:i], (*waiters)[i+1:]...)
				w.done(ErrNoAnswer)
				return true
			}
		}
	}
	return false
}

// Pace returns the interval between polls that should be frequent. A poll is slow on a node that is short of CPU, and
// frequent polls there would starve the server further.
func (p *Poller) Pace(shortest, longest time.Duration) time.Duration {
	const restPerPoll = 20
	return min(max(restPerPoll*p.took, shortest), longest)
}
