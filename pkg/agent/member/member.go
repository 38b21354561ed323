// Package member is the agent of a data member: PID 1 of its container. It carries out what membercore decides.
package member

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/forward"
	"valkeeper.dev/valkeeper/pkg/internal/agent/loop"
	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// agent connects the core to the pod.
type agent struct {
	*loop.Loop
	core      *membercore.Core
	server    *server
	config    *configurator
	volume    *volume.Volume
	guard     *memoryGuard
	forwarder *forward.Forwarder
	// latest is for the goroutines that run beside the loop.
	latest atomic.Pointer[status]
}

// status is what the core last published.
type status struct {
	report     *protocol.Report
	info       valkey.Info
	answeredAt time.Time
}

// Run is the life of the container. It returns nil after ctx has ended and the server has shut down, and an error if the
// server died, so that the kubelet counts a restart.
func Run(ctx context.Context, p pod.Pod) error {
	version, err := p.ServerVersion(ctx)
	if err != nil {
		return err
	}
	bundles, err := pod.LoadBundles(p)
	if err != nil {
		return err
	}
	bundle := bundles.Current()
	_ = os.Remove(pipePath(p)) // One that a killed agent has left would pass for a snapshot.
	// The volume is read before the first report: a peer that saw no copy here might take the role on an older one.
	data, err := volume.Open(volume.Dir(p.DataDir), bundle.Persistent)
	if err != nil {
		return err
	}
	if err := data.JoinRestore(bundle.Restore); err != nil {
		return err
	}
	identity := membercore.Identity{Name: p.Name, Version: version, IPs: p.IPs, ImageModules: imageModules(), Demoted: wasDemoted(p)}
	srv := newServer(p, rand.Text())
	if err := os.MkdirAll(filepath.Dir(srv.socket), 0o770); err != nil {
		return err
	}
	a := &agent{
		Loop: loop.New(bundles, p.Log), core: membercore.New(identity, bundle, data.State(), time.Now()),
		server: srv, config: &configurator{server: srv, identity: identity}, volume: data,
		forwarder: forward.New(p.IPs, p.Log),
	}
	a.guard = newMemoryGuard(a)
	if err := pod.Serve(ctx, a.api(), a, bundles, &a.Feed); err != nil {
		return err
	}
	go a.guard.run()
	defer a.forwarder.Close()
	return a.Run(ctx, a.core, bundle, a.perform)
}

func imageModules() (modules [][]string) {
	for _, path := range protocol.ImageModulePaths {
		if _, err := os.Stat(path); err == nil {
			modules = append(modules, []string{path})
		}
	}
	return modules
}

func (a *agent) api() pod.API {
	api := pod.NewAPI(a, a.Bundles, &a.Feed)
	loop.Handle[protocol.Heartbeat, protocol.HeartbeatAck](a.Loop, api, protocol.PathHeartbeat)
	loop.Handle[protocol.LeaseGrant, struct{}](a.Loop, api, protocol.PathVouch)
	loop.Handle[protocol.PauseRequest, protocol.Paused](a.Loop, api, protocol.PathYield)
	pod.Handle(api, protocol.PathNudge, func(context.Context, struct{}) (struct{}, error) {
		a.Send(effect.Changed{})
		return struct{}{}, nil
	})
	pod.Handle(api, protocol.PathCheck, a.config.check)
	pod.HandleStream(api, protocol.PathLoad, protocol.HeaderLoad, a.receive)
	return api
}

// Ready implements pod.Service.
func (a *agent) Ready(report *protocol.Report) bool { return membercore.Ready(report) }

const (
	// routeLimit bounds the wait for a route, since some networks never let a pod reach itself through a Service.
	routeLimit = 2 * time.Second
	routePoll  = 40 * time.Millisecond
	dialLimit  = 500 * time.Millisecond
)

// Order implements pod.Service. The orders that take no decision do not go through the core.
func (a *agent) Order(ctx context.Context, order protocol.Order) error {
	switch {
	case order.AwaitRoute != nil:
		ctx, cancel := context.WithTimeout(ctx, routeLimit)
		defer cancel()
		for dial(ctx, *order.AwaitRoute, routeLimit/10) != nil && ctx.Err() == nil {
			time.Sleep(routePoll)
		}
		return nil
	case order.Dial != nil:
		return dial(ctx, *order.Dial, dialLimit)
	case order.HoldWrites:
		a.guard.holdAsked.Raise()
		return nil
	}
	return a.Loop.Order(ctx, order)
}

func dial(ctx context.Context, to protocol.Endpoint, limit time.Duration) error {
	conn, err := (&net.Dialer{Timeout: limit}).DialContext(ctx, "tcp", to.String())
	if err != nil {
		return protocol.Refuse("%v", err)
	}
	return conn.Close()
}
