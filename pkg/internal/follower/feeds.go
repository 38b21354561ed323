package follower

import (
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/follower/apply"
	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
)

// feeds are those that continue one full copy, in the order of its streams.
type feeds struct {
	copyID int64
	all    []*upstream.Feed
	// applied is how far each has been committed.
	applied []upstream.Position
	// gapSince is zero unless some feed has a gap.
	gapSince time.Time
}

// gapGrace gives a source's failover time to put the right server back in the place of one that has lost writes.
const gapGrace = 3 * time.Second

func (f *feeds) close() {
	for _, feed := range f.all {
		feed.Close()
	}
	*f = feeds{}
}

// adopt takes over the feeds that came with snapshots.
func (f *feeds) adopt(copyID int64, snapshots []upstream.Snapshot) {
	f.close()
	f.copyID = copyID
	for _, snapshot := range snapshots {
		f.all = append(f.all, snapshot.Feed)
	}
}

// resume keeps each feed whose journal has what the instance needs.
func (f *feeds) resume(source *upstream.Source, contents apply.Contents) {
	if f.copyID != contents.ID {
		f.close()
		f.copyID, f.all = contents.ID, make([]*upstream.Feed, len(contents.From))
	}
	f.applied = slices.Clone(contents.From)
	for i, from := range contents.From {
		if feed := f.all[i]; feed != nil && feed.Serves(from.Offset) {
			continue
		} else if feed != nil {
			feed.Close()
		}
		f.all[i] = source.Resume(from, contents.Positions[i])
	}
}

// trouble returns why writes do not arrive, and whether only a full copy can mend that.
func (f *feeds) trouble() (hopeless bool, why error) {
	for _, feed := range f.all {
		if err := feed.Err(); why == nil || isGap(err) {
			why = err
		}
	}
	if !isGap(why) {
		f.gapSince = time.Time{}
	} else if f.gapSince.IsZero() {
		f.gapSince = time.Now()
	}
	return isGap(why) && time.Since(f.gapSince) > gapGrace, why
}

// received returns how far each journal goes.
func (f *feeds) received() []int64 {
	offsets := make([]int64, len(f.all))
	for i, feed := range f.all {
		offsets[i] = feed.Received()
	}
	return offsets
}

// behind returns how many bytes have yet to be applied to reach the offsets.
func (f *feeds) behind(offsets []int64) (bytes int64) {
	for i, offset := range offsets {
		bytes += max(offset-f.applied[i].Offset, 0)
	}
	return bytes
}

// heads returns how far the source has come, if it is known to have the history that has been applied.
func (f *feeds) heads(survey upstream.Survey) ([]int64, bool) {
	if !survey.HasShards(f.applied) {
		return nil, false
	}
	offsets := make([]int64, len(f.all))
	for i, shard := range survey.Shards {
		head, answers := shard.Head()
		if !answers || !head.Descends(f.all[i].Stream(), f.applied[i].Offset) {
			return nil, false
		}
		offsets[i] = head.Offset
	}
	return offsets, true
}
