package membercore

import (
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func is[Effect any](e effect.Effect) bool {
	_, ok := e.(Effect)
	return ok
}

func TestServerIsFencedTheMomentItsLeaseEnds(t *testing.T) {
	for name, hangs := range map[string]func(effect.Effect) bool{
		"with no job running":       func(effect.Effect) bool { return false },
		"while a heartbeat hangs":   is[SendHeartbeats],
		"while a job awaits a poll": is[Poll],
	} {
		t.Run(name, func(t *testing.T) {
			d := drivePrimary(t)
			granted := d.core.primary.lease.from
			d.ack.Granted, d.hangs = false, hangs
			d.wait(granted.Add(2549 * time.Millisecond).Sub(d.now))
			d.wantCalls()
			d.wait(time.Millisecond)
			d.wantCalls("fenced true")
		})
	}
}

func TestPrimaryTakesWritesWhileItsReplicaGrantsLeases(t *testing.T) {
	d := drivePrimary(t)
	d.wait(time.Minute)
	d.wantCalls()
	d.ack.Granted = false
	d.wait(3 * time.Second)
	d.wantCalls("fenced true")
	d.ack.Granted = true
	d.wait(time.Second)
	d.wantCalls("fenced false")
}

func TestReplicaOpensOnceItHasSyncedAndStaysFenced(t *testing.T) {
	d := newDriver(t, quickPair(protocol.ByOperator), volume.State{})
	if d.wait(time.Minute); d.gates.Open {
		t.Error("the port of an empty server is open")
	}
	if d.syncFromB(); !d.gates.Open || !d.gates.Fenced {
		t.Errorf("the gates of a replica are %+v", d.gates)
	}
}
