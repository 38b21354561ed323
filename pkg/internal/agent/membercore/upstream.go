package membercore

import (
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

const (
	// A replica complains in passing when its primary changes. One that still does after syncGrace has a problem, which is
	// reported once syncPatience is over.
	syncGrace    = 5 * time.Second
	syncPatience = 15 * time.Second
	// futileSyncs is how many full syncs must come to nothing, one after the other, to count as a problem.
	futileSyncs = 3
)

// upstream is how replication from the primary goes.
type upstream struct {
	// complaint is the server's last warning about its link.
	complaint    string
	complainedAt time.Time
	// unsyncedSince is when the member began to see a primary that it is not in sync with, and problem is the reason.
	unsyncedSince time.Time
	problem       string
	// fullSyncs counts those from one primary since the link last held, and downAt is when it was last down.
	fullSyncs int
	downAt    time.Time
	// isNewer is true when the primary runs a later release, and skippedAt is when the server last failed to run its command.
	isNewer   bool
	skippedAt time.Time
	// dataMemory is what the primary's data takes.
	dataMemory int64
}

// observe counts the full syncs that a replica begins. Each may seem to go well, and the server complains of none.
func (up *upstream) observe(before valkey.Info, polled Polled, now time.Time) {
	up.complaint, up.complainedAt = polled.SyncComplaint, polled.ComplainedAt
	switch info := &polled.Info; {
	case info.Upstream != before.Upstream || info.LinkUp && !effect.Within(syncPatience, up.downAt, now):
		up.fullSyncs = 0
	case !info.LinkUp:
		up.downAt = now
		if info.Syncing && !before.Syncing {
			up.fullSyncs++
		}
	}
}

// judgeSync takes the server's complaint as the reason why it does not sync, once that has gone on for a while.
func (up *upstream) judgeSync(couldSync bool, info valkey.Info, now time.Time) {
	switch {
	case !couldSync:
		up.unsyncedSince, up.problem, up.fullSyncs = time.Time{}, "", 0
	case info.LinkUp:
		up.unsyncedSince, up.problem = time.Time{}, ""
	case up.unsyncedSince.IsZero():
		up.unsyncedSince = now
	case info.Syncing && !effect.Within(syncPatience, up.complainedAt, now):
		up.problem = ""
	case now.Sub(up.unsyncedSince) > syncPatience && up.complainedAt.After(up.unsyncedSince.Add(syncGrace)):
		up.problem = up.complaint
	}
}

// syncProblem is for a replica that is not linked.
func (up *upstream) syncProblem(loading bool) string {
	switch {
	case up.problem != "" && !loading:
		return up.problem
	case up.fullSyncs > futileSyncs:
		return "one full sync after another breaks off, and the primary's log says why; " +
			"if the writes during a sync overflow its buffer, raise the memory limit, or client-output-buffer-limit for replicas"
	}
	return ""
}
