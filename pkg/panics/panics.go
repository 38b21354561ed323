// Package panics carries a panic from a goroutine to the one that waits for it. Left where it arose, it would end the
// process, whatever the waiting one recovers from.
package panics

import (
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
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

// Group is a sync.WaitGroup that raises its goroutines' first panic in Wait. The zero value is ready to use.
type Group struct {
	running sync.WaitGroup
	first   atomic.Pointer[Error]
}

// Go runs work in a goroutine.
func (g *Group) Go(work func()) {
	g.running.Go(func() { g.first.CompareAndSwap(nil, Catch(work)) })
}

// Wait returns, or panics, once every goroutine has ended.
func (g *Group) Wait() {
	g.running.Wait()
	if caught := g.first.Load(); caught != nil {
		panic(caught)
	}
}
