package volume

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folder returns a volume's folder with the given record, if any, and empty data files.
func folder(t *testing.T, record string, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	if record != "" {
		must(t, os.WriteFile(filepath.Join(dir, RecordFile), []byte(record), 0o600))
	}
	for _, name := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	return dir
}

// format1 opens the fixture, which every later release must read as it stands.
func format1(t *testing.T) *Volume {
	t.Helper()
	content, err := os.ReadFile("testdata/format-1.json")
	must(t, err)
	v, err := Open(Dir(folder(t, string(content), AOFManifest)), true)
	must(t, err)
	return v
}

func TestFormat1Record(t *testing.T) {
	v := format1(t)
	held := v.State().Copy
	if want := (protocol.Copy{Term: 7, WasPrimary: true, InSync: []string{"cache-2-1"}, Written: held.Written}); !reflect.DeepEqual(held, want) || held.Written == 0 {
		t.Errorf("the copy is %+v", held)
	}
	next := v.record
	next.Term++
	must(t, v.write(next))
	if reopened, err := Open(v.disk, true); err != nil || !reflect.DeepEqual(reopened.record, v.record) || reopened.record.Term != 8 {
		t.Errorf("%+v reads back as %+v, %v", next, reopened.record, err)
	}
}

func TestWhatCountsAsACopy(t *testing.T) {
	const snapshotted, logged = `{"format":1,"term":7}`, `{"format":1,"term":7,"aof":true}`
	for name, c := range map[string]struct {
		record, file string
		persistent   bool
		term         int64
		kept         bool
	}{
		"a new volume":                  {"", "lost+found/a", true, 0, true},
		"a snapshot":                    {snapshotted, SnapshotFile, true, 7, true},
		"a snapshot left by a sync":     {snapshotted, SnapshotFile, false, 0, false},
		"a log without storage":         {logged, AOFManifest, false, 7, true},
		"a snapshot in place of a log":  {logged, SnapshotFile, true, 0, true},
		"files that someone put there":  {"", SnapshotFile, true, 1, true},
		"files beside a garbled record": {"{", AOFManifest, true, 1, true},
	} {
		v, err := Open(Dir(folder(t, c.record, c.file)), c.persistent)
		if err != nil || v.State().Copy.Term != c.term || v.disk.Has(c.file) != c.kept {
			t.Errorf("%s: the copy is %+v and the file kept: %v (%v)", name, v.State().Copy, v.disk.Has(c.file), err)
		}
	}
}

func TestNewerRecordIsRefused(t *testing.T) {
	for _, record := range []string{`{"format":2}`, `{"format":2,"term":"of another type"}`} {
		if v, err := Open(Dir(folder(t, record, AOFManifest)), true); err == nil {
			t.Errorf("%s reads as %+v", record, v.record)
		}
	}
}

func TestServerStartsOnlyOnItsOwnShardsData(t *testing.T) {
	v := format1(t)
	for _, c := range []struct {
		instance string
		shard    int
		version  protocol.ServerVersion
		says     string
	}{
		{"cache", 2, "9.0.0", ""}, {"cache", 2, "10.0.0", ""}, {"cache", 2, "8.1.4", "cannot read"},
		{"cache", 1, "9.1.0", "shard 2"}, {"other", 2, "9.1.0", "instance cache"},
	} {
		if got := v.Claim(c.instance, c.shard, c.version, true); (got == nil) != (c.says == "") || got != nil && !strings.Contains(got.Error(), c.says) {
			t.Errorf("%+v: the error is %v", c, got)
		}
	}
}

func TestSettingAsideKeepsTheFiles(t *testing.T) {
	v := format1(t)
	must(t, v.SetAside())
	if v.State().Copy.Term != 0 || v.disk.Has(AOFDir) || !v.disk.Has(filepath.Join(DamagedDir, AOFManifest)) || v.Claim("cache", 2, "8.0.0", true) != nil {
		t.Errorf("the volume is %+v", v)
	}
}

