package sim

import (
	"context"
	"io"
	"slices"
	"syscall"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// host is a machine: a node, the control plane or the operator's.
type host struct {
	name  string
	index int
	// skew is how far its clock is off.
	skew time.Duration
	off  bool
	// troubledAt is when it was last off, or had a fault on its network. troubles counts those that last.
	troubledAt instant
	troubles   int
}

const mostHosts = 7

// path is the way from one host to another, for connections that the first opens.
type path struct {
	drops, rejects int
	delay          time.Duration
}

type network struct {
	paths   [mostHosts][mostHosts]path
	latency time.Duration
}

func (n *network) path(from, to *host) *path { return &n.paths[from.index][to.index] }

// connects reports whether a connection that one host opens to another works.
func (n *network) connects(from, to *host) bool {
	p := n.path(from, to)
	return !from.off && !to.off && p.drops+p.rejects == 0
}

func (n *network) delay(from, to *host) time.Duration { return n.latency + n.path(from, to).delay }

// call sends an agent a request over the network. done is called once: with the answer, or with an error by the timeout.
func call[Body, Response any](w *world, from *host, to *pod, body Body, timeout time.Duration, done func(Response, error)) {
	c := &openCall[Response]{done: done}
	refuse := func() { w.after(w.latency, func() { c.fail(syscall.ECONNREFUSED) }) }
	w.after(timeout, func() { c.fail(context.DeadlineExceeded) })
	switch {
	case to == nil || to.node == nil || w.path(from, to.node.host).rejects > 0:
		refuse() // A Service without endpoints refuses too.
		return
	case !w.connects(from, to.node.host):
		return
	}
	w.after(w.delay(from, to.node.host), func() {
		callee := to.agent
		if callee == nil {
			if !to.node.off {
				refuse()
			}
			return
		}
		callee.calls = append(callee.calls, c)
		callee.step(effect.Request[Body, Response]{Body: body, Respond: func(response Response, err error) {
			callee.calls = slices.DeleteFunc(callee.calls, func(other failer) bool { return other == c })
			if w.connects(from, to.node.host) {
				w.after(w.delay(from, to.node.host), func() { c.end(response, err) })
			}
		}})
	})
}

type failer interface{ fail(error) }

type openCall[Response any] struct{ done func(Response, error) }

func (c *openCall[Response]) end(response Response, err error) {
	if done := c.done; done != nil {
		c.done = nil
		done(response, err)
	}
}

func (c *openCall[Response]) fail(err error) { c.end(*new(Response), err) }

// errReset ends the calls to an agent that has exited.
var errReset = io.ErrUnexpectedEOF

// gather starts n calls, and calls done with their results once all have ended.
func gather[Result any](n int, start func(i int, done func(Result)), done func([]Result)) {
	results, left := make([]Result, n), n
	if n == 0 {
		done(results)
	}
	for i := range n {
		start(i, func(result Result) {
			results[i] = result
			left--
			if left == 0 {
				done(results)
			}
		})
	}
}

// link stands for protocol.Link: it answers at once for an agent that has timed out, and asks it in the background.
type link struct {
	silent, probing bool
	lastWord        protocol.LastWord
}

func (l *link) poll(w *world, from *host, to *pod, timeout time.Duration, done func(*protocol.Report, error)) {
	ask := func(timeout time.Duration, done func(*protocol.Report, error)) {
		call(w, from, to, struct{}{}, timeout, func(report *protocol.Report, err error) {
			l.silent = err == context.DeadlineExceeded //nolint:errorlint // The model wraps no error.
			if err == nil {
				l.lastWord = protocol.LastWord{State: report.State, At: w.timeOn(from)}
			}
			done(report, err)
		})
	}
	if !l.silent {
		ask(timeout, done)
		return
	}
	if !l.probing {
		l.probing = true
		ask(max(timeout, time.Second), func(*protocol.Report, error) { l.probing = false })
	}
	done(nil, protocol.ErrSilent)
}

func (l *link) query(w *world, from *host, name string, done func(election.Member)) {
	const timeout = 500 * time.Millisecond
	l.poll(w, from, w.kube.pods[name], timeout, func(report *protocol.Report, err error) {
		done(election.Member{Name: name, Report: report, Down: err != nil && l.lastWord.ProvesExit(err, w.timeOn(from))})
	})
}
