package member

import (
	"testing"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestReplicaThatSawALaterTermStandsForNoElection(t *testing.T) {
	for name, c := range map[string]struct {
		other              protocol.Report
		persistent, barred bool
	}{
		"a primary that resumed": {protocol.Report{State: protocol.Running, Primary: true, Copy: protocol.Copy{Term: 6, Live: true}}, true, true},
		"and has stopped again":  {protocol.Report{State: protocol.Exited, Copy: protocol.Copy{Term: 6}}, true, true},
		"with no volume":         {protocol.Report{State: protocol.Running, Primary: true, Copy: protocol.Copy{Term: 6, Live: true}}, false, false},
		"a primary that crashed": {protocol.Report{State: protocol.Exited, Copy: protocol.Copy{Term: 5}}, true, false},
	} {
		bundle := &protocol.Bundle{Authority: protocol.ByCluster, Persistent: c.persistent}
		s := state{copy: protocol.Copy{Term: 5, Live: true}}
		self := election.Member{Name: "b", Report: &protocol.Report{State: protocol.Running, Copy: s.copy}}
		s.noticeMissedWrites(election.View{Self: "b", Shard: election.Shard{{Name: "a", Report: &c.other}, self}}, bundle)
		s.noticeMissedWrites(election.View{Self: "b", Shard: election.Shard{{Name: "a"}, self}}, bundle)
		if got := gateOptions(s, bundle)["cluster-replica-no-failover"]; got != yesNo(c.barred) {
			t.Errorf("%s: cluster-replica-no-failover is %s", name, got)
		}
	}
}
