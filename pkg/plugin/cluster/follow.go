package cluster

import (
	"context"
	"errors"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// lookEvery is for what changes without the followed object, and for a caller that may not watch.
	lookEvery = time.Second
	// breather keeps a burst of changes from becoming a burst of requests.
	breather = 100 * time.Millisecond
)

// Watchable is the client of a kind of object.
type Watchable interface {
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// Follow calls poll now, whenever the named object changes, and every second, until it is done or fails.
func Follow(ctx context.Context, kind Watchable, name string, poll func() (done bool, err error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changed := make(chan struct{}, 1)
	go notify(ctx, kind, name, changed)
	for {
		if done, err := poll(); done || err != nil {
			return err
		}
		time.Sleep(breather)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		case <-time.After(lookEvery):
		}
	}
}

// notify only makes Follow prompter, so it gives up quietly.
func notify(ctx context.Context, kind Watchable, name string, changed chan<- struct{}) {
	watcher, err := kind.Watch(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()})
	if err != nil {
		return
	}
	defer watcher.Stop()
	for range watcher.ResultChan() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
}

// IsPassing reports whether an error is of the kind that an API server gives while it restarts or is overloaded.
func IsPassing(err error) bool {
	_, unreachable := errors.AsType[*url.Error](err)
	return unreachable || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) ||
		apierrors.IsServerTimeout(err) || apierrors.IsTimeout(err) || apierrors.IsInternalError(err)
}
