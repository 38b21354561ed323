package protocol

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"valkeeper.dev/valkeeper/pkg/panics"
)

// ErrSilent is returned at once for an agent that did not answer last time and has not answered since.
var ErrSilent = errors.New("the agent does not answer")

// Link is a client that remembers silence. Without it, one member on a dead node would cost every poll of its shard a
// whole timeout, just when speed matters most.
type Link struct {
	*Client
	Name, IP string

	silent, probing atomic.Bool
	lastWord        atomic.Pointer[LastWord]
}

// LastWord is what an agent last said of its server, and when.
type LastWord struct {
	State ServerState
	At    time.Time
}

// ProvesExit reports whether a failed call shows that the agent has ended, as it had just said it would.
func (w *LastWord) ProvesExit(err error, now time.Time) bool {
	return IsNotListening(err) && w != nil && w.State == Exited && now.Sub(w.At) < exitMemory
}

// exitMemory is how long an agent's word that its server has ended is relied on. The kubelet may start another.
const exitMemory = 3 * time.Second

// NewLink returns a link to the agent of the named member at an IP.
func NewLink(name, ip string, keys Keys) *Link {
	return &Link{Client: NewClient(net.JoinHostPort(ip, strconv.Itoa(AgentPort)), keys), Name: name, IP: ip}
}

// Poll fetches a report within the timeout. A silent agent is asked in the background instead.
func (l *Link) Poll(ctx context.Context, timeout time.Duration) (*Report, error) {
	if !l.silent.Load() {
		return l.poll(ctx, timeout)
	}
	if l.probing.CompareAndSwap(false, true) {
		go func() {
			defer l.probing.Store(false)
			// Only its effect on l.silent matters. After a panic the next poll is the caller's own, who can recover.
			if panics.Catch(func() { _, _ = l.poll(context.WithoutCancel(ctx), max(timeout, time.Second)) }) != nil {
				l.Heard()
			}
		}()
	}
	return nil, ErrSilent
}

// Heard ends the silence, for callers that have heard from the agent in another way.
func (l *Link) Heard() { l.silent.Store(false) }

// Note records a report of the agent, however it came.
func (l *Link) Note(report *Report) { l.lastWord.Store(&LastWord{report.State, time.Now()}) }

// HasExited is LastWord.ProvesExit for the error of a poll.
func (l *Link) HasExited(err error) bool { return l.lastWord.Load().ProvesExit(err, time.Now()) }

func (l *Link) poll(ctx context.Context, timeout time.Duration) (*Report, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	report, err := l.Report(ctx)
	l.silent.Store(err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded))
	if l.silent.Load() {
		l.Close()
	}
	if err == nil && (report == nil || report.Member != l.Name) {
		return nil, fmt.Errorf("%s no longer answers at %s", l.Name, l.IP)
	} else if err == nil {
		l.Note(report)
	}
	return report, err
}
