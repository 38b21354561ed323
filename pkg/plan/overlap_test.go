package plan

import (
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// told returns the plan's Events of one reason.
func told(p Plan, reason string) string {
	var messages []string
	for _, step := range those(p.Steps, func(s Step) bool { return s.Reason == reason }) {
		messages = append(messages, step.Why)
	}
	return strings.Join(messages, "\n")
}

func expectPlanStall(t *testing.T, p Plan, reason, words string) {
	t.Helper()
	if p.Stall == nil || p.Stall.Reason != reason || !strings.Contains(p.Stall.Message, words) {
		t.Fatalf("the stall is %+v, want %s with %q", p.Stall, reason, words)
	}
}

func (w world) loseNodeOf(name string) { w.silence(name).Pod.Node.SilentSince = noon.Add(-time.Hour) }

func TestRefusalByARunningPodProvesNothing(t *testing.T) {
	for _, arch := range archs {
		w := converged(arch, 3, 2, inMemory)
		w.silence("0-0").Refused = true
		w.member("0-1").Report.Silence = protocol.Heard
		w.expect(t)
		w.restart("0-1", protocol.Copy{})
		w.expect(t)
		w.member("0-0").Pod.Running = false
		w.expect(t, "appoint 0-1")
	}
}

func TestPeriodicSnapshotWaitsForTheReplica(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, onVolumes)
	w.loseNodeOf("0-1")
	w.restart("0-0", protocol.Copy{Term: firstTerm, WasPrimary: true, Periodic: true})
	expectPlanStall(t, w.expect(t), api.ReasonWaitingForCopy, "0-1")
	w.member("0-0").Report.Copy.Periodic = false
	w.expect(t, "appoint 0-0")
}

func TestStaleReplicaWaitsForOneThatKeptUp(t *testing.T) {
	w := converged(api.ArchReplica, 1, 3, onVolumes)
	w.State.Shards[0].Behind = []string{"0-1"}
	w.silence("0-0")
	w.member("0-0").Report = &protocol.Report{Member: "0-0", State: protocol.Running}
	w.loseNodeOf("0-2")
	expectPlanStall(t, w.expect(t), api.ReasonWaitingForCopy, "0-2")
}

func TestOldPrimaryWaitsForASuccessorThatTheOperatorNeverSaw(t *testing.T) {
	for _, arch := range []api.Arch{api.ArchFailover, api.ArchCluster} {
		w := converged(arch, 3, 2, onVolumes)
		w.State.Shards[0].Behind = []string{"0-1"}
		successor := w.silence("0-1")
		successor.Exited, successor.Pod.Running = true, false
		old := w.member("0-0").Report
		old.Primary, old.Accepting, old.Stranded, old.LeftBehind = false, false, true, true
		w.expect(t)
		old.LeftBehind = false
		w.expect(t, "appoint 0-0")
	}
}

func TestVotersOnASilentNodeStay(t *testing.T) {
	w := converged(api.ArchFailover, 1, 2, inMemory)
	for _, name := range []string{"s-0", "s-1"} {
		w.member(name).Report, w.member(name).Pod.Node.SilentSince = nil, noon.Add(-time.Hour)
	}
	w.loseNodeOf("0-1")
	w.member("0-0").Report.Copy.InSync = nil
	expectPlanStall(t, w.expect(t), api.ReasonNodeLost, "out-of-service")
	if w.edit(func(s *spec.Spec) { s.Arch = api.ArchReplica }); w.spec().Arch != api.ArchFailover {
		t.Error("the authority changes while Sentinels may be voting out of sight")
	}
	w.member("s-0").Pod.Node.Gone = true
	w.expect(t, "delete s-0")

	w = converged(api.ArchCluster, 3, 2, inMemory)
	w.loseNodeOf("0-1")
	w.expect(t)
	w.member("0-0").Report.Copy.InSync, w.member("0-0").cluster().OK = nil, false
	w.expect(t)
	w.member("0-0").cluster().OK = true
	w.expect(t, "delete 0-1")
}

