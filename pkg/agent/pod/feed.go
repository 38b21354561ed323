package pod

import (
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Feed holds the latest report and tells watchers when it changes. The zero value is ready to use.
type Feed struct {
	mu     sync.Mutex
	latest *protocol.Report
	next   chan struct{}
	// told is the last report that was a change.
	told   *protocol.Report
	toldAt time.Time
}

// slotChangeInterval keeps a key-by-key move, which changes some slot every millisecond, from keeping everyone busy.
const slotChangeInterval = 400 * time.Millisecond

// Publish stores a report and reports whether it was a change.
func (f *Feed) Publish(report *protocol.Report) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	changed := !report.SameNews(f.told) && (time.Since(f.toldAt) > slotChangeInterval || !report.SameButForSlots(f.told))
	f.latest = report
	if changed {
		f.told, f.toldAt = report, time.Now()
	}
	// The operator answers each report that asks for a lease, so those go out even without a change.
	if (changed || report.WantsVouch) && f.next != nil {
		close(f.next)
		f.next = nil
	}
	return changed
}

// Latest returns the latest report, if any, and a channel that is closed when there is another to send.
func (f *Feed) Latest() (*protocol.Report, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.next == nil {
		f.next = make(chan struct{})
	}
	return f.latest, f.next
}
