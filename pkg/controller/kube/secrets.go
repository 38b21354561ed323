package kube

import (
	"context"
	"errors"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// readSecrets holds the data of the Secrets that resources name, and of no others.
type readSecrets struct {
	mu   sync.Mutex
	data map[cache.ObjectName]readSecret
}

type readSecret struct {
	version string
	data    map[string][]byte
}

// SecretData returns the data of a Secret that a resource names. It asks the API server only when the Secret has changed.
func (c *Cluster) SecretData(ctx context.Context, namespace, name string) (map[string][]byte, bool, error) {
	secret, exists := c.AllSecrets.Get(namespace, name)
	if !exists {
		return nil, false, nil
	}
	key := cache.NewObjectName(namespace, name)
	c.read.mu.Lock()
	known := c.read.data[key]
	c.read.mu.Unlock()
	if known.version == secret.ResourceVersion {
		return known.data, true, nil
	}
	live, exists, err := c.Secrets.Live(ctx, namespace, name)
	if err != nil || !exists {
		return nil, false, err
	}
	c.read.mu.Lock()
	defer c.read.mu.Unlock()
	c.read.data[key] = readSecret{secret.ResourceVersion, live.Data}
	return live.Data, true, nil
}

// forgetSecretsOf drops the data of Secrets once nothing names them.
func forgetSecretsOf[T Object](c *Cluster, objects Cache[T]) {
	objects.OnChange(func(object T) {
		c.read.mu.Lock()
		defer c.read.mu.Unlock()
		for _, name := range secretsNamedBy(object) {
			key := cache.NewObjectName(object.GetNamespace(), name)
			if len(c.Users.NamingSecret(key))+len(c.Valkeys.NamingSecret(key))+len(c.Sentinels.NamingSecret(key)) == 0 {
				delete(c.read.data, key)
			}
		}
	})
}

// ErrNoCertManager is for a Kubernetes cluster that does not know the kind Certificate.
var ErrNoCertManager = errors.New("cert-manager is not installed")

// ApplyCertificate applies a cert-manager Certificate, given as JSON.
func (c *Cluster) ApplyCertificate(ctx context.Context, content []byte, owner metav1.OwnerReference) error {
	var wanted unstructured.Unstructured
	if err := wanted.UnmarshalJSON(content); err != nil {
		return err
	}
	kind := &Kind{name: wanted.GetKind()}
	client := c.dynamic.Resource(schema.GroupVersionResource{Group: "cert-manager.io", Version: "v1", Resource: "certificates"}).Namespace(wanted.GetNamespace())
	existing, err := client.Get(ctx, wanted.GetName(), metav1.GetOptions{})
	if err == nil {
		if err := kind.CheckOwner(existing, owner, wanted.GetLabels()[api.LabelInstance]); err != nil {
			return err
		}
		if contains(existing.Object["spec"], wanted.Object["spec"]) {
			return nil
		}
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	_, err = client.Apply(ctx, wanted.GetName(), &wanted, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	switch {
	case apierrors.IsNotFound(err):
		return ErrNoCertManager
	case isRefusal(err):
		return &RefusedError{kind.name, wanted.GetName(), err}
	}
	return err
}
