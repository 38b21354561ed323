package membercore

import (
	"errors"
	"slices"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// registrar has a primary register its term, and who has missed its writes, with agents outside its shard: its witnesses. If
// its node is lost, they are the only ones left to tell a member that was cut off meanwhile.
type registrar struct {
	*member
	registered protocol.Writer
	inFlight   bool
}

func (r *registrar) advance() {
	if r.inFlight || !r.leads() {
		return
	}
	// Sentinels would take a busy primary for dead, and one whose pause holds up their pings. A cluster's replicas are told by heartbeat.
	pause := r.primary.pause
	pausesLong := pause.active() && r.out.Due(pause.at.Add(usualPause))
	busy := !r.authority.traits().fencesItself && (r.mayGoUnheard() || pausesLong) && !r.server.missedPoll
	// It is repeated while anyone is behind, for a witness that has restarted.
	anyoneIsBehind := len(r.copy.Missed)+len(r.registered.Missed) > 0
	needed := busy || anyoneIsBehind || r.copy.Term != r.registered.Term
	if !needed || !r.out.Due(r.registerAt) {
		return
	}
	witnesses, group := r.authority.witnesses(r.member)
	if r.authority.traits().sharded && len(witnesses) > 0 {
		witnesses = append(witnesses, r.membersBehind()...)
	}
	writer := protocol.Writer{Primary: r.Name, Term: r.copy.Term, Offset: r.server.info.Offset, Missed: r.copy.Missed}
	r.inFlight, r.registerAt = true, r.out.Now.Add(heartbeatInterval(r.bundle))
	r.out.Emit(effect.SendOrder{
		Peers: witnesses, Keys: r.bundle.Keys, Timeout: restingTick,
		Order: protocol.Order{Register: &protocol.Register{Group: group, Writer: writer, Busy: busy}},
		Then: func(errs []error) {
			r.inFlight = false
			if len(writer.Missed) > 0 || !slices.ContainsFunc(errs, isWorthRetrying) {
				r.registered = writer
			}
		},
	})
}

// membersBehind are told too. A cluster may elect one whose link only seems up before its agent has had cause to ask a witness.
func (m *member) membersBehind() []protocol.Member {
	return slices.DeleteFunc(slices.Clone(m.others), func(other protocol.Member) bool { return !slices.Contains(m.copy.Missed, other.Name) })
}

// wasToldItIsBehind reports whether the replica has yet to reach the offset at which its primary last said that it lacks writes.
func (m *member) wasToldItIsBehind() bool {
	return slices.ContainsFunc(m.witnessed, func(view protocol.GroupView) bool {
		said := view.Writer
		return slices.Contains(said.Missed, m.Name) && said.Term == m.copy.Term && said.Offset > m.server.info.Offset
	})
}

// isWorthRetrying is false for a refusal: an older agent refuses the order, and always will.
func isWorthRetrying(err error) bool {
	_, refused := errors.AsType[*protocol.RefusalError](err)
	return err != nil && !refused
}

// witness remembers what a primary registers.
func (m *member) witness(order protocol.Register) {
	at := slices.IndexFunc(m.witnessed, func(view protocol.GroupView) bool { return view.Name == order.Group })
	if at < 0 {
		m.witnessed = slices.Concat(m.witnessed, []protocol.GroupView{{Name: order.Group, Writer: order.Writer}})
	} else if order.Writer.Compare(m.witnessed[at].Writer) > 0 {
		m.witnessed = slices.Clone(m.witnessed)
		m.witnessed[at].Writer = order.Writer
	}
}
