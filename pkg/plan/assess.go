package plan

import (
	"cmp"
	"fmt"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Assessment is how an instance is doing.
type Assessment struct {
	// Event is what the snapshot means to the lifecycle.
	Event     lifecycle.Event
	Available bool
	// Members are the data members, of which Ready of the Desired are ready.
	Members        []api.MemberStatus
	Ready, Desired int
	Version        protocol.ServerVersion
	// Message says what is furthest from right.
	Message string
	// Change is what is left to do of a change to the spec, or "".
	Change string
	// Stall is a member's failure that needs a person, if there is any.
	Stall *Stall
	// Busy is true while data is being loaded, copied or moved, which may rightly take any time.
	Busy bool
	// Due is when the instance goes on, if it waits only for a time. HeldUntil is that of the maintenance window.
	Due, HeldUntil time.Time
	// Recheck is when the first wait for a time ends, whatever else is amiss, or zero.
	Recheck time.Time
	// Scale is the present number of what spec.scale counts.
	Scale int
}

// Assess judges a snapshot.
func Assess(s *Snapshot) Assessment {
	s = s.cached()
	a := Assessment{Available: s.available(), Desired: s.spec().MemberCount()}
	var firstUnready, firstFailure string
	for _, m := range s.Own() {
		health := s.health(m)
		if !health.OK() {
			firstUnready = cmp.Or(firstUnready, m.Name+": "+health.Message)
		}
		if health.Reason.IsFailure() {
			firstFailure = cmp.Or(firstFailure, m.Name+": "+health.Message)
			a.Stall = cmp.Or(a.Stall, s.memberStall(m, health))
		}
		a.Busy = a.Busy || m.movesData()
		if m.Shard != NoShard || s.State.Accepted.SentinelsOnly {
			a.add(s, m, health)
		}
	}
	firstUnready = cmp.Or(firstUnready, s.unreadyBeyondMembers())
	change := s.pendingChange()
	var timed string
	timed, a.Due, a.HeldUntil = s.timedWait()
	if change == "" && firstUnready == "" {
		change = timed
	} else {
		a.Due = time.Time{}
	}
	a.Scale, a.Recheck = s.scale(), s.firstWaitEnd(a.HeldUntil)

	a.Ready, a.Change = min(a.Ready, a.Desired), change
	a.Stall = cmp.Or(a.Stall, s.refusedPod(), s.unwritable(), s.stuckDeparture())
	a.Event = s.event(findings{failing: firstFailure != "", unready: firstUnready != "", changing: change != ""})
	a.Message = fmt.Sprintf("%d of %d members are ready", a.Ready, a.Desired)
	if detail := cmp.Or(firstFailure, firstUnready, change); detail != "" {
		a.Message += "; " + detail
	}
	switch {
	case a.Event == lifecycle.Halted:
		a.Message, a.Members = "stopped; the volumes are kept", nil
	case s.spec().Stopped:
		a.Message, a.Stall = fmt.Sprintf("stopping; %d pod(s) left", s.podCount()), s.stuckDeparture()
	}
	return a
}

// findings are what an assessment has found anywhere in the instance.
type findings struct{ failing, unready, changing bool }

// event returns what the findings mean to the lifecycle.
func (s *Snapshot) event(found findings) lifecycle.Event {
	stalled := len(s.Stalls) > 0
	changeIsHeld := stalled && !found.unready && s.State.Formed
	wasChanging := s.Phase == api.PhaseUpdating || s.Phase == api.PhaseStopped
	switch {
	case s.spec().Stopped && s.podCount() == 0:
		return lifecycle.Halted
	case s.spec().Stopped:
		return lifecycle.Changing
	case found.failing:
		return lifecycle.Broken
	case found.changing || changeIsHeld:
		return lifecycle.Changing
	case !found.unready:
		return lifecycle.Whole
	case wasChanging && !stalled:
		return lifecycle.Changing // The last member of the change is still coming up.
	}
	return lifecycle.Broken
}

func (s *Snapshot) podCount() int {
	return count(s.Own(), func(m Member) bool { return m.Pod != nil }) + s.Leftovers
}

// movesData reports whether a member is loading, copying or exporting data.
func (m Member) movesData() bool {
	r := m.Report
	return r != nil && (r.Syncing || r.State == protocol.Starting || r.HoldsWrites || m.cluster().Move.Running)
}

// unreadyBeyondMembers says what keeps an instance from being whole other than its own members, or "".
func (s *Snapshot) unreadyBeyondMembers() string {
	for _, m := range s.SharedSentinels {
		if health := s.syncHealth(m); !health.OK() {
			return m.Name + ": " + health.Message
		}
		if !s.peersAgree(m) {
			return m.Name + ": it has not met everyone"
		}
	}
	if unowned := s.arch().unownedSlots(s); len(unowned) > 0 {
		return fmt.Sprintf("slots %s have no owner", unowned)
	}
	if len(s.staleNodes()) > 0 {
		return "the cluster still lists a node that is gone"
	}
	return ""
}

func (a *Assessment) add(s *Snapshot, m Member, health Health) {
	if health.OK() {
		a.Ready++
	}
	status := api.MemberStatus{
		Pod: m.Name, Shard: int32(m.Shard), // The CRD bounds it.
		Ready: health.OK(), Reason: health.Reason, Message: health.Message,
	}
	if m.Pod != nil {
		status.Node, status.Role = m.Pod.Node.Name, s.role(m)
		if m.Pod.IP != "" {
			status.Address = protocol.Endpoint{Host: m.Pod.IP, Port: s.spec().Ports().Main()}.String()
		}
	}
	if m.Report != nil {
		status.Slots = m.cluster().Self.Slots.String()
		if a.Version == "" || m.Report.Version.Number() < a.Version.Number() {
			a.Version = m.Report.Version
		}
	}
	a.Members = append(a.Members, status)
}

// memberStall returns the stall of a failing member, or nil if the failure may pass by itself, as when a node is lost or
// no node has room for the pod.
func (s *Snapshot) memberStall(m Member, failure Health) *Stall {
	message, r := m.Name+": "+failure.Message, m.Report
	// Damaged files are no stall here: another member's copy replaces them, or fillVacancies asks for a person.
	agentGaveUp := r != nil && (r.Problem != "" && !r.Copy.Damaged || r.DiskProblem != "")
	neverStarted := func(m Member) bool { return m.Pod != nil && !m.Pod.HasRun && m.Pod.Trouble != "" && !s.awaitsNode(m) }
	switch {
	case !s.downgrade(m).OK():
		return &Stall{api.ReasonDowngrade, message}
	case failure.Reason == api.MemberNodeLost || s.awaitsNode(m):
		return nil
	case m.Running() && !replicationFailure(r).OK():
		return &Stall{api.ReasonSyncFailed, message}
	case s.isCanary(m) || agentGaveUp:
		return &Stall{api.ReasonMemberFailed, message}
	case s.State.Formed && m.Shard != NoShard && all(s.Shards[m.Shard].Members, neverStarted):
		return &Stall{api.ReasonMemberFailed, fmt.Sprintf("no pod of shard %d can start; %s", m.Shard, message)}
	}
	return nil
}

// refusedPod is the stall of a StatefulSet whose pod a quota or a policy has long kept out.
func (s *Snapshot) refusedPod() *Stall {
	for _, set := range s.sets() {
		if set.Refusal != "" && s.getsNoPod(set) {
			return &Stall{api.ReasonRefused, "Kubernetes refuses a pod of StatefulSet " + set.Name + ": " + set.Refusal}
		}
	}
	return nil
}

// unwritable is the stall of an instance that refuses every write even when it is whole.
func (s *Snapshot) unwritable() *Stall {
	needed, replicas := s.spec().ReplicasToWrite(), s.spec().ShardSize()-1
	if needed <= replicas {
		return nil
	}
	return &Stall{api.ReasonInvalidConfig, fmt.Sprintf("spec.config.min-replicas-to-write is %d and a shard has %d replica(s), "+
		"so every write fails: lower it, or raise replicasPerShard", needed, replicas)}
}

// StuckAfter is how long an instance that is not whole may show no progress before it is Stalled.
const StuckAfter = 5 * time.Minute

// Stuck returns the stall of an instance whose message has been the same for a time, or nil. It is for causes that no rule knows.
func (a Assessment) Stuck(message string, unchanged time.Duration) *Stall {
	if a.Event == lifecycle.Whole || a.Event == lifecycle.Halted || a.Busy || !a.Due.IsZero() || unchanged < StuckAfter {
		return nil
	}
	return &Stall{api.ReasonNoProgress, "nothing has changed for five minutes: " + message + "; the Events and logs of the pods may say why"}
}

// pendingChange says what is left to do of a change to the spec, or "".
func (s *Snapshot) pendingChange() string {
	if pending := s.restorePending(); pending != "" {
		return pending
	}
	for _, change := range s.Changes {
		if change.Until.IsZero() && (change.Kind != staged.TLS || !s.restartsAreHeld()) {
			return change.Message
		}
	}
	if len(s.Shards) != s.spec().ShardCount() {
		return fmt.Sprintf("going from %d shards to %d", len(s.Shards), s.spec().ShardCount())
	}
	for i, shard := range s.Shards {
		if len(shard.Members) != s.spec().ShardSize() {
			return fmt.Sprintf("shard %d has %d members and is to have %d", i, len(shard.Members), s.spec().ShardSize())
		}
	}
	if move, ok := s.arch().nextMove(s); ok {
		return move.progress
	}
	if s.moveRunning() || len(s.openSlots()) > 0 {
		return "slots are moving"
	}
	for _, m := range s.Members() {
		if m.Running() && m.Report.Compacting && s.outdated(m) {
			return m.Name + " rewrites its files before its memory limit falls"
		}
	}
	isDue := s.outdated
	if s.restartsAreHeld() {
		isDue = s.needsNewPod
	}
	if outdated := count(s.Own(), isDue); outdated > 0 {
		return fmt.Sprintf("%d pod(s) to update", outdated)
	}
	for _, m := range s.Members() {
		if m.Claim != nil && m.Claim.Growing {
			return "the volume of " + m.Name + " is growing"
		}
	}
	if s.Leftovers > 0 {
		return fmt.Sprintf("%d pod(s) are shutting down", s.Leftovers)
	}
	return s.Awaited
}

// timedWait says what waits only for a time, and until when. That may be days, so it hides nothing else that is amiss.
func (s *Snapshot) timedWait() (message string, due, window time.Time) {
	message, window = s.heldByWindow()
	for _, change := range s.Changes {
		if !change.Until.IsZero() {
			return change.Message, change.Until, window
		}
	}
	return message, window, window
}

func (s *Snapshot) firstWaitEnd(window time.Time) time.Time {
	first := window
	for _, change := range s.Changes {
		if change.Until.After(s.Now) && (first.IsZero() || change.Until.Before(first)) {
			first = change.Until
		}
	}
	return first
}

// scale returns the present number of what spec.scale counts.
func (s *Snapshot) scale() int {
	if s.arch().sharded() || len(s.Shards) == 0 {
		return len(s.Shards)
	}
	return len(s.Shards[0].Members) - 1
}
