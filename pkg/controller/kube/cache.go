package kube

import (
	"context"
	"reflect"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Object is any Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Kind is a cache, apart from its Go type.
type Kind struct {
	cluster  *Cluster
	name     string
	resource schema.GroupVersionResource
	informer cache.SharedIndexInformer
	client   dynamic.NamespaceableResourceInterface
	optional bool
}

// Name returns the kind's name, such as Service.
func (k *Kind) Name() string { return k.name }

// shows reports whether the cache has reached a resource version.
func (k *Kind) shows(version uint64) bool {
	seen, _ := strconv.ParseUint(k.informer.GetStore().LastStoreSyncResourceVersion(), 10, 64) // It is empty before the first list.
	return seen >= version
}

// Cache holds the objects of one kind. What it returns is shared, and must be copied before it is changed.
type Cache[T Object] struct{ *Kind }

func newCache[T Object](c *Cluster, resource schema.GroupVersionResource, informer cache.SharedIndexInformer) Cache[T] {
	kind := &Kind{cluster: c, name: reflect.TypeFor[T]().Elem().Name(), resource: resource, informer: informer, client: c.dynamic.Resource(resource)}
	c.kinds = append(c.kinds, kind)
	// These fail only on an informer that has been started.
	utilruntime.Must(informer.SetTransform(trim))
	utilruntime.Must(informer.AddIndexers(indexers()))
	return Cache[T]{kind}
}

// Version returns an object's resource version as a number.
func Version(object metav1.Object) uint64 {
	n, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64) // Zero turns the wait for own writes off.
	return n
}

// Get returns a cached object.
func (c Cache[T]) Get(namespace, name string) (T, bool) {
	item, _ := c.cached(namespace, name)
	object, ok := item.(T)
	return object, ok
}

// Cached returns the cached object that has the name of the given one.
func (k *Kind) Cached(like Object) (Object, bool) {
	return k.cached(like.GetNamespace(), like.GetName())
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

// Namesakes returns the cached users of the same instance and username as the given one.
func (c Cache[T]) Namesakes(user *api.ValkeyUser) []T {
	return c.indexed(byUsername, usernameKey(user))
}

// InNamespace returns the cached resources of a namespace.
func (c Cache[T]) InNamespace(namespace string) []T {
	return c.indexed(cache.NamespaceIndex, namespace)
}

// All returns every cached object.
func (c Cache[T]) All() []T { return sorted[T](c.informer.GetStore().List()) }

// Restoring returns the cached instances that name a backup to start from, and have not formed yet.
func (c Cache[T]) Restoring() []T { return c.indexed(byRestore, byRestore) }

// Following returns the instances whose spec.source names one.
func (c Cache[T]) Following(source cache.ObjectName) []T { return c.indexed(bySource, source.String()) }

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
