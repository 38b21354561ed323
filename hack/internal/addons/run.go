// Package addons does for a native cluster what a cloud would: it provides volumes and load balancer addresses.
package addons

import (
	"context"
	"errors"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"valkeeper.dev/valkeeper/hack/internal/kube"
)

const retryDelay = 200 * time.Millisecond

// loop runs one pass over all objects after each burst of changes. A test cluster is too small to need more.
type loop struct {
	client  kube.Client
	changed chan struct{}
	synced  []cache.InformerSynced
}

func newLoop(client kube.Client) *loop {
	return &loop{client: client, changed: make(chan struct{}, 1)}
}

func (l *loop) wake() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// watch wakes the loop on every change to a resource, and returns a function that lists copies of its objects.
func watch[T runtime.Object](ctx context.Context, l *loop, resource string, example T) func() []T {
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(l.client, resource, corev1.NamespaceAll, fields.Everything()),
		ObjectType:    example,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { l.wake() },
			UpdateFunc: func(_, _ any) { l.wake() },
			DeleteFunc: func(any) { l.wake() },
		},
	})
	l.synced = append(l.synced, informer.HasSynced)
	go informer.RunWithContext(ctx)
	return func() []T {
		var objects []T
		for _, item := range store.List() {
			objects = append(objects, item.(T).DeepCopyObject().(T))
		}
		return objects
	}
}

func (l *loop) run(ctx context.Context, pass func() []error) error {
	if !cache.WaitForCacheSync(ctx.Done(), l.synced...) {
		return ctx.Err()
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-l.changed:
		}
		if err := errors.Join(pass()...); err != nil {
			log.Printf("will retry: %v", err)
			time.AfterFunc(retryDelay, l.wake)
		}
	}
}
