package membercore

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	// handoverLimit is half of the shortest grace period.
	handoverLimit = 15 * time.Second
	// operatorLimit is how long a primary waits for the operator to name its successor.
	operatorLimit = 5 * time.Second
	// followLimit is how long the other members take to follow a new primary.
	followLimit = 3 * time.Second
	// exportLimit is how much of the handover's time a running export of slots gets to end in.
	exportLimit = 5 * time.Second
	// redirectLinger is how long a cluster's old primary stays to redirect its clients.
	redirectLinger = time.Second
)

// shutdown answers SIGTERM: it has the primary role handed over if it can, and then stops the server. The asking runs beside
// the jobs, since the successor calls back and the role must be watched meanwhile.
type shutdown struct {
	*member
	process *process

	askAt  time.Time
	asking bool
	// gaveUpAt is when the primary stopped looking for a successor.
	gaveUpAt time.Time
}

func (s *shutdown) begin() {
	s.out.Info("shutting down")
	s.stoppingSince, s.reportIsStale = s.out.Now, true
	s.syncSoon()
}

func (s *shutdown) deadline() time.Time {
	if s.authority.traits().needsOperator {
		return s.stoppingSince.Add(operatorLimit)
	}
	return s.stoppingSince.Add(handoverLimit)
}

func (s *shutdown) advance() {
	wantsSuccessor := s.stopping() && s.role == rolePrimary && s.process.stage == running && s.gaveUpAt.IsZero()
	if !wantsSuccessor || s.asking || s.syncedAt.Before(s.stoppingSince) {
		return
	}
	// A successor that is elected just as slots change hands may claim them back, without their latest writes.
	if s.export.running && !s.out.Due(s.stoppingSince.Add(exportLimit)) || !s.out.Due(s.askAt) {
		return
	}
	s.asking = true
	s.withPeers(s.others, s.askSuccessor)(func(error) {
		s.asking, s.askAt = false, s.out.Now.Add(2*alertTick)
		if s.out.Now.After(s.deadline()) {
			s.giveUp()
		}
	})
}

func (s *shutdown) giveUp() {
	s.gaveUpAt = s.out.Now
	s.syncSoon()
}

func (s *shutdown) askSuccessor(peers shard) effect.Task {
	successors := peers.Successors(s.Name)
	hasNoSlots := s.server.cluster != nil && len(s.server.cluster.Self.Slots) == 0
	if len(successors) == 0 && s.awaitsReplicas(peers) {
		return effect.Nothing
	}
	if len(successors) == 0 || hasNoSlots {
		return effect.Do(s.giveUp)
	}
	// The operator sees that this member is stopping, and names the successor itself.
	if s.authority.traits().needsOperator {
		return effect.Nothing
	}
	successor, _ := protocol.Find(s.others, successors[0].Name)
	order := protocol.Order{Succeed: &protocol.Switchover{Reason: "the pod of " + s.Name + " is shutting down"}}
	return func(done func(error)) {
		s.order(successor, order, s.deadline().Sub(s.out.Now))(func(err error) {
			if err != nil && s.role == rolePrimary {
				s.out.Warn("the handover failed", zap.String("successor", successor.Name), zap.Error(err))
			}
			done(nil)
		})
	}
}

// awaitsReplicas reports whether a successor may turn up in a moment: one that has yet to follow a member which was only just
// promoted or has just switched TLS, or one in sync that counts as silent only because it was so when it was last asked.
func (s *shutdown) awaitsReplicas(peers shard) bool {
	seemsSilent := func(peer election.Member) bool {
		return peer.Report == nil && peer.MayServe() && slices.Contains(s.copy.InSync, peer.Name)
	}
	linksAreNew, hasJustAsked := s.out.Within(followLimit, s.primary.since) || s.bundle.Switching, s.out.Within(time.Second, s.stoppingSince)
	return linksAreNew && slices.ContainsFunc(peers, election.Member.Live) || hasJustAsked && slices.ContainsFunc(peers, seemsSilent)
}

// mayStopServer waits for a sync after each turn of events, since that is what notices a demotion.
func (s *shutdown) mayStopServer() bool {
	if !s.stopping() || s.syncedAt.Before(s.stoppingSince) {
		return false
	}
	// A successor is no longer a replica once it is promoted, which is a moment before it is confirmed. So a pause is waited out.
	if s.role == rolePrimary {
		return !s.gaveUpAt.IsZero() && !s.syncedAt.Before(s.gaveUpAt) && !s.awaitsSuccessor()
	}
	return !s.authority.traits().redirectsClients || s.out.Due(s.server.ledUntil.Add(redirectLinger))
}

// awaitsSuccessor has a limit of its own, since no sync ends the pause of a server that does not answer.
func (s *shutdown) awaitsSuccessor() bool {
	pause := s.primary.pause
	return pause.active() && s.out.Within(commandLimit, pause.until)
}

func (s *shutdown) stopServer() effect.Task {
	// The last sync may have switched the append-only file off. A failed poll shows in the state.
	return effect.InOrder(effect.Regardless(s.poll), effect.Decide(func() effect.Task {
		saves := s.savesOnExit()
		if s.stall.suspended && !saves {
			s.process.stage = terminating
			s.kill("it may have been replaced, and would acknowledge writes before it shut down")
			return effect.Nothing
		}
		terminate := effect.Do(s.process.terminate)
		switch {
		case saves:
			return effect.EachOf(s.setShutdownMode("save force"), s.recordSaveAfterExit, terminate)
		case s.hasOnlyItsSnapshot():
			return effect.EachOf(s.setShutdownMode("nosave force"), terminate)
		}
		return terminate
	}))
}

// savesOnExit reports whether the server is to write a snapshot as it stops.
func (s *shutdown) savesOnExit() bool {
	aofIsCurrent := s.server.info.AOFEnabled && !s.volume.aofIsStale && !s.copy.Unsaved
	aofWillDo := s.volume.Record.AOF && aofIsCurrent && !s.compacting()
	// Only a snapshot holds the offset from which a replica can go on with a partial sync. A primary keeps to its append-only
	// file: started from a snapshot, it would take writes that no file holds until that had been rewritten.
	resumes := !s.server.info.Primary && s.copy.Live
	return s.bundle.Persistent && (resumes || !aofWillDo) && !s.hasOnlyItsSnapshot()
}

func (s *shutdown) setShutdownMode(mode string) effect.Task {
	return func(done func(error)) {
		if s.server.state == protocol.Unresponsive {
			s.out.Warn("the server does not answer, and may not save")
			done(nil)
			return
		}
		s.commandWithin(commandLimit, with(Server.SetOptions, map[string]string{"shutdown-on-sigterm": mode}))(func(err error) {
			if err != nil {
				s.out.Warn("the server may not save", zap.Error(err))
			}
			done(nil)
		})
	}
}

// recordSaveAfterExit notes the snapshot's time now, so that a new one shows that the server has saved.
func (s *shutdown) recordSaveAfterExit(done func(error)) {
	held, stream, version := s.copy, s.stream, s.Version
	s.changeVolume(func(*volume.Volume) error { return nil })(func(error) {
		before := s.volume.SavedAt
		s.process.beforeExit = func(v *volume.Volume) error {
			if v.State().SavedAt.Equal(before) {
				return nil
			}
			return v.StartFromSnapshot(held, stream, version)
		}
		done(nil)
	})
}
