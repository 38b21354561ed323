package membercore

import (
	"cmp"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// gateRetry is how soon gates that could not be set are tried again.
const gateRetry = 200 * time.Millisecond

// Gates are the server's options that follow the member's role: whom it lets in, and whether it may write or be elected.
type Gates struct {
	// Open is true when the client port listens.
	Open bool
	// Local is true when it does so on loopback only, since the agent forwards what comes to the pod.
	Local bool
	// Fenced is true when the server refuses every write. A cluster's server fences itself.
	Fenced bool
	// Priority is the replica-priority by which Sentinel chooses.
	Priority string
	// NoElection keeps a cluster's replica from standing for election. AnyLinkAge lets it stand however long its link was down.
	NoElection, AnyLinkAge bool
	NodeTimeout            time.Duration
	// PingInterval is how often a cluster node pings each other one. Zero leaves that to the server.
	PingInterval time.Duration
	// SnapshotLoad is the value of repl-diskless-load.
	SnapshotLoad string
}

// Options spells the gates as server options, but for Open and Local. Which ports those stand for follows the server's certificate,
// which may be behind the bundle.
func (g Gates) Options(bundle *protocol.Bundle) map[string]string {
	options := map[string]string{"repl-diskless-load": g.SnapshotLoad}
	user := func(name, fallback string) { options[name] = cmp.Or(bundle.Settings.Options[name], fallback) }
	authorityOf(bundle).spellGates(g, options, user)
	return options
}

// StartGates are those that every server starts with: closed, and unable to write or be elected.
func StartGates(bundle *protocol.Bundle) Gates {
	return (&member{bundle: bundle, authority: authorityOf(bundle)}).wantedGates()
}

// gates tracks the Gates that the server has.
type gates struct {
	// set is what the server is known to have under setFor, which is nil if that is not known.
	set    Gates
	setFor *protocol.Bundle
	// open is true while the port listens. fenced is true only while the server surely refuses writes.
	open, fenced bool
	// dropClients is true while clients that came to a demoted primary are still to be disconnected.
	dropClients bool
	inFlight    bool
	retryAt     time.Time
	// waiter is the job that goes on once the server has the wanted gates.
	waiter func(error)
}

// wantsFence is true for every replica too, so that a promotion, whoever makes it, lets no write in until the agent has
// confirmed it.
func (m *member) wantsFence() bool {
	switch {
	case m.authority.traits().fencesItself:
		return false
	case m.role != rolePrimary || !m.primary.recorded || m.primary.superseded:
		return true
	}
	needsLease := m.bundle.Fencing && !m.lone() && !m.primary.pause.active()
	return needsLease && m.out.Due(m.primary.lease.end(m.bundle))
}

func (m *member) wantsOpen() bool {
	mayServe := m.replica.mayServe
	if m.role == rolePrimary {
		mayServe = (m.primary.recorded || m.gates.open) && !m.primary.pause.succeeded()
	}
	turnsClientsAway := m.out.Within(unacknowledgedLimit, m.replica.demotion.at)
	hasAccounts := m.configured.Generation != 0
	return mayServe && hasAccounts && !turnsClientsAway
}

func (m *member) wantedGates() Gates {
	g := Gates{Open: m.wantsOpen(), Fenced: m.wantsFence(), SnapshotLoad: m.snapshotLoad()}
	g.Local = g.Open && m.wantsForwarding()
	// A fence answers writes with an error, even in a pause. So the clients of a paused primary are sent on first.
	if m.primary.pause.succeeded() && (m.gates.open || m.gates.dropClients) {
		g.Fenced = m.gates.fenced
	}
	m.authority.addElectionGates(m, &g)
	return g
}

// applyGates ends once the server has the wanted gates.
func (m *member) applyGates(done func(error)) {
	if m.replica.demotion.over(&m.out) {
		m.replica.demotion, m.gates.dropClients = demotion{}, m.gates.open
	}
	m.gates.waiter = done
}

// syncGates runs after every event, so a lease that ends fences the server whatever job is under way. It reports whether it
// has resumed a job.
func (m *member) syncGates() bool {
	g := &m.gates
	if g.inFlight || !m.server.booted && g.waiter == nil || m.server.state == protocol.Exited {
		return false
	}
	wanted := m.wantedGates()
	if wanted == g.set && g.setFor == m.bundle && !g.dropClients {
		return g.resumeWaiter(nil)
	}
	// A server that does not answer would take the gates late, when they may be out of date. Only a fence is worth that.
	answers := m.server.state == protocol.Running && !m.stall.active() && !m.server.terminating
	mustFence := wanted.Fenced && !g.fenced && !m.stall.suspended
	if g.waiter != nil || (answers || mustFence) && m.out.Due(g.retryAt) {
		m.emitGates(wanted)
	}
	return false
}

func (m *member) emitGates(wanted Gates) {
	g, bundle := &m.gates, m.bundle
	if wanted.Fenced && !g.fenced && m.role == rolePrimary && !m.primary.superseded && g.setFor != nil {
		m.out.Warn("refusing writes: the primary hears neither its authority nor all its replicas")
	}
	// Peers must hear that writes may be acknowledged before any is, and that none is only once that is so.
	g.fenced = g.fenced && wanted.Fenced
	g.dropClients = g.dropClients || g.open && (!wanted.Open || wanted.Local && !g.set.Local)
	// A client that is dropped calls again at once, so the agent takes the ports first.
	dropsNow := g.dropClients && (m.forwarding.active() || !m.wantsForwarding())
	g.inFlight, g.setFor = true, nil // If the command fails, it may or may not have been run.
	m.out.Emit(SetGates{
		Gates: wanted, Bundle: bundle, DropClients: dropsNow, Timeout: m.timeout(),
		Then: awaiting(&m.server, m.onGatesSet(wanted, bundle, dropsNow)),
	})
}

func (m *member) onGatesSet(set Gates, bundle *protocol.Bundle, droppedClients bool) func(error) {
	return func(err error) {
		g := &m.gates
		g.inFlight, m.reportIsStale = false, true
		if err != nil {
			g.retryAt = m.out.Now.Add(gateRetry)
			g.resumeWaiter(err)
			return
		}
		g.set, g.setFor, g.open, g.fenced = set, bundle, set.Open, set.Fenced
		g.dropClients = g.dropClients && !droppedClients
	}
}

func (g *gates) resumeWaiter(err error) bool {
	waiter := g.waiter
	if waiter == nil {
		return false
	}
	g.waiter = nil
	waiter(err)
	return true
}

const loadFromSocketIfEmpty = "on-empty-db"

// snapshotLoad keeps a replica without a volume off its node's disk. One that holds data keeps it until the new copy is
// whole: on the disk if it may, or else in memory if there is room. Failing both, eviction would take that data anyway.
func (m *member) snapshotLoad() string {
	const agentAndLogs = 64 << 20
	held := m.server.info.DataMemory
	incoming := max(held, m.replica.upstream.dataMemory)
	roomForBoth := m.self.MaxMemory == 0 || held+incoming < m.self.MaxMemory
	switch {
	case m.bundle.Persistent:
		return "disabled"
	case m.self.DiskLimit == 0 || incoming+agentAndLogs < m.self.DiskLimit:
		return loadFromSocketIfEmpty
	case roomForBoth || !m.Version.AtLeast("8.1"):
		return "swapdb"
	}
	return "flush-before-load"
}
