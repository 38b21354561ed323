package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

const (
	// longestLoad ends a load that no one stops.
	longestLoad      = 10 * time.Minute
	loadTimeout      = 45 * time.Second
	overwritesAtOnce = 100
)

// loads hold, for each that runs, the function that stops it and counts its rounds.
type loads struct {
	byID registry[func() (int64, error)]
}

func (l *loads) start(_ context.Context, load wire.Load) (nothing, error) {
	ctx, cancel := context.WithTimeout(context.Background(), longestLoad)
	var rounds atomic.Int64
	var hung atomic.Bool
	var clients sync.WaitGroup
	for range load.Clients {
		clients.Go(func() {
			client := connect(load.Keys.Target, loadTimeout)
			defer client.Close()
			for ctx.Err() == nil {
				began := time.Now()
				err := round(ctx, client, load)
				hung.CompareAndSwap(false, time.Since(began) >= loadTimeout)
				if err == nil {
					rounds.Add(1)
				} else {
					time.Sleep(50 * time.Millisecond)
				}
			}
		})
	}
	l.byID.put(load.ID, func() (int64, error) {
		cancel()
		clients.Wait()
		if hung.Load() {
			return 0, errors.New("a client got neither an answer nor an error")
		}
		return rounds.Load(), nil
	})
	return nothing{}, nil
}

func round(ctx context.Context, client redis.UniversalClient, load wire.Load) error {
	if len(load.Args) > 0 {
		_, err := run(ctx, client.Process, load.Args)
		return err
	}
	pipe := client.Pipeline()
	for range overwritesAtOnce {
		key, value := entry(load.Keys, rand.IntN(load.Keys.Count))
		pipe.Set(ctx, key, value, 0)
	}
	_, err := pipe.Exec(ctx)
	return err
}

func (l *loads) stop(_ context.Context, id string) (int64, error) {
	stop, err := l.byID.get(id)
	if err != nil {
		return 0, err
	}
	return stop()
}