func TestNewSentinelsWaitUntilNoMemberIsOfAnEarlierTerm(t *testing.T) {
	for behind, want := range map[int64]api.Arch{0: api.ArchFailover, 1: api.ArchReplica} {
		w := converged(api.ArchReplica, 1, 2, inMemory)
		w.member("0-1").Report.Copy.Term -= behind
		if w.edit(func(s *spec.Spec) { s.Arch = api.ArchFailover }); w.spec().Arch != want {
			t.Errorf("with a member %d term(s) behind, arch is %s", behind, w.spec().Arch)
		}
	}
}

// Pods may be one step apart, so a lease of either step must be within the wait of either.
func TestNoLeaseOutlastsAWait(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		timeouts := rapid.SampledFrom([]time.Duration{time.Second, 3 * time.Second, time.Minute})
		now := Timeouts{3 * time.Second, 3 * time.Second}
		for _, wanted := range rapid.SliceOf(timeouts).Draw(t, "edits") {
			next := now.Toward(wanted)
			if max(now.Lease, next.Lease) > min(now.Failure, next.Failure) {
				t.Fatalf("%+v follows %+v", next, now)
			}
			if last := next.Toward(wanted); last != (Timeouts{wanted, wanted}) {
				t.Fatalf("two steps from %+v lead to %+v", now, last)
			}
			now = next
		}
	})
}

func TestOperatorWaitsForThePublishedTimeout(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	w.silence("0-0")
	w.FailureTimeout = 2 * time.Minute
	w.expect(t)
	w.Now = w.Now.Add(time.Minute)
	w.expect(t, "appoint 0-1")
}

func TestHandoverIsCalledOffUnlessItMayHaveHappened(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	w.member("0-1").Pod.WantsPromotion = true
	w.State = w.expect(t, "succeed 0-1").State
	w.silence("0-1").Pod.Node.SilentSince = noon
	primary := w.member("0-0").Report
	revokes := func(p Plan) bool {
		return slices.ContainsFunc(p.Steps, func(s Step) bool { order, ok := s.Action.(Order); return ok && order.Revoke == w.State.Shards[0].Term })
	}

	primary.Accepting = false
	p := w.decide()
	if expectPlanStall(t, p, api.ReasonWaitingForCopy, "0-1"); revokes(p) {
		t.Fatal("it is called off after the primary has yielded")
	}
	primary.Revocable = true
	if p := w.decide(); !revokes(p) || p.State.Shards[0].Primary != "0-1" {
		t.Fatalf("the plan is %+v", p)
	}
	primary.Revoked = w.State.Shards[0].Term
	if record := w.decide().State.Shards[0]; record.Primary != "0-0" || record.Term != firstTerm {
		t.Errorf("the record is %+v", record)
	}
}

func TestHandoverBacksOffAndThenStalls(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	w.member("0-0").Pod.Node.Cordoned = true
	w.member("0-1").Report.Takeover = protocol.Attempts{Failures: stallAfterFailures, Error: "too slow", BackingOff: true}
	expectPlanStall(t, w.expect(t), api.ReasonHandoverFailed, "too slow")
	w.member("0-0").Pod.Terminating = true
	w.expect(t, "succeed 0-1")
}

func TestNoHandoverToAReplicaThatSkippedCommands(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	w.edit(newImage)
	canary := w.member("0-1")
	canary.Pod.Stamp, canary.Report.Version = w.Shards[0].Template, "9.0.3"
	w.settle()
	w.expect(t, "succeed 0-1")
	canary.Report.Copy.Skipped = true
	w.expect(t)
	w.expectStall(t, api.ReasonDowngrade, "9.0.3")
}

func TestShardsThatCannotStartGetTheCorrectedSpec(t *testing.T) {
	w := converged(api.ArchCluster, 3, 2, onVolumes)
	for _, name := range []string{"1-0", "1-1"} {
		m := w.member(name)
		m.Report, m.Pod = nil, &Pod{Stamp: m.Pod.Stamp, Trouble: "it cannot be scheduled"}
	}
	for _, m := range w.nodes() {
		m.cluster().OK = false
	}
	w.edit(newImage)
	w.expect(t, "delete 1-0", "delete 1-1")
	w.member("1-0").Pod, w.member("1-1").Pod = nil, nil
	if w.settle(); w.Shards[1].Template != w.Shards[0].Template || w.Shards[2].Template == w.Shards[0].Template {
		t.Error("the new template is not on the first shard and the broken one alone")
	}
}

