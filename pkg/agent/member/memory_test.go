package member

import (
	"slices"
	"strings"
	"testing"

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

func TestBuffersFollowTheLimitUnlessTheUserSetsThem(t *testing.T) {
	for given, want := range map[string]string{
		"":                 "replica 200 0 0",
		"pubsub 1mb 0 0":   "replica 200 0 0 pubsub 1mb 0 0",
		"slave 1gb 1gb 60": "slave 1gb 1gb 60",
	} {
		bundle := &protocol.Bundle{Settings: protocol.Settings{Options: map[string]string{bufferLimits: given}}}
		options := tunableOptions(bundle, protocol.Member{MaxMemory: 1000})
		if options[bufferLimits] != want || options["maxmemory"] != "1000" {
			t.Errorf("%q gives %q", given, options)
		}
	}
}

func TestReplicaKeepsItsCopyThroughASyncWhereItCan(t *testing.T) {
	for name, c := range map[string]struct {
		data, disk int64
		want       string
	}{
		"no limit on the disk": {700 * mib, 0, "on-empty"},
		"a generous limit":     {700 * mib, 5000 * mib, "on-empty"},
		"room in memory":       {300 * mib, 100 * mib, "swapdb"},
		"room nowhere":         {700 * mib, 100 * mib, "flush"},
	} {
		s := state{info: valkey.Info{DataMemory: c.data}}
		if got := s.chooseSnapshotLoad(protocol.Member{MaxMemory: 756 * mib, DiskLimit: c.disk}, "9.1.0"); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: it chooses %s", name, got)
		}
	}
}

func TestFullSyncSpoilsWhatItReplaces(t *testing.T) {
	s := state{booted: true, admitted: true, copy: protocol.Copy{Term: 5, Live: true}}
	loading := valkey.Info{Loading: true}
	if s.noticeReload(loading, underSentinel); !s.copy.Unsaved {
		t.Error("the files count as saved")
	}
	s.info = loading
	if s.noticeReload(valkey.Info{}, underSentinel); s.copy.Term != 0 || s.admitted {
		t.Errorf("emptied by a sync that broke off, it holds %+v", s.copy)
	}
}

func TestReplicaIsInSyncOnlyOnceItHasTheWritesFromBefore(t *testing.T) {
	other := protocol.Member{Name: "b", Endpoint: protocol.Endpoint{Host: "b"}}
	s := leasedAgo(0)
	for _, c := range []struct {
		own, theirs int64
		inSync      bool
	}{{0, 0, false}, {600, 0, false}, {600, 100, false}, {700, 600, true}} {
		next := valkey.Info{Primary: true, Offset: c.own, Changes: c.own, Replicas: []valkey.Replica{{Endpoint: other.Endpoint, Online: true, Offset: c.theirs}}}
		s.noticeWrites(next)
		s.info = next
		if s.judgeReplicas([]protocol.Member{other}, underSentinel); slices.Contains(s.copy.InSync, "b") != c.inSync {
			t.Errorf("at %d of %d, the copy is %+v", c.theirs, c.own, s.copy)
		}
	}
}
