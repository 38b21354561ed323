package follower

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/follower/apply"
	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// copier makes full copies. It deletes nothing until every snapshot is on its disk and has been found fit.
type copier struct {
	env    Env
	board  *Board
	source *upstream.Source
	// staged outlasts a load that the instance has broken off.
	staged *staged
	// failure is why the last copy was given up. Each costs the source a fork, so the next one waits.
	failure backoff
}

// staged are snapshots that may replace the instance's data.
type staged struct {
	snapshots []upstream.Snapshot
	takenAt   time.Time
	keys      int64
	// yielded is that of the bundle under which they were allowed to.
	yielded int64
}

type backoff struct {
	err  error
	wait time.Duration
	at   time.Time
	// generation is the bundle's. Another may have mended the cause.
	generation int64
}

func (c *copier) discard() {
	if c.staged == nil {
		return
	}
	for _, snapshot := range c.staged.snapshots {
		snapshot.Feed.Close()
		snapshot.Discard()
	}
	c.staged = nil
	c.board.post(func(r *protocol.FollowerReport) { r.WantsCopy, r.CopiedKeys, r.TotalKeys = "", 0, 0 })
}

func (c *copier) giveUp(err error) error {
	shortest, longest := time.Second, time.Minute
	if problemIn(err).Cause != "" {
		shortest, longest = 30*time.Second, 10*time.Minute
	}
	c.discard()
	c.failure = backoff{err, min(max(2*c.failure.wait, shortest), longest), time.Now(), c.env.Bundle().Generation}
	return err
}

// replace makes a full copy, and hands its feeds on.
func (c *copier) replace(ctx context.Context, writer *apply.Writer, contents apply.Contents, why error, feeds *feeds) error {
	bundle := c.env.Bundle()
	if c.staged != nil && c.staged.yielded != ordersOf(bundle).Yielded {
		c.discard()
	}
	if c.staged == nil {
		if time.Since(c.failure.at) < c.failure.wait && bundle.Generation == c.failure.generation {
			return c.failure.err
		} else if err := c.stage(ctx, writer, contents, why); err != nil {
			return err
		}
	}
	c.board.post(func(r *protocol.FollowerReport) {
		r.WantsCopy, r.CopiedKeys, r.TotalKeys = why.Error(), 0, c.staged.keys
	})
	c.board.hindered(errors.New("shutting clients out for a full copy"))
	for ; !c.isClosed(); upstream.Sleep(ctx, retryInterval/2) {
		if ctx.Err() != nil || c.isForestalled(contents) {
			return nil
		}
	}
	if c.isForestalled(contents) {
		return nil
	}
	return c.load(writer, feeds)
}

// isForestalled reports whether a person has chosen to go on with the copy that there is.
func (c *copier) isForestalled(contents apply.Contents) bool {
	return ordersOf(c.env.Bundle()).Cutover == protocol.CutoverForce && contents.Holding == protocol.HoldsCopy
}

func (c *copier) isClosed() bool {
	target, err := c.env.Target()
	return err == nil && target.IsClosed && c.env.Bundle().Access == protocol.Closed
}

var errResharding = errors.New("the source is moving slots between its shards")

func (c *copier) stage(ctx context.Context, writer *apply.Writer, contents apply.Contents, why error) error {
	yielded, before := ordersOf(c.env.Bundle()).Yielded, c.source.Since(time.Now())
	if err := c.permit(writer, contents, before, why); err != nil {
		return err
	}
	c.board.hindered(errors.New("fetching the source's snapshots, since " + why.Error()))
	c.board.post(func(r *protocol.FollowerReport) { r.Fetching = true })
	defer c.board.post(func(r *protocol.FollowerReport) { r.Fetching = false })
	snapshots, err := c.download(ctx, contents, before)
	if err != nil {
		return c.giveUp(err)
	}
	// The source may have restarted, or moved slots, in between.
	after := c.source.Since(time.Now())
	_, keys := after.Keys()
	c.staged = &staged{snapshots, before.At, keys, yielded}
	if err := cmp.Or(c.permit(writer, contents, after, why), isSourceOf(after, snapshots)); err != nil {
		c.discard()
		return err
	}
	for _, snapshot := range snapshots {
		if contents.Keys == 0 {
			break // The load finds the same, and there is nothing to lose.
		} else if err := writer.CheckSnapshot(snapshot); err != nil {
			return c.giveUp(err)
		}
	}
	return nil
}

