package member

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// The files of a data volume.
const (
	recordFile   = "valkeeper.json"
	snapshotFile = "dump.rdb"
	aofDir       = "appendonlydir"
	aofManifest  = aofDir + "/appendonly.aof.manifest"
	nodesFile    = "nodes.conf"
	damagedDir   = "damaged"
	incomingFile = "incoming.rdb"

	recordFormat = 1
)

// record is what a volume says about the data on it.
type record struct {
	Format   int    `json:"format"`
	Instance string `json:"instance"`
	Shard    int    `json:"shard"`
	// Version is that of the server which wrote the data.
	Version protocol.ServerVersion `json:"version"`
	// AOF is true when the append-only file holds the data, and false when the snapshot does. The server always starts
	// from that one: started with the other, it would come up stale or empty and then overwrite the good file.
	AOF bool `json:"aof"`
	// Final is true when the snapshot was written by a shutdown, and so has every write.
	Final bool `json:"final,omitempty"`

	Term       int64    `json:"term"`
	WasPrimary bool     `json:"wasPrimary,omitempty"`
	InSync     []string `json:"inSync,omitempty"`
	Missed     []string `json:"missed,omitempty"`
	Skipped    bool     `json:"skipped,omitempty"`
	// Stream is the term's replication ID.
	Stream string `json:"stream,omitempty"`
	// Earlier is the term of a snapshot that was there when this term began. Until the next is taken, it is all there is.
	Earlier lineage `json:"earlier,omitzero"`

	// Restore is the attempt that the data belongs to, until the instance has formed.
	Restore int64 `json:"restore,omitempty"`
}

type lineage struct {
	Term   int64  `json:"term"`
	Stream string `json:"stream"`
}

// holding returns the record for a copy of which only the lineage is known.
func (r record) holding(held lineage) record {
	r.Term, r.Stream, r.Earlier = held.Term, held.Stream, lineage{}
	r.WasPrimary, r.InSync, r.Missed, r.Skipped = false, nil, nil, r.Skipped && held.Term != 0
	return r
}

type volume struct {
	dir    string
	record record
	// wasPrimary is as found at the start, even if the data has not survived.
	wasPrimary bool
	// aofOffAt is when the append-only file was found switched off, until a snapshot has taken its place.
	aofOffAt time.Time
}

func openVolume(dir string, persistent bool) (volume, error) {
	v := volume{dir: dir}
	content, err := os.ReadFile(v.path(recordFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// Files that someone put here are a copy, though of no known lineage.
		v.record = record{Term: 1, AOF: v.has(aofManifest)}
	case err != nil:
		return v, err
	case json.Unmarshal(content, &v.record) != nil && v.record.Format <= recordFormat:
		v.record = record{Term: 1, AOF: v.has(aofManifest)}
	case v.record.Format > recordFormat:
		return v, fmt.Errorf("%s is of format %d, which needs a newer Valkeeper", v.path(recordFile), v.record.Format)
	}
	v.wasPrimary = v.record.WasPrimary

	// Without storage a snapshot is only what the last full sync left behind: stale, and worse than nothing.
	if !persistent && !v.record.AOF {
		if err := os.RemoveAll(v.path(snapshotFile)); err != nil {
			return v, err
		}
	}
	if !v.has(v.dataFile()) {
		v.record = v.record.holding(lineage{})
	} else if earlier := v.record.Earlier; !v.record.AOF && earlier.Stream != "" && v.snapshotHeader().Stream == earlier.Stream {
		v.record = v.record.holding(earlier)
	}
	return v, nil
}

func (v *volume) path(name string) string { return filepath.Join(v.dir, name) }

func (v *volume) has(name string) bool {
	_, err := os.Stat(v.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (v *volume) dataFile() string {
	if v.record.AOF {
		return aofDir
	}
	return snapshotFile
}

// copy describes the data that a server would start with.
func (v *volume) copy() protocol.Copy {
	held := protocol.Copy{Term: v.record.Term, WasPrimary: v.record.WasPrimary, InSync: v.record.InSync, Missed: v.record.Missed, Skipped: v.record.Skipped}
	if held.Term != 0 && !v.record.AOF {
		held.Periodic, held.SavedOffset = !v.record.Final, protocol.UnknownOffset
		if header := v.snapshotHeader(); header.Stream == v.record.Stream && header.Offset > 0 {
			held.SavedOffset = header.Offset
		}
	}
	_ = filepath.WalkDir(v.path(v.dataFile()), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				held.Written = max(held.Written, info.ModTime().UnixMilli())
			}
		}
		return nil // The time only breaks ties.
	})
	return held
}

// snapshotHeader is empty if there is no snapshot, or one that the server will complain of.
func (v *volume) snapshotHeader() valkey.SnapshotHeader {
	file, err := os.Open(v.path(snapshotFile))
	if err != nil {
		return valkey.SnapshotHeader{}
	}
	defer func() { _ = file.Close() }()
	start, _ := io.ReadAll(io.LimitReader(file, valkey.SnapshotHeaderSize))
	header, _ := valkey.ParseSnapshotHeader(start)
	return header
}

