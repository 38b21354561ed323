package upstream

import (
	"context"
	"errors"
	"sync"

	"valkeeper.dev/valkeeper/pkg/slots"
)

// GapError is for writes that cannot be had any more. Only a full copy mends that.
type GapError struct{ Why string }

func (e *GapError) Error() string { return e.Why }

// ErrResharded is the gap that a moved slot leaves. Its keys are deleted on one stream and restored on another, in no order.
var ErrResharded = &GapError{Why: "the source has moved slots between its shards"}

var errConnecting = errors.New("connecting to the source")

// Feed receives one shard's writes into a journal, from whichever of its servers suits best.
type Feed struct {
	source  *Source
	slots   slots.Set
	journal *journal
	stop    context.CancelFunc
	stopped chan struct{}

	mu    sync.Mutex
	state feedState
}

type feedState struct {
	// stream is the latest replication ID. Its history includes that of the earlier ones.
	stream, runID string
	// reach is an offset that someone has already applied, so a server must have come that far.
	reach int64
	// applied is how far the writes have been released.
	applied int64
	// confirmed is an offset up to which the shard is known to have kept its slots.
	confirmed int64
	// err is nil while writes arrive.
	err error
}

// Resume receives the writes after from. Some have been applied already, up to the position furthest.
func (s *Source) Resume(from, furthest Position) *Feed {
	return s.startFeed(from.Offset, furthest, nil)
}

func (s *Source) startFeed(offset int64, furthest Position, first *link) *Feed {
	ctx, stop := context.WithCancel(s.life)
	f := &Feed{
		source: s, slots: furthest.Slots, journal: newJournal(s.scratch, offset), stop: stop, stopped: make(chan struct{}),
		state: feedState{stream: furthest.Stream, runID: furthest.RunID, reach: furthest.Offset, confirmed: furthest.Offset, err: errConnecting},
	}
	go func() {
		defer close(f.stopped)
		defer f.journal.close()
		f.receive(ctx, first)
	}()
	return f
}

// Close disconnects, and drops the journal.
func (f *Feed) Close() {
	f.stop()
	<-f.stopped
}

func (f *Feed) current() feedState {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state
}

func (f *Feed) update(change func(*feedState)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.state)
}

// Err returns why no writes arrive, or nil. Even after a *GapError the feed keeps trying, since the right server may be back soon.
func (f *Feed) Err() error { return f.current().err }

// Received returns the offset up to which the writes are in the journal.
func (f *Feed) Received() int64 {
	_, end := f.journal.bounds()
	return end
}

// Stream returns the latest replication ID.
func (f *Feed) Stream() string { return f.current().stream }

// Serves reports whether the journal has, or will get, the writes after an offset.
func (f *Feed) Serves(offset int64) bool {
	first, _ := f.journal.bounds()
	return offset >= first
}

// Release says that the writes up to an offset have been applied.
func (f *Feed) Release(offset int64) {
	f.journal.release(offset)
	f.update(func(s *feedState) { s.applied = offset })
}

func (f *Feed) hasGap() bool {
	_, is := errors.AsType[*GapError](f.Err())
	return is
}
