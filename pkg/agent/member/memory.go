package member

import (
	"context"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/membercore"
	"valkeeper.dev/valkeeper/pkg/internal/agent/memguard"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// memoryGuard carries out what memguard decides. It has a goroutine of its own, since it reads the cgroup a hundred times a
// second while the server has a child.
type memoryGuard struct {
	agent     *agent
	cgroup    pod.Cgroup
	guard     memguard.Guard
	holdAsked pod.Signal
}

func newMemoryGuard(a *agent) *memoryGuard {
	return &memoryGuard{agent: a, cgroup: pod.OwnCgroup(), holdAsked: pod.NewSignal()}
}

// run lasts as long as the agent's process.
func (g *memoryGuard) run() {
	for timer := time.NewTimer(memguard.RestingTick); ; {
		// The server logs each fork, unless its log level is high.
		var logged pod.Signal
		if process := g.agent.server.process.Load(); process != nil && !g.guard.WatchesChild() {
			logged = process.Logged
		}
		select {
		case <-g.holdAsked:
			g.guard.HoldAsked(time.Now())
		case <-logged:
		case <-timer.C:
		}
		timer.Reset(g.step())
	}
}

// step returns when to take the next.
func (g *memoryGuard) step() time.Duration {
	latest, process := g.agent.latest.Load(), g.agent.server.process.Load()
	if latest == nil || process == nil {
		return memguard.RestingTick
	}
	facts := memguard.Facts{
		Bundle: g.agent.Bundles.Current(), Report: latest.report, Info: latest.info, AnsweredAt: latest.answeredAt, Limit: g.cgroup.Limit(),
	}
	if facts.Limit != 0 {
		facts.Used = g.cgroup.Used()
	}
	if g.guard.NeedsChild(facts) {
		facts.Child = process.Child()
	}
	actions := g.guard.Step(facts, time.Now())

	if actions.Sacrifice {
		facts.Child.Sacrifice()
	}
	if actions.EndChild {
		facts.Child.End()
		g.agent.Send(membercore.MemoryRelieved{Relief: protocol.EndedChild})
	}
	if actions.Hold != "" {
		g.hold(actions.Hold)
	}
	if primary, listed := facts.Bundle.Member(actions.AskToHold); listed {
		go g.askToHold(primary, facts.Bundle.Keys)
	}
	if actions.Poll {
		g.agent.Send(effect.Changed{})
	}
	return actions.Next
}

func (g *memoryGuard) hold(why protocol.Relief) {
	// If the server is slow, the command still reaches it, and memory must be watched meanwhile.
	ctx, cancel := context.WithTimeout(context.Background(), 2*memguard.ForkTick)
	defer cancel()
	if g.agent.server.conn.PauseWrites(ctx, membercore.HoldLength) != nil {
		return
	}
	g.agent.Send(membercore.WritesHeld{})
	if isNew := g.guard.Held(time.Now()); isNew {
		g.agent.Send(membercore.MemoryRelieved{Relief: why})
	}
}

func (g *memoryGuard) askToHold(primary protocol.Member, keys protocol.Keys) {
	ctx, cancel := context.WithTimeout(context.Background(), membercore.HoldLength)
	defer cancel()
	_ = g.agent.Peers.Link(primary, keys).Order(ctx, protocol.Order{HoldWrites: true}) // The next order follows in a moment.
}
