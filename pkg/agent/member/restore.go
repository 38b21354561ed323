package member

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// dropLimit bounds the deletion of keys that are another shard's.
const dropLimit = 10 * time.Minute

// errRestoreRestarted ends the container, whose next start empties the volume.
var errRestoreRestarted = errors.New("the restore has started over")

// arrival is a snapshot that is whole on the volume, under incomingFile.
type arrival struct {
	protocol.Load
	outcome chan error
}

// belongsToEarlierAttempt reports whether a volume must be emptied to take part in a restore. Data that no restore put
// there never is: its record names no attempt.
func (r record) belongsToEarlierAttempt(restore *protocol.Restore) bool {
	return restore != nil && r.Restore < restore.Attempt && (r.Restore != 0 || r.Term == 0)
}

// joinRestore readies the volume, before anything has been said of it.
func (v *volume) joinRestore(restore *protocol.Restore) error {
	if !v.record.belongsToEarlierAttempt(restore) {
		return nil
	}
	return v.wipe(restore.Attempt)
}

// restoreRestarted reports whether the member is part of an attempt that has been given up.
func (a *agent) restoreRestarted() bool {
	s := a.read()
	return record{Restore: s.restore.Attempt, Term: s.copy.Term}.belongsToEarlierAttempt(a.bundles.Current().Restore)
}

// withoutOtherAttempts takes peers that still hold an earlier attempt's data for silent, so that none is copied from.
func withoutOtherAttempts(peers election.Shard, own int64) election.Shard {
	for i, peer := range peers {
		if peer.Report != nil && own != 0 && peer.Report.Restore.Attempt != 0 && peer.Report.Restore.Attempt != own {
			peers[i].Report = nil
		}
	}
	return peers
}

// bootOrLoad starts the server: at once, or for a loader on the snapshot that it is sent.
func (a *agent) bootOrLoad(ctx context.Context) error {
	for {
		restore, s := a.bundles.Current().Restore, a.read()
		switch {
		case a.restoreRestarted():
			return errRestoreRestarted
		case restore == nil || s.copy.Term != 0 || !slices.Contains(restore.Loaders, a.Name):
			a.setLoad("")
			return a.boot(ctx)
		case s.restore.Load == "":
			a.setLoad(protocol.AwaitingLoad)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-a.bundles.Changed:
		case arrived := <-a.arrivals:
			err := a.load(ctx, arrived.Load)
			arrived.outcome <- err
			if _, refused := errors.AsType[*protocol.RefusalError](err); !refused {
				return err
			}
		}
	}
}

func (a *agent) setLoad(load protocol.LoadState) {
	a.update(func(s *state) { s.restore.Load = load })
	a.publish()
}

// receive takes a snapshot from the restore's Job, and answers once the server has loaded it.
func (a *agent) receive(ctx context.Context, load protocol.Load, snapshot io.Reader) error {
	var awaited bool
	a.update(func(s *state) {
		if awaited = s.restore == (protocol.RestoreReport{Attempt: load.Attempt, Load: protocol.AwaitingLoad}); awaited {
			s.restore.Load = protocol.Loading
		}
	})
	if !awaited {
		return errors.New("the member is not waiting for a snapshot of this restore")
	}
	a.publish()
	arrived := arrival{load, make(chan error, 1)}
	err := a.volume.receive(snapshot, a.bundles.Current().Persistent)
	if err == nil {
		select {
		case a.arrivals <- arrived:
			return <-arrived.outcome
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	_ = os.Remove(a.volume.path(incomingFile)) // It only takes up space.
	a.setLoad(protocol.AwaitingLoad)
	return err
}

// load starts the server on the snapshot that has arrived. If the server will not have it, the member waits for another.
func (a *agent) load(ctx context.Context, load protocol.Load) error {
	bundle := a.bundles.Current()
	self, _ := a.self(bundle)
	a.Log.Info("loading the snapshot")
	a.acting.Lock()
	err := a.volume.adoptIncoming(record{Instance: bundle.Instance, Shard: self.Shard, Version: a.version, Restore: load.Attempt})
	a.acting.Unlock()
	if err != nil {
		return err
	}
	failure, err := a.tryBoot(ctx, bundle)
	if err != nil {
		return err
	}
	problem := failure.problem

	a.acting.Lock()
	defer a.acting.Unlock()
	if problem == "" {
		if problem, err = a.takeSlots(ctx, bundle, load); err != nil {
			return err
		}
	}
	if problem != "" {
		a.process.Kill()
		a.Log.Error("the server refuses the snapshot", zap.String("problem", problem))
		if err := a.volume.wipe(load.Attempt); err != nil {
			return err
		}
		a.update(func(s *state) { s.server, s.booted, s.copy = protocol.Starting, false, protocol.Copy{} })
		a.setLoad(protocol.AwaitingLoad)
		return protocol.Refuse("%s", problem)
	}
	if !bundle.Persistent {
		_ = os.Remove(a.volume.path(snapshotFile)) // Nothing starts from it.
	}
	a.setLoad(protocol.Loaded)
	return nil
}

// takeSlots gives a cluster node the rest of its shard's slots. The server has taken those that it found keys for.
func (a *agent) takeSlots(ctx context.Context, bundle *protocol.Bundle, load protocol.Load) (objection string, err error) {
	if err := a.look(ctx); err != nil || a.read().cluster == nil {
		return "", err
	}
	owned := a.read().cluster.Self.Slots
	if foreign := owned.Without(load.Slots); len(foreign) > 0 {
		// A replica that missed a move of slots and was then promoted has these. No client saw them, and the owner's are the ones that count.
		a.Log.Warn("dropping stale keys of slots that the manifest gives to other shards", zap.Stringer("slots", foreign))
		ctx, cancel := context.WithTimeout(ctx, dropLimit)
		defer cancel()
		if err := a.server.DropSlots(ctx, foreign); err != nil {
			return fmt.Sprintf("its keys in %d slot(s) that the manifest gives to other shards cannot be dropped: %v", foreign.Count(), err), nil
		}
	}
	if err := a.beginCluster(ctx, bundle, load.Slots.Without(owned)); err != nil {
		return "", err
	}
	return "", a.look(ctx)
}
