package member

import (
	"context"
	"math"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// A server loads all that its files ever held before it replays the deletions, and evicts nothing meanwhile. So before a
// memory limit falls, the files are written anew from what is left.

const (
	// evictionWait is how long a server that is above its new maxmemory must have evicted nothing.
	evictionWait    = 10 * time.Second
	compactionRetry = 5 * time.Second
)

// compaction is the rewrite of the files for one maxmemory.
type compaction struct {
	maxMemory int64
	// lowest is the least memory that the server has used since, as it did at fellAt.
	lowest            int64
	fellAt, startedAt time.Time
	// children is the count of rewrites or saves that includes this one.
	children int64
	done     bool
}

// compacting reports whether the files may not load under the limit that the member is about to get.
func (s state) compacting(bundle *protocol.Bundle, name string) bool {
	self, _ := bundle.Member(name)
	hasFiles := bundle.Persistent || s.info.AOFEnabled
	done := s.compaction.done && s.compaction.maxMemory == self.MaxMemory
	return self.Shrinking && hasFiles && s.info.PeakMemory > self.MaxMemory && !done
}

func (a *agent) compact(ctx context.Context) error {
	bundle, s := a.bundles.Current(), a.read()
	self, _ := bundle.Member(a.Name)
	if !self.Shrinking {
		a.update(func(s *state) { s.compaction = compaction{} })
	}
	if !s.compacting(bundle, a.Name) || s.applied != bundle.Generation || s.info.Forked {
		return nil
	}
	c := s.compaction
	if c.maxMemory != self.MaxMemory {
		c = compaction{maxMemory: self.MaxMemory, lowest: math.MaxInt64}
	}
	if s.info.UsedMemory < c.lowest-c.lowest/100 {
		c.lowest, c.fellAt = s.info.UsedMemory, time.Now()
	}
	begun, rewrite := s.info.Saves, a.server.Save
	if s.info.AOFEnabled {
		begun, rewrite = s.info.Rewrites, a.server.RewriteAOF
	}
	var err error
	switch evicting := s.info.UsedMemory > self.MaxMemory*21/20 && time.Since(c.fellAt) < evictionWait; {
	case c.children != 0 && begun >= c.children && s.info.DiskProblem == "":
		c.done = true
	case !evicting && time.Since(c.startedAt) > compactionRetry:
		c.startedAt, c.children = time.Now(), begun+1
		err = rewrite(ctx)
	}
	a.update(func(s *state) { s.compaction = c })
	return err
}
