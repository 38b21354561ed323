package lifecycle

import (
	"slices"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// UserEvent is what a reconcile of a user finds.
type UserEvent string

// The events that decide a user's phase.
const (
	// UserWaiting: its instance, a Secret or the members are not there yet.
	UserWaiting UserEvent = "waiting"
	// UserVerified: the members have the account exactly as it is declared.
	UserVerified UserEvent = "verified"
	// UserUnconfirmed: it is Ready and its spec has not changed, but the members cannot confirm the account just now.
	UserUnconfirmed UserEvent = "unconfirmed"
	// UserRefused: its rules, password or name cannot be used.
	UserRefused UserEvent = "refused"
	// UserDeleted: it is being deleted, and its account may still exist.
	UserDeleted UserEvent = "deleted"
	// UserDropped: it is being deleted, and its account or its instance is gone.
	UserDropped UserEvent = "dropped"
)

// The events that only have effects.
const (
	// UserAdmitted: it is usable and its instance takes users, but it carries no finalizer yet.
	UserAdmitted UserEvent = "admitted"
	// UserNewPassword: it needs a generated password, or has a binding Secret that must follow the members' password.
	UserNewPassword UserEvent = "newPassword"
	// UserOrphaned: it carries the finalizer, and its instance does not or is being deleted.
	UserOrphaned UserEvent = "orphaned"
)

// The effects that only users have.
const (
	// WriteBinding puts the password in the binding Secret, on which clients may act at once.
	WriteBinding Effect = "writeBinding"
	// WriteUserStatus reports the new phase.
	WriteUserStatus Effect = "writeStatus"
	// HoldSecrets gives the user's password Secrets the finalizer.
	HoldSecrets Effect = "holdSecrets"
	// ReleaseSecrets takes the finalizer off those that no other user holds.
	ReleaseSecrets Effect = "releaseSecrets"
)

var (
	livingUser = []api.UserPhase{api.UserPending, api.UserReady, api.UserFailed}
	anyUser    = []api.UserPhase{api.UserPending, api.UserReady, api.UserFailed, api.UserDeleting}
)

// A Secret gets its finalizer after the user and loses it before, so a crash at any point leaves none without a holder.
var users = slices.Concat(
	table[api.UserPhase, UserEvent]{
		{UserWaiting, livingUser, api.UserPending, []Effect{WriteUserStatus}},
		{UserVerified, livingUser, api.UserReady, []Effect{WriteBinding, WriteUserStatus, HoldSecrets}},
		{UserUnconfirmed, []api.UserPhase{api.UserReady}, api.UserReady, []Effect{WriteUserStatus, HoldSecrets}},
		{UserRefused, livingUser, api.UserFailed, []Effect{WriteUserStatus}},
		{UserDeleted, anyUser, api.UserDeleting, []Effect{WriteUserStatus}},
		{UserDropped, anyUser, api.UserDeleting, []Effect{ReleaseSecrets, RemoveFinalizer}},
	},
	keepingUserPhase(UserAdmitted, AddFinalizer),
	keepingUserPhase(UserNewPassword, WriteBinding),
	keepingUserPhase(UserOrphaned, ReleaseSecrets, RemoveFinalizer),
)

// keepingUserPhase returns the rows of an event that has the same effects in every phase of a living user.
func keepingUserPhase(event UserEvent, effects ...Effect) table[api.UserPhase, UserEvent] {
	var rows table[api.UserPhase, UserEvent]
	for _, phase := range livingUser {
		rows = append(rows, transition[api.UserPhase, UserEvent]{event, []api.UserPhase{phase}, phase, effects})
	}
	return rows
}

// StepUser feeds events to a user's machine in turn, and returns their effects in order. The reported phase may be
// anything, since the status can be edited.
func StepUser(reported api.UserPhase, events ...UserEvent) Transition[api.UserPhase] {
	beingDeleted := slices.Contains(events, UserDeleted) || slices.Contains(events, UserDropped)
	credible := slices.Contains(livingUser, reported) || reported == api.UserDeleting && beingDeleted
	if !credible {
		reported = api.UserPending
	}
	whole := Transition[api.UserPhase]{From: reported, To: reported}
	for _, event := range events {
		step := users.step(whole.To, event)
		whole.To, whole.Effects = step.To, append(whole.Effects, step.Effects...)
	}
	return whole
}

// NextUser returns a user's phase after an event.
func NextUser(reported api.UserPhase, event UserEvent) api.UserPhase {
	return StepUser(reported, event).To
}

// UserDiagram draws the machine of users in Mermaid.
func UserDiagram() (string, error) { return users.diagram(api.UserPending) }

// UserAllows is what may be done on the way into a phase of a user.
type UserAllows struct {
	// FirstBinding is true when the binding Secret may be handed out. From then on it follows the passwords in every phase.
	FirstBinding bool
	// HoldSecrets is true when the user's Secrets may be given the finalizer.
	HoldSecrets bool
}

// UserAllowed sums up the effects of the transitions that lead into a phase from another.
func UserAllowed(phase api.UserPhase) UserAllows {
	var effects []Effect
	for _, row := range users {
		if row.to == phase && !slices.Equal(row.from, []api.UserPhase{phase}) {
			effects = append(effects, row.effects...)
		}
	}
	return UserAllows{FirstBinding: slices.Contains(effects, WriteBinding), HoldSecrets: slices.Contains(effects, HoldSecrets)}
}
