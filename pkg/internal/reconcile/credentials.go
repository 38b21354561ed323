package reconcile

import (
	"cmp"
	"slices"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/state"
)

// loadCredentials takes them from the first place that has them, so that deleting a Secret changes no password.
func loadCredentials(resource Resource, stored Stored, bundle *protocol.Bundle, cached state.Credentials, newPassword func() string) state.Credentials {
	credentials := stored.Internal.Credentials
	if len(credentials.Keys) == 0 {
		credentials = stored.Config.Credentials
	}
	switch {
	case len(credentials.Keys) > 0:
		credentials = credentials.InUseBy(bundle.Keys)
		// A copy of an instance must not pass for the original with its members.
		if bundle.BelongsElsewhere(resource.Namespace) && len(credentials.Keys) == 1 {
			credentials.Keys, credentials.Staged = protocol.Keys{credentials.Keys[0], newKey(newPassword)}, true
		}
	case len(cached.Keys) > 0:
		credentials = cached
	default:
		// Clients keep their passwords even then, as long as the connection Secret has them.
		if slices.ContainsFunc(resource.Users, func(u *api.ValkeyUser) bool { return u.Username() == acl.DefaultUser }) {
			stored.DefaultPassword = "" // It is that user's.
		}
		credentials = state.Credentials{
			Keys: protocol.Keys{newKey(newPassword)}, Rotated: resource.RotatePasswords,
			DefaultPassword: cmp.Or(stored.DefaultPassword, newPassword()), SentinelPassword: cmp.Or(stored.SentinelPassword, newPassword()),
		}
	}
	// A paused reconcile could not store it.
	if resource.Spec.HasExporter() && !resource.Spec.Paused && credentials.ExporterPassword == "" {
		credentials.ExporterPassword = newPassword()
	}
	return credentials
}

func newKey(newPassword func() string) protocol.Key {
	return protocol.Key(newPassword() + newPassword())
}

// rotate takes the next step of a key rotation, once every pod has the keys of the one before.
func rotate(seen observation, newPassword func() string) state.Credentials {
	credentials, request := seen.secrets.credentials, seen.resource.RotatePasswords
	rotating := len(credentials.Keys) > 1 || request != "" && request != credentials.Rotated
	if !rotating || !everyoneIsCurrent(seen) {
		return credentials
	}
	return credentials.Rotate(request, newKey(newPassword))
}

// everyoneIsCurrent reports whether every pod that may be running has the published bundle, and that has the present keys.
func everyoneIsCurrent(seen observation) bool {
	if len(seen.shared.sentinels) > 0 && !seen.shared.registered {
		return false
	}
	bundle := seen.secrets.bundle
	return slices.Equal(bundle.Keys, seen.secrets.credentials.Keys) && !slices.ContainsFunc(seen.snapshot.Own(), func(m plan.Member) bool {
		if m.Report == nil {
			return m.Pod != nil && m.Pod.HasRun && !m.Pod.Node.Gone // One that has yet to run starts from the stored bundle.
		}
		return m.Report.Generation != bundle.Generation
	})
}
