package member

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// configurator gives the server its options, accounts and certificate.
type configurator struct {
	server   *server
	identity membercore.Identity

	// mu guards the fields below it, and keeps a check of rules apart from an audit of the accounts.
	mu       sync.Mutex
	running  configuration
	accounts accounts
	result   membercore.Configured

	gates gates
}

// configuration is what the running server has been given.
type configuration struct {
	tunable, identity map[string]string
	modules           [][]string
	tls               protocol.TLS
	// switching is true while a change of ports is half made.
	switching bool
	// pending are the options that differ from the bundle's until a restart.
	pending map[string]bool
	// spelt is how the server spelt the options once they were all set, or nil while they change.
	spelt map[string]string
}

// reset forgets the last server, and returns the configuration file for the next.
func (c *configurator) reset(bundle *protocol.Bundle, aof bool) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	setup := c.identity.Setup(bundle)
	setup.Tunable["appendonly"] = "no"
	if aof {
		setup.Tunable["appendonly"] = "yes"
	}
	c.running, c.accounts = configuration{tunable: setup.Tunable, modules: c.identity.Modules(bundle.Settings), pending: map[string]bool{}}, accounts{}
	c.gates.reset(bundle.TLS.Ports())

	options := maps.Clone(setup.Tunable)
	maps.Copy(options, setup.Identity)
	maps.Copy(options, membercore.StartGates(bundle).Options(bundle))
	maps.Copy(options, portOptions(bundle.TLS.Ports(), false))
	maps.Copy(options, c.fixedOptions(setup, bundle))
	// The search module derives its own port from the server's when it is loaded. No client has an account yet.
	if port := pod.PortOption(bundle.TLS); bundle.Authority == protocol.ByCluster && protocol.HasSearch(c.running.modules) {
		options[port] = strconv.Itoa(bundle.TLS.Ports().Main())
		c.server.openAtBoot.Store(&port)
	}
	var file valkey.ConfFile
	file.AddOptions(options)
	for _, directive := range setup.Directives {
		file.Add(directive...)
	}
	// The append-only file is replayed with the default user's rights, and transactions that it may not run are
	// skipped. So it starts switched off with every right, and real accounts follow after the load. That also means
	// that no account can stop a server from starting.
	file.Add("user", "default", "off", "resetpass", "~*", "&*", "+@all")
	file.Add(append([]string{"user"}, valkey.AccountWords(c.server.account)...)...)
	return file.Bytes(), c.server.WriteTLS(bundle.TLS)
}

func (c *configurator) fixedOptions(setup membercore.Setup, bundle *protocol.Bundle) map[string]string {
	options := map[string]string{"dir": c.server.DataDir, "unixsocket": c.server.socket}
	maps.Copy(options, setup.Fixed)
	maps.Copy(options, c.server.TLSOptions(bundle.TLS))
	return options
}

// configure reverts changes made by hand before it applies a new bundle, which would otherwise take them for its own.
func (c *configurator) configure(ctx context.Context, bundle *protocol.Bundle) membercore.Configured {
	c.mu.Lock()
	defer c.mu.Unlock()
	setup := c.identity.Setup(bundle)
	reverted, revertErr := c.revertOptions(ctx)
	if revertErr == nil && bundle.Authority == protocol.ByCluster {
		revertErr = c.restoreClientAddress(ctx)
	}
	err := c.accounts.sync(ctx, c.server, slices.Concat([]protocol.Account{c.server.account}, setup.Accounts, membercore.ClientAccounts(bundle)))
	// A refused option is not tried again until the bundle changes.
	if _, listed := bundle.Member(c.identity.Name); err == nil && listed && c.result.Generation != bundle.Generation {
		err = c.apply(ctx, bundle, setup)
	}
	c.result.RejectedAccounts, c.result.Reverted, c.result.Err = c.accounts.rejected, reverted, errors.Join(revertErr, err)
	c.result.DiskUsed = c.server.dir.Used()
	return c.result
}

