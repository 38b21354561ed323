package membercore

import (
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// volumeState is what the core knows of the volume.
type volumeState struct {
	volume.State
	// problem is why the record could not be written.
	problem string
	// aofOffAt is when the append-only file was found switched off, until a snapshot has taken its place.
	aofOffAt time.Time
	// aofIsStale is true from then until it has been switched on again and rewritten.
	aofIsStale bool
}

// changeVolume returns a task that calls a function on the volume.
func (m *member) changeVolume(change func(*volume.Volume) error) effect.Task {
	return func(done func(error)) {
		m.out.Emit(ChangeVolume{Change: change, Then: func(changed VolumeChanged) {
			m.volume.State = changed.State
			done(changed.Err)
		}})
	}
}

// syncRecord brings the copy's description up to date, and then the volume's record.
func (m *member) syncRecord(done func(error)) {
	info := &m.server.info
	// An append-only file that is switched off is the one to start from until a snapshot has taken its place.
	awaitsSnapshot := !info.AOFEnabled && m.volume.Record.AOF
	m.copy.Unsaved = m.copy.Unsaved && (info.AOFEnabled && !info.AOFWhole || awaitsSnapshot)
	if m.bundle.Restore == nil {
		m.restore = protocol.RestoreReport{}
	}
	// Replicas that stop together with their primary are not behind. A primary that looks for a successor takes writes meanwhile.
	stopsAtOnce := m.stopping() && (m.server.terminating || m.out.Within(time.Second, m.stoppingSince))
	if m.leads() && !stopsAtOnce {
		m.stream = info.Stream // The server takes a new one for its first replica.
		m.judgeReplicas()
	}

	next := m.volume.Record
	next.Restore = m.restore.Attempt
	// Until the append-only file has been rewritten after a full sync, it still holds the data from before.
	if m.copy.Live && !m.copy.Unsaved {
		next = next.Describing(m.copy, m.stream, m.Version)
	}
	next.Skipped = m.copy.Skipped
	next.Final = next.Final && !m.copy.Live
	var save effect.Task
	next.AOF, save = m.chooseDataFile()
	effect.EachOf(m.requestAcks, save, m.writeRecord(next))(done)
}

// chooseDataFile reports whether the append-only file is the one to start from. It changes over only once the other file is
// complete, and returns the task that makes it so.
func (m *member) chooseDataFile() (aof bool, save effect.Task) {
	info, v := &m.server.info, &m.volume
	v.aofIsStale = !info.AOFEnabled || v.aofIsStale && !info.AOFWhole
	switch {
	case info.AOFEnabled:
		v.aofOffAt = time.Time{}
		return v.Record.AOF || info.AOFWhole && !m.hasOnlyItsSnapshot(), effect.Nothing
	case !v.Record.AOF || !m.bundle.Persistent:
		return false, effect.Nothing
	case v.aofOffAt.IsZero():
		v.aofOffAt = m.out.Now
	case info.LastSave.After(v.aofOffAt):
		return false, effect.Nothing
	case !info.Saving:
		return true, m.command(Server.Save)
	}
	return true, effect.Nothing
}

// hasOnlyItsSnapshot reports whether the server holds nothing but the snapshot that it started from. That then stays the file
// to start from. An append-only file, or a snapshot that a cluster's server saves again, lacks the offset by which it ranks.
func (m *member) hasOnlyItsSnapshot() bool {
	info := &m.server.info
	return !m.copy.Live && m.copy.SavedOffset > 0 && !m.volume.Record.AOF && info.Changes == 0 && !info.LinkUp
}

// needsFlushBefore is true for a record of a later term. That outranks the other copies, so a power cut must not leave it with
// less than the earlier terms wrote. Under appendfsync no, half a minute of writes could hold up a promotion.
func (m *member) needsFlushBefore(next volume.Record) bool {
	neverFlushes := strings.EqualFold(m.bundle.Settings.Options["appendfsync"], "no")
	return m.bundle.Persistent && next.AOF && next.Term != m.volume.Record.Term && !neverFlushes
}

func (m *member) writeRecord(next volume.Record) effect.Task {
	last := m.volume.Record
	if next.Equal(last) {
		m.volume.problem = ""
		return effect.Nothing
	}
	snapshotIsObsolete := next.AOF && !last.AOF && (last.Restore != 0 || !m.configured.SavesOnSchedule)
	flushes := m.needsFlushBefore(next)
	write := m.changeVolume(func(v *volume.Volume) error {
		if flushes {
			if err := v.FlushAOF(); err != nil {
				return err
			}
		}
		err := v.Write(next)
		if err == nil && snapshotIsObsolete {
			v.Discard(volume.SnapshotFile)
		}
		return err
	})
	return func(done func(error)) {
		write(func(err error) {
			m.volume.problem = ""
			if err != nil {
				m.volume.problem = err.Error()
			}
			done(err)
		})
	}
}
