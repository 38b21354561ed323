package member

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// optionAudit is how often the server's options are compared with what was set, to undo changes made by hand.
const optionAudit = 2 * time.Second

// rememberOptions reads back every option that the spec or Valkeeper sets, but for the gates. Values do not read back as
// they were written, so only the server's own spelling can show a change.
func (a *agent) rememberOptions(ctx context.Context, bundle *protocol.Bundle) (err error) {
	owned := a.fixedOptions(bundle)
	maps.Copy(owned, a.tuning.options)
	maps.Copy(owned, a.tuning.identity)
	for name := range gateOptions(state{}, bundle) {
		delete(owned, name)
	}
	a.tuning.spelt, err = a.server.Options(ctx, slices.Collect(maps.Keys(owned))...)
	return err
}

// revertOptions puts back the options that were changed by hand. It does so before a new bundle is applied too, which
// would otherwise take the change for its own.
func (a *agent) revertOptions(ctx context.Context) error {
	isDue := time.Since(a.tuning.auditedAt) > optionAudit || a.tuning.tried != a.bundles.Current().Generation
	if a.tuning.spelt == nil || !isDue {
		return nil
	}
	a.tuning.auditedAt = time.Now()
	drifted, err := a.driftedOptions(ctx)
	if err != nil || len(drifted) == 0 {
		return err
	}
	names := slices.Sorted(maps.Keys(drifted))
	maps.DeleteFunc(drifted, func(name, _ string) bool { _, isTuned := a.tuning.spelt[name]; return !isTuned })
	if len(drifted) > 0 {
		if err := a.server.SetOptions(ctx, drifted); err != nil {
			return err
		}
	}
	a.Log.Warn("put back options that were changed by hand", zap.Strings("options", names))
	a.update(func(s *state) { s.notify(protocol.Notice{Reverted: names}) })
	if slices.Contains(names, "replica-announce-ip") || slices.Contains(names, "replica-announce-port") {
		return a.server.Reconnect(ctx)
	}
	return nil
}

// driftedOptions returns the options that have changed, with the values that they should have. It leaves gates to be set
// again, since they may have to change anyway.
func (a *agent) driftedOptions(ctx context.Context) (map[string]string, error) {
	a.gates.mu.Lock()
	defer a.gates.mu.Unlock()
	wanted := maps.Clone(a.tuning.spelt)
	maps.Copy(wanted, a.gates.set)
	running, err := a.server.Options(ctx, slices.Collect(maps.Keys(wanted))...)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(wanted, func(name, value string) bool { return running[name] == value })
	for name := range wanted {
		delete(a.gates.set, name)
	}
	return wanted, nil
}
