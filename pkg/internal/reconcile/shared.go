package reconcile

import (
	"slices"
	"strings"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// Instances and the Sentinels that they share never write to each other. Each reads the bundle that the other has
// published, so registering and deregistering need no step of their own.

// shared is what an instance knows of the ValkeySentinel that it uses.
type shared struct {
	sentinels []protocol.Member
	pods      []Pod
	password  string
	cas       string
	ports     protocol.Ports
	// registered is true once the Sentinels' bundle has the instance's group as it is now.
	registered bool
	// generation is that of the Sentinels' bundle, if that has the instance's failure timeout.
	generation int64
}

// lookUpShared returns the ValkeySentinel that a spec names, with a stall if the spec cannot use it.
func lookUpShared(sharing Sharing, resource Resource, s spec.Spec) (_ SharedSentinel, result Result) {
	name, group := s.SharedSentinels(), s.Group(resource.Namespace, resource.Name)
	sentinel, exists := sharing.Sentinel(name)
	switch owner := sentinel.ownerOf(group); {
	case !exists:
		result.Stall(api.ReasonSentinelMissing, "spec.sentinel.sharedName: there is no ValkeySentinel "+name+"; create it")
	case sentinel.HasTLS != (s.TLS != nil):
		result.Stall(api.ReasonUnsupported, "spec.sentinel.sharedName: the instance and ValkeySentinel "+name+" must both have TLS, or neither")
	case owner != "" && owner != resource.Name:
		result.StallAndRetry(api.ReasonNameConflict, "spec.sentinel.groupName: ValkeySentinel "+name+" knows the instance "+owner+" as "+group+
			": use other Sentinels, or create the instance with another groupName")
	}
	return sentinel, result
}

// ownerOf returns the instance that has a group's name, or "". One that the Sentinels watch keeps it.
func (s SharedSentinel) ownerOf(group string) string {
	if s.Bundle != nil {
		if i := slices.IndexFunc(s.Bundle.Groups, func(g protocol.Group) bool { return g.Name == group }); i >= 0 {
			return s.Bundle.Groups[i].Instance
		}
	}
	return s.Claims[group]
}

// holdForSharing puts back the parts of an edit that shared Sentinels cannot go along with now. A Sentinel calls all its
// groups with TLS, or none.
func holdForSharing(sharing Sharing, seen observation, wanted spec.Spec) (_ spec.Spec, result Result) {
	before := seen.state.Accepted
	if wanted.SharedSentinels() != before.SharedSentinels() {
		var mayMove bool
		mayMove, result = mayMoveToShared(sharing, seen.resource, wanted)
		mustSwitchFirst := wanted.SharedSentinels() != "" && (seen.servedPorts().TLS == 0) != (wanted.TLS == nil)
		if !mayMove || mustSwitchFirst {
			wanted.Arch, wanted.Sentinel = before.Arch, before.Sentinel
		}
	}
	if name := wanted.SharedSentinels(); name != "" && (wanted.TLS == nil) != (before.TLS == nil) && seen.state.Formed {
		wanted.TLS = before.TLS
		result.Stall(api.ReasonUnsupported, "spec.tls cannot be added or removed while ValkeySentinel "+name+
			" watches the instance: remove sentinel.sharedName, and name Sentinels of the right kind once the instance is Ready")
	}
	return wanted, result
}

// mayMoveToShared reports whether the instance can use the Sentinels of a new spec, and so may give up those that it has.
// If not, the result says why.
func mayMoveToShared(sharing Sharing, resource Resource, wanted spec.Spec) (bool, Result) {
	name := wanted.SharedSentinels()
	if name == "" {
		return true, Result{}
	}
	sentinel, result := lookUpShared(sharing, resource, wanted)
	if len(result.Stalls) > 0 {
		return false, result
	}
	if !sentinel.Serving {
		result.Await("waiting for ValkeySentinel " + name + " to be Ready")
	}
	return sentinel.Serving, result
}

// findShared looks for the instance's shared Sentinels. While they are missing, it keeps those it had.
func findShared(sharing Sharing, seen observation) (shared, Result) {
	name, ours := seen.state.Accepted.SharedSentinels(), seen.secrets.bundle
	if name == "" {
		return shared{}, Result{}
	}
	sentinel, result := lookUpShared(sharing, seen.resource, seen.state.Accepted)
	found, theirs := shared{pods: sentinel.Pods}, sentinel.Bundle
	if ours.SharedSentinels == name {
		found.sentinels = ours.Sentinels
	}
	if len(result.Stalls) > 0 {
		return found, result
	}
	if theirs == nil {
		result.Await("waiting for ValkeySentinel " + name)
		return found, result
	}
	found.sentinels, found.password, found.ports = theirs.Sentinels, sentinel.Password, theirs.TLS.Ports().OfSentinels()
	for _, group := range theirs.Groups {
		found.registered = found.registered || slices.Equal(group.Keys, seen.secrets.credentials.Keys)
		if group.Name == seen.state.Accepted.Group(seen.resource.Namespace, seen.resource.Name) && group.FailureTimeout == ours.FailureTimeout {
			found.generation = theirs.Generation
		}
	}
	if theirs.TLS != nil {
		found.cas = theirs.TLS.OwnCAs()
		trustsUs := ours.TLS != nil && strings.Contains(theirs.TLS.PeerCAs, ours.TLS.OwnCAs())
		found.registered = found.registered && trustsUs
	}
	return found, result
}

// sharedAreCurrent reports whether every shared Sentinel runs with the instance's published failure timeout.
func sharedAreCurrent(seen observation) bool {
	return !slices.ContainsFunc(seen.snapshot.SharedSentinels, func(m plan.Member) bool {
		mayRun := m.Pod != nil && !m.Pod.Node.Gone
		return mayRun && (m.Report == nil || m.Report.Generation != seen.shared.generation)
	})
}

func (r Resource) sharerNames() []string {
	var sharers []string
	for _, sharer := range r.Sharers {
		sharers = append(sharers, sharer.Name)
	}
	return sharers
}

// joinShared adds to a bundle what comes from the other side of the sharing.
func joinShared(bundle *protocol.Bundle, seen observation) {
	cas := seen.shared.cas
	if bundle.SharedSentinels != "" {
		bundle.Groups = slices.Clone(bundle.Groups)
		bundle.Sentinels, bundle.Groups[0].Quorum = seen.shared.sentinels, seen.state.Accepted.Quorum(len(seen.shared.sentinels))
	}
	var groups []protocol.Group
	var accounts []protocol.Account
	for _, sharer := range seen.resource.Sharers {
		theirs := sharer.Bundle
		usesUs := theirs != nil && names.Shared(theirs.SharedSentinels) == seen.resource.Name && len(theirs.Sentinels) > 0
		if !usesUs || (theirs.TLS == nil) != (bundle.TLS == nil) {
			continue
		}
		groups, accounts = append(groups, theirs.Groups...), append(accounts, theirs.Accounts...)
		if theirs.TLS != nil {
			cas += theirs.TLS.OwnCAs()
		}
	}
	// The published bundle may be the start of this one, and has the sharers' groups already.
	if seen.resource.Spec.SentinelsOnly {
		bundle.Groups, bundle.SharedAccounts = oneForEachName(groups, seen.secrets.bundle.Groups), fittingLogins(accounts)
	}
	if bundle.TLS != nil {
		bundle.TLS = new(*bundle.TLS)
		bundle.TLS.PeerCAs = cas
	}
}

// oneForEachName drops the groups whose name another has. One that is watched already comes before any newcomer.
func oneForEachName(groups, watched []protocol.Group) []protocol.Group {
	owners := map[string]string{}
	for _, group := range groups {
		isWatched := slices.ContainsFunc(watched, func(w protocol.Group) bool { return w.Name == group.Name && w.Instance == group.Instance })
		if _, taken := owners[group.Name]; !taken || isWatched {
			owners[group.Name] = group.Instance
		}
	}
	return slices.DeleteFunc(groups, func(group protocol.Group) bool { return owners[group.Name] != group.Instance })
}

// fittingLogins returns as many logins as leave half of the Sentinels' Secret for the groups, which must always fit.
func fittingLogins(accounts []protocol.Account) []protocol.Account {
	const perAccount, perHash = 24, 67
	logins, room := protocol.Logins(accounts), 512<<10
	for i, login := range logins {
		if room -= perAccount + len(login.Name) + perHash*len(login.Hashes); room < 0 {
			return logins[:i]
		}
	}
	return logins
}
