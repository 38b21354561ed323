package member

import (
	"cmp"
	"context"
	"maps"
	"strconv"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// The client Service routes to a demoted primary until the operator has moved the role label and every node has
	// heard of it. The port stays closed meanwhile, or clients would reconnect and be left on a replica.
	routeDelay = time.Second
	// undismissedLimit opens the port all the same when there is no operator.
	undismissedLimit = 5 * time.Second

	// A new primary waits one node timeout before it serves, so a new cluster starts with a short one.
	foundingNodeTimeout = time.Second

	// excuseMemory is how many failure timeouts Valkey lets a replica go unheard from and still stand for election.
	excuseMemory = 10

	// moreReplicasThanAny makes the server refuse every write.
	moreReplicasThanAny = "1000"
)

// gates holds the options that follow the member's role, as last set. It has a lock of its own so that a lease that
// runs out never waits for a step.
type gates struct {
	mu  sync.Mutex
	set map[string]string
}

func (s state) wantsOpen() bool {
	turningAway := !s.demotedAt.IsZero() && time.Since(s.demotedAt) < undismissedLimit
	return s.admitted && s.applied != 0 && !turningAway
}

// wantsFence is true for every replica too, so that a promotion, whoever makes it, lets no write in until the agent
// has confirmed it.
func (s state) wantsFence(bundle *protocol.Bundle) bool {
	switch {
	case bundle.Authority == protocol.ByCluster:
		return false
	case !s.confirmed || s.superseded:
		return true
	}
	return bundle.Fencing && !s.lone && !s.yielding() && !time.Now().Before(s.lease.end(bundle))
}

func gateOptions(s state, bundle *protocol.Bundle) map[string]string {
	user := func(name, fallback string) string { return cmp.Or(bundle.Settings.Options[name], fallback) }
	port := pod.PortOption(bundle.TLS)
	options := map[string]string{port: "0"}
	options["repl-diskless-load"] = "disabled"
	if !bundle.Persistent {
		options["repl-diskless-load"] = cmp.Or(s.snapshotLoad, loadFromSocketIfEmpty)
	}
	if s.wantsOpen() {
		options[port] = strconv.Itoa(protocol.ServerPort)
	}
	if bundle.Authority == protocol.ByCluster {
		timeout := bundle.FailureTimeout
		if s.founding {
			timeout = foundingNodeTimeout
		}
		options["cluster-node-timeout"] = strconv.FormatInt(timeout.Milliseconds(), 10)
		// A primary carries the bar too. The bus can demote it, and elect it again, before its agent has looked.
		unfit := !s.copy.Live || s.barred(bundle) || s.awaitsWitnesses(bundle) || s.stopping || s.confirmed && bundle.Persistent
		options["cluster-replica-no-failover"] = yesNo(unfit || time.Since(s.excusedAt) < bundle.FailureTimeout)
		// A primary that was busy for long has sent nothing, which would rule its replica out if it then died.
		options["cluster-replica-validity-factor"] = user("cluster-replica-validity-factor", "10")
		if time.Since(s.excusedAt) < excuseMemory*bundle.FailureTimeout {
			options["cluster-replica-validity-factor"] = "0"
		}
		return options
	}

	options["min-replicas-to-write"], options["min-replicas-max-lag"] = user("min-replicas-to-write", "0"), user("min-replicas-max-lag", "10")
	if s.wantsFence(bundle) {
		options["min-replicas-to-write"], options["min-replicas-max-lag"] = moreReplicasThanAny, "10"
	}
	options["replica-priority"] = "100"
	if s.preferred {
		options["replica-priority"] = valkey.PreferredPriority
	} else if s.barred(bundle) {
		options["replica-priority"] = "0" // Sentinel never promotes such a replica.
	} else if s.copy.Skipped {
		options["replica-priority"] = "1000" // It is better than nothing.
	}
	return options
}

// keepGates sets the options that follow from the state.
func (a *agent) keepGates(ctx context.Context) error {
	a.gates.mu.Lock()
	defer a.gates.mu.Unlock()
	bundle := a.bundles.Current()

	self, others := a.self(bundle)

	var wanted map[string]string
	var lateClients bool
	a.update(func(s *state) {
		if !s.dismissedAt.IsZero() && time.Since(s.dismissedAt) > routeDelay {
			s.demotedAt, s.dismissedAt, lateClients = time.Time{}, time.Time{}, s.open
		}
		s.lone, s.snapshotLoad = self.Name != "" && len(others) == 0, s.chooseSnapshotLoad(self, a.version)
		wanted = gateOptions(*s, bundle)
		// Peers must hear that writes may be acknowledged before any is, and that none is only once that is so.
		s.fenced = s.fenced && wanted["min-replicas-to-write"] == moreReplicasThanAny
	})

	changes := maps.Clone(wanted)
	maps.DeleteFunc(changes, func(name, value string) bool { return a.gates.set[name] == value })
	if len(changes) > 0 {
		a.gates.set = nil // If the command fails, it may or may not have been run.
		if err := a.server.SetOptions(ctx, changes); err != nil {
			return err
		}
		a.gates.set = wanted
	}

	var closed bool
	a.update(func(s *state) {
		open := wanted[pod.PortOption(bundle.TLS)] != "0"
		closed = s.open && !open
		s.open, s.fenced = open, wanted["min-replicas-to-write"] == moreReplicasThanAny
	})
	if closed || lateClients {
		return a.server.DropClients(ctx)
	}
	return nil
}
