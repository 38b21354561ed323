package member

import (
	"os"
	"testing"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestARestoreEmptiesOnlyWhatAnEarlierAttemptWrote(t *testing.T) {
	for name, c := range map[string]struct {
		writtenBy int64
		restore   *protocol.Restore
		survives  bool
	}{
		"an earlier attempt":     {1, &protocol.Restore{Attempt: 2}, false},
		"this attempt":           {2, &protocol.Restore{Attempt: 2}, true},
		"a stale bundle":         {3, &protocol.Restore{Attempt: 2}, true},
		"a restore that is over": {1, nil, true},
		"clients":                {0, &protocol.Restore{Attempt: 2}, true},
	} {
		v := volume{dir: t.TempDir(), record: record{Term: 9, Restore: c.writtenBy}}
		if err := os.WriteFile(v.path(snapshotFile), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		if err := v.joinRestore(c.restore); err != nil || v.has(snapshotFile) != c.survives || (v.copy().Term != 0) != c.survives {
			t.Errorf("%s: the record is %+v, %v", name, v.record, err)
		}
	}
}
