package membercore

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/forward"
	"valkeeper.dev/valkeeper/pkg/plan/election"
)

const (
	// successorWait is how long a former primary keeps clients waiting for a replica to take over.
	successorWait = 1500 * time.Millisecond
	// forwardingLinger is how long forwarding may keep an agent alive whose server has ended. The kubelet starts no other meanwhile.
	forwardingLinger = 3 * time.Second
)

// forwarding is how a former primary passes its clients on to the new one while the client Service may still route to it.
// The agent then has the pod's client ports, and the server listens on loopback at most.
type forwarding struct {
	// route is the one in force, or zero.
	route forward.Route
	// to is the primary that the peers last showed. hasNoHeir is true if they showed no replica that could become one.
	to        string
	hasNoHeir bool
	askAt     time.Time
	asking    bool
}

func (f forwarding) active() bool { return f.route != forward.Route{} }

// mayBeRoutedTo reports whether the client Service may lead to this member, though it is no longer the primary.
func (m *member) mayBeRoutedTo() bool {
	d := m.replica.demotion
	if m.authority.traits().redirectsClients || len(m.others) == 0 {
		return false
	}
	return m.primary.pause.succeeded() || !d.at.IsZero() && !d.over(&m.out)
}

func (m *member) wantsForwarding() bool {
	if !m.mayBeRoutedTo() {
		return false
	}
	awaitsSuccessor := !m.forwarding.hasNoHeir && !m.out.Due(m.replica.demotion.at.Add(successorWait))
	return m.forwarding.to != "" || awaitsSuccessor || m.primary.pause.succeeded()
}

// syncForwarding runs before syncGates, so that the agent lets go of the ports before the server is given them.
func (m *member) syncForwarding() {
	f := &m.forwarding
	if m.mayBeRoutedTo() {
		m.findSuccessor()
	} else {
		f.to, f.hasNoHeir, f.askAt = "", false, time.Time{}
	}
	var route forward.Route
	gatesAreKnown := m.gates.setFor != nil || !m.server.booted
	portsAreFree := f.active() || m.server.gone() || gatesAreKnown && (!m.gates.open || m.gates.set.Local)
	if m.wantsForwarding() && portsAreFree {
		primary, _ := m.bundle.Member(f.to)
		route = forward.Route{
			Ports: m.bundle.TLS.Ports(), Primary: primary.IP, Pod: m.Name, Host: m.self.Endpoint.Host, Memory: clientsMemory(m.self),
		}
	}
	if route == f.route {
		return
	}
	if route.Primary != "" {
		m.out.Info("forwarding clients", zap.String("primary", f.to))
	}
	f.route = route
	m.out.Emit(Forward{Route: route})
	m.syncSoon()
}

// findSuccessor runs beside the jobs, since the server may be loading or gone.
func (m *member) findSuccessor() {
	f := &m.forwarding
	if f.asking || !m.out.Due(f.askAt) {
		return
	}
	f.asking, f.askAt = true, m.out.Now.Add(restingTick)
	if f.to == "" && m.out.Within(alertFor, m.replica.demotion.at) {
		f.askAt = m.out.Now.Add(alertTick)
	}
	m.queryPeers(m.others, func(peers shard) {
		f.asking, f.hasNoHeir = false, !slices.ContainsFunc(peers, election.Member.Live)
		if primary, found := m.donorAmong(peers); found && primary.Report.Accepting && primary.Report.Open {
			f.to = primary.Name
		} else if found && primary.Name != f.to || !found && peers.Find(f.to).Report != nil {
			f.to = ""
		}
	})
}