func TestSnapshotFromBeforeAPromotionKeepsItsOwnTerm(t *testing.T) {
	dir := folder(t, `{"format":1,"term":7,"stream":"old"}`)
	reopen := func() *Volume {
		v, err := Open(Dir(dir), true)
		must(t, err)
		return v
	}
	saveSnapshot(t, dir, "old")
	v := reopen()
	must(t, v.Write(v.record.Describing(protocol.Copy{Term: 8, Live: true, WasPrimary: true}, "new", "9.1.0")))
	v = reopen()
	if held := v.State().Copy; held.Term != 7 || held.WasPrimary || held.SavedOffset != 42 {
		t.Errorf("before the next snapshot the copy is %+v", held)
	}
	saveSnapshot(t, dir, "new")
	v = reopen()
	if held := v.State().Copy; held.Term != 8 || !held.WasPrimary || !held.Periodic {
		t.Errorf("after it the copy is %+v", held)
	}
	must(t, v.StartFromSnapshot(v.State().Copy, "", "9.1.0"))
	if !v.State().Copy.Periodic {
		t.Error("a shutdown has made a periodic snapshot pass for a complete one")
	}
}

func TestSnapshotThatEndsInALaterTermKeepsItsOwn(t *testing.T) {
	dir := folder(t, `{"format":1,"term":7,"stream":"one"}`)
	saveSnapshot(t, dir, "one")
	v, err := Open(Dir(dir), true)
	must(t, err)
	for i, stream := range []string{"two", "six", "ten"} {
		must(t, v.Write(v.record.Describing(protocol.Copy{Term: int64(8 + i), Live: true, WasPrimary: true}, stream, "9.1.0")))
	}
	for stream, term := range map[string]int64{"one": 7, "two": 8, "six": 9, "ten": 10} {
		saveSnapshot(t, dir, stream)
		must(t, v.Reread())
		if held := v.State().Copy; held.Term != term || held.SavedOffset != 42 {
			t.Errorf("with a snapshot of term %d the copy is %+v", term, held)
		}
	}
}

// saveSnapshot writes the header of a snapshot at offset 42. The stream has three letters.
func saveSnapshot(t *testing.T, dir, stream string) {
	content := "VALKEY080\xfa\x07repl-id\x03" + stream + "\xfa\x0brepl-offset\xc0\x2a"
	must(t, os.WriteFile(filepath.Join(dir, SnapshotFile), []byte(content), 0o600))
}

func TestSnapshotOfAnUnknownStreamGetsNoLaterTerm(t *testing.T) {
	for stream, term := range map[string]int64{"odd": 7, "new": 8} {
		dir := folder(t, `{"format":1,"term":7,"stream":"old"}`)
		saveSnapshot(t, dir, stream)
		v, err := Open(Dir(dir), true)
		must(t, err)
		must(t, v.Write(v.record.Describing(protocol.Copy{Term: 8, Live: true}, "new", "9.1.0")))
		must(t, v.Reread())
		if held := v.State().Copy; held.Term != term {
			t.Errorf("with a snapshot of stream %s the copy is %+v", stream, held)
		}
	}
}

func TestSnapshotOfALiveCopyKeepsItsOffsetUnderANewStream(t *testing.T) {
	dir := folder(t, `{"format":1,"term":7,"stream":"old"}`)
	saveSnapshot(t, dir, "own")
	v, err := Open(Dir(dir), true)
	must(t, err)
	must(t, v.StartFromSnapshot(protocol.Copy{Term: 7, Live: true}, "old", "9.1.0"))
	if held := v.State().Copy; held.Term != 7 || held.SavedOffset != 42 {
		t.Errorf("the copy is %+v", held)
	}
}

func TestFlushAOFNeedsNoFile(t *testing.T) {
	for _, files := range [][]string{nil, {AOFManifest}} {
		v, err := Open(Dir(folder(t, "", files...)), true)
		must(t, err)
		must(t, v.FlushAOF())
	}
}
