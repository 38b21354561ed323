package follower

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/follower/apply"
	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// trialHold ends by itself, so a follower that dies in it costs the source no more than that.
	trialHold = 2 * time.Second
	// longestCutover ends a try in which a primary of the instance hangs.
	longestCutover = 3 * trialHold
	// quietPeriod is how long a source whose writes cannot be held must have had none.
	quietPeriod = 5 * time.Second
	// tolerated is how often key counts may differ before a person is told.
	tolerated = 3
)

// cutoverTries keeps cutovers that fail from holding the source's writes most of the time.
type cutoverTries struct {
	failures int
	next     time.Time
	obstacle error
}

var (
	errUnattended = errors.New("the cutover waits for the operator, which must open the instance")
	errCatchingUp = errors.New("the cutover waits for the instance to catch up")
	errWriting    = fmt.Errorf("the cutover waits for %v without writes: stop the source's writers, or give its account +client|pause +client|unpause", quietPeriod)
	errFailedOver = errors.New("the source has changed its primary during the cutover")
)

// cutOverSafely reports whether it has sealed the copy. An error ends the attempt.
func (f *Follower) cutOverSafely(ctx context.Context, p *pump) (bool, error) {
	if token := problemIn(f.tries.obstacle).Token; token != "" && token == ordersOf(f.env.Bundle()).Confirmed {
		f.tries = cutoverTries{}
		return false, &upstream.GapError{Why: "the key counts differed"}
	}
	survey, obstacle := f.readiness(p)
	if obstacle != nil {
		f.board.linked(obstacle)
		return false, nil
	}
	run := &cutover{pump: p, source: f.source, first: survey}
	obstacle = run.carryOut(ctx)
	if run.isSealed {
		return true, nil
	}
	f.tries.obstacle, f.tries.next = obstacle, time.Now().Add(time.Second)
	if !errors.Is(obstacle, errWriting) {
		f.tries.failures++
		f.tries.next = time.Now().Add(min(trialHold<<min(f.tries.failures, 5), time.Minute))
	}
	if problem := problemIn(obstacle); problem.Cause == protocol.CountsDiffer && f.tries.failures < tolerated {
		f.tries.obstacle = errors.New(problem.Message)
	} else if problem.Cause == protocol.CountsDiffer {
		problem.Token = tokenFor(p.feeds.copyID, survey)
		f.tries.obstacle = &problem
	}
	// The instance may be gone for long. If it may have been sealed, only its bookmarks can tell whether to release.
	if f.leftHeld = run.mayHaveHeld; f.leftHeld && !run.mayHaveSealed {
		f.leftHeld = f.releaseSource(context.WithoutCancel(ctx)) != nil
	}
	if run.mayHaveHeld || run.broken != nil {
		return false, cmp.Or(run.broken, obstacle)
	}
	return false, nil
}

// readiness returns a survey of the servers to hold, or why a cutover would not get far.
func (f *Follower) readiness(p *pump) (upstream.Survey, error) {
	switch {
	case time.Now().Before(f.tries.next):
		return upstream.Survey{}, f.tries.obstacle
	case !f.env.IsAttended():
		return upstream.Survey{}, errUnattended
	case time.Since(p.lag.syncedAt) > trialHold/2:
		return upstream.Survey{}, errCatchingUp
	}
	survey := f.source.Since(time.Now())
	return survey, primariesAnswer(survey)
}

func primariesAnswer(survey upstream.Survey) error {
	for _, shard := range survey.Shards {
		if shard.Err != nil {
			return fmt.Errorf("the cutover waits for the source's primary: %w", shard.Err)
		}
	}
	return survey.Unsettled()
}

// cutover is one try at a safe one.
type cutover struct {
	pump   *pump
	source *upstream.Source
	// first is the survey that it began with.
	first upstream.Survey

	mayHaveHeld, mayHaveSealed, isSealed bool
	// broken is an error of the instance or of a stream.
	broken error
}

func (c *cutover) carryOut(ctx context.Context) error {
	primaries, writer := c.first.Primaries(), c.pump.writer
	defer time.AfterFunc(longestCutover, writer.Close).Stop()
	if err := c.source.HoldWrites(ctx, primaries, trialHold); errors.Is(err, upstream.ErrMayNotHold) {
		return c.withoutHold(ctx)
	} else if err != nil {
		return err
	}
	if err := c.converge(ctx); err != nil {
		return err
	}

	// From here on the source stays held unless someone releases it, so the instance must remember first.
	c.mayHaveHeld = true
	if c.broken = writer.NoteHold(true); c.broken != nil {
		return c.broken
	}
	if err := c.source.HoldWrites(ctx, primaries, valkey.SupersededHold); err != nil {
		return err
	}
	// The trial may have lapsed, or been ended by someone else.
	last, err := c.catchUp(ctx)
	if err != nil {
		return err
	}
	// A replica that is promoted later must not take writes either. A held replica passes no more on, so this comes last.
	if err := c.source.HoldWrites(ctx, last.Replicas(), valkey.SupersededHold); err != nil {
		return err
	}
	if err := c.isUnchanged(c.source.Since(time.Now())); err != nil {
		return err
	}
	return c.seal(protocol.CutoverOutcome{Held: true, Unheld: strings.Join(last.Unasked(), ", ")})
}

