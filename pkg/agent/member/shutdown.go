package member

import (
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	// handoverLimit is half of the shortest grace period.
	handoverLimit = 15 * time.Second
	// operatorLimit is how long a primary waits for the operator to name its successor.
	operatorLimit = 5 * time.Second
	// exportLimit is how much of the handover's time a running export of slots gets to end in.
	exportLimit = 5 * time.Second
	// redirectLinger is how long a cluster's old primary stays to redirect its clients.
	redirectLinger = time.Second
	// mourningLimit is how long the agent outlives a primary, to tell its peers what was on its volume.
	mourningLimit = 300 * time.Millisecond
)

// shutDown hands the primary role over if it can, then stops the server.
func (a *agent) shutDown(ctx context.Context) error {
	a.Log.Info("shutting down")
	a.update(func(s *state) { s.stopping = true })
	a.Step(ctx)
	a.handOver(ctx)
	err := a.stopServer(ctx)
	// Only this word tells the replicas of a primary that it has stopped, and is not merely out of reach.
	if a.read().confirmed {
		a.announceExit(ctx)
	}
	return err
}

func (a *agent) stopServer(ctx context.Context) error {
	bundle := a.bundles.Current()
	if bundle.Authority == protocol.ByCluster {
		time.Sleep(time.Until(a.read().ledUntil.Add(redirectLinger)))
	}

	a.acting.Lock()
	defer a.acting.Unlock()
	_ = a.look(ctx) // The last step may have switched the append-only file off. A failure shows in the state.
	s := a.read()
	aofWillDo := a.volume.record.AOF && s.info.AOFEnabled && !s.copy.Unsaved && !s.compacting(bundle, a.Name)
	// Only a snapshot holds the offset from which a replica can go on with a partial sync. A primary keeps to its append-only
	// file: started from a snapshot, it would take writes that no file holds until that had been rewritten.
	resumes := !s.info.Primary && s.copy.Live
	saves := bundle.Persistent && (resumes || !aofWillDo)
	if s.suspended && !saves {
		a.kill(s, "it may have been replaced, and would acknowledge writes before it shut down")
		return nil
	}
	if s.server == protocol.Unresponsive {
		a.Log.Warn("the server does not answer, and may not save")
	} else if saves {
		ctx, cancel := context.WithTimeout(ctx, stepLimit)
		defer cancel()
		if err := a.server.SetOptions(ctx, map[string]string{"shutdown-on-sigterm": "save force"}); err != nil {
			a.Log.Warn("the server may not save", zap.Error(err))
		}
	}
	before := a.volume.savedAt()
	a.update(func(s *state) { s.terminating = true })
	// The server holds writes and waits for its replicas to catch up before it exits.
	a.process.Stop()
	if saves && !a.volume.savedAt().Equal(before) {
		return a.volume.startFromSnapshot(s.copy, s.adopted, a.version)
	}
	return nil
}

func (a *agent) handOver(ctx context.Context) {
	limit := handoverLimit
	if a.bundles.Current().Authority == protocol.ByOperator {
		limit = operatorLimit
	}
	asking, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// The successor calls back and the role must be watched meanwhile, so the asking runs beside the steps.
	gaveUp := make(chan struct{})
	go func() {
		defer close(gaveUp)
		// A successor that is elected just as slots change hands may claim them back, without their latest writes.
		for deadline := time.Now().Add(exportLimit); a.read().move.Running && time.Now().Before(deadline); {
			time.Sleep(alertTick)
		}
		for a.read().confirmed && a.askSuccessor(asking) && asking.Err() == nil {
			time.Sleep(2 * alertTick)
		}
	}()
	for a.read().confirmed {
		select {
		case <-a.process.Done:
			return
		case <-gaveUp:
			// The successor is no longer a replica once it is promoted, which is a moment before it is confirmed.
			if !a.read().yielding() {
				a.Step(ctx)
				return
			}
			time.Sleep(alertTick)
		case <-a.wake:
		case <-time.After(alertTick):
		}
		a.Step(ctx)
	}
}

// askSuccessor reports false when no replica could take over.
func (a *agent) askSuccessor(ctx context.Context) bool {
	bundle := a.bundles.Current()
	_, others := a.self(bundle)
	successors := a.peers.Survey(ctx, others, bundle.Keys).Successors(a.Name)
	if s := a.read(); len(successors) == 0 || s.cluster != nil && len(s.cluster.Self.Slots) == 0 {
		return false
	}
	// The operator sees that this member is stopping, and names the successor itself.
	if bundle.Authority == protocol.ByOperator {
		return true
	}
	successor, _ := bundle.Member(successors[0].Name)
	order := protocol.Order{Succeed: &protocol.Switchover{Reason: fmt.Sprintf("the pod of %s is shutting down", a.Name)}}
	if err := a.peers.Link(successor, bundle.Keys).Order(ctx, order); err != nil && a.read().confirmed {
		a.Log.Warn("the handover failed", zap.String("successor", successor.Name), zap.Error(err))
	}
	return true
}

// mourn ends an agent whose server has died.
func (a *agent) mourn(ctx context.Context) error {
	a.announceExit(ctx)
	if reason := a.read().killedFor; reason != "" {
		return fmt.Errorf("the agent killed the server: %s", reason)
	}
	return fmt.Errorf("the server ended: %s", a.process.Outcome())
}

// announceExit tells everyone that the server has ended, so that no one waits out a failure timeout.
func (a *agent) announceExit(ctx context.Context) {
	a.acting.Lock()
	left, err := openVolume(a.DataDir, a.bundles.Current().Persistent)
	a.acting.Unlock()
	var wasPrimary bool
	a.update(func(s *state) {
		wasPrimary, s.confirmed, s.server, s.copy.Live = s.confirmed, false, protocol.Exited, false
		if err == nil {
			s.copy = left.copy()
		}
	})
	a.publish()
	if wasPrimary {
		a.nudgePeers(ctx)
		time.Sleep(mourningLimit)
	}
}
