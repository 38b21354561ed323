package instance

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// The Secret <name>-retained is owned by claims, not by the instance, so Kubernetes deletes it with the last of them.

// readRetained returns what an earlier instance of this name has left, if anything.
func (c *client) readRetained(ctx context.Context) (state.Retained, error) {
	if !c.subject.spec().Persistent() {
		return state.Retained{}, nil
	}
	secret, err := readOwned(ctx, c, c.cluster.Secrets, names.Retained(c.key.Name))
	if _, taken := errors.AsType[*kube.TakenError](err); taken {
		return state.Retained{}, nil
	}
	return state.DecodeRetained(secret.Data), err
}

// SaveRetained passes over a name that is taken and a Secret that is refused. An instance that ran without it is not stalled for it.
func (s *store) SaveRetained(ctx context.Context, retained state.Retained, claims []reconcile.Ref) error {
	name := names.Retained(s.key.Name)
	if len(claims) == 0 {
		existing, exists := s.cluster.Secrets.Get(s.key.Namespace, name)
		if !exists || s.cluster.Secrets.CheckOwner(existing, s.owner, s.key.Name) != nil || s.subject.spec().RetainsVolumes() {
			return nil
		}
		return s.writer.Delete(ctx, s.cluster.Secrets.Kind, s.key.Namespace, name, existing.UID, nil)
	}
	if ca, exists := s.cluster.Secrets.Get(s.key.Namespace, names.CA(s.key.Name)); exists && metav1.IsControlledBy(ca, s.subject.object()) {
		retained.CA = certs.FromSecret(ca.Data)
	}
	in := render.Instance{Namespace: s.key.Namespace, Name: s.key.Name}
	secret := &corev1.Secret{ObjectMeta: in.RetainedMeta(ptr.Deref(s.common.Load(), render.Common{})), Data: retained.Encode()}
	for _, claim := range claims {
		secret.OwnerReferences = append(secret.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: claim.Kind, Name: claim.Name, UID: claim.UID})
	}
	if s.retainedRefusal.covers(secret) {
		return nil
	}
	err := s.writer.Apply(ctx, s.cluster.Secrets.Kind, secret, s.owner)
	if _, taken := errors.AsType[*kube.TakenError](err); taken || kube.IsRefused(err) {
		*s.retainedRefusal = refusal{spec.Digest(secret), time.Now()}
		reporter{s.client}.Event(plan.Step{
			Reason: api.ReasonRefused, Warning: true, Why: "an instance that is created over these volumes will get new passwords: " + err.Error(),
		})
		return nil
	}
	return err
}

// refusal is of an object that the instance can do without.
type refusal struct {
	digest string
	at     time.Time
}

func (r *refusal) covers(secret *corev1.Secret) bool {
	return time.Since(r.at) < time.Hour && r.digest == spec.Digest(secret)
}
