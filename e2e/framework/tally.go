package framework

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// Tally is a writer that increments counters and appends to lists, and goes on through faults. Unlike a Ledger's, its
// writes show when they are applied twice.
type Tally struct {
	client *Client
	id     string
}

// StartTally starts a writer, and waits until it is under way.
func (c *Client) StartTally(t testing.TB, target wire.Target) *Tally {
	t.Helper()
	tally := &Tally{client: c, id: "tally-" + rand.String(6)}
	Require(t, c.Order(wire.PathTallyStart, wire.Tally{ID: tally.id, Target: target, Timeout: time.Second}))
	tally.AwaitWrites(t)
	return tally
}

// StartTally starts a writer on the client Service.
func (in *Instance) StartTally(t testing.TB) *Tally {
	t.Helper()
	in.AwaitWhole(t)
	return in.NS.Client(t).StartTally(t, in.Service(t, in.DefaultLogin(t)))
}

// Progress returns the writer's counts so far.
func (y *Tally) Progress(t testing.TB) wire.Progress {
	t.Helper()
	return Must(Call[wire.Progress](y.client, wire.PathTallyRead, y.id))(t)
}

// AwaitWrites waits for enough further writes to have reached every key.
func (y *Tally) AwaitWrites(t testing.TB) {
	t.Helper()
	const writes = 64
	goal := y.Progress(t).Acknowledged + writes
	Eventually(t, "writes of "+y.id+" to be acknowledged", func() error {
		if now := y.Progress(t); now.Acknowledged < goal {
			return fmt.Errorf("%d of %d, with the last error %q", now.Acknowledged, goal, now.LastError)
		}
		return nil
	})
}

// Stop ends the writing. It may be called again.
func (y *Tally) Stop(t testing.TB) wire.Progress {
	t.Helper()
	return Must(Call[wire.Progress](y.client, wire.PathTallyStop, y.id))(t)
}

// Audit stops the writer, and compares what it was told with the data at the target. A failover of the servers that it
// wrote to can lose writes by itself.
func (y *Tally) Audit(t testing.TB, target wire.Target) wire.Discrepancies {
	t.Helper()
	progress := y.Stop(t)
	found := Must(Call[wire.Discrepancies](y.client, wire.PathTallyAudit, wire.Audit{ID: y.id, Target: target}))(t)
	t.Logf("%s: %d writes, %d errors, %+v", y.id, progress.Acknowledged, progress.Errors, found)
	return found
}

// ExpectIn stops the writer, and fails the test unless the instance has each acknowledged write exactly once.
func (y *Tally) ExpectIn(t testing.TB, in *Instance) {
	t.Helper()
	in.AwaitWhole(t)
	y.ExpectAt(t, in.Service(t, in.DefaultLogin(t)))
}

// ExpectAt is ExpectIn for any way in.
func (y *Tally) ExpectAt(t testing.TB, target wire.Target) {
	t.Helper()
	Require(t, Equal("the audit of "+target.Address, y.Audit(t, target), wire.Discrepancies{}))
}
