package membercore

import (
	"cmp"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// Ready reports whether Services should route to a member. A replica stays ready when it loses its primary, so that it can
// serve the moment it is promoted. One that skipped commands does not, so that its budget keeps a drain from taking the primary.
func Ready(report *protocol.Report) bool {
	forwards := report.Demoted && report.Linked
	// A new primary is not ok in its first two seconds. Its probe and the routing update that follows fit into them.
	clusterIsUp := report.Cluster == nil || report.Cluster.OK || report.Cluster.Founding
	return report.State == protocol.Running && (report.Open || forwards) && !report.Copy.Skipped && clusterIsUp
}

// LastPoll returns the server's last INFO, and when that came.
func (c *Core) LastPoll() (valkey.Info, time.Time) { return c.server.info, c.server.answeredAt }

// publish emits the report as it stands, and returns it.
func (m *member) publish() *protocol.Report {
	report := m.report()
	m.out.Emit(effect.Publish{Report: report})
	m.reportIsStale = false
	return report
}

func (m *member) report() *protocol.Report {
	info, now := &m.server.info, m.out.Now
	r := &protocol.Report{
		Member: m.Name, Generation: m.configured.Generation, State: m.server.state, Version: m.Version,
		Problem: cmp.Or(m.server.startProblem, m.configured.Problem), DiskProblem: m.volume.problem,
		RestartNeeded: m.configured.RestartNeeded, RejectedAccounts: m.configured.RejectedAccounts,
		Access: m.configured.Access, AdmitsFollower: m.configured.AdmitsFollower,
		SwitchesPorts: true, HeedsSentinels: m.bundle.Authority == protocol.BySentinel,
		Stopping: m.stopping(), Demoted: m.replica.demotion.unacknowledged(),
		Copy: m.copy, Restore: m.restore, Notices: m.notices, Groups: m.witnessed,
		Gauges: protocol.Gauges{
			Offset: info.Offset, Keys: info.Keys, Databases: info.Databases, LastingKeys: info.Keys - info.ExpiringKeys,
			DiskUsed:   m.configured.DiskUsed,
			UsedMemory: info.UsedMemory, DataMemory: info.DataMemory, Clock: now.Sub(m.startedAt),
		},
	}
	if !m.server.booted || m.server.state == protocol.Exited {
		return r
	}
	m.describeServer(r)
	m.describeRole(r)
	if m.server.cluster != nil {
		cluster := *m.server.cluster
		cluster.Move, cluster.LastMove, cluster.Founding = m.export.report(now), m.export.startedAt, m.founding
		r.Cluster = &cluster
	}
	return r
}

func (m *member) describeServer(r *protocol.Report) {
	info := &m.server.info
	r.DiskProblem = cmp.Or(info.DiskProblem, r.DiskProblem)
	refusesWrites := info.AOFWriteFailed || info.SaveFailed && m.configured.FailedSaveStopsWrites
	r.StillWritable = r.DiskProblem != "" && !refusesWrites

	longBusy := m.stall.busy() && m.stall.waited > min(unresponsiveAfter(m.bundle), BusyTimeout(m.bundle))
	if m.server.state == protocol.Running && longBusy {
		r.Busy, r.Overdue = m.stall.cause, m.stall.overdue
	}
	r.HoldsWrites = m.hold.length(m.out.Now) > m.bundle.FailureTimeout
	r.Compacting, r.Open, r.Superseded = m.compacting(), m.gates.open, m.isHeldForGood()

	// A loader starts from the snapshot, and writes its append-only file afterwards.
	loaderIsSaving := m.restore.Load == protocol.Loaded && info.AOFEnabled && !info.AOFWhole
	r.Copy.Unsaved = m.copy.Unsaved || loaderIsSaving
}

func (m *member) describeRole(r *protocol.Report) {
	info := &m.server.info
	mayBePromoted := info.Primary || (m.stall.active() || m.server.missedPoll) && m.stoodForElection()
	r.Primary, r.Claiming = m.leads(), mayBePromoted && m.role != rolePrimary
	r.Following, r.Linked = m.following(), m.linked()
	r.Silence, r.Stranded = m.silence(), m.stranded()
	r.LeftBehind, r.Takeover = m.barred(), m.replica.takeovers.report(m.out.Now)
	r.Syncing = info.Syncing
	if !r.Linked {
		r.SyncProblem = m.replica.upstream.syncProblem(info.Loading)
	}
	if m.copy.Live && !info.Primary && !r.Linked && !m.replica.linkedAt.IsZero() {
		r.Copy.UnlinkedAt = m.replica.linkedAt.UnixMilli()
	}
	if r.Primary {
		r.Accepting = (!m.gates.fenced || m.isRegranted()) && !m.primary.pause.active() && !m.stall.suspended
		r.Why, r.WantsVouch, r.Copy.Stream = m.primary.why, m.primary.needsOperator, info.Stream
		r.Revocable, r.Revoked, r.AwaitsFirstLease = !m.primary.pause.unresolved, m.revoked.term, m.primary.awaitsFirstLease
	}
}

// silence is how long a replica has had no heartbeat, in the steps that matter to a lease.
func (m *member) silence() protocol.Silence {
	switch timeout := m.bundle.FailureTimeout; {
	case m.authority.traits().fencesItself || m.role == rolePrimary || m.out.Within(timeout/2, m.replica.grantedAt):
		return protocol.Heard
	case m.out.Within(timeout, m.replica.grantedAt):
		return protocol.Quiet
	}
	return protocol.Silent
}

// stranded reports whether the authority has had time enough to promote this member.
func (m *member) stranded() bool {
	since := m.replica.vacantSince
	return !since.IsZero() && m.out.Now.Sub(since) > m.authority.electionTime(m.bundle)
}
