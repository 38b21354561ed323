package plan

import "slices"

func all[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}

// those returns, in a new slice, the items for which a condition holds.
func those[T any](items []T, holds func(T) bool) []T {
	var kept []T
	for i, item := range items {
		if holds(item) {
			kept = append(slices.Grow(kept, len(items)-i), item)
		}
	}
	return kept
}

func count[T any](items []T, holds func(T) bool) int {
	n := 0
	for _, item := range items {
		n += btoi(holds(item))
	}
	return n
}

func without(members []Member, left Member) []Member {
	return those(members, func(m Member) bool { return m.Name != left.Name })
}

func btoi(b bool) int {
	if b {
		return 1
	}
	return 0
}
