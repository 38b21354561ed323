package member

import (
	"context"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// A replica complains in passing when its primary changes. One that still does after syncGrace has a problem, which is
	// reported once syncPatience is over.
	syncGrace    = 5 * time.Second
	syncPatience = 15 * time.Second
	// skipsOver is how long a replica must have skipped no command before a new copy is worth a try.
	skipsOver = 30 * time.Second
	// futileSyncs is how many full syncs must come to nothing, one after the other, to count as a problem.
	futileSyncs = 3
)

// upstream is how replication from the primary goes.
type upstream struct {
	// unsyncedSince is when the member began to see a primary that it is not in sync with.
	unsyncedSince time.Time
	problem       string
	// fullSyncs counts those from one primary since the link last held, and busyAt is when it was last down.
	fullSyncs int
	busyAt    time.Time
	// isNewer is true when the primary runs a later release.
	isNewer   bool
	skippedAt time.Time
	// dataMemory is what the primary's data takes.
	dataMemory int64
}

// noticeSkips takes in that a replica failed to run commands of its primary, as it does with those of a later release. Its
// link stays up and its offset keeps pace.
func (s *state) noticeSkips(now valkey.Info, bundle *protocol.Bundle) {
	if s.booted && now.Skips > s.info.Skips && !s.info.Primary && (now.LinkUp || s.info.LinkUp) {
		s.upstream.skippedAt = time.Now()
	}
	// A cluster's replica also refuses commands about nodes that it has not met yet, and loses no key by that.
	if !s.upstream.skippedAt.IsZero() && s.copy.Live && (s.upstream.isNewer || bundle.Authority != protocol.ByCluster) {
		s.copy.Skipped = true
	}
}

// wantsResync reports whether a copy with holes is to be replaced now. Only a restart makes sure of a full sync.
func (s state) wantsResync() bool {
	return s.copy.Skipped && s.linked() && !s.stopping && time.Since(s.upstream.skippedAt) > skipsOver
}

// canResync reports whether there is a primary to copy. A link that was cut without a reset still counts as up for a minute.
func (a *agent) canResync(ctx context.Context) bool {
	primary, found := a.donor(ctx, a.bundles.Current())
	return found && primary.Report.Accepting && !primary.Report.Stopping
}

// noticeSync keeps the server's complaint as the reason why it does not sync, once that has gone on for a while.
func (s *state) noticeSync(seesPrimary bool, complaint string, complainedAt time.Time) {
	up := &s.upstream
	switch {
	case !seesPrimary || s.info.LinkUp:
		if up.unsyncedSince, up.problem = (time.Time{}), ""; !seesPrimary {
			up.fullSyncs = 0
		}
	case up.unsyncedSince.IsZero():
		up.unsyncedSince = time.Now()
	case s.info.Syncing && time.Since(complainedAt) > syncPatience:
		up.problem = ""
	case time.Since(up.unsyncedSince) > syncPatience && complainedAt.After(up.unsyncedSince.Add(syncGrace)):
		up.problem = complaint
	}
}

// noticeFullSyncs counts the full syncs that a replica begins. Each may seem to go well, and the server complains of none.
func (s *state) noticeFullSyncs(now valkey.Info) {
	switch up := &s.upstream; {
	case now.Upstream != s.info.Upstream || now.LinkUp && time.Since(up.busyAt) > syncPatience:
		up.fullSyncs = 0
	case !now.LinkUp:
		if up.busyAt = time.Now(); now.Syncing && !s.info.Syncing {
			up.fullSyncs++
		}
	}
}

// noticeReload takes in that a full sync replaces the data. One from the same primary keeps the replication ID, and yet the
// append-only file is stale until it is rewritten. One that breaks off may have emptied the server.
func (s *state) noticeReload(now valkey.Info, bundle *protocol.Bundle) {
	switch {
	case !s.booted || s.confirmed:
	case now.Loading || now.Syncing:
		s.copy.Unsaved = true
	case (s.info.Loading || s.info.Syncing && s.info.Keys > 0) && !now.LinkUp && now.Keys == 0 && !bundle.Persistent:
		s.copy, s.adopted, s.admitted = protocol.Copy{}, "", false
	}
}

// chooseSnapshotLoad keeps a replica without a volume off its node's disk. One that holds data keeps it until the new copy
// is whole: on the disk if it may, or else in memory if there is room. Failing both, eviction would take that data anyway.
func (s state) chooseSnapshotLoad(self protocol.Member, version protocol.ServerVersion) string {
	const agentAndLogs = 64 << 20
	incoming := max(s.info.DataMemory, s.upstream.dataMemory)
	roomForBoth := self.MaxMemory == 0 || s.info.DataMemory+incoming < self.MaxMemory
	switch {
	case self.DiskLimit == 0 || incoming+agentAndLogs < self.DiskLimit:
		return loadFromSocketIfEmpty
	case roomForBoth || !version.AtLeast("8.1"):
		return "swapdb"
	}
	return "flush-before-load"
}

const loadFromSocketIfEmpty = "on-empty-db"

func (s state) syncProblem() string {
	switch {
	case s.linked():
	case s.upstream.problem != "" && !s.info.Loading:
		return s.upstream.problem
	case s.upstream.fullSyncs > futileSyncs:
		return "one full sync after another breaks off, and the primary's log says why; " +
			"if the writes during a sync overflow its buffer, raise the memory limit, or client-output-buffer-limit for replicas"
	}
	return ""
}
