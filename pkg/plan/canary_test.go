package plan

import (
	"strings"
	"testing"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func (w world) wait(d time.Duration) {
	w.Now = w.Now.Add(d)
	w.settle()
}

func (w world) expectStall(t *testing.T, reason, words string) {
	t.Helper()
	if stall := Assess(w.Snapshot).Stall; stall == nil || stall.Reason != reason || !strings.Contains(stall.Message, words) {
		t.Fatalf("the stall is %+v, want %s with %q", stall, reason, words)
	}
}

func TestCanaryThatNeverStartsStallsAndIsReplaced(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	good := w.spec()
	w.edit(newImage)
	canary := w.member("0-1")
	canary.Report, canary.Pod = nil, &Pod{Stamp: w.Shards[0].Template, Created: w.Now, Holdup: "no ConfigMap"}
	if w.wait(canaryLimit / 2); Assess(w.Snapshot).Stall != nil {
		t.Fatal("a pod that is merely slow stalls the roll")
	}
	w.wait(canaryLimit)
	w.expectStall(t, api.ReasonMemberFailed, "no ConfigMap")
	if w.Shards[0].Template != good.ServerShape().Stamp() {
		t.Fatal("the template is not put back")
	}
	w.edit(func(s *spec.Spec) { *s = good })
	w.expect(t, "delete 0-1")
}

func TestCanaryThatIsNeverReadyDoesNotTakeOver(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	w.edit(newImage)
	canary := w.member("0-1").Pod
	canary.Stamp, canary.Created, canary.Ready, canary.Holdup = w.Shards[0].Template, w.Now, false, "the sidecar"
	w.settle()
	w.expect(t)
	w.wait(2 * canaryLimit)
	w.expect(t)
	w.expectStall(t, api.ReasonMemberFailed, "the sidecar")

	canary.Ready, canary.Holdup = true, ""
	w.settle()
	w.expect(t, "succeed 0-1")
}

func TestShapeThatGetsNoPodIsWithdrawnAndTriedAgain(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	good, healthy := w.Shards[0].Template, *w.member("0-1")
	w.Shards[0].Name = "cache-0"
	w.edit(newImage)
	*w.member("0-1"), w.Shards[0].ShortSince = Member{Name: "0-1"}, w.Now
	if w.wait(canaryLimit / 2); w.Shards[0].Template == good {
		t.Fatal("the template is withdrawn at once")
	}
	if w.wait(canaryLimit); w.Shards[0].Template != good {
		t.Fatal("the template stays")
	}
	*w.member("0-1"), w.Shards[0].ShortSince = healthy, time.Time{}
	if stalls := w.edit(func(*spec.Spec) {}); len(stalls) != 1 || !strings.Contains(stalls[0].Message, "cache-0") {
		t.Fatalf("the stalls are %+v", stalls)
	}
	w.expect(t)
	w.wait(rejectionRetry)
	w.expect(t, "delete 0-1")
}

func TestBrokenCanaryWithItsOwnFilesIsReplacedOnlyBesideAPrimary(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, inMemory)
	w.edit(func(s *spec.Spec) { s.Config = api.Config{"appendonly": api.ConfigString("yes")} })
	canary := w.member("0-1")
	canary.Report, canary.Pod = nil, &Pod{Stamp: spec.Stamp{Revision: "reverted"}, HasRun: true, Trouble: "CrashLoopBackOff"}
	w.expect(t, "delete 0-1")
	w.silence("0-0")
	w.expect(t)
}

func TestUpgradeCanBeTakenBackUntilAPrimaryHasIt(t *testing.T) {
	w := converged(api.ArchReplica, 1, 2, onVolumes)
	w.member("0-0").Report.Version = "8.0.1"
	w.member("0-1").Pod.Stamp.Revision = "reverted"
	w.expect(t, "delete 0-1")
	w.lead("0-1", firstTerm+1)
	w.expect(t)
	w.expectStall(t, api.ReasonDowngrade, "8.0.1")
}

func TestLoneMemberIsNotSentAnOlderTag(t *testing.T) {
	for _, c := range []struct {
		from, to string
		held     bool
	}{
		{"valkey/valkey:9.1.0", "valkey/valkey:8.1-alpine", true},
		{"registry:5000/valkey:9", "registry:5000/valkey:8.0.1@sha256:abc", true},
		{"valkey/valkey:9.1.0", "valkey/valkey:9.0.3", false},
		{"valkey/valkey:9.1.0", "registry:5000/valkey", false},
		{"shop/cache:3.0", "shop/cache:2.0", false},
	} {
		for _, silent := range []bool{false, true} {
			w := converged(api.ArchReplica, 1, 1, onVolumes)
			if w.State.Accepted.Image, w.State.ProvenServer.Image = c.from, c.from; silent {
				w.silence("0-0")
			}
			stalls := w.edit(func(s *spec.Spec) { s.Image = c.to })
			if held := w.spec().Image == c.from; held != c.held || len(stalls) != btoi(held) {
				t.Errorf("from %s to %s, silent %t: held is %v, with %+v", c.from, c.to, silent, held, stalls)
			}
		}
	}
}

func TestLoneMemberGoesBackFromATagThatNeverRan(t *testing.T) {
	const good = "valkey/valkey:8.0.1"
	w := converged(api.ArchReplica, 1, 1, onVolumes)
	w.State.Accepted.Image, w.State.ProvenServer.Image, w.member("0-0").Report = "valkey/valkey:9.typo", good, nil
	if stalls := w.edit(func(s *spec.Spec) { s.Image = good }); w.spec().Image != good {
		t.Errorf("it is held: %+v", stalls)
	}
}
