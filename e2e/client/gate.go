package main

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"sync"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// gate relays connections for as long as the pod runs.
type gate struct {
	upstream string

	mu      sync.Mutex
	ordered *sync.Cond
	order   wire.GateOrder
	report  wire.GateReport
}

func (g *gate) serve(listener net.Listener) {
	for {
		near, err := listener.Accept()
		if err != nil {
			log.Printf("gate to %s: %v", g.upstream, err)
			return
		}
		go g.relay(near)
	}
}

func (g *gate) relay(near net.Conn) {
	if g.upstream == "" {
		defer near.Close()
		_, _ = io.Copy(io.Discard, near) // It ends when the caller gives up.
		return
	}
	far, err := net.DialTimeout("tcp", g.upstream, commandTimeout)
	if err != nil {
		log.Printf("gate to %s: %v", g.upstream, err)
		near.Close()
		return
	}
	go g.forward(near, far)
	g.forward(far, near)
}

// forward ends both directions when one ends, which is all that HTTP needs.
func (g *gate) forward(to, from net.Conn) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, readErr := from.Read(buffer)
		if n > 0 {
			if !g.admit(n) {
				return
			}
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
		if readErr != nil {
			return
		}
	}
}

// admit waits while the gate holds traffic, and tells whether the bytes may pass.
func (g *gate) admit(bytes int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.order.Mode == wire.GateHolding && g.order.Allowance <= 0 {
		g.report.Held = true
		g.ordered.Wait()
	}
	if g.order.Mode == wire.GateBroken {
		g.report.Dropped++
		return false
	}
	g.order.Allowance -= bytes
	return true
}

// gates serves the calls on gates.
type gates struct {
	byID registry[*gate]
}

func (s *gates) start(_ context.Context, spec wire.Gate) (port int, err error) {
	var config *tls.Config
	if len(spec.Certificate) > 0 {
		pair, err := tls.X509KeyPair(spec.Certificate, spec.Key)
		if err != nil {
			return 0, err
		}
		config = &tls.Config{Certificates: []tls.Certificate{pair}}
	}
	listener, err := net.Listen("tcp", ":0")
	if err != nil {
		return 0, err
	}
	port = listener.Addr().(*net.TCPAddr).Port
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	g := &gate{upstream: spec.Upstream, order: wire.GateOrder{Mode: wire.GateOpen}}
	g.ordered = sync.NewCond(&g.mu)
	s.byID.put(spec.ID, g)
	go g.serve(listener)
	return port, nil
}

func (s *gates) set(_ context.Context, order wire.GateOrder) (nothing, error) {
	g, err := s.byID.get(order.ID)
	if err != nil {
		return nothing{}, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.order, g.report = order, wire.GateReport{}
	g.ordered.Broadcast()
	return nothing{}, nil
}

func (s *gates) read(_ context.Context, id string) (wire.GateReport, error) {
	g, err := s.byID.get(id)
	if err != nil {
		return wire.GateReport{}, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.report, nil
}
