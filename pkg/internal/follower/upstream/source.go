package upstream

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	surveyInterval = 250 * time.Millisecond
	// surveyGap bounds what a caller that keeps asking for fresh surveys costs the source.
	surveyGap = 40 * time.Millisecond
)

// Source keeps a survey of a source up to date.
type Source struct {
	// settings returns nil while there is nothing to connect to.
	settings func() *protocol.Upstream
	// scratch is the folder for snapshots and journals.
	scratch string

	surveying sync.Mutex
	prober    *prober
	latest    atomic.Pointer[Survey]
	// unsettledAt is when slots were last seen to move, in Unix nanoseconds.
	unsettledAt atomic.Int64
	// triedSince is when the settings came, or nil once they have led to the source.
	triedSince atomic.Pointer[time.Time]
	// life bounds the probes, which outlast the call that starts them.
	life context.Context
}

var errNoSettings = errors.New("the source's address or password is not known yet")

// Watch surveys a source until the context ends.
func Watch(ctx context.Context, settings func() *protocol.Upstream, scratch string) *Source {
	s := &Source{settings: settings, scratch: scratch, life: ctx}
	s.latest.Store(&Survey{Err: errors.New("the source has not answered yet")})
	go func() {
		for ctx.Err() == nil {
			s.Since(time.Now().Add(-surveyInterval / 2))
			Sleep(ctx, surveyInterval)
		}
		s.surveying.Lock()
		defer s.surveying.Unlock()
		s.use(nil)
	}()
	return s
}

// Sleep waits, unless the context ends first.
func Sleep(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}

// Latest returns the last survey.
func (s *Source) Latest() Survey { return *s.latest.Load() }

// Since returns a survey that began after a time.
func (s *Source) Since(at time.Time) Survey {
	s.surveying.Lock()
	defer s.surveying.Unlock()
	last := s.Latest()
	if last.At.After(at) {
		return last
	}
	time.Sleep(time.Until(last.At.Add(surveyGap)))
	if s.use(s.settings()) {
		last = Survey{}
		s.triedSince.Store(new(time.Now()))
	}
	next := Survey{At: time.Now(), Err: errNoSettings}
	if s.prober != nil {
		next = s.prober.survey(s.life, last)
	}
	if s.prober == nil || next.Unreachable() == nil {
		s.triedSince.Store(nil)
	}
	sameSlots := slices.EqualFunc(last.Shards, next.Shards, func(a, b Shard) bool { return slices.Equal(a.Slots, b.Slots) && !b.Moving })
	if next.IsCluster && len(last.Shards) > 0 && !sameSlots {
		s.unsettledAt.Store(next.At.UnixNano())
	}
	s.latest.Store(&next)
	return next
}

// use reports whether the settings are new.
func (s *Source) use(settings *protocol.Upstream) bool {
	if s.prober != nil && reflect.DeepEqual(&s.prober.Upstream, settings) {
		return false
	}
	if s.prober != nil {
		s.prober.forget(time.Now())
	}
	if s.prober = nil; settings != nil {
		s.prober = &prober{dialer: dialer{*settings}, probes: map[question]*probe{}}
	}
	return true
}

// Blame takes a source that has never been reached for a mistake in the spec. It returns other errors as they are.
func (s *Source) Blame(err error) error {
	const patience = 15 * time.Second
	_, explained := errors.AsType[*protocol.FollowerError](err)
	if since := s.triedSince.Load(); err == nil || explained || since == nil || time.Since(*since) < patience {
		return err
	}
	return refusal("the source cannot be reached (%v): check spec.source.addresses, that spec.source.tls is set only if it speaks TLS, "+
		"and that no policy or firewall keeps the follower's pod out", err)
}

// IsResharding reports whether slots have moved so lately that more will probably follow.
func (s *Source) IsResharding() bool {
	const calm = 3 * time.Second
	return time.Since(time.Unix(0, s.unsettledAt.Load())) < calm
}

// Open connects to one of the source's servers.
func (s *Source) Open(ctx context.Context, address string, silenceLimit time.Duration) (*valkey.Session, error) {
	settings := s.settings()
	if settings == nil {
		return nil, errNoSettings
	}
	session, err := dialer{*settings}.server(ctx, address, silenceLimit)
	return session, s.explain(address, err)
}

func (s *Source) explain(address string, err error) error {
	var d dialer
	if settings := s.settings(); settings != nil {
		d.Upstream = *settings
	}
	return d.explain(address, false, err)
}
