package backup

import (
	"context"
	"fmt"
	"time"
)

// stallLimit ends a transfer whose other end is still connected but frozen.
const stallLimit = 2 * time.Minute

// watchdog ends a context unless bytes keep being written to it.
type watchdog struct {
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func watch(ctx context.Context) (context.Context, watchdog) {
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, watchdog{time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("no data has moved for %s", stallLimit)) }), cancel}
}

func (w watchdog) Write(p []byte) (int, error) {
	w.timer.Reset(stallLimit)
	return len(p), nil
}

// disarm keeps the context alive although no more bytes arrive.
func (w watchdog) disarm() { w.timer.Stop() }

func (w watchdog) stop() {
	w.disarm()
	w.cancel(nil)
}
