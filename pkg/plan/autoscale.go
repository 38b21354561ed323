package plan

import (
	"fmt"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

const (
	// growAt is the percentage of its room at which a shard or a volume grows. Growing takes time, and moving slots takes a fork.
	growAt = 70
	// From watchFrom percent on, a shard also grows if the present rate of writes would fill it within the time that growing may take.
	watchFrom   = 40
	resizeLead  = 30 * time.Second
	reshardLead = 2 * time.Minute
)

// Growth is a change to what autoscaling has granted.
type Growth struct {
	Granted spec.Size
	Denied  state.Denial
	// Why gives the figures. It is empty if no Event is due.
	Why string
}

// Autoscale returns what to grant beyond a spec: at most one step more than before, or less where the spec no longer allows as
// much. rate is how many bytes a second the fullest shard has lately gained.
func Autoscale(s *Snapshot, asked spec.Spec, rate int64) Growth {
	s = s.cached()
	own, granted := asked.Size(), s.State.Granted
	if granted == (spec.Size{}) && asked.Autoscaling == nil {
		return Growth{}
	}
	// A person who asks for as much has taken the grant over.
	beyond := func(granted, own int64) int64 { return granted * int64(btoi(own != 0 && granted > own)) }
	granted = spec.Size{
		Memory: beyond(granted.Memory, own.Memory), Shards: int(beyond(int64(granted.Shards), int64(own.Shards))), Storage: beyond(granted.Storage, own.Storage),
	}
	if !s.State.Formed || asked.Stopped {
		return Growth{Granted: granted}
	}
	if had := s.memoryToGoBackTo(granted.Memory); had != 0 {
		denied := state.Denial{Memory: granted.Memory, At: s.Now.UTC()}
		granted.Memory = beyond(had, own.Memory)
		return Growth{granted, denied, fmt.Sprintf("going back to a memory limit of %s, since the members cannot get %s", spec.Bytes(had), spec.Bytes(denied.Memory))}
	}
	var denied state.Denial
	if s.Now.Sub(s.State.Denied.At) < rejectionRetry {
		denied = s.State.Denied
	}
	for _, step := range []func(spec.Spec, spec.Size, int64) (spec.Size, string){s.releaseGrant, s.growMemory, s.growShards, s.growStorage} {
		if next, why := step(asked, granted, rate); why != "" {
			return Growth{next, denied, why}
		}
	}
	return Growth{Granted: granted, Denied: denied}
}

// memoryToGoBackTo returns the limit from before a grant that cannot be carried out, or 0. No one is watching, so a grant must
// never leave a member down.
func (s *Snapshot) memoryToGoBackTo(granted int64) int64 {
	if granted == 0 || granted != s.spec().MemoryLimit() {
		return 0
	}
	for _, m := range those(s.Members(), Member.Running) {
		wouldBeDown := s.spec().ShardSize() == 1 && s.hasVolume(m)
		if had := m.Pod.AppliedMemoryLimit; m.Pod.CannotResize && (m.Pod.ResizeForbidden || wouldBeDown) && had < granted {
			return had
		}
	}
	proven := s.State.ProvenServer.Resources.Limits.Memory().Value()
	if proven < granted && s.failedWith(s.Members(), s.wantedRevision(canaryShard)) {
		return proven
	}
	return 0
}

// memoryCanGrow is false at the ceiling, and for a while after Kubernetes has denied the next step.
func (s *Snapshot) memoryCanGrow(current spec.Spec) bool {
	limit := current.MemoryLimit()
	return limit != 0 && limit < current.Ceiling().Memory && s.State.Denied.Memory != min(2*limit, current.Ceiling().Memory)
}

// Fullest returns the memory of the fullest shard that eviction cannot free. A cache is always full, and that is no reason to grow.
func (s *Snapshot) Fullest() int64 {
	primaries, _ := s.primaries()
	var most int64
	for _, primary := range primaries {
		most = max(most, s.lastingMemory(primary.Report.Gauges))
	}
	return most
}

func (s *Snapshot) lastingMemory(g protocol.Gauges) int64 {
	switch {
	case s.spec().Evicts():
		return 0
	case s.spec().EvictsExpiring():
		return int64(float64(g.UsedMemory) * float64(g.LastingKeys) / float64(max(g.Keys, 1)))
	}
	return g.UsedMemory
}

// diskNeeded returns what the fullest volume would hold at the end of a rewrite.
func (s *Snapshot) diskNeeded() int64 {
	return s.largest(func(g protocol.Gauges) int64 { return max(g.DiskUsed, g.DataMemory) + g.DataMemory })
}

func nearlyFull(used, room int64) bool { return room != 0 && used*100 >= room*growAt }

func fillsWithin(lead time.Duration, used, room, rate int64) bool {
	return nearlyFull(used, room) || room != 0 && used*100 >= room*watchFrom && used+rate*int64(lead.Seconds()) >= room
}

// isResizing leaves out the members that do not run, or a lost node would keep the others from growing.
func (s *Snapshot) isResizing(current spec.Spec) bool {
	return s.spec().MemoryLimit() != current.MemoryLimit() || slices.ContainsFunc(s.Members(), func(m Member) bool {
		return m.Running() && (m.Pod.Resizing || m.Pod.CannotResize || m.Pod.Stamp.Size != s.wantedRevision(m.Shard).Size)
	})
}

func (s *Snapshot) growMemory(asked spec.Spec, granted spec.Size, rate int64) (spec.Size, string) {
	current, used := asked.GrownTo(granted), s.Fullest()
	limit, room := current.MemoryLimit(), current.Capacity()
	if !s.memoryCanGrow(current) || !fillsWithin(resizeLead, used, room, rate) || s.isResizing(current) {
		return granted, ""
	}
	granted.Memory = min(2*limit, asked.Ceiling().Memory)
	return granted, fmt.Sprintf("raising the memory limit from %s to %s: %s", spec.Bytes(limit), spec.Bytes(granted.Memory), describeFill(used, room, rate))
}

func (s *Snapshot) growShards(asked spec.Spec, granted spec.Size, rate int64) (spec.Size, string) {
	current, used := asked.GrownTo(granted), s.Fullest()
	count, room := current.ShardCount(), current.Capacity()
	if count >= asked.Ceiling().Shards || s.memoryCanGrow(current) || !fillsWithin(reshardLead, used, room, rate) {
		return granted, ""
	}
	_, everyShard := s.primaries()
	_, moves := s.arch().nextMove(s)
	if !everyShard || moves || s.moveRunning() || len(s.Shards) != count || s.isResizing(current) || s.isSkewed() {
		return granted, ""
	}
	// A single shard would relieve a large cluster by next to nothing.
	granted.Shards = min(count+(count+2)/3, asked.Ceiling().Shards)
	return granted, fmt.Sprintf("going from %d shards to %d: %s", count, granted.Shards, describeFill(used, room, rate))
}

// isSkewed reports whether one shard holds twice the average, as a big key or hash tag makes it. More shards would not relieve it.
func (s *Snapshot) isSkewed() bool {
	used := s.usage()
	return used.Largest*int64(len(s.Shards)) > 2*used.Total
}

func (s *Snapshot) growStorage(asked spec.Spec, granted spec.Size, _ int64) (spec.Size, string) {
	size, needed := asked.GrownTo(granted).Size().Storage, s.diskNeeded()
	isGrowing := slices.ContainsFunc(s.Members(), func(m Member) bool {
		return m.Running() && m.Claim != nil && (m.Claim.Growing || m.Claim.Volume.Size < size)
	})
	if size >= asked.Ceiling().Storage || !nearlyFull(needed, size) || isGrowing || s.changesStorage() || s.spec().Size().Storage != size {
		return granted, ""
	}
	granted.Storage = min(2*size, asked.Ceiling().Storage)
	return granted, fmt.Sprintf("growing the volumes from %s to %s: the fullest needs %d MiB for its files and their next rewrite",
		spec.Bytes(size), spec.Bytes(granted.Storage), needed/mebibyte)
}

func describeFill(used, room, rate int64) string {
	return fmt.Sprintf("the fullest shard holds %d MiB, has room for %d MiB and gains %d MiB a minute", used/mebibyte, room/mebibyte, 60*rate/mebibyte)
}

// releaseGrant gives back what is beyond the ceiling, once the data has room without it. What no member has ever had can go at once.
// Volumes stay, since only an edit of the storage may replace them.
func (s *Snapshot) releaseGrant(asked spec.Spec, granted spec.Size, _ int64) (spec.Size, string) {
	ceiling, next := asked.Ceiling(), granted
	_, everyShard := s.primaries()
	allowed := spec.Size{Memory: min(granted.Memory, ceiling.Memory), Shards: min(granted.Shards, ceiling.Shards)}
	smaller := asked.GrownTo(allowed)
	switch proven := s.State.ProvenServer.Resources.Limits.Memory().Value(); {
	case everyShard && !nearlyFull(fullest(smaller, s.usage()), smaller.Capacity()):
		next.Memory, next.Shards = allowed.Memory, allowed.Shards
	case proven != 0:
		next.Memory = min(granted.Memory, max(allowed.Memory, proven))
	}
	if has := s.largestClaim(); has != 0 {
		next.Storage = min(granted.Storage, max(ceiling.Storage, has))
	}
	if next == granted {
		return granted, ""
	}
	size := asked.GrownTo(next).Size()
	return next, fmt.Sprintf("giving back what spec.autoscaling no longer allows, which leaves %d shard(s) with a memory limit of %s and volumes of %s",
		size.Shards, spec.Bytes(size.Memory), spec.Bytes(size.Storage))
}

func (s *Snapshot) largestClaim() (most int64) {
	for _, m := range s.Members() {
		if m.Claim != nil {
			most = max(most, m.Claim.Volume.Size)
		}
	}
	return most
}

// autoscalingLimits says what is nearly full and cannot grow now. The words stay the same for as long as that lasts.
func (s *Snapshot) autoscalingLimits() (warnings []string) {
	ceiling, size, room := s.spec().Ceiling(), s.spec().Size(), s.spec().Capacity()
	if ceiling.Storage != 0 && size.Storage >= ceiling.Storage && nearlyFull(s.diskNeeded(), size.Storage) {
		warnings = append(warnings, fmt.Sprintf("a volume needs over %d%% of its %s, and has reached autoscaling.maxStorage: raise that, or delete keys",
			growAt, spec.Bytes(size.Storage)))
	}
	if granted := s.State.Granted; granted.Memory > ceiling.Memory || granted.Shards > ceiling.Shards {
		warnings = append(warnings, "the data needs more than the spec and spec.autoscaling allow, so the instance keeps its size until the data shrinks: "+
			"to keep it for good, copy status.autoscaling into the spec")
	}
	if ceiling.Memory == 0 && ceiling.Shards == 0 || s.memoryCanGrow(s.spec()) || !nearlyFull(s.Fullest(), room) {
		return warnings
	}
	full := fmt.Sprintf("a shard holds over %d%% of the %d MiB that it has room for", growAt, room/mebibyte)
	switch _, moves := s.arch().nextMove(s); {
	case size.Memory < ceiling.Memory:
		warnings = append(warnings, fmt.Sprintf("%s, and Kubernetes does not give the members %s: raise the namespace's quota or LimitRange, "+
			"or make room on their nodes", full, spec.Bytes(s.State.Denied.Memory)))
	case moves || len(s.Shards) != size.Shards:
	case size.Shards >= ceiling.Shards:
		warnings = append(warnings, full+", and autoscaling has reached its ceiling: raise maxMemory or maxShards, or delete keys")
	case s.State.Granted.Shards > size.Shards:
		warnings = append(warnings, full+", and new shards wait for the maintenance window: widen that, or raise autoscaling.maxMemory")
	case s.isSkewed():
		warnings = append(warnings, full+", and the others far less, so more shards would not help: split its big keys or hash tags, or raise autoscaling.maxMemory")
	}
	return warnings
}
