package sim

import (
	"encoding/json"
	"io/fs"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// keys is how many keys clients write to. They are spread evenly over a cluster's slots.
const keys = 8

func slotOf(key int) int { return (2*key + 1) * slots.Total / (2 * keys) }

// value is a key's list of write IDs, the latest first. Lists share their tails, and are never changed.
type value struct {
	id, length int
	earlier    *value
}

func (v *value) with(id int) *value { return &value{id, v.len() + 1, v} }

func (v *value) len() int {
	if v == nil {
		return 0
	}
	return v.length
}

// from returns the list without the writes after the given one.
func (v *value) from(id int) *value {
	for v != nil && v.id > id {
		v = v.earlier
	}
	return v
}

func (v *value) has(id int) bool {
	v = v.from(id)
	return v != nil && v.id == id
}

// dataset is the content of a server or a file.
type dataset [keys]*value

func (d *dataset) count() (n int64) {
	for _, v := range d {
		n += int64(v.len())
	}
	return n
}

// includes reports whether it has the latest write to each key of another.
func (d *dataset) includes(other *dataset) bool {
	for key, v := range other {
		if v != nil && !d[key].has(v.id) {
			return false
		}
	}
	return true
}

// command is an entry of a replication stream: a write, a key that arrives or leaves with its slot, or a ping.
type command struct {
	offset  int64
	earlier *command
	key     int
	// id is that of a write. Without one, replaces says that the key becomes moved.
	id       int
	replaces bool
	moved    *value
}

// file is an append-only file or a snapshot.
type file struct {
	// isUnshared marks a snapshot of a stream that no replica has had, whose offset compares with no other.
	isUnshared bool
	// data is what a reader sees, and synced what a power cut leaves.
	data, synced dataset
	writtenAt    time.Time
	damaged      bool
	// stream and position are in a snapshot only.
	stream   string
	position *command
}

// disk is a volume, or a pod's own folder. It implements volume.Disk.
type disk struct {
	record        []byte
	aof, snapshot *file
	nodes         *clusterConf
	// hasSkipped is true once a server on it has been made to skip commands.
	hasSkipped bool
	// freshSyncAt is when a server on it last had a full sync, or its first since it started.
	freshSyncAt instant
	// wasScaledIn is true from its member's removal until the end of its next sync.
	wasScaledIn bool
	// removed is told of each file that goes.
	removed func(cause)
	// setAside is told of a damaged file before it goes.
	setAside func(*file)
}

// replace puts a file in place of another. If no server would have started from that, it was a copy only by chance, after
// a fault had taken the real ones.
func (d *disk) replace(old **file, with *file) {
	record, why := d.parsedRecord(), byFault
	if record.Term != 0 && record.AOF == (old == &d.aof) {
		why = byProduct
	}
	*old = with
	d.removed(why)
}

func (d *disk) parsedRecord() (record volume.Record) {
	_ = json.Unmarshal(d.record, &record) // Without a record, no file counts.
	return record
}

// startFile returns the file that the next server will start from, or nil.
func (d *disk) startFile() *file {
	switch record := d.parsedRecord(); {
	case record.Term == 0:
		return nil
	case record.AOF:
		return d.aof
	}
	return d.snapshot
}

func (d *disk) file(name string) **file {
	switch name {
	case volume.AOFDir, volume.AOFManifest:
		return &d.aof
	case volume.SnapshotFile:
		return &d.snapshot
	}
	return new(*file)
}

func (d *disk) Read(name string) ([]byte, error) {
	if name != volume.RecordFile || d.record == nil {
		return nil, fs.ErrNotExist
	}
	return d.record, nil
}

func (d *disk) Write(_ string, content []byte) error {
	d.record = content
	return nil
}

func (d *disk) Flush(name string) error {
	if f := *d.file(name); f != nil {
		f.synced = f.data
	}
	return nil
}

func (d *disk) Has(name string) bool { return *d.file(name) != nil }

func (d *disk) ModTime(name string) time.Time {
	if f := *d.file(name); f != nil {
		return f.writtenAt
	}
	return time.Time{}
}

func (d *disk) Remove(name string) error {
	if name == volume.NodesFile {
		d.nodes = nil
	}
	if f := d.file(name); *f != nil {
		d.replace(f, nil)
	}
	return nil
}

// Rename is only ever used to set files aside, where no server finds them.
func (d *disk) Rename(from, _ string) error {
	if f := *d.file(from); f != nil && f.damaged {
		d.setAside(f)
	}
	return d.Remove(from)
}

func (d *disk) SnapshotHeader() valkey.SnapshotHeader {
	if d.snapshot == nil {
		return valkey.SnapshotHeader{}
	}
	return valkey.SnapshotHeader{Stream: d.snapshot.stream, Offset: d.snapshot.position.offset}
}

// TruncateAOF keeps nothing, as when the damage is at the start.
func (d *disk) TruncateAOF() bool {
	if d.aof == nil || !d.aof.damaged {
		return false
	}
	d.aof = &file{writtenAt: d.aof.writtenAt}
	return true
}

// holds reports whether a file that a server could load has a write.
func (d *disk) holds(key, id int) bool {
	has := func(f *file) bool { return f != nil && !f.damaged && f.data[key].has(id) }
	return has(d.aof) || has(d.snapshot)
}

func (d *disk) losePower() {
	if d.aof != nil {
		d.aof.data = d.aof.synced
	}
}
