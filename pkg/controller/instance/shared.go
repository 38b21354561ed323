package instance

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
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
	bundle, err := protocol.DecodeBundle(secret.Data[protocol.BundleFile])
	credentials, ok := state.DecodeCredentials(secret.Data)
	return published{bundle, credentials}, ok && err == nil
}

// sharing is what an instance knows of the ValkeySentinel that it uses.
type sharing struct {
	sentinels []protocol.Member
	password  string
	cas       string
	// registered is true once the Sentinels' bundle has the instance's group as it is now.
	registered bool
	// generation is that of the Sentinels' bundle, if that has the instance's failure timeout.
	generation int64
}

// sharedProblem says why a spec cannot use the ValkeySentinel that it names, or nil if it can or names none.
func (p *pass) sharedProblem(s spec.Spec) *plan.Stall {
	name := s.SharedSentinels()
	switch sentinel, exists := p.cluster.Sentinels.Get(p.key.Namespace, name); {
	case name == "":
	case !exists:
		return &plan.Stall{Reason: api.ReasonSentinelMissing, Message: "spec.sentinel.sharedName: there is no ValkeySentinel " + name + "; create it"}
	case (sentinel.Spec.TLS == nil) != (s.TLS == nil):
		return &plan.Stall{Reason: api.ReasonUnsupported, Message: "spec.sentinel.sharedName: the instance and ValkeySentinel " + name + " must both have TLS, or neither"}
	}
	return nil
}

// mayMoveToShared reports whether the instance can use the Sentinels of a new spec, and so may give up those that it has.
// If not, the status says why.
func (p *pass) mayMoveToShared(wanted spec.Spec) bool {
	if problem := p.sharedProblem(wanted); problem != nil {
		p.stalls = append(p.stalls, *problem)
		return false
	}
	sentinel, shares := p.cluster.Sentinels.Get(p.key.Namespace, wanted.SharedSentinels())
	if shares && (!kube.HasFinalizer(sentinel) || sentinel.DeletionTimestamp != nil) {
		p.await("waiting for ValkeySentinel " + sentinel.Name + " to be Ready")
		return false
	}
	return true
}

// findShared looks for the instance's shared Sentinels. While they are missing, it keeps those it had.
func (p *pass) findShared() {
	name := p.stored.state.Accepted.SharedSentinels()
	if p.shared = (sharing{}); name == "" {
		return
	}
	if p.stored.bundle.SharedSentinels == name {
		p.shared.sentinels = p.stored.bundle.Sentinels
	}
	sentinel, exists := p.cluster.Sentinels.Get(p.key.Namespace, name)
	if problem := p.sharedProblem(p.stored.state.Accepted); problem != nil {
		p.stalls = append(p.stalls, *problem)
		return
	} else if !exists {
		return
	}
	theirs, ok := p.publishedBy(names.Shared(name), sentinel)
	if !ok {
		p.await("waiting for ValkeySentinel " + name)
		return
	}
	p.shared.sentinels, p.shared.password = theirs.Sentinels, theirs.credentials.SentinelPassword
	p.shared.registered = slices.ContainsFunc(theirs.Groups, func(group protocol.Group) bool { return slices.Equal(group.Keys, p.credentials.Keys) })
	if slices.ContainsFunc(theirs.Groups, func(group protocol.Group) bool {
		return group.Name == names.Group(p.key.Namespace, p.key.Name) && group.FailureTimeout == p.stored.bundle.FailureTimeout
	}) {
		p.shared.generation = theirs.Generation
	}
	if ours := p.stored.bundle.TLS; theirs.TLS != nil {
		p.shared.cas = theirs.TLS.OwnCAs()
		p.shared.registered = p.shared.registered && ours != nil && strings.Contains(theirs.TLS.PeerCAs, ours.OwnCAs())
	}
}

// sharedAreCurrent reports whether every shared Sentinel runs with the instance's published failure timeout.
func (p *pass) sharedAreCurrent() bool {
	return !slices.ContainsFunc(p.snapshot.SharedSentinels, func(m plan.Member) bool {
		return m.Pod != nil && !m.Pod.Node.Gone && (m.Report == nil || m.Report.Generation != p.shared.generation)
	})
}

// sharers returns the instances that name this ValkeySentinel, or still run on a spec that did, and are not being deleted.
func (p *pass) sharers() []*api.Valkey {
	if !p.subject.spec().SentinelsOnly {
		return nil
	}
	return slices.DeleteFunc(p.cluster.Valkeys.InNamespace(p.key.Namespace), func(valkey *api.Valkey) bool {
		if named, _ := kube.InstanceOf(valkey); valkey.DeletionTimestamp != nil || named == p.key {
			return valkey.DeletionTimestamp != nil
		}
		theirs, ok := p.publishedBy(valkey.Name, valkey)
		return !ok || names.Shared(theirs.SharedSentinels) != p.key.Name
	})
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
		bundle.Groups = slices.Clone(bundle.Groups)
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
		bundle.TLS = new(*bundle.TLS)
		bundle.TLS.PeerCAs = cas
	}
}

// sharedKey returns the key under which the pods of an instance's shared Sentinels are cached.
func (p *pass) sharedKey() (cache.ObjectName, bool) {
	name := p.stored.state.Accepted.SharedSentinels()
	return cache.NewObjectName(p.key.Namespace, names.Shared(name)), name != ""
}
