package sim

import (
	"fmt"
	"slices"
	"strings"
)

// shrinkTries keeps shrinking to seconds.
const shrinkTries = 120

// Report shrinks a history that fails, and tells it.
func Report(h History, v *Violation) string {
	shrunk := Shrink(h, v.Promise)
	return fmt.Sprintf("%s(shrunk from %d faults to %d; make sim SEED=%d replays it)\n", Tell(shrunk), len(h.Faults), len(shrunk.Faults), h.Seed)
}

// Shrink returns a history with fewer faults that breaks the same promise.
func Shrink(h History, promise string) History {
	stats, _ := Run(h)
	h.Faults = h.Faults[:stats.Begun]
	tries := 0
	fails := func(faults []Fault) bool {
		if tries++; tries > shrinkTries {
			return false
		}
		_, v := Run(History{h.Seed, h.Setting, faults})
		return v != nil && v.Promise == promise
	}
	if alone, found := lastEpisodeAlone(h, promise); found {
		h = alone
	}
	for size := len(h.Faults) / 2; size >= 1; {
		before := len(h.Faults)
		for i := 0; i+size <= len(h.Faults); {
			if kept, dropped := without(h.Faults, i, size); fails(kept) {
				h.Faults = kept
			} else if fails(dropped) {
				h.Faults = dropped
			} else {
				i += size
			}
		}
		if size > 1 || len(h.Faults) == before {
			size /= 2
		}
	}
	return h
}

// lastEpisodeAlone looks for a timing with which the last episode breaks the promise, without those before it.
func lastEpisodeAlone(h History, promise string) (History, bool) {
	for i, f := range slices.Backward(h.Faults) {
		if f.Fresh {
			h.Faults = h.Faults[i:]
			variant, v := FirstToFail(h)
			return variant, v != nil && v.Promise == promise
		}
	}
	return h, false
}

// FirstToFail plays a history with several timings. One of them tends to show its fault still, when a change to the code has
// moved the timing of its own seed.
func FirstToFail(h History) (History, *Violation) {
	const timings = 12
	for range timings {
		if _, v := Run(h); v != nil {
			return h, v
		}
		h.Seed++
	}
	return h, nil
}

// without returns the faults less a run of them, twice: with the later ones at their old times, and moved up.
func without(faults []Fault, from, count int) (timeKept, timeDropped []Fault) {
	timeDropped = slices.Concat(faults[:from], faults[from+count:])
	timeKept = slices.Clone(timeDropped)
	if from == len(timeKept) || timeKept[from].Fresh {
		return timeKept, timeDropped
	}
	for _, f := range faults[from : from+count] {
		timeKept[from].After += f.After
		if f.Fresh {
			timeKept[from].Fresh, timeDropped[from].Fresh = true, true
		}
	}
	return timeKept, timeDropped
}

// Tell returns what happens in a history, for a person to read. It leaves out the forming of the instance, and lines that repeat.
func Tell(h History) string {
	var lines, told []string
	_, _ = run(h, &lines) // The lines say what broke.
	const timeColumn, memory = 10, 12
	for _, line := range lines {
		repeats := false
		for _, earlier := range told[max(0, len(told)-memory):] {
			repeats = repeats || earlier[timeColumn:] == line[timeColumn:]
		}
		if !repeats {
			told = append(told, line)
		}
	}
	return fmt.Sprintf("seed %d: %s\n%s\n", h.Seed, h.Setting, strings.Join(told, "\n"))
}
