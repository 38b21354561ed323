package plan

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func TestTakeoverWaitsUntilOldPrimariesAreGone(t *testing.T) {
	for name, gone := range map[string]func(*Member){
		"node deleted or out of service": func(m *Member) { m.Pod.Node.Gone = true },
		"container ended":                func(m *Member) { m.Pod.Running, m.Pod.Node.SilentSince = false, time.Time{} },
		"its agent said so":              func(m *Member) { m.Refused, m.Exited = true, true },
	} {
		t.Run(name, func(t *testing.T) {
			w := converged(api.ArchCluster, 3, 2, onVolumes)
			w.silence("0-0").Pod.Node.SilentSince = noon.Add(-time.Hour)
			w.silence("1-0").Pod.Node.SilentSince = noon.Add(-time.Hour)
			w.expect(t)
			gone(w.member("0-0"))
			w.expect(t, "appoint 0-1")
			gone(w.member("1-0"))
			w.expect(t, "appoint 0-1", "appoint 1-1")
		})
	}
}

func TestMemoryOnlyMemberLeavesALostNode(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	node := &w.silence("0-1").Pod.Node
	node.SilentSince, w.member("0-0").Report.Copy.InSync = noon.Add(-time.Minute), nil
	if p := w.expect(t); p.Recheck != 4*time.Minute {
		t.Errorf("it looks again in %s", p.Recheck)
	}
	node.Gone = true
	w.expect(t, "delete 0-1")
	node.Gone, node.SilentSince = false, noon.Add(-5*time.Minute)
	w.expect(t, "delete 0-1")
}

func TestMemberThatHasJustExitedStaysOnALostNode(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	w.loseNodeOf("0-1")
	w.member("0-1").Exited, w.member("0-0").Report.Copy.InSync = true, nil
	w.expect(t)
	w.member("0-1").Exited = false
	w.expect(t, "delete 0-1")
}

func TestVolumeOnAnOutOfServiceNodeIsAwaitedUntilGivenUp(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, onVolumes)
	w.silence("0-0").Pod.Node.Gone = true
	w.restart("0-1", protocol.Copy{})
	if p := w.expect(t); p.Stall == nil || p.Stall.Reason != api.ReasonWaitingForCopy || !strings.Contains(p.Stall.Message, "0-0") {
		t.Fatalf("the stall is %+v", p.Stall)
	}
	w.AcceptDataLoss = "0"
	w.expect(t, "wipe 0-0", "delete 0-0")
	w.member("0-0").Pod, w.member("0-0").Claim = nil, nil
	w.expect(t, "appoint 0-1")
}

func TestStaleReplicaWaitsForTheVolume(t *testing.T) {
	for _, arch := range archs {
		t.Run(string(arch), func(t *testing.T) {
			w := converged(arch, 3, 2, onVolumes)
			w.member("0-1").Report.Copy.Term--
			w.silence("0-0").Exited = true
			w.expect(t)
		})
	}
}

func TestReplicaThatFellBehindWaitsForADeletedPrimary(t *testing.T) {
	for _, arch := range archs {
		w := converged(arch, 3, 2, onVolumes)
		w.member("0-0").Report.Copy.InSync = nil
		w.State = w.decide().State
		gone := w.silence("0-0")
		gone.Pod, gone.LastReport = nil, nil
		w.expect(t)
		w.State.Shards[0].Behind = nil
		w.expect(t, "appoint 0-1")
	}
}

func TestOldSnapshotLosesToAReplicaThatFellBehindLater(t *testing.T) {
	for _, c := range []struct {
		periodic bool
		written  int64
		best     string
	}{{true, 100, "0-1"}, {true, 300, "0-0"}, {false, 100, "0-0"}} {
		w := converged(api.ArchReplica, 1, 2, onVolumes)
		w.restart("0-0", protocol.Copy{Term: firstTerm, WasPrimary: true, Periodic: c.periodic, Written: c.written})
		replica := w.member("0-1").Report
		replica.Linked, replica.Copy.UnlinkedAt = false, 200
		w.expect(t, "appoint "+c.best)
	}
}

func TestLoneMemberThatCannotSaveIsNotRolled(t *testing.T) {
	w := converged(api.ArchReplica, 1, 1, onVolumes)
	w.edit(newImage)
	w.expect(t, "delete 0-0")
	w.member("0-0").Report.DiskProblem = "the last snapshot failed"
	w.expect(t)
}

