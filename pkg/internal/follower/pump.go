package follower

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/follower/apply"
	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	// A batch is committed when it is this large or this old. Each costs the instance a transaction and a bookmark.
	batchSize = 512 << 10
	batchAge  = 10 * time.Millisecond
	// reviewInterval is how often the pump looks up from its work.
	reviewInterval = 100 * time.Millisecond
	silenceNoticed = 3 * time.Second
)

// pump moves writes from the feeds to the instance.
type pump struct {
	writer *apply.Writer
	feeds  *feeds
	lag    lagMeter
	chunks chan arrival
	// taken is how far each stream has been given to the writer.
	taken []upstream.Position
	// clientWroteAt is when a write was last taken that no server makes by itself.
	clientWroteAt time.Time
}

// arrival is a chunk of a stream, or the reason that there will be no more.
type arrival struct {
	stream int
	chunk  upstream.Chunk
	err    error
}

// pump runs until something fails or a cutover is done.
func (f *Follower) pump(ctx context.Context, writer *apply.Writer, contents apply.Contents) error {
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	began := time.Now()
	p := &pump{
		writer: writer, feeds: &f.feeds, lag: lagMeter{syncedAt: f.board.syncedAt()}, chunks: make(chan arrival, 2),
		taken: slices.Clone(contents.From), clientWroteAt: began,
	}
	for i, feed := range f.feeds.all {
		hand := func(next arrival) error {
			select {
			case p.chunks <- next:
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		reading.Go(func() {
			_ = hand(arrival{err: feed.Read(ctx, contents.From[i], func(chunk upstream.Chunk) error { return hand(arrival{i, chunk, nil}) })})
		})
	}
	for {
		if err := p.runFor(ctx, reviewInterval, func() bool { return false }); err != nil {
			return err
		}
		if done, err := f.review(ctx, p, time.Since(began)); done || err != nil {
			return err
		}
	}
}

// review reports how following goes, and cuts over if that is asked for.
func (f *Follower) review(ctx context.Context, p *pump, age time.Duration) (done bool, err error) {
	behind := p.lag.measure(f.source.Latest(), p.feeds)
	f.board.measured(p.lag.syncedAt, behind)
	hopeless, trouble := p.feeds.trouble()
	if f.isForced() {
		return true, f.force(ctx, p)
	} else if hopeless {
		// What has arrived is kept, since the source may never give a copy.
		if _, err := p.drain(ctx, p.feeds.received(), gapGrace); err != nil {
			return false, err
		}
		return false, trouble
	}
	// A problem that has ended one attempt will soon end this one too, and must not seem mended in between.
	if age < problemInterval && f.board.hasProblem() {
		return false, nil
	}
	// A link to a source that has fallen silent takes a minute to break.
	if trouble == nil && time.Since(p.lag.syncedAt) > silenceNoticed {
		trouble = f.source.Latest().Unreachable()
	}
	if trouble != nil {
		f.board.hindered(trouble)
		return false, nil
	}
	f.copier.discard()
	if ordersOf(f.env.Bundle()).Cutover != protocol.CutoverSafe {
		f.tries = cutoverTries{}
		f.board.linked(nil)
		return false, nil
	}
	return f.cutOverSafely(ctx, p)
}

// runFor applies and commits for a time, or until it is done.
func (p *pump) runFor(ctx context.Context, limit time.Duration, done func() bool) error {
	end := time.NewTimer(limit)
	defer end.Stop()
	var due <-chan time.Time
	for !done() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-end.C:
			return p.commit()
		case <-due:
		case next := <-p.chunks:
			if err := p.take(next); err != nil {
				return err
			}
			if p.writer.Pending() < batchSize {
				if due == nil {
					due = time.After(batchAge)
				}
				continue
			}
		}
		due = nil
		if err := p.commit(); err != nil {
			return err
		}
	}
	return nil
}

func (p *pump) take(next arrival) error {
	if next.err != nil {
		// The stream may never go on, so what came before must not wait for more.
		return cmp.Or(p.commit(), next.err)
	}
	if err := p.writer.Apply(next.stream, next.chunk); isMendedByCopy(err) {
		return cmp.Or(p.commit(), err)
	} else if err != nil {
		return err
	}
	p.taken[next.stream] = next.chunk.To
	if slices.ContainsFunc(next.chunk.Writes, func(w upstream.Write) bool { return !upstream.IsDeletion(w.Command) && w.Command.Name() != "PUBLISH" }) {
		p.clientWroteAt = time.Now()
	}
	return nil
}

func (p *pump) commit() error {
	if err := p.writer.Commit(p.lag.syncedAt); err != nil {
		return err
	}
	copy(p.feeds.applied, p.taken)
	for i, feed := range p.feeds.all {
		feed.Release(p.taken[i].Offset)
	}
	return nil
}

// drain reports whether the offsets were reached within the limit.
func (p *pump) drain(ctx context.Context, offsets []int64, limit time.Duration) (bool, error) {
	reached := func() bool { return p.feeds.behind(offsets) == 0 }
	err := p.runFor(ctx, limit, reached)
	return reached(), err
}
