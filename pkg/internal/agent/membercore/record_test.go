package membercore

import (
	"testing"
	"time"

	"valkeeper.dev/valkeeper/pkg/internal/agent/effect"
	"valkeeper.dev/valkeeper/pkg/internal/agent/volume"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

func TestRecordNamesATermOnlyOnceTheFileToStartFromHasItsData(t *testing.T) {
	for name, c := range map[string]struct{ enabled, whole, names bool }{
		"the append-only file has been rewritten": {true, true, true},
		"it is being rewritten":                   {true, false, false},
		"it is off, and there is no snapshot yet": {false, false, false},
	} {
		bundle := quickPair(protocol.ByOperator)
		bundle.Persistent = true
		d := newDriver(t, bundle, primarysFiles)
		d.wait(time.Second)

		var writes bool
		d.hangs = func(e effect.Effect) bool {
			_, changesVolume := e.(ChangeVolume)
			writes = writes || changesVolume
			return false
		}
		d.info.AOFEnabled, d.info.AOFWhole, d.info.Saving = c.enabled, c.whole, true
		d.core.copy = protocol.Copy{Term: 6, Live: true, Unsaved: true}
		if d.wait(time.Second); writes != c.names {
			t.Errorf("when %s, the record gets the new term: %v", name, writes)
		}
	}
}

func TestServerStartsFromTheFileThatHoldsTheData(t *testing.T) {
	for _, aof := range []bool{false, true} {
		bundle := quickPair(protocol.ByOperator)
		bundle.Persistent, bundle.Settings.Options = true, map[string]string{"appendonly": yesNo(!aof)}
		d := newDriver(t, bundle, volume.State{Record: volume.Record{AOF: aof, Term: 5}})
		var starts []bool
		d.hangs = func(e effect.Effect) bool {
			if start, ok := e.(Start); ok {
				starts = append(starts, start.AOF)
			}
			return false
		}
		if d.wait(time.Second); len(starts) != 1 || starts[0] != aof {
			t.Errorf("with its data in the append-only file: %v, it starts from that: %v", aof, starts)
		}
	}
}

func TestSnapshotStaysTheFileToStartFromUntilTheCopyIsLive(t *testing.T) {
	for _, live := range []bool{false, true} {
		m := liveReplica(pairUnder(protocol.ByOperator))
		m.copy.Live, m.copy.SavedOffset = live, 100
		m.server.info.AOFEnabled, m.server.info.AOFWhole = true, true
		if aof, _ := m.chooseDataFile(); aof != live {
			t.Errorf("with a live copy: %v, it starts from the append-only file: %v", live, aof)
		}
	}
}

func TestAOFIsFlushedBeforeTheRecordNamesALaterTerm(t *testing.T) {
	for name, c := range map[string]struct {
		term        int64
		appendFsync string
		flushes     bool
	}{
		"a later term":                   {6, "", true},
		"the same term":                  {5, "", false},
		"a later term, and no fsync due": {6, "no", false},
	} {
		m := liveReplica(pairUnder(protocol.ByOperator))
		m.bundle.Persistent, m.bundle.Settings.Options = true, map[string]string{"appendfsync": c.appendFsync}
		m.volume.State = primarysFiles
		if got := m.needsFlushBefore(volume.Record{AOF: true, Term: c.term}); got != c.flushes {
			t.Errorf("for %s it flushes: %v", name, got)
		}
	}
}
