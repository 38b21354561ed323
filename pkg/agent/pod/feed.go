package pod

import (
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Feed holds the latest report and tells watchers when it has news. The zero value is ready to use.
type Feed struct {
	mu     sync.Mutex
	latest *protocol.Report
	next   chan struct{}
	// told is the last report that had news.
	told   *protocol.Report
	toldAt time.Time
}

// slotNewsInterval keeps a key-by-key move, which changes some slot every millisecond, from keeping everyone busy.
const slotNewsInterval = 400 * time.Millisecond

// Publish stores a report and reports whether it had news.
func (f *Feed) Publish(report *protocol.Report) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	news := !report.SameNews(f.told) && (time.Since(f.toldAt) > slotNewsInterval || !report.SameButForSlots(f.told))
	if f.latest = report; news {
		f.told, f.toldAt = report, time.Now()
	}
	// The operator answers each report that wants a vouch, so those go out even without news.
	if (news || report.WantsVouch) && f.next != nil {
		close(f.next)
		f.next = nil
	}
	return news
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
