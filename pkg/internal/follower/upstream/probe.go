package upstream

import (
	"context"
	"fmt"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// patience is how long a survey waits for a server that answered the last time.
	patience   = time.Second
	probeLimit = 10 * time.Second
)

type topic int

const (
	aboutItself topic = iota
	aboutSlots
	aboutGroup
)

type question struct {
	topic   topic
	address string
}

type answer struct {
	Server
	// view is that of a cluster's primary, and is later than the Server's offset.
	view    *protocol.ClusterView
	owners  []valkey.SlotOwners
	primary string
	err     error
}

// probe asks one server the same question again and again.
type probe struct {
	// session belongs to the goroutine that is asking.
	session *valkey.Session
	// pending is set until a survey has taken the answer.
	pending chan answer
	lastErr error
	asked   time.Time
}

// prober keeps a silent server from slowing every survey. It serves one survey at a time.
type prober struct {
	dialer
	mu     sync.Mutex
	probes map[question]*probe
}

// askAll puts a question to several servers at once.
func (p *prober) askAll(ctx context.Context, about topic, addresses []string) []answer {
	answers := make([]answer, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() { answers[i] = p.ask(ctx, question{about, address}) })
	}
	asking.Wait()
	return answers
}

func (p *prober) ask(ctx context.Context, q question) answer {
	// A probe is out of the map while it is in use, so a question that is put twice at once gets a second connection.
	p.mu.Lock()
	one := p.probes[q]
	delete(p.probes, q)
	p.mu.Unlock()
	if one == nil {
		one = &probe{}
	}
	defer p.keep(q, one)

	one.asked = time.Now()
	limit := patience
	select {
	case late := <-one.pending: // It is too old to use, but tells whether the server is back.
		one.pending, one.lastErr = nil, late.err
	default:
	}
	if one.lastErr != nil {
		limit = patience / 20
	}
	if one.pending != nil {
		return answer{err: one.lastErr}
	}
	pending := make(chan answer, 1)
	go func() { pending <- p.put(ctx, one, q) }()
	select {
	case got := <-pending:
		one.lastErr = got.err
		return got
	case <-time.After(limit):
	}
	if one.pending = pending; one.lastErr == nil {
		one.lastErr = fmt.Errorf("%s does not answer", q.address)
	}
	return answer{err: one.lastErr}
}

func (p *prober) keep(q question, one *probe) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if other := p.probes[q]; other != nil {
		other.close()
	}
	p.probes[q] = one
}

// forget closes the connections that have not been used since a time.
func (p *prober) forget(since time.Time) {
	for q, one := range p.probes {
		if one.asked.Before(since) {
			one.close()
			delete(p.probes, q)
		}
	}
}

func (one *probe) close() {
	go func() {
		if one.pending != nil {
			<-one.pending
		}
		one.hangUp()
	}()
}

func (one *probe) hangUp() {
	if one.session != nil {
		one.session.Close()
		one.session = nil
	}
}

func (p *prober) put(ctx context.Context, one *probe, q question) answer {
	reused := one.session != nil
	got := p.exchange(ctx, one, q)
	if got.err != nil {
		if one.hangUp(); reused { // Sentinel closes every client's connection when it changes a server's role.
			return p.put(ctx, one, q)
		}
	}
	// The address may be a Service that has since been pointed at another pod.
	if q.topic == aboutItself && !got.IsCluster && !got.IsPrimary && p.isGiven(q.address) {
		one.hangUp()
	}
	got.err = p.explain(q.address, q.topic == aboutGroup, got.err)
	return got
}

func (p *prober) exchange(ctx context.Context, one *probe, q question) (got answer) {
	got.Address = q.address
	if one.session == nil && q.topic == aboutGroup {
		one.session, got.err = p.open(ctx, valkey.Target{Address: q.address, Password: p.SentinelPassword}, probeLimit)
	} else if one.session == nil {
		one.session, got.err = p.server(ctx, q.address, probeLimit)
	}
	switch {
	case got.err != nil:
	case q.topic == aboutGroup:
		got.primary, got.err = one.session.PrimaryOf(p.SentinelGroup)
	case q.topic == aboutSlots:
		got.owners, got.err = one.session.SlotOwners(hostOf(q.address))
	default:
		if got.Node, got.err = one.session.Node(); got.err == nil && got.IsCluster && got.IsPrimary && !got.Busy {
			got.view, got.err = one.session.ClusterView()
		}
	}
	return got
}
