// Package volume keeps a member's data folder, and the record that says whose data it is and how recent.
package volume

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// The files of a data volume.
const (
	RecordFile   = "valkeeper.json"
	SnapshotFile = "dump.rdb"
	AOFDir       = "appendonlydir"
	AOFManifest  = AOFDir + "/appendonly.aof.manifest"
	NodesFile    = "nodes.conf"
	DamagedDir   = "damaged"
	// IncomingFile is a restore's snapshot, or a link to the pipe through which it comes. ReceivedFile keeps what has come.
	IncomingFile = "incoming.rdb"
	ReceivedFile = "received.rdb"
)

var serverFiles = []string{AOFDir, SnapshotFile, NodesFile}

// Disk is a data folder. Names are relative to it, and may be those of folders.
type Disk interface {
	Read(name string) ([]byte, error)
	// Write replaces a file so that a power cut leaves either the old content or the new.
	Write(name string, content []byte) error
	// Flush makes every file below the name outlast a power cut.
	Flush(name string) error
	Has(name string) bool
	// ModTime is the latest of any file below the name, or zero.
	ModTime(name string) time.Time
	Remove(name string) error
	Rename(from, to string) error
	// SnapshotHeader is empty if there is no snapshot, or one that the server will refuse.
	SnapshotHeader() valkey.SnapshotHeader
	// TruncateAOF cuts the append-only file at the first damage, and reports whether there was any that it could cut.
	TruncateAOF() bool
}

// Volume is a Disk with its Record. It is for one goroutine at a time.
type Volume struct {
	disk       Disk
	persistent bool
	record     Record
	wasPrimary bool
}

// State is what a volume holds.
type State struct {
	Record Record
	// Copy describes the data that a server would start with.
	Copy protocol.Copy
	// WasPrimary is as the volume was found, even if the data has not survived.
	WasPrimary bool
	// SavedAt is when the snapshot was written, or zero.
	SavedAt time.Time
	// HasImports is true when nodes.conf marks slots as being imported.
	HasImports bool
}

// Open reads a volume. One that is not persistent is the pod's own folder, which outlives only the container.
func Open(disk Disk, persistent bool) (*Volume, error) {
	v := &Volume{disk: disk, persistent: persistent}
	return v, v.Reread()
}

// Reread brings the record in line with the files, as the next agent to open the volume will find them.
func (v *Volume) Reread() error {
	record, err := readRecord(v.disk)
	if err != nil {
		return err
	}
	v.record, v.wasPrimary = record, record.WasPrimary
	// Without storage a snapshot is only what the last full sync left behind: stale, and worse than nothing.
	if !v.persistent && !record.AOF {
		if err := v.disk.Remove(SnapshotFile); err != nil {
			return err
		}
	}
	ended := record.endedTerms()
	switch at := slices.IndexFunc(ended, func(l Lineage) bool { return v.startsFromSnapshotOf(l.Stream) }); {
	case !v.disk.Has(v.dataFile()):
		v.record = record.holding(Lineage{})
	case at >= 0:
		v.record = record.holding(ended[at])
	}
	return nil
}

func readRecord(disk Disk) (Record, error) {
	content, err := disk.Read(RecordFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Record{}, err
	}
	var record Record
	err = json.Unmarshal(content, &record)
	if record.Format > recordFormat {
		return Record{}, fmt.Errorf("%s is of format %d, which needs a newer Valkeeper", RecordFile, record.Format)
	}
	if err != nil {
		// Files that someone put here are a copy, though of no known lineage.
		return Record{Term: 1, AOF: disk.Has(AOFManifest)}, nil
	}
	return record, nil
}

func (v *Volume) startsFromSnapshotOf(stream string) bool {
	return !v.record.AOF && stream != "" && v.disk.SnapshotHeader().Stream == stream
}

func (v *Volume) dataFile() string {
	if v.record.AOF {
		return AOFDir
	}
	return SnapshotFile
}

// State describes the volume.
func (v *Volume) State() State {
	r := v.record
	held := protocol.Copy{Term: r.Term, WasPrimary: r.WasPrimary, InSync: r.InSync, Missed: r.Missed, Skipped: r.Skipped}
	if held.Term != 0 && !r.AOF {
		held.Periodic, held.SavedOffset = !r.Final, protocol.UnknownOffset
		if header := v.disk.SnapshotHeader(); header.Stream != "" && header.Stream == r.Stream {
			held.SavedOffset = max(header.Offset, 1) // Zero is what an older agent reports. No command is as short as one byte.
		}
	}
	held.Written = max(v.disk.ModTime(v.dataFile()).UnixMilli(), 0)
	nodes, _ := v.disk.Read(NodesFile) // The server complains of a file that it cannot read.
	return State{
		Record: r, Copy: held, WasPrimary: v.wasPrimary, SavedAt: v.disk.ModTime(SnapshotFile),
		HasImports: len(valkey.WithoutImports(nodes)) != len(nodes),
	}
}

