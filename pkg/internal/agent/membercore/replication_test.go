package membercore

import (
	"strings"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

func TestFullSyncsThatComeToNothingAreAProblem(t *testing.T) {
	m := liveReplica(pairUnder(protocol.BySentinel))
	for range futileSyncs + 1 {
		if m.report().SyncProblem != "" {
			t.Fatalf("it is a problem after %d", m.replica.upstream.fullSyncs)
		}
		m.recordPoll(Polled{Info: valkey.Info{LinkUp: true, Keys: 1}})
		m.recordPoll(Polled{Info: valkey.Info{Syncing: true, Keys: 1}})
	}
	if m.report().SyncProblem == "" {
		t.Fatal("it is never a problem")
	}
	m.out.Begin(noon.Add(2 * syncPatience))
	if m.recordPoll(Polled{Info: valkey.Info{LinkUp: true}}); m.replica.upstream.syncProblem(false) != "" {
		t.Error("it stays a problem once the link holds")
	}
}

func TestSkippedCommandSpoilsTheCopy(t *testing.T) {
	m := liveReplica(pairUnder(protocol.BySentinel))
	m.server.info = valkey.Info{LinkUp: true, Skips: 3}
	if m.recordPoll(Polled{Info: m.server.info}); m.copy.Skipped {
		t.Fatal("errors from before count")
	}
	if m.recordPoll(Polled{Info: valkey.Info{LinkUp: true, Skips: 4}}); !m.copy.Skipped || m.wantsResync() {
		t.Fatalf("the copy is %+v", m.copy)
	}
	if m.out.Begin(noon.Add(2 * skipsOver)); !m.wantsResync() {
		t.Error("it never syncs afresh")
	}
}

func TestFullSyncLeavesTheVolumeStaleThoughNoPollSawItLoad(t *testing.T) {
	for name, c := range map[string]struct {
		before valkey.Info
		stale  bool
	}{
		"the last poll saw the transfer":         {valkey.Info{Syncing: true}, true},
		"it saw only that the link was down":     {valkey.Info{AOFWhole: true}, true},
		"the link was up all along":              {valkey.Info{LinkUp: true, AOFWhole: true}, false},
		"the rewrite began before the link came": {valkey.Info{Rewrites: 1}, false},
		"the sync replaced an earlier rewrite":   {valkey.Info{}, true},
	} {
		m := liveReplica(pairUnder(protocol.ByOperator))
		m.server.info = c.before
		if m.recordPoll(Polled{Info: valkey.Info{LinkUp: true, AOFEnabled: true, Rewrites: 1}}); m.copy.Unsaved != c.stale {
			t.Errorf("when %s, the volume counts as stale during a rewrite: %v", name, m.copy.Unsaved)
		}
	}
}

func TestFullSyncSpoilsWhatItReplaces(t *testing.T) {
	m := liveReplica(pairUnder(protocol.BySentinel))
	m.replica.mayServe = true
	if m.recordPoll(Polled{Info: valkey.Info{Loading: true}}); !m.copy.Unsaved {
		t.Error("the files count as saved")
	}
	if m.recordPoll(Polled{}); m.copy.Term != 0 || m.replica.mayServe {
		t.Errorf("emptied by a sync that broke off, it holds %+v", m.copy)
	}
}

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
		bundle := pairUnder(protocol.ByCluster)
		bundle.Persistent = c.persistent
		m := liveReplica(bundle)
		self := election.Member{Name: "a", Report: m.report()}
		m.observeShard(election.View{Self: "a", Shard: election.Shard{{Name: "b", Report: &c.other}, self}})
		m.observeShard(election.View{Self: "a", Shard: election.Shard{{Name: "b"}, self}})
		if got := m.wantedGates().Options(bundle)["cluster-replica-no-failover"]; got != yesNo(c.barred) {
			t.Errorf("%s: cluster-replica-no-failover is %s", name, got)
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
		m := liveReplica(pairUnder(protocol.ByOperator))
		m.server.info.DataMemory, m.self.MaxMemory, m.self.DiskLimit = c.data, 756*mib, c.disk
		if got := m.snapshotLoad(); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: it chooses %s", name, got)
		}
	}
}

func TestBuffersFollowTheLimitUnlessTheUserSetsThem(t *testing.T) {
	for given, want := range map[string]string{
		"":                 "replica 200 0 0",
		"pubsub 1mb 0 0":   "replica 200 0 0 pubsub 1mb 0 0",
		"slave 1gb 1gb 60": "slave 1gb 1gb 60",
	} {
		bundle := pairUnder(protocol.ByOperator)
		bundle.Settings.Options, bundle.Members[0].MaxMemory = map[string]string{bufferLimits: given}, 1000
		if options := (Identity{Name: "a"}).Setup(bundle).Tunable; options[bufferLimits] != want || options["maxmemory"] != "1000" {
			t.Errorf("%q gives %q", given, options)
		}
	}
}

func TestPrimarySaysWhereItsTermBeginsIfItsCopyHasAnOffset(t *testing.T) {
	for held, want := range map[*protocol.Copy]int64{{Live: true}: 100, {SavedOffset: 100}: 100, {SavedOffset: protocol.UnknownOffset}: 0, {}: 0} {
		m := liveReplica(pairUnder(protocol.ByOperator))
		m.copy, m.server.info.Offset = *held, 100
		if m.becomePrimary(6, protocol.Promotion{}, nil); m.primary.why.BaseOffset != want {
			t.Errorf("from %+v it begins at %d", held, m.primary.why.BaseOffset)
		}
	}
}

func TestPromotedReplicaWithALesserCopyIsStrandedInTime(t *testing.T) {
	for _, promoted := range []bool{false, true} {
		m := liveReplica(pairUnder(protocol.BySentinel))
		m.server.info.Primary = promoted
		better := &protocol.Report{State: protocol.Running, Copy: m.copy, Gauges: protocol.Gauges{Offset: 100}}
		m.observeShard(election.View{Self: "a", Shard: election.Shard{{Name: "b", Report: better}, {Name: "a", Report: m.report()}}})
		if m.out.Begin(noon.Add(time.Hour)); m.stranded() != promoted {
			t.Errorf("when it was promoted: %v, it is stranded: %v", promoted, !promoted)
		}
	}
}
