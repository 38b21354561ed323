// Package followerd runs a follower in a pod. To the operator it is one more agent: it takes bundles and gives reports.
package followerd

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/follower"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// attendedFor is how long a poll shows that the operator is at work. It polls each second while a cutover is asked for.
const attendedFor = 5 * time.Second

type daemon struct {
	pod.Pod
	*locator
	board    follower.Board
	feed     pod.Feed
	polledAt atomic.Pointer[time.Time]

	mu sync.Mutex
	// told is the last report, and figuresAt when its figures were fresh.
	told      protocol.FollowerReport
	figuresAt time.Time
}

// Run is the life of the container.
func Run(ctx context.Context, p pod.Pod) error {
	bundles, err := pod.LoadBundles(p)
	if err != nil {
		return err
	}
	d := &daemon{Pod: p, locator: newLocator(bundles)}
	d.board.Changed = func() { d.publish() }
	d.publish()
	if err := pod.Serve(ctx, pod.NewAPI(d, bundles, &d.feed), d, bundles, &d.feed); err != nil {
		return err
	}
	go bundles.FollowMount(ctx)
	go d.keepLocating(ctx, d.board.Changed) // The lag grows without a post.
	follower.Run(ctx, d, &d.board, p.DataDir)
	return nil
}

// Bundle implements follower.Env.
func (d *daemon) Bundle() *protocol.Bundle { return d.bundles.Current() }

// IsAttended implements follower.Env.
func (d *daemon) IsAttended() bool {
	at := d.polledAt.Load()
	return at != nil && time.Since(*at) < attendedFor
}

// Report implements pod.Service.
func (d *daemon) Report(context.Context) *protocol.Report {
	d.polledAt.Store(new(time.Now()))
	return d.publish()
}

// Step implements pod.Service.
func (d *daemon) Step(context.Context) { d.publish() }

// Order implements pod.Service.
func (d *daemon) Order(context.Context, protocol.Order) error {
	return protocol.Refuse("a follower takes no orders")
}

// Ready implements pod.Service. No Service routes to a follower, and its troubles are in the instance's status.
func (d *daemon) Ready(*protocol.Report) bool { return true }

func (d *daemon) publish() *protocol.Report {
	d.mu.Lock()
	defer d.mu.Unlock()
	bundle := d.Bundle()
	now := d.board.Report(bundle)
	stale := now
	stale.Lag, stale.CopiedKeys = d.told.Lag, d.told.CopiedKeys
	switch {
	case stale != d.told:
		d.Log.Info("reporting", zap.Reflect("report", now))
		d.told, d.figuresAt = now, time.Now()
	case time.Since(d.figuresAt) >= figuresInterval(now.Lag):
		d.told, d.figuresAt = now, time.Now()
	}
	report := &protocol.Report{Member: d.Name, Generation: bundle.Generation, State: protocol.Running, Follower: d.told}
	d.feed.Publish(report)
	return report
}

// figuresInterval spaces out reports in which only figures change. Each costs a reconcile and a write of the status.
func figuresInterval(lag protocol.Lag) time.Duration {
	return min(max(time.Duration(lag.Seconds)*time.Second/10, 2*time.Second), 30*time.Second)
}
