package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// tallyKeys is enough keys to reach every shard. Those with an even number are counters, and the others lists.
const tallyKeys = 64

// outcome is what a client knows about a write.
type outcome int

const (
	acknowledged outcome = iota
	refused
	unanswered
)

// tally sends write number n to key n modulo tallyKeys.
type tally struct {
	spec   wire.Tally
	cancel context.CancelFunc
	done   chan struct{}

	mu       sync.Mutex
	progress wire.Progress
	outcomes []outcome // by write number
}

func (t *tally) key(number int) (name string, isCounter bool) {
	if number%2 == 0 {
		return fmt.Sprintf("%s:counter:%d", t.spec.ID, number%tallyKeys), true
	}
	return fmt.Sprintf("%s:list:%d", t.spec.ID, number%tallyKeys), false
}

// run replaces the client after every error, for the same reason as a ledger does.
func (t *tally) run(ctx context.Context) {
	defer close(t.done)
	for number := 0; ctx.Err() == nil; time.Sleep(retryPause) {
		client := connect(t.spec.Target, t.spec.Timeout)
		for err := error(nil); err == nil && ctx.Err() == nil; number++ {
			// Stopping lets the write in flight finish, so that its outcome is known.
			err = t.write(context.WithoutCancel(ctx), client, number)
			t.record(err)
			time.Sleep(writePause)
		}
		if err := client.Close(); err != nil {
			log.Printf("tally %s: close: %v", t.spec.ID, err)
		}
	}
}

func (t *tally) write(ctx context.Context, client redis.UniversalClient, number int) (err error) {
	ctx, cancel := context.WithTimeout(ctx, t.spec.Timeout)
	defer cancel()
	key, isCounter := t.key(number)
	// A cluster client sends a command again after a broken connection, whatever its limit on retries.
	if cluster, ok := client.(*redis.ClusterClient); ok {
		if client, err = cluster.MasterForKey(ctx, key); err != nil {
			return err
		}
	}
	if isCounter {
		return client.Incr(ctx, key).Err()
	}
	return client.RPush(ctx, key, number).Err()
}

func (t *tally) record(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.outcomes = append(t.outcomes, acknowledged)
		t.progress.Acknowledge(time.Now())
		return
	}
	result := unanswered
	if _, answered := errors.AsType[redis.Error](err); answered {
		result = refused
	}
	t.outcomes = append(t.outcomes, result)
	t.progress.Errors++
	t.progress.LastError = err.Error()
}

func (t *tally) snapshot() wire.Progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.progress
}

// auditCounter compares a counter with the outcomes of its increments. An unanswered one may or may not count.
func auditCounter(value int, writes map[int]outcome, found *wire.Discrepancies) {
	counts := map[outcome]int{}
	for _, result := range writes {
		counts[result]++
	}
	found.Lost += max(0, counts[acknowledged]-value)
	found.Extra += max(0, value-counts[acknowledged]-counts[unanswered])
}

// auditList compares a list with the outcomes of its appends. An unanswered one may have arrived late.
func auditList(elements []int, writes map[int]outcome, found *wire.Discrepancies) {
	seen, highest := map[int]bool{}, -1
	for _, number := range elements {
		switch result, sent := writes[number]; {
		case !sent || result == refused || seen[number]:
			found.Extra++
		case result == acknowledged && number < highest:
			found.Reordered++
		}
		seen[number], highest = true, max(highest, number)
	}
	for number, result := range writes {
		if result == acknowledged && !seen[number] {
			found.Lost++
		}
	}
}

// tallies serves the calls on tallies.
type tallies struct {
	byID registry[*tally]
}

func (s *tallies) start(ctx context.Context, spec wire.Tally) (nothing, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestRun)
	spec.Target.Retry = false
	t := &tally{spec: spec, cancel: cancel, done: make(chan struct{})}
	s.byID.put(spec.ID, t)
	go t.run(ctx)
	return nothing{}, nil
}

func (s *tallies) read(_ context.Context, id string) (wire.Progress, error) {
	t, err := s.byID.get(id)
	if err != nil {
		return wire.Progress{}, err
	}
	return t.snapshot(), nil
}

func (s *tallies) stop(_ context.Context, id string) (wire.Progress, error) {
	t, err := s.byID.get(id)
	if err != nil {
		return wire.Progress{}, err
	}
	t.cancel()
	<-t.done
	return t.snapshot(), nil
}

func (s *tallies) audit(ctx context.Context, audit wire.Audit) (found wire.Discrepancies, err error) {
	t, err := s.byID.get(audit.ID)
	if err != nil {
		return found, err
	}
	select {
	case <-t.done:
	default:
		return found, errors.New("the tally is still running")
	}
	client := connect(audit.Target, commandTimeout)
	defer client.Close()
	for first := range tallyKeys {
		writes := map[int]outcome{}
		for number := first; number < len(t.outcomes); number += tallyKeys {
			writes[number] = t.outcomes[number]
		}
		key, isCounter := t.key(first)
		if isCounter {
			value, err := client.Get(ctx, key).Int()
			if err != nil && !errors.Is(err, redis.Nil) {
				return found, fmt.Errorf("read %s: %w", key, err)
			}
			auditCounter(value, writes, &found)
			continue
		}
		var elements []int
		if err := client.LRange(ctx, key, 0, -1).ScanSlice(&elements); err != nil {
			return found, fmt.Errorf("read %s: %w", key, err)
		}
		auditList(elements, writes, &found)
	}
	return found, nil
}