func (c *cutover) withoutHold(ctx context.Context) error {
	isQuiet := func() bool { return time.Since(c.pump.clientWroteAt) > quietPeriod }
	if !isQuiet() {
		return errWriting
	} else if err := c.converge(ctx); !isQuiet() {
		return errWriting
	} else if err != nil {
		return err
	}
	return c.seal(protocol.CutoverOutcome{})
}

func (c *cutover) seal(outcome protocol.CutoverOutcome) error {
	if c.broken = c.pump.writer.Settle(); c.broken != nil {
		return c.broken
	}
	c.mayHaveSealed, c.broken = true, c.pump.writer.Seal(outcome)
	c.isSealed = c.broken == nil
	return c.broken
}

func (c *cutover) isUnchanged(now upstream.Survey) error {
	if err := primariesAnswer(now); err != nil {
		return err
	}
	same := func(a, b upstream.Server) bool { return a.RunID == b.RunID && a.Stream == b.Stream }
	if !slices.EqualFunc(c.first.Primaries(), now.Primaries(), same) {
		return errFailedOver
	}
	return nil
}

// catchUp applies all that the source has now, and returns the survey that said how much that is.
func (c *cutover) catchUp(ctx context.Context) (upstream.Survey, error) {
	survey := c.source.Since(time.Now())
	if err := c.isUnchanged(survey); err != nil {
		return survey, err
	}
	offsets, known := c.pump.feeds.heads(survey)
	if !known {
		return survey, errFailedOver
	}
	var reached bool
	if reached, c.broken = c.pump.drain(ctx, offsets, trialHold*3/4); !reached || c.broken != nil {
		return survey, cmp.Or(c.broken, errCatchingUp)
	}
	return survey, nil
}

// converge catches up, and compares the key counts. A source that is not held may expire keys in between.
func (c *cutover) converge(ctx context.Context) error {
	survey, err := c.catchUp(ctx)
	if err != nil {
		return err
	}
	theirs, _ := survey.Keys()
	var ours map[int]int64
	if ours, c.broken = c.pump.writer.Keys(); c.broken != nil || maps.Equal(ours, theirs) {
		return c.broken
	}
	databases := slices.Sorted(maps.Keys(theirs))
	databases = slices.AppendSeq(databases, maps.Keys(ours))
	differing := databases[slices.IndexFunc(databases, func(database int) bool { return ours[database] != theirs[database] })]
	return &protocol.FollowerError{Cause: protocol.CountsDiffer, Message: fmt.Sprintf(
		"every write has arrived, yet database %d has %d keys in the source and %d here", differing, theirs[differing], ours[differing])}
}

// release lets the source serve again after a cutover that did not finish.
func (f *Follower) release(ctx context.Context, writer *apply.Writer, contents apply.Contents) error {
	err := f.releaseSource(ctx)
	if f.leftHeld = err != nil; errors.Is(err, upstream.ErrMayNotHold) {
		return nil // The only way on is to finish the cutover.
	} else if err != nil || contents.Holding != protocol.HoldsCopy {
		return err // The next full copy replaces whatever bookmarks there are.
	}
	return writer.NoteHold(false)
}

func (f *Follower) releaseSource(ctx context.Context) error {
	survey := f.source.Since(time.Now())
	var servers []upstream.Server
	for _, shard := range survey.Shards {
		if shard.Err == nil {
			servers = append(servers, shard.Primary)
		}
	}
	return cmp.Or(f.source.ReleaseWrites(ctx, append(servers, survey.Replicas()...)), primariesAnswer(survey))
}

// force applies what has already arrived.
func (f *Follower) force(ctx context.Context, p *pump) error {
	received := p.feeds.received()
	// A transaction that was cut short never ends, and deletions wait for a source that can vouch for them.
	for before := int64(-1); p.feeds.behind(received) != before; {
		before = p.feeds.behind(received)
		if _, err := p.drain(ctx, received, time.Second); err != nil {
			return err
		}
	}
	p.lag.measure(f.source.Latest(), p.feeds)
	f.board.measured(p.lag.syncedAt, max(p.lag.lastKnown(p.feeds), p.feeds.behind(received)))
	return nil
}
