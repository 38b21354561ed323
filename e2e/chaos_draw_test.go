//go:build sweep

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	fw "valkeeper.dev/valkeeper/e2e/framework"
)

// aim is whom a blow is meant for. Which pod or node that is shows only when the blow falls.
type aim string

const (
	atPrimary  aim = "the primary"
	atReplica  aim = "the replica"
	atPromoted aim = "the promoted member"
	atSentinel aim = "a Sentinel"
	atOperator aim = "the operator"
	atAll      aim = "everything"
)

// blow is a drawn fault.
type blow struct {
	hazard
	aim aim
	// delay is the time since the blow before it. endDelay is the time since the last end, or since the last blow.
	delay, endDelay time.Duration
	// choice decides what else is open, such as the peer of a cut.
	choice int
}

// round is blows that overlap: none ends before all have begun.
type round struct {
	blows []blow
	// ends is the order in which they end.
	ends []int
	// focus is the instance whose members lead to a node, and shard the one that is aimed at in the cluster.
	focus, shard int
}

func (r round) String() string {
	var parts []string
	for _, b := range r.blows {
		parts = append(parts, fmt.Sprintf("+%s %s at %s", b.delay, b.name, b.aim))
	}
	return fmt.Sprintf("%s; they end in the order %v", strings.Join(parts, ", "), r.ends)
}

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

func drawRounds(random *rand.Rand, faults int, storage bool) (rounds []round) {
	for faults > 0 {
		size := 2 + random.IntN(2)
		// No round is left with a single fault.
		if faults <= 3 {
			size = faults
		} else if faults == 4 {
			size = 2
		}
		rounds = append(rounds, drawRound(random, size, storage))
		faults -= size
	}
	return rounds
}

func drawRound(random *rand.Rand, size int, storage bool) round {
	upTo := func(limit time.Duration) time.Duration {
		return time.Duration(random.Int64N(int64(limit))).Round(100 * time.Millisecond)
	}
	families := [][]hazard{nodeHazards, nodeHazards, nodeHazards, podHazards, podHazards, changeHazards}
	r := round{ends: random.Perm(size), focus: random.IntN(len(fw.Architectures)), shard: random.IntN(3)}
	for len(r.blows) < size {
		h, first := pick(random, pick(random, families)), len(r.blows) == 0
		b := blow{hazard: h, aim: pick(random, h.aims), endDelay: upTo(2 * fw.FailureTimeout), choice: random.IntN(60)}
		twice := h.once && slices.ContainsFunc(r.blows, func(other blow) bool { return other.name == h.name })
		if h.needsStorage && !storage || h.onlyFirst && !first || first && b.aim == atPromoted || twice {
			continue
		}
		if slices.ContainsFunc(r.blows, func(earlier blow) bool { return earlier.lasts }) {
			b.delay = upTo(3 * fw.FailureTimeout)
		} else if !first {
			// What has no end is repaired within seconds, and the next blow has to fall before that.
			b.delay = upTo(fw.FailureTimeout / 2)
		}
		r.blows = append(r.blows, b)
	}
	return r
}
