package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

const (
	reasonRestoring = "Restoring"
	// mostRestarts ends a restore that breaks the same way each time, such as by running out of memory.
	mostRestarts = 4
	// LoaderOrdinal says which member of each shard is sent its snapshot.
	LoaderOrdinal = 0
)

// WhyNotRestore says what data a restore might replace, or "" if there can be none.
func (f Found) WhyNotRestore() string {
	switch {
	case len(f.Retained) > 0:
		const most = 6
		claims := strings.Join(f.Retained[:min(len(f.Retained), most)], ", ")
		if more := len(f.Retained) - most; more > 0 {
			claims += fmt.Sprintf(" and %d more", more)
		}
		return "ignoring spec.restoreFrom in favour of the retained volume(s) " + claims + waysToRestore
	case f.Started:
		return startedWithout
	}
	return ""
}

const (
	waysToRestore  = "; to restore, use another name, or delete the instance and its claims and create it again"
	startedWithout = "ignoring spec.restoreFrom, since the instance has started without it" + waysToRestore
)

// whyRestoreIsSkipped says why a spec that is about to be accepted restores nothing, or "". Only a new instance restores.
func whyRestoreIsSkipped(s state.State, wanted spec.Spec) string {
	source := func(from *api.RestoreFrom) string {
		if from == nil {
			return ""
		}
		location := api.Location{S3: ptr.Deref(from.S3, api.S3{}), Path: from.Path}
		return fmt.Sprintf("%s %s %q", from.BackupName, spec.URL(location), slices.Sorted(slices.Values(ptr.Deref(from.Paths, nil))))
	}
	switch {
	case wanted.RestoreFrom == nil || s.Restore != nil:
		return ""
	case source(wanted.RestoreFrom) != source(s.Accepted.RestoreFrom):
		return startedWithout
	}
	return s.RestoreSkipped
}

// RestoreIsOutdated reports whether an edit, which is often the fix, makes a restore start over. Removing restoreFrom
// does not: that would leave half the data.
func RestoreIsOutdated(s state.State, wanted spec.Spec) bool {
	return s.Restore != nil && wanted.RestoreFrom != nil && wanted.RestoreDigest() != s.Restore.Asked
}

// RestoresFrom reports whether an instance's spec names a backup, by name or by its place in a bucket.
func RestoresFrom(valkey *api.Valkey, backup *api.ValkeyBackup) bool {
	from, at := valkey.Spec.RestoreFrom, backup.Status.Location
	if from.S3 == nil || at == nil {
		return valkey.Namespace == backup.Namespace && from.BackupName == backup.Name
	}
	return from.S3.Bucket == at.S3.Bucket && strings.HasPrefix(task.Key(from.S3.Prefix, from.Path), task.Key(at.S3.Prefix, at.Path))
}

// Spread returns the contents of converted files as the members get them: already divided among the wanted shards.
func Spread(wanted spec.Spec, contents api.Contents) api.Contents {
	contents.Shards = int32(wanted.ShardCount())
	contents.ShardMemory = contents.Memory / int64(contents.Shards)
	return contents
}

// Unrestorable says why a spec cannot take a backup's contents, or "" if it can.
func Unrestorable(wanted spec.Spec, contents api.Contents) string {
	// A cache that was full when it was saved is a little over its limit. A server loads that, but takes no keys from
	// another shard beyond it unless it may evict.
	slack := 1.1
	if int(contents.Shards) > wanted.ShardCount() && !wanted.Evicts() {
		slack = 1
	}
	needed := fullest(wanted, state.Usage{Largest: contents.ShardMemory, Total: contents.Memory})
	switch capacity := wanted.Capacity(); {
	case contents.Shards > 1 && !wanted.IsCluster():
		return fmt.Sprintf("it has %d shards, and arch %s has one: create the instance with arch: cluster", contents.Shards, wanted.Arch)
	case int(contents.Databases) > wanted.Databases() && wanted.IsCluster():
		return fmt.Sprintf("it has keys in several databases, up to number %d, and a cluster has %d: use arch replica or failover, "+
			"or on Valkey 9 set config.cluster-databases", contents.Databases-1, wanted.Databases())
	case int(contents.Databases) > wanted.Databases():
		return fmt.Sprintf("it has keys in database %d: set config.databases to %d or more", contents.Databases-1, contents.Databases)
	case capacity > 0 && float64(needed) > slack*float64(capacity):
		return fmt.Sprintf("one member must hold %d MiB while it is restored, and has room for %d MiB: give it more memory, which can be lowered afterwards",
			needed/mebibyte, capacity/mebibyte)
	}
	return ""
}

// StartRestore returns the state of a new attempt, in which nothing is known of any shard.
func StartRestore(s state.State, wanted spec.Spec, restore state.Restore, now time.Time) state.State {
	restore.Attempt = now.UnixMilli()
	if s.Restore != nil {
		restore.Attempt = max(restore.Attempt, s.Restore.Attempt+1)
	}
	s.Restore, restore.Loaded = &restore, false
	s.Shards = grown(nil, max(restore.Shards, wanted.ShardCount()), func(int) int { return wanted.ShardSize() })
	return s
}

// Loaders returns the members that are sent a snapshot.
func (s *Snapshot) Loaders() []Member {
	var loaders []Member
	for _, shard := range s.Shards[:min(len(s.Shards), s.State.Restore.Shards)] {
		loaders = append(loaders, shard.Members[LoaderOrdinal])
	}
	return loaders
}

func (s *Snapshot) inAttempt(m Member) bool {
	return m.Report != nil && m.Report.Restore.Attempt == s.State.Restore.Attempt
}

func (s *Snapshot) loaded(m Member) bool {
	return s.inAttempt(m) && m.Report.Restore.Load == protocol.Loaded
}

