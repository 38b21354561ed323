package apply

import (
	"errors"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const bookmarkFormat = 1

// bookmark is what one primary has of a source. It is stored, so fields are only ever added.
type bookmark struct {
	Format int `json:"format"`
	// Copy is when the full copy began, in Unix nanoseconds, and Whole is true once all of it was loaded.
	Copy  int64 `json:"copy"`
	Whole bool  `json:"whole,omitempty"`
	// Yielded is that of the bundle when the copy began.
	Yielded int64 `json:"yielded,omitempty"`
	// Slots are those that the primary had then.
	Slots slots.Set `json:"slots"`
	// Streams has one entry for each shard of the source.
	Streams  []progress `json:"streams"`
	SyncedAt time.Time  `json:"syncedAt"`
	// Holds is true while the source's writes may be held for good.
	Holds bool `json:"holds,omitempty"`
	// Final is set by a safe cutover.
	Final *protocol.CutoverOutcome `json:"final,omitempty"`
}

// progress is a position to read on from. The writes up to Done, which may lie inside a transaction, have been applied.
type progress struct {
	upstream.Position
	Done int64 `json:"done"`
}

// finding is what one primary was found to have.
type finding struct {
	slots slots.Set
	// mark is nil if there is no bookmark that can be trusted.
	mark      *bookmark
	keys      int64
	libraries int
	failure   *valkey.FailedCommandError
}

// Contents is what an instance holds of a source.
type Contents struct {
	Holding protocol.Holding
	// ID tells one full copy from another.
	ID int64
	upstream.Copy
	// From are the earliest positions that any primary needs.
	From []upstream.Position
	// Flaw is why only a full copy can go on from here, or nil.
	Flaw error
	// Holds is true if a cutover may have left the source's writes held.
	Holds   bool
	Outcome protocol.CutoverOutcome
}

var (
	errNoCopy      = errors.New("the instance has no copy of the source yet")
	errPartCopy    = errors.New("the last copy is unfinished, or a shard has lost it")
	errMovedSlots  = &upstream.GapError{Why: "the instance has moved slots between its shards"}
	errLaterFormat = errors.New("a later release has written the instance's bookmark")
)

// assess is given whether data of the instance's own may be replaced.
func assess(findings []finding, mayReplace bool) Contents {
	var c Contents
	var libraries int
	for _, f := range findings {
		if c.Keys, libraries = c.Keys+f.keys, libraries+f.libraries; f.mark != nil {
			c.ID = max(c.ID, f.mark.Copy)
		}
	}
	if c.ID == 0 && !mayReplace && c.Keys+int64(libraries) > 0 {
		return Contents{Holding: protocol.HoldsOwnData}
	} else if c.Holding, c.Flaw = protocol.HoldsPart, errNoCopy; c.ID == 0 {
		return c
	}

	var marks []*bookmark
	var unmarked, kept slots.Set
	isWhole, hasMoved := true, false
	for _, f := range findings {
		if f.mark == nil {
			unmarked = unmarked.Union(f.slots)
			continue
		}
		isWhole = isWhole && f.mark.Copy == c.ID && f.mark.Whole
		if f.mark.Copy == c.ID {
			marks, kept = append(marks, f.mark), kept.Union(f.mark.Slots)
			hasMoved = hasMoved || !slices.Equal(f.mark.Slots, f.slots)
		}
	}
	c.span(marks)
	// A new shard has no bookmark, but those of the old ones name its slots.
	if !isWhole || len(unmarked.Without(kept)) > 0 {
		c.Flaw = errPartCopy
		return c
	}
	c.Holding, c.Flaw = protocol.HoldsCopy, nil
	if i := slices.IndexFunc(findings, func(f finding) bool { return f.failure != nil }); hasMoved {
		c.Flaw = errMovedSlots
	} else if i >= 0 {
		c.Flaw = flawOf(findings[i].failure)
	}
	if i := slices.IndexFunc(marks, func(m *bookmark) bool { return m.Final != nil }); i >= 0 && c.hasReached(marks[i]) {
		c.Holding, c.Outcome = protocol.HoldsFinalCopy, *marks[i].Final
	}
	return c
}

// span finds how far the least and the most advanced of the bookmarks have come.
func (c *Contents) span(marks []*bookmark) {
	// Of two at one offset, the later knows the later replication ID.
	slices.SortStableFunc(marks, func(a, b *bookmark) int { return a.SyncedAt.Compare(b.SyncedAt) })
	c.SyncedAt = marks[0].SyncedAt
	for _, stream := range marks[0].Streams {
		c.From, c.Positions = append(c.From, stream.Position), append(c.Positions, stream.Position)
	}
	for _, mark := range marks {
		c.Holds = c.Holds || mark.Holds
		for i, stream := range mark.Streams {
			if stream.Offset < c.From[i].Offset {
				c.From[i] = stream.Position
			}
			if stream.Done >= c.Positions[i].Offset {
				c.Positions[i] = stream.Position
				c.Positions[i].Offset = stream.Done
			}
		}
	}
}

func (c *Contents) hasReached(mark *bookmark) bool {
	return slices.EqualFunc(c.From, mark.Streams, func(from upstream.Position, to progress) bool { return from.Offset >= to.Offset })
}

// flawOf says what a command that has failed on the instance means.
func flawOf(failure *valkey.FailedCommandError) error {
	if errors.Is(failure, valkey.ErrOtherNode) {
		return errMovedSlots
	}
	return cannotHold("a write of the source cannot be repeated here, perhaps for an option that only Redis has: %s", failure.Text)
}
