package sentinelcore

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

func TestSentinelIsToldOfAPrimaryThatItCannotLearnOf(t *testing.T) {
	told := func(primary string, epoch int64) []valkey.GroupMemory {
		return []valkey.GroupMemory{{Primary: protocol.Endpoint{Host: primary}, ConfigEpoch: epoch}}
	}
	peerNamesA := func(d *driver) {
		d.peers["s1"] = &protocol.Report{Groups: []protocol.GroupView{{Name: "db", Primary: "a", Epoch: 7}}}
	}
	// In each case b is the primary, and the Sentinel begins by taking a for a primary that is down.
	for name, c := range map[string]struct {
		change func(*driver)
		want   []valkey.GroupMemory
	}{
		"b takes writes":              {func(*driver) {}, told("b", 2)},
		"a peer has a later epoch":    {peerNamesA, told("b", 8)},
		"b is fenced, and a may lead": {func(d *driver) { d.peers["b"].Accepting = false }, nil},
		"it is failing over":          {func(d *driver) { d.views[0].FailingOver = true }, nil},
		"it learns of b in a moment":  {func(d *driver) { d.wait(time.Second); d.views[0].Primary = "b" }, nil},
		"it remembers nothing":        {func(d *driver) { d.views = nil }, told("b", 0)},
		"the same, but a peer does":   {func(d *driver) { d.views = nil; peerNamesA(d) }, told("a", 7)},
		"no one knows of a primary":   {func(d *driver) { d.views, d.peers = nil, nil }, nil},
	} {
		d := newDriver(t)
		d.views[0].Healthy = false
		d.peers["b"] = &protocol.Report{State: protocol.Running, Primary: true, Accepting: true, Copy: protocol.Copy{Term: 5, Live: true}}
		c.change(d)
		if d.wait(5 * time.Second); !slices.Equal(d.corrected, c.want) {
			t.Errorf("%s: it is told %+v, want %+v", name, d.corrected, c.want)
		}
	}
}

func TestRestartKeepsVotesAndFollowsAPrimaryToItsNewAddress(t *testing.T) {
	at := func(host string) protocol.Endpoint { return protocol.Endpoint{Host: host} }
	restart := Restart{
		Previous:    []protocol.Group{{Members: members("a")}},
		Bundle:      &protocol.Bundle{Groups: []protocol.Group{{Members: []protocol.Member{{Name: "a", Endpoint: at("new")}}}}},
		Corrections: map[string]valkey.GroupMemory{"corrected": {Primary: at("y"), ConfigEpoch: 9}},
	}
	got := restart.CarryOver(valkey.SentinelMemory{CurrentEpoch: 4, Groups: map[string]valkey.GroupMemory{
		"moved": {Primary: at("a"), ConfigEpoch: 1, LeaderEpoch: 2}, "corrected": {Primary: at("x"), ConfigEpoch: 3, LeaderEpoch: 4},
	}})
	want := valkey.SentinelMemory{CurrentEpoch: 9, Groups: map[string]valkey.GroupMemory{
		"moved": {Primary: at("new"), ConfigEpoch: 1, LeaderEpoch: 2}, "corrected": {Primary: at("y"), ConfigEpoch: 9, LeaderEpoch: 4},
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("it remembers %+v, want %+v", got, want)
	}
}
