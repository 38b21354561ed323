package instance

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// sources reads what spec.source refers to, and runs the follower.
type sources struct{ *client }

func (s sources) Reach(ctx context.Context, source api.Source) (*protocol.Upstream, reconcile.Result) {
	reach := s.reachForeign
	if source.InstanceName != "" {
		reach = s.reachOwn
	}
	upstream, err := reach(ctx, source)
	return upstream, reconcile.Failed(err)
}

func unreachable(format string, args ...any) error {
	return &reconcile.StallError{Reason: api.ReasonSourceRefused, Message: fmt.Sprintf(format, args...)}
}

func (s sources) reachOwn(_ context.Context, source api.Source) (*protocol.Upstream, error) {
	valkey, exists := s.cluster.Valkeys.Get(s.key.Namespace, source.InstanceName)
	if !exists {
		return nil, unreachable("spec.source.instanceName: this namespace has no Valkey named %s; for one elsewhere, use addresses", source.InstanceName)
	}
	bundle, _ := publishedBy(s.cluster, valkey.Name, valkey)
	if bundle == nil || !kube.HasFinalizer(valkey) {
		return nil, nil // The follower waits.
	}
	upstream := &protocol.Upstream{
		Addresses: []string{protocol.Endpoint{Host: names.Host(valkey.Namespace, valkey.Name), Port: bundle.TLS.Ports().Main()}.String()},
		Username:  protocol.AdminAccount, Password: bundle.Keys[0].Password(protocol.AdminAccount),
	}
	if tls := bundle.TLS; tls != nil {
		upstream.TLS = &protocol.UpstreamTLS{CA: tls.Trusted()}
		if tls.RequireClientCert {
			upstream.TLS.Certificate, upstream.TLS.Key = tls.Certificate, tls.Key
		}
	}
	return upstream, nil
}

func (s sources) reachForeign(ctx context.Context, source api.Source) (_ *protocol.Upstream, err error) {
	upstream := &protocol.Upstream{Addresses: spec.SourceAddresses(source), SentinelGroup: source.SentinelGroup, Username: source.Username}
	if upstream.Password, err = s.password(ctx, "passwordSecret", source.PasswordSecret); err != nil {
		return nil, err
	}
	if upstream.SentinelPassword, err = s.password(ctx, "sentinelPasswordSecret", source.SentinelPasswordSecret); err != nil {
		return nil, err
	}
	if source.TLS != nil {
		if upstream.TLS, err = s.material(ctx, *source.TLS); err != nil {
			return nil, err
		}
	}
	return upstream, nil
}

func (s sources) secret(ctx context.Context, field, name string) (map[string][]byte, error) {
	data, exists, err := s.cluster.SecretData(ctx, s.key.Namespace, name)
	if err == nil && !exists {
		err = unreachable("spec.source.%s: this namespace has no Secret named %s: create it", field, name)
	}
	return data, err
}

func (s sources) password(ctx context.Context, field string, ref *api.SecretKey) (string, error) {
	if ref == nil {
		return "", nil
	}
	data, err := s.secret(ctx, field, ref.Name)
	key := cmp.Or(ref.Key, render.PasswordKey)
	if _, has := data[key]; err == nil && !has {
		err = unreachable("spec.source.%s: Secret %s has no key %s: set key to the one that holds the password", field, ref.Name, key)
	}
	// A Secret that was made from a file ends with its line break, which a server's configuration does not take in.
	return strings.TrimRight(string(data[key]), "\r\n"), err
}

func (s sources) material(ctx context.Context, settings api.SourceTLS) (*protocol.UpstreamTLS, error) {
	material := &protocol.UpstreamTLS{ServerName: settings.ServerName}
	if settings.SecretName != "" {
		data, err := s.secret(ctx, "tls.secretName", settings.SecretName)
		if err != nil {
			return nil, err
		}
		pair := certs.FromSecret(data)
		if material.CA, material.Certificate, material.Key = pair.CA, pair.Certificate, pair.Key; pair.Certificate == "" || pair.Key == "" {
			return nil, unreachable("spec.source.tls.secretName: Secret %s lacks tls.crt or tls.key; a CA alone goes in caSecret", settings.SecretName)
		}
	}
	if settings.CASecret != "" {
		data, err := s.secret(ctx, "tls.caSecret", settings.CASecret)
		if err != nil {
			return nil, err
		}
		pair := certs.FromSecret(data)
		if material.CA = cmp.Or(pair.CA, pair.Certificate); material.CA == "" {
			return nil, unreachable("spec.source.tls.caSecret: Secret %s has no key ca.crt: put the CA's certificate there", settings.CASecret)
		}
	}
	return material, nil
}

func (s sources) ApplyFollower(ctx context.Context, desired reconcile.Desired) error {
	in := s.instance(desired)
	// An upgrade of the operator restarts no pod, so a follower keeps its image for as long as it runs. An older one knows only
	// the usual port.
	existing, exists := s.cluster.Deployments.Get(s.key.Namespace, names.Follower(s.key.Name))
	if exists && existing.Status.ReadyReplicas > 0 && in.Spec.Ports().Main() == protocol.ServerPort {
		in.AgentImage = cmp.Or(existing.Spec.Template.Annotations[render.AnnotationAgentImage], in.AgentImage)
	}
	deployment, errs := in.Follower()
	if len(errs) > 0 {
		return errs.ToAggregate()
	}
	return s.apply(ctx, object{s.cluster.Deployments.Kind, deployment})
}

// observeFollowers returns the follower's pods that are not on their way out, and why Kubernetes makes none, if it says.
func observeFollowers(cluster *kube.Cluster, instance cache.ObjectName) (pods []reconcile.Pod, refusal string) {
	for _, pod := range cluster.Pods.OfInstance(instance) {
		if pod.Labels[api.LabelComponent] == api.ComponentFollower && pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed {
			pods = append(pods, reconcile.Pod{
				Name: pod.Name, ServerReady: kube.ContainerStatus(pod, names.FollowerContainer).Ready,
				Pod: plan.Pod{UID: pod.UID, IP: pod.Status.PodIP, Created: pod.CreationTimestamp.Time, Trouble: kube.PodTrouble(pod)},
			})
		}
	}
	for _, deployment := range cluster.Deployments.OfInstance(instance) {
		for _, condition := range deployment.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
				refusal = condition.Message
			}
		}
	}
	return pods, refusal
}

// standbysOf returns the instances whose spec.source names one.
func standbysOf(cluster *kube.Cluster, source cache.ObjectName) []string {
	var standbys []string
	for _, valkey := range cluster.Valkeys.Following(source) {
		standbys = append(standbys, valkey.Name)
	}
	return standbys
}

// succeededAt returns when one of an instance's standbys last cut over from it, or zero.
func succeededAt(cluster *kube.Cluster, source cache.ObjectName) (latest time.Time) {
	for _, valkey := range cluster.Valkeys.Following(source) {
		stored, exists := cluster.ConfigMaps.Get(source.Namespace, names.State(valkey.Name))
		if !exists || !metav1.IsControlledBy(stored, valkey) {
			continue
		}
		// One that cannot be read shows in that instance's own status.
		if s, _ := state.Decode(stored.Data[stateKey]); s != nil && s.Source.Cutover.Instance == source.Name && s.Source.Cutover.At.After(latest) {
			latest = s.Source.Cutover.At
		}
	}
	return latest
}
