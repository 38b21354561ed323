package backup

import (
	"strings"
	"testing"

	"valkeeper.dev/valkeeper/pkg/backup/task"
)

const twoShards = `{"format": 1, "later": true, "shards": [
	{"file": "a", "size": 1, "sha256": "x", "slots": "0-99", "version": "9.1.0", "databases": 1, "memory": 30},
	{"file": "b", "size": 2, "sha256": "y", "slots": "100-16383", "version": "8.0.1", "memory": 50}]}`

func TestManifestContents(t *testing.T) {
	manifest, err := decodeManifest([]byte(twoShards))
	if want := (task.Contents{Size: 3, Shards: 2, Databases: 1, Version: "9.1.0", Memory: 80, ShardMemory: 50}); err != nil || manifest.contents() != want {
		t.Errorf("got %+v, %v", manifest.contents(), err)
	}
}

func TestManifestsThatCouldLoseKeysAreRefused(t *testing.T) {
	for _, c := range []struct{ from, to, says string }{
		{`"format": 1`, `"format": 2`, "newer Valkeeper"},
		{`"format": 1,`, ``, "not the manifest"},
		{`0-99`, `0-98`, "each slot once"},
		{`0-99`, `0-100`, "each slot once"},
		{`"b"`, `"a"`, "of its own"},
		{`"b"`, `"../b"`, "of its own"},
		{`"y"`, `""`, "checksum"},
		{`]}`, ``, "damaged"},
	} {
		if _, err := decodeManifest([]byte(strings.Replace(twoShards, c.from, c.to, 1))); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s for %s gives %v", c.to, c.from, err)
		}
	}
}
