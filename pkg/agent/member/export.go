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
	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// exportTurn is how long an order goes on with further portions. The operator then checks the target's shard again.
	exportTurn = 10 * time.Second
	exportPoll = 20 * time.Millisecond
	// slotsAtOnce is low because every node writes its nodes.conf for each slot, and answers no one meanwhile.
	slotsAtOnce = 16
)

// exporter carries out one order to move slots.
type exporter struct {
	membercore.Export
	source *valkey.Conn
	latest func() *status
	log    *zap.Logger
}

func (x exporter) run(ctx context.Context) error {
	secure, err := pod.ClientTLS(x.Bundle.TLS)
	if err != nil {
		return err
	}
	to, _ := x.Bundle.Member(x.Order.To)
	mover := valkey.KeyMover{
		Source: x.source, SourceID: x.SourceID, TargetID: x.TargetID, TargetEndpoint: to.Endpoint,
		Target: valkey.Connect(valkey.Target{
			Network: "tcp", Address: to.Endpoint.String(), TLS: secure,
			Username: protocol.ReplicationAccount, Password: x.Bundle.Keys[0].Password(protocol.ReplicationAccount),
		}),
	}
	defer mover.Target.Close()
	if x.TargetIsNew {
		ctx, cancel := context.WithTimeout(ctx, housekeepingLimit)
		defer cancel()
		if err := x.source.CopyFunctions(ctx, mover.Target); err != nil {
			return fmt.Errorf("copying functions: %w", err)
		}
	}
	if x.Order.KeyByKey {
		return x.exportKeyByKey(ctx, mover, x.Order.Slots)
	}
	return x.exportAtomically(ctx, mover)
}

func (x exporter) exportAtomically(ctx context.Context, mover valkey.KeyMover) error {
	// Counting selects databases, which must not disturb the agent's own connection.
	own := mover.WithOwnConnections()
	defer own.Close()
	began, before := time.Now(), x.latest().report
	for rest := x.Order.Slots; len(rest) > 0 && time.Since(began) < exportTurn && membercore.MayGoOnExporting(before, x.latest().report); {
		moved, err := x.exportPortion(ctx, own, rest)
		if valkey.NeedsKeyByKey(err) {
			x.log.Info("moving slots key by key", zap.Error(err))
			return x.exportKeyByKey(ctx, mover, rest)
		} else if err != nil {
			return err
		}
		rest = rest.Without(moved)
	}
	return nil
}

// exportPortion moves the first slots of a set, and returns them.
func (x exporter) exportPortion(ctx context.Context, mover valkey.KeyMover, set slots.Set) (slots.Set, error) {
	counts, err := mover.Source.CountKeys(ctx, set.Head(slotsPerCount))
	if err != nil {
		return nil, err
	}
	info := x.latest().info
	next := nextPortion(counts, info.DataMemory/max(info.Keys, 1), x.Failures)
	set = set.Head(next.slots)
	if next.keyByKey {
		return set, x.exportKeyByKey(ctx, mover, set)
	}
	// A command whose answer was lost may have begun the move, which then has to end before anything else happens.
	startErr := mover.Source.StartExport(ctx, set, mover.TargetID)
	for {
		time.Sleep(exportPoll)
		if done, err := x.source.ExportDone(ctx); done {
			return set, cmp.Or(startErr, err)
		}
	}
}

// exportKeyByKey moves several slots at a time. Each mark on a slot waits for a replica and for the disk, and would
// hold up any other command on its connection.
func (x exporter) exportKeyByKey(ctx context.Context, mover valkey.KeyMover, set slots.Set) error {
	limit, err := x.source.KeyLimit(ctx)
	if err != nil {
		return err
	}
	// Looking for keys that are too big costs time, and none is bigger than all the data.
	if x.latest().info.DataMemory > limit.Bytes {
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
				if x.latest().report.Stopping {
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
