package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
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
	// Stall is a member's trouble that needs a person, if there is any.
	Stall *Stall
	// Busy is true while data is being loaded, copied or moved, which may rightly take any time.
	Busy bool
}

// Assess judges a snapshot.
func Assess(s *Snapshot) Assessment {
	a := Assessment{Available: s.available(), Desired: s.spec().MemberCount()}
	var firstUnready, firstTrouble string
	for _, m := range s.Own() {
		why := s.unready(m)
		if why != "" {
			firstUnready = cmp.Or(firstUnready, m.Name+": "+why)
		}
		if trouble := s.trouble(m); trouble != "" {
			firstTrouble = cmp.Or(firstTrouble, m.Name+": "+trouble)
			a.Stall = cmp.Or(a.Stall, s.memberStall(m, m.Name+": "+trouble))
		}
		a.Busy = a.Busy || m.Report != nil && (m.Report.Syncing || m.Report.State == protocol.Starting || m.Report.HoldsWrites) || m.cluster().Move.Running
		if m.Shard != NoShard || s.spec().SentinelsOnly {
			a.add(s, m, why == "")
		}
	}
	for _, m := range s.SharedSentinels {
		if why := s.lag(m); why != "" || s.disagreement(m) != "" {
			firstUnready = cmp.Or(firstUnready, m.Name+": "+cmp.Or(why, "it has not met everyone"))
		}
	}
	a.Ready, a.Stall = min(a.Ready, a.Desired), cmp.Or(a.Stall, s.unwritable())
	if unowned := s.unowned(); len(unowned) > 0 {
		firstUnready = cmp.Or(firstUnready, fmt.Sprintf("slots %s have no owner", unowned))
	}
	if len(s.ghosts()) > 0 {
		firstUnready = cmp.Or(firstUnready, "the cluster still lists a node that is gone")
	}

	change := s.pendingChange()
	wasChanging := s.Phase == api.PhaseUpdating || s.Phase == api.PhaseStopped
	a.Message = fmt.Sprintf("%d of %d members are ready", a.Ready, a.Desired)
	if detail := cmp.Or(firstTrouble, firstUnready, change); detail != "" {
		a.Message += "; " + detail
	}
	switch pods := len(those(s.Own(), func(m Member) bool { return m.Pod != nil })) + s.Leftovers; {
	case s.spec().Stopped && pods == 0:
		a.Event, a.Message, a.Members = lifecycle.Halted, "stopped; the volumes are kept", nil
	case s.spec().Stopped:
		a.Event, a.Message, a.Stall = lifecycle.Changing, fmt.Sprintf("stopping; %d pod(s) left", pods), nil
	case firstTrouble != "":
		a.Event = lifecycle.Broken
	case change != "" || len(s.Stalls) > 0 && firstUnready == "" && s.State.Formed:
		a.Event = lifecycle.Changing
	case firstUnready == "":
		a.Event = lifecycle.Whole
	case wasChanging && len(s.Stalls) == 0:
		a.Event = lifecycle.Changing // The last member of the change is still coming up.
	default:
		a.Event = lifecycle.Broken
	}
	return a
}

func (a *Assessment) add(s *Snapshot, m Member, ready bool) {
	if ready {
		a.Ready++
	}
	status := api.MemberStatus{Pod: m.Name, Shard: int32(m.Shard), Ready: ready} // The CRD bounds it.
	if m.Pod != nil {
		status.Node, status.Role = m.Pod.Node.Name, s.role(m)
		if m.Pod.IP != "" {
			status.Address = protocol.Endpoint{Host: m.Pod.IP, Port: protocol.ServerPort}.String()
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

// memberStall tells a trouble that needs a person from one that may pass, such as a lost node or a full cluster.
func (s *Snapshot) memberStall(m Member, message string) *Stall {
	switch {
	case s.downgrade(m) != "":
		return &Stall{api.ReasonDowngrade, message}
	case m.onLostNode():
		return nil
	case m.Running() && replicationFault(m.Report) != "":
		return &Stall{api.ReasonSyncFailed, message}
	case s.isCanary(m) || m.Report != nil && (m.Report.Problem != "" && !m.Report.Copy.Damaged || m.Report.DiskProblem != ""):
		return &Stall{api.ReasonMemberFailed, message}
	case s.State.Formed && m.Shard != NoShard && all(s.Shards[m.Shard].Members, func(m Member) bool { return m.Pod != nil && !m.Pod.HasRun && m.Pod.Trouble != "" }):
		return &Stall{api.ReasonMemberFailed, fmt.Sprintf("no pod of shard %d can start; %s", m.Shard, message)}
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
	if a.Event == lifecycle.Whole || a.Event == lifecycle.Halted || a.Busy || unchanged < StuckAfter {
		return nil
	}
	return &Stall{api.ReasonNoProgress, "nothing has changed for five minutes: " + message + "; the Events and logs of the pods may say why"}
}

// pendingChange says what is left to do of a change to the spec, or "".
func (s *Snapshot) pendingChange() string {
	if pending := s.restorePending(); pending != "" {
		return pending
	}
	if len(s.Shards) != s.spec().ShardCount() {
		return fmt.Sprintf("going from %d shards to %d", len(s.Shards), s.spec().ShardCount())
	}
	for i, shard := range s.Shards {
		if len(shard.Members) != s.spec().ShardSize() {
			return fmt.Sprintf("shard %d has %d members and is to have %d", i, len(shard.Members), s.spec().ShardSize())
		}
	}
	if move, ok := s.nextMove(); ok {
		return move.progress
	}
	if slices.ContainsFunc(s.Members(), func(m Member) bool { return m.cluster().Move.Running }) || len(s.openSlots()) > 0 {
		return "slots are moving"
	}
	if compacting := those(s.Members(), func(m Member) bool { return m.Running() && m.Report.Compacting && s.outdated(m) }); len(compacting) > 0 {
		return compacting[0].Name + " rewrites its files before its memory limit falls"
	}
	if behind := those(s.Own(), s.outdated); len(behind) > 0 {
		return fmt.Sprintf("%d pod(s) to update", len(behind))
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