func TestReadyWaitsUntilEveryNodeKnowsANewAddress(t *testing.T) {
	w := converged(api.ArchCluster, 3, 2, inMemory)
	w.member("0-0").cluster().Self.Client = protocol.Endpoint{Host: "192.0.2.1", Port: 30001}
	if assessed := Assess(w.Snapshot); assessed.Event == lifecycle.Whole || !strings.Contains(assessed.Message, "192.0.2.1:30001") {
		t.Errorf("before the gossip it is %s: %s", assessed.Event, assessed.Message)
	}
	w.gossip()
	if assessed := Assess(w.Snapshot); assessed.Event != lifecycle.Whole {
		t.Errorf("after the gossip it is %s: %s", assessed.Event, assessed.Message)
	}
}

func TestFirewallThatRejectsTheOperatorUnroutesNothing(t *testing.T) {
	w := converged(api.ArchFailover, 1, 2, inMemory)
	for _, m := range w.Members() {
		w.member(m.Name).Report, w.member(m.Name).Refused = nil, true
	}
	if steps := w.decide().Steps; len(steps) > 0 {
		t.Errorf("the plan is %+v", steps)
	}
}

// 0-0 was cut off and 0-1 took its place. Now 0-0 is back and has not heard of that.
func TestSupersededPrimary(t *testing.T) {
	for name, mishap := range map[string]func(world){
		"its successor has restarted":     func(w world) { w.restart("0-1", protocol.Copy{Term: firstTerm + 1, WasPrimary: true}) },
		"its successor cannot be reached": func(w world) { w.silence("0-1") },
	} {
		t.Run(name, func(t *testing.T) {
			w := converged(api.ArchReplica, 1, 2, onVolumes)
			old := *w.member("0-0").Report
			w.lead("0-1", firstTerm+1)
			mishap(w)
			old.Accepting, w.member("0-0").Report, w.member("0-0").Pod.Role = false, &old, ""
			p := w.decide()
			if record := p.State.Shards[0]; record.Primary != "0-1" {
				t.Errorf("the record goes back to %+v", record)
			}
			if slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Member.Name == "0-0" && s.Action == Label{api.RolePrimary} }) {
				t.Error("clients are routed to it")
			}
		})
	}
}

func TestPromoteAnnotation(t *testing.T) {
	for _, c := range []struct {
		member, refusal string
		spoil           func(*Member)
	}{
		{"s-0", "Sentinel", func(*Member) {}},
		{"0-1", "syncing", func(m *Member) { m.Report.Linked = false }},
		{"0-1", "cordoned", func(m *Member) { m.Pod.Node.Cordoned = true }},
		{"0-1", "cannot save", func(m *Member) { m.Report.DiskProblem = "no space" }},
	} {
		t.Run(c.refusal, func(t *testing.T) {
			w := converged(api.ArchFailover, 1, 2, inMemory)
			w.member(c.member).Pod.WantsPromotion = true
			if c.member == "0-1" {
				w.expect(t, "succeed 0-1")
			}
			c.spoil(w.member(c.member))
			if p := w.expect(t); !slices.ContainsFunc(p.Steps, func(s Step) bool {
				return s.Action == ClearPromote{} && s.Warning && strings.Contains(s.Why, c.refusal)
			}) {
				t.Errorf("no step refuses it: %+v", p.Steps)
			}
		})
	}
}

func TestPromotionOutlastsASlowAnswer(t *testing.T) {
	for _, slow := range []string{"0-0", "0-1"} {
		w := converged(api.ArchCluster, 3, 2, inMemory)
		w.member("0-1").Pod.WantsPromotion, w.member(slow).Report = true, nil
		if p := w.expect(t); slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Action == ClearPromote{} }) {
			t.Errorf("it is refused while %s is slow: %+v", slow, p.Steps)
		}
	}
}

func TestSpreadingWaitsForCalmAndEnds(t *testing.T) {
	w := converged(api.ArchCluster, 3, 2, inMemory)
	for _, name := range []string{"0-0", "1-0", "2-0"} {
		w.member(name).Pod.Node.Name = "crowded"
	}
	w.expect(t)
	w.State.Rebalance, w.WholeSince = true, noon.Add(-time.Second)
	if p := w.expect(t); p.Recheck != spreadDelay-time.Second {
		t.Errorf("it looks again in %s", p.Recheck)
	}
	w.WholeSince = noon.Add(-spreadDelay)
	for _, next := range []string{"0-1", "1-1"} {
		w.expect(t, "succeed "+next)
		w.lead(next, firstTerm+1)
	}
	if w.expect(t).State.Rebalance {
		t.Error("it goes on rebalancing")
	}
}

