package kube

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
)

// Object is any Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Kind is a cache, apart from its Go type.
type Kind struct {
	name     string
	resource schema.GroupVersionResource
	informer cache.SharedIndexInformer
	client   dynamic.NamespaceableResourceInterface
	// seen is the highest resource version that has reached the cache.
	seen atomic.Uint64
}

// Cache holds the objects of one kind. What it returns is shared, and must be copied before it is changed.
type Cache[T Object] struct{ *Kind }

// The indexes of every cache. An object is found under namespace/name of what it refers to.
const (
	byInstance = "instance"
	bySecret   = "secret"
	byNode     = "node"
)

func newCache[T Object](c *Cluster, resource schema.GroupVersionResource, informer cache.SharedIndexInformer) Cache[T] {
	kind := &Kind{name: reflect.TypeFor[T]().Elem().Name(), resource: resource, informer: informer, client: c.dynamic.Resource(resource)}
	c.kinds = append(c.kinds, kind)
	// These fail only on an informer that has been started.
	utilruntime.Must(informer.SetTransform(trim))
	utilruntime.Must(informer.AddIndexers(cache.Indexers{byInstance: instanceIndex, bySecret: secretIndex, byNode: nodeIndex}))
	typed := Cache[T]{kind}
	typed.OnChange(func(object T) { kind.seen.Store(max(kind.seen.Load(), Version(object))) })
	return typed
}

// Version returns an object's resource version as a number.
func Version(object metav1.Object) uint64 {
	n, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64) // Zero turns the wait for own writes off.
	return n
}

// InstanceOf returns the instance that an object belongs to or refers to, and false if there is none. Shared
// Sentinels count as one.
func InstanceOf(object metav1.Object) (cache.ObjectName, bool) {
	name := object.GetLabels()[api.LabelInstance]
	switch object := object.(type) {
	case *api.ValkeyUser:
		name = object.Spec.InstanceName
	case *api.ValkeyBackup:
		name = object.Spec.InstanceName
	case *api.ValkeySentinel:
		name = names.Shared(object.Name)
	case *api.Valkey:
		if name = ""; object.Spec.Sentinel != nil && object.Spec.Sentinel.SharedName != "" {
			name = names.Shared(object.Spec.Sentinel.SharedName)
		}
	}
	return cache.NewObjectName(object.GetNamespace(), name), name != ""
}

func instanceIndex(item any) ([]string, error) {
	if object, ok := item.(metav1.Object); ok {
		if instance, ok := InstanceOf(object); ok {
			return []string{instance.String()}, nil
		}
	}
	return nil, nil
}

func secretIndex(item any) ([]string, error) {
	var keys []string
	if object, ok := item.(metav1.Object); ok {
		for _, secret := range secretsNamedBy(object) {
			keys = append(keys, cache.NewObjectName(object.GetNamespace(), secret).String())
		}
	}
	return keys, nil
}

// secretsNamedBy returns the Secrets that a resource takes something from and Valkeeper does not make.
func secretsNamedBy(object metav1.Object) []string {
	ofTLS := func(instance string, tls *api.TLS) []string {
		if tls == nil {
			return nil
		}
		return []string{cmp.Or(tls.SecretName, names.TLS(instance)), tls.CASecret}
	}
	switch object := object.(type) {
	case *api.ValkeyUser:
		return object.Spec.PasswordSecrets
	case *api.Valkey:
		return ofTLS(object.Name, object.Spec.TLS)
	case *api.ValkeySentinel:
		return ofTLS(names.Shared(object.Name), object.Spec.TLS)
	}
	return nil
}

func nodeIndex(item any) ([]string, error) {
	if pod, ok := item.(*corev1.Pod); ok {
		return []string{pod.Spec.NodeName}, nil
	}
	return nil, nil
}

// Get returns a cached object.
func (c Cache[T]) Get(namespace, name string) (T, bool) {
	item, _ := c.cached(namespace, name)
	object, ok := item.(T)
	return object, ok
}

func (k *Kind) cached(namespace, name string) (Object, bool) {
	item, _, _ := k.informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String()) // An informer's store never fails.
	object, ok := item.(Object)
	return object, ok
}

// OfInstance returns the cached objects of an instance, by name.
func (c Cache[T]) OfInstance(instance cache.ObjectName) []T {
	return c.indexed(byInstance, instance.String())
}

// NamingSecret returns the cached objects that refer to a Secret.
func (c Cache[T]) NamingSecret(secret cache.ObjectName) []T {
	return c.indexed(bySecret, secret.String())
}

// InNamespace returns the cached resources of a namespace.
func (c Cache[T]) InNamespace(namespace string) []T {
	return c.indexed(cache.NamespaceIndex, namespace)
}

// All returns every cached object.
func (c Cache[T]) All() []T { return sorted[T](c.informer.GetStore().List()) }

// OnNode returns the cached pods of a node.
func (c Cache[T]) OnNode(node string) []T { return c.indexed(byNode, node) }

func (c Cache[T]) indexed(index, key string) []T {
	items, _ := c.informer.GetIndexer().ByIndex(index, key) // It fails only for an unknown index.
	return sorted[T](items)
}

func sorted[T Object](items []any) []T {
	objects := make([]T, 0, len(items))
	for _, item := range items {
		if object, ok := item.(T); ok {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) })
	return objects
}

// Live reads an object from the API server, and reports false if there is none.
func (c Cache[T]) Live(ctx context.Context, namespace, name string) (T, bool, error) {
	object := blank[T]()
	found, err := c.client.Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return object, false, nil
	} else if err != nil {
		return object, false, err
	}
	return object, true, runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, object)
}

// CachedOrLive makes sure that an object which is not cached does not exist. It may only have lost its labels.
func (c Cache[T]) CachedOrLive(ctx context.Context, namespace, name string) (T, bool, error) {
	if object, ok := c.Get(namespace, name); ok {
		return object, true, nil
	}
	return c.Live(ctx, namespace, name)
}

// OnChange calls changed with each object that is added or deleted, and with both versions of one that is updated.
func (c Cache[T]) OnChange(changed func(T)) {
	c.OnUpdate(func(before, after T) { changed(before); changed(after) }, changed)
}

// OnUpdate tells updates from additions and deletions.
func (c Cache[T]) OnUpdate(updated func(before, after T), addedOrDeleted func(T)) {
	one := func(item any) {
		if tombstone, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = tombstone.Obj
		}
		if object, ok := item.(T); ok {
			addedOrDeleted(object)
		}
	}
	_, err := c.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: one, DeleteFunc: one, UpdateFunc: func(a, b any) {
		before, _ := a.(T)
		after, _ := b.(T)
		updated(before, after)
	}})
	utilruntime.Must(err) // It fails only on an informer that has been stopped.
}