func TestPodWhoseAgentCannotBePulledIsReplacedOnceThereIsAnother(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	m := w.member("0-1")
	m.Report, m.Pod.Running, m.Pod.HasRun, m.Pod.Trouble = nil, false, false, "ErrImagePull"
	w.member("0-0").Pod.OtherAgent = true
	w.expect(t)
	m.Pod.OtherAgent = true
	w.expect(t, "delete 0-1")
}

func TestPodWithAnOlderAgentOutlivesACrash(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	m := w.member("0-1")
	m.Report, m.LastReport = nil, m.Report
	m.Pod.Running, m.Pod.Trouble, m.Pod.OtherAgent = false, "Error", true
	w.expect(t)
}

func TestLoneMemberWhoseClaimIsDeletedGetsAReplica(t *testing.T) {
	w := converged(api.ArchReplica, 1, 1, onVolumes)
	w.member("0-0").Claim.Terminating = true
	w.edit(func(s *spec.Spec) { s.RestartedAt, s.Stopped = "now", true })
	p := w.expect(t)
	if w.spec().Stopped || p.State.Shards[0].Members != 2 || !w.HoldsDrains(0) || told(p, api.EventClaimDeleted) == "" {
		t.Fatalf("the plan is %+v", p)
	}
	if w.State = p.State; told(w.decide(), api.EventClaimDeleted) != "" {
		t.Error("it warns twice")
	}
}

func TestLoneMemberWhoseClaimIsDeletedBeforeTheFirstReadyGetsAReplica(t *testing.T) {
	w := converged(api.ArchReplica, 1, 1, onVolumes)
	w.State.Formed, w.member("0-0").Claim.Terminating = false, true
	if got := w.wantedMembers(0); got != 2 {
		t.Errorf("the shard is to have %d member(s)", got)
	}
}

func TestStateThatWasPutBackAdoptsWhatRuns(t *testing.T) {
	old := converged(api.ArchCluster, 3, 2, inMemory).State
	old.Formed, old.Restore = false, &state.Restore{}
	running := Running{Formed: true, Sets: map[int]types.UID{3: "set"}, Pods: []RunningPod{{Name: "0-2", UID: "pod", Ordinal: 2, Term: firstTerm + 1}}}
	s := Adopt(old, running)
	if !s.Formed || s.Restore != nil || len(s.Shards) != 4 || s.Accepted.ShardCount() != 4 || s.Shards[0].Members != 3 || s.Shards[0].Primary != "0-2" {
		t.Errorf("the state is %+v", s)
	}
	old.Retired = []types.UID{"gone", "pod", "set"}
	if s = Adopt(old, running); len(s.Shards) != 3 || s.Shards[0].Members != 2 || !slices.Equal(s.Retired, old.Retired[1:]) {
		t.Errorf("after a scale-in the state is %+v", s)
	}
}

func TestLostStateKeepsAHeldSpecHeld(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	w.member("0-0").Report.Gauges.UsedMemory = 500 * mebibyte
	wanted := w.spec()
	wanted.Resources = memory("128Mi")
	w.State = Begin(wanted, Found{Formed: true, Checkpoint: w.State.After(state.State{}, noon).Checkpoint()})
	if next, stalls := Intend(w.Snapshot, wanted, DryRun{Passed: true}); len(stalls) != 1 || next.Accepted.MemoryLimit() != 1<<30 {
		t.Errorf("the limit is %d, with %+v", next.Accepted.MemoryLimit(), stalls)
	}
}

