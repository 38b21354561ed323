package pod

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// lookLimit is how long Take waits for the server. It is within what callers allow for a report.
const lookLimit = 300 * time.Millisecond

// Looks has an agent look at its server once at a time, so that an older look is never stored after a newer one.
// The zero value is ready to use.
type Looks struct {
	once sync.Once
	// turn is held during a look, and guards began and err.
	turn  chan struct{}
	began time.Time
	err   error
	took  atomic.Int64
}

// Take is Await for a caller that cannot wait for a busy server.
func (l *Looks) Take(ctx context.Context, look func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookLimit)
	defer cancel()
	return l.Await(ctx, look)
}

// Await returns the result of a look that began after the call did. Callers that waited together share one. A look goes on
// when its caller gives up, so a server that is always slow is still seen.
func (l *Looks) Await(ctx context.Context, look func(context.Context) error) error {
	l.once.Do(func() { l.turn = make(chan struct{}, 1) })
	asked := time.Now()
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan error, 1)
	go func() {
		defer func() { <-l.turn }()
		if !l.began.After(asked) {
			l.began = time.Now()
			l.err = look(context.WithoutCancel(ctx))
			l.took.Store(int64(time.Since(l.began)))
		}
		done <- l.err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Pace returns how long to wait between looks that should be frequent. A look is slow on a node that is short of CPU, as
// when many pods start at once, and there eager agents would only starve their servers.
func (l *Looks) Pace(shortest, longest time.Duration) time.Duration {
	const restPerLook = 20
	return min(max(restPerLook*time.Duration(l.took.Load()), shortest), longest)
}
