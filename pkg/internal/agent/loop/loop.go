// Package loop drives an agent's core in a pod. One goroutine owns the core. Each effect that may block runs in a goroutine
// of its own, and comes back as an event.
package loop

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Loop carries out the effects that every core has, and passes the others on.
type Loop struct {
	Bundles *pod.Bundles
	Feed    pod.Feed
	Peers   pod.Peers

	log    *zap.Logger
	events chan effect.Event
}

// New returns a loop that queues events until it runs.
func New(bundles *pod.Bundles, log *zap.Logger) *Loop {
	return &Loop{Bundles: bundles, log: log, events: make(chan effect.Event, 16)}
}

// Send gives the core an event. It must not be called from the loop's own goroutine.
func (l *Loop) Send(event effect.Event) { l.events <- event }

// Run drives the core until it exits. The end of ctx is the event Terminate, since a shutdown may take a handover. perform is
// called with each effect that only this kind of core has, and must not block.
func (l *Loop) Run(ctx context.Context, core effect.Core, bundle *protocol.Bundle, perform func(effect.Effect)) error {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	go l.Bundles.FollowMount(life)

	terminate, timer := ctx.Done(), time.NewTimer(0)
	for {
		var event effect.Event = effect.Tick{}
		select {
		case event = <-l.events:
		case <-terminate:
			event, terminate = effect.Terminate{}, nil
		case <-l.Bundles.Changed:
		case <-timer.C:
		}
		events := []effect.Event{event}
		// The bundle goes first, or the request that follows a push could overtake it.
		if current := l.Bundles.Current(); current != bundle {
			bundle, events = current, []effect.Event{effect.BundleChanged{Bundle: current}, event}
		}
		for i := 0; i < len(events); i++ {
			for _, e := range core.Step(events[i], time.Now()) {
				if exit, isExit := e.(effect.Exit); isExit {
					return exit.Err
				}
				if publish, isPublish := e.(effect.Publish); isPublish && l.Feed.Publish(publish.Report) {
					events = append(events, effect.Changed{})
				}
				l.perform(e, perform)
			}
		}
		if deadline := core.Deadline(); !deadline.IsZero() {
			timer.Reset(time.Until(deadline))
		}
	}
}

func (l *Loop) perform(e effect.Effect, otherwise func(effect.Effect)) {
	switch e := e.(type) {
	case effect.Respond:
		e()
	case effect.Log:
		l.log.Log(e.Level, e.Message, e.Fields...)
	case effect.QueryPeers:
		Go(l, 0, e.Then, func(ctx context.Context) election.Shard { return l.Peers.Query(ctx, e.Peers, e.Keys) })
	case effect.SendOrder:
		CallEach(l, e.Peers, e.Keys, e.Timeout, e.Then, func(ctx context.Context, peer *protocol.Link) error { return peer.Order(ctx, e.Order) })
	default:
		otherwise(e)
	}
}

// Go runs work beside the loop, and resumes the core with its result. A timeout of zero is none.
func Go[Result any](l *Loop, timeout time.Duration, then func(Result), work func(context.Context) Result) {
	go func() {
		ctx := context.Background()
		if timeout != 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		l.Send(effect.Complete(then, work(ctx)))
	}()
}

// CallEach calls the peers all at once, and resumes the core with their results, in order.
func CallEach[Result any](
	l *Loop, peers []protocol.Member, keys protocol.Keys, timeout time.Duration, then func([]Result),
	call func(context.Context, *protocol.Link) Result,
) {
	Go(l, max(timeout, time.Millisecond), then, func(ctx context.Context) []Result {
		results := make([]Result, len(peers))
		var calling sync.WaitGroup
		for i, peer := range peers {
			calling.Go(func() { results[i] = call(ctx, l.Peers.Link(peer, keys)) })
		}
		calling.Wait()
		return results
	})
}

// Ask gives the core a request, and waits for its answer.
func Ask[Body, Response any](ctx context.Context, l *Loop, body Body) (Response, error) {
	type answer struct {
		response Response
		err      error
	}
	answered := make(chan answer, 1)
	l.Send(effect.Request[Body, Response]{Body: body, Respond: func(response Response, err error) { answered <- answer{response, err} }})
	select {
	case a := <-answered:
		return a.response, a.err
	case <-ctx.Done():
		return *new(Response), fmt.Errorf("waiting for the agent: %w", ctx.Err())
	}
}

// Handle adds a call to the agent's interface that the core answers.
func Handle[Body, Response any](l *Loop, api pod.API, path string) {
	pod.Handle(api, path, func(ctx context.Context, body Body) (Response, error) { return Ask[Body, Response](ctx, l, body) })
}

// Report is that of pod.Service.
func (l *Loop) Report(ctx context.Context) *protocol.Report {
	report, _ := Ask[struct{}, *protocol.Report](ctx, l, struct{}{}) // Its caller takes no report for silence.
	return report
}

// Step is that of pod.Service.
func (l *Loop) Step(ctx context.Context) {
	_, _ = Ask[struct{}, struct{}](ctx, l, struct{}{}) // What was not applied shows in the report.
}

// Order is that of pod.Service.
func (l *Loop) Order(ctx context.Context, order protocol.Order) error {
	_, err := Ask[protocol.Order, struct{}](ctx, l, order)
	return err
}
