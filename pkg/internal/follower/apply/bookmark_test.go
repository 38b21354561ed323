package apply

import (
	"errors"
	"testing"

	"valkeeper.dev/valkeeper/pkg/internal/follower/upstream"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

func TestAssess(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(first, second *finding)
		holding protocol.Holding
		flaw    error
	}{
		"whole":                   {func(_, _ *finding) {}, protocol.HoldsCopy, nil},
		"a shard is empty":        {func(_, f *finding) { f.mark, f.keys = nil, 0 }, protocol.HoldsPart, errPartCopy},
		"a shard is still loaded": {func(_, f *finding) { f.mark.Whole = false }, protocol.HoldsPart, errPartCopy},
		"a shard has an old copy": {func(_, f *finding) { f.mark.Copy = 1 }, protocol.HoldsPart, errPartCopy},
		"no bookmarks":            {func(a, b *finding) { a.mark, b.mark = nil, nil }, protocol.HoldsOwnData, nil},
		"slots have moved":        {func(a, b *finding) { a.slots, b.slots = b.slots, a.slots }, protocol.HoldsCopy, errMovedSlots},
		"sealed on one shard":     {func(f, _ *finding) { f.mark.Final = &protocol.CutoverOutcome{} }, protocol.HoldsFinalCopy, nil},
		"sealed, and then a shard has lost writes": {func(a, b *finding) {
			a.mark.Final, b.mark.Streams[0] = &protocol.CutoverOutcome{}, progress{upstream.Position{Offset: 90}, 90}
		}, protocol.HoldsCopy, nil},
	} {
		findings := make([]finding, 2)
		for i := range findings {
			mark := &bookmark{Copy: 2, Whole: true, Slots: slots.Even(i, 2), Streams: []progress{{upstream.Position{Offset: 100}, 100}}}
			findings[i] = finding{slots: mark.Slots, mark: mark, keys: 10}
		}
		c.change(&findings[0], &findings[1])
		if got := assess(findings, false); got.Holding != c.holding || !errors.Is(got.Flaw, c.flaw) {
			t.Errorf("%s: it holds %s with the flaw %v, want %s and %v", name, got.Holding, got.Flaw, c.holding, c.flaw)
		}
	}
}
