package membercore

import (
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/forward"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func (d *driver) bTakesOver() {
	d.ack = protocol.HeartbeatAck{RivalTerm: 6}
	d.peers["b"] = &protocol.Report{
		Generation: 1, State: protocol.Running, Version: "9.1.0", Open: true, Primary: true, Accepting: true,
		Copy: protocol.Copy{Term: 6, Stream: "b's", Live: true, WasPrimary: true},
	}
	d.step(effect.Changed{})
}

func TestClientsOfAHandoverMeetNeitherAFenceNorAClosedPort(t *testing.T) {
	d := drivePrimary(t)
	if _, err := d.requestPause(6); err != nil {
		t.Fatal(err)
	}
	dropped := false
	d.observe = func(e effect.Effect) {
		switch e := e.(type) {
		case SetGates:
			if e.DropClients && d.route == (forward.Route{}) || e.Gates.Fenced && !dropped {
				t.Errorf("%+v is set with the route %+v, and clients dropped: %v", e.Gates, d.route, dropped)
			}
			dropped = dropped || e.DropClients
		case Forward:
			if d.gates.Open {
				t.Error("the agent takes a port that the server has")
			}
		}
	}
	d.bTakesOver()
	if d.wait(alertTick); !dropped || d.route.Primary != "10.0.0.2" || !d.gates.Fenced {
		t.Errorf("clients dropped: %v, the route is %+v, and the gates are %+v", dropped, d.route, d.gates)
	}
}

func TestForwardingLastsUntilTheRouteHasMoved(t *testing.T) {
	d := drivePrimary(t)
	d.bTakesOver()
	d.wait(2 * restingTick)
	d.info.LinkUp, d.info.Stream = true, "b's"
	for range 2 * unacknowledgedLimit / time.Second {
		if d.wait(time.Second); d.route.Primary == "" || !Ready(d.report) || d.gates.Open && !d.gates.Local {
			t.Fatalf("with no operator the route is %+v, the gates are %+v, and ready is %v", d.route, d.gates, Ready(d.report))
		}
	}
	if !d.gates.Open {
		t.Error("the Sentinels cannot reach the server")
	}
	d.order(protocol.Order{Dismiss: true})
	if d.wait(routeDelay - alertTick); d.route.Primary == "" {
		t.Error("it stops before kube-proxy can have moved the route")
	}
	if d.wait(2 * alertTick); d.route != (forward.Route{}) || !d.gates.Open || d.gates.Local {
		t.Errorf("afterwards the route is %+v, and the gates are %+v", d.route, d.gates)
	}
}

func TestFormerPrimaryIsNotReadyBeforeItHasSynced(t *testing.T) {
	d := drivePrimary(t)
	d.bTakesOver()
	if d.wait(2 * time.Second); d.route.Primary == "" || Ready(d.report) {
		t.Errorf("the route is %+v, and ready is %v, which would let a drain take the primary", d.route, Ready(d.report))
	}
}

func TestAgentOutlivesItsServerOnlyToForward(t *testing.T) {
	replica := &protocol.Report{State: protocol.Running, Copy: protocol.Copy{Term: 5, Live: true}}
	for name, c := range map[string]struct {
		peer     *protocol.Report
		promoted bool
		stays    time.Duration
	}{
		"no replica":       {stays: exitLinger},
		"none is promoted": {peer: replica, stays: successorWait},
		"one is promoted":  {peer: replica, promoted: true, stays: forwardingLinger},
	} {
		t.Run(name, func(t *testing.T) {
			d := drivePrimary(t)
			d.peers["b"] = c.peer
			d.step(ServerExited{})
			if c.promoted {
				d.bTakesOver()
			}
			if d.wait(c.stays - time.Millisecond); d.exited || (d.route.Primary != "") != c.promoted {
				t.Errorf("it has exited: %v, and the route is %+v", d.exited, d.route)
			}
			if d.wait(time.Millisecond); !d.exited {
				t.Error("it keeps the kubelet from starting another server")
			}
		})
	}
}