func TestStateThatWasPutBackStillAwaitsAnAbsentPrimary(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, onVolumes)
	old := w.State.After(state.State{}, noon)
	w.State.Shards = []state.Shard{{Members: 2, Primary: "0-1", Term: firstTerm + 1, Announced: firstTerm + 1}}
	w.State = old.From(w.State.After(old, noon).Checkpoint())
	w.loseNodeOf("0-1")
	w.restart("0-0", protocol.Copy{Term: firstTerm, WasPrimary: true})
	expectPlanStall(t, w.expect(t), api.ReasonWaitingForCopy, "0-1")
}

func TestReplicaThatCaughtUpUnseenLosesNothing(t *testing.T) {
	before := state.Shard{Primary: "0-0", Announced: firstTerm, Missed: []string{"0-1"}, MissedOffset: 100}
	for offset, loses := range map[int64]bool{99: true, 100: false} {
		why := protocol.Promotion{Base: protocol.BaseCopy{Term: firstTerm}, BaseOffset: offset}
		if lacks := lostWrites("0-1", why, before); (lacks != "") != loses {
			t.Errorf("from offset %d it lacks %q", offset, lacks)
		}
	}
}

func TestRetainedVolumesMustMatchTheArchitecture(t *testing.T) {
	for _, arch := range archs {
		wanted := converged(arch, 3, 2, onVolumes).spec()
		for _, shards := range [][]int{{0, 0}, {0, 1, 2}} {
			fits := wanted.IsCluster() == (len(shards) == 3)
			if why := (Found{RetainedShards: shards, FilledShards: shards}).Mismatch(wanted, false); (why == "") != fits {
				t.Errorf("%s over shards %v: %q", arch, shards, why)
			}
		}
	}
}

func TestEventsOfAFailover(t *testing.T) {
	for lacks, base := range map[string]protocol.BaseCopy{
		"":                   {Term: firstTerm},
		"0-0 acknowledged":   {Term: firstTerm},
		"since its snapshot": {Term: firstTerm, Periodic: true},
		"failed to run":      {Term: firstTerm, Skipped: true},
	} {
		w := converged(api.ArchReplica, 1, 2, inMemory)
		if lacks == "0-0 acknowledged" {
			w.member("0-0").Report.Copy.Missed = []string{"0-1"}
		}
		w.State = w.decide().State
		w.silence("0-0")
		w.State = w.expect(t, "appoint 0-1").State
		r := w.member("0-1").Report
		r.Primary, r.Copy.Term, r.Why.Base = true, w.State.Shards[0].Term, base
		p := w.decide()
		if lost := told(p, api.EventDataLost); (lost == "") != (lacks == "") || !strings.Contains(lost, lacks) {
			t.Errorf("the loss is told as %q, want %q", lost, lacks)
		}
		if failover := told(p, api.EventFailover); !strings.Contains(failover, "in place of 0-0") {
			t.Errorf("the failover is told as %q", failover)
		}
	}
}

func TestTooFewReplicasIsNotAvailable(t *testing.T) {
	w := converged(api.ArchCluster, 3, 2, inMemory)
	needs := func(count string) func(*spec.Spec) {
		return func(s *spec.Spec) { s.Config = api.Config{"min-slaves-to-write": api.ConfigString(count)} }
	}
	if w.edit(needs("1")); !Assess(w.Snapshot).Available || told(w.decide(), api.EventRiskyConfig) == "" {
		t.Error("it is not Available, or there is no warning")
	}
	if w.edit(needs("2")); Assess(w.Snapshot).Available {
		t.Error("it is Available")
	}
	w.expectStall(t, api.ReasonInvalidConfig, "min-replicas-to-write")
}

func TestWaitWithNoKnownCauseStalls(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	stuck := func(unchanged time.Duration) bool { return Assess(w.Snapshot).Stuck("syncing", unchanged) != nil }
	if stuck(time.Hour) {
		t.Error("a whole instance is stuck")
	}
	w.member("0-1").Report.Linked = false
	if stuck(time.Minute) || !stuck(StuckAfter) {
		t.Error("it stalls too soon, or never")
	}
	if w.member("0-1").Report.Syncing = true; stuck(time.Hour) {
		t.Error("a long sync is stuck")
	}
}
