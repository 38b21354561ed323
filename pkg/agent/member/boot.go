package member

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// nowhere is a closed address. A replica of it keeps its data and takes no writes.
var nowhere = protocol.Endpoint{Host: "127.0.0.1", Port: 1}

const (
	bootPoll  = 10 * time.Millisecond
	bootRetry = 30 * time.Second
)

// boot returns once a server has loaded its data. A server that refuses to start does not end the agent, which stays
// to report the reason and to try again when a new bundle, a peer or a person offers a cure.
func (a *agent) boot(ctx context.Context) error {
	for {
		if a.restoreRestarted() {
			return errRestoreRestarted
		}
		bundle := a.bundles.Current()
		if err := a.giveUpUnfitFiles(ctx, bundle); err != nil {
			return err
		}
		if err := a.dropStaleImports(ctx, bundle); err != nil {
			return err
		}
		if err := a.fitNodesFile(bundle); err != nil {
			return err
		}
		failure, err := a.tryBoot(ctx, bundle)
		if err != nil || failure.problem == "" {
			return err
		}
		problem := failure.problem
		if a.volume.hasLaterCommands(a.version) {
			problem += fmt.Sprintf("; Valkey %s wrote the data, so set spec.image back", a.volume.record.Version)
		}
		a.Log.Error("the server cannot start", zap.String("problem", problem))
		a.update(func(s *state) { s.server, s.problem, s.copy.Damaged = protocol.Failed, problem, failure.damaged })
		a.publish()
		if err := a.awaitCure(ctx, bundle, failure.damaged || failure.tooLarge); err != nil {
			return err
		}
	}
}

// bootFailure is why a server did not start. Damaged blames its files, and tooLarge the memory that they take.
type bootFailure struct {
	problem           string
	damaged, tooLarge bool
}

func (a *agent) tryBoot(ctx context.Context, bundle *protocol.Bundle) (bootFailure, error) {
	if objection, err := a.start(bundle); objection != "" || err != nil {
		return bootFailure{problem: objection}, err
	}
	for poll := bootPoll; !a.read().booted; poll = min(poll+bootPoll/2, restingTick) {
		select {
		case <-ctx.Done():
			a.process.Kill() // It has changed nothing yet, and would put off a SIGTERM until it had loaded.
			return bootFailure{}, ctx.Err()
		case <-a.process.Done:
			return diagnose(a.process)
		case <-time.After(poll):
			a.Report(ctx)
		}
	}
	return bootFailure{}, nil
}

func diagnose(ended *pod.Process) (bootFailure, error) {
	switch {
	case ended.MissingModule() != "":
		return bootFailure{problem: "its data needs a module that is not loaded (" + ended.MissingModule() + "): put it in spec.modules"}, nil
	case ended.OOMKilled():
		return bootFailure{problem: "while it loaded its data it was " + ended.Outcome(), tooLarge: true}, nil
	case valkey.ComplainsOfData(ended.Panic()):
		return bootFailure{problem: ended.Panic(), damaged: true}, nil
	case !ended.GaveUp():
		return bootFailure{}, fmt.Errorf("the server ended while it loaded its data: %s", ended.Outcome())
	}
	output := ended.Output()
	return bootFailure{problem: cmp.Or(valkey.Complaint(output), ended.Outcome()), damaged: valkey.ComplainsOfData(output)}, nil
}

// start writes the configuration and starts the server, unless there is a reason not to.
func (a *agent) start(bundle *protocol.Bundle) (objection string, err error) {
	a.acting.Lock()
	defer a.acting.Unlock()
	self, _ := a.self(bundle)
	if objection := a.volume.objection(bundle.Instance, self.Shard, a.version); objection != "" {
		return objection, nil
	}

	a.volume.removeTemporaryFiles()
	options := tunableOptions(bundle, self)
	next := a.volume.record
	next.Instance, next.Shard = bundle.Instance, self.Shard
	if next.Term == 0 {
		next.AOF = strings.EqualFold(options["appendonly"], "yes")
	}
	options["appendonly"] = yesNo(next.AOF)
	if err := a.volume.write(next); err != nil {
		return err.Error(), nil // A full or read-only volume is for the status, not for a crash loop.
	}
	a.tuning = tuning{options: options, modules: bundle.Settings.Modules}

	if err := a.WriteTLS(bundle.TLS); err != nil {
		return "", err
	}
	path := filepath.Join(a.RunDir, "valkey.conf")
	if err := pod.WriteFile(path, a.bootFile(bundle, self, options)); err != nil {
		return "", err
	}
	a.update(func(s *state) { s.server, s.problem, s.copy, s.fenced = protocol.Starting, "", a.volume.copy(), true })
	a.process, err = a.Start(os.Stdout, path)
	a.update(func(s *state) { s.process = a.process })
	return "", err
}

func (a *agent) bootFile(bundle *protocol.Bundle, self protocol.Member, tunable map[string]string) []byte {
	options := maps.Clone(tunable)
	maps.Copy(options, a.identityOptions(bundle, self))
	maps.Copy(options, gateOptions(state{}, bundle))
	maps.Copy(options, a.fixedOptions(bundle))
	var file valkey.ConfFile
	if bundle.Authority != protocol.ByCluster {
		file.Add("replicaof", nowhere.Host, strconv.Itoa(nowhere.Port))
	}
	file.AddOptions(options)
	for _, module := range bundle.Settings.Modules {
		file.Add(append([]string{"loadmodule"}, module...)...)
	}
	// The append-only file is replayed with the default user's rights, and transactions that it may not run are
	// skipped. So it starts switched off with every right, and real accounts follow after the load. That also means
	// that no account can stop a server from starting.
	file.Add("user", "default", "off", "resetpass", "~*", "&*", "+@all")
	file.Add(append([]string{"user"}, valkey.AccountWords(a.ownAccount())...)...)
	return file.Bytes()
}

// fixedOptions are those that follow neither the user nor the member's place and role.
func (a *agent) fixedOptions(bundle *protocol.Bundle) map[string]string {
	options := map[string]string{
		"port": "0",
		"dir":  a.DataDir, "unixsocket": a.socket(), "unixsocketperm": "600", "protected-mode": "no",
		"replica-read-only": "yes",
		// Shutdown must not hang on a failed save, and must save when no append-only file does.
		"shutdown-on-sigterm": "force",
	}
	maps.Copy(options, a.TLSOptions(bundle.TLS))
	if bundle.Authority == protocol.ByCluster {
		maps.Copy(options, map[string]string{
			"cluster-enabled": "yes", "cluster-port": strconv.Itoa(protocol.BusPort),
			"cluster-announce-" + pod.PortOption(bundle.TLS): strconv.Itoa(protocol.ServerPort),
			"cluster-announce-bus-port":                      strconv.Itoa(protocol.BusPort),
			// Otherwise a primary that gives away its last slot becomes a replica in another shard.
			"cluster-allow-replica-migration": "no",
		})
		if bundle.TLS != nil {
			options["tls-cluster"] = "yes"
		}
	}
	return options
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
