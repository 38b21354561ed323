package instance

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Instances and the Sentinels that they share never write to each other. Each reads the bundle that the other has
// published, so registering and deregistering need no step of their own.

// published is another resource's stored bundle.
type published struct {
	*protocol.Bundle
	credentials state.Credentials
}

func (p *pass) publishedBy(name string, owner metav1.Object) (published, bool) {
	secret, ok := p.cluster.Secrets.Get(p.key.Namespace, names.Config(name))
	if !ok || !metav1.IsControlledBy(secret, owner) {
		return published{}, false
	}
	found := published{Bundle: &protocol.Bundle{}}
	found.credentials, ok = state.DecodeCredentials(secret.Data)
	return found, ok && json.Unmarshal(secret.Data[protocol.BundleFile], found.Bundle) == nil
}

// sharing is what an instance knows of the ValkeySentinel that it uses.
type sharing struct {
	sentinels []protocol.Member
	password  string
	cas       string
	// registered is true once the Sentinels' bundle has the instance's group as it is now.
	registered bool
}

// findShared looks for the instance's shared Sentinels. While they are missing, it keeps those it had.
func (p *pass) findShared() {
	accepted := p.stored.state.Accepted
	name := accepted.SharedSentinels()
	if p.shared = (sharing{}); name == "" {
		return
	}
	if p.stored.bundle.SharedSentinels == name {
		p.shared.sentinels = p.stored.bundle.Sentinels
	}
	stall := func(reason, message string) {
		p.stalls = append(p.stalls, plan.Stall{Reason: reason, Message: message})
	}
	sentinel, exists := p.cluster.Sentinels.Get(p.key.Namespace, name)
	if !exists {
		stall(api.ReasonSentinelMissing, "spec.sentinel.sharedName: there is no ValkeySentinel "+name+"; create it")
		return
	}
	if (sentinel.Spec.TLS == nil) != (accepted.TLS == nil) {
		stall(api.ReasonUnsupported, "spec.sentinel.sharedName: the instance and ValkeySentinel "+name+" must both have TLS, or neither")
		return
	}
	theirs, ok := p.publishedBy(names.Shared(name), sentinel)
	if !ok {
		p.await("waiting for ValkeySentinel " + name)
		return
	}
	p.shared.sentinels, p.shared.password = theirs.Sentinels, theirs.credentials.SentinelPassword
	if theirs.TLS != nil {
		p.shared.cas = theirs.TLS.OwnCAs()
	}
	p.shared.registered = slices.ContainsFunc(theirs.Groups, func(group protocol.Group) bool { return slices.Equal(group.Keys, p.credentials.Keys) })
}

// sharers returns the instances that name this ValkeySentinel and are not being deleted.
func (p *pass) sharers() []*api.Valkey {
	if !p.subject.spec().SentinelsOnly {
		return nil
	}
	return slices.DeleteFunc(p.cluster.Valkeys.OfInstance(p.key), func(valkey *api.Valkey) bool { return valkey.DeletionTimestamp != nil })
}

// related names the others whose pods talk to this one's.
func (p *pass) related() []string {
	var related []string
	if name := p.stored.state.Accepted.SharedSentinels(); name != "" {
		related = append(related, names.Shared(name))
	}
	for _, valkey := range p.sharers() {
		related = append(related, valkey.Name)
	}
	return related
}

// join adds to a bundle what comes from the other side of the sharing.
func (p *pass) join(bundle *protocol.Bundle) {
	cas := p.shared.cas
	if bundle.SharedSentinels != "" {
		bundle.Sentinels, bundle.Groups[0].Quorum = p.shared.sentinels, p.stored.state.Accepted.Quorum(len(p.shared.sentinels))
	}
	for _, valkey := range p.sharers() {
		theirs, ok := p.publishedBy(valkey.Name, valkey)
		if !ok || names.Shared(theirs.SharedSentinels) != p.key.Name || (theirs.TLS == nil) != (bundle.TLS == nil) || len(theirs.Sentinels) == 0 {
			continue
		}
		if bundle.Groups = append(bundle.Groups, theirs.Groups...); theirs.TLS != nil {
			cas += theirs.TLS.OwnCAs()
		}
	}
	if bundle.TLS != nil {
		bundle.TLS.PeerCAs = cas
	}
}

// sharedKey returns the key under which the pods of an instance's shared Sentinels are cached.
func (p *pass) sharedKey() (cache.ObjectName, bool) {
	name := p.stored.state.Accepted.SharedSentinels()
	return cache.NewObjectName(p.key.Namespace, names.Shared(name)), name != ""
}
