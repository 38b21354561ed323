package pod

import (
	"context"
	"sync"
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
	return l.err
}
