package membercore

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	// firstLoadPoll is how soon a server that has just started is polled. The interval then grows.
	firstLoadPoll = 10 * time.Millisecond
	// startRetry is how long a server that refused to start is left alone, if nothing changes.
	startRetry = 30 * time.Second
	// exitLinger is how long the agent outlives a primary, to tell its peers what was on its volume.
	exitLinger = 300 * time.Millisecond
)

// processStage is how far the server's process has come.
type processStage int

const (
	// unstarted waits for a bundle that lists the pod, and in a restore perhaps for a snapshot.
	unstarted processStage = iota
	loading
	// failed follows a refusal to start. The agent stays, to report the reason and to try again.
	failed
	running
	// terminating waits for the server to exit.
	terminating
	// lingering follows the exit, until the agent's own.
	lingering
	ended
)

// process takes the server from its start to its exit.
type process struct {
	*member
	stage processStage
	// dueAt is when the stage next has work.
	dueAt    time.Time
	loadPoll time.Duration

	// failure is why the server refused to start with failedWith, at failedAt.
	failure    StartFailure
	failedWith *protocol.Bundle
	failedAt   time.Time
	// mayRepair is true once a person has allowed the damage to be cut out of the only copy.
	mayRepair bool
	// upload is the restore's snapshot that is being loaded.
	upload       *UploadRequest
	uploadIsOver bool

	// exit is an end of the server that is still to be handled.
	exit *ServerExited
	// beforeExit finishes the volume once the server has ended.
	beforeExit func(*volume.Volume) error
	exitErr    error
	exitedAt   time.Time
}

func (p *process) needsAttention() bool {
	return p.stage != running || p.exit != nil || p.upload != nil || p.restoreRestarted()
}

func (p *process) nextJob() effect.Task {
	hasServed := p.stage >= running && p.upload == nil
	switch {
	case p.stage == lingering && p.wantsForwarding():
		return p.when(p.exitedAt.Add(forwardingLinger), p.end(p.exitErr))
	case p.stage == lingering:
		return p.when(p.dueAt, p.end(p.exitErr))
	case p.restoreRestarted():
		p.out.Info("exiting: the restore has started over") // The next agent empties the volume.
		return p.end(nil)
	case p.stopping() && !hasServed:
		return p.end(nil) // The server has changed nothing yet, and would put off a SIGTERM until it had loaded.
	case p.upload != nil && !p.uploadIsOver && (p.exit != nil || p.stage == running):
		return nil // Only the end of the upload shows whether the server was given the right bytes.
	case p.exit != nil && hasServed:
		return p.announceExit()
	case p.exit != nil:
		return p.failToStart()
	case p.stage == unstarted:
		return p.startOrAwaitSnapshot()
	case p.stage == loading:
		return p.when(p.dueAt, p.pollWhileLoading)
	case p.stage == failed:
		return p.recoverWhenDue()
	case p.stage == running:
		return p.finishUpload()
	}
	return nil
}

func (p *process) when(at time.Time, task effect.Task) effect.Task {
	if !p.out.Due(at) {
		return nil
	}
	return task
}

// end returns the agent's last task.
func (p *process) end(err error) effect.Task {
	return effect.Do(func() {
		p.stage = ended
		p.out.Emit(Send{Signal: Kill})
		p.out.Emit(effect.Exit{Err: err})
	})
}

// start readies the volume and starts the server. A full or read-only volume is for the status, not for a crash loop.
func (p *process) start(prepare effect.Task) effect.Task {
	bundle, shard := p.bundle, p.self.Shard
	wantsAOF := strings.EqualFold(cmp.Or(bundle.Settings.Options["appendonly"], yesNo(bundle.Persistent)), "yes")
	claim := p.changeVolume(func(v *volume.Volume) error { return v.Claim(bundle.Instance, shard, p.Version, wantsAOF) })
	p.failedWith = bundle
	return func(done func(error)) {
		effect.InOrder(prepare, claim)(func(err error) {
			if err != nil {
				p.fail(StartFailure{Problem: err.Error()})(done)
				return
			}
			p.server.state, p.server.startProblem, p.copy = protocol.Starting, "", p.volume.Copy
			p.gates = gates{fenced: true}
			p.stage, p.loadPoll, p.dueAt = loading, firstLoadPoll, p.out.Now.Add(firstLoadPoll)
			p.out.Emit(Start{Bundle: bundle, AOF: p.volume.Record.AOF, Then: func(err error) {
				if err != nil {
					p.end(err)(done)
					return
				}
				done(nil)
			}})
		})
	}
}

// checkFiles asks the peers about files that a server must not start from if the shard has a better copy.
func (p *process) checkFiles() effect.Task {
	record := p.volume.Record
	// This lets a replica go back to the version that its primary still runs. It also keeps one that skipped commands from
	// resuming where its snapshot ends, holes and all.
	unfit := (record.TooNewFor(p.Version) || record.Skipped) && record.Holds(p.bundle.Instance, p.self.Shard)
	if !unfit && !p.volume.HasImports {
		return effect.Nothing
	}
	return p.withPeers(p.others, func(peers shard) effect.Task {
		if donor, found := p.donorAmong(peers); unfit && found && donor.Report.Version.Major() <= p.Version.Major() {
			p.out.Warn("setting unfit files aside to rebuild from the primary", zap.String("primary", donor.Name))
			return p.changeVolume((*volume.Volume).SetAside)
		}
		// A server that finds its key-by-key import finished takes a new epoch, and with it all its old slots, whose keys its
		// successor then deletes. The best copy keeps its marks, or its server would delete the keys that have arrived.
		self := election.Member{Name: p.Name, Report: &protocol.Report{Copy: p.volume.Copy}}
		if p.volume.HasImports && append(peers, self).Outdone(p.Name) {
			p.out.Info("leaving a move of slots to the successor")
			return p.changeVolume((*volume.Volume).DropImports)
		}
		return effect.Nothing
	})
}

