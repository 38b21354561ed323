package membercore

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/forward"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// driver runs the core of member a on a virtual clock, and completes each effect at once. pkg/internal/sim has the realistic one.
type driver struct {
	t    *testing.T
	core *Core
	now  time.Time

	// What the core finds. A peer without a report does not answer.
	info    valkey.Info
	cluster *protocol.ClusterView
	volume  volume.State
	peers   map[string]*protocol.Report
	ack     protocol.HeartbeatAck
	// pausedAt is the offset at which the primary pauses for this member.
	pausedAt int64
	// hangs chooses the effects that never complete.
	hangs func(effect.Effect) bool

	// What the core has done. calls are its commands, signals and requests to pause, and each change of the fence.
	gates  Gates
	route  forward.Route
	exited bool
	report *protocol.Report
	calls  []string
	// observe sees each effect before it is performed.
	observe func(effect.Effect)
}

func newDriver(t *testing.T, bundle *protocol.Bundle, found volume.State) *driver {
	return &driver{
		t: t, core: New(Identity{Name: "a", Version: "9.1.0"}, bundle, found, noon), now: noon, volume: found,
		info: valkey.Info{Upstream: Nowhere, Stream: "own"}, peers: map[string]*protocol.Report{}, gates: StartGates(bundle),
		hangs: func(effect.Effect) bool { return false }, observe: func(effect.Effect) {},
	}
}

// quickPair is pairUnder with the default failure timeout.
func quickPair(authority protocol.Authority) *protocol.Bundle {
	bundle := pairUnder(authority)
	bundle.FailureTimeout = 3 * time.Second
	return bundle
}

// drivePrimary returns a primary under the operator, whose replica b grants it leases.
func drivePrimary(t *testing.T) *driver {
	d := newDriver(t, quickPair(protocol.ByOperator), volume.State{})
	d.ack.Granted = true
	d.wait(time.Second)
	promoted := d.order(protocol.Order{Appoint: &protocol.Promote{Term: 5}})
	if d.wait(time.Second); promoted.err != nil || !d.report.Accepting {
		t.Fatalf("the promotion ends with %v, and the report is %+v", promoted.err, d.report)
	}
	d.calls = nil
	return d
}

// syncFromB makes b the primary of term 5, and the server its replica at offset 100.
func (d *driver) syncFromB() {
	d.peers["b"] = &protocol.Report{
		Generation: 1, State: protocol.Running, Version: "9.1.0", Open: true, Primary: true, Accepting: true,
		Copy: protocol.Copy{Term: 5, Stream: "b's", Live: true, WasPrimary: true, InSync: []string{"a"}}, Gauges: protocol.Gauges{Offset: 100},
		Cluster: &protocol.ClusterView{Self: protocol.ClusterNode{ID: "b"}},
	}
	d.info = valkey.Info{Upstream: protocol.Endpoint{Host: "b"}, LinkUp: true, Stream: "b's", Offset: 100}
	if d.wait(time.Second); !d.report.Linked {
		d.t.Fatalf("it has not synced: %+v", d.report)
	}
}

// wait lets time pass, with a Tick at each deadline that the core has asked for.
func (d *driver) wait(duration time.Duration) {
	end := d.now.Add(duration)
	if d.report == nil {
		d.step(effect.Tick{})
	}
	for next := d.core.Deadline(); !next.IsZero() && !next.After(end); next = d.core.Deadline() {
		d.now = next
		d.step(effect.Tick{})
	}
	d.now = end
}

type answer struct {
	given bool
	err   error
}

func (d *driver) order(order protocol.Order) *answer {
	a := &answer{}
	d.step(effect.OrderRequest{Body: order, Respond: func(_ struct{}, err error) { *a = answer{true, err} }})
	return a
}

// run starts a task within a step, so that its effects are performed.
func (d *driver) run(task effect.Task) {
	d.step(effect.Complete(func(error) { task(func(error) {}) }, nil))
}

func (d *driver) step(event effect.Event) {
	for events := []effect.Event{event}; len(events) > 0; events = events[1:] {
		for _, e := range d.core.Step(events[0], d.now) {
			if d.hangs(e) {
				continue
			}
			d.observe(e)
			if result := d.perform(e); result != nil {
				events = append(events, result)
			}
		}
	}
}

