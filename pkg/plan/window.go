package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// The maintenance window holds an edit before it is accepted. So a pod that is evicted or restarted meanwhile comes back as it
// was, and whatever has been accepted runs to its end. Some rolls show only on the pods, and wait for State.Rolling.

// holdForWindow puts back the parts of an edit that would start a roll or a reshard while the window is closed.
func (s *Snapshot) holdForWindow(wanted spec.Spec) (spec.Spec, state.Held) {
	before := s.spec()
	if wanted.WindowOpensAt(s.Now).IsZero() || !s.State.Formed || before.Stopped {
		return wanted, state.Held{}
	}
	kept, held := wanted, []string{}
	if s.startsRoll(wanted) {
		kept, held = withPodsOf(before, kept), append(held, "the roll")
	}
	if replacesVolumes(before.Storage, wanted.Storage) && !s.changesStorage() {
		kept, held = withStorageOf(before, kept), append(held, "the change of storage")
	}
	if _, moves := s.arch().nextMove(s); wanted.ShardCount() != before.ShardCount() && !moves && len(s.Shards) == before.ShardCount() {
		kept.Shards, held = before.Shards, append(held, "the reshard")
	}
	if len(held) == 0 {
		return wanted, state.Held{}
	}
	// An edit that is made while pods cannot start is often the fix. One that was held before they failed is none.
	digest := spec.Digest([]string{podsOf(wanted, before), spec.Digest(wanted.ServerShape().Stamp().Size), spec.Digest(VolumesOf(wanted.Storage))})
	if digest != s.State.Held.Digest && s.podsCannotStart() {
		return wanted, state.Held{}
	}
	return kept, state.Held{What: strings.Join(held, " and "), Digest: digest}
}

// podsOf identifies what only new pods can give a spec, apart from a restart that a person asks for.
func podsOf(wanted, before spec.Spec) string {
	wanted.RestartedAt = before.RestartedAt
	parts := []string{wanted.ServerShape().Stamp().Revision, spec.Digest(wanted.Modules)}
	if wanted.SentinelCount() > 0 && before.SentinelCount() > 0 {
		parts = append(parts, wanted.SentinelShape().Stamp().Revision)
	}
	return strings.Join(parts, " ")
}

// startsRoll is false for an edit that takes back a roll which is under way.
func (s *Snapshot) startsRoll(wanted spec.Spec) bool {
	before, stamp := s.spec(), wanted.ServerShape().Stamp()
	wanted.RestartedAt = before.RestartedAt
	unrestarted := wanted.ServerShape().Stamp()
	if podsOf(wanted, before) == podsOf(before, wanted) && before.ServerShape().Stamp().ResizesTo(unrestarted) {
		return false
	}
	goesBack := func(m Member) bool {
		return m.Pod != nil && m.Pod.Stamp.Revision == stamp.Revision && stamp.Revision != s.wantedRevision(m.Shard).Revision
	}
	return !slices.ContainsFunc(s.Members(), goesBack)
}

// withPodsOf returns a spec with the pods of another. A new size stays, if running pods can take it.
func withPodsOf(before, wanted spec.Spec) spec.Spec {
	wanted.Image, wanted.ImagePullPolicy, wanted.ImagePullSecrets = before.Image, before.ImagePullPolicy, before.ImagePullSecrets
	wanted.Spread, wanted.PodTemplate, wanted.Metrics = before.Spread, before.PodTemplate, before.Metrics
	if spec.Digest(wanted.Modules) != spec.Digest(before.Modules) {
		wanted.Modules, wanted.Config = before.Modules, before.Config // An option may be a module's.
	}
	if wanted.SentinelCount() > 0 && before.SentinelCount() > 0 {
		sentinels := wanted.Sentinels()
		sentinels.PodTemplate, sentinels.Resources = before.Sentinels().PodTemplate, before.Sentinels().Resources
		wanted.Sentinel = &sentinels
	}
	unrestarted := wanted
	unrestarted.RestartedAt = before.RestartedAt
	if !before.ServerShape().Stamp().ResizesTo(unrestarted.ServerShape().Stamp()) {
		wanted.Resources = before.Resources
	}
	return wanted
}

// withStorageOf returns a spec whose storage needs no other volumes than another's. Replicas that the new storage would make up
// for stay too.
func withStorageOf(before, wanted spec.Spec) spec.Spec {
	if !before.Persistent() && wanted.ShardSize() < before.ShardSize() {
		wanted.ReplicasPerShard = before.ReplicasPerShard
	}
	if !before.Persistent() || !wanted.Persistent() {
		wanted.Storage = before.Storage
		return wanted
	}
	kept := wanted.Storage.DeepCopy()
	if kept.StorageClassName = before.Storage.StorageClassName; kept.Size.Cmp(before.Storage.Size) < 0 {
		kept.Size = before.Storage.Size
	}
	wanted.Storage = kept
	return wanted
}

func (s *Snapshot) podsCannotStart() bool {
	return s.State.Refused.StatefulSet != "" || slices.ContainsFunc(s.sets(), s.getsNoPod) ||
		slices.ContainsFunc(s.Own(), func(m Member) bool {
			return m.Pod != nil && !m.onLostNode() && (s.failsToStart(m) || s.isCanary(m) && s.failing(m))
		})
}

// asksForRestart reports whether a member's pod or agent has shown that it cannot take a change in place.
func (s *Snapshot) asksForRestart(m Member) bool {
	if m.Pod == nil {
		return false
	}
	agentIsTooOld := m.Report != nil && !m.Report.SwitchesPorts && m.Pod.OtherAgent && s.State.Changes.At(staged.TLS, staged.PrepareTLS)
	return m.Pod.CannotResize || m.Report != nil && m.Report.RestartNeeded || agentIsTooOld
}

// mayRestartOnRequest reports whether such members are replaced now.
func (s *Snapshot) mayRestartOnRequest() bool {
	return s.spec().MaintenanceWindow == nil || s.State.Rolling
}

// rolling returns the next value of State.Rolling. A member that is away may be the last one of the roll, or still due.
func (s *Snapshot) rolling() bool {
	if s.spec().MaintenanceWindow == nil {
		return false
	}
	if s.State.Rolling && slices.ContainsFunc(s.Own(), func(m Member) bool { return m.Report == nil && !m.onLostNode() }) {
		return true
	}
	mayStart := s.State.Rolling || !s.State.Formed || s.spec().WindowOpensAt(s.Now).IsZero()
	return mayStart && slices.ContainsFunc(s.Own(), s.asksForRestart)
}

// heldByWindow names what waits for the maintenance window, and says when that opens. Both are zero if nothing does.
func (s *Snapshot) heldByWindow() (what string, until time.Time) {
	what = s.State.Held.What
	if what == "" && s.restartsAreHeld() {
		what = "the roll"
	}
	if what == "" {
		return "", time.Time{}
	}
	if until = s.spec().WindowOpensAt(s.Now); until.IsZero() {
		return what + " can start now", until
	}
	return fmt.Sprintf("%s must wait for the maintenance window, which opens at %s", what, until.Format(time.RFC3339)), until
}

func (s *Snapshot) restartsAreHeld() bool {
	return !s.mayRestartOnRequest() && slices.ContainsFunc(s.Own(), s.asksForRestart)
}
