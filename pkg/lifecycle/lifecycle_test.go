package lifecycle

import (
	"testing"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestEveryInstanceTransition(t *testing.T) {
	events := [...]Event{Usable, Whole, Changing, Broken, Halted, Deleted}
	for from, row := range map[api.Phase][len(events)]api.Phase{
		pending:      {initializing, pending, pending, pending, pending, deleting},
		initializing: {initializing, ready, initializing, initializing, stopped, deleting},
		ready:        {ready, ready, updating, degraded, stopped, deleting},
		updating:     {updating, ready, updating, degraded, stopped, deleting},
		degraded:     {degraded, ready, updating, degraded, stopped, deleting},
		stopped:      {stopped, ready, updating, degraded, stopped, deleting},
		deleting:     {deleting, deleting, deleting, deleting, deleting, deleting},
	} {
		for i, event := range events {
			if got := Next(from, event); got != row[i] {
				t.Errorf("%s on %s goes to %s, want %s", from, event, got, row[i])
			}
		}
	}
}

func TestEveryUserTransition(t *testing.T) {
	// The event alone decides. That holds for Deleting too, which only an edited status can report of a living user.
	for _, from := range []api.UserPhase{api.UserPending, api.UserReady, api.UserFailed, api.UserDeleting, "", "Edited"} {
		for event, want := range map[UserEvent]api.UserPhase{
			UserWaiting: api.UserPending, UserVerified: api.UserReady, UserRefused: api.UserFailed, UserDeleted: api.UserDeleting,
		} {
			if got := NextUser(from, event); got != want {
				t.Errorf("%q on %s goes to %s, want %s", from, event, got, want)
			}
		}
		if got, isReady := UserAllowed(from), from == api.UserReady; got != (UserAllows{FirstBinding: isReady, HoldSecrets: isReady}) {
			t.Errorf("%q allows %+v", from, got)
		}
	}
}

func TestAllowed(t *testing.T) {
	for phase, want := range map[api.Phase]Allows{
		pending:      {false, false, NoServices, UsersWait, FinalizerLeft},
		initializing: {true, true, RouteNowhere, UsersWait, FinalizerLeft},
		ready:        {true, false, RouteToHealthy, UsersApplied, FinalizerAdded},
		updating:     {true, false, RouteToHealthy, UsersApplied, FinalizerLeft},
		degraded:     {true, false, RouteToHealthy, UsersApplied, FinalizerLeft},
		stopped:      {true, false, RouteNowhere, UsersKept, FinalizerLeft},
		deleting:     {false, false, RouteNowhere, UsersReleased, FinalizerReleased},
		"Edited":     {},
	} {
		if got := Allowed(phase); got != want {
			t.Errorf("%s allows %+v, want %+v", phase, got, want)
		}
	}
}

func TestResume(t *testing.T) {
	for reported, want := range map[api.Phase]struct{ unformed, formed api.Phase }{
		"": {pending, ready}, "Edited": {pending, ready}, pending: {pending, ready}, initializing: {initializing, ready},
		ready: {pending, ready}, updating: {pending, updating}, degraded: {pending, degraded}, stopped: {pending, stopped},
		deleting: {pending, ready},
	} {
		if unformed, formed := Resume(reported, false), Resume(reported, true); unformed != want.unformed || formed != want.formed {
			t.Errorf("%q resumes as %s, and once formed as %s; want %+v", reported, unformed, formed, want)
		}
	}
}

func TestEveryBackupTransition(t *testing.T) {
	const waits, runs, done, failed = api.BackupPending, api.BackupRunning, api.BackupCompleted, api.BackupFailed
	events := [...]BackupEvent{BackupWaiting, BackupCleared, BackupSaved, BackupGivenUp}
	for from, row := range map[api.BackupPhase][len(events)]api.BackupPhase{
		"":     {waits, runs, waits, failed},
		waits:  {waits, runs, waits, failed},
		runs:   {runs, runs, done, failed},
		done:   {done, done, done, done},
		failed: {failed, failed, failed, failed},
	} {
		for i, event := range events {
			if got := NextBackup(from, event); got != row[i] {
				t.Errorf("%q on %s goes to %s, want %s", from, event, got, row[i])
			}
		}
	}
}