func (p *process) pollWhileLoading(done func(error)) {
	p.pollWithin(effect.ReportWait)(func(error) {
		p.loadPoll = min(p.loadPoll+firstLoadPoll/2, restingTick)
		p.dueAt = p.out.Now.Add(p.loadPoll)
		if p.server.booted {
			p.stage = running
			p.syncSoon()
		}
		done(nil)
	})
}

func (p *process) failToStart() effect.Task {
	exit := *p.exit
	p.exit = nil
	if exit.Failure.Problem == "" && p.failure.Problem == "" {
		return p.end(errors.New("the server ended while it loaded its data: " + exit.Outcome))
	}
	return p.fail(cmp.Or(p.failure, exit.Failure))
}

func (p *process) fail(failure StartFailure) effect.Task {
	if p.upload != nil {
		return p.refuseUpload(failure.Problem)
	}
	if record := p.volume.Record; record.HasLaterCommands(p.Version) {
		failure.Problem += fmt.Sprintf("; Valkey %s wrote the data, so set spec.image back", record.Version)
	}
	p.out.Emit(effect.Log{Level: zap.ErrorLevel, Message: "the server cannot start", Fields: []zap.Field{zap.String("problem", failure.Problem)}})
	p.server.state, p.server.startProblem, p.copy.Damaged = protocol.Failed, failure.Problem, failure.Damaged
	p.stage, p.failure, p.failedAt, p.dueAt = failed, failure, p.out.Now, time.Time{}
	return effect.Nothing
}

// recoverWhenDue tries another start when a new bundle, a peer or a person may have removed the cause.
func (p *process) recoverWhenDue() effect.Task {
	retry := effect.Do(func() { p.stage, p.failure = unstarted, StartFailure{} })
	if p.bundle != p.failedWith || p.out.Due(p.failedAt.Add(startRetry)) {
		return retry
	}
	filesAtFault := p.failure.Damaged || p.failure.TooLarge || p.volume.Record.HasLaterCommands(p.Version)
	if !filesAtFault || !p.syncWanted && !p.out.Due(p.dueAt) {
		return nil
	}
	p.syncWanted, p.dueAt = false, p.out.Now.Add(restingTick)
	// Damaged files are given up only for a primary whose copy is at least as new, or on a person's word.
	return p.withPeers(p.others, func(peers shard) effect.Task {
		change := (*volume.Volume).SetAside
		switch donor, found := p.donorAmong(peers); {
		case found:
			p.out.Warn("setting the files aside to rebuild from the primary", zap.String("primary", donor.Name))
		case p.mayRepair:
			p.out.Warn("cutting the damage out of the files, or else setting them aside")
			change = (*volume.Volume).Repair
		case p.volume.Record.Term == 0:
			p.out.Warn("setting the damaged files aside to start empty")
		default:
			return effect.Nothing
		}
		p.mayRepair = false
		return effect.InOrder(p.changeVolume(change), retry)
	})
}

// terminate tells the server to exit. It first holds writes, and waits for its replicas to catch up.
func (p *process) terminate() {
	p.stage, p.server.terminating = terminating, true
	p.out.Emit(Send{Signal: Stop})
}

// announceExit tells everyone that the server has ended, so that no one waits out a failure timeout. Only this word tells
// the replicas of a primary that it has stopped, and is not merely out of reach.
func (p *process) announceExit() effect.Task {
	switch {
	case p.stopping():
	case p.server.killedFor != "":
		p.exitErr = errors.New("the agent killed the server: " + p.server.killedFor)
	default:
		p.exitErr = errors.New("the server ended: " + p.exit.Outcome)
	}
	finish := effect.Task(effect.Nothing)
	if p.beforeExit != nil {
		finish = p.changeVolume(p.beforeExit)
	}
	return func(done func(error)) {
		finish(func(err error) {
			p.exitErr = cmp.Or(p.exitErr, err)
			p.changeVolume((*volume.Volume).Reread)(func(err error) { p.publishExit(err == nil)(done) })
		})
	}
}

func (p *process) publishExit(volumeIsKnown bool) effect.Task {
	wasPrimary := p.role == rolePrimary
	p.role, p.primary, p.server.state, p.copy.Live = roleReplica, primary{}, protocol.Exited, false
	if volumeIsKnown {
		p.copy = p.volume.Copy
	}
	p.stage, p.dueAt, p.exitedAt = lingering, time.Time{}, p.out.Now
	if wasPrimary && !p.authority.traits().redirectsClients {
		p.replica.demotion = demotion{at: p.out.Now}
	}
	p.publish()
	if !wasPrimary {
		return effect.Nothing
	}
	return effect.InOrder(p.notifyPeers, effect.Do(func() { p.dueAt = p.out.Now.Add(exitLinger) }))
}
