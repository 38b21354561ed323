package instance

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
)

// effects makes the writes of the lifecycle's effects.
type effects struct {
	*client
	links *agents.Links
}

func (e effects) SetFinalizer(ctx context.Context, wanted bool) error {
	return e.writer.SetFinalizer(ctx, e.subject.kind(), e.subject.object(), wanted)
}

func (e effects) OpenServices(ctx context.Context, desired reconcile.Desired) reconcile.Result {
	return e.applyServices(ctx, e.instance(desired).ClientServices(true))
}

func (e effects) CloseServices(ctx context.Context, desired reconcile.Desired) reconcile.Result {
	services, resource := e.instance(desired).ClientServices(false), e.subject.object()
	if resource.GetDeletionTimestamp() == nil {
		return e.applyServices(ctx, services)
	}
	// A deletion with --cascade=orphan leaves the instance running.
	if slices.Contains(resource.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		return reconcile.Result{}
	}
	var result reconcile.Result
	for _, service := range services {
		live, exists, err := e.cluster.Services.Live(ctx, service.Namespace, service.Name)
		if err != nil {
			return result.And(reconcile.Failed(err))
		}
		if exists && metav1.IsControlledBy(live, resource) {
			result = result.And(e.applyServices(ctx, []*corev1.Service{service}))
		}
	}
	return result
}

func (e effects) RouteTo(ctx context.Context, desired reconcile.Desired, m plan.Member) error {
	if existing, exists := e.service(e.key.Name); !exists || !render.IsOpen(existing) {
		return nil
	}
	// This changes no endpoint. It also shows that the labels can follow: if not, the selector would go back and forth.
	if err := (pods{e.client}).patch(ctx, m, kube.Metadata{Labels: map[string]*string{render.LabelKnown: new("true")}}); err != nil {
		return err
	}
	in := e.instance(desired)
	main := in.ClientServices(true)[:1]
	main[0].Spec.Selector = in.SelectorOf(m.Name)
	return e.applyServices(ctx, main).Err()
}

// applyServices never makes a Service anew for the sake of its IP, which would cut off every client that has it.
func (e effects) applyServices(ctx context.Context, services []*corev1.Service) (result reconcile.Result) {
	for _, wanted := range services {
		existing, exists := e.service(wanted.Name)
		if exists && wanted.Spec.ClusterIP != "" && wanted.Spec.ClusterIP != existing.Spec.ClusterIP {
			result.Stall(api.ReasonClusterIPMismatch, fmt.Sprintf(
				"spec.access.clusterIP is %s, but Service %s has %s, which cannot change: set the field to that or remove it, or delete the Service",
				wanted.Spec.ClusterIP, wanted.Name, existing.Spec.ClusterIP))
			wanted.Spec.ClusterIP = ""
		}
		result.Fail(e.apply(ctx, object{e.cluster.Services.Kind, wanted}))
	}
	return result
}

func (e effects) AwaitRoutes(ctx context.Context, desired reconcile.Desired, members []plan.Member) {
	var routes []protocol.Endpoint
	for _, wanted := range e.instance(desired).ClientServices(true) {
		service, exists := e.cluster.Services.Get(wanted.Namespace, wanted.Name)
		hasEndpoints := wanted.Name != names.Replicas(e.key.Name) || desired.Spec.ShardSize() > 1
		if exists && hasEndpoints {
			routes = append(routes, protocol.Endpoint{Host: service.Spec.ClusterIP, Port: int(wanted.Spec.Ports[0].Port)})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	kube.Together(members, func(m plan.Member) error {
		agent, err := e.links.To(m.Name)
		for i := 0; err == nil && i < len(routes); i++ {
			err = agent.Order(ctx, protocol.Order{AwaitRoute: &routes[i]})
		}
		return err
	})
}
