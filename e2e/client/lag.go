package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// lagTick is the time between batches of writes, and between looks at the standby.
const lagTick = 5 * time.Millisecond

// measureLag ends each batch of writes with its number, and reads that number back from the standby.
func measureLag(ctx context.Context, trial wire.LagTrial) (lag wire.Lag, err error) {
	ctx, cancel := context.WithTimeout(ctx, longestSync)
	defer cancel()
	batches, perBatch := int(trial.Length/lagTick), trial.WritesPerSecond/int(time.Second/lagTick)
	acknowledged, arrived := make([]time.Time, batches), make([]time.Time, batches)
	marker, start := fmt.Sprint("lag:", rand.Uint64()), time.Now()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		source := connect(trial.Keys.Target, commandTimeout)
		defer source.Close()
		for batch := range batches {
			time.Sleep(time.Until(start.Add(time.Duration(batch) * lagTick)))
			pipe := source.Pipeline()
			for range perBatch {
				key, value := entry(trial.Keys, rand.IntN(trial.Keys.Count))
				pipe.Set(ctx, key, value, 0)
			}
			pipe.Set(ctx, marker, batch+1, 0)
			if _, err := pipe.Exec(ctx); err != nil {
				return fmt.Errorf("write batch %d: %w", batch, err)
			}
			acknowledged[batch] = time.Now()
		}
		lag.WritesPerSecond = float64(batches*perBatch) / time.Since(start).Seconds()
		return nil
	})
	group.Go(func() error { return watchArrivals(ctx, trial.Standby, marker, arrived) })
	if err := group.Wait(); err != nil {
		return lag, err
	}
	for batch := range batches {
		lag.Longest = max(lag.Longest, arrived[batch].Sub(acknowledged[batch]))
	}
	return lag, nil
}

// watchArrivals notes when each batch is first seen, until all have been.
func watchArrivals(ctx context.Context, target wire.Target, marker string, arrived []time.Time) error {
	standby := connect(target, commandTimeout)
	defer standby.Close()
	for seen := 0; seen < len(arrived); time.Sleep(lagTick) {
		count, err := standby.Get(ctx, marker).Int()
		if err != nil && !errors.Is(err, redis.Nil) {
			return fmt.Errorf("the standby has %d of %d batches: %w", seen, len(arrived), err)
		}
		for now := time.Now(); seen < count; seen++ {
			arrived[seen] = now
		}
	}
	return nil
}
