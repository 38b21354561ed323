package sim

// Stats counts what histories have seen, so that a product which does nothing cannot pass.
type Stats struct {
	Histories, Faults, Writes, Reconciles int
	// Begun counts the faults whose time has come, whether or not they found anything to hit.
	Begun int
	// Actions counts the product's API requests, orders and log lines.
	Actions int
	// Seen counts faults by kind, Events by reason, and the outcomes that docs/failures.md allows.
	Seen map[string]int
}

func (s *Stats) count(what string) {
	if s.Seen == nil {
		s.Seen = map[string]int{}
	}
	s.Seen[what]++
}

// Add adds the counts of other histories.
func (s *Stats) Add(other Stats) {
	s.Histories, s.Faults, s.Writes = s.Histories+other.Histories, s.Faults+other.Faults, s.Writes+other.Writes
	s.Reconciles, s.Begun, s.Actions = s.Reconciles+other.Reconciles, s.Begun+other.Begun, s.Actions+other.Actions
	for what, n := range other.Seen {
		s.count(what)
		s.Seen[what] += n - 1
	}
}

// Violation is a broken promise.
type Violation struct {
	// Promise is one of a few fixed phrases, and Detail says how it broke.
	Promise, Detail string
}

func (v *Violation) String() string { return v.Promise + ": " + v.Detail }

// Finding is a history that fails, and how many faults it took to find.
type Finding struct {
	Seed   uint64
	Faults int
	Violation
}
