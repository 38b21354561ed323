package sim

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// This file holds the changes of several stages: the edits that begin them, and what they act on.

// change makes an edit, and half of the time takes it back when the fault ends, which may be at any stage.
func (s *strike) change(what string, do, undo func()) bool {
	do()
	if s.IntN(2) == 0 {
		s.tell(what)
		return true
	}
	return s.until(what, undo)
}

func editTLS(s *strike) bool {
	if !s.hasAPI() {
		return false
	}
	k, before := s.w.kube, s.w.kube.spec().TLS
	what, after := "the spec has no TLS", (*api.TLS)(nil)
	if before == nil {
		what, after = "the spec has TLS", &api.TLS{TrustDelay: &metav1.Duration{Duration: 5 * time.Second}}
	}
	set := func(settings *api.TLS) func() { return func() { k.edit(func(e *spec.Spec) { e.TLS = settings }) } }
	return s.change(what, set(after), set(before))
}

func editStorage(s *strike) bool {
	k, before := s.w.kube, s.w.kube.spec().Storage
	if !s.hasAPI() || k.spec().Stopped {
		return false
	}
	what, after := "the spec has no storage", (*api.Storage)(nil)
	if before == nil || s.IntN(2) == 0 {
		after = &api.Storage{Size: resource.MustParse(oneOf(s.Rand, "512Mi", "1Gi")), StorageClassName: new(oneOf(s.Rand, "fast", "slow"))}
		what = "the spec has volumes of " + after.Size.String() + " and class " + *after.StorageClassName
	}
	set := func(storage *api.Storage) func() {
		return func() {
			if k.spec().Persistent() != (storage != nil) {
				s.w.injector.storageCameOrWent = true
			}
			k.edit(func(e *spec.Spec) {
				if e.Storage = storage; storage == nil {
					e.Stopped, e.Config = false, nil
				}
			})
		}
	}
	return s.change(what, set(after), set(before))
}

func rotateKeys(s *strike) bool {
	if !s.hasAPI() {
		return false
	}
	k := s.w.kube
	annotate := func(value string) func() {
		return func() {
			k.resource.RotatePasswords = value
			k.resourceChanged()
		}
	}
	return s.change("a rotation of the internal passwords is asked for", annotate(s.w.newID()), annotate(k.resource.RotatePasswords))
}

func changeCA(s *strike) bool {
	k := s.w.kube
	if !s.hasAPI() || k.spec().TLS == nil {
		return false
	}
	use := func(ca int) func() {
		return func() {
			k.ca = ca
			k.resourceChanged() // In place of the Secret's watch.
		}
	}
	return s.change("certificates come from another CA", use((k.ca+1)%len(certificates())), use(k.ca))
}

// certificates has one from each of three authorities. No history depends on their bytes.
var certificates = sync.OnceValue(func() (pairs []certs.Pair) {
	for range 3 {
		ca, err := certs.NewCA(instanceName, epoch)
		if err == nil {
			ca, err = ca.Issue(instanceName, []string{instanceName}, epoch)
		}
		if err != nil {
			panic(err)
		}
		pairs = append(pairs, ca)
	}
	return pairs
})

// issuer is the reconcile's Certificates.
type issuer struct{ w *world }

func (i issuer) Read(context.Context, *api.TLS) (*certs.Pair, reconcile.Result) {
	return new(certificates()[i.w.kube.ca]), reconcile.Result{}
}

func (i issuer) Obtain(ctx context.Context, _ reconcile.Desired, _ []render.Placement, _ *protocol.TLS) (*certs.Pair, []string, reconcile.Result) {
	pair, result := i.Read(ctx, nil)
	return pair, nil, result
}

func (issuer) LeaveIssuer(context.Context, *api.TLS) error { return nil }

// withModelAddresses gives members the one address that they have in the model, where TLS would have them go by name.
func withModelAddresses(bundle *protocol.Bundle) *protocol.Bundle {
	if bundle.TLS == nil {
		return bundle
	}
	plain := func(members []protocol.Member) []protocol.Member {
		members = slices.Clone(members)
		for i := range members {
			members[i].Endpoint.Host, members[i].Client = members[i].IP, protocol.Endpoint{}
		}
		return members
	}
	copied := *bundle
	copied.Members, copied.Sentinels, copied.Groups = plain(bundle.Members), plain(bundle.Sentinels), slices.Clone(bundle.Groups)
	for i := range copied.Groups {
		copied.Groups[i].Members = copied.Members
	}
	return &copied
}

// setTLS switches the server's one port, which ends its links.
func (s *server) setTLS(on bool) {
	if s.tls == on {
		return
	}
	s.tls = on
	s.closeLinks()
	s.w.trace(s.pod.name, "switches TLS to ", strconv.FormatBool(on))
	s.w.reach(stepSwitched, s.pod)
}

// unfinishedChange names what a change of several stages has left undone, or "".
func (w *world) unfinishedChange() string {
	k := w.kube
	wanted := plan.VolumesOf(k.spec().Storage)
	for _, p := range sorted(k.pods) {
		if p.bundle == nil {
			return p.name + " has no bundle"
		}
		material := p.bundle.TLS
		switch {
		case (material != nil) != (k.spec().TLS != nil) || p.bundle.Switching || p.server != nil && p.server.tls != (material != nil):
			return p.name + " is not as spec.tls says"
		case material != nil && material.CA != certificates()[k.ca].CA:
			return p.name + " has a certificate from another CA"
		case len(p.bundle.Keys) != 1:
			return p.name + " has two keys"
		case p.isSentinel():
		case (p.claim != nil) != k.spec().Persistent():
			return p.name + " is not as spec.storage says"
		case p.claim != nil && wanted.Class != "" && p.claim.Volume != wanted && !p.claim.Created.Before(k.resource.Created):
			return p.name + " has an old volume"
		}
	}
	if !k.spec().Persistent() && len(k.claims) > 0 {
		return "a claim is left"
	}
	return ""
}

// checkPeersAgree fails if two pods that run could not log in to each other, or could not verify each other's certificate.
func (o *oracle) checkPeersAgree(changed *pod) {
	own := changed.bundle
	for _, other := range sorted(o.w.kube.pods) {
		theirs := other.bundle
		// One that has only just started may have been given a bundle that lags.
		if o.isUnwanted(other) || o.isUnwanted(changed) || other.agent == nil || changed.agent == nil || !changed.exists() || !other.status.hasRun || !other.wasCurrent || !changed.wasCurrent {
			continue
		}
		if !slices.Contains(theirs.Keys, own.Keys[0]) {
			o.fail(stagesOverlap, "%s uses a key that %s does not accept", changed.name, other.name)
		}
		// During a switch they need not hear each other.
		if own.TLS != nil && theirs.TLS != nil && !own.Switching && !strings.Contains(theirs.TLS.Trusted(), own.TLS.CA) {
			o.fail(stagesOverlap, "%s has a certificate that %s does not trust", changed.name, other.name)
		}
	}
}
