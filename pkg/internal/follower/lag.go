package follower

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
)

// lagMeter compares what has been applied with where the source was at earlier times. Streams carry no clock.
type lagMeter struct {
	// syncedAt is the latest time of which every write has been applied.
	syncedAt time.Time
	// samples have not been reached yet. The oldest is first.
	samples []sample
}

type sample struct {
	at      time.Time
	offsets []int64
}

// measure returns how many of the bytes that the source had a second ago are missing. Later ones are merely on their way.
func (m *lagMeter) measure(survey upstream.Survey, feeds *feeds) (behind int64) {
	if offsets, known := feeds.heads(survey); known && m.wants(survey.At) {
		m.samples = append(m.samples, sample{survey.At, offsets})
	}
	for len(m.samples) > 0 && feeds.behind(m.samples[0].offsets) == 0 {
		m.syncedAt, m.samples = m.samples[0].at, m.samples[1:]
	}
	for _, s := range m.samples {
		if time.Since(s.at) >= time.Second {
			behind = feeds.behind(s.offsets)
		}
	}
	return behind
}

// wants takes fewer samples as the lag grows, which bounds their number.
func (m *lagMeter) wants(at time.Time) bool {
	if len(m.samples) == 0 {
		return at.After(m.syncedAt)
	}
	return at.Sub(m.samples[len(m.samples)-1].at) > at.Sub(m.samples[0].at)/100
}

// lastKnown returns how many bytes are missing of those that the source had when it was last seen.
func (m *lagMeter) lastKnown(feeds *feeds) int64 {
	if len(m.samples) == 0 {
		return 0
	}
	return feeds.behind(m.samples[len(m.samples)-1].offsets)
}
