package member

import (
	"context"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/loop"
	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// housekeepingLimit bounds the commands for which the core names no timeout.
const housekeepingLimit = 10 * time.Second

// perform carries out the effects that only a member has.
func (a *agent) perform(e effect.Effect) {
	l, conn := a.Loop, a.server.conn
	switch e := e.(type) {
	case effect.Publish:
		info, answeredAt := a.core.LastPoll()
		if last := a.latest.Swap(&status{e.Report, info, answeredAt}); e.Report.Demoted != (last != nil && last.report.Demoted) {
			noteDemotion(a.server.Pod, e.Report.Demoted)
		}

	case membercore.Poll:
		loop.Go(l, 0, e.Then, func(ctx context.Context) membercore.Polled { return a.server.poll(ctx, e) })
	case membercore.Run:
		loop.Go(l, e.Timeout, e.Then, func(ctx context.Context) error { return e.Command(conn, ctx) })
	case membercore.SetGates:
		loop.Go(l, e.Timeout, e.Then, func(ctx context.Context) error { return a.config.setGates(ctx, e) })
	case membercore.Configure:
		loop.Go(l, e.Timeout, e.Then, func(ctx context.Context) membercore.Configured { return a.config.configure(ctx, e.Bundle) })
	case membercore.KillScript:
		loop.Go(l, e.Timeout, e.Then, conn.KillScript)
	case membercore.DropHungClients:
		loop.Go(l, housekeepingLimit, e.Then, a.dropHungClients)
	case membercore.ReadSlowLog:
		loop.Go(l, housekeepingLimit, e.Then, func(ctx context.Context) string {
			command, _ := conn.SlowestCommand(ctx, e.Since, e.AtLeast) // The cause alone will do.
			return command
		})
	case membercore.Export:
		loop.Go(l, 0, e.Then, exporter{e, conn, a.latest.Load, a.server.Log}.run)

	case membercore.Start:
		loop.Go(l, 0, e.Then, func(context.Context) error { return a.start(e) })
	case membercore.Send:
		a.server.signal(e.Signal)
	case membercore.Forward:
		a.forwarder.Set(e.Route)
	case membercore.Inspect:
		loop.Go(l, 0, e.Then, func(context.Context) membercore.Symptoms { return a.server.symptoms() })
	case membercore.ChangeVolume:
		loop.Go(l, 0, e.Then, func(context.Context) membercore.VolumeChanged {
			err := e.Change(a.volume)
			return membercore.VolumeChanged{State: a.volume.State(), Err: err}
		})

	case membercore.SendHeartbeats:
		loop.CallEach(l, e.Peers, e.Keys, e.Timeout, e.Then, func(ctx context.Context, peer *protocol.Link) protocol.HeartbeatAck {
			ack, _ := peer.Heartbeat(ctx, e.Beat) // No answer is no grant.
			return ack
		})
	case membercore.RequestPause:
		loop.Go(l, max(e.Timeout, time.Millisecond), e.Then, func(ctx context.Context) membercore.PauseResult {
			paused, err := l.Peers.Link(e.Primary, e.Keys).PauseWrites(ctx, e.Request)
			return membercore.PauseResult{Paused: paused, Err: err}
		})
	case membercore.NotifyPeers:
		loop.CallEach(l, e.Peers, e.Keys, e.Timeout, e.Then, func(ctx context.Context, peer *protocol.Link) error { return peer.Notify(ctx) })
	}
}

func (a *agent) start(e membercore.Start) error {
	conf, err := a.config.reset(e.Bundle, e.AOF)
	if err != nil {
		return err
	}
	if err := a.server.fitNodesFile(e.Bundle, a.config.identity.Version); err != nil {
		return err
	}
	return a.server.start(conf, a.Send)
}

func (a *agent) dropHungClients(ctx context.Context) error {
	dropped, err := a.server.conn.DropHungClients(ctx)
	if dropped > 0 {
		a.server.Log.Warn("disconnected clients whose pipelines the server left unfinished after a pause", zap.Int("clients", dropped))
	}
	return err
}
