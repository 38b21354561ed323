// Package follower keeps an instance in step with a source, and cuts over.
//
// It keeps nothing that matters: each attempt starts from the bookmarks in the instance. So a restart, a failover on
// either side and a broken link are all mended the same way.
package follower

import (
	"context"
	"errors"
	"fmt"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/follower/apply"
	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Env is what surrounds a follower.
type Env interface {
	// Bundle returns the newest.
	Bundle() *protocol.Bundle
	// Target returns the instance as it was last found whole, and why it is not whole now, if it is not.
	Target() (apply.Target, error)
	// IsAttended reports whether the operator would hear at once of a cutover, and so open the instance.
	IsAttended() bool
}

// Follower is one instance's.
type Follower struct {
	env    Env
	board  *Board
	source *upstream.Source

	// These outlast an attempt, so that trouble with the instance costs the source nothing.
	feeds  feeds
	copier copier
	tries  cutoverTries
	// leftHeld is true while a cutover that has not finished may hold the source's writes.
	leftHeld bool
	// forced is set once a copy has been given up as final.
	forced *protocol.CutoverOutcome
}

const (
	retryInterval = 100 * time.Millisecond
	// problemInterval is between attempts at something that needs a person.
	problemInterval = time.Second
)

// Run follows until the context ends. scratch is the folder for snapshots and journals.
func Run(ctx context.Context, env Env, board *Board, scratch string) {
	f := &Follower{env: env, board: board}
	f.source = upstream.Watch(ctx, func() *protocol.Upstream { return ordersOf(env.Bundle()).Upstream }, scratch)
	f.copier = copier{env: env, board: board, source: f.source}
	defer f.letGo()
	for ctx.Err() == nil {
		err := f.attempt(ctx)
		if err == nil {
			continue
		}
		if f.leftHeld {
			err = fmt.Errorf("a cutover was broken off, and the source's writes may be held until it can go on: %w", err)
		}
		if board.hindered(err); board.hasProblem() {
			upstream.Sleep(ctx, problemInterval)
		} else {
			upstream.Sleep(ctx, retryInterval)
		}
	}
}

func (f *Follower) letGo() {
	f.feeds.close()
	f.copier.discard()
}

func ordersOf(bundle *protocol.Bundle) protocol.Source {
	if bundle.Source == nil {
		return protocol.Source{}
	}
	return *bundle.Source
}

// premise is all in a bundle that decides what an instance is found to hold.
type premise struct {
	task         protocol.FollowerTask
	yielded      int64
	mayReplace   bool
	clientsWrite bool
}

func premiseOf(bundle *protocol.Bundle) premise {
	orders := ordersOf(bundle)
	return premise{orders.Task, orders.Yielded, orders.MayReplace, bundle.Access == ""}
}

var errOutdated = errors.New("the instance has changed")

// attempt lasts until something fails, or the premise or a primary changes.
func (f *Follower) attempt(ctx context.Context) error {
	given := premiseOf(f.env.Bundle())
	if given.task != protocol.TaskFollow {
		f.letGo()
		f.forced, f.leftHeld = nil, false
	}
	target, err := f.env.Target()
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	latest := func() apply.Target {
		now, _ := f.env.Target()
		return now
	}
	go func() {
		for ctx.Err() == nil && premiseOf(f.env.Bundle()) == given && target.SamePrimaries(latest()) {
			upstream.Sleep(ctx, retryInterval/2)
		}
		end(errOutdated)
	}()
	writer, err := apply.Connect(ctx, target, latest)
	if err == nil {
		err = f.work(ctx, writer, given)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (f *Follower) work(ctx context.Context, writer *apply.Writer, given premise) error {
	if given.task == protocol.TaskCleanUp {
		if err := writer.DropBookmarks(); err != nil {
			return err
		}
		return f.rest(ctx, given, apply.Contents{Holding: protocol.HoldsNoTrace})
	}
	mayWrite := given.task == protocol.TaskFollow && !given.clientsWrite
	if mayWrite {
		if err := writer.TakeOver(); err != nil {
			return err
		}
	}
	contents, err := writer.Assess(given.clientsWrite, given.yielded, given.mayReplace)
	if err != nil {
		return err
	}
	if f.forced != nil && contents.Holding == protocol.HoldsCopy {
		contents.Holding, contents.Outcome = protocol.HoldsFinalCopy, *f.forced
	}
	f.board.found(given, contents)
	switch {
	case contents.Holding == protocol.HoldsFinalCopy:
		return f.rest(ctx, given, contents)
	case !mayWrite || contents.Holding == protocol.HoldsOwnData:
		return f.inspect(ctx, writer)
	case contents.Holds || f.leftHeld:
		if err := f.release(ctx, writer, contents); err != nil && !f.isForced() {
			return err
		}
	}
	return f.follow(ctx, writer, given, contents)
}

// rest reports that there is no more to do under this premise.
func (f *Follower) rest(ctx context.Context, given premise, contents apply.Contents) error {
	f.board.found(given, contents)
	f.board.hindered(nil)
	f.letGo()
	<-ctx.Done()
	return nil
}

// inspect says early what would keep a copy from being made.
func (f *Follower) inspect(ctx context.Context, writer *apply.Writer) error {
	survey := f.source.Since(time.Now())
	if err := survey.Unreachable(); err != nil {
		return f.source.Blame(err)
	} else if err := writer.CheckFit(survey); err != nil {
		return err
	}
	f.board.hindered(nil)
	upstream.Sleep(ctx, problemInterval)
	return nil
}

func (f *Follower) isForced() bool { return ordersOf(f.env.Bundle()).Cutover == protocol.CutoverForce }

// follow applies the source's writes for as long as that can be done, and then makes a full copy.
func (f *Follower) follow(ctx context.Context, writer *apply.Writer, given premise, contents apply.Contents) error {
	why := contents.Flaw
	if why == nil {
		f.feeds.resume(f.source, contents)
		why = f.pump(ctx, writer, contents)
	}
	// Force gives up whatever stands in the way.
	if f.isForced() && contents.Holding == protocol.HoldsCopy {
		f.forced = &protocol.CutoverOutcome{Forced: true, GivenUp: f.board.lag()}
		return nil
	} else if contents.Flaw == nil && !isMendedByCopy(why) && problemIn(why).Cause != protocol.DoesNotFit {
		return why
	} else if contents.Flaw == nil {
		// The instance has come further since it was assessed.
		var err error
		if contents, err = writer.Assess(false, given.yielded, given.mayReplace); err != nil {
			return err
		}
	}
	return f.copier.replace(ctx, writer, contents, why, &f.feeds)
}

func isMendedByCopy(err error) bool {
	return isGap(err) || problemIn(err).Cause == protocol.CannotHold
}

func isGap(err error) bool {
	_, is := errors.AsType[*upstream.GapError](err)
	return is
}
