package kube

import (
	"context"
	"sync"

	"k8s.io/client-go/tools/cache"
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
