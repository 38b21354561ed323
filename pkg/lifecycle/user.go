package lifecycle

import api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"

// UserEvent is what a snapshot of a user shows.
type UserEvent string

// The events of a user.
const (
	// UserWaiting: its instance, a Secret or the members are not there yet.
	UserWaiting UserEvent = "waiting"
	// UserVerified: the members have the account.
	UserVerified UserEvent = "verified"
	// UserRefused: its rules, password or name cannot be used.
	UserRefused UserEvent = "refused"
	UserDeleted UserEvent = "deleted"
)

var users = table[api.UserPhase, UserEvent]{
	{UserWaiting, []api.UserPhase{api.UserReady, api.UserFailed}, api.UserPending, nil},
	{UserVerified, []api.UserPhase{api.UserPending, api.UserFailed}, api.UserReady, nil},
	{UserRefused, []api.UserPhase{api.UserPending, api.UserReady}, api.UserFailed, nil},
	{UserDeleted, []api.UserPhase{api.UserPending, api.UserReady, api.UserFailed}, api.UserDeleting, nil},
}

// NextUser returns a user's phase after an event. The reported phase may be anything, since the status can be edited.
func NextUser(reported api.UserPhase, event UserEvent) api.UserPhase {
	if reported != api.UserReady && reported != api.UserFailed {
		reported = api.UserPending
	}
	return users.next(reported, event)
}

// UserDiagram draws the machine of users in Mermaid.
func UserDiagram() (string, error) { return users.diagram(api.UserPending) }

// UserAllows is what a state of a user allows.
type UserAllows struct {
	// FirstBinding is true when the binding Secret may be handed out, which clients may act on at once. From then on
	// it follows the passwords in every state.
	FirstBinding bool
	// HoldSecrets is true when the user's Secrets may be given the finalizer.
	HoldSecrets bool
}

// UserAllowed returns what a user's phase allows.
func UserAllowed(phase api.UserPhase) UserAllows {
	return map[api.UserPhase]UserAllows{api.UserReady: {FirstBinding: true, HoldSecrets: true}}[phase]
}
