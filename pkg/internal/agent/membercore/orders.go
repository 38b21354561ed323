package membercore

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// orders carries out the orders that change the server. It checks again whatever would make one unsafe.
type orders struct {
	*member
	election *elector
	handover *handover
	// met holds the latest MEET to each member, by name.
	met map[string]meeting
}

type meeting struct {
	id, ip string
	at     time.Time
}

var errUnknownOrder = protocol.Refuse("this agent does not know the order")

func (o *orders) carryOut(order protocol.Order) effect.Task {
	arrived := o.out.Now
	return effect.InOrder(o.poll, effect.Decide(func() effect.Task {
		switch {
		case o.server.state != protocol.Running:
			return effect.Fail(protocol.Refuse("the server is %s", o.server.state))
		case order.Appoint != nil:
			return o.election.promote(*order.Appoint, arrived)
		case order.Revoke != 0:
			return effect.Fail(o.revoke(order.Revoke))
		case order.Succeed != nil:
			return o.handover.begin(*order.Succeed)
		case o.server.cluster != nil:
			return o.changeCluster(order)
		}
		return effect.Fail(errUnknownOrder)
	}))
}

func (o *orders) changeCluster(order protocol.Order) effect.Task {
	switch {
	case len(order.Meet) > 0:
		return o.meet(order.Meet)
	case len(order.Forget) > 0:
		return forEach(o.member, order.Forget, func(id string) Command { return with(Server.Forget, id) })
	case !o.leads():
		return effect.Fail(protocol.Refuse("it is not a primary"))
	case len(order.Claim) > 0:
		return o.claim(order.Claim)
	case order.Export != nil:
		return o.startExport(*order.Export)
	case len(order.CloseSlots) > 0:
		return forEach(o.member, order.CloseSlots, func(slot int) Command { return with(Server.CloseSlot, slot) })
	case order.Outrank != 0:
		return o.bumpEpoch(order.Outrank)
	}
	return effect.Fail(errUnknownOrder)
}

func forEach[T any](m *member, items []T, command func(T) Command) effect.Task {
	tasks := make([]effect.Task, len(items))
	for i, item := range items {
		tasks[i] = m.command(command(item))
	}
	return effect.EachOf(tasks...)
}

// meet introduces the server to other members. One MEET to a node of another cluster would merge the two, so each address
// must first prove, just now, that it belongs to this instance.
func (o *orders) meet(names []string) effect.Task {
	var members []protocol.Member
	for _, name := range names {
		if peer, listed := o.bundle.Member(name); listed {
			members = append(members, peer)
		}
	}
	return o.withPeers(members, func(peers shard) effect.Task {
		var tasks []effect.Task
		for i, peer := range peers {
			if peer.Report == nil || peer.Report.State != protocol.Running || peer.Report.Cluster == nil {
				continue
			}
			next := meeting{id: peer.Report.Cluster.Self.ID, ip: members[i].IP, at: o.out.Now}
			if !o.isTooSoon(next, o.met[peer.Name]) {
				meet := with(Server.MeetAt, protocol.Endpoint{Host: next.ip, Port: o.bundle.TLS.Ports().Main()})
				tasks = append(tasks, effect.InOrder(o.command(meet), effect.Do(func() { o.met[peer.Name] = next })))
			}
		}
		return effect.EachOf(tasks...)
	})
}

// isTooSoon reports whether a MEET to a known node would only disturb the last one. Each breaks the links that the two
// have, which looks like a need for the next. Each also breaks the silence after which a server gives up a dial that hangs.
func (o *orders) isTooSoon(next, last meeting) bool {
	_, known := o.server.cluster.Peer(next.id)
	return known && next.id == last.id && next.ip == last.ip && o.out.Within(2*o.bundle.FailureTimeout, last.at)
}

// foundShard gives the first primary of a new cluster's shard its slots.
func (m *member) foundShard(share slots.Set) effect.Task {
	if cluster := m.server.cluster; cluster == nil || len(share) == 0 || len(cluster.Self.Slots) > 0 {
		return effect.Nothing
	}
	return m.beginCluster(share)
}

func (m *member) beginCluster(add slots.Set) effect.Task {
	tasks := []effect.Task{effect.Do(func() { m.founding = true }), m.applyGates}
	if len(m.server.cluster.Peers) == 0 {
		// It only saves time, and is refused once a handshake has begun.
		tasks = append(tasks, effect.Regardless(m.command(with(Server.SetEpoch, m.self.Shard+1))))
	}
	if len(add) > 0 {
		tasks = append(tasks, m.command(with(Server.AddSlots, add)))
	}
	return effect.InOrder(tasks...)
}

