// Package cluster is how the plugin reads from Kubernetes and reaches into pods.
package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	typed "valkeeper.dev/valkeeper/generated/clientset/versioned/typed/valkeeper/v1alpha1"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
)

// Cluster is a Kubernetes cluster, seen from one namespace.
type Cluster struct {
	Namespace string
	// Flags are those that a suggested kubectl command needs to reach the same place.
	Flags string

	Kube      kubernetes.Interface
	Valkeeper typed.ValkeeperV1alpha1Interface
	Untyped   dynamic.Interface
	Metadata  metadata.Interface

	config *rest.Config
}

// Connect makes the clients. It sends no request.
func Connect(config *rest.Config, namespace, flags string) (*Cluster, error) {
	c := &Cluster{Namespace: namespace, Flags: flags, config: rest.CopyConfig(config)}
	c.config.QPS = -1 // Every caller bounds how much it asks at once.
	shared, err := rest.HTTPClientFor(c.config)
	if err != nil {
		return nil, err
	}
	if c.Kube, err = kubernetes.NewForConfigAndClient(c.config, shared); err != nil {
		return nil, err
	}
	if c.Valkeeper, err = typed.NewForConfigAndClient(c.config, shared); err != nil {
		return nil, err
	}
	if c.Untyped, err = dynamic.NewForConfigAndClient(c.config, shared); err != nil {
		return nil, err
	}
	c.Metadata, err = metadata.NewForConfigAndClient(c.config, shared)
	return c, err
}

// Instance reads a Valkey. If there is none of that name, the error says what there is.
func (c *Cluster) Instance(ctx context.Context, name string) (*api.Valkey, error) {
	valkey, err := c.Valkeeper.Valkeys(c.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no Valkey %q: %s", name, c.Choices(ctx))
	}
	return valkey, err
}

// Choices tells someone who named no instance, or a wrong one, what to name.
func (c *Cluster) Choices(ctx context.Context) string {
	existing, err := c.InstanceNames(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return "this cluster does not have Valkeeper's CRDs; install the operator, or choose another cluster with --context"
	case err != nil:
		return "kubectl get vk " + c.Flags + " lists the instances"
	case len(existing) == 0:
		return "namespace " + c.Namespace + " has no instances; choose another with -n, from kubectl get vk -A"
	}
	return "namespace " + c.Namespace + " has " + Enumerate(existing)
}

// Enumerate lists names for a message.
func Enumerate(items []string) string {
	const most = 12
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

// InstanceNames lists the namespace's instances.
func (c *Cluster) InstanceNames(ctx context.Context) ([]string, error) {
	list, err := c.Valkeeper.Valkeys(c.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var found []string
	for _, valkey := range list.Items {
		found = append(found, valkey.Name)
	}
	return found, nil
}

// Selector picks the objects of an instance, and of the shared Sentinels that it uses.
func Selector(valkey *api.Valkey) metav1.ListOptions {
	owners := valkey.Name
	if sentinel := valkey.Spec.Sentinel; sentinel != nil && sentinel.SharedName != "" {
		owners += "," + names.Shared(sentinel.SharedName)
	}
	return metav1.ListOptions{LabelSelector: api.LabelInstance + " in (" + owners + ")"}
}

// Pods returns an instance's data members and Sentinels.
func (c *Cluster) Pods(ctx context.Context, valkey *api.Valkey) ([]corev1.Pod, error) {
	list, err := c.Kube.CoreV1().Pods(c.Namespace).List(ctx, Selector(valkey))
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !IsServer(pod) && !IsSentinel(pod) }), nil
}

// Users returns the ValkeyUsers of an instance.
func (c *Cluster) Users(ctx context.Context, instance string) ([]api.ValkeyUser, error) {
	list, err := c.Valkeeper.ValkeyUsers(c.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(user api.ValkeyUser) bool { return user.Spec.InstanceName != instance }), nil
}
