package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// guarantee is what a ledger holds the instance to.
type guarantee int

const (
	// keepsReplicated is for crashes: a write that a replica confirmed survives.
	keepsReplicated guarantee = iota
	// keepsAcknowledged is for planned changes: every acknowledged write survives.
	keepsAcknowledged
	// neverFails adds that no request fails.
	neverFails
)

// ledger is a writer in a client pod.
type ledger struct {
	client    *client
	spec      wire.Ledger
	guarantee guarantee
}

// newLedger describes a writer. It does not retry, so that it counts every error and its stalls are the server's.
func (c *client) newLedger(target wire.Target, held guarantee) *ledger {
	target.Retry = false
	spec := wire.Ledger{ID: "ledger-" + rand.String(6), Target: target, Timeout: 500 * time.Millisecond, Wait: held == keepsReplicated}
	if held == neverFails {
		spec.Timeout = 10 * time.Second
	}
	return &ledger{client: c, spec: spec, guarantee: held}
}

// startLedger starts a writer on the client Service, and waits until it is under way.
func (in *instance) startLedger(t testing.TB, held guarantee) *ledger {
	t.Helper()
	in.awaitWhole(t)
	return in.ns.client(t).newLedger(in.service(t, in.defaultLogin(t)), held).start(t).awaitWrites(t)
}

// underLedger holds the instance to a guarantee from before the action until it is whole again.
func (in *instance) underLedger(t testing.TB, held guarantee, action func()) wire.Progress {
	t.Helper()
	writer := in.startLedger(t, held)
	action()
	in.awaitWhole(t)
	return writer.verify(t)
}

func (l *ledger) start(t testing.TB) *ledger {
	t.Helper()
	require(t, l.client.order(wire.PathLedgerStart, l.spec))
	return l
}

func (l *ledger) progress(t testing.TB) wire.Progress {
	t.Helper()
	return must(call[wire.Progress](l.client, wire.PathLedgerRead, l.spec.ID))(t)
}

func (l *ledger) stop(t testing.TB) wire.Progress {
	t.Helper()
	return must(call[wire.Progress](l.client, wire.PathLedgerStop, l.spec.ID))(t)
}

// awaitWrites waits for enough further writes to have reached every shard.
func (l *ledger) awaitWrites(t testing.TB) *ledger {
	t.Helper()
	const writes = 20
	goal := l.progress(t).Acknowledged + writes
	eventually(t, "writes to "+l.spec.Target.Address+" to be acknowledged", func() error {
		if now := l.progress(t); now.Acknowledged < goal {
			return fmt.Errorf("%d of %d, with the last error %q", now.Acknowledged, goal, now.LastError)
		}
		return nil
	})
	return l
}

// verify shows that writes succeed now, stops the ledger, and checks its guarantee.
func (l *ledger) verify(t testing.TB) wire.Progress {
	t.Helper()
	progress := l.awaitWrites(t).stop(t)
	var losses wire.Losses
	eventually(t, "the ledger to be readable", func() (err error) {
		losses, err = call[wire.Losses](l.client, wire.PathLedgerAudit, wire.Audit{ID: l.spec.ID, Target: l.spec.Target})
		return err
	})
	t.Logf("%s: %d writes, %d lost, %d errors, longest stall %s", l.spec.ID,
		progress.Acknowledged, len(losses.Acknowledged), progress.Errors, progress.LongestStall.Round(time.Millisecond))

	lost := losses.Acknowledged
	if l.guarantee == keepsReplicated {
		if progress.Replicated == 0 {
			t.Fatal("no replica confirmed any write, so the ledger proves nothing")
		}
		lost = losses.Replicated
	}
	if len(lost) > 0 {
		t.Fatalf("%d writes were lost, between numbers %d and %d", len(lost), lost[0], lost[len(lost)-1])
	}
	if l.guarantee == neverFails && progress.Errors > 0 {
		t.Fatalf("%d requests failed, the last with: %s", progress.Errors, progress.LastError)
	}
	return progress
}

// rivals write straight to the primary and to the replica of the first shard, to show when each one acknowledges.
type rivals struct {
	incumbent, successor *ledger
}

// startRivals has the primary's writer run in the client beside it.
func (in *instance) startRivals(t testing.TB, beside *client) rivals {
	t.Helper()
	primary, who := in.primary(t, 0), in.defaultLogin(t)
	tag := in.keyTag(t, primary)
	pinned := func(c *client, pod string) *ledger {
		l := c.newLedger(must(in.direct(who, pod, serverPort))(t), keepsAcknowledged)
		l.spec.ID = tag + l.spec.ID
		return l.start(t)
	}
	return rivals{incumbent: pinned(beside, primary).awaitWrites(t), successor: pinned(in.ns.client(t), in.replica(t, 0))}
}

// overlap stops the writers, and returns for how long the old primary went on acknowledging after its successor had
// begun. That is negative if there was a gap, and zero if no successor began. All nodes share the host's clock.
func (r rivals) overlap(t testing.TB) time.Duration {
	t.Helper()
	incumbent, successor := r.incumbent.stop(t), r.successor.stop(t)
	if successor.Acknowledged == 0 {
		return 0
	}
	return incumbent.LastAck.Sub(successor.FirstAck)
}

func (r rivals) tookTurns(t testing.TB) error {
	t.Helper()
	if overlap := r.overlap(t); overlap > 0 {
		return errors.New("two primaries acknowledged writes for " + overlap.String())
	}
	return nil
}
