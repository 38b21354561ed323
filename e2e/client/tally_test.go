package main

import (
	"testing"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

func TestTallyAudit(t *testing.T) {
	writes := map[int]outcome{1: acknowledged, 2: unanswered, 3: refused, 4: acknowledged}
	for _, c := range []struct {
		name          string
		elements      []int
		list, counter wire.Discrepancies
	}{
		{name: "only what was acknowledged", elements: []int{1, 4}},
		{name: "an unanswered write that came late", elements: []int{1, 4, 2}},
		{"a lost write", []int{1}, wire.Discrepancies{Lost: 1}, wire.Discrepancies{Lost: 1}},
		{"a repeated write", []int{1, 2, 4, 4}, wire.Discrepancies{Extra: 1}, wire.Discrepancies{Extra: 1}},
		{"a refused write", []int{1, 2, 3, 4}, wire.Discrepancies{Extra: 1}, wire.Discrepancies{Extra: 1}},
		{"another order", []int{4, 1}, wire.Discrepancies{Reordered: 1}, wire.Discrepancies{}},
	} {
		var list, counter wire.Discrepancies
		auditList(c.elements, writes, &list)
		auditCounter(len(c.elements), writes, &counter)
		if list != c.list || counter != c.counter {
			t.Errorf("%s: got %+v and %+v, want %+v and %+v", c.name, list, counter, c.list, c.counter)
		}
	}
}
