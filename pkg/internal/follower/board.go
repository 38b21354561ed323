package follower

import (
	"errors"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/follower/apply"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Board is where a follower posts what it knows, for others to read at any time.
type Board struct {
	// Changed is called after each post.
	Changed func()

	mu     sync.Mutex
	report protocol.FollowerReport
	// given is the premise under which the report's Holding was found.
	given  premise
	copyID int64
	synced time.Time
}

// Report returns what is known under a bundle. What was found under another premise would mislead.
func (b *Board) Report(bundle *protocol.Bundle) protocol.FollowerReport {
	b.mu.Lock()
	defer b.mu.Unlock()
	report := b.report
	if !b.synced.IsZero() && report.Holding != protocol.HoldsFinalCopy {
		report.Lag.Seconds = max(int64(time.Since(b.synced)/time.Second), 0)
	}
	if b.given != premiseOf(bundle) {
		report.Holding, report.Linked = "", false
	}
	return report
}

func (b *Board) post(change func(*protocol.FollowerReport)) {
	defer b.Changed()
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.report)
}

func (b *Board) found(given premise, contents apply.Contents) {
	b.post(func(r *protocol.FollowerReport) {
		if contents.ID != b.copyID || contents.SyncedAt.After(b.synced) {
			b.synced = contents.SyncedAt
		}
		b.given, b.copyID, r.Holding, r.Outcome = given, contents.ID, contents.Holding, contents.Outcome
		if contents.Holding == protocol.HoldsFinalCopy || contents.Holding == protocol.HoldsNoTrace {
			r.Lag, r.WantsCopy = protocol.Lag{}, ""
		}
	})
}

// linked says that writes are applied, and what a cutover waits for, if anything.
func (b *Board) linked(obstacle error) {
	b.post(func(r *protocol.FollowerReport) {
		r.Linked, r.Problem, r.Waiting = true, problemIn(obstacle), waitingFor(obstacle)
	})
}

// hindered says that writes are not applied, and why if that is known.
func (b *Board) hindered(why error) {
	b.post(func(r *protocol.FollowerReport) {
		r.Linked, r.Problem, r.Waiting = false, problemIn(why), waitingFor(why)
	})
}

func problemIn(err error) protocol.FollowerError {
	if problem, is := errors.AsType[*protocol.FollowerError](err); is {
		return *problem
	}
	return protocol.FollowerError{}
}

func waitingFor(err error) string {
	if err == nil || problemIn(err).Cause != "" {
		return ""
	}
	return err.Error()
}

func (b *Board) measured(syncedAt time.Time, behind int64) {
	b.post(func(r *protocol.FollowerReport) { b.synced, r.Lag.Bytes = syncedAt, behind })
}

func (b *Board) hasProblem() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.report.Problem.Cause != ""
}

func (b *Board) syncedAt() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.synced
}

func (b *Board) lag() protocol.Lag {
	b.mu.Lock()
	defer b.mu.Unlock()
	return protocol.Lag{Bytes: b.report.Lag.Bytes, Seconds: max(int64(time.Since(b.synced)/time.Second), 0)}
}
