package member

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"valkeeper.dev/valkeeper/pkg/internal/agent/forward"
	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// gates holds the options that follow the member's role, as last set. It has a lock of its own, so that a lease that ends
// never waits for a bundle to be applied.
type gates struct {
	mu  sync.Mutex
	set map[string]string
	// ports are those that the server listens on while it is open.
	ports protocol.Ports
	open  atomic.Bool
}

// reset is for a new server, which starts closed.
func (g *gates) reset(ports protocol.Ports) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.set, g.ports = nil, ports
	g.open.Store(false)
}

// setGates sends only the options that have changed.
func (c *configurator) setGates(ctx context.Context, e membercore.SetGates) error {
	g := &c.gates
	g.mu.Lock()
	defer g.mu.Unlock()
	wanted := e.Gates.Options(e.Bundle)
	maps.Copy(wanted, portOptions(g.ports, e.Gates.Open))
	wanted["bind"] = "* -::*"
	if e.Gates.Local {
		wanted["bind"] = forward.Loopback + " -::1"
	}
	changes := maps.Clone(wanted)
	maps.DeleteFunc(changes, func(name, value string) bool { return g.set[name] == value })
	if len(changes) > 0 {
		g.set = nil // If the command fails, it may or may not have been run.
		if err := c.server.conn.SetOptions(ctx, changes); err != nil {
			return err
		}
		g.set = wanted
	}
	g.open.Store(e.Gates.Open)
	if e.DropClients {
		return c.server.conn.DropClients(ctx)
	}
	return nil
}

// findDrift returns those of the gates and the given options that have changed, with the values that they should have.
func (g *gates) findDrift(ctx context.Context, conn *valkey.Conn, options map[string]string) (map[string]string, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	wanted := maps.Clone(options)
	maps.Copy(wanted, g.set)
	running, err := conn.Options(ctx, slices.Collect(maps.Keys(wanted))...)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(wanted, func(name, value string) bool { return running[name] == value })
	for name := range wanted {
		delete(g.set, name)
	}
	return wanted, nil
}