func TestRollTriesOneMemberAndThenABoundedNumberOfShards(t *testing.T) {
	w := converged(api.ArchCluster, 8, 2, inMemory)
	w.edit(newImage)
	w.expect(t, "delete 0-1")
	w.member("0-1").Pod.Stamp = w.Shards[0].Template
	w.settle()
	w.expect(t, "succeed 0-1", "delete 1-1", "delete 2-1", "delete 3-1")
	for _, name := range []string{"4-1", "5-1", "6-1", "7-1"} {
		w.member(name).Pod.Terminating = true
	}
	w.expect(t)
}

func TestRefusedResizeRolls(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	w.edit(func(s *spec.Spec) { s.Resources = memory("2Gi") })
	w.expect(t, "resize 0-1")
	w.member("0-1").Pod.CannotResize = true
	if got := changes(w.decide()); !slices.Equal(got, []string{"delete 0-1"}) {
		t.Errorf("the plan is %q: a size that no member has proven is tried on the replica alone", got)
	}
}

func TestFailedCanaryPutsTheTemplateBack(t *testing.T) {
	w := converged(api.ArchCluster, 3, 2, onVolumes)
	good := w.spec()
	w.edit(newImage)
	if w.Shards[0].Template == good.ServerShape().Stamp() || w.Shards[1].Template != good.ServerShape().Stamp() {
		t.Fatal("the new template is not on the first shard alone")
	}
	canary := w.member("0-1")
	canary.Report, canary.Pod = nil, &Pod{Stamp: w.Shards[0].Template, Trouble: "ErrImagePull"}
	w.settle()
	w.expect(t)
	if stall := Assess(w.Snapshot).Stall; w.Shards[0].Template != good.ServerShape().Stamp() || stall == nil || !strings.Contains(stall.Message, "ErrImagePull") {
		t.Fatalf("the template is %v and the stall %+v", w.Shards[0].Template, stall)
	}
	w.edit(func(s *spec.Spec) { *s = good })
	w.expect(t, "delete 0-1")
}

func TestLoneMemoryOnlyMemberGetsATemporaryReplica(t *testing.T) {
	w := converged(api.ArchReplica, 1, 1, inMemory)
	w.edit(newImage)
	if p := w.expect(t); p.State.Shards[0].Members != 2 {
		t.Fatalf("the shard is to have %d members", p.State.Shards[0].Members)
	}
	w.add(&w.Shards[0])
	w.lead("0-0", firstTerm)
	w.settle()
	w.expect(t, "succeed 0-1")
	w.lead("0-1", firstTerm+1)
	w.expect(t, "delete 0-0")
	w.member("0-0").Pod.Stamp = w.Shards[0].Template
	w.restart("0-0", protocol.Copy{})
	w.expect(t)
	w.lead("0-1", firstTerm+1)
	w.expect(t, "succeed 0-0")
	w.lead("0-0", firstTerm+2)
	if p := w.expect(t, "retire 0-1"); p.State.Shards[0].Members != 1 {
		t.Errorf("the shard keeps %d members", p.State.Shards[0].Members)
	}
}

func TestRecordedSuccessorStandsUntilItIsCarriedOut(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	w.member("0-1").Pod.WantsPromotion = true
	w.State = w.decide().State
	w.Now = w.Now.Add(time.Minute)
	if again := w.decide().State; !reflect.DeepEqual(again.Shards, w.State.Shards) {
		t.Errorf("the record went from %+v to %+v: an operator that dies after each write never gives the order", w.State.Shards, again.Shards)
	}
}

func TestOwnMaxMemoryRisesAfterTheLimit(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	raise := func(s *spec.Spec) {
		s.Resources, s.Config = memory("8Gi"), api.Config{"maxmemory": api.ConfigString("6Gi")}
	}
	if w.edit(raise); w.spec().Option("maxmemory") != "" {
		t.Fatal("maxmemory rose before any pod had the memory")
	}
	for _, m := range w.Members() {
		m.Pod.Stamp = w.spec().ServerShape().Stamp()
	}
	if w.edit(raise); w.spec().MaxMemory() != 6<<30 {
		t.Errorf("maxmemory is %d after the resize", w.spec().MaxMemory())
	}
}
