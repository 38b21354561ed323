package plan

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// What follows restates the rules in terms of raw observations, so that it shares no mistake with the planner.

func heldTerm(m Member) int64 {
	if m.Report == nil {
		return 0
	}
	return m.Report.Copy.Term
}

func latestTerm(members []Member) int64 {
	var term int64
	for _, m := range members {
		term = max(term, heldTerm(m))
	}
	return term
}

func leads(m Member) bool { return m.Running() && m.Report.Primary }

func mayRunUnseen(m Member) bool {
	if m.Report != nil {
		return m.Report.State == protocol.Unresponsive
	}
	return m.Pod != nil && !m.Pod.Node.Gone && !m.Exited
}

func mayHoldUnseen(m Member) bool { return mayRunUnseen(m) || m.Report == nil && m.Claim != nil }

// tally counts the cases that a property has judged. A planner that does nothing breaks no safety rule, so each property
// also fails unless it has seen the steps that it is about.
type tally map[string]int

func (seen tally) require(t *testing.T, cases ...string) {
	t.Helper()
	t.Log(seen)
	for _, name := range cases {
		if seen[name] == 0 {
			t.Errorf("no plan had the case %q, so the property says nothing of it", name)
		}
	}
}

// forEachChange checks every step that changes a data member, in plans for arbitrary snapshots.
func forEachChange(t *testing.T, check func(t *rapid.T, w world, step Step, others []Member)) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) {
		w := anyWorld(t)
		for _, step := range w.decide().Steps {
			if m := step.Member; verb(step) != "" && m.Shard != NoShard {
				check(t, w, step, those(w.Shards[m.Shard].Members, func(other Member) bool { return other.Name != m.Name }))
			}
		}
	})
}

func TestOnlyTheBestCopyIsAppointed(t *testing.T) {
	seen := tally{}
	defer seen.require(t, "replica", "failover", "cluster", "live copy", "files", "beside another copy")
	forEachChange(t, func(t *rapid.T, w world, step Step, others []Member) {
		if verb(step) != "appoint" {
			return
		}
		r, order := step.Member.Report, step.Action.(Order).Appoint
		seen[string(w.spec().Arch)]++
		seen["live copy"] += btoi(r.Copy.Live)
		seen["files"] += btoi(!r.Copy.Live && r.Copy.Term != 0)
		seen["beside another copy"] += btoi(latestTerm(others) != 0)
		if r.Copy.Damaged || r.Copy.Term < latestTerm(others) || order.Term <= r.Copy.Term || order.Holding != r.Copy.Term {
			t.Fatalf("%s: it holds %+v, another holds term %d, and the order is %+v", step.Why, r.Copy, latestTerm(others), order)
		}
		// A former primary's word on who kept up outranks offsets.
		if r.Copy.WasPrimary || slices.ContainsFunc(others, func(m Member) bool { return m.Report != nil && m.Report.Copy.WasPrimary }) {
			return
		}
		for _, m := range others {
			if m.staying() && m.Report.Copy.Live && heldTerm(m) == r.Copy.Term && (!r.Copy.Live || m.Report.Gauges.Offset > r.Gauges.Offset) {
				t.Fatalf("%s: %s is further ahead", step.Why, m.Name)
			}
		}
	})
}

func TestEmptyMemberIsAppointedOnlyWhenEveryCopyIsGone(t *testing.T) {
	seen := tally{}
	defer seen.require(t, "empty start")
	forEachChange(t, func(t *rapid.T, w world, step Step, others []Member) {
		if verb(step) != "appoint" || heldTerm(step.Member) != 0 {
			return
		}
		seen["empty start"] += btoi(w.State.Formed)
		if latestTerm(others) != 0 || slices.ContainsFunc(others, mayHoldUnseen) {
			t.Fatalf("%s, though a copy may exist", step.Why)
		}
		if w.State.Formed && step.Reason != api.EventDataLost {
			t.Fatalf("%s, with no warning", step.Why)
		}
	})
}

