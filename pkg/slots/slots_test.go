package slots

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func members(s Set) []int {
	var list []int
	for _, r := range s {
		for slot := r.First; slot <= r.Last; slot++ {
			list = append(list, slot)
		}
	}
	return list
}

func TestArithmeticAgreesWithLists(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func() (set Set, list []int) {
			list = rapid.SliceOfDistinct(rapid.IntRange(0, 30), rapid.ID).Draw(t, "slots")
			for _, slot := range list {
				set = set.Union(One(slot))
			}
			return set, slices.Sorted(slices.Values(list))
		}
		a, inA := draw()
		b, inB := draw()
		n := rapid.IntRange(-1, 32).Draw(t, "n")
		taken := min(max(n, 0), len(inA))
		check := func(name string, got Set, want []int) {
			if !slices.Equal(members(got), want) || got.Count() != len(want) || got.Contains(n) != slices.Contains(want, n) {
				t.Fatalf("%s gives %s, want %v", name, got, want)
			}
			if parsed, err := Parse(got.String()); err != nil || !slices.Equal(parsed, got) {
				t.Fatalf("%s gives %s, which reads back as %s, %v", name, got, parsed, err)
			}
		}
		check("Union", a.Union(b), slices.Compact(slices.Sorted(slices.Values(slices.Concat(inA, inB)))))
		check("Without", a.Without(b), slices.DeleteFunc(slices.Clone(inA), func(slot int) bool { return slices.Contains(inB, slot) }))
		check("Head", a.Head(n), inA[:taken])
		check("Tail", a.Tail(n), inA[len(inA)-taken:])
	})
}

func TestEvenSharesOutEverySlot(t *testing.T) {
	for shards := 1; shards <= 128; shards++ {
		next := 0
		for shard := range shards {
			share := Even(shard, shards)
			if extra := share.Count() - Total/shards; share[0].First != next || extra < 0 || extra > 1 {
				t.Fatalf("shard %d of %d gets %s", shard, shards, share)
			}
			next += share.Count()
		}
		if next != Total {
			t.Fatalf("%d shards get %d slots", shards, next)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for _, text := range []string{"-1", "16384", "5-4", "1-", "1-2-3", "1--2", "a", "1 2"} {
		if set, err := Parse(text); err == nil {
			t.Errorf("%q reads as %s", text, set)
		}
	}
}
