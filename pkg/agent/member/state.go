package member

import (
	"context"
	"errors"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// state is all that the agent knows. Its maps, slices and pointers are replaced, never changed, so a copy is safe to read.
type state struct {
	server protocol.ServerState
	// booted is true once the server has loaded its files.
	booted, stopping bool
	problem          string
	diskProblem      string
	changedAt        time.Time
	// failedSaveStopsWrites follows the server's options.
	failedSaveStopsWrites bool

	process *pod.Process
	// suspended is true while the agent keeps the server stopped, and terminating once it has told it to exit.
	suspended, terminating bool
	killedFor              string
	stall                  stall
	// busyAt is when the server was last found busy, and busyFor how long it had then been so.
	busyAt  time.Time
	busyFor time.Duration
	hold    hold
	// holdAskedAt is when a replica last asked for one.
	holdAskedAt time.Time
	compaction  compaction

	// The last look at the server.
	info       valkey.Info
	cluster    *protocol.ClusterView
	answeredAt time.Time
	missedLook bool
	// linkedAt is when a look last found the link to a primary up.
	linkedAt   time.Time
	leftBehind bool
	upstream   upstream
	writes     writes
	notices    []protocol.Notice
	// isolatedAt is when a cluster's replica last found itself cut off, and witnessed what other shards' primaries have told it.
	isolatedAt time.Time
	witnessed  []protocol.GroupView

	applied       int64
	restartNeeded bool
	rejected      map[string]string

	copy    protocol.Copy
	restore protocol.RestoreReport
	// adopted is the replication stream that copy.Term was learnt or begun for.
	adopted string
	// admitted is true when the copy is fit to serve, and open when the port really listens.
	admitted, open bool

	confirmed, superseded bool
	// lone is true when the shard has no other member, and so no one to be promoted.
	lone               bool
	why                protocol.Promotion
	lease              lease
	fenced, wantsVouch bool
	yieldUntil         time.Time
	// heldAt is when the member, in this term, last began to hold its writes for a successor.
	heldAt      time.Time
	yielded     bool
	revoked     int64
	revokedAt   time.Time
	demotedAt   time.Time
	dismissedAt time.Time
	// ledUntil is when the member last lost the primary role.
	ledUntil time.Time

	promisedTo string
	promisedAt time.Time
	// excusedAt is when the primary's agent last said that its server is alive, whatever the cluster believes.
	excusedAt time.Time
	// promoting is true while the member is taking the role, and so makes no more promises.
	promoting, preferred bool
	takeover             attempts
	vacantSince          time.Time
	// sawNoCopy is true when the last survey found no member that holds a copy.
	sawNoCopy bool

	// founding is true from the start of a new cluster until it first is whole.
	founding     bool
	move         protocol.Move
	lastMove     int64
	moveFailures int
	retryMoveAt  time.Time
	// movedAt is when an atomic move last ended.
	movedAt time.Time
	// snapshotLoad is the value of repl-diskless-load, once it has been chosen.
	snapshotLoad string
}

func (s state) primary() bool  { return s.confirmed && s.info.Primary }
func (s state) yielding() bool { return !s.yieldUntil.IsZero() }
func (s state) linked() bool   { return s.info.LinkUp && s.copy.Live && s.adopted == s.info.Stream }

// barred reports whether the member must not be promoted while another's volume may return.
func (s state) barred(bundle *protocol.Bundle) bool {
	return s.leftBehind || bundle.Persistent && s.copy.Skipped
}

// keptNotices is how many an operator that was away can still be told of.
const keptNotices = 8

func (s *state) notify(notice protocol.Notice) {
	notice.At = time.Now().UnixNano()
	s.notices = slices.Concat(s.notices[max(0, len(s.notices)+1-keptNotices):], []protocol.Notice{notice})
}

// following returns the member of this shard that the server replicates from, or "".
func (s state) following(bundle *protocol.Bundle, name string) string {
	self, _ := bundle.Member(name)
	if s.info.Primary {
		return ""
	}
	return protocol.NameAt(bundle.Shard(self.Shard), s.info.Upstream)
}

func (s state) silence(bundle *protocol.Bundle) protocol.Silence {
	switch unheard := time.Since(s.promisedAt); {
	case bundle.Authority == protocol.ByCluster || s.confirmed || unheard < bundle.FailureTimeout/2:
		return protocol.Heard
	case unheard < bundle.FailureTimeout:
		return protocol.Quiet
	}
	return protocol.Silent
}

// awaitsFirstPrimary reports whether the member has no copy and has seen no primary. Whichever is appointed says so.
func (s state) awaitsFirstPrimary() bool {
	return s.server == protocol.Running && s.copy.Term == 0 && s.sawNoCopy
}

// stranded reports whether the authority has had time enough to promote this member.
func (s state) stranded(bundle *protocol.Bundle) bool {
	patience := bundle.FailureTimeout + 2*time.Second
	if bundle.Authority == protocol.ByCluster {
		patience = 1500 * time.Millisecond // A vote takes milliseconds if there is a majority to give it.
	}
	return !s.vacantSince.IsZero() && time.Since(s.vacantSince) > patience
}

// settled reports whether the member has a role that needs no look at its peers.
func (s state) settled(bundle *protocol.Bundle, name string) bool {
	following := s.following(bundle, name)
	switch {
	case s.server != protocol.Running || s.founding || !s.open:
		return false
	case s.cluster != nil && s.primary():
		return len(s.cluster.Self.Slots) > 0
	case s.cluster != nil:
		upstream, _ := s.cluster.Peer(s.cluster.Self.PrimaryID)
		return s.linked() && following != "" && !upstream.Failing && !upstream.Replaced
	case s.primary():
		return !s.fenced && !s.yielding() && !s.superseded && s.lease.regrantedAt.IsZero()
	}
	return s.linked() && following == s.promisedTo && s.silence(bundle) == protocol.Heard
}

// slowness is how long a server that has been busy of late took to answer, within bounds.
func (s state) slowness() time.Duration {
	const longest = 5 * time.Second
	if time.Since(s.busyAt) > longest {
		return 0
	}
	return min(s.busyFor, longest)
}

// look refreshes what is known of the server. It waits longer for one that is slow, or nothing would ever be done to it.
func (a *agent) look(ctx context.Context) error {
	const commandsPerLook = 6 // Those of this look and of the one before it.
	s := a.read()
	if s.stall.frozen() {
		return a.looks.Take(ctx, a.lookNow)
	}
	ctx, cancel := context.WithTimeout(ctx, commandsPerLook*(slowAfter+s.slowness()))
	defer cancel()
	return a.looks.Await(ctx, a.lookNow)
}

func (a *agent) lookNow(ctx context.Context) error {
	if s := a.read(); s.server == protocol.Failed || s.server == protocol.Exited {
		return nil
	}

	bundle := a.bundles.Current()
	info, err := a.server.Info(ctx)
	var cluster *protocol.ClusterView
	if err == nil && bundle.Authority == protocol.ByCluster {
		cluster, err = a.lookAtCluster(ctx, bundle)
	}
	if errors.Is(err, valkey.ErrBusy) || errors.Is(err, valkey.ErrFull) {
		return err // That is for the watchdog.
	}
	a.update(func(s *state) {
		s.missedLook = err != nil
		switch {
		case s.server == protocol.Failed || s.server == protocol.Exited:
		case err == nil:
			s.noticeWrites(info)
			s.noticeSkips(info, bundle)
			s.noticeFullSyncs(info)
			s.noticeReload(info, bundle)
			receives := !s.info.LinkUp || info.Offset > s.info.Offset
			s.info, s.cluster, s.answeredAt = info, cluster, time.Now()
			s.noticeIsolation()
			if s.linked() {
				s.linkedAt, s.leftBehind = s.answeredAt, s.leftBehind && !receives
			}
			s.booted = s.booted || !info.Loading
			s.server = protocol.Running
			if info.Loading {
				s.server = protocol.Starting
			}
		case s.booted && time.Since(s.answeredAt) > unresponsiveAfter(bundle):
			s.server = protocol.Unresponsive
		}
	})
	return err
}

// Report implements pod.Service.
func (a *agent) Report(ctx context.Context) *protocol.Report {
	// A server that has stopped answering is left to the main loop, or it would slow every decision about replacing it.
	if s := a.read(); !s.booted || !s.missedLook && s.stall.since.IsZero() {
		_ = a.looks.Take(ctx, a.lookNow) // A failure shows in the report.
	}
	return a.publish()
}

// Ready implements pod.Service. A replica stays ready when it loses its primary, so that it can serve the moment it is
// promoted. One that skipped commands does not, so that its budget keeps a drain from taking the primary.
func (a *agent) Ready(report *protocol.Report) bool {
	return report.State == protocol.Running && report.Open && !report.Copy.Skipped && (report.Cluster == nil || report.Cluster.OK)
}

// publish reports the state as it stands, and wakes the main loop if that is news.
func (a *agent) publish() *protocol.Report {
	a.mu.Lock()
	defer a.mu.Unlock()
	report := a.report(a.state, a.bundles.Current())
	if a.feed.Publish(report) {
		a.state.changedAt = time.Now()
		a.wake.Raise()
	}
	return report
}

func (a *agent) report(s state, bundle *protocol.Bundle) *protocol.Report {
	report := &protocol.Report{
		Member: a.Name, Generation: s.applied, State: s.server, Version: a.version,
		Problem: s.problem, DiskProblem: s.diskProblem, RestartNeeded: s.restartNeeded, Stopping: s.stopping,
		Demoted: !s.demotedAt.IsZero() && s.dismissedAt.IsZero(),
		Copy:    s.copy, Restore: s.restore, RejectedAccounts: s.rejected, Notices: s.notices, Groups: s.witnessed,
		Gauges: protocol.Gauges{
			Offset: s.info.Offset, Keys: s.info.Keys, Databases: s.info.Databases,
			UsedMemory: s.info.UsedMemory, DataMemory: s.info.DataMemory, Clock: time.Since(a.started),
		},
	}
	if !s.booted || s.server == protocol.Exited {
		return report
	}
	if s.info.DiskProblem != "" {
		report.DiskProblem = s.info.DiskProblem
	}
	report.StillWritable = report.DiskProblem != "" && !s.info.AOFWriteFailed && (!s.info.SaveFailed || !s.failedSaveStopsWrites)
	if s.server == protocol.Running && s.stall.busy() && s.stall.waited > min(unresponsiveAfter(bundle), busyTimeout(bundle)) {
		report.Busy, report.Overdue = s.stall.cause, s.stall.overdue
	}
	report.HoldsWrites, report.Compacting = s.hold.length() > bundle.FailureTimeout, s.compacting(bundle, a.Name)
	// A loader starts from the snapshot, and writes its append-only file afterwards.
	report.Copy.Unsaved = s.copy.Unsaved || s.restore.Load == protocol.Loaded && s.info.AOFEnabled && !s.info.AOFWhole
	report.Open = s.open
	report.Primary = s.primary()
	report.Claiming = s.info.Primary && !s.confirmed
	report.Following, report.Linked = s.following(bundle, a.Name), s.linked()
	report.Silence, report.Stranded = s.silence(bundle), s.stranded(bundle)
	report.LeftBehind, report.Takeover = s.barred(bundle), s.takeover.report()
	report.Syncing, report.SyncProblem = s.info.Syncing, s.syncProblem()
	if s.copy.Live && !s.info.Primary && !report.Linked && !s.linkedAt.IsZero() {
		report.Copy.UnlinkedAt = s.linkedAt.UnixMilli()
	}
	if report.Primary {
		report.Accepting = !s.fenced && !s.yielding() && !s.suspended
		report.Why, report.WantsVouch, report.Copy.Stream = s.why, s.wantsVouch, s.info.Stream
		report.Revocable, report.Revoked = !s.yielded, s.revoked
	}
	if s.cluster != nil {
		cluster := *s.cluster
		cluster.Move, cluster.LastMove = s.move, s.lastMove
		cluster.Move.BackingOff = s.move.Error != "" && time.Now().Before(s.retryMoveAt)
		report.Cluster = &cluster
	}
	return report
}