func (d *driver) perform(e effect.Effect) effect.Event {
	switch e := e.(type) {
	case effect.Respond:
		e()
	case effect.Publish:
		d.report = e.Report
	case Send:
		d.call("%s", [...]string{Stop: "stop", Kill: "kill", Suspend: "suspend", Resume: "thaw"}[e.Signal])
	case Forward:
		d.route = e.Route
	case effect.Exit:
		d.exited = true
	case Start:
		return effect.Complete(e.Then, nil)
	case Poll:
		return effect.Complete(e.Then, d.polled())
	case Run:
		return effect.Complete(e.Then, e.Command(fakeServer{driver: d}, d.t.Context()))
	case SetGates:
		if e.Gates.Fenced != d.gates.Fenced {
			d.call("fenced %v", e.Gates.Fenced)
		}
		d.gates = e.Gates
		return effect.Complete(e.Then, nil)
	case Configure:
		return effect.Complete(e.Then, Configured{Generation: e.Bundle.Generation})
	case DropHungClients:
		return effect.Complete(e.Then, nil)
	case ChangeVolume:
		return effect.Complete(e.Then, VolumeChanged{State: d.volume})
	case effect.QueryPeers:
		var peers election.Shard
		for _, peer := range e.Peers {
			peers = append(peers, election.Member{Name: peer.Name, Report: d.peers[peer.Name]})
		}
		return effect.Complete(e.Then, peers)
	case SendHeartbeats:
		return effect.Complete(e.Then, slices.Repeat([]protocol.HeartbeatAck{d.ack}, len(e.Peers)))
	case RequestPause:
		d.call("ask %s to pause", e.Primary.Name)
		return effect.Complete(e.Then, PauseResult{Paused: protocol.Paused{Offset: d.pausedAt}})
	case NotifyPeers:
		return effect.Complete(e.Then, make([]error, len(e.Peers)))
	case effect.SendOrder:
		return effect.Complete(e.Then, make([]error, len(e.Peers)))
	}
	return nil
}

func (d *driver) polled() Polled {
	if d.cluster == nil {
		return Polled{Info: d.info}
	}
	cluster := *d.cluster
	cluster.Peers = slices.Clone(cluster.Peers)
	return Polled{Info: d.info, Cluster: &cluster}
}

func (d *driver) call(format string, args ...any) {
	d.calls = append(d.calls, fmt.Sprintf(format, args...))
}

// wantCalls requires exactly the given calls since it was last called.
func (d *driver) wantCalls(want ...string) {
	d.t.Helper()
	if !slices.Equal(d.calls, want) {
		d.t.Fatalf("after %s the calls are %q, want %q", d.now.Sub(noon), d.calls, want)
	}
	d.calls = nil
}

// fakeServer panics at a command that no test expects.
type fakeServer struct {
	Server
	*driver
}

func (s fakeServer) ran(command string) error {
	s.call("%s", command)
	return nil
}

func (s fakeServer) Lead(context.Context) error {
	s.info.Primary, s.info.LinkUp, s.info.Upstream = true, false, protocol.Endpoint{}
	return s.ran("lead")
}

func (s fakeServer) Follow(_ context.Context, primary protocol.Endpoint) error {
	s.info.Primary, s.info.Upstream = false, primary
	return s.ran("follow " + primary.Host)
}

func (s fakeServer) Failover(_ context.Context, mode valkey.FailoverMode) error {
	if mode == valkey.Alone {
		return s.ran("take over")
	}
	return s.ran("fail over")
}

func (s fakeServer) PauseWrites(context.Context, time.Duration) error { return s.ran("pause") }
func (s fakeServer) DropBookmark(context.Context) error               { return s.ran("drop bookmark") }
func (s fakeServer) ResumeWrites(context.Context) error               { return s.ran("resume") }
func (s fakeServer) MeetAt(_ context.Context, at protocol.Endpoint) error {
	return s.ran("meet " + at.Host)
}
func (s fakeServer) Save(context.Context) error { return s.ran("save") }

func (s fakeServer) SetOptions(_ context.Context, options map[string]string) error {
	return s.ran(fmt.Sprint("set ", options))
}
