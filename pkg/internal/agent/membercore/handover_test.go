package membercore

import (
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// driveSuccessor returns a replica at offset 100 that has been told to take over. Its primary has paused at 120.
func driveSuccessor(t *testing.T) (*driver, *answer) {
	d := newDriver(t, quickPair(protocol.ByOperator), volume.State{})
	d.syncFromB()
	d.pausedAt = 120
	handedOver := d.order(protocol.Order{Succeed: &protocol.Switchover{Term: 6}})
	d.wait(time.Second)
	d.wantCalls("ask b to pause")
	return d, handedOver
}

func TestSuccessorLeadsOnlyOnceItHasTheLastWrite(t *testing.T) {
	d, handedOver := driveSuccessor(t)
	d.info.Offset = 120
	d.wait(handoverPoll)
	d.wantCalls("lead", "fenced false", "resume")
	if *handedOver != (answer{given: true}) || !d.report.Accepting || d.report.Copy.Term != 6 {
		t.Errorf("the answer is %+v, and the report %+v", handedOver, d.report)
	}
}

func TestSuccessorThatCannotCatchUpGivesUpWithinThePause(t *testing.T) {
	d, handedOver := driveSuccessor(t)
	grantsLease := func() bool { return d.core.ackHeartbeat(protocol.Heartbeat{From: "b", Term: 5}).Granted }
	if grantsLease() {
		t.Error("it grants a lease while it may yet take over")
	}
	d.wait(pauseLimit / 2)
	d.wantCalls()
	if handedOver.err == nil || !grantsLease() {
		t.Errorf("the answer is %+v, and it grants a lease: %v", handedOver, grantsLease())
	}
}

func (d *driver) requestPause(term int64) (paused protocol.Paused, err error) {
	d.step(PauseRequest{Body: protocol.PauseRequest{Term: term}, Respond: func(p protocol.Paused, e error) { paused, err = p, e }})
	return paused, err
}

func TestPauseThatLapsesNeedsANewLease(t *testing.T) {
	d := drivePrimary(t)
	// The lease from before the pause would outlast it.
	d.core.bundle.FailureTimeout = time.Minute
	d.wait(time.Second)

	d.info.Offset, d.ack.Granted = 120, false
	if paused, err := d.requestPause(6); err != nil || paused.Offset != 120 {
		t.Fatalf("it pauses at %+v, with %v", paused, err)
	}
	d.wait(pauseLimit)
	d.wantCalls("pause")
	d.wait(time.Second)
	d.wantCalls("fenced true", "resume")
	d.ack.Granted = true
	d.wait(2 * time.Second)
	d.wantCalls("fenced false")
}

func TestHandoverIsCalledOffOnlyBeforeThePause(t *testing.T) {
	d := drivePrimary(t)
	if revoked := d.order(protocol.Order{Revoke: 6}); revoked.err != nil {
		t.Fatal(revoked.err)
	}
	if _, err := d.requestPause(6); err == nil {
		t.Error("it pauses for a handover that was called off")
	}
	if _, err := d.requestPause(7); err != nil {
		t.Fatal(err)
	}
	if revoked := d.order(protocol.Order{Revoke: 7}); revoked.err == nil {
		t.Error("it calls off a handover whose successor may have taken over")
	}
}

func TestPrimaryPausesForOneSuccessorAtATime(t *testing.T) {
	d := drivePrimary(t)
	pausesFor := func(successor string) (pauses bool) {
		d.step(PauseRequest{Body: protocol.PauseRequest{Successor: successor}, Respond: func(_ protocol.Paused, err error) { pauses = err == nil }})
		return pauses
	}
	d.ack.Granted = false
	if !pausesFor("b") || pausesFor("c") || !pausesFor("b") {
		t.Fatal("it does not keep to its first successor")
	}
	if d.wait(2 * pauseLimit); pausesFor("c") {
		t.Error("it pauses for another before it knows what became of the first")
	}
	d.ack.Granted = true
	if d.wait(time.Second); !pausesFor("c") {
		t.Error("it refuses another though the first has granted it a lease")
	}
}

func TestPrimaryStaysOneUntilItsFenceIsUp(t *testing.T) {
	for _, isBusy := range []bool{false, true} {
		d := drivePrimary(t)
		if _, err := d.requestPause(6); err != nil {
			t.Fatal(err)
		}
		d.hangs = func(e effect.Effect) bool {
			_, setsGates := e.(SetGates)
			return setsGates && isBusy
		}
		d.ack.Granted = false
		d.peers["b"] = &protocol.Report{State: protocol.Running, Primary: true, Copy: protocol.Copy{Term: 6, Live: true}}
		if d.wait(time.Second); d.core.mayBePrimary() != isBusy || !d.core.wantsFence() {
			t.Errorf("with a busy server: %v, the watchdog takes it for a primary: %v", isBusy, !isBusy)
		}
	}
}