func (c *configurator) apply(ctx context.Context, bundle *protocol.Bundle, setup membercore.Setup) error {
	c.running.spelt = nil
	gated := membercore.StartGates(bundle).Options(bundle)
	problem, modules := "", c.identity.Modules(bundle.Settings)
	err := c.retune(ctx, setup.Tunable, gated, modules)
	if _, refused := errors.AsType[*valkey.ReplyError](err); refused {
		problem = err.Error()
	} else if err != nil {
		return err
	}
	if err := c.setTLS(ctx, bundle); err != nil {
		return err
	}
	if err := c.setIdentity(ctx, setup.Identity); err != nil {
		return err
	}

	// Values do not read back as they were written, so only the server's own spelling can show a later change.
	owned := c.fixedOptions(setup, bundle)
	maps.Copy(owned, c.running.tunable)
	maps.Copy(owned, c.running.identity)
	maps.DeleteFunc(owned, func(name, _ string) bool { return has(gated, name) })
	if c.running.spelt, err = c.server.conn.Options(ctx, slices.Collect(maps.Keys(owned))...); err != nil {
		return err
	}

	schedule, hasOwnSchedule := c.running.tunable["save"]
	savesOnSchedule := !hasOwnSchedule || schedule != ""
	c.result = membercore.Configured{
		Generation: bundle.Generation, Problem: problem, SavesOnSchedule: schedule != "",
		Access: bundle.Access, AdmitsFollower: setup.AdmitsFollower,
		RestartNeeded:         len(c.running.pending) > 0 || !reflect.DeepEqual(c.running.modules, modules),
		FailedSaveStopsWrites: savesOnSchedule && c.running.tunable["stop-writes-on-bgsave-error"] != "no",
	}
	return nil
}

func has(options map[string]string, name string) bool {
	_, found := options[name]
	return found
}

// retune makes the running server's options those of one freshly started with the wanted ones. It starts such a server to
// ask it, which yields the default of a removed option and the server's own spelling of the rest.
func (c *configurator) retune(ctx context.Context, wanted, gated map[string]string, modules [][]string) error {
	changed := changedOptions(c.running.tunable, wanted)
	if len(changed) == 0 {
		return nil
	}
	fresh, err := c.server.dryRun(ctx, wanted, modules, changed)
	if err != nil {
		return err
	}
	running, err := c.server.conn.Options(ctx, changed...)
	if err != nil {
		return err
	}
	for _, name := range changed {
		delete(c.running.pending, name)
		// An option that only one of the two knows belongs to a module that comes or goes with the next restart.
		if has(gated, name) || running[name] == fresh[name] || !has(running, name) || !has(fresh, name) {
			continue
		}
		err := c.server.conn.SetOptions(ctx, map[string]string{name: fresh[name]})
		if errors.Is(err, valkey.ErrImmutable) {
			c.running.pending[name] = true
		} else if err != nil {
			return fmt.Errorf("setting %s: %w", name, err)
		}
	}
	c.running.tunable = wanted
	delete(c.running.identity, "availability-zone") // The user's own may just have gone.
	return nil
}

func changedOptions(before, after map[string]string) []string {
	names := maps.Clone(before)
	maps.Copy(names, after)
	maps.DeleteFunc(names, func(name, _ string) bool { return has(before, name) == has(after, name) && before[name] == after[name] })
	return slices.Sorted(maps.Keys(names))
}

// announcedAddress names the options that a replica sends only when it connects.
var announcedAddress = []string{"replica-announce-ip", "replica-announce-port"}

func (c *configurator) setIdentity(ctx context.Context, identity map[string]string) error {
	before := c.running.identity
	if maps.Equal(identity, before) {
		return nil
	}
	if err := c.server.conn.SetOptions(ctx, identity); err != nil {
		return err
	}
	if before != nil && slices.ContainsFunc(announcedAddress, func(name string) bool { return before[name] != identity[name] }) {
		if err := c.server.conn.Reconnect(ctx); err != nil {
			return err
		}
	}
	c.running.identity = identity
	return nil
}

// revertOptions puts back the options that were changed by hand, and returns their names. It leaves gates for the core to
// set again, since they may have to change anyway.
func (c *configurator) revertOptions(ctx context.Context) ([]string, error) {
	if c.running.spelt == nil {
		return nil, nil
	}
	drifted, err := c.gates.findDrift(ctx, c.server.conn, c.running.spelt)
	if err != nil || len(drifted) == 0 {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(drifted))
	maps.DeleteFunc(drifted, func(name, _ string) bool { return !has(c.running.spelt, name) })
	if len(drifted) > 0 {
		if err := c.server.conn.SetOptions(ctx, drifted); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(announcedAddress, func(name string) bool { return has(drifted, name) }) {
		err = c.server.conn.Reconnect(ctx)
	}
	return names, err
}

// restoreClientAddress repairs a cluster node that has forgotten where its clients are to be sent.
func (c *configurator) restoreClientAddress(ctx context.Context) error {
	nodes, _ := c.server.dir.Read(volume.NodesFile) // Without the file there is nothing to go by.
	if c.running.spelt == nil || !valkey.LacksOwnClientIP(string(nodes)) {
		return nil
	}
	c.server.Log.Info("announcing the client address again, which the server has forgotten")
	return c.server.conn.AnnounceAgain(ctx, c.running.spelt)
}
