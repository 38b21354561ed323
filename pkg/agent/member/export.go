package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	firstExportRetry = time.Second
	// exportTurn is how long an order goes on with further portions. The operator then checks the target's shard again.
	exportTurn = 10 * time.Second
	exportPoll = 20 * time.Millisecond
	// slotsAtOnce is low because every node writes its nodes.conf for each slot, and answers no one meanwhile.
	slotsAtOnce = 16
)

// startExport begins to move slots and returns. The report tells how it goes.
func (a *agent) startExport(ctx context.Context, order protocol.Export, s state) error {
	if s.move.Running {
		return nil
	}
	if s.stopping {
		return protocol.Refuse("its pod is shutting down")
	}
	bundle := a.bundles.Current()
	to, _ := bundle.Member(order.To)
	target, isPrimary := a.peers.Survey(ctx, []protocol.Member{to}, bundle.Keys).Primary()
	if !isPrimary {
		return protocol.Refuse("%s is not a primary", order.To)
	}
	if foreign := order.Slots.Without(s.cluster.Self.Slots); len(foreign) > 0 {
		return protocol.Refuse("it does not own slots %s", foreign)
	}
	secure, err := pod.ClientTLS(bundle.TLS)
	if err != nil {
		return err
	}
	mover := valkey.KeyMover{
		Source: a.server, SourceID: s.cluster.Self.ID, TargetID: target.Report.Cluster.Self.ID, TargetEndpoint: to.Endpoint,
		Target: valkey.Connect(valkey.Target{
			Network: "tcp", Address: to.Endpoint.String(), TLS: secure,
			Username: protocol.ReplicationAccount, Password: bundle.Keys[0].Password(protocol.ReplicationAccount),
		}),
	}
	a.Log.Info("moving slots", zap.Stringer("slots", order.Slots), zap.String("to", order.To))
	a.update(func(s *state) { s.move.Running, s.lastMove = true, time.Now().UnixNano() })
	go func() {
		defer mover.Target.Close()
		ctx := context.WithoutCancel(ctx)
		err := a.export(ctx, mover, order, len(target.Report.Cluster.Self.Slots) == 0)
		_ = a.look(ctx) // So that the report which ends the move also shows its result.
		a.endExport(err)
	}()
	return nil
}

func (a *agent) export(ctx context.Context, mover valkey.KeyMover, order protocol.Export, targetIsNew bool) error {
	if targetIsNew {
		ctx, cancel := context.WithTimeout(ctx, stepLimit)
		defer cancel()
		if err := a.server.CopyFunctions(ctx, mover.Target); err != nil {
			return fmt.Errorf("copying functions: %w", err)
		}
	}
	if order.KeyByKey {
		return a.exportKeyByKey(ctx, mover, order.Slots)
	}
	// Counting selects databases, which must not disturb the agent's own connection.
	own := mover.WithOwnConnections()
	defer own.Close()
	began, before := time.Now(), a.read()
	for rest := order.Slots; len(rest) > 0 && time.Since(began) < exportTurn && a.read().mayGoOnExporting(before); {
		moved, err := a.exportPortion(ctx, own, rest)
		if valkey.NeedsKeyByKey(err) {
			a.Log.Info("moving slots key by key", zap.Error(err))
			return a.exportKeyByKey(ctx, mover, rest)
		} else if err != nil {
			return err
		}
		rest = rest.Without(moved)
	}
	return nil
}

// mayGoOnExporting reports whether the shard is still as it was when the operator found it fit for a move.
func (s state) mayGoOnExporting(before state) bool {
	return s.primary() && !s.stopping && s.copy.Term == before.copy.Term && len(s.copy.InSync) >= len(before.copy.InSync)
}

// exportPortion moves the first slots of a set, and returns them.
func (a *agent) exportPortion(ctx context.Context, mover valkey.KeyMover, set slots.Set) (slots.Set, error) {
	counts, err := mover.Source.CountKeys(ctx, set.Head(slotsPerCount))
	if err != nil {
		return nil, err
	}
	s := a.read()
	next := nextPortion(counts, s.info.DataMemory/max(s.info.Keys, 1), s.moveFailures)
	set = set.Head(next.slots)
	if next.keyByKey {
		return set, a.exportKeyByKey(ctx, mover, set)
	}
	// A command whose answer was lost may have begun the move, which then has to end before anything else happens.
	startErr := mover.Source.StartExport(ctx, set, mover.TargetID)
	for {
		time.Sleep(exportPoll)
		if done, err := a.server.ExportDone(ctx); done {
			a.update(func(s *state) { s.movedAt = time.Now() })
			return set, cmp.Or(startErr, err)
		}
	}
}

// exportKeyByKey moves several slots at a time. Each mark on a slot waits for a replica and for the disk, and would
// hold up any other command on its connection.
func (a *agent) exportKeyByKey(ctx context.Context, mover valkey.KeyMover, set slots.Set) error {
	limit, err := a.server.KeyLimit(ctx)
	if err != nil {
		return err
	}
	// Looking for keys that are too big costs time, and none is bigger than all the data.
	if a.read().info.DataMemory > limit.Bytes {
		mover.Limit = limit
	}
	mover.Turn = &sync.Mutex{}
	var next atomic.Int64
	moving, ctx := errgroup.WithContext(ctx)
	for range min(slotsAtOnce, set.Count()) {
		moving.Go(func() error {
			own := mover.WithOwnConnections()
			defer own.Close()
			for n := int(next.Add(1)); n <= set.Count() && ctx.Err() == nil; n = int(next.Add(1)) {
				if a.read().stopping {
					return errors.New("the pod is shutting down")
				}
				// A slot that has been opened is finished even if another has failed.
				if err := own.Move(context.WithoutCancel(ctx), set.Head(n).Tail(1)[0].First); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return moving.Wait()
}

func (a *agent) endExport(err error) {
	a.update(func(s *state) {
		if s.move = (protocol.Move{}); err == nil {
			s.moveFailures = max(s.moveFailures-1, 0) // The portions grow back step by step.
			return
		}
		a.Log.Warn("moving slots failed", zap.Error(err))
		_, s.move.NeedsHelp = errors.AsType[*valkey.KeyTooBigError](err)
		s.move.Error = err.Error()
		s.retryMoveAt = time.Now().Add(firstExportRetry << min(s.moveFailures, mostHalvings-1))
		s.moveFailures = min(s.moveFailures+1, mostHalvings)
	})
	a.publish()
}
