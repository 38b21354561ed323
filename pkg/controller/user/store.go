package user

import (
	"context"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
)

// store is what the effects need of Kubernetes.
type store interface {
	// secret and usersNaming read the caches. The Secret is the caller's own copy.
	secret(key cache.ObjectName) (*metav1.PartialObjectMetadata, bool)
	usersNaming(secret cache.ObjectName) []*api.ValkeyUser
	// liveUser asks the API server.
	liveUser(ctx context.Context, key cache.ObjectName) (*api.ValkeyUser, bool, error)

	// addFinalizer and removeFinalizer take a user or a Secret, and update it. They write only if that changes it.
	addFinalizer(ctx context.Context, object metav1.Object) error
	removeFinalizer(ctx context.Context, object metav1.Object) error
	applyBinding(ctx context.Context, secret *corev1.Secret, owner metav1.OwnerReference) error
	saveStatus(ctx context.Context, user *api.ValkeyUser) error
	warn(about runtime.Object, reason, message string)
}

// kubeStore is the real store. Its methods for finalizers are in effects.go.
type kubeStore struct {
	cluster *kube.Cluster
	writer  *kube.Writer
	log     *zap.Logger
}

func (s kubeStore) secret(key cache.ObjectName) (*metav1.PartialObjectMetadata, bool) {
	secret, exists := s.cluster.AllSecrets.Get(key.Namespace, key.Name)
	return secret.DeepCopy(), exists
}

func (s kubeStore) usersNaming(secret cache.ObjectName) []*api.ValkeyUser {
	return s.cluster.Users.NamingSecret(secret)
}

func (s kubeStore) liveUser(ctx context.Context, key cache.ObjectName) (*api.ValkeyUser, bool, error) {
	return s.cluster.Users.Live(ctx, key.Namespace, key.Name)
}

func (s kubeStore) kindOf(object metav1.Object) *kube.Kind {
	if _, isUser := object.(*api.ValkeyUser); isUser {
		return s.cluster.Users.Kind
	}
	return s.cluster.AllSecrets.Kind
}

func (s kubeStore) applyBinding(ctx context.Context, secret *corev1.Secret, owner metav1.OwnerReference) error {
	return s.writer.Apply(ctx, s.cluster.Secrets.Kind, secret, owner)
}

func (s kubeStore) saveStatus(ctx context.Context, user *api.ValkeyUser) error {
	if err := s.writer.SaveStatus(ctx, s.cluster.Users.Kind, user); err != nil {
		return err
	}
	s.log.Info(user.Status.Message, zap.Stringer("resource", cache.MetaObjectToName(user)), zap.String("phase", string(user.Status.Phase)))
	return nil
}

func (s kubeStore) warn(about runtime.Object, reason, message string) {
	s.cluster.Events.Event(about, corev1.EventTypeWarning, reason, message)
}
