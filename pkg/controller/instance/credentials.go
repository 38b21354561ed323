package instance

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/state"
)

// loadCredentials takes them from the first place that has them, so that deleting a Secret changes no password.
func (p *pass) loadCredentials() {
	for _, secret := range []*corev1.Secret{p.stored.internal, p.stored.config} {
		if credentials, ok := state.DecodeCredentials(secret.Data); ok {
			p.credentials = credentials.InUseBy(p.stored.bundle.Keys)
			// A copy of an instance must not pass for the original with its members.
			if p.stored.bundle.BelongsElsewhere(p.key.Namespace) && len(p.credentials.Keys) == 1 {
				p.credentials.Keys, p.credentials.Staged = protocol.Keys{p.credentials.Keys[0], newKey()}, true
			}
			return
		}
	}
	if len(p.credentials.Keys) > 0 {
		return
	}
	p.credentials = state.Credentials{
		Keys: protocol.Keys{newKey()}, Rotated: p.resource.GetAnnotations()[api.AnnotationRotateInternalPasswords],
		DefaultPassword: rand.Text(), SentinelPassword: rand.Text(),
	}
	// Clients keep their passwords even then, as long as the connection Secret has them.
	if connection, ok := p.cluster.Secrets.Get(p.key.Namespace, names.Connection(p.key.Name)); ok && metav1.IsControlledBy(connection, p.resource) {
		overridden := slices.ContainsFunc(p.cluster.Users.OfInstance(p.key), func(u *api.ValkeyUser) bool { return u.Username() == acl.DefaultUser })
		if password := connection.Data[render.PasswordKey]; len(password) > 0 && !overridden {
			p.credentials.DefaultPassword = string(password)
		}
		if password := connection.Data["sentinelPassword"]; len(password) > 0 {
			p.credentials.SentinelPassword = string(password)
		}
	}
}

// lockedOut returns the members whose agents take none of the operator's keys, as after both Secrets have been put back
// from before a rotation.
func (p *pass) lockedOut() []plan.Member {
	return slices.DeleteFunc(p.snapshot.Own(), func(m plan.Member) bool { return !p.answers[m.Name].LockedOut })
}

// reissueInterval gives the kubelets time to mount a bundle before it is replaced again.
const reissueInterval = 5 * time.Minute

// annotationBundle is changed to make the kubelet mount a pod's bundle now, rather than within a minute or two.
const annotationBundle = "valkeeper.dev/bundle"

// remount has the bundle reach agents that cannot be called. They take it from their mount, since its generation is higher.
func (p *pass) remount(ctx context.Context) {
	generation := strconv.FormatInt(p.stored.bundle.Generation, 10)
	for _, m := range p.lockedOut() {
		p.await("the stored keys are not those of " + m.Name + ", which is about to take them from its mounted Secret")
		if p.pods[m.Name].Annotations[annotationBundle] != generation {
			p.fail(p.patchPod(ctx, m, kube.Metadata{Annotations: map[string]*string{annotationBundle: &generation}}))
		}
	}
}

func newKey() protocol.Key { return protocol.Key(rand.Text() + rand.Text()) }

// addExporterPassword draws one the first time that it is needed. A paused pass could not store it.
func (p *pass) addExporterPassword() {
	if p.subject.spec().HasExporter() && !p.paused() && p.credentials.ExporterPassword == "" {
		p.credentials.ExporterPassword = rand.Text()
	}
}
