package plan

import (
	"cmp"
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

// trouble says what is wrong with a member that waiting will not cure, or "".
func (s *Snapshot) trouble(m Member) string { return cmp.Or(s.fault(m), s.overdue(m)) }

// fault is the trouble that a member or its pod reports, which is surer than that it takes long.
func (s *Snapshot) fault(m Member) string {
	switch {
	case m.Pod == nil || m.Pod.Terminating && !m.onLostNode():
		return ""
	case m.onLostNode():
		return "its node " + m.Pod.Node.Name + " does not answer"
	case m.Report == nil:
		return m.Pod.Trouble
	case m.Report.State == protocol.Failed:
		return "the server cannot start: " + m.Report.Problem
	case m.Report.State == protocol.Unresponsive:
		return "the server does not answer"
	case m.Report.Overdue:
		return "the server has been " + busyWith(m.Report.Busy) + " for longer than spec.busyTimeout"
	case m.Report.DiskProblem != "":
		return "it cannot save, so its disk may be full: " + m.Report.DiskProblem
	case m.Report.Problem != "":
		return m.Report.Problem
	}
	return cmp.Or(s.downgrade(m), replicationFault(m.Report), m.Pod.Trouble)
}

func replicationFault(r *protocol.Report) string {
	switch {
	case r.Copy.Skipped:
		return "it failed to run commands of its primary, and its log names them; it syncs afresh once they stop"
	case r.SyncProblem != "":
		return "it cannot sync from its primary: " + r.SyncProblem
	}
	return ""
}

func refusesWritesForDisk(r *protocol.Report) bool { return r.DiskProblem != "" && !r.StillWritable }

func busyWith(cause protocol.BusyCause) string {
	switch cause {
	case protocol.BusyWithScript:
		return "busy with a script"
	case protocol.BusyWithDisk:
		return "busy waiting for its disk"
	case protocol.BusyWithClients:
		return "closed to its agent by maxclients"
	default:
		return "busy with a slow command or script, or short of CPU,"
	}
}

// works reports whether a data member is in sync, or a Sentinel watches the primary.
func (s *Snapshot) works(m Member) bool { return s.lag(m) == "" }

// lag says what keeps a member from doing its job, or "". It asks nothing of the pod's readiness.
func (s *Snapshot) lag(m Member) string {
	switch {
	case m.Pod == nil:
		return "its pod does not exist yet; if that lasts, the StatefulSet's Events say why"
	case m.Pod.Terminating || m.Report != nil && m.Report.Stopping:
		return "its pod is shutting down"
	case m.Report == nil && m.down():
		return "its pod is starting"
	case m.Report == nil && m.Refused:
		return "connections to its agent are refused; if that lasts, open port 7379 to the operator"
	case m.Report == nil:
		return "its agent does not answer"
	case m.Report.Restore.Load == protocol.AwaitingLoad:
		return "it waits for its snapshot"
	case m.Report.State == protocol.Starting:
		return "it is loading its data"
	case !m.Running():
		return "its server is not running"
	case m.Shard == NoShard:
		return s.sentinelLag(m)
	}
	primary, hasPrimary := s.Shards[m.Shard].Primary()
	switch r := m.Report; {
	case !hasPrimary:
		return "its shard has no primary"
	case primary.Name == m.Name && !r.Accepting:
		return "it refuses writes until it hears its authority or all its replicas"
	case primary.Name == m.Name && r.HoldsWrites:
		return "it holds writes until a copy of its data is made, for want of memory"
	case primary.Name == m.Name:
		return ""
	case !r.Linked || r.Following != primary.Name || !slices.Contains(primary.Report.Copy.InSync, m.Name):
		return "it is syncing from " + primary.Name
	case r.Copy.Skipped:
		return "it has skipped commands of " + primary.Name
	case r.Copy.Unsaved:
		return "it is writing its data to its volume"
	}
	return ""
}

// NoShard is the shard of a Sentinel.
const NoShard = -1

func (s *Snapshot) sentinelLag(m Member) string {
	if s.spec().SentinelsOnly {
		// It has caught up once it watches as much as any other. Whether that is right is for each instance to judge.
		if slices.ContainsFunc(s.watchers(), func(other Member) bool { return other.Running() && len(other.Report.Groups) > len(m.Report.Groups) }) {
			return "it has not found every primary yet"
		}
		return ""
	}
	primary, hasPrimary := s.Shards[0].Primary()
	if len(m.Report.Groups) == 0 || !hasPrimary {
		return "it has no primary to watch"
	}
	if view := m.Report.Groups[0]; view.Primary != primary.Name || !view.Healthy || view.FailingOver {
		return "it does not yet see " + primary.Name + " as the primary"
	}
	return ""
}

// unready says why a member does not count as ready, or "" if it does.
func (s *Snapshot) unready(m Member) string {
	for _, check := range []func(Member) string{s.trouble, s.lag, s.unfinished, s.disagreement, s.misdirection} {
		if why := check(m); why != "" {
			return why
		}
	}
	return ""
}

// unfinished is for a member that works.
func (s *Snapshot) unfinished(m Member) string {
	switch {
	case m.Report.Generation != s.Generation:
		return "it is taking its configuration"
	case !m.Report.Open || m.Report.Demoted || !m.Pod.Ready || m.Pod.Role != s.role(m):
		return "Services do not route to it yet"
	}
	return ""
}

// disagreement says how a working member's peers see it otherwise than it sees itself, or "".
func (s *Snapshot) disagreement(m Member) string {
	if m.Shard == NoShard && !s.spec().SentinelsOnly {
		view := m.Report.Groups[0]
		if view.Peers < len(those(s.watchers(), Member.Running))-1 || view.Strangers > 0 {
			return "it has not met the other Sentinels"
		}
		for _, replica := range s.Shards[0].Members {
			if replica.Name != view.Primary && s.works(replica) && !slices.Contains(view.Candidates, replica.Name) {
				return "it has not met " + replica.Name
			}
		}
	}
	if !s.spec().IsCluster() {
		return ""
	}
	if !m.cluster().OK {
		return "its cluster state is not ok"
	}
	self := m.cluster().Self
	for _, other := range those(s.Members(), Member.Running) {
		seen, _ := other.cluster().Peer(self.ID)
		agrees := seen.Connected && !seen.Failing && seen.PrimaryID == self.PrimaryID && slices.Equal(seen.Slots, self.Slots)
		// A member that has only just come is the one that is behind, and says so itself.
		if other.Name != m.Name && !agrees && s.works(other) {
			return other.Name + " does not yet see it as it is"
		}
	}
	return ""
}

// misdirection names a cluster node that sends a member's clients to an address that it has left, or is "". A new address
// spreads by gossip. Replication does not use it, so unlike a disagreement it holds up no handover and no move.
func (s *Snapshot) misdirection(m Member) string {
	self := m.cluster().Self
	for _, other := range s.nodes() {
		if seen, known := other.cluster().Peer(self.ID); known && seen.Client != self.Client && s.works(other) {
			return other.Name + " does not yet send its clients to " + self.Client.String()
		}
	}
	return ""
}

// role returns the label that routes Services to a pod.
func (s *Snapshot) role(m Member) api.Role {
	if m.Shard == NoShard {
		return api.RoleSentinel
	}
	primary, hasPrimary := s.Shards[m.Shard].Primary()
	switch {
	case hasPrimary && s.mayBeSuperseded(s.Shards[m.Shard], primary):
		return m.Pod.Role
	case hasPrimary && primary.Name == m.Name:
		return api.RolePrimary
	case hasPrimary && m.Pod.Role == api.RolePrimary && !m.Running():
		return ""
	case m.unseen() || m.Report != nil && m.Report.State == protocol.Unresponsive:
		return m.Pod.Role // That the operator cannot see it does not mean that clients cannot.
	case m.Running() && m.Report.Copy.Live && !m.Report.Primary && (m.Report.Linked || !hasPrimary):
		return api.RoleReplica
	}
	return ""
}

// unowned returns the slots that no shard's primary claims.
func (s *Snapshot) unowned() slots.Set {
	if !s.spec().IsCluster() {
		return nil
	}
	unowned := slots.All()
	primaries, _ := s.primaries()
	for _, primary := range primaries {
		unowned = unowned.Without(primary.cluster().Self.Slots)
	}
	return unowned
}

// available reports whether every key can be written.
func (s *Snapshot) available() bool {
	if s.spec().SentinelsOnly {
		return 2*len(those(s.watchers(), Member.Running)) > len(s.watchers())
	}
	takesWrites := func(m Member) bool {
		r := m.Report
		blocked := refusesWritesForDisk(r) || r.Overdue || r.HoldsWrites
		return r.Accepting && r.Open && !blocked && (r.Cluster == nil || r.Cluster.OK) && len(r.Copy.InSync) >= s.spec().ReplicasToWrite()
	}
	primaries, everyShard := s.primaries()
	return (everyShard || s.spec().IsCluster()) && len(s.unowned()) == 0 && all(primaries, takesWrites)
}