func TestBestCopyIsNeverRemoved(t *testing.T) {
	seen := tally{}
	defer seen.require(t, "delete", "retire", "retire shard")
	forEachChange(t, func(t *rapid.T, w world, step Step, others []Member) {
		m := step.Member
		removed := []Member{m}
		switch verb(step) {
		case "wipe", "salvage":
			t.Fatalf("%s, unasked", step.Why)
		case "delete":
			if w.spec().Persistent() || !w.State.Formed {
				return
			}
		case "retire":
			if m.Shard >= w.spec().ShardCount() {
				seen["retire shard"]++
				kept := slots.Set{}
				for _, owner := range those(w.Members(), func(o Member) bool { return leads(o) && o.Shard < w.spec().ShardCount() }) {
					kept = kept.Union(owner.cluster().Self.Slots)
				}
				if w.State.Formed && kept.Count() != slots.Total {
					t.Fatalf("%s, while the others own only %s", step.Why, kept)
				}
				return
			}
			members := w.Shards[m.Shard].Members
			size := slices.IndexFunc(members, func(other Member) bool { return other.Name == m.Name })
			others, removed = members[:size], members[size:]
		default:
			return
		}
		if latestTerm(removed) == 0 && !slices.ContainsFunc(removed, mayHoldUnseen) {
			return
		}
		seen[verb(step)]++
		if latestTerm(others) < latestTerm(removed) || !slices.ContainsFunc(others, leads) {
			t.Fatalf("%s: no primary with as new a copy stays", step.Why)
		}
	})
}

func TestNoSecondPrimary(t *testing.T) {
	seen := tally{}
	defer seen.require(t, "appoint in replica", "appoint in failover", "appoint in cluster", "succeed in replica", "succeed in failover", "succeed in cluster")
	forEachChange(t, func(t *rapid.T, w world, step Step, others []Member) {
		r := step.Member.Report
		seen[verb(step)+" in "+string(w.spec().Arch)]++
		switch verb(step) {
		case "appoint":
			claims := func(m Member) bool { return m.staying() && m.Report.Claiming && m.Report.Copy.Live }
			// One of an earlier term that refuses writes is no rival.
			rivals := func(m Member) bool { return leads(m) && (m.Report.Accepting || heldTerm(m) >= r.Copy.Term) }
			if slices.ContainsFunc(others, rivals) || r.Copy.Term != 0 && slices.ContainsFunc(others, claims) {
				t.Fatalf("%s, beside another", step.Why)
			}
		case "succeed":
			if !r.Copy.Live || !r.Linked || !slices.ContainsFunc(others, func(m Member) bool { return leads(m) && m.Name == r.Following }) {
				t.Fatalf("%s, but it is not in sync with the primary", step.Why)
			}
		default:
			return
		}
		if record := w.decide().State.Shards[0]; w.spec().Arch == api.ArchReplica && record.Primary != step.Member.Name {
			t.Fatalf("%s, but the record names %s", step.Why, record.Primary)
		}
	})
}

// Only the operator as the authority may replace a primary that may still run, and only once every lease has ended.
func TestSilenceAloneMakesNoPrimary(t *testing.T) {
	seen := tally{}
	defer seen.require(t, "after the lease")
	forEachChange(t, func(t *rapid.T, w world, step Step, others []Member) {
		if verb(step) != "appoint" || !slices.ContainsFunc(others, mayRunUnseen) {
			return
		}
		if w.spec().Arch != api.ArchReplica {
			t.Fatalf("%s, in place of the authority", step.Why)
		}
		r := step.Member.Report
		leasesEnded := r.Copy.Live && r.Silence == protocol.Silent && w.Now.Sub(w.LastVouch) >= w.spec().Timeout() && step.Action.(Order).OutlastVouch
		seen["after the lease"] += btoi(leasesEnded)
		if old := w.member(w.State.Shards[0].Primary); old.Name != step.Member.Name && mayRunUnseen(*old) && !leasesEnded {
			t.Fatalf("%s, while %s may hold a lease", step.Why, old.Name)
		}
	})
}

