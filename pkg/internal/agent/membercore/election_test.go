package membercore

import (
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/plan/election"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestReplicaThatIsLeftAloneLeadsOnlyIfTheBundleListsIt(t *testing.T) {
	for remaining, leads := range map[string]bool{"a": true, "b": false} {
		d := newDriver(t, quickPair(protocol.ByOperator), volume.State{})
		d.syncFromB()
		smaller := quickPair(protocol.ByOperator)
		smaller.Generation, smaller.Members = 2, []protocol.Member{{Name: remaining, Endpoint: protocol.Endpoint{Host: remaining}}}
		d.info.LinkUp = false
		d.step(effect.BundleChanged{Bundle: smaller})
		if d.wait(time.Minute); d.info.Primary != leads {
			t.Errorf("when only %s is listed, a leads: %v", remaining, d.info.Primary)
		}
	}
}

func TestPromotionWaitsUntilMostSentinelsKnowOfIt(t *testing.T) {
	bundle := quickPair(protocol.BySentinel)
	bundle.Sentinels, bundle.Groups = []protocol.Member{{Name: "s0"}, {Name: "s1"}, {Name: "s2"}}, []protocol.Group{{Name: "db", Quorum: 2}}
	d := newDriver(t, bundle, volume.State{})
	d.syncFromB()

	namesA := &protocol.Report{Groups: []protocol.GroupView{{Name: "db", Primary: "a", Epoch: 1}}}
	d.peers = map[string]*protocol.Report{"s0": namesA}
	d.info.Primary, d.info.LinkUp = true, false
	if d.wait(time.Minute); d.report.Primary || !d.gates.Fenced {
		t.Fatal("it leads though two of three Sentinels may grant b a lease")
	}
	d.peers["s1"] = namesA
	if d.wait(time.Second); !d.report.Primary {
		t.Error("it does not lead though two of three Sentinels name it")
	}
}

func TestOperatorsChoiceGetsAFirstLeaseOnlyIfNoSentinelCanBackAnother(t *testing.T) {
	for authority, writes := range map[protocol.Authority]bool{protocol.ByOperator: true, protocol.BySentinel: false} {
		d := newDriver(t, quickPair(authority), volume.State{})
		d.wait(time.Second)
		promoted := d.order(protocol.Order{Appoint: &protocol.Promote{Term: 5}})
		if d.wait(time.Second); promoted.err != nil || d.gates.Fenced == writes || d.report.AwaitsFirstLease == writes {
			t.Errorf("under %s the promotion ends with %v, and it takes writes: %v", authority, promoted.err, !d.gates.Fenced)
		}
	}
}

func TestMemberThatHadOthersDoubtsABundleThatListsNone(t *testing.T) {
	bundle := quickPair(protocol.ByOperator)
	bundle.Persistent, bundle.Members = true, bundle.Members[:1]
	files := primarysFiles
	files.Record.InSync = []string{"b"}
	d := newDriver(t, bundle, files)
	if d.wait(pushWait / 2); d.info.Primary {
		t.Error("it resumes before the operator could have given it a later bundle")
	}
	if d.wait(pushWait); !d.info.Primary {
		t.Error("it never resumes")
	}
}

func TestPromotionThatHasWaitedLongIsRefusedBesideASilentMember(t *testing.T) {
	for waited, leads := range map[time.Duration]bool{time.Second: true, time.Minute: false} {
		d := newDriver(t, quickPair(protocol.ByOperator), volume.State{})
		d.wait(time.Second)
		task := d.core.election.promote(protocol.Promote{Term: 5}, d.now.Add(-waited))
		d.run(task)
		if d.info.Primary != leads {
			t.Errorf("after %s it leads: %v", waited, !leads)
		}
	}
}

func TestOperatorsChoiceMustReachItsRivals(t *testing.T) {
	live := func(offset int64) *protocol.Report {
		return &protocol.Report{State: protocol.Running, Copy: protocol.Copy{Term: 5, Live: true}, Gauges: protocol.Gauges{Offset: offset}}
	}
	for rival, promotes := range map[*protocol.Report]bool{live(90): true, nil: false} {
		view := election.View{Self: "a", Shard: shard{{Name: "a", Report: live(100)}, {Name: "c", Report: rival}}}
		if err := mayPromote(view, protocol.Promote{Holding: 5, Rivals: []string{"c"}}); (err == nil) != promotes {
			t.Errorf("when its rival answers: %v, the answer is %v", promotes, err)
		}
	}
}

func TestViewShowsASignalThatCameWhileThePeersWereAsked(t *testing.T) {
	d := newDriver(t, quickPair(protocol.ByOperator), volume.State{})
	d.syncFromB()
	d.hangs = func(e effect.Effect) bool {
		if _, asks := e.(effect.QueryPeers); asks {
			d.core.stoppingSince = d.now
		}
		return false
	}
	var own *protocol.Report
	task := d.core.election.withView(func(view election.View) effect.Task {
		own = view.Shard.Find("a").Report
		return effect.Nothing
	})
	if d.run(task); !own.Stopping {
		t.Error("it ranks its own copy as live, while its peers no longer do")
	}
}
