package instance

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/plan"
)

// reporter writes to the resource, its Events and the metrics.
type reporter struct{ *client }

func (r reporter) WriteStatus(ctx context.Context, status reconcile.Status) error {
	r.subject.setStatus(status)
	return r.writer.SaveStatus(ctx, r.subject.kind(), r.subject.object())
}

func (r reporter) ClearAcceptDataLoss(ctx context.Context) error {
	change := kube.Metadata{ResourceVersion: r.subject.object().GetResourceVersion(), Annotations: map[string]*string{api.AnnotationAcceptDataLoss: nil}}
	_, err := r.writer.PatchMetadata(ctx, r.subject.kind(), r.key.Namespace, r.key.Name, change)
	return err
}

func (r reporter) Event(step plan.Step) {
	severity := corev1.EventTypeNormal
	if step.Warning {
		severity = corev1.EventTypeWarning
	}
	r.cluster.Events.AnnotatedEventf(r.subject.object(), step.Annotations(), severity, step.Reason, "%s", step.Why)
}

func (r reporter) PrimaryChanged(reason string, vacant time.Duration) {
	planned := reason == api.EventHandover
	r.options.Metrics.PrimaryChanged(r.key.Namespace, r.key.Name, planned, vacant)
}
