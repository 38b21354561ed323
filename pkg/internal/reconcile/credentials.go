package reconcile

import (
	"cmp"
	"slices"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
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
			DefaultPassword:  cmp.Or(stored.DefaultPassword, stored.Retained.DefaultPassword, newPassword()),
			SentinelPassword: cmp.Or(stored.SentinelPassword, stored.Retained.SentinelPassword, newPassword()),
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

// retainedOf returns what is to stay with the volumes. The Store adds the CA.
func retainedOf(seen observation) state.Retained {
	credentials := seen.secrets.credentials
	return state.Retained{DefaultPassword: credentials.DefaultPassword, SentinelPassword: credentials.SentinelPassword, Granted: seen.state.Granted}
}

// keepersOf returns the claims that it stays with. An instance is of no use without its first shard, so those will do.
func keepersOf(seen observation) (claims []Ref) {
	if !seen.state.Accepted.Persistent() || !seen.state.Accepted.RetainsVolumes() {
		return nil
	}
	for _, m := range seen.snapshot.Shards[0].Members {
		if m.Claim != nil && !m.Claim.Terminating {
			claims = append(claims, Ref{KindClaim, names.Claim(m.Name), m.Claim.UID})
		}
	}
	return claims
}
