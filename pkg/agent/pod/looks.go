package pod

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// lookLimit is how long the server has to answer. It is within what callers allow for a report.
const lookLimit = 300 * time.Millisecond

// Looks has an agent look at its server once at a time, so that an older look is never stored after a newer one.
// The zero value is ready to use.
type Looks struct {
	mu    sync.Mutex
	began time.Time
	err   error
	took  atomic.Int64
}

// Take returns the result of a look that began after the call did. Callers that waited together share one, and those
// that waited for one which failed do not wait for another.
func (l *Looks) Take(ctx context.Context, look func(context.Context) error) error {
	asked := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.began.After(asked) || l.err != nil && time.Since(asked) > lookLimit/10 {
		return l.err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookLimit)
	defer cancel()
	l.began = time.Now()
	l.err = look(ctx)
	l.took.Store(int64(time.Since(l.began)))
	return l.err
}

// Pace returns how long to wait between looks that should be frequent. A look is slow on a node that is short of CPU, as
// when many pods start at once, and there eager agents would only starve their servers.
func (l *Looks) Pace(shortest, longest time.Duration) time.Duration {
	const restPerLook = 20
	return min(max(restPerLook*time.Duration(l.took.Load()), shortest), longest)
}
