// Package membercore makes every decision of a data member's agent. It is an effect.Core: it does no I/O and reads no clock.
//
// The server always starts with its client port closed, so that no client reads from it, no replica copies it and no
// Sentinel promotes it. The port opens once the member is the confirmed primary, or has synced from it. Who may be the
// primary is decided in pkg/plan/election.
//
// The core runs one job at a time: a start, a sync, an order, a stage of a handover or the shutdown. See nextJob. Five parts
// run beside the jobs, because they must not wait for one: the lease, the gates, forwarding, the witnesses and the watchdog.
package membercore

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Identity is what a member knows of itself before it has a bundle.
type Identity struct {
	Name    string
	Version protocol.ServerVersion
	// IPs holds one address of each family that the pod has.
	IPs []string
	// ImageModules are those that come with the server's image.
	ImageModules [][]string
	// Demoted is true if the pod's last agent ended before the operator had acknowledged its demotion.
	Demoted bool
}

// Core is the agent of one data member.
type Core struct {
	*member
	jobs      jobs
	process   process
	election  elector
	handover  handover
	orders    orders
	renewer   renewer
	witnesses registrar
	watchdog  watchdog
	shutdown  shutdown
	upkeep    upkeep
}

// New returns the core of an agent that has just started on a volume.
func New(identity Identity, bundle *protocol.Bundle, found volume.State, now time.Time) *Core {
	m := newMember(identity, bundle, found, now)
	c := &Core{member: m}
	c.election = elector{member: m}
	c.handover = handover{member: m, election: &c.election}
	c.orders = orders{member: m, election: &c.election, handover: &c.handover, met: map[string]meeting{}}
	c.process = process{member: m}
	c.renewer = renewer{member: m}
	c.witnesses = registrar{member: m}
	c.watchdog = watchdog{member: m}
	c.shutdown = shutdown{member: m, process: &c.process}
	c.upkeep = upkeep{member: m}
	return c
}

// Step implements effect.Core.
func (c *Core) Step(event effect.Event, now time.Time) []effect.Effect {
	c.out.Begin(now)
	c.handle(event)
	for c.advance() {
	}
	if c.reportIsStale {
		c.publish()
	}
	return c.out.Effects()
}

// Deadline implements effect.Core.
func (c *Core) Deadline() time.Time { return c.out.Deadline() }

func (c *Core) handle(event effect.Event) {
	switch e := event.(type) {
	case effect.Completed:
		e()
	case effect.BundleChanged:
		c.setBundle(e.Bundle)
		c.syncSoon()
	case effect.Changed:
		c.changedAt, c.forwarding.askAt = c.out.Now, time.Time{}
		c.syncSoon()
	case effect.Terminate:
		c.shutdown.begin()
	case ServerExited:
		c.process.exit = &e
	case WritesHeld:
		c.recordHold()
	case MemoryRelieved:
		c.recordRelief(e.Relief)
	case effect.ReportRequest:
		c.answerWithReport(e)
	case HeartbeatRequest:
		e.Answer(&c.out, c.ackHeartbeat(e.Body), nil)
	case LeaseGrantRequest:
		c.acceptOperatorGrant(e.Body)
		e.Answer(&c.out, struct{}{}, nil)
	case effect.SyncRequest:
		c.enqueue(effect.Regardless(c.sync), func(error) { e.Answer(&c.out, struct{}{}, nil) })
	case effect.OrderRequest:
		c.acceptOrder(e)
	case PauseRequest:
		c.enqueue(c.pauseForSuccessor(e.Body), func(err error) {
			e.Answer(&c.out, protocol.Paused{Offset: c.server.info.Offset}, err)
		})
	case UploadRequest:
		c.process.acceptUpload(e)
	}
}

// advance starts whatever the state calls for. It reports whether that may have changed the state, and so needs another turn.
func (c *Core) advance() bool {
	if c.process.stage == ended {
		return false
	}
	c.syncForwarding()
	if c.polls.Expire(&c.out) || c.syncGates() {
		return true
	}
	c.renewer.advance()
	c.witnesses.advance()
	c.shutdown.advance()
	if c.startJob() {
		return true
	}
	if c.polls.Start(c.out.Now) {
		c.emitPoll()
	}
	c.watchdog.advance()
	return false
}

// answerWithReport polls first, unless the server has stopped answering. Waiting for such a server would slow every
// decision about replacing it.
func (c *Core) answerWithReport(request effect.ReportRequest) {
	answer := func(error) { request.Answer(&c.out, c.publish(), nil) }
	if c.server.booted && (c.server.missedPoll || c.stall.active()) {
		answer(nil)
		return
	}
	c.pollWithin(effect.ReportWait)(answer)
}

// acceptOrder carries out at once the orders that need nothing of the server, and queues the others.
func (c *Core) acceptOrder(request effect.OrderRequest) {
	answer := func(err error) {
		c.publish()
		request.Answer(&c.out, struct{}{}, err)
	}
	switch order := request.Body; {
	case order.Register != nil:
		c.witness(*order.Register)
		answer(nil)
	case order.Depose != 0:
		answer(c.depose(order.Depose))
	case order.Dismiss:
		c.replica.demotion.acknowledge(c.out.Now)
		answer(nil)
	case order.Salvage:
		c.process.mayRepair = c.copy.Damaged
		c.syncSoon()
		answer(nil)
	default:
		c.enqueue(c.orders.carryOut(order), func(err error) { c.handover.answerWhenOver(answer, err) })
	}
}
