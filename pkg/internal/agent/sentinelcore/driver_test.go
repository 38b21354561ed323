package sentinelcore

import (
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const failureTimeout = 3 * time.Second

// driver runs the core of Sentinel s0 on a virtual clock, and completes each effect at once.
type driver struct {
	core *Core
	now  time.Time

	// What the core finds. A peer without a report does not answer, and refusal is the result of SetDownAfter.
	views   []protocol.GroupView
	peers   map[string]*protocol.Report
	refusal error

	// What the core has done.
	downAfter time.Duration
	corrected []valkey.GroupMemory
	report    *protocol.Report
}

func members(names ...string) (list []protocol.Member) {
	for _, name := range names {
		list = append(list, protocol.Member{Name: name, Endpoint: protocol.Endpoint{Host: name}})
	}
	return list
}

// newDriver returns a Sentinel that watches the group db of a and b, and names a as its primary.
func newDriver(t *testing.T) *driver {
	keys := protocol.Keys{"key"}
	bundle := &protocol.Bundle{
		Generation: 1, Keys: keys, Sentinels: members("s0", "s1", "s2"),
		Groups: []protocol.Group{{Name: "db", Keys: keys, Members: members("a", "b"), Quorum: 2, FailureTimeout: failureTimeout}},
	}
	d := &driver{
		core: New(Identity{Pod: pod.Pod{Name: "s0"}}, bundle), now: time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC),
		views: []protocol.GroupView{{Name: "db", Primary: "a", Epoch: 1, Healthy: true}}, peers: map[string]*protocol.Report{},
	}
	if d.step(effect.Tick{}); !Ready(d.report, bundle) {
		t.Fatalf("it is not ready: %+v", d.report)
	}
	return d
}

// wait lets time pass, with a Tick at each deadline that the core has asked for.
func (d *driver) wait(duration time.Duration) {
	end := d.now.Add(duration)
	for next := d.core.Deadline(); !next.IsZero() && !next.After(end); next = d.core.Deadline() {
		d.now = next
		d.step(effect.Tick{})
	}
	d.now = end
}

func (d *driver) step(event effect.Event) {
	for events := []effect.Event{event}; len(events) > 0; events = events[1:] {
		for _, e := range d.core.Step(events[0], d.now) {
			if result := d.perform(e); result != nil {
				events = append(events, result)
			}
		}
	}
}

func (d *driver) perform(e effect.Effect) effect.Event {
	switch e := e.(type) {
	case effect.Publish:
		d.report = e.Report
	case Poll:
		return effect.Complete(e.Then, Polled{Views: slices.Clone(d.views)})
	case SetDownAfter:
		if d.refusal == nil {
			d.downAfter = e.Silence
		}
		return effect.Complete(e.Then, d.refusal)
	case Restart:
		d.downAfter = failureTimeout
		if told, ok := e.Corrections["db"]; ok {
			d.corrected = append(d.corrected, told)
			d.views = []protocol.GroupView{{Name: "db", Primary: told.Primary.Host, Epoch: told.ConfigEpoch, Healthy: true}}
		}
		return effect.Complete(e.Then, nil)
	case effect.QueryPeers:
		var peers election.Shard
		for _, peer := range e.Peers {
			peers = append(peers, election.Member{Name: peer.Name, Report: d.peers[peer.Name]})
		}
		return effect.Complete(e.Then, peers)
	}
	return nil
}
