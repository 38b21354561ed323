package volume

import (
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
		v := Volume{disk: Dir(t.TempDir()), record: Record{Term: 9, Restore: c.writtenBy}}
		if err := v.disk.Write(SnapshotFile, nil); err != nil {
			t.Fatal(err)
		}
		if err := v.JoinRestore(c.restore); err != nil || v.disk.Has(SnapshotFile) != c.survives || (v.State().Copy.Term != 0) != c.survives {
			t.Errorf("%s: the record is %+v, %v", name, v.record, err)
		}
	}
}
