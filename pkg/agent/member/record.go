package member

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// keepRecord brings the volume's record up to date with the state.
func (a *agent) keepRecord(ctx context.Context) error {
	bundle := a.bundles.Current()
	_, others := a.self(bundle)
	missed := a.read().copy.Missed
	var wantsAcks bool
	s := a.update(func(s *state) {
		s.copy.Unsaved = s.copy.Unsaved && s.info.AOFEnabled && !s.info.AOFWhole
		if bundle.Restore == nil {
			s.restore = protocol.RestoreReport{}
		}
		if s.primary() && !s.stopping {
			s.adopted = s.info.Stream // The server takes a new one for its first replica.
			s.judgeReplicas(others, bundle)
			wantsAcks = s.wantsAcks()
		}
	})
	if wantsAcks {
		_ = a.server.RequestAcks(ctx) // It only saves time.
		time.AfterFunc(alertTick, a.wake.Raise)
	}
	if !slices.Equal(missed, s.copy.Missed) {
		a.register.Raise()
	}
	next := a.volume.record
	next.Restore = s.restore.Attempt
	// Until the append-only file has been rewritten after a full sync, it still holds the data from before.
	if s.copy.Live && !s.copy.Unsaved {
		next = a.volume.describing(next, s.copy, s.adopted, a.version)
	}
	next.Skipped = s.copy.Skipped
	next.Final = next.Final && !s.copy.Live

	var saveErr error
	switch {
	case s.info.AOFEnabled:
		next.AOF = next.AOF || s.info.AOFWhole
		a.volume.aofOffAt = time.Time{}
	case !next.AOF || !bundle.Persistent:
		next.AOF = false
	case a.volume.aofOffAt.IsZero():
		a.volume.aofOffAt = time.Now()
	case s.info.LastSave.After(a.volume.aofOffAt):
		next.AOF = false
	case !s.info.Saving:
		saveErr = a.server.Save(ctx)
	}

	startedFromSnapshot := !a.volume.record.AOF && (a.volume.record.Restore != 0 || a.tuning.options["save"] == "")
	err := a.volume.write(next)
	if err == nil && startedFromSnapshot && next.AOF {
		_ = os.Remove(a.volume.path(snapshotFile)) // It only takes up space now.
	}
	a.update(func(s *state) {
		if s.diskProblem = ""; err != nil {
			s.diskProblem = err.Error()
		}
	})
	return errors.Join(err, saveErr)
}
