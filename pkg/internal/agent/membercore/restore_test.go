package membercore

import (
	"slices"
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestLoadedSnapshotCountsOnlyOnceItsUploadHasEndedWell(t *testing.T) {
	for end, want := range map[UploadStep]protocol.LoadState{UploadEnded: protocol.Loaded, UploadFailed: protocol.AwaitingLoad} {
		bundle := quickPair(protocol.ByOperator)
		bundle.Restore = &protocol.Restore{Attempt: 1, Loaders: []string{"a"}}
		d := newDriver(t, bundle, volume.State{Record: volume.Record{Restore: 1}})
		tell := func(step UploadStep) *answer {
			a := &answer{}
			d.step(UploadRequest{Body: Upload{step, protocol.Load{Attempt: 1}}, Respond: func(_ struct{}, err error) { *a = answer{true, err} }})
			return a
		}
		d.wait(time.Second)
		tell(UploadBegins)
		loaded := tell(UploadReadable)
		if d.wait(time.Hour); loaded.given || d.report.Restore.Load != protocol.Loading || d.gates.Open {
			t.Fatalf("before the end of the upload the answer is %+v, and the report %+v", loaded, d.report)
		}
		if tell(end); slices.Contains(d.calls, "kill") {
			d.step(ServerExited{})
		}
		if !loaded.given || (loaded.err == nil) != (end == UploadEnded) || d.report.Restore.Load != want {
			t.Errorf("after step %d the answer is %+v, and the load is %q", end, loaded, d.report.Restore.Load)
		}
	}
}