// Pods that hold no live copy may go together: the shard is no shorter for it.
func TestAtMostOneDisruptionAShard(t *testing.T) {
	seen := tally{}
	defer seen.require(t, "appoint", "succeed", "delete", "export", "retire")
	rapid.Check(t, func(t *rapid.T) {
		w := anyWorld(t)
		p := w.decide()
		if rapid.Bool().Draw(t, "in two steps") {
			repaired, converged := w.inTwoSteps()
			p = repaired.Then(converged)
		}
		disruptions, promoted := map[int]int{}, map[string]bool{}
		for _, step := range p.Steps {
			seen[verb(step)]++
			switch m := step.Member; verb(step) {
			case "", "resize":
			case "delete":
				disruptions[m.Shard] += btoi(m.Report != nil && m.Report.Copy.Live || promoted[m.Name])
			default:
				disruptions[m.Shard]++
				promoted[m.Name] = verb(step) == "appoint"
			}
			if disruptions[step.Member.Shard] > 1 {
				t.Fatalf("shard %d is disrupted twice: %q", step.Member.Shard, changes(p))
			}
		}
	})
}

func TestAtMostOnePodIsLabelledPrimary(t *testing.T) {
	seen := tally{}
	defer seen.require(t, "label given", "label taken")
	rapid.Check(t, func(t *rapid.T) {
		w := anyWorld(t)
		for _, step := range w.decide().Steps {
			if label, ok := step.Action.(Label); ok {
				seen["label given"] += btoi(label.Role == api.RolePrimary)
				seen["label taken"] += btoi(step.Member.Pod.Role == api.RolePrimary)
				step.Member.Pod.Role = label.Role
				labelled := those(w.Shards[step.Member.Shard].Members, func(m Member) bool { return m.Pod != nil && m.Pod.Role == api.RolePrimary })
				if len(labelled) > 1 {
					t.Fatalf("two pods are labelled primary after %s", step.Why)
				}
			}
		}
	})
}

func TestDecidingIsPure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := anyWorld(t)
		w.AcceptDataLoss = rapid.SampledFrom([]string{"", "0", "3", "-1", "all"}).Draw(t, "accept-data-loss")
		before := spec.Digest(w.Snapshot)
		Intend(w.Snapshot, w.spec(), DryRun{Passed: true})
		if !reflect.DeepEqual(w.decide(), w.decide()) || spec.Digest(w.Snapshot) != before {
			t.Fatal("deciding changed the snapshot, or gave two plans")
		}
	})
}

func TestConvergedInstanceIsLeftAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := anyConverged(t)
		if a := Assess(w.Snapshot); a.Event != lifecycle.Whole || !a.Available || a.Ready != a.Desired || a.Stall != nil {
			t.Fatalf("the assessment is %+v", a)
		}
		if next, stalls := Intend(w.Snapshot, w.spec(), DryRun{Passed: true}); !reflect.DeepEqual(next, w.State) || stalls != nil {
			t.Fatalf("the intent is %+v, %v", next, stalls)
		}
		if p := w.decide(); !reflect.DeepEqual(p, Plan{State: w.State}) {
			t.Fatalf("the plan is %+v", p)
		}
	})
}

// Shared Sentinels go through the same planner with no shard at all.
func TestSharedSentinelsRollOneAtATime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := convergedTo(spec.OfSentinel(api.ValkeySentinelSpec{}))
		if a := Assess(w.Snapshot); a.Event != lifecycle.Whole || !a.Available {
			t.Fatalf("the assessment is %+v", a)
		}
		away := rapid.IntRange(0, len(w.Sentinels.Members)).Draw(t, "away")
		for i := range away {
			m := &w.Sentinels.Members[i]
			if m.Report = nil; rapid.Bool().Draw(t, "no pod") {
				m.Pod = nil
			}
		}
		if stalls := w.edit(newImage); stalls != nil || w.spec().Image != "valkey:next" {
			t.Fatalf("the image is %s, with %+v", w.spec().Image, stalls)
		}
		stopped := 0
		for _, step := range w.decide().Steps {
			stopped += btoi(verb(step) == "delete" && step.Member.Running())
		}
		if stopped != btoi(away == 0) {
			t.Fatalf("with %d away, %d running Sentinel(s) are replaced", away, stopped)
		}
	})
}