// claim takes slots whose owner is gone, or that have none.
func (o *orders) claim(wanted slots.Set) effect.Task {
	wanted = wanted.Without(o.server.cluster.Self.Slots)
	if len(wanted) == 0 {
		return effect.Nothing
	}
	unassigned := wanted
	for _, peer := range o.server.cluster.Peers {
		unassigned = unassigned.Without(peer.Slots)
	}
	var unassign effect.Task = effect.Nothing
	if stale := wanted.Without(unassigned); len(stale) > 0 {
		unassign = o.command(with(Server.UnassignSlots, stale))
	}
	return effect.InOrder(unassign, o.command(with(Server.AddSlots, wanted)), o.command(Server.BumpEpoch))
}

// bumpEpoch takes a new epoch with no vote. That would take back slots which are changing hands, so none may be.
func (o *orders) bumpEpoch(atLeast int64) effect.Task {
	switch cluster := o.server.cluster; {
	case cluster.Self.Epoch >= atLeast:
		return effect.Nothing
	case o.stopping() || o.export.running || !cluster.OK:
		return effect.Fail(protocol.Refuse("its slots may be changing hands"))
	}
	return o.command(Server.BumpEpoch)
}

const (
	firstExportRetry = time.Second
	// MostExportFailures is where the count of failures in a row stops.
	MostExportFailures = 6
)

// export is the member's latest move of slots to another shard.
type export struct {
	running bool
	// startedAt is in Unix nanoseconds.
	startedAt        int64
	endedAt, retryAt time.Time
	err              error
	failures         int
}

func (x export) report(now time.Time) protocol.Move {
	if x.err == nil {
		return protocol.Move{Running: x.running}
	}
	_, needsHelp := errors.AsType[*valkey.KeyTooBigError](x.err)
	return protocol.Move{Running: x.running, Error: x.err.Error(), NeedsHelp: needsHelp, BackingOff: now.Before(x.retryAt)}
}

func (x *export) end(err error, now time.Time) {
	x.running, x.err, x.endedAt = false, err, now
	if err == nil {
		x.failures = max(x.failures-1, 0) // The portions grow back step by step.
		return
	}
	x.retryAt = now.Add(firstExportRetry << min(x.failures, MostExportFailures-1))
	x.failures = min(x.failures+1, MostExportFailures)
}

// MayGoOnExporting reports whether a shard is still as it was when the operator found it fit for a move.
func MayGoOnExporting(before, now *protocol.Report) bool {
	return now.Primary && !now.Stopping && now.Copy.Term == before.Copy.Term && len(now.Copy.InSync) >= len(before.Copy.InSync)
}

// startExport ends once the move has begun. The report tells how it goes.
func (o *orders) startExport(order protocol.Export) effect.Task {
	if o.export.running {
		return effect.Nothing
	}
	if o.stopping() {
		return effect.Fail(protocol.Refuse("its pod is shutting down"))
	}
	self := o.server.cluster.Self
	if foreign := order.Slots.Without(self.Slots); len(foreign) > 0 {
		return effect.Fail(protocol.Refuse("it does not own slots %s", foreign))
	}
	to, _ := o.bundle.Member(order.To)
	return o.withPeers([]protocol.Member{to}, func(peers shard) effect.Task {
		target, isPrimary := peers.Primary()
		if !isPrimary {
			return effect.Fail(protocol.Refuse("%s is not a primary", order.To))
		}
		o.out.Info("moving slots", zap.Stringer("slots", order.Slots), zap.String("to", order.To))
		o.export.running, o.export.startedAt = true, o.out.Now.UnixNano()
		node := target.Report.Cluster.Self
		o.out.Emit(Export{
			Order: order, Bundle: o.bundle, SourceID: self.ID, TargetID: node.ID, TargetIsNew: len(node.Slots) == 0,
			Failures: o.export.failures, Then: o.endExport,
		})
		return effect.Nothing
	})
}

// endExport polls first, so that the report which ends the move also shows its result.
func (o *orders) endExport(err error) {
	if err != nil {
		o.out.Warn("moving slots failed", zap.Error(err))
	}
	o.poll(func(error) {
		o.export.end(err, o.out.Now)
		o.reportIsStale = true
	})
}
