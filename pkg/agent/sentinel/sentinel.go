// Package sentinel is the agent of a Sentinel: PID 1 of its container. It carries out what sentinelcore decides.
package sentinel

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/loop"
	"valkeeper.dev/valkeeper/pkg/internal/agent/sentinelcore"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	startLimit   = 10 * time.Second
	startPoll    = 5 * time.Millisecond
	commandLimit = 2 * time.Second
)

type agent struct {
	sentinelcore.Identity
	*loop.Loop
	server *valkey.Conn
	// process is the one whose end would be a failure.
	process atomic.Pointer[pod.Process]
	// plain is the port of the relay, or nil. Only a restart uses it.
	plain *net.TCPListener
}

// Run is the life of the container. It returns an error if the Sentinel died, so that the kubelet counts a restart.
func Run(ctx context.Context, p pod.Pod) error {
	version, err := p.ServerVersion(ctx)
	if err != nil {
		return err
	}
	bundles, err := pod.LoadBundles(p)
	if err != nil {
		return err
	}
	a := &agent{Identity: sentinelcore.Identity{Pod: p, Version: version, Password: rand.Text()}, Loop: loop.New(bundles, p.Log)}
	a.server = valkey.Connect(valkey.Target{Network: "unix", Address: a.Socket(), Username: protocol.AgentAccount, Password: a.Password})
	if err := pod.Serve(ctx, pod.NewAPI(a, bundles, &a.Feed), a, bundles, &a.Feed); err != nil {
		return err
	}
	bundle := bundles.Current()
	return a.Run(ctx, sentinelcore.New(a.Identity, bundle), bundle, a.perform)
}

// Ready implements pod.Service.
func (a *agent) Ready(report *protocol.Report) bool {
	return sentinelcore.Ready(report, a.Bundles.Current())
}

func (a *agent) perform(e effect.Effect) {
	switch e := e.(type) {
	case sentinelcore.Poll:
		loop.Go(a.Loop, 0, e.Then, func(ctx context.Context) sentinelcore.Polled { return a.poll(ctx, e.Groups) })
	case sentinelcore.ForceFailover:
		loop.Go(a.Loop, commandLimit, e.Then, func(ctx context.Context) error { return a.server.ForceFailover(ctx, e.Group) })
	case sentinelcore.Proclaim:
		loop.Go(a.Loop, commandLimit, e.Then, func(ctx context.Context) error { return a.server.Proclaim(ctx, e.Group, e.Primary, e.Epoch) })
	case sentinelcore.SetDownAfter:
		loop.Go(a.Loop, commandLimit, e.Then, func(ctx context.Context) error { return a.server.SetDownAfter(ctx, e.Group, e.Silence) })
	case sentinelcore.Restart:
		loop.Go(a.Loop, startLimit, e.Then, func(ctx context.Context) error { return a.restart(ctx, e) })
	case sentinelcore.SetAccounts:
		loop.Go(a.Loop, commandLimit, e.Then, func(ctx context.Context) error { return a.setAccounts(ctx, e) })
	case sentinelcore.LoadCertificate:
		loop.Go(a.Loop, time.Second, e.Then, func(ctx context.Context) bool {
			return a.WriteTLS(e.TLS) == nil && pod.ConfirmCertificate(ctx, e.TLS, e.TLS.Ports().OfSentinels().TLS) == nil
		})
	case sentinelcore.Stop:
		loop.Go(a.Loop, 0, e.Then, func(context.Context) struct{} {
			if process := a.process.Swap(nil); process != nil {
				process.Stop()
			}
			return struct{}{}
		})
	}
}

func (a *agent) poll(ctx context.Context, groups []protocol.Group) (polled sentinelcore.Polled) {
	for _, group := range groups {
		view, watched, err := a.server.Watched(ctx, group)
		if err != nil {
			return sentinelcore.Polled{Err: err}
		}
		if watched {
			polled.Views = append(polled.Views, view)
		}
	}
	return polled
}

func (a *agent) setAccounts(ctx context.Context, changes sentinelcore.SetAccounts) error {
	if len(changes.Delete) > 0 {
		if err := a.server.DeleteAccounts(ctx, changes.Delete); err != nil {
			return err
		}
	}
	return errors.Join(a.server.SetAccounts(ctx, changes.Set)...)
}

func (a *agent) restart(ctx context.Context, restart sentinelcore.Restart) error {
	if old := a.process.Swap(nil); old != nil {
		old.Kill() // It writes each vote and choice to its file before it acts on it.
	}
	if err := a.syncRelay(restart.Bundle); err != nil {
		return err
	}
	path := filepath.Join(a.RunDir, "sentinel.conf")
	conf, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	memory := restart.CarryOver(valkey.ParseSentinelMemory(string(conf)))
	if err := errors.Join(a.WriteTLS(restart.Bundle.TLS), pod.WriteFile(path, a.Conf(restart.Bundle, &memory))); err != nil {
		return err
	}
	process, err := a.Start(os.Stdout, path, "--sentinel")
	if err != nil {
		return err
	}
	for a.server.Quicken(ctx) != nil {
		select {
		case <-ctx.Done():
			return errors.New("the Sentinel does not answer")
		case <-process.Done:
			return fmt.Errorf("the Sentinel cannot start: %s", valkey.Complaint(process.Output()))
		case <-time.After(startPoll):
		}
	}
	a.process.Store(process)
	go func() {
		<-process.Done
		if a.process.Load() == process {
			a.Send(sentinelcore.SentinelExited{Outcome: process.Outcome()})
		}
	}()
	return nil
}
