package upstream

import (
	"strings"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/slots"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

func TestDoubt(t *testing.T) {
	now := time.Now()
	held := Copy{Keys: 100, SyncedAt: now.Add(-time.Hour), Positions: []Position{{Slots: slots.All(), Stream: "ours", RunID: "first", Offset: 500}}}
	for name, c := range map[string]struct {
		source valkey.Node
		keys   int64
		doubt  string
	}{
		"it has gone on":                         {valkey.Node{Stream: "ours", RunID: "first", Offset: 900, Uptime: 9 * time.Hour}, 1, ""},
		"it has been emptied":                    {valkey.Node{Stream: "ours", RunID: "first", Offset: 900, Uptime: 9 * time.Hour}, 0, "empty"},
		"a failover has lost the last writes":    {valkey.Node{Stream: "new", PreviousStream: "ours", Offset: 400, Uptime: 9 * time.Hour}, 99, ""},
		"a stale replica has been promoted":      {valkey.Node{Stream: "new", PreviousStream: "ours", Offset: 900, Branch: 10, Uptime: 9 * time.Hour}, 50, "a tenth"},
		"with all keys, but long ago":            {valkey.Node{Stream: "new", PreviousStream: "ours", Branch: -1 << 30, Uptime: 9 * time.Hour}, 100, "lacks 1024 MiB"},
		"it has restarted from an old snapshot":  {valkey.Node{Stream: "new", PreviousStream: "ours", Offset: 400, Uptime: time.Minute}, 99, "lost writes"},
		"it has a new ID in the same process":    {valkey.Node{Stream: "new", RunID: "first", Uptime: 9 * time.Hour}, 95, ""},
		"and has lost much since":                {valkey.Node{Stream: "new", RunID: "first", Uptime: 9 * time.Hour}, 50, "a tenth"},
		"it is a stranger, however full that is": {valkey.Node{Stream: "new", RunID: "other", Offset: 900}, 1000, "been replaced"},
	} {
		c.source.Keys = map[int]int64{0: c.keys}
		got := held.Doubt(Survey{At: now, Shards: []Shard{{Slots: slots.All(), Primary: Server{Node: c.source}}}})
		if !strings.Contains(got, c.doubt) || (got == "") != (c.doubt == "") {
			t.Errorf("%s: the doubt is %q, want %q", name, got, c.doubt)
		}
	}
}
