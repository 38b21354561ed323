// Package agents holds the operator's connections to the agents of one instance.
package agents

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/panics"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	// pollTimeout is paid once for a member that has gone silent, not in every reconcile.
	pollTimeout = time.Second
	// firstPollTimeout is for a ready pod that this operator has not polled yet. One that has just started shakes hands
	// with a whole fleet at once, and must not take that delay for trouble.
	firstPollTimeout = 3 * time.Second
	firstRedial      = 50 * time.Millisecond
	lastRedial       = 2 * time.Second
)

// ErrNoLink is for a member whose pod has no address.
var ErrNoLink = errors.New("the pod has no address")

// Target is a pod with an agent.
type Target struct {
	Name, IP string
	UID      types.UID
	// Ready is true if the kubelet finds its server well.
	Ready bool
}

func (t Target) is(other Target) bool {
	return t.Name == other.Name && t.IP == other.IP && t.UID == other.UID
}

// Answer is the result of a poll of one agent.
type Answer struct {
	// Report is nil if the agent did not answer. Refused is then true if the connection was refused, Exited if the agent
	// had just said that its server had ended, and LockedOut if it takes none of the operator's keys.
	Report                     *protocol.Report
	Refused, Exited, LockedOut bool
	// Last is the last report that was heard, however long ago.
	Last *protocol.Report
}

// Links watches an instance's agents, and asks for a reconcile when one has changed or its connection drops.
type Links struct {
	life    context.Context // The watches outlive the reconciles that start them.
	notify  func()
	grantor *Grantor

	mu    sync.Mutex
	links map[string]*link
}

type link struct {
	*protocol.Link
	target Target
	stop   context.CancelFunc
	last   atomic.Pointer[protocol.Report]
	polled atomic.Bool
	// panicked is a panic of the watch, which no reconcile waits for. The next poll raises it.
	panicked atomic.Pointer[panics.Error]
}

// NewLinks returns links that last until life ends or they are closed.
func NewLinks(life context.Context, notify func()) *Links {
	return &Links{life: life, notify: notify, links: map[string]*link{}, grantor: NewGrantor(time.Now())}
}

// Grantor returns what decides which reports are answered with a lease.
func (ls *Links) Grantor() *Grantor { return ls.grantor }

// Close drops every connection.
func (ls *Links) Close() { ls.Connect(nil, nil) }

// Connect makes the links exactly those to the targets.
func (ls *Links) Connect(targets []Target, keys protocol.Keys) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for name, l := range ls.links {
		if !slices.ContainsFunc(targets, l.target.is) {
			l.stop()
			l.Close()
			delete(ls.links, name)
		}
	}
	for _, target := range targets {
		if l := ls.links[target.Name]; l != nil {
			l.SetKeys(keys)
			continue
		}
		ctx, stop := context.WithCancel(ls.life)
		l := &link{Link: protocol.NewLink(target.Name, target.IP, keys), target: target, stop: stop}
		ls.links[target.Name] = l
		go ls.keepWatching(ctx, l)
	}
}

// keepWatching outlasts a panic, or the primary would lose its lease.
func (ls *Links) keepWatching(ctx context.Context, l *link) {
	for ctx.Err() == nil {
		if caught := panics.Catch(func() { ls.watch(ctx, l) }); caught != nil {
			l.panicked.Store(caught)
			ls.notify()
		}
		select {
		case <-ctx.Done():
		case <-time.After(lastRedial):
		}
	}
}

func (ls *Links) watch(ctx context.Context, l *link) {
	for redial := firstRedial; ; redial = min(redial*5/4, lastRedial) {
		var previous *protocol.Report
		_ = l.Watch(ctx, func(report *protocol.Report) { // Why it ended shows in the next poll.
			if report.Member != l.Name {
				return
			}
			l.Heard()
			l.Note(report)
			l.last.Store(report)
			if !report.SameNews(previous) {
				ls.notify()
			}
			previous = report
			ls.grantLease(ctx, l, report)
		})
		if previous != nil && ctx.Err() == nil {
			ls.notify()
			redial = firstRedial
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(redial):
		}
	}
}

func (ls *Links) grantLease(ctx context.Context, l *link, report *protocol.Report) {
	grant, due := ls.grantor.Grant(report, time.Now())
	if !due {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	_ = l.GrantLease(ctx, grant) // The agent asks again.
}

// Poll asks every agent for a fresh report, all at once.
func (ls *Links) Poll(ctx context.Context) map[string]Answer {
	ls.mu.Lock()
	links := slices.Collect(maps.Values(ls.links))
	ls.mu.Unlock()

	answers := make([]Answer, len(links))
	var polling panics.Group
	for i, l := range links {
		polling.Go(func() {
			if caught := l.panicked.Swap(nil); caught != nil {
				panic(caught)
			}
			timeout := pollTimeout
			if !l.polled.Swap(true) && l.target.Ready {
				timeout = firstPollTimeout
			}
			report, err := l.Poll(ctx, timeout)
			if report != nil {
				l.last.Store(report) // The watch may hang while polls get through.
			}
			answers[i] = Answer{
				Report: report, Last: l.last.Load(),
				Refused: protocol.IsNotListening(err), Exited: l.HasExited(err), LockedOut: protocol.IsLockedOut(err),
			}
		})
	}
	polling.Wait()
	byName := make(map[string]Answer, len(links))
	for i, l := range links {
		byName[l.Name] = answers[i]
	}
	return byName
}

// To returns the client of a member's agent.
func (ls *Links) To(name string) (*protocol.Client, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.links[name]; l != nil {
		return l.Client, nil
	}
	return nil, ErrNoLink
}
