package pod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

const mountPoll = 2 * time.Second

// Bundles holds the newest bundle, whether it was mounted or pushed. A mounted Secret can lag by a minute, so a pushed
// bundle is kept on disk for the container's next start.
type Bundles struct {
	pod     Pod
	mu      sync.Mutex
	current atomic.Pointer[protocol.Bundle]
	// Changed is raised for each new bundle.
	Changed Signal
}

// LoadBundles reads the bundles that the pod starts with.
func LoadBundles(pod Pod) (*Bundles, error) {
	b := &Bundles{pod: pod, Changed: NewSignal()}
	for _, dir := range []string{pod.RunDir, pod.BundleDir} {
		if err := b.read(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if b.Current() == nil {
		return nil, fmt.Errorf("%s holds no %s", pod.BundleDir, protocol.BundleFile)
	}
	return b, nil
}

// Current returns the newest bundle, which the caller must not change.
func (b *Bundles) Current() *protocol.Bundle { return b.current.Load() }

// Accepted returns every key whose holder may call this agent.
func (b *Bundles) Accepted() protocol.Keys {
	bundle := b.Current()
	keys := slices.Clone(bundle.Keys)
	for _, group := range bundle.Groups {
		keys = append(keys, group.Keys...)
	}
	return keys
}

// Offer takes a bundle if it is newer than the current one.
func (b *Bundles) Offer(bundle *protocol.Bundle) error {
	if bundle == nil || bundle.Version != protocol.Version || len(bundle.Keys) == 0 {
		return protocol.Refuse("this agent takes bundles of version %d only", protocol.Version)
	}
	// In a copy of a namespace, the pods may start before the operator has rewritten their bundle.
	if bundle.BelongsElsewhere(b.pod.Namespace) {
		bundle = bundle.WithoutAddresses()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if current := b.Current(); current != nil && current.Generation >= bundle.Generation {
		return nil
	}
	content, err := json.Marshal(bundle)
	if err != nil {
		return err
	}
	if err := WriteFile(filepath.Join(b.pod.RunDir, protocol.BundleFile), content); err != nil {
		return err
	}
	b.current.Store(bundle.ForPod(b.pod.Storage))
	b.Changed.Raise()
	return nil
}

// FollowMount takes each new bundle that the kubelet mounts. It is how an agent that the operator cannot reach, or that
// shares no key with it any more, catches up.
func (b *Bundles) FollowMount(ctx context.Context) {
	var modified time.Time
	for ticker := time.NewTicker(mountPoll); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		info, err := os.Stat(filepath.Join(b.pod.BundleDir, protocol.BundleFile))
		if err != nil || info.ModTime().Equal(modified) {
			continue
		}
		modified = info.ModTime()
		if err := b.read(b.pod.BundleDir); err != nil {
			b.pod.Log.Warn("ignoring the mounted bundle", zap.Error(err))
		}
	}
}

// AwaitSelf returns once a bundle lists this pod. The mounted one may predate it.
func (b *Bundles) AwaitSelf(ctx context.Context) error {
	for {
		if _, listed := b.Current().Member(b.pod.Name); listed {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-b.Changed:
		}
	}
}

func (b *Bundles) read(dir string) error {
	bundle, err := protocol.ReadBundle(filepath.Join(dir, protocol.BundleFile))
	if err != nil {
		return err
	}
	return b.Offer(bundle)
}
