// Package panics carries a panic from a goroutine to the one that waits for it. Left where it arose, it would end the
// process, whatever the waiting one recovers from.
package panics

import (
	"fmt"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
)

// Error is a panic that was caught, with the stack that raised it.
type Error struct{ Cause, Stack string }

func (e *Error) Error() string { return e.Cause + "\n" + e.Stack }

// Catch runs work, and returns its panic or nil.
func Catch(work func()) (caught *Error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *Error:
			caught = cause
		default:
			caught = &Error{Cause: fmt.Sprint(cause), Stack: string(debug.Stack())}
		}
	}()
	work()
	return nil
}

// Group is an errgroup that raises its goroutines' first panic in Wait. The zero value is ready to use.
type Group struct{ running errgroup.Group }

// Go runs work in a goroutine.
func (g *Group) Go(work func()) {
	g.running.Go(func() error {
		if caught := Catch(work); caught != nil {
			return caught
		}
		return nil
	})
}

// Wait returns, or panics, once every goroutine has ended.
func (g *Group) Wait() {
	if caught := g.running.Wait(); caught != nil {
		panic(caught)
	}
}

// Each runs job(0) to job(n-1) in a Group, at most limit at a time, and waits for them.
func Each(n, limit int, job func(i int)) {
	var group Group
	group.running.SetLimit(limit)
	for i := range n {
		group.Go(func() { job(i) })
	}
	group.Wait()
}
