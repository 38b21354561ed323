package backup

import (
	"fmt"
	"slices"
	"strings"

	"valkeeper.dev/valkeeper/pkg/slots"
)

// mostModules keeps the Job's answer within the 4 KiB of a termination message.
const mostModules = 20

// leftOut gathers what a restore went on without.
type leftOut struct {
	modules []string
	parts   []droppedPart
	gap     slots.Set
}

// droppedPart is something that keys had, and that Valkey has no place for.
type droppedPart struct {
	what, firstKey string
	keys           int
}

func quoteKey(key []byte) string { return fmt.Sprintf("%.80q", key) }

func (l *leftOut) module(name string) {
	if len(l.modules) < mostModules && !slices.Contains(l.modules, name) {
		l.modules = append(l.modules, name)
	}
}

func (l *leftOut) part(what string, key []byte) {
	i := slices.IndexFunc(l.parts, func(p droppedPart) bool { return p.what == what })
	if i < 0 {
		i, l.parts = len(l.parts), append(l.parts, droppedPart{what: what, firstKey: quoteKey(key)})
	}
	l.parts[i].keys++
}

func (l *leftOut) String() string {
	var notes []string
	if len(l.gap) > 0 {
		notes = append(notes, fmt.Sprintf("no file has a key in slots %s, so spec.restoreFrom.paths may lack a shard's file", l.gap))
	}
	if len(l.modules) > 0 {
		notes = append(notes, "left out what modules saved apart from keys, such as search indexes, under the names "+strings.Join(l.modules, ", "))
	}
	for _, p := range l.parts {
		notes = append(notes, fmt.Sprintf("left out %s in %d key(s), such as %s", p.what, p.keys, p.firstKey))
	}
	return strings.Join(notes, "; ")
}

// suspiciousGap returns the longest run of slots without keys, if it is too long to be chance. That is the only trace of
// a shard whose file was not listed.
func suspiciousGap(used func(slot int) bool) slots.Set {
	// A run that should have had this many used slots is empty by chance in fewer than one of a million restores.
	const expected = 25
	var longest, run, last, count int
	for slot := range slots.Total {
		if used(slot) {
			run, count = 0, count+1
		} else if run++; run > longest {
			longest, last = run, slot
		}
	}
	if longest*count < expected*slots.Total {
		return nil
	}
	return slots.Set{{First: last - longest + 1, Last: last}}
}