// restoreBroken says what may have cost the restore a key, or "". No repair is trusted with that: the bucket still has
// everything and no client has written, so starting over loses nothing.
func (s *Snapshot) restoreBroken() string {
	// Plain files have no manifest to pin them. If they were replaced, a new Job would mix old shards with new ones.
	unattended := s.State.Restore.Converted && !s.State.Restore.Loaded && !s.RestoreJob.Exists
	for _, loader := range s.Loaders() {
		if unattended && s.inAttempt(loader) && (s.loaded(loader) || loader.Report.Restore.Load == protocol.Loading) {
			return "the Job that sent " + loader.Name + " its shard is gone"
		}
		if !s.inAttempt(loader) || s.loaded(loader) {
			continue
		}
		startedFromFiles := loader.Report.Restore.Load == "" && loader.Report.Copy.Term != 0
		if s.State.Restore.Loaded || s.RestoreJob.Succeeded || startedFromFiles {
			return loader.Name + " has restarted since it loaded its shard"
		}
	}
	for i, shard := range s.Shards {
		record := s.State.Shards[i]
		for n, m := range shard.Members {
			if !s.inAttempt(m) {
				continue
			}
			hadPrimary := record.Announced != 0
			notTheLoader := i < s.State.Restore.Shards && n != LoaderOrdinal
			laterTerm := hadPrimary && m.Report.Copy.Term != record.Announced
			tookOver := m.Report.Primary && (notTheLoader || laterTerm)
			demoted := hadPrimary && m.Name == record.Primary && !m.Report.Primary
			if tookOver || demoted {
				return fmt.Sprintf("shard %d has lost its first primary", i)
			}
		}
	}
	return ""
}

// restorePending says what a restore still waits for, or "".
func (s *Snapshot) restorePending() string {
	if s.State.Restore == nil {
		return ""
	}
	loaders := s.Loaders()
	switch done := count(loaders, s.loaded); {
	case s.restoreBroken() != "" || !all(s.Members(), s.inAttempt):
		return "restoring: waiting for every member to start"
	case done < len(loaders) || !s.State.Restore.Loaded:
		return fmt.Sprintf("restoring: %d of %d shard(s) loaded", done, len(loaders))
	case slices.ContainsFunc(loaders, func(m Member) bool { return m.Report.Copy.Unsaved }):
		return "restoring: writing the data to the volumes"
	}
	return ""
}

// superviseRestore reports whether the other rules may run, which they may once every shard is loaded.
func (p *planner) superviseRestore() bool {
	restore, members := *p.State.Restore, p.Members()
	holder := slices.IndexFunc(members, func(m Member) bool {
		return m.Report != nil && m.Report.Restore.Attempt == 0 && m.Report.Copy.Term != 0
	})
	if holder >= 0 {
		why := "ignoring spec.restoreFrom, since " + members[holder].Name + " already holds data" + waysToRestore
		p.plan.State.Restore, p.plan.State.RestoreSkipped = nil, why
		p.add(Step{Member: members[holder], Action: Announce{}, Reason: api.EventRestoreSkipped, Warning: true, Why: why})
		return false
	}
	why := p.restoreBroken()
	if why != "" && restore.Restarts >= mostRestarts {
		p.stall(api.ReasonRestoreFailed, fmt.Sprintf("the restore broke off %d times, last because %s; check the members' memory and logs, "+
			"then change spec.resources or spec.restartedAt to try again", restore.Restarts+1, why))
		return false
	}
	if why != "" {
		restore.Restarts++
		p.plan.State = StartRestore(p.plan.State, p.spec(), restore, p.Now)
		p.disrupt(Step{Member: members[0], Action: Announce{}, Reason: reasonRestoring, Warning: true, Why: "starting the restore over: " + why})
		return false
	}
	p.acceptDataLoss()
	p.replaceLostMembers()
	// No client has written yet, so outdated pods are all replaced at once.
	for _, m := range those(members, func(m Member) bool { return m.Pod != nil && !m.Pod.Terminating && !m.onLostNode() && p.outdated(m) }) {
		if p.setOf(m).Template == p.wantedRevision(m.Shard) && p.wouldGetWantedStorage(m) {
			p.replaceToUpdate(m, DeletePod{})
		}
	}
	if len(p.disrupted) > 0 || !all(members, p.inAttempt) {
		return false
	}
	// Only the Job knows what a conversion left out, and the Job is deleted when the restore ends.
	answered := !restore.Converted || p.RestoreJob.Succeeded
	if restore.Loaded || answered && all(p.Loaders(), p.loaded) {
		if leftOut := p.RestoreJob.Conversion.LeftOut; leftOut != "" && !restore.Loaded {
			p.add(Step{Member: members[0], Action: Announce{}, Reason: api.EventLeftOut, Warning: true, Why: "restoring: " + leftOut})
		}
		restore.Loaded = true
		p.plan.State.Restore = &restore
		return true
	}
	p.load()
	return false
}

// load has the Job run once the members that need no snapshot have shown that a server starts.
func (p *planner) load() {
	started := all(p.Members(), func(m Member) bool { return m.Running() || m.Report.Restore.Load != "" })
	switch job := p.RestoreJob; {
	case job.Failed:
		p.stall(api.ReasonRestoreFailed, fmt.Sprintf("the restore failed: %s; correct the spec, or delete Job %s to try again", job.Message, job.Name))
	case job.Exists && job.Message != "":
		p.progress("%s; %s", p.restorePending(), job.Message)
	case job.Exists:
		p.progress("%s", p.restorePending())
	case started && p.allows.Forming:
		p.disrupt(Step{Member: p.Loaders()[0], Action: StartRestoreJob{}, Reason: reasonRestoring, Why: "restoring from " + spec.URL(p.State.Restore.From)})
	}
}
