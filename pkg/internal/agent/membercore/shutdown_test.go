package membercore

import (
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

func TestPrimarySavesOnShutdownUnlessItsAOFIsCurrent(t *testing.T) {
	type aof struct{ enabled, whole bool }
	current, rewriting, off := aof{true, true}, aof{true, false}, aof{}
	for name, c := range map[string]struct {
		history []aof
		saves   bool
	}{
		"always on":                   {nil, false},
		"in a routine rewrite":        {[]aof{rewriting}, false},
		"switched off":                {[]aof{off}, true},
		"on again, not yet rewritten": {[]aof{off, rewriting}, true},
		"on again and rewritten":      {[]aof{off, rewriting, current}, false},
	} {
		t.Run(name, func(t *testing.T) {
			bundle := quickPair(protocol.ByOperator)
			bundle.Persistent, bundle.Members = true, bundle.Members[:1]
			d := newDriver(t, bundle, primarysFiles)
			d.info = valkey.Info{Upstream: Nowhere}
			for _, state := range append([]aof{current}, c.history...) {
				d.info.AOFEnabled, d.info.AOFWhole = state.enabled, state.whole
				d.wait(time.Second)
			}
			d.info.Saving, d.calls = true, nil // Otherwise the agent would ask for a snapshot of its own.
			d.step(effect.Terminate{})
			if c.saves {
				d.wantCalls("set map[shutdown-on-sigterm:save force]", "stop")
			} else {
				d.wantCalls("stop")
			}
		})
	}
}

func TestSnapshotThatWasOnlyLoadedIsNotSavedAgain(t *testing.T) {
	for changes, mode := range map[int64]string{0: "nosave", 1: "save"} {
		bundle := quickPair(protocol.ByOperator)
		bundle.Persistent = true
		d := newDriver(t, bundle, volume.State{Record: volume.Record{Term: 5}, Copy: protocol.Copy{Term: 5, SavedOffset: 100}})
		d.info.Changes = changes
		d.wait(time.Second)
		d.step(effect.Terminate{})
		d.wantCalls("set map[shutdown-on-sigterm:"+mode+" force]", "stop")
	}
}

func TestStoppingPrimaryWaitsForAReplicaThatASwitchOfTLSHasCutOff(t *testing.T) {
	for _, switching := range []bool{false, true} {
		d := drivePrimary(t)
		bundle := quickPair(protocol.ByOperator)
		bundle.Generation++
		bundle.Switching = switching
		d.step(effect.BundleChanged{Bundle: bundle})
		d.peers["b"] = &protocol.Report{State: protocol.Running, Copy: protocol.Copy{Term: 5, Live: true}}
		d.wait(followLimit)
		d.step(effect.Terminate{})
		if d.wait(2 * time.Second); slices.Contains(d.calls, "stop") == switching {
			t.Errorf("with a switch under way: %v, the calls are %q", switching, d.calls)
		}
	}
}
