package sim

import (
	"slices"
	"time"
)

// This file names the losses and second writers that docs/failures.md allows, and has what the judges share.

// cause is who is to answer for the end of a process or a file.
type cause int

const (
	byFault cause = iota
	// byUser is a deletion with a grace period.
	byUser
	byProduct
	// byScaleIn is the product's deletion of a volume that the spec no longer asks for.
	byScaleIn
	// byWatchdog is the agent's kill of a server that is only busy.
	byWatchdog
)

const (
	theTail        = "the tail"
	lastCopyHit    = "a fault hits the last copy"
	nothingStays   = "no replica that is in sync stays"
	memoryOnly     = "a replica without storage goes on"
	noWitness      = "no witness knew"
	lossAccepted   = "the loss was accepted"
	personsWord    = "a pod runs on after a force-delete"
	thawsCutOff    = "a frozen server thaws while it is cut off"
	busIsLate      = "a cluster primary hears of its successor late"
	electionIsLate = "an election overtakes a new primary"
	emptyTwice     = "a cluster's shard starts empty twice"
	holesOutrank   = "a copy with holes is ranked against a snapshot"
	filesByTime    = "files with no common offset rank by their time"
	removedRunsOn  = "a removed member runs on"
	clocksDiffer   = "clocks that are far apart"
	stallsAtVote   = "a cluster's replica stalls around its election"
	takeoverMissed = "a voter misses a takeover"
)

// longestLag is how late a write may reach a replica or a disk, with no fault.
const longestLag = 1200 * ms

// noticeTime is how long a primary may take to find that its replica is behind, and to say so.
func (o *oracle) noticeTime() time.Duration { return 2*(o.w.Timeout+time.Second) + 2*time.Second }

func (h *host) troubledSince(t instant) bool { return h.troubles > 0 || h.troubledAt >= t }

func (s *server) troubledSince(t instant) bool {
	return s.troubledAt >= t || s.alive && s.stalled() || s.host().troubledSince(t)
}

// ranOnSince reports whether a pod that a person deleted by force has been running since a time.
func (o *oracle) ranOnSince(t instant) bool {
	return slices.ContainsFunc(o.runsOn, func(p *pod) bool { return p.agent != nil || p.endedAt >= t })
}

func (o *oracle) isPrompt(from, to *host) bool {
	return o.w.connects(from, to) && o.w.path(from, to).delay == 0
}

// isDurable reports whether what is promised with storage holds. While that comes or goes, only what is promised without it does.
func (o *oracle) isDurable() bool {
	return o.w.kube.spec().Persistent() && !o.w.injector.storageCameOrWent
}
