package memguard

import (
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const mib = 1 << 20

func TestReliefComesBeforeTheLimit(t *testing.T) {
	for name, c := range map[string]struct {
		pressure
		want protocol.Relief
	}{
		"room to spare":              {pressure{used: 300 * mib, growth: mib}, ""},
		"the same, but filling fast": {pressure{used: 400 * mib, growth: 20 * mib}, protocol.HeldForFork},
		"near the limit":             {pressure{used: 480 * mib}, protocol.HeldForFork},
		"held once":                  {pressure{used: 300 * mib, held: true}, protocol.HeldForFork},
		"at the limit, and still":    {pressure{used: 508 * mib, held: true}, protocol.HeldForFork},
		"at the limit, and rising":   {pressure{used: 505 * mib, growth: mib, held: true}, protocol.EndedChild},
	} {
		if c.limit = 512 * mib; c.relief() != c.want {
			t.Errorf("%s: the relief is %q", name, c.relief())
		}
	}
}

func TestWritesAreHeldForTheWholeOfAForkAfterOneWasEnded(t *testing.T) {
	var g Guard
	now := time.Unix(1000, 0)
	step := func(child pod.Child, used int64) Actions {
		now = now.Add(time.Second)
		return g.Step(Facts{
			Bundle: &protocol.Bundle{}, Report: &protocol.Report{Following: "a"}, Info: valkey.Info{Forked: true},
			Limit: 512 * mib, Used: used * mib, Child: child,
		}, now)
	}
	if a := step(7, 300); !a.Sacrifice || a.Hold != "" || a.Next != ForkTick {
		t.Fatalf("at a new child it does %+v", a)
	}
	if a := step(7, 508); !a.EndChild || a.AskToHold != "" {
		t.Fatalf("at the limit it does %+v", a)
	}
	if a := step(8, 300); a.Hold != protocol.HeldForFork || a.AskToHold != "a" {
		t.Fatalf("at the next child it does %+v", a)
	}
	if a := step(9, 300); a.Hold != "" {
		t.Errorf("after a child that finished it does %+v", a)
	}
}

func TestHoldForAReplicaEndsAtTheBusyTimeout(t *testing.T) {
	var g Guard
	facts := Facts{
		Bundle: &protocol.Bundle{Members: []protocol.Member{{Name: "a", MaxMemory: 1000}, {Name: "b"}}}, Report: &protocol.Report{Member: "a"}, Limit: 512 * mib,
		Info: valkey.Info{Primary: true, ReplicaBuffers: 150, Replicas: []valkey.Replica{{Endpoint: protocol.Endpoint{Port: 1}}}},
	}
	began := time.Unix(1000, 0)
	if a := g.Step(facts, began); a.Hold != protocol.HeldForReplica {
		t.Fatalf("it does %+v", a)
	}
	if a := g.Step(facts, began.Add(protocol.DefaultBusyTimeout)); a.Hold != "" {
		t.Errorf("for a replica that is stuck it does %+v", a)
	}
}
