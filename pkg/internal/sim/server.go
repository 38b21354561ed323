package sim

import (
	"context"
	"errors"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	serverTick = 100 * time.Millisecond
	// saveInterval is that of periodic snapshots. It is far shorter than Valkey's, so that histories have some.
	saveInterval  = 7 * time.Second
	shutdownLimit = 10 * time.Second
)

var errLoading = errors.New("LOADING")

// server models one run of valkey-server. With its replication and its clusterNode, it implements membercore.Server.
type server struct {
	w    *world
	pod  *pod
	disk *disk
	replication
	*clusterNode
	stall

	alive, loading bool
	// tls is true if it takes and makes calls with TLS, and then with nothing else.
	tls   bool
	data  dataset
	gates membercore.Gates
	// hasClients is true from when the port opens until they are disconnected.
	hasClients  bool
	pausedAt    instant
	pausedUntil instant
	changes     int64

	// aofOn is the option. rewrite counts those of the append-only file, and rewriting is true while the file is stale.
	aofOn, rewriting bool
	rewrite          int
	rewrittenAt      instant
	savesOnSchedule  bool
	shutdownMode     string
	saving           bool
	savedAt          instant
	// exitBy is when a server that has had SIGTERM stops waiting for its replicas, or zero.
	exitBy instant

	loadedAt, openedAt, promotedAt, endedAt instant
	// syncedAt is when its present or last link to a primary came up, or zero.
	syncedAt instant
	// metStream is the last stream that it had while its agent reached that of its primary.
	metStream string
	// consulted are the servers whose agents answered its own, when that last asked before it took the primary role.
	consulted []answer
	// loadedUnshared is true if it started from a file that isUnshared.
	loadedUnshared bool
	// wasElected is true if a Sentinel or a vote last promoted it.
	wasElected bool
	// replaced is the member that a Sentinel last promoted this server in place of.
	replaced string
	// troubledAt is when a fault last hit this process.
	troubledAt instant
	exited     func(membercore.ServerExited)
}

// startServer loads a file, and starts as the agent's configuration says: closed, and outside a cluster as a replica of nowhere.
func startServer(w *world, p *pod, bundle *protocol.Bundle, aof bool, exited func(membercore.ServerExited)) *server {
	s := &server{
		w: w, pod: p, disk: p.disk, alive: true, loading: true, gates: membercore.StartGates(bundle),
		tls: bundle.TLS != nil, aofOn: aof, savedAt: w.now, troubledAt: never, exited: exited,
	}
	s.replication = replication{s: s, stream: w.newID(), head: &command{}, upstream: membercore.Nowhere, linkedAt: never}
	from := s.disk.snapshot
	if aof {
		from = s.disk.aof
	}
	if bundle.Authority == protocol.ByCluster {
		s.clusterNode = loadClusterNode(s)
	}
	w.servers = append(w.servers, s)
	w.after(w.transferTime(from != nil), func() { s.finishStart(from) })
	return s
}

func (s *server) finishStart(from *file) {
	switch {
	case !s.alive:
		return
	case from == nil && s.aofOn:
		s.disk.aof = &file{writtenAt: s.clock()}
	case from == nil:
	case from.damaged:
		s.end(byFault, membercore.StartFailure{Problem: "its files are damaged", Damaged: true})
		return
	default:
		s.data, s.loadedUnshared = from.data, from.isUnshared
		if from.position != nil {
			s.resumeFrom(from)
		}
	}
	s.loading, s.loadedAt = false, s.w.now
	if s.clusterNode != nil {
		s.claimLoadedKeys()
	}
	s.w.every(serverTick, s.tick)
}

func (s *server) clock() time.Time { return s.w.timeOn(s.host()) }
func (s *server) host() *host      { return s.pod.node.host }

// responsive reports whether the server's event loop turns.
func (s *server) responsive() bool { return s.alive && !s.stalled() }

func (s *server) paused() bool { return s.w.now < s.pausedUntil }

func (s *server) tick() bool {
	if !s.responsive() {
		return s.alive
	}
	s.syncReplication()
	if s.clusterNode != nil {
		s.cron()
	}
	if s.w.now%time.Second < serverTick && s.disk.aof != nil {
		s.disk.aof.synced = s.disk.aof.data
	}
	if s.savesOnSchedule && s.changes > 0 && s.w.since(s.savedAt) > saveInterval {
		_ = s.Save(context.Background())
	}
	if s.exitBy != 0 {
		s.exitIfReplicasHaveAll()
	}
	return s.alive
}

// acknowledges reports whether a client's write to a key would succeed now.
func (s *server) acknowledges(key int) bool {
	if !s.primary || !s.hasClients || s.gates.Fenced || !s.responsive() || s.loading || s.paused() || s.exitBy != 0 {
		return false
	}
	return s.clusterNode == nil || s.serves(slotOf(key))
}

// run applies a command, whether a client or the primary sent it, and passes it on.
func (s *server) run(c *command) {
	switch {
	case c.id != 0:
		s.data[c.key] = s.data[c.key].with(c.id)
	case c.replaces:
		s.data[c.key] = c.moved
	default:
		return
	}
	s.changes++
	if s.aofOn && !s.rewriting && s.disk.aof != nil {
		s.disk.aof.data, s.disk.aof.writtenAt = s.data, s.clock()
	}
}

