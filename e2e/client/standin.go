package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// standIns answer the operator for the agents of more pods than a machine can run. Each plays a healthy lone primary.
type standIns struct {
	start sync.Once

	mu  sync.Mutex
	all []*standIn
	// byServerName has those that have been called. They share an address, and differ only in their instance's key.
	byServerName map[string]*standIn
}

type standIn struct {
	wire.StandIn
	tls  *tls.Config
	feed pod.Feed
}

func (s *standIns) add(_ context.Context, member wire.StandIn) (_ nothing, err error) {
	added := &standIn{StandIn: member, tls: protocol.ServerTLS(func() protocol.Keys { return member.Bundle.Keys })}
	added.apply(&member.Bundle)
	s.start.Do(func() { err = s.serve() })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, added)
	return nothing{}, err
}

func (s *standIn) apply(bundle *protocol.Bundle) {
	s.feed.Publish(&protocol.Report{
		Member: s.Pod, Generation: bundle.Generation, State: protocol.Running, Version: protocol.ServerVersion(s.Version),
		Open: true, SwitchesPorts: true, Primary: true, Accepting: true, Copy: protocol.Copy{Term: 1, Stream: s.Pod, Live: true, WasPrimary: true},
	})
}

func (s *standIns) serve() error {
	s.byServerName = map[string]*standIn{}
	listener, err := tls.Listen("tcp", fmt.Sprintf(":%d", protocol.AgentPort), &tls.Config{GetConfigForClient: s.greet})
	if err != nil {
		return err
	}
	// A real agent has the same timeouts, which decide how many connections the operator holds.
	server := &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	return nil
}

func (s *standIns) greet(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, candidate := range s.all {
		if config, err := candidate.tls.GetConfigForClient(hello); err == nil {
			s.byServerName[hello.ServerName] = candidate
			return config, nil
		}
	}
	return nil, errors.New("no stand-in has the caller's key")
}

func (s *standIns) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	called := s.byServerName[r.TLS.ServerName]
	s.mu.Unlock()
	request, _ := io.ReadAll(r.Body)
	reply := json.NewEncoder(w) // Writing fails only if the caller has gone.
	switch r.URL.Path {
	case protocol.PathReport:
		report, _ := called.feed.Latest()
		_ = reply.Encode(report)
	case protocol.PathWatch:
		for r.Context().Err() == nil {
			report, next := called.feed.Latest()
			_ = reply.Encode(report)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-next:
			case <-r.Context().Done():
			}
		}
	case protocol.PathBundle:
		var bundle protocol.Bundle
		if json.Unmarshal(request, &bundle) == nil {
			called.apply(&bundle)
		}
		fallthrough
	default:
		_ = reply.Encode(nothing{})
	}
}
