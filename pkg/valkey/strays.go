package valkey

import (
	"context"
	"strconv"
	"time"

	"valkeeper.dev/valkeeper/pkg/slots"
)

const clusterPoll = 50 * time.Millisecond

// DropSlots deletes the keys of some of a node's slots, and gives those slots up. The node must know no other.
func (c *Conn) DropSlots(ctx context.Context, set slots.Set) error {
	view, err := c.Cluster(ctx)
	if err != nil {
		return err
	}
	// Valkey 8 has only DEL for this, which it refuses until every slot has an owner.
	borrowed := slots.All().Without(view.Self.Slots)
	if len(borrowed) > 0 {
		if err := c.AddSlots(ctx, borrowed); err != nil {
			return err
		}
	}
	if err := c.awaitCluster(ctx); err != nil {
		return err
	}
	for _, r := range set {
		for slot := r.First; slot <= r.Last; slot++ {
			if err := c.emptySlot(ctx, strconv.Itoa(slot)); err != nil {
				return err
			}
		}
	}
	return c.UnassignSlots(ctx, set.Union(borrowed))
}

// awaitCluster waits out the two seconds for which a server that has just started takes no write.
func (c *Conn) awaitCluster(ctx context.Context) error {
	for {
		if view, err := c.Cluster(ctx); err != nil || view.OK {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(clusterPoll):
		}
	}
}

func (c *Conn) emptySlot(ctx context.Context, slot string) error {
	// Valkey 9 may have the slot in several databases, which only this command reaches.
	if c.run(ctx, "CLUSTER", "FLUSHSLOT", slot, "SYNC") == nil {
		return nil
	}
	for {
		keys, err := c.list(ctx, "CLUSTER", "GETKEYSINSLOT", slot, keysPerBatch)
		if err != nil || len(keys) == 0 {
			return err
		}
		if err := c.run(ctx, append([]string{"DEL"}, keys...)...); err != nil {
			return err
		}
	}
}