func (s *server) info() valkey.Info {
	const bytesPerWrite = 100
	count := s.data.count()
	info := valkey.Info{
		Loading: s.loading, Changes: s.changes, Keys: count, UsedMemory: count * bytesPerWrite, DataMemory: count * bytesPerWrite,
		AOFEnabled: s.aofOn, AOFWhole: !s.rewriting, Saving: s.saving, Forked: s.saving || s.rewriting,
		LastSave: epoch.Add(s.savedAt + s.host().skew).Truncate(time.Second),
	}
	s.describeReplication(&info)
	return info
}

func (s *server) setGates(gates membercore.Gates, dropClients bool) {
	if gates.Open && !s.gates.Open {
		s.openedAt = s.w.now
	}
	if gates.Open != s.gates.Open || gates.Fenced != s.gates.Fenced {
		s.consulted = s.pod.agent.answered
	}
	s.gates, s.hasClients = gates, gates.Open || s.hasClients && !dropClients
}

func (s *server) setAOF(on bool) {
	if on != s.aofOn {
		s.w.oracle.aofWasSwitched = s.w.oracle.aofWasSwitched || s.aofOn
		s.aofOn, s.rewriting = on, false
		s.rewrite++
		_ = s.RewriteAOF(context.Background())
	}
}

// The model's clients keep no connection.
func (s *server) DropOldClients(context.Context, time.Duration) error { return nil }
func (s *server) DropOldReaders(context.Context, time.Duration) error { return nil }

func (s *server) RewriteAOF(context.Context) error {
	if !s.aofOn {
		return nil
	}
	s.rewrite++
	s.rewriting = true
	this := s.rewrite
	s.w.after(s.w.transferTime(true), func() {
		if s.alive && s.rewrite == this {
			s.rewriting, s.rewrittenAt = false, s.w.now
			s.disk.replace(&s.disk.aof, &file{data: s.data, synced: s.data, writtenAt: s.clock()})
		}
	})
	return nil
}

func (s *server) snapshot() *file {
	isUnshared := s.primary && (!s.hasBacklog || !s.gates.Open || s.wasElected && s.gates.Fenced)
	return &file{data: s.data, stream: s.stream, position: s.head, writtenAt: s.clock(), isUnshared: isUnshared}
}

func (s *server) Save(context.Context) error {
	if s.saving {
		return nil
	}
	taken, changes := s.snapshot(), s.changes
	s.saving = true
	s.w.after(s.w.transferTime(true), func() {
		if s.alive && s.saving {
			taken.writtenAt = s.clock()
			s.saving, s.savedAt, s.changes = false, s.w.now, s.changes-changes
			s.disk.replace(&s.disk.snapshot, taken)
		}
	})
	return nil
}

// SetOptions is used for one option only: the one that says whether a shutdown saves.
func (s *server) SetOptions(_ context.Context, options map[string]string) error {
	s.shutdownMode, _, _ = strings.Cut(options["shutdown-on-sigterm"], " ")
	return nil
}

func (s *server) PauseWrites(_ context.Context, limit time.Duration) error {
	s.w.oracle.offerWrites(s) // The worst moment for a write is just before the pause.
	if !s.paused() {
		s.pausedAt = s.w.now
	}
	s.pausedUntil = max(s.pausedUntil, s.w.now+limit)
	s.w.reach(stepPaused, s.pod)
	return nil
}

func (s *server) DropBookmark(context.Context) error { return errNotModelled }

func (s *server) ResumeWrites(context.Context) error {
	s.pausedUntil = 0
	s.w.oracle.offerWrites(s)
	return nil
}

func (s *server) signal(signal membercore.Signal) {
	switch signal {
	case membercore.Stop:
		s.exitBy = s.w.now + shutdownLimit
		s.exitIfReplicasHaveAll()
	case membercore.Kill:
		why := byFault
		if s.busy != nil && s.frozen == 0 && !s.pod.terminating {
			why = byWatchdog
		}
		s.end(why, membercore.StartFailure{})
	case membercore.Suspend:
		s.suspended = true
	case membercore.Resume:
		s.suspended, s.frozen = false, 0
		s.wake()
	}
}

func (s *server) exitIfReplicasHaveAll() {
	if !s.responsive() || s.loading || s.w.now < s.exitBy && s.hasLaggingReplica() {
		return
	}
	if s.shutdownMode == "save" || s.shutdownMode == "" && s.savesOnSchedule {
		s.disk.replace(&s.disk.snapshot, s.snapshot())
	}
	if s.disk.aof != nil {
		s.disk.aof.synced = s.disk.aof.data
	}
	s.w.oracle.judgeExit(s)
	s.end(s.pod.stopCause(), membercore.StartFailure{})
}

// end ends the process.
func (s *server) end(why cause, failure membercore.StartFailure) {
	if !s.alive {
		return
	}
	s.alive, s.endedAt = false, s.w.now
	s.w.removeServer(s)
	s.closeLinks()
	s.w.oracle.copiesGone(why, s.pod)
	if why == byFault || why == byWatchdog {
		s.troubledAt, s.pod.crashedAt = s.w.now, s.w.now
	}
	s.failWaiting()
	s.exited(membercore.ServerExited{Outcome: "it ended", Failure: failure})
}
