package main

import (
	"context"
	"errors"
	"io"
	"log"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

const (
	// The pauses keep a ledger from taking the CPU that the servers under test need.
	writePause = 5 * time.Millisecond
	retryPause = 20 * time.Millisecond

	// replicationWait is how long WAIT may hold up a ledger while its shard has no replica.
	replicationWait = 50 * time.Millisecond

	// longestRun ends a ledger that nobody stops.
	longestRun = 30 * time.Minute
)

// ledger writes numbered keys and remembers which were acknowledged.
type ledger struct {
	spec   wire.Ledger
	cancel context.CancelFunc
	done   chan struct{}

	mu         sync.Mutex
	progress   wire.Progress
	replicated []bool // by key number
}

func (l *ledger) keys() wire.Keys { return wire.Keys{Prefix: l.spec.ID + ":", Size: l.spec.Size} }

// run replaces the client after every error. go-redis would wait up to a second before it dials again or reloads
// the topology, and that wait would be counted as the server's stall.
func (l *ledger) run(ctx context.Context) {
	defer close(l.done)
	for repeated := -1; ctx.Err() == nil; {
		client := connect(l.spec.Target, l.spec.Timeout)
		err := l.writeOn(ctx, client)
		if closeErr := client.Close(); closeErr != nil {
			log.Printf("ledger %s: close: %v", l.spec.ID, closeErr)
		}
		wasClosed := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
		if next := l.snapshot().Acknowledged; l.spec.Reconnects && wasClosed && repeated != next {
			repeated = next
		} else if err != nil {
			l.recordError(err)
			time.Sleep(retryPause)
		}
	}
}

// writeOn writes until an error, or until the client is to be replaced.
func (l *ledger) writeOn(ctx context.Context, client redis.UniversalClient) error {
	for ctx.Err() == nil {
		// Stopping lets the write in flight finish, so that it is not counted as an error.
		replicated, err := l.write(context.WithoutCancel(ctx), client, l.snapshot().Acknowledged)
		if err != nil {
			return err
		}
		l.recordAck(replicated)
		time.Sleep(writePause)
		if l.spec.Redial {
			break
		}
	}
	return nil
}

func (l *ledger) write(ctx context.Context, client redis.UniversalClient, number int) (replicated bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.spec.Timeout)
	defer cancel()
	key, value := entry(l.keys(), number)
	if !l.spec.Wait {
		return false, client.Set(ctx, key, value, 0).Err()
	}

	// WAIT speaks only for the connection that it is sent on.
	if cluster, ok := client.(*redis.ClusterClient); ok {
		if client, err = cluster.MasterForKey(ctx, key); err != nil {
			return false, err
		}
	}
	pipe := client.Pipeline()
	pipe.Set(ctx, key, value, 0)
	wait := pipe.Do(ctx, "WAIT", 1, replicationWait.Milliseconds())
	if _, err := pipe.Exec(ctx); err != nil {
		return false, err
	}
	replicas, err := wait.Int()
	return replicas > 0, err
}

func (l *ledger) recordAck(replicated bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.progress.Acknowledge(time.Now())
	l.replicated = append(l.replicated, replicated)
	if replicated {
		l.progress.Replicated++
	}
}

func (l *ledger) recordError(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.progress.Errors++
	if redis.HasErrorPrefix(err, "OOM") {
		l.progress.OutOfMemory++
	}
	if l.progress.LastError != err.Error() {
		l.progress.LastError = err.Error()
		log.Printf("ledger %s: key %d: %v", l.spec.ID, l.progress.Acknowledged, err)
	}
}

func (l *ledger) snapshot() wire.Progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.progress
}

// ledgers serves the calls on ledgers.
type ledgers struct {
	byID registry[*ledger]
}

func (s *ledgers) start(ctx context.Context, spec wire.Ledger) (nothing, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestRun)
	l := &ledger{spec: spec, cancel: cancel, done: make(chan struct{})}
	s.byID.put(spec.ID, l)
	go l.run(ctx)
	return nothing{}, nil
}

func (s *ledgers) read(_ context.Context, id string) (wire.Progress, error) {
	l, err := s.byID.get(id)
	if err != nil {
		return wire.Progress{}, err
	}
	return l.snapshot(), nil
}

func (s *ledgers) stop(_ context.Context, id string) (wire.Progress, error) {
	l, err := s.byID.get(id)
	if err != nil {
		return wire.Progress{}, err
	}
	l.cancel()
	<-l.done
	return l.snapshot(), nil
}

func (s *ledgers) audit(ctx context.Context, audit wire.Audit) (wire.Losses, error) {
	l, err := s.byID.get(audit.ID)
	if err != nil {
		return wire.Losses{}, err
	}
	select {
	case <-l.done:
	default:
		return wire.Losses{}, errors.New("the ledger is still running")
	}
	keys := l.keys()
	keys.Target, keys.Count = audit.Target, len(l.replicated)
	lost, err := missing(ctx, keys)
	losses := wire.Losses{Acknowledged: lost}
	for _, number := range lost {
		if l.replicated[number] {
			losses.Replicated = append(losses.Replicated, number)
		}
	}
	return losses, err
}