// FlushAOF makes the append-only file outlast a power cut.
func (v *Volume) FlushAOF() error { return v.disk.Flush(AOFDir) }

// Write stores a record. If that begins a new term while the data may still be in a snapshot of the last, it remembers so.
func (v *Volume) Write(next Record) error {
	last := v.record
	if !last.AOF && last.Term != 0 && next.Term != 0 && next.Term != last.Term && next.Stream != last.Stream {
		next.Earlier, next.Between = last.endTerm(v.disk.SnapshotHeader().Stream, next.Stream)
	}
	return v.write(next)
}

func (v *Volume) write(next Record) error {
	next.Format = recordFormat
	if next.Equal(v.record) {
		return nil
	}
	content, err := json.Marshal(next)
	if err != nil {
		return err
	}
	if err := v.disk.Write(RecordFile, content); err != nil {
		return err
	}
	v.record = next
	return nil
}

// Claim marks the volume as a shard's before a server starts on it, unless it holds data that the server must not touch.
// An empty volume takes the wanted kind of data file. One with data keeps the kind that it has.
func (v *Volume) Claim(instance string, shard int, version protocol.ServerVersion, wantsAOF bool) error {
	if err := v.record.validate(instance, shard, version); err != nil {
		return err
	}
	next := v.record
	next.Instance, next.Shard = instance, shard
	if next.Term == 0 {
		next.AOF = wantsAOF
	}
	return v.write(next)
}

// StartFromSnapshot records that a shutdown has saved the server's copy, which is then newer than any append-only file.
func (v *Volume) StartFromSnapshot(held protocol.Copy, stream string, version protocol.ServerVersion) error {
	next := v.record
	next.AOF = false
	next.Final = !held.Periodic // Saving a periodic snapshot again makes it no more complete.
	if held.Live {
		// A promotion that was undone has given the server a new stream. Its offsets still go on from those of the term.
		next = next.Describing(held, cmp.Or(v.disk.SnapshotHeader().Stream, stream), version)
	}
	return v.Write(next)
}

// SetAside moves the server's files out of its way. They stay until the member has synced from a peer.
func (v *Volume) SetAside() error {
	if err := v.disk.Remove(DamagedDir); err != nil {
		return err
	}
	for _, name := range serverFiles {
		if err := v.disk.Rename(name, path.Join(DamagedDir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return v.write(v.record.holding(Lineage{}))
}

// Repair cuts the damage out of the append-only file, or else sets the files aside.
func (v *Volume) Repair() error {
	if v.record.AOF && v.disk.TruncateAOF() {
		return nil
	}
	return v.SetAside()
}

// DropImports clears the marks of a key-by-key move from nodes.conf.
func (v *Volume) DropImports() error {
	nodes, err := v.disk.Read(NodesFile)
	if err != nil {
		return err
	}
	return v.disk.Write(NodesFile, valkey.WithoutImports(nodes))
}

// Discard deletes a file that only takes up space, if it can.
func (v *Volume) Discard(name string) { _ = v.disk.Remove(name) }

func (v *Volume) removeData() error {
	errs := []error{v.disk.Remove(DamagedDir)}
	for _, name := range serverFiles {
		errs = append(errs, v.disk.Remove(name))
	}
	return errors.Join(errs...)
}

// JoinRestore empties a volume that an earlier attempt has written to. It must come before the first report on the volume.
func (v *Volume) JoinRestore(restore *protocol.Restore) error {
	if !v.record.IsOfEarlierAttempt(restore) {
		return nil
	}
	return v.Wipe(restore.Attempt)
}

// Wipe empties the volume for an attempt at a restore.
func (v *Volume) Wipe(attempt int64) error {
	if err := errors.Join(v.removeData(), v.disk.Remove(IncomingFile), v.disk.Remove(ReceivedFile)); err != nil {
		return err
	}
	v.wasPrimary = false
	return v.write(Record{Restore: attempt})
}

// AdoptIncoming makes the incoming snapshot the volume's copy. The node's identity goes too: a server drops the keys of
// slots that it remembers as another's.
func (v *Volume) AdoptIncoming(r Record) error {
	if err := v.removeData(); err != nil {
		return err
	}
	if err := v.disk.Rename(IncomingFile, SnapshotFile); err != nil {
		return err
	}
	r.Term = 1
	return v.write(r)
}

// KeepReceived puts the file in the place of the pipe that the server has read. Until then a restart finds no snapshot.
func (v *Volume) KeepReceived() error {
	if err := v.disk.Rename(ReceivedFile, SnapshotFile); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
