package instance

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/pkg/controller/kube"
)

// A deletion with --cascade=orphan takes the owner off each object, and the instance runs on. Nothing may then be changed,
// least of all given its owner back, which would have it collected.

// mayAdopt fails for an existing object that has no owner if the resource is being deleted, which the cache may not show yet.
func (p *pass) mayAdopt(ctx context.Context, existing metav1.Object) error {
	if existing.GetResourceVersion() == "" || metav1.GetControllerOfNoCopy(existing) != nil {
		return nil
	}
	live, exists, err := p.subject.live(ctx)
	if err == nil && (!exists || live.GetUID() != p.resource.GetUID() || live.GetDeletionTimestamp() != nil) {
		return kube.ErrStale
	}
	return err
}

// closeServices makes the client Services of a deleted instance route nowhere, unless they are being left behind.
func (p *pass) closeServices(ctx context.Context, open bool) error {
	if slices.Contains(p.resource.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		return nil
	}
	for _, service := range p.instanceOf(p.subject.spec()).ClientServices(open) {
		live, exists, err := p.cluster.Services.Live(ctx, service.Namespace, service.Name)
		if err == nil && exists && metav1.IsControlledBy(live, p.resource) {
			err = p.applyClientService(ctx, service)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
