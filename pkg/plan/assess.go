package plan

import (
	"cmp"
	"fmt"
	"slices"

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
		if trouble := s.trouble(m); trouble != "" && firstTrouble == "" {
			firstTrouble = m.Name + ": " + trouble
			a.Stall = s.memberStall(m, firstTrouble)
		}
		if m.Shard != NoShard || s.spec().SentinelsOnly {
			a.add(s, m, why == "")
		}
	}
	for _, m := range s.SharedSentinels {
		if why := s.lag(m); why != "" || s.disagreement(m) != "" {
			firstUnready = cmp.Or(firstUnready, m.Name+": "+cmp.Or(why, "it has not met everyone"))
		}
	}
	a.Ready = min(a.Ready, a.Desired)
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
	case s.isCanary(m) || m.Report != nil && (m.Report.Problem != "" && !m.Report.Copy.Damaged || m.Report.DiskProblem != ""):
		return &Stall{api.ReasonMemberFailed, message}
	}
	return nil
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
