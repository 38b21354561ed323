package support

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// secrets reads every Secret that the instance has to do with, so that its values can be looked for in everything else.
// Only names and keys go into the bundle.
func (g *gatherer) secrets(ctx context.Context) {
	var lines []string
	for _, name := range g.secretNames() {
		secret, err := g.cluster.Kube.CoreV1().Secrets(g.valkey.Namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			lines = append(lines, name+"  does not exist\n")
		} else if !g.missingSecretsOf("secrets/"+name, err) {
			g.redactor.LearnSecret(secret.Data)
			g.redactor.LearnSecret(upstreamSecrets(secret.Data[protocol.BundleFile]))
			lines = append(lines, fmt.Sprintf("%s  has %s\n", name, strings.Join(slices.Sorted(maps.Keys(secret.Data)), ", ")))
		}
	}
	g.addText("secrets.txt", strings.Join(lines, ""))
}

// upstreamSecrets takes the source's secrets out of the agents' bundle. The follower may still use some that their own
// Secrets no longer hold, and those for a source that is an instance are in no other Secret.
func upstreamSecrets(content []byte) map[string][]byte {
	bundle, err := protocol.DecodeBundle(content)
	if err != nil || bundle.Source == nil || bundle.Source.Upstream == nil {
		return nil
	}
	upstream := bundle.Source.Upstream
	found := map[string][]byte{"password": []byte(upstream.Password), "sentinelPassword": []byte(upstream.SentinelPassword)}
	if upstream.TLS != nil {
		found[corev1.TLSPrivateKeyKey] = []byte(upstream.TLS.Key)
	}
	return found
}

// missingSecretsOf is missing for something without which a secret may go unrecognised.
func (g *gatherer) missingSecretsOf(what string, err error) bool {
	if err != nil && g.unchecked == nil {
		g.unchecked = fmt.Errorf("they cannot be searched for passwords without %s; pass --unchecked-logs to take them anyway", what)
	}
	return g.missing(what, err)
}

func (g *gatherer) secretNames() []string {
	instance, wanted := g.valkey.Name, g.valkey.Spec
	found := []string{names.Internal(instance), names.Config(instance), names.Connection(instance)}
	for _, user := range g.users {
		found = append(append(found, names.UserBinding(user.Name)), user.Spec.PasswordSecrets...)
	}
	if tls := wanted.TLS; tls != nil && tls.SecretName != "" {
		found = append(found, tls.SecretName)
	} else if tls != nil {
		found = append(found, names.TLS(instance))
	}
	if sentinel := wanted.Sentinel; sentinel != nil && sentinel.SharedName != "" {
		found = append(found, names.Internal(names.Shared(sentinel.SharedName)))
	}
	if source := wanted.Source; source != nil {
		for _, password := range []*api.SecretKey{source.PasswordSecret, source.SentinelPasswordSecret} {
			if password != nil {
				found = append(found, password.Name)
			}
		}
		if source.TLS != nil {
			found = append(found, source.TLS.SecretName)
		}
	}
	for _, bucket := range g.buckets() {
		found = append(found, bucket.CredentialsSecret)
	}
	for _, pod := range g.pods {
		found = append(found, secretsOf(pod.Spec)...)
	}
	slices.Sort(found)
	return slices.DeleteFunc(slices.Compact(found), func(name string) bool { return name == "" })
}

func (g *gatherer) buckets() []api.S3 {
	var all []api.S3
	if backup := g.valkey.Spec.Backup; backup != nil {
		all = append(all, backup.S3)
	}
	if from := g.valkey.Spec.RestoreFrom; from != nil && from.S3 != nil {
		all = append(all, *from.S3)
	}
	for _, backup := range g.backups {
		if backup.Spec.S3 != nil {
			all = append(all, *backup.Spec.S3)
		}
	}
	return all
}

func secretsOf(pod corev1.PodSpec) []string {
	var found []string
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, env := range container.Env {
			if env.ValueFrom != nil && env.ValueFrom.SecretKeyRef != nil {
				found = append(found, env.ValueFrom.SecretKeyRef.Name)
			}
		}
		for _, source := range container.EnvFrom {
			if source.SecretRef != nil {
				found = append(found, source.SecretRef.Name)
			}
		}
	}
	for _, volume := range pod.Volumes {
		if volume.Secret != nil {
			found = append(found, volume.Secret.SecretName)
		}
		if volume.Projected == nil {
			continue
		}
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				found = append(found, source.Secret.Name)
			}
		}
	}
	return found
}
