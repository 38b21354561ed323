package sentinelcore

import (
	"errors"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func (d *driver) register(primary string, term int64, busy bool) {
	register := &protocol.Register{Group: "db", Writer: protocol.Writer{Primary: primary, Term: term}, Busy: busy}
	d.step(effect.OrderRequest{Body: protocol.Order{Register: register}})
}

func TestSentinelWaitsForOneFailureTimeoutAfterEachWordOfABusyPrimary(t *testing.T) {
	d := newDriver(t)
	for range 5 {
		d.register("a", 5, true)
		if d.wait(failureTimeout - time.Millisecond); d.downAfter != longDownAfter {
			t.Fatalf("while the agent speaks, the Sentinel waits %s", d.downAfter)
		}
	}
	if d.wait(time.Millisecond); d.downAfter != failureTimeout {
		t.Errorf("once the agent is silent, the Sentinel waits %s", d.downAfter)
	}
}

func TestSentinelWaitsOnlyForTheLatestPrimaryThatItNames(t *testing.T) {
	for name, c := range map[string]struct {
		primary string
		term    int64
		busy    bool
	}{
		"a stale term":               {"a", 4, true},
		"another member":             {"b", 6, true},
		"a primary that is not busy": {"a", 5, false},
	} {
		d := newDriver(t)
		d.register("a", 5, false)
		if d.register(c.primary, c.term, c.busy); d.downAfter != failureTimeout {
			t.Errorf("it waits %s for %s", d.downAfter, name)
		}
	}
}

// A lease rests on the last pong, so it must not be younger than what the Sentinel goes by.
func TestAgentsWordCountsAsAPongOnlyOnceTheSentinelWaits(t *testing.T) {
	d := newDriver(t)
	d.views[0].LastPong, d.refusal = time.Minute, errors.New("it failed")
	d.register("a", 5, true)
	if d.wait(time.Second); d.report.Groups[0].LastPong != time.Minute {
		t.Errorf("before the Sentinel waits, the last pong was %s ago", d.report.Groups[0].LastPong)
	}
	d.refusal = nil
	if d.wait(time.Second); d.report.Groups[0].LastPong != 2*time.Second {
		t.Errorf("once it waits, the last pong was %s ago", d.report.Groups[0].LastPong)
	}
}

func TestRestartedSentinelIsToldAgainToWait(t *testing.T) {
	d := newDriver(t)
	d.register("a", 5, true)
	next := *d.core.bundle
	next.Generation, next.Sentinels = 2, members("s0", "s1", "s2", "s3", "s4")
	if d.step(effect.BundleChanged{Bundle: &next}); d.downAfter != failureTimeout {
		t.Fatal("it has not restarted")
	}
	if d.register("a", 5, true); d.downAfter != longDownAfter {
		t.Errorf("it waits %s", d.downAfter)
	}
}