// download ends early for a forced cutover, which must not wait for a source that hangs.
func (c *copier) download(ctx context.Context, contents apply.Contents, survey upstream.Survey) ([]upstream.Snapshot, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer stop()
		for ctx.Err() == nil && !c.isForestalled(contents) {
			upstream.Sleep(ctx, retryInterval)
		}
	}()
	return c.source.Download(ctx, survey)
}

// permit returns what stands in the way of replacing the instance's data by the source's.
func (c *copier) permit(writer *apply.Writer, contents apply.Contents, source upstream.Survey, why error) error {
	flaw := problemIn(why)
	if err := source.Unsettled(); err != nil && flaw.Cause != "" {
		return why
	} else if err != nil && contents.ID == 0 {
		return c.source.Blame(err)
	} else if err != nil {
		return err
	} else if c.source.IsResharding() {
		return errResharding
	} else if err := writer.CheckFit(source); err != nil {
		return err
	}
	_, keys := source.Keys()
	doubt := contents.Doubt(source)
	if doubt == "" && contents.ID == 0 && ordersOf(c.env.Bundle()).Presumed && keys < contents.Keys/2 {
		doubt = "the source may not be the instance that took this one's data over"
	}
	if doubt != "" {
		flaw = protocol.FollowerError{Cause: protocol.SourceIsStranger, Message: fmt.Sprintf(
			"%s: it has %d keys, and this instance keeps its %d", doubt, keys, contents.Keys)}
	}
	// A write that cannot be repeated will probably come again, and each full copy shuts clients out.
	if flaw.Token = tokenFor(contents.ID, source); flaw.Cause != "" && flaw.Token != ordersOf(c.env.Bundle()).Confirmed {
		return &flaw
	}
	return nil
}

// tokenFor names one copy and one set of processes, so that a word which is left in git allows nothing later.
func tokenFor(copyID int64, source upstream.Survey) string {
	sum := sha256.New()
	_, _ = fmt.Fprint(sum, copyID)
	for _, shard := range source.Shards {
		head, _ := shard.Head()
		_, _ = fmt.Fprint(sum, head.RunID)
	}
	return fmt.Sprintf("copy-%.4x", sum.Sum(nil))
}

func positionsOf(snapshots []upstream.Snapshot) []upstream.Position {
	positions := make([]upstream.Position, len(snapshots))
	for i, snapshot := range snapshots {
		positions[i] = snapshot.Position
	}
	return positions
}

// isSourceOf fails unless the snapshots are of the servers that a survey has found.
func isSourceOf(survey upstream.Survey, snapshots []upstream.Snapshot) error {
	positions := positionsOf(snapshots)
	if !survey.HasShards(positions) {
		return errResharding
	}
	for i, position := range positions {
		if head, _ := survey.Shards[i].Head(); !head.Descends(position.Stream, position.Offset) {
			return fmt.Errorf("%s has changed while its snapshot was fetched", head.Address)
		}
	}
	return nil
}

func (c *copier) load(writer *apply.Writer, feeds *feeds) error {
	feeds.close()
	c.board.post(func(r *protocol.FollowerReport) {
		r.Holding, r.Waiting = protocol.HoldsPart, "loading the source's snapshots"
	})
	id, snapshots := time.Now().UnixNano(), c.staged.snapshots
	if err := writer.StartOver(id, c.staged.yielded, positionsOf(snapshots), c.staged.takenAt); err != nil {
		return err
	}
	leftOut, err := writer.Load(snapshots, func(keys int) {
		c.board.post(func(r *protocol.FollowerReport) { r.CopiedKeys += int64(keys) })
	})
	if problemIn(err).Cause != "" {
		return c.giveUp(err)
	} else if err != nil {
		return err
	}
	feeds.adopt(id, snapshots)
	for _, snapshot := range snapshots {
		snapshot.Discard()
	}
	c.staged, c.failure = nil, backoff{}
	c.board.post(func(r *protocol.FollowerReport) {
		r.Holding, r.Waiting, r.WantsCopy, r.CopiedKeys, r.TotalKeys, r.LeftOut = "", "", "", 0, 0, leftOut
	})
	return nil
}
