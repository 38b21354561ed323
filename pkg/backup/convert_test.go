package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"valkeeper.dev/valkeeper/pkg/internal/rdb"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/slots"
)

func realFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile("../internal/rdb/testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// fileOf returns a snapshot with a short library, and an empty string in each of the keys.
func fileOf(signature, code string, keys ...string) string {
	file := fmt.Appendf(nil, "%s\xf5%c%s", signature, len(code), code)
	for _, key := range keys {
		file = fmt.Appendf(file, "\x00%c%s\x00", len(key), key)
	}
	return string(file) + "\xff" + strings.Repeat("\x00", 8)
}

const sharedLibrary = "#!lua name=shared\ncode"

// convertFiles returns the keys and the code that each shard gets.
func convertFiles(t *testing.T, shards int, server protocol.ServerVersion, files ...string) (got [][]string, leftOut string, err error) {
	t.Helper()
	var writers []io.Writer
	buffers := make([]bytes.Buffer, shards)
	for i := range buffers {
		writers = append(writers, &buffers[i])
	}
	c := newConversion(writers, server)
	for i, file := range files {
		if err := c.add(fmt.Sprintf("%d.rdb", i), strings.NewReader(file)); err != nil {
			return nil, "", err
		}
	}
	if leftOut, err = c.finish(true); err != nil {
		t.Fatal(err)
	}
	got = make([][]string, shards)
	for i := range buffers {
		reader, err := rdb.NewReader(&buffers[i])
		for err == nil {
			var entry rdb.Entry
			if entry, err = reader.Next(); err == nil {
				got[i] = append(got[i], string(entry.Key)+string(entry.Code))
			}
		}
		if !errors.Is(err, io.EOF) || reader.Format() != rdb.Shared && !server.AtLeast("9.0") {
			t.Fatalf("Valkey %s cannot load shard %d: %v", server, i, err)
		}
	}
	return got, leftOut, nil
}

// scattered returns the keys of a cluster whose shards own the slots that the function gives them.
func scattered(shards int, owner func(slot int) int) [][]string {
	keys := make([][]string, shards)
	for i := range 2000 {
		key := fmt.Sprint("key", i)
		shard := owner(slots.OfKey([]byte(key)))
		keys[shard] = append(keys[shard], key)
	}
	return keys
}

func TestEachKeyReachesItsShardAndEachLibraryAll(t *testing.T) {
	keys := scattered(3, func(slot int) int { return min(slot%5, 2) })
	files := []string{
		fileOf("REDIS0014", sharedLibrary, keys[2]...), fileOf("REDIS0012", "#!lua name=lone\n"),
		fileOf("VALKEY080", sharedLibrary, keys[0]...), fileOf("REDIS0010", sharedLibrary, keys[1]...),
	}
	for _, shards := range []int{1, 3, 7} {
		got, leftOut, err := convertFiles(t, shards, "8.0.1", files...)
		if err != nil || leftOut != "" {
			t.Fatalf("%d shards: %q, %v", shards, leftOut, err)
		}
		for i := range shards {
			want := slices.DeleteFunc(slices.Concat(keys...), func(key string) bool { return !slots.Even(i, shards).Contains(slots.OfKey([]byte(key))) })
			want = append(want, sharedLibrary, "#!lua name=lone\n")
			slices.Sort(want)
			if slices.Sort(got[i]); !slices.Equal(got[i], want) {
				t.Errorf("shard %d of %d has %d entries, and should have %d", i, shards, len(got[i]), len(want))
			}
		}
	}
}

func TestConversionTellsWhatIsLeftOut(t *testing.T) {
	thirds := scattered(3, func(slot int) int { return slot / 5462 })
	for says, files := range map[string][]string{
		"under the names testnotes":                        {realFile(t, "modules.rdb")},
		`of XADD IDMP in 1 key(s), such as "deduplicated"`: {realFile(t, "idmp-8.8.rdb")},
		"no file has a key in slots 54":                    {fileOf("REDIS0011", "", thirds[0]...)},
		"may lack a shard's file":                          {fileOf("REDIS0011", "", thirds[0]...), fileOf("REDIS0011", "", thirds[2]...)},
	} {
		if _, leftOut, err := convertFiles(t, 1, "9.1.0", files...); err != nil || !strings.Contains(leftOut, says) {
			t.Errorf("want %s, got %q, %v", says, leftOut, err)
		}
	}
}

func TestConversionRefuses(t *testing.T) {
	sound := realFile(t, "redis-7.2.rdb")
	for says, files := range map[string][]string{
		`0.rdb and 1.rdb both have keys in slot 12182, such as "{foo}2"`: {fileOf("REDIS0011", "", "foo"), fileOf("REDIS0011", "", "{foo}2")},
		`different code for the function library "shared"`:               {fileOf("REDIS0011", sharedLibrary), fileOf("REDIS0011", sharedLibrary+"2")},
		`session", a hash with fields that expire: set spec.image`:       {realFile(t, "redis-7.4.rdb")},
		`"sparse": it has an array`:                                      {realFile(t, "array.rdb")},
		"0.rdb is damaged: it ends early":                                {sound[:len(sound)/2]},
		"fails its checksum":                                             {strings.Replace(sound, "plain", "plane", 1)},
	} {
		if _, _, err := convertFiles(t, 2, "8.1.1", files...); !isPermanent(err) || !strings.Contains(err.Error(), says) {
			t.Errorf("want %s, got %v", says, err)
		}
	}
}

func TestConversionTellsABrokenDownloadFromDamage(t *testing.T) {
	broken := io.MultiReader(strings.NewReader(realFile(t, "redis-8.8.rdb")[:200]), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := newConversion([]io.Writer{io.Discard}, "9.1.0").add("0.rdb", broken); err == nil || isPermanent(err) {
		t.Errorf("got %v", err)
	}
}

func TestConversionPacksForTheServer(t *testing.T) {
	for server, c := range map[protocol.ServerVersion]struct{ file, ending string }{
		"9.1.0": {"disputed-7.2.rdb", "x\x7f\xff"},
		"9.0.3": {"disputed-8.8.rdb", "x\x00\xff\xff"},
	} {
		var snapshot strings.Builder
		converted := newConversion([]io.Writer{&snapshot}, server)
		if err := converted.add(c.file, strings.NewReader(realFile(t, c.file))); err != nil {
			t.Fatal(err)
		}
		if _, err := converted.finish(false); err != nil || !strings.Contains(snapshot.String(), strings.Repeat("x", 16377)+c.ending) {
			t.Errorf("Valkey %s does not get its packing: %v", server, err)
		}
	}
}