// savedAt returns when the snapshot was written, or zero.
func (v *volume) savedAt() time.Time {
	info, err := os.Stat(v.path(snapshotFile))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// startFromSnapshot records that a shutdown has saved the server's copy, which is then newer than any append-only file.
func (v *volume) startFromSnapshot(held protocol.Copy, stream string, version protocol.ServerVersion) error {
	next := v.record
	// Saving a periodic snapshot again makes it no more complete.
	if next.AOF, next.Final = false, !held.Periodic; held.Live {
		next = v.describing(next, held, stream, version)
	}
	return v.write(next)
}

// describing returns the record for a live copy, whose term has the given replication ID.
func (v *volume) describing(r record, held protocol.Copy, stream string, version protocol.ServerVersion) record {
	if held.Term != r.Term && !r.AOF && r.Stream != "" && r.Stream != stream && v.snapshotHeader().Stream == r.Stream {
		r.Earlier = lineage{r.Term, r.Stream}
	}
	r.Term, r.Stream, r.Version = held.Term, cmp.Or(stream, r.Stream), version
	r.WasPrimary, r.InSync, r.Missed, r.Skipped = held.WasPrimary, held.InSync, held.Missed, held.Skipped
	return r
}

func (v *volume) holds(instance string, shard int) bool {
	return v.record.Instance == instance && v.record.Shard == shard
}

// tooNewFor reports whether the data was written by a later major version than the given one.
func (v *volume) tooNewFor(version protocol.ServerVersion) bool {
	return v.record.Term != 0 && v.record.Version.Major() > version.Major()
}

// hasLaterCommands reports whether the data was written by a later release of the same major version. The given one
// loads it unless its append-only file has a command that is new.
func (v *volume) hasLaterCommands(version protocol.ServerVersion) bool {
	return v.record.Term != 0 && v.record.Version.Release() > version.Release() && !v.tooNewFor(version)
}

// objection says why a server must not start on this volume, or "" if it may.
func (v *volume) objection(instance string, shard int, version protocol.ServerVersion) string {
	switch r := v.record; {
	case r.Term == 0 || r.Format == 0:
	case !v.holds(instance, shard):
		return fmt.Sprintf("the volume holds shard %d of instance %s; delete %s from it to adopt the data", r.Shard, r.Instance, recordFile)
	case v.tooNewFor(version):
		return fmt.Sprintf("Valkey %s cannot read the data that %s wrote; set spec.image back", version, r.Version)
	}
	return ""
}

func (v *volume) write(r record) error {
	r.Format = recordFormat
	if reflect.DeepEqual(r, v.record) {
		return nil
	}
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := pod.WriteFile(v.path(recordFile), content); err != nil {
		return err
	}
	v.record = r
	return nil
}

// setAside moves the server's files out of its way. They stay until the member has synced from a peer.
func (v *volume) setAside() error {
	aside := v.path(damagedDir)
	if err := errors.Join(os.RemoveAll(aside), os.Mkdir(aside, 0o770)); err != nil {
		return err
	}
	for _, name := range []string{aofDir, snapshotFile, nodesFile} {
		if err := os.Rename(v.path(name), filepath.Join(aside, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return v.write(v.record.holding(lineage{}))
}

// removeTemporaryFiles deletes what a server that was killed had half written. None may be running.
func (v *volume) removeTemporaryFiles() {
	for _, pattern := range []string{"temp-*", aofDir + "/temp-*"} {
		paths, _ := filepath.Glob(v.path(pattern)) // The patterns are well formed.
		_ = each(paths, os.Remove)                 // They only take up space.
	}
}

// removeData deletes the server's files.
func (v *volume) removeData() error {
	return each([]string{aofDir, snapshotFile, nodesFile, damagedDir}, func(name string) error { return os.RemoveAll(v.path(name)) })
}

// wipe empties the volume for an attempt at a restore.
func (v *volume) wipe(attempt int64) error {
	if err := errors.Join(v.removeData(), os.RemoveAll(v.path(incomingFile))); err != nil {
		return err
	}
	v.wasPrimary = false
	return v.write(record{Restore: attempt})
}

// receive stores a snapshot beside the server's files. One that no restart will read is not flushed to the disk.
func (v *volume) receive(snapshot io.Reader, persistent bool) error {
	file, err := os.OpenFile(v.path(incomingFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o660)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(struct{ io.Writer }{file}, 256<<10)
	_, err = buffered.ReadFrom(snapshot)
	if err = errors.Join(err, buffered.Flush()); err == nil && persistent {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// adoptIncoming makes the received snapshot the volume's copy. The node's identity goes too: a server drops the keys of
// slots that it remembers as another's.
func (v *volume) adoptIncoming(r record) error {
	if err := v.removeData(); err != nil {
		return err
	}
	if err := os.Rename(v.path(incomingFile), v.path(snapshotFile)); err != nil {
		return err
	}
	r.Term = 1
	return v.write(r)
}
