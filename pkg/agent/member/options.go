package member

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// tuning is what the running server has been given.
type tuning struct {
	options, identity map[string]string
	modules           [][]string
	tls               protocol.TLS
	// pending are the options that differ from the bundle's until a restart.
	pending map[string]bool
	// tried is the generation that was last attempted, so that a refused option is not set twice a second.
	tried int64
	// spelt is how the server spelt the options once they were all set, or nil while they change.
	spelt     map[string]string
	auditedAt time.Time
}

// tunableOptions are the user's options over Valkeeper's defaults.
func tunableOptions(bundle *protocol.Bundle, self protocol.Member) map[string]string {
	options := map[string]string{
		"appendonly":               yesNo(bundle.Persistent),
		"maxmemory":                strconv.FormatInt(self.MaxMemory, 10),
		"repl-diskless-sync-delay": "0",
		"rdb-del-sync-files":       "yes",
	}
	// Shares of the default maxmemory follow the limit, whatever maxmemory the user has set.
	if self.MaxMemory != 0 {
		options["repl-backlog-size"] = strconv.FormatInt(self.MaxMemory/24, 10)
		options["maxmemory-clients"] = strconv.FormatInt(self.MaxMemory/6, 10)
	}
	// No script can be killed before this threshold, which is five seconds by default.
	if half := busyTimeout(bundle) / 2; half < 5*time.Second {
		options["busy-reply-threshold"] = strconv.FormatInt(half.Milliseconds(), 10)
	}
	if bundle.Authority == protocol.ByCluster {
		options["cluster-require-full-coverage"] = "no" // One lost shard must not stop the others.
	}
	maps.Copy(options, bundle.Settings.Options)
	if self.MaxMemory != 0 && !setsReplicaBuffer(options) {
		options[bufferLimits] = strings.TrimSpace(fmt.Sprintf("replica %d 0 0 %s", replicaBuffer(self.MaxMemory), options[bufferLimits]))
	}
	// The server's own snapshot schedule is of use only where the snapshot is what the server restarts from.
	if _, set := options["save"]; !set && (!bundle.Persistent || options["appendonly"] == "yes") {
		options["save"] = ""
	}
	return options
}

const bufferLimits = "client-output-buffer-limit"

// replicaBuffer is what may wait for replicas. It causes no eviction, so it has to fit between maxmemory and the limit.
func replicaBuffer(maxMemory int64) int64 { return maxMemory / 5 }

func setsReplicaBuffer(options map[string]string) bool {
	classes := strings.ToLower(options[bufferLimits])
	return strings.Contains(classes, "replica") || strings.Contains(classes, "slave")
}

// failedSaveStopsWrites reports whether a server with these options refuses writes after a snapshot has failed.
func failedSaveStopsWrites(options map[string]string) bool {
	schedule, set := options["save"]
	return (!set || schedule != "") && options["stop-writes-on-bgsave-error"] != "no"
}

// configure applies the current bundle.
func (a *agent) configure(ctx context.Context) error {
	bundle := a.bundles.Current()
	self, listed := bundle.Member(a.Name)
	if err := a.keepAccounts(ctx, bundle); err != nil || !listed || a.tuning.tried == bundle.Generation {
		return err
	}

	a.tuning.spelt = nil
	problem := ""
	if err := a.retune(ctx, bundle, self); err != nil {
		if _, refused := errors.AsType[*valkey.ReplyError](err); !refused {
			return err
		}
		problem = err.Error()
	}
	if err := a.keepIdentity(ctx, bundle, self); err != nil {
		return err
	}
	if err := a.rememberOptions(ctx, bundle); err != nil {
		return err
	}
	a.tuning.tried = bundle.Generation
	restartNeeded := len(a.tuning.pending) > 0 || !reflect.DeepEqual(a.tuning.modules, bundle.Settings.Modules)
	a.update(func(s *state) {
		s.applied, s.problem, s.restartNeeded = bundle.Generation, problem, restartNeeded
		s.failedSaveStopsWrites = failedSaveStopsWrites(a.tuning.options)
	})
	return nil
}

// retune makes the running server's options those of one freshly started with the bundle. It starts such a server to
// ask it, which yields the default of a removed option and the server's own spelling of the rest.
func (a *agent) retune(ctx context.Context, bundle *protocol.Bundle, self protocol.Member) error {
	wanted := tunableOptions(bundle, self)
	changed := changedOptions(a.tuning.options, wanted)
	if len(changed) == 0 {
		return nil
	}
	fresh, err := a.trial(ctx, wanted, bundle.Settings.Modules, changed)
	if err != nil {
		return err
	}
	running, err := a.server.Options(ctx, changed...)
	if err != nil {
		return err
	}
	if a.tuning.pending == nil {
		a.tuning.pending = map[string]bool{}
	}
	gated := gateOptions(state{}, bundle)
	for _, name := range changed {
		delete(a.tuning.pending, name)
		value, known := running[name]
		if _, isGate := gated[name]; isGate || value == fresh[name] {
			continue
		}
		if _, stillKnown := fresh[name]; !known || !stillKnown {
			continue // It belongs to a module that comes or goes with the next restart.
		}
		if err := a.server.SetOptions(ctx, map[string]string{name: fresh[name]}); errors.Is(err, valkey.ErrImmutable) {
			a.tuning.pending[name] = true
		} else if err != nil {
			return fmt.Errorf("setting %s: %w", name, err)
		}
	}
	a.tuning.options = wanted
	delete(a.tuning.identity, "availability-zone") // The user's own may just have gone.
	return nil
}

func changedOptions(before, after map[string]string) []string {
	names := maps.Clone(before)
	maps.Copy(names, after)
	maps.DeleteFunc(names, func(name, _ string) bool {
		old, had := before[name]
		value, has := after[name]
		return had == has && old == value
	})
	return slices.Sorted(maps.Keys(names))
}
