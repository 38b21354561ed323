// Package slots does arithmetic on sets of cluster hash slots.
package slots

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Total is the number of hash slots in a cluster.
const Total = 16384

// Range is the slots from First to Last, both included.
type Range struct{ First, Last int }

// Set is a list of sorted ranges that neither touch nor overlap. The zero value is empty.
type Set []Range

// All returns every slot.
func All() Set { return Set{{0, Total - 1}} }

// One returns the set of a single slot.
func One(slot int) Set { return Set{{slot, slot}} }

// Even returns the slots of one shard in a new cluster of the given size.
func Even(shard, shards int) Set {
	boundary := func(i int) int { return (2*i*Total + shards) / (2 * shards) }
	return Set{{boundary(shard), boundary(shard+1) - 1}}
}

// Parse reads the form that String writes.
func Parse(text string) (Set, error) {
	var set Set
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || first > last || last >= Total {
			return nil, fmt.Errorf("%q is not a range of slots", part)
		}
		set = append(set, Range{first, last})
	}
	return set.Union(nil), nil
}

// String writes the set as "0-99,105".
func (s Set) String() string {
	parts := make([]string, len(s))
	for i, r := range s {
		parts[i] = strconv.Itoa(r.First)
		if r.Last != r.First {
			parts[i] += "-" + strconv.Itoa(r.Last)
		}
	}
	return strings.Join(parts, ",")
}

// MarshalText implements encoding.TextMarshaler.
func (s Set) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Set) UnmarshalText(text []byte) (err error) {
	*s, err = Parse(string(text))
	return err
}

// Count returns the number of slots.
func (s Set) Count() int {
	count := 0
	for _, r := range s {
		count += r.Last - r.First + 1
	}
	return count
}

// Contains reports whether the slot is in the set.
func (s Set) Contains(slot int) bool {
	return slices.ContainsFunc(s, func(r Range) bool { return r.First <= slot && slot <= r.Last })
}

// Union returns the slots that are in either set.
func (s Set) Union(other Set) Set {
	ranges := slices.Concat(s, other)
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	var merged Set
	for _, r := range ranges {
		if last := len(merged) - 1; last >= 0 && r.First <= merged[last].Last+1 {
			merged[last].Last = max(merged[last].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

// Without returns the slots that are not in other.
func (s Set) Without(other Set) Set {
	var rest Set
	for _, r := range s {
		for _, hole := range other {
			if hole.Last < r.First || hole.First > r.Last {
				continue
			}
			if hole.First > r.First {
				rest = append(rest, Range{r.First, hole.First - 1})
			}
			r.First = hole.Last + 1
		}
		if r.First <= r.Last {
			rest = append(rest, r)
		}
	}
	return rest
}

// Head returns the n lowest slots.
func (s Set) Head(n int) Set {
	var head Set
	for _, r := range s {
		if n <= 0 {
			break
		}
		r.Last = min(r.Last, r.First+n-1)
		head = append(head, r)
		n -= r.Last - r.First + 1
	}
	return head
}

// Tail returns the n highest slots.
func (s Set) Tail(n int) Set { return s.Without(s.Head(s.Count() - n)) }
