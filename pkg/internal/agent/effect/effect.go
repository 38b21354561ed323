// Package effect is the vocabulary of both agents' cores.
//
// A core is a deterministic state machine. It takes an Event and the time, and returns the Effects that its driver is to
// carry out. It does no I/O, reads no clock and starts no goroutine. An effect that has a result names the core's next
// step in its Then field, and the driver hands the result back as the event Complete(Then, result).
//
// There are two drivers: package loop in a pod, and the simulator.
package effect

import (
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Core is an agent without its I/O.
type Core interface {
	// Step handles one event. The effects that it returns are valid until the next call.
	Step(event Event, now time.Time) []Effect
	// Deadline is when the core needs a Tick if nothing else happens, or zero.
	Deadline() time.Time
}

// Event is something that has happened. Its type embeds In.
type Event interface{ isEvent() }

// Effect is something to do. Its type embeds Out.
type Effect interface{ isEffect() }

// In marks a type as an Event.
type In struct{}

// Out marks a type as an Effect.
type Out struct{}

func (In) isEvent()   {}
func (Out) isEffect() {}

// The events of every core.
type (
	// Tick says that the core's deadline has come.
	Tick struct{ In }
	// BundleChanged delivers a newer bundle.
	BundleChanged struct {
		In
		Bundle *protocol.Bundle
	}
	// Changed says that the agent's own report or its shard has just changed, so that more changes are likely.
	Changed struct{ In }
	// Terminate is SIGTERM.
	Terminate struct{ In }
	// Completed resumes the core with the result of an effect.
	Completed func()
)

func (Completed) isEvent() {}

// Complete returns the event that delivers a result.
func Complete[Result any](then func(Result), result Result) Event {
	return Completed(func() { then(result) })
}

// Request is a call from the operator or a peer. The core answers it once, with Answer.
type Request[Body, Response any] struct {
	In
	Body    Body
	Respond func(Response, error)
}

// The requests that every core answers.
type (
	// ReportRequest asks for a report on the server as it is now.
	ReportRequest = Request[struct{}, *protocol.Report]
	// SyncRequest is answered once the core has tried to apply its current bundle.
	SyncRequest = Request[struct{}, struct{}]
	// OrderRequest is answered once the order is carried out or refused.
	OrderRequest = Request[protocol.Order, struct{}]
)

// Answer emits the response to a request.
func (r Request[Body, Response]) Answer(out *Outbox, response Response, err error) {
	out.Emit(Respond(func() { r.Respond(response, err) }))
}

// The effects of every core.
type (
	// Respond delivers the response to a request.
	Respond func()
	// Publish makes a report the one that watchers and the readiness probe see.
	Publish struct {
		Out
		Report *protocol.Report
	}
	// Log writes a log line.
	Log struct {
		Out
		Level   zapcore.Level
		Message string
		Fields  []zap.Field
	}
	// QueryPeers asks other agents for their reports, all at once. The result has one entry for each, in order.
	QueryPeers struct {
		Out
		Peers []protocol.Member
		Keys  protocol.Keys
		Then  func(election.Shard)
	}
	// SendOrder gives other agents an order, all at once. The result has one error for each, in order.
	SendOrder struct {
		Out
		Peers   []protocol.Member
		Keys    protocol.Keys
		Order   protocol.Order
		Timeout time.Duration
		Then    func([]error)
	}
	// Exit ends the agent, and with it the container. With an error, the kubelet counts a failure.
	Exit struct {
		Out
		Err error
	}
)

func (Respond) isEffect() {}

// GroupViews returns what each of the agents that answered knows of a group.
func GroupViews(agents election.Shard, group string) election.Sentinels {
	var views election.Sentinels
	for _, agent := range agents {
		if agent.Report == nil {
			continue
		}
		if view, ok := agent.Report.Group(group); ok {
			views = append(views, view)
		}
	}
	return views
}
