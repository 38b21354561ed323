package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// vacancy is a shard with no primary, and the member that holds its best known copy.
type vacancy struct {
	shard  Set
	copies election.Shard
	best   Member
}

// anyMayServe reports whether some member's server may be running without our knowing what it does.
func (v vacancy) anyMayServe() bool { return slices.ContainsFunc(v.copies, election.Member.MayServe) }

// fillVacancies promotes a member where a shard has no primary and its own authority cannot name one.
func (p *planner) fillVacancies() {
	for _, shard := range p.Shards {
		if !shard.Led() && !p.disrupted[shard.Index] {
			p.fillVacancy(shard)
		}
	}
}

func (p *planner) fillVacancy(shard Set) {
	// A superseded primary steps down by itself, and no other may start before it has.
	if slices.ContainsFunc(shard.Members, func(m Member) bool { return m.Running() && m.Report.Accepting }) {
		return
	}
	if p.needsItsVolumes(shard) && slices.ContainsFunc(shard.Members, p.leavesVolumeIdle) {
		return
	}
	copies := p.copies(shard)
	best, anyCopy := copies.Best()
	v := vacancy{shard: shard, copies: copies}
	v.best, _ = shard.find(best.Name)
	promotionUnderWay := slices.ContainsFunc(copies, election.Member.Promoted)
	switch {
	case !anyCopy:
		p.startEmpty(v)
	case best.Report.Copy.Damaged:
		p.stall(api.ReasonWaitingForCopy, fmt.Sprintf("the best copy of shard %d, on %s, is damaged (%s); repair its files, or %s",
			shard.Index, best.Name, best.Report.Problem, acceptAdvice(shard.Index)))
	case !v.best.staying() || promotionUnderWay:
	case !best.Live():
		p.arch().promoteFromVolume(p, v)
	case p.oldPrimaryMayHaveMore(v) || p.silentReplicaMayHaveMore(v):
		p.waitForCopies(shard)
	default:
		p.arch().promoteReplica(p, v)
	}
}

// oldPrimaryMayHaveMore reports whether the best replica is known to lack writes that the silent old primary may still have.
func (p *planner) oldPrimaryMayHaveMore(v vacancy) bool {
	record, replica := p.State.Shards[v.shard.Index], v.best
	old, _ := v.shard.find(record.Primary)
	if old.Name == replica.Name || !isUnaccounted(v.copies, old.Name) {
		return false
	}
	return replica.Report.Copy.Term < record.Term || replica.Report.LeftBehind || slices.Contains(p.lastBehind(v.shard), replica.Name)
}

// silentReplicaMayHaveMore reports whether the best replica is known to lack writes that a silent one may have.
func (p *planner) silentReplicaMayHaveMore(v vacancy) bool {
	record, replica := p.State.Shards[v.shard.Index], v.best
	isBehind := replica.Report.Copy.Term < record.Announced || replica.Report.LeftBehind || slices.Contains(record.Behind, replica.Name)
	return isBehind && slices.ContainsFunc(v.copies.Unaccounted(), func(m election.Member) bool {
		return m.Name != record.Primary && !slices.Contains(record.Behind, m.Name)
	})
}

// startEmpty gives a primary to a shard that is new, or whose every copy is known to be gone.
func (p *planner) startEmpty(v vacancy) {
	if len(v.copies.Unaccounted()) > 0 {
		p.waitForCopies(v.shard)
		return
	}
	candidates := those(v.shard.Members, func(m Member) bool {
		return m.staying() && (m.Report.Gauges.Keys > 0 || !p.isPartedFromAVoter(m))
	})
	// A new instance waits for the pods that are on their way, so as to choose primaries on different nodes.
	podsAreStarting := slices.ContainsFunc(v.shard.Members, func(m Member) bool { return !m.Running() && !p.failing(m) })
	mayStart := p.State.Formed || p.allows.Forming && !podsAreStarting
	// A member that is loading its first snapshot has no term yet, and still it may be about to hold the last copy.
	awaitsLoad := slices.ContainsFunc(v.shard.Members, func(m Member) bool {
		return m.Report != nil && m.Report.State == protocol.Starting && (p.State.Formed || m.Report.Copy.Unsaved)
	})
	if len(candidates) == 0 || !mayStart || awaitsLoad {
		return
	}
	load := p.primariesByNode()
	chosen := slices.MinFunc(candidates, func(a, b Member) int {
		return cmp.Or(
			cmp.Compare(b.Report.Gauges.Keys, a.Report.Gauges.Keys),
			// A cluster node that has kept its slots, though not its keys, carries on with them.
			cmp.Compare(len(b.cluster().Self.Slots), len(a.cluster().Self.Slots)),
			cmp.Compare(load[a.Pod.Node.Name], load[b.Pod.Node.Name]),
		)
	})
	if p.isPartedFromAVoter(chosen) {
		return
	}
	cause := CauseNewShard
	if hadPrimary := p.State.Shards[v.shard.Index].Announced != 0; hadPrimary && p.State.Formed {
		cause = CauseAllCopiesLost
	}
	if cause == CauseAllCopiesLost && chosen.Report.Gauges.Keys > 0 {
		cause = CauseOnlySnapshotLeft
	}
	p.promote(Promotion{Member: chosen, Cause: cause})
}

// primariesByNode counts the primaries on each node, including those that this plan promotes.
func (p *planner) primariesByNode() map[string]int {
	load := map[string]int{}
	primaries, _ := p.primaries()
	for _, primary := range primaries {
		load[primary.Pod.Node.Name]++
	}
	for _, step := range p.plan.Steps {
		if order, ok := step.Action.(Order); ok && order.Appoint != nil {
			load[step.Member.Pod.Node.Name]++
		}
	}
	return load
}

// waitForCopies says which members a shard is waiting for. It is a stall once one of them cannot come by itself.
func (p *planner) waitForCopies(shard Set) {
	copies := p.copies(shard)
	awaited := those(shard.Members, func(m Member) bool { return isUnaccounted(copies, m.Name) })
	if !slices.ContainsFunc(awaited, func(m Member) bool { return p.failing(m) && !p.awaitsNode(m) }) {
		return
	}
	var described []string
	for _, m := range awaited {
		described = append(described, fmt.Sprintf("%s (%s)", m.Name, cmp.Or(p.failure(m), p.syncHealth(m)).Message))
	}
	advice := "put right what keeps it from running"
	if slices.ContainsFunc(awaited, Member.lost) {
		advice = "bring that back, or " + acceptAdvice(shard.Index)
	}
	p.stall(api.ReasonWaitingForCopy, fmt.Sprintf("shard %d has no primary and waits for %s, which may hold its newest data; %s",
		shard.Index, strings.Join(described, " and "), advice))
}

func acceptAdvice(shard int) string {
	return fmt.Sprintf("annotate the instance with %s=%d to go on with what is left", api.AnnotationAcceptDataLoss, shard)
}
