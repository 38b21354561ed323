package rdb

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// fixture reads a file of testdata, whose snapshots make.sh makes.
func fixture(t testing.TB, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func readAll(from io.Reader) (entries []Entry, err error) {
	r, err := NewReader(from)
	for err == nil {
		var e Entry
		if e, err = r.Next(); err == nil {
			e.Key, e.Code, e.value = append([]byte{}, e.Key...), append([]byte{}, e.Code...), bytes.Clone(e.value)
			entries = append(entries, e)
		}
	}
	if errors.Is(err, io.EOF) {
		return entries, nil
	}
	return entries, err
}

func mustRead(t testing.TB, snapshot []byte) []Entry {
	t.Helper()
	entries, err := readAll(bytes.NewReader(snapshot))
	if err != nil {
		t.Fatal(err)
	}
	return entries
}

func rewrite(t testing.TB, entries []Entry) []byte {
	t.Helper()
	var snapshot bytes.Buffer
	w := NewWriter(&snapshot, Valkey9)
	for _, e := range entries {
		if err := w.Write(e); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return snapshot.Bytes()
}

func text(key string, size int) Entry {
	return Entry{Key: []byte(key), Code: []byte{}, value: appendString(nil, strings.Repeat("v", size))}
}

// unchecked ends a snapshot as a server with rdbchecksum off does.
const unchecked = "\xff\x00\x00\x00\x00\x00\x00\x00\x00"

func TestRecordsBetweenKeys(t *testing.T) {
	for name, c := range map[string]struct{ snapshot, want string }{
		"Redis's slot information": {string(fixture(t, "cluster.rdb")), `0 "b" 0  |0 "a" 0  |`},
		"modules":                  {string(fixture(t, "modules.rdb")), `2 "" 0 testnotes |0 "vectors" 0 vectorset |2 "" 0 testnotes |`},
		"Valkey's slots":           {"VALKEY080\xf3\x03job\x01\x05\x40\xff\xf4\x05\x01\x00\x00\x01k\x01v" + unchecked, `0 "k" 0  |`},
		"seconds, and no checksum": {"REDIS0003\xfd\x02\x00\x00\x00\x00\x01k\x01v\x00\x01l\x01v\xff", `0 "k" 2000  |0 "l" 0  |`},
		"an expiry in 1970":        {"REDIS0009\xfc\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01k\x01v" + unchecked, `0 "k" 1  |`},
		"scores as text":           {"REDIS0006\x03\x01z\x02\x01a\x031.5\x01b\xfe" + unchecked, `0 "z" 0  |`},
		"a function":               {"REDIS0010\xf5\x04code" + unchecked, `1 "" 0  code|`},
	} {
		var got strings.Builder
		for _, e := range mustRead(t, []byte(c.snapshot)) {
			fmt.Fprintf(&got, "%d %q %d %s %s|", e.Kind, e.Key, e.ExpireAt, e.Module, e.Code)
		}
		if got.String() != c.want {
			t.Errorf("%s: got %s", name, got.String())
		}
	}
}

func TestOnlyFieldsThatStillExpireNeedValkey9(t *testing.T) {
	var refused []string
	old := NewWriter(io.Discard, Shared)
	for _, e := range mustRead(t, fixture(t, "redis-8.8.rdb")) {
		if errors.Is(old.Write(e), ErrFieldExpiry) {
			refused = append(refused, string(e.Key))
		}
		if e.Dropped != "" {
			t.Errorf("%s lost %s", e.Key, e.Dropped)
		}
	}
	if slices.Sort(refused); !slices.Equal(refused, []string{"big-session", "session"}) {
		t.Errorf("got %q", refused)
	}
}

func TestWhatValkeyCannotHoldIsNamed(t *testing.T) {
	for _, c := range []struct{ snapshot, what, key string }{
		{string(fixture(t, "array.rdb")), "array", "sparse"},
		{string(fixture(t, "xnack.rdb")), "XNACK", "released"},
		{"REDIS0013\xf3\x01abcd\x02\x07\x00\x00\x01k\x01v" + unchecked, "metadata", "k"},
		{"REDIS0014\x40\x01k", "type (64)", "k"},
		{"VALKEY080\x18\x01k", "type (24)", "k"},
		{"REDIS0014\xf0", "opcode (240)", ""},
		{"REDIS0012\x17\x01k\x07\x07\x00\x00\x00\xff\xff\xff", "listpack", "k"},
		{"REDIS0015", "REDIS0015", ""},
		{"VALKEY081", "VALKEY081", ""},
	} {
		_, err := readAll(strings.NewReader(c.snapshot))
		if got, ok := errors.AsType[*UnsupportedError](err); !ok || !strings.Contains(got.What, c.what) || got.Key != c.key {
			t.Errorf("%s: got %v", c.what, err)
		}
	}
}

func TestEveryDamageIsNoticed(t *testing.T) {
	snapshot := fixture(t, "redis-8.8.rdb")
	for i := range snapshot {
		if _, err := readAll(bytes.NewReader(snapshot[:i])); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("the first %d bytes give %v", i, err)
		}
		flipped := bytes.Clone(snapshot)
		flipped[i] ^= 0x10
		if _, err := readAll(bytes.NewReader(flipped)); err == nil {
			t.Fatalf("a change of byte %d passes", i)
		}
	}
}

func TestValuesOfAnySizeSurviveAnyReads(t *testing.T) {
	var entries []Entry
	for i, size := range []int{0, 63, 64, maxLength, maxLength + 1, bufferSize, 5, 2 * largestIdleBuffer, 5, bufferSize - 20, 70000, 70000} {
		entries = append(entries, text(fmt.Sprint("key", i), size))
	}
	snapshot := rewrite(t, entries)
	for name, wrap := range map[string]func(io.Reader) io.Reader{"halves": iotest.HalfReader, "data with the end": iotest.DataErrReader} {
		if got, err := readAll(wrap(bytes.NewReader(snapshot))); err != nil || !reflect.DeepEqual(got, entries) {
			t.Errorf("%s: got %d entries, %v", name, len(got), err)
		}
	}
}

func TestReaderStopsAtTheSnapshotsEnd(t *testing.T) {
	stream := io.MultiReader(strings.NewReader("REDIS0011\xfa\x0erepl-stream-db\xc0\x03"+unchecked+"*1"), iotest.ErrReader(os.ErrDeadlineExceeded))
	r, err := NewReader(stream)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := r.Next(); !errors.Is(err, io.EOF) || string(r.Buffered()) != "*1" || r.Aux("repl-stream-db") != "3" {
		t.Errorf("got %v, with %q left and the database %q", err, r.Buffered(), r.Aux("repl-stream-db"))
	}
}

func TestAClaimedLengthAllocatesNothing(t *testing.T) {
	const gibibyte = "\x80\x40\x00\x00\x00"
	for _, rest := range []string{"\x00" + gibibyte, "\x00\x01k" + gibibyte, "\x00\xc3\x01" + gibibyte + "x", "\x16\x01k" + gibibyte} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := readAll(strings.NewReader("REDIS0012" + rest))
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > 1<<20 {
			t.Errorf("%q takes %d bytes, and gives %v", rest, used, err)
		}
	}
}

func TestAKeyAllocatesNothing(t *testing.T) {
	const keys = 10000
	r, err := NewReader(bytes.NewReader(rewrite(t, slices.Repeat([]Entry{text("key", 100)}, keys+1))))
	if err != nil {
		t.Fatal(err)
	}
	var payload []byte
	allocations := testing.AllocsPerRun(keys, func() {
		var e Entry
		e, err = r.Next()
		payload = e.AppendDump(payload[:0])
	})
	if allocations > 0 || err != nil {
		t.Errorf("got %v allocations, %v", allocations, err)
	}
}
