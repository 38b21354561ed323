// Package kube is how the controllers read from and write to Kubernetes: trimmed caches, one way to write, and the
// queue that feeds a controller's workers.
package kube

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	networkingclient "k8s.io/client-go/kubernetes/typed/networking/v1"
	policyclient "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"valkeeper.dev/valkeeper/generated/clientset/versioned"
	"valkeeper.dev/valkeeper/generated/clientset/versioned/scheme"
	informers "valkeeper.dev/valkeeper/generated/informers/externalversions/valkeeper/v1alpha1"
	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Cluster is the operator's view of Kubernetes.
type Cluster struct {
	Scope

	Valkeys   Cache[*api.Valkey]
	Users     Cache[*api.ValkeyUser]
	Sentinels Cache[*api.ValkeySentinel]
	Backups   Cache[*api.ValkeyBackup]

	// These hold only what Valkeeper has made.
	Pods         Cache[*corev1.Pod]
	Services     Cache[*corev1.Service]
	Claims       Cache[*corev1.PersistentVolumeClaim]
	ConfigMaps   Cache[*corev1.ConfigMap]
	Secrets      Cache[*corev1.Secret]
	StatefulSets Cache[*appsv1.StatefulSet]
	Jobs         Cache[*batchv1.Job]
	Budgets      Cache[*policyv1.PodDisruptionBudget]
	Policies     Cache[*networkingv1.NetworkPolicy]
	// Deployments stays empty under the roles of the first release, which may not read them.
	Deployments Cache[*appsv1.Deployment]

	// AllSecrets holds the name and version of every Secret, and none of its data.
	AllSecrets Cache[*metav1.PartialObjectMetadata]
	// Nodes stays empty unless the scope reads them.
	Nodes Cache[*corev1.Node]
	// LimitRanges and Quotas stay empty under the roles of the first release, which may not read them.
	LimitRanges Cache[*corev1.LimitRange]
	Quotas      Cache[*corev1.ResourceQuota]

	Events record.EventRecorder

	dynamic     dynamic.Interface
	core        coreclient.CoreV1Interface
	broadcaster record.EventBroadcaster
	kinds       []*Kind
	read        readSecrets
	refusals    refusals
}

// Connect prepares the caches. Start fills them.
func Connect(config *rest.Config, scope Scope) (*Cluster, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	builtin := rest.CopyConfig(config)
	builtin.ContentType = runtime.ContentTypeProtobuf
	core, coreErr := coreclient.NewForConfigAndClient(builtin, httpClient)
	apps, appsErr := appsclient.NewForConfigAndClient(builtin, httpClient)
	batch, batchErr := batchclient.NewForConfigAndClient(builtin, httpClient)
	policy, policyErr := policyclient.NewForConfigAndClient(builtin, httpClient)
	networking, networkingErr := networkingclient.NewForConfigAndClient(builtin, httpClient)
	ours, oursErr := versioned.NewForConfigAndClient(config, httpClient)
	meta, metaErr := metadata.NewForConfigAndClient(config, httpClient)
	untyped, untypedErr := dynamic.NewForConfigAndClient(config, httpClient)
	if err := errors.Join(coreErr, appsErr, batchErr, policyErr, networkingErr, oursErr, metaErr, untypedErr); err != nil {
		return nil, fmt.Errorf("making API clients: %w", err)
	}

	c, namespace := &Cluster{Scope: scope, dynamic: untyped, core: core}, scope.Namespace
	v1, apiVersion := corev1.SchemeGroupVersion, api.SchemeGroupVersion
	c.Valkeys = newCache[*api.Valkey](c, apiVersion.WithResource("valkeys"), informers.NewValkeyInformer(ours, namespace, 0, byNamespace()))
	c.Users = newCache[*api.ValkeyUser](c, apiVersion.WithResource("valkeyusers"), informers.NewValkeyUserInformer(ours, namespace, 0, cache.Indexers{}))
	c.Sentinels = newCache[*api.ValkeySentinel](c, apiVersion.WithResource("valkeysentinels"), informers.NewValkeySentinelInformer(ours, namespace, 0, byNamespace()))
	c.Backups = newCache[*api.ValkeyBackup](c, apiVersion.WithResource("valkeybackups"), informers.NewValkeyBackupInformer(ours, namespace, 0, cache.Indexers{}))
	c.Jobs = managed[*batchv1.Job](c, batch.RESTClient(), "jobs", namespace)
	c.Policies = managed[*networkingv1.NetworkPolicy](c, networking.RESTClient(), "networkpolicies", namespace)
	c.Pods = managed[*corev1.Pod](c, core.RESTClient(), "pods", namespace)
	c.Services = managed[*corev1.Service](c, core.RESTClient(), "services", namespace)
	c.Claims = managed[*corev1.PersistentVolumeClaim](c, core.RESTClient(), "persistentvolumeclaims", namespace)
	c.ConfigMaps = managed[*corev1.ConfigMap](c, core.RESTClient(), "configmaps", namespace)
	c.Secrets = managed[*corev1.Secret](c, core.RESTClient(), "secrets", namespace)
	c.StatefulSets = managed[*appsv1.StatefulSet](c, apps.RESTClient(), "statefulsets", namespace)
	c.Deployments = managed[*appsv1.Deployment](c, apps.RESTClient(), "deployments", namespace)
	c.Deployments.optional = true
	c.Budgets = managed[*policyv1.PodDisruptionBudget](c, policy.RESTClient(), "poddisruptionbudgets", namespace)
	secrets := meta.Resource(v1.WithResource("secrets")).Namespace(namespace)
	c.AllSecrets = foreign[*metav1.PartialObjectMetadata](c, v1.WithResource("secrets"), &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return secrets.List(ctx, options)
		},
		WatchFuncWithContext: secrets.Watch,
	})
	c.Nodes = foreign[*corev1.Node](c, v1.WithResource("nodes"), cache.NewListWatchFromClient(core.RESTClient(), "nodes", "", fields.Everything()))
	if !scope.ReadsNodes {
		c.kinds = slices.DeleteFunc(c.kinds, func(kind *Kind) bool { return kind == c.Nodes.Kind })
	}

	c.LimitRanges = optional[*corev1.LimitRange](c, core.RESTClient(), "limitranges", namespace)
	c.Quotas = optional[*corev1.ResourceQuota](c, core.RESTClient(), "resourcequotas", namespace)

	c.refusals.known = map[types.UID]*refusal{}
	c.read.data = map[cache.ObjectName]readSecret{}
	forgetSecretsOf(c, c.Users)
	forgetSecretsOf(c, c.Valkeys)
	forgetSecretsOf(c, c.Sentinels)

	// The default allows an object 25 Events and then one every five minutes, which would swallow failovers.
	c.broadcaster = record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{BurstSize: 200, QPS: 1, MaxEvents: 200}))
	c.Events = c.broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "valkeeper"})
	return c, nil
}

