package sim

import (
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/sim/mutations"
)

// fixedSeeds is about a minute of one core.
const fixedSeeds = 250

func play(t *testing.T, h History) Stats {
	t.Helper()
	stats, violation := Run(h)
	if violation != nil {
		t.Fatalf("%s\n%s", violation, Report(h, violation))
	}
	return stats
}

func TestFixedSeedsKeepEveryPromise(t *testing.T) {
	t.Parallel()
	var total Stats
	settings := map[string]int{}
	for seed := range uint64(fixedSeeds) {
		h := NewHistory(seed + 1)
		total.Add(play(t, h))
		settings[string(h.Arch)+" on "+string(h.Storage)]++
	}

	// A simulator that strikes nothing, or a product that does nothing, would break no promise either.
	expected := []string{
		"at rest", "allowed: " + theTail, "allowed: " + lastCopyHit,
		"Event " + api.EventFailover, "Event " + api.EventHandover, "Event " + api.EventDataLost, "Event " + api.ReasonWaitingForCopy,
	}
	for _, kind := range Kinds {
		expected = append(expected, "fault: "+kind.Name)
	}
	for _, what := range expected {
		if total.Seen[what] == 0 {
			t.Errorf("no history has %q", what)
		}
	}
	if len(settings) != 9 || total.Writes < 100*fixedSeeds {
		t.Errorf("%d writes were acknowledged, in the settings %v", total.Writes, settings)
	}
}

func TestKeptHistoriesPass(t *testing.T) {
	t.Parallel()
	for _, m := range mutations.All {
		if m.UnitTest != "" {
			continue
		}
		t.Run(m.Rule, func(t *testing.T) {
			kept, err := ReadHistory(m.HistoryFile("../../.."))
			if err != nil {
				t.Fatalf("%v: make sim-mutations SIM_FLAGS=-keep finds one", err)
			}
			if h, violation := FirstToFail(kept); violation != nil {
				t.Fatalf("%s\n%s", violation, Tell(h))
			}
		})
	}
}

func TestSeedReplaysExactly(t *testing.T) {
	t.Parallel()
	for seed := range uint64(30) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			var first, second []string
			firstStats, _ := run(NewHistory(seed), &first)
			secondStats, _ := run(NewHistory(seed), &second)
			if len(first) == 0 || !reflect.DeepEqual(first, second) || !reflect.DeepEqual(firstStats, secondStats) {
				t.Errorf("two runs differ: %d lines and %+v, then %d lines and %+v", len(first), firstStats, len(second), secondStats)
			}
			// The seeds of a search run without a trace, and are then told with one.
			if untraced, _ := Run(NewHistory(seed)); !reflect.DeepEqual(untraced, firstStats) {
				t.Errorf("a trace changes the run: %+v, and without it %+v", firstStats, untraced)
			}
		})
	}
}

func TestEveryAllowedOutcomeIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../../docs/failures.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, limit := range []string{
		theTail, lastCopyHit, nothingStays, memoryOnly, noWitness, lossAccepted, personsWord, thawsCutOff, busIsLate, electionIsLate,
		emptyTwice, holesOutrank, removedRunsOn, clocksDiffer, takeoverMissed, filesByTime, stallsAtVote,
	} {
		if !strings.Contains(strings.ToLower(string(doc)), "**"+strings.ToLower(limit)+".**") {
			t.Errorf("docs/failures.md has no limit called %q", limit)
		}
	}
}
