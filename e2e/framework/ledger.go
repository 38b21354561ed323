package framework

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// Guarantee says which writes a ledger requires to survive.
type Guarantee int

// The guarantees, from weakest to strongest.
const (
	// KeepsReplicated is for crashes: a write that a replica confirmed survives.
	KeepsReplicated Guarantee = iota
	// KeepsAcknowledged is for planned changes: every acknowledged write survives.
	KeepsAcknowledged
	// OnlyReconnects adds that no request fails for a client that repeats it once on a closed connection.
	OnlyReconnects
	// NeverFails adds that no request fails.
	NeverFails
)

// Ledger is a writer in a client pod.
type Ledger struct {
	Client    *Client
	Spec      wire.Ledger
	guarantee Guarantee
}

// NewLedger describes a writer. It does not retry, so that it counts every error and its stalls are the server's.
func (c *Client) NewLedger(target wire.Target, held Guarantee) *Ledger {
	target.Retry = false
	spec := wire.Ledger{ID: "ledger-" + rand.String(6), Target: target, Timeout: 500 * time.Millisecond, Wait: held == KeepsReplicated}
	if held >= OnlyReconnects {
		spec.Timeout, spec.Reconnects = 10*time.Second, held == OnlyReconnects
	}
	return &Ledger{Client: c, Spec: spec, guarantee: held}
}

// StartLedger starts a writer on the client Service, and waits until it is under way.
func (in *Instance) StartLedger(t testing.TB, held Guarantee) *Ledger {
	t.Helper()
	in.AwaitWhole(t)
	return in.NS.Client(t).NewLedger(in.Service(t, in.DefaultLogin(t)), held).Start(t).AwaitWrites(t)
}

// UnderLedger writes from before the action until the instance is whole again, and then checks the guarantee.
func (in *Instance) UnderLedger(t testing.TB, held Guarantee, action func()) wire.Progress {
	t.Helper()
	writer := in.StartLedger(t, held)
	action()
	in.AwaitWhole(t)
	return writer.Verify(t)
}

// Start starts the writer, and does not wait for a write.
func (l *Ledger) Start(t testing.TB) *Ledger {
	t.Helper()
	Require(t, l.Client.Order(wire.PathLedgerStart, l.Spec))
	return l
}

// Progress returns the writer's counts so far.
func (l *Ledger) Progress(t testing.TB) wire.Progress {
	t.Helper()
	return Must(Call[wire.Progress](l.Client, wire.PathLedgerRead, l.Spec.ID))(t)
}

// Stop ends the writer, and checks nothing.
func (l *Ledger) Stop(t testing.TB) wire.Progress {
	t.Helper()
	return Must(Call[wire.Progress](l.Client, wire.PathLedgerStop, l.Spec.ID))(t)
}

// AwaitWrites waits for enough further writes to have reached every shard.
func (l *Ledger) AwaitWrites(t testing.TB) *Ledger {
	t.Helper()
	const writes = 20
	goal := l.Progress(t).Acknowledged + writes
	Eventually(t, "writes to "+l.Spec.Target.Address+" to be acknowledged", func() error {
		if now := l.Progress(t); now.Acknowledged < goal {
			return fmt.Errorf("%d of %d, with the last error %q", now.Acknowledged, goal, now.LastError)
		}
		return nil
	})
	return l
}

// Verify shows that writes succeed now, stops the ledger, and checks its guarantee.
func (l *Ledger) Verify(t testing.TB) wire.Progress {
	t.Helper()
	return l.AwaitWrites(t).VerifyAt(t, l.Spec.Target)
}

// VerifyAt stops the ledger, and checks its guarantee through a target that may not be the one it wrote to.
func (l *Ledger) VerifyAt(t testing.TB, target wire.Target) wire.Progress {
	t.Helper()
	progress := l.Stop(t)
	var losses wire.Losses
	Eventually(t, "the ledger to be readable", func() (err error) {
		losses, err = Call[wire.Losses](l.Client, wire.PathLedgerAudit, wire.Audit{ID: l.Spec.ID, Target: target})
		return err
	})
	t.Logf("%s: %d writes, %d lost, %d errors, longest stall %s", l.Spec.ID,
		progress.Acknowledged, len(losses.Acknowledged), progress.Errors, progress.LongestStall.Round(time.Millisecond))

	lost := losses.Acknowledged
	if l.guarantee == KeepsReplicated {
		if progress.Replicated == 0 {
			t.Fatal("no replica confirmed any write, so the ledger proves nothing")
		}
		lost = losses.Replicated
	}
	if len(lost) > 0 {
		t.Fatalf("%d writes were lost, between numbers %d and %d", len(lost), lost[0], lost[len(lost)-1])
	}
	if l.guarantee >= OnlyReconnects && progress.Errors > 0 {
		t.Fatalf("%d requests failed, the last with: %s", progress.Errors, progress.LastError)
	}
	return progress
}

// Rivals write straight to the primary and to the replica of the first shard, to show when each one acknowledges.
type Rivals struct {
	Incumbent, Successor *Ledger
}

// StartRivals starts both writers. The primary's writer runs in the client beside.
func (in *Instance) StartRivals(t testing.TB, beside *Client) Rivals {
	t.Helper()
	primary, who := in.Primary(t, 0), in.DefaultLogin(t)
	tag := in.KeyTag(t, primary)
	pinned := func(c *Client, pod string) *Ledger {
		l := c.NewLedger(Must(in.Direct(who, pod, ServerPort))(t), KeepsAcknowledged)
		l.Spec.ID = tag + l.Spec.ID
		return l.Start(t)
	}
	return Rivals{Incumbent: pinned(beside, primary).AwaitWrites(t), Successor: pinned(in.NS.Client(t), in.Replica(t, 0))}
}

// Overlap stops the writers, and returns for how long the old primary went on acknowledging after its successor had
// begun. That is negative if there was a gap, and zero if no successor began. All nodes share the host's clock.
func (r Rivals) Overlap(t testing.TB) time.Duration {
	t.Helper()
	incumbent, successor := r.Incumbent.Stop(t), r.Successor.Stop(t)
	if successor.Acknowledged == 0 {
		return 0
	}
	return incumbent.LastAck.Sub(successor.FirstAck)
}

// TookTurns stops the writers, and passes if the two primaries never acknowledged writes at the same time.
func (r Rivals) TookTurns(t testing.TB) error {
	t.Helper()
	if overlap := r.Overlap(t); overlap > 0 {
		return errors.New("two primaries acknowledged writes for " + overlap.String())
	}
	return nil
}
