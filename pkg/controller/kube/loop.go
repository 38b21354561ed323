package kube

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"valkeeper.dev/valkeeper/pkg/panics"
)

// ErrStale ends a reconcile whose view is known to be behind. It is tried again at once, and quietly.
var ErrStale = errors.New("the cache is behind")

const (
	reconcileLimit = 30 * time.Second
	staleRetry     = 10 * time.Millisecond
)

// Sync makes one reconcile of a resource. It returns when to make another if nothing happens, or zero for never.
type Sync func(ctx context.Context, key cache.ObjectName) (time.Duration, error)

// Loop feeds the names of resources to workers, never one name to two at once.
type Loop struct {
	queue workqueue.TypedRateLimitingInterface[cache.ObjectName]
	sync  Sync
	log   *zap.Logger
}

// NewLoop returns a loop that queues names from now on, and works on them once it runs.
func NewLoop(name string, sync Sync, log *zap.Logger) *Loop {
	// A reconcile that fails may be all that stands between a shard and its failover, so the back-off stays short.
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](20*time.Millisecond, 5*time.Second)
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(backOff, workqueue.TypedRateLimitingQueueConfig[cache.ObjectName]{Name: name})
	return &Loop{queue: queue, sync: sync, log: log.Named(name)}
}

// Add asks for a reconcile.
func (l *Loop) Add(key cache.ObjectName) { l.queue.Add(key) }

// AddAfter asks for a reconcile in a while. Requests until then count as one.
func (l *Loop) AddAfter(key cache.ObjectName, wait time.Duration) { l.queue.AddAfter(key, wait) }

// Run works until ctx ends, and returns when every worker has stopped.
func (l *Loop) Run(ctx context.Context, workers int) {
	context.AfterFunc(ctx, l.queue.ShutDown)
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, closed := l.queue.Get(); !closed && ctx.Err() == nil; key, closed = l.queue.Get() {
				l.process(ctx, key)
			}
		})
	}
	running.Wait()
}

func (l *Loop) process(ctx context.Context, key cache.ObjectName) {
	defer l.queue.Done(key)
	// One resource must not take the operator down for all the others.
	if caught := panics.Catch(func() { l.work(ctx, key) }); caught != nil {
		l.log.Error("a reconcile panicked", zap.Stringer("resource", key), zap.String("cause", caught.Cause), zap.String("stack", caught.Stack))
		l.queue.AddRateLimited(key)
	}
}

func (l *Loop) work(ctx context.Context, key cache.ObjectName) {
	limited, cancel := context.WithTimeout(ctx, reconcileLimit)
	defer cancel()
	again, err := l.sync(limited, key)
	switch {
	case err == nil:
		l.queue.Forget(key)
	case errors.Is(err, ErrStale):
		again = staleRetry
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || ctx.Err() != nil:
		l.queue.AddRateLimited(key)
	default:
		l.log.Warn("will try again", zap.Stringer("resource", key), zap.Error(err))
		l.queue.AddRateLimited(key)
	}
	if again > 0 {
		l.queue.AddAfter(key, again)
	}
}

// Memories holds what a controller keeps in memory about each resource between reconciles. Nothing there may be needed
// for a right result: it is lost when the operator restarts. The zero value is ready to use.
type Memories[T any] struct {
	mu    sync.Mutex
	items map[cache.ObjectName]*T
}

// Of returns a resource's memory, which only the reconcile of that resource may use.
func (m *Memories[T]) Of(key cache.ObjectName) *T {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.items[key] == nil {
		if m.items == nil {
			m.items = map[cache.ObjectName]*T{}
		}
		m.items[key] = new(T)
	}
	return m.items[key]
}

// Forget drops a resource's memory.
func (m *Memories[T]) Forget(key cache.ObjectName) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.items, key)
}

// MostAtOnce bounds the calls that one reconcile makes side by side.
const MostAtOnce = 32

// Together runs jobs side by side and returns each one's error. A job's panic becomes the caller's once all have ended.
func Together[T any](items []T, job func(T) error) []error {
	errs := make([]error, len(items))
	panics.Each(len(items), MostAtOnce, func(i int) { errs[i] = job(items[i]) })
	return errs
}