func byNamespace() cache.Indexers {
	return cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
}

func managed[T Object](c *Cluster, client rest.Interface, resource, namespace string) Cache[T] {
	source := cache.NewFilteredListWatchFromClient(client, resource, namespace, func(options *metav1.ListOptions) {
		options.LabelSelector = api.LabelManagedBy + "=" + api.ManagedBy
	})
	return newCache[T](c, client.APIVersion().WithResource(resource), cache.NewSharedIndexInformer(source, blank[T](), 0, cache.Indexers{}))
}

// foreign returns a cache of objects that are anyone's, and so may be of any size.
func foreign[T Object](c *Cluster, resource schema.GroupVersionResource, source *cache.ListWatch) Cache[T] {
	return newCache[T](c, resource, cache.NewSharedIndexInformer(inPages(source), blank[T](), 0, cache.Indexers{}))
}

// optional returns a cache that the operator does without if it may not read the kind.
func optional[T Object](c *Cluster, client rest.Interface, resource, namespace string) Cache[T] {
	source := cache.NewListWatchFromClient(client, resource, namespace, fields.Everything())
	objects := newCache[T](c, client.APIVersion().WithResource(resource), cache.NewSharedIndexInformer(source, blank[T](), 0, byNamespace()))
	objects.optional = true
	return objects
}

// blank returns a pointer to a zero object.
func blank[T Object]() T {
	object, _ := reflect.TypeAssert[T](reflect.New(reflect.TypeFor[T]().Elem()))
	return object
}

// Start runs the caches until ctx ends, and returns once they are filled.
func (c *Cluster) Start(ctx context.Context) error {
	c.broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: c.core.Events("")})
	context.AfterFunc(ctx, c.broadcaster.Shutdown)
	stopped := make([]<-chan struct{}, len(c.kinds))
	for i, kind := range c.kinds {
		stopped[i] = kind.run(ctx)
	}
	for i, kind := range c.kinds {
		select {
		case <-kind.informer.HasSyncedChecker().Done():
		case <-stopped[i]:
		}
	}
	return ctx.Err()
}

// run starts a cache. The channel is closed when ctx ends, or when an optional kind turns out to be forbidden.
func (k *Kind) run(ctx context.Context) <-chan struct{} {
	ctx, stop := context.WithCancel(ctx)
	// This fails only on an informer that has been started.
	utilruntime.Must(k.informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		cache.DefaultWatchErrorHandler(ctx, r, err)
		if k.optional && apierrors.IsForbidden(err) && !k.informer.HasSynced() {
			stop()
		}
	}))
	go func() {
		defer stop()
		k.informer.RunWithContext(ctx)
	}()
	return ctx.Done()
}
