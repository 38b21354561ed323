// Package forward passes the connections that still come to a former primary on to its successor.
package forward

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Loopback is where the pod's own server listens meanwhile, if it is open.
const Loopback = "127.0.0.1"

const (
	acceptRetry, bindRetry = 10 * time.Millisecond, 50 * time.Millisecond
	// connectionCost is about the memory that one takes, with its buffers, goroutines and sockets.
	connectionCost = 32 << 10
)

// Route says what to forward, and where to.
type Route struct {
	Ports protocol.Ports
	// Primary is the successor's address. While it is empty, clients wait.
	Primary string
	// Pod and Host are the names under which a caller means this very member.
	Pod, Host string
	// Memory is what the connections may take together, or 0 for any amount.
	Memory int64
}

// mostConnections leaves half of the process's descriptors to the rest of the agent.
func (r Route) mostConnections() int64 {
	const serversDefault = 10_000
	most := int64(serversDefault)
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		most = int64(min(files.Cur/4, serversDefault))
	}
	if r.Memory == 0 {
		return most
	}
	return min(most, r.Memory/connectionCost)
}

// Forwarder holds the pod's client ports for as long as it has a route. Its methods are for one goroutine.
type Forwarder struct {
	ips []string
	log *zap.Logger

	ports protocol.Ports
	// release frees the ports.
	release     func()
	connections atomic.Int64
	running     sync.WaitGroup

	mu  sync.Mutex
	leg *leg
}

// leg is the time in which connections go to one primary. They all end with it.
type leg struct {
	ctx context.Context
	end context.CancelFunc
	// named lacks the primary. primary may be read once found is closed.
	named   Route
	found   chan struct{}
	primary string
	// most is how many connections there may be, and full tells of the first that is one too many.
	most int64
	full sync.Once
}

// New returns a forwarder for the pod's addresses.
func New(ips []string, log *zap.Logger) *Forwarder {
	return &Forwarder{ips: ips, log: log, release: func() {}, leg: newLeg(Route{})}
}

func newLeg(named Route) *leg {
	ctx, end := context.WithCancel(context.Background())
	return &leg{ctx: ctx, end: end, named: named, found: make(chan struct{}), most: named.mostConnections()}
}

// Set changes the route. When it returns, the ports that the route lacks are free.
func (f *Forwarder) Set(route Route) {
	named := route
	named.Primary = ""
	f.mu.Lock()
	if f.leg.named != named || f.leg.primary != "" && f.leg.primary != route.Primary {
		f.leg.end()
		f.leg = newLeg(named)
	}
	if f.leg.primary != route.Primary {
		f.leg.primary = route.Primary
		close(f.leg.found)
	}
	f.mu.Unlock()
	if route.Ports != f.ports {
		f.listen(route.Ports)
	}
}

// Close ends forwarding, and waits for the last replies.
func (f *Forwarder) Close() {
	f.Set(Route{})
	f.running.Wait()
}

func (f *Forwarder) listen(ports protocol.Ports) {
	f.release()
	ctx, cancel := context.WithCancel(context.Background())
	var holding sync.WaitGroup
	f.ports, f.release = ports, func() {
		cancel()
		holding.Wait()
	}
	for _, ip := range f.ips {
		for _, port := range ports.List() {
			address := &net.TCPAddr{IP: net.ParseIP(ip), Port: port}
			// The first try is made here, since the server's clients are dropped as soon as Set returns.
			listener, err := net.ListenTCP("tcp", address)
			if err != nil {
				f.log.Warn("clients are not forwarded until the port is free", zap.Error(err))
			}
			holding.Go(func() { f.hold(ctx, address, listener) })
		}
	}
}

// hold serves an address until ctx ends. listener is nil if the address has yet to be bound.
func (f *Forwarder) hold(ctx context.Context, address *net.TCPAddr, listener *net.TCPListener) {
	for listener == nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(bindRetry):
			listener, _ = net.ListenTCP("tcp", address)
		}
	}
	f.running.Go(func() { Accept(listener, func(client *net.TCPConn) { f.admit(client, address.Port) }) })
	<-ctx.Done()
	_ = listener.Close()
}

// Accept hands over each connection until the listener is closed.
func Accept(listener *net.TCPListener, take func(*net.TCPConn)) {
	for {
		client, err := listener.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptRetry) // The process may have no descriptor left.
		default:
			take(client)
		}
	}
}

func (f *Forwarder) admit(client *net.TCPConn, port int) {
	f.mu.Lock()
	current := f.leg
	f.mu.Unlock()
	switch {
	case current.named == Route{}:
		_ = client.Close()
	case f.connections.Load() >= current.most:
		current.full.Do(func() {
			f.log.Warn("turning further clients away: there is no room to forward them", zap.Int64("forwarded", current.most))
		})
		_ = client.Close()
	default:
		f.connections.Add(1)
		f.running.Go(func() {
			current.serve(client, port)
			f.connections.Add(-1)
		})
	}
}
