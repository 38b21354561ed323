package plan

import (
	"cmp"
	"fmt"
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

const reasonResharding = "Resharding"

// move is slots that should go from one shard to another.
type move struct {
	from, to int
	slots    slots.Set
	progress string
}

func ownership(primaries []Member) []slots.Set {
	owned := make([]slots.Set, len(primaries))
	for i, primary := range primaries {
		owned[i] = primary.cluster().Self.Slots
	}
	return owned
}

// quotas returns how many slots each shard should own when the first ones stay. Where that does not divide evenly,
// the odd slots stay with shards that have them.
func quotas(owned []slots.Set, staying int) []int {
	quotas := make([]int, len(owned))
	share := slots.Total / staying
	order := make([]int, staying)
	for i := range order {
		order[i], quotas[i] = i, share
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(
			cmp.Compare(btoi(owned[b].Count() > share), btoi(owned[a].Count() > share)),
			cmp.Compare(slots.Even(b, staying).Count(), slots.Even(a, staying).Count()),
		)
	})
	for _, i := range order[:slots.Total%staying] {
		quotas[i]++
	}
	return quotas
}

// planMove returns the next move toward an even spread. It depends only on who owns what now, so an interrupted or
// redirected reshard needs no memory. Slots only go from shards above their quota to shards below it, which moves the
// fewest, and preferably to the owner of the neighbouring slot, which keeps ranges whole.
func planMove(owned []slots.Set, staying int) (move, bool) {
	quotas := quotas(owned, staying)
	var fallback move
	for to, has := range owned {
		for from, gives := range owned {
			count := min(quotas[to]-has.Count(), gives.Count()-quotas[from])
			if count <= 0 {
				continue
			}
			next := move{from, to, gives.Tail(count), fmt.Sprintf("moving slots to shard %d: %d of %d", to, has.Count(), quotas[to])}
			for _, r := range gives {
				if has.Contains(r.First - 1) {
					next.slots = slots.Set{r}.Head(count)
					return next, true
				}
			}
			if fallback.slots == nil {
				fallback = next
			}
		}
	}
	return fallback, fallback.slots != nil
}

// reshard starts one move at a time. A move ends with a new epoch, taken without a vote, so two moves could take the
// same one. The source's agent decides how many of the slots go at once.
func (p *planner) reshard() {
	next, ok := p.arch().nextMove(p.Snapshot)
	if !ok {
		return
	}
	primaries, _ := p.primaries()
	source, target := primaries[next.from], primaries[next.to]
	if p.slotsMoving() {
		p.progress("%s", next.progress)
		return
	}
	// The replicas of both shards must be in sync. Without the target's, the keys would have fewer copies than they had.
	// A replica of the source that missed the move would keep the keys, and Valkey 8 does not drop them when it is promoted.
	involved := slices.Concat(p.Shards[next.from].Members, p.Shards[next.to].Members)
	fit := func(m Member) bool { return p.works(m) && p.peersAgree(m) }
	otherWorkComesFirst := len(p.openSlots()) > 0 || p.electing || p.disrupted[next.from] || p.disrupted[next.to]
	if otherWorkComesFirst || !all(involved, fit) || p.State.Changes.At(staged.TLS, staged.GuardTLS, staged.SwitchTLS) {
		return
	}
	// The target ends the move with an epoch above those it knows, which has to beat the source's.
	seen, _ := target.cluster().Peer(source.cluster().Self.ID)
	if seen.Epoch < source.cluster().Self.Epoch {
		return
	}
	keyByKey := slices.ContainsFunc(p.nodes(), func(m Member) bool { return m.Report.Version.Major() < 9 })
	p.export(source, protocol.Export{Slots: next.slots, To: target.Name, KeyByKey: keyByKey}, next.progress)
}

func (p *planner) export(source Member, export protocol.Export, why string) {
	last := source.cluster().Move
	if last.NeedsHelp {
		p.stall(api.ReasonKeyTooBig, fmt.Sprintf("%s: on %s, %s", why, source.Name, last.Error))
	} else if last.Error != "" {
		p.progress("%s; the last attempt, from %s, failed and will be made again: %s", why, source.Name, last.Error)
	}
	if !last.BackingOff {
		p.exporting = true
		p.disrupt(Step{Member: source, Action: Order{Order: protocol.Order{Export: &export}}, Reason: reasonResharding, Why: why})
	}
}
