package instance

import (
	"crypto/rand"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/acl"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/state"
)

// loadCredentials takes them from the first place that has them, so that deleting a Secret changes no password.
func (p *pass) loadCredentials() {
	for _, secret := range []*corev1.Secret{p.stored.internal, p.stored.config} {
		if credentials, ok := state.DecodeCredentials(secret.Data); ok {
			p.credentials = credentials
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

func newKey() protocol.Key { return protocol.Key(rand.Text() + rand.Text()) }

// addExporterPassword draws one the first time that it is needed. A paused pass could not store it.
func (p *pass) addExporterPassword() {
	if p.subject.spec().HasExporter() && !p.paused() && p.credentials.ExporterPassword == "" {
		p.credentials.ExporterPassword = rand.Text()
	}
}
