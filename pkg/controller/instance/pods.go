package instance

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/render"
)

const (
	// annotationTerm goes with the primary's label, so that a state which is put back can be told from a label that lags.
	annotationTerm = "valkeeper.dev/term"
	// annotationBundle is changed to make the kubelet mount a pod's bundle now, rather than within a minute or two.
	annotationBundle = "valkeeper.dev/bundle"
)

// pods changes members' pods.
type pods struct{ *client }

func (p pods) Live(ctx context.Context, name string) (reconcile.LivePod, error) {
	live, _, err := p.cluster.Pods.Live(ctx, p.key.Namespace, name)
	grace := time.Duration(ptr.Deref(live.Spec.TerminationGracePeriodSeconds, 0)) * time.Second
	return reconcile.LivePod{UID: live.UID, Terminating: live.DeletionTimestamp != nil, Grace: grace}, err
}

func (p pods) Delete(ctx context.Context, m plan.Member, grace *time.Duration) error {
	var seconds *int64
	if grace != nil {
		seconds = new(int64(grace.Seconds()))
	}
	return p.writer.Delete(ctx, p.cluster.Pods.Kind, p.key.Namespace, m.Name, m.Pod.UID, seconds)
}

func (p pods) SetRole(ctx context.Context, m plan.Member, role api.Role, term int64) error {
	return p.patch(ctx, m, roleMetadata(role, term))
}

func roleMetadata(role api.Role, term int64) kube.Metadata {
	var label, annotation *string
	if role != "" {
		label = new(string(role))
	}
	if role == api.RolePrimary {
		annotation = new(strconv.FormatInt(term, 10))
	}
	labels := map[string]*string{api.LabelRole: label, render.LabelKnown: new("true")}
	return kube.Metadata{Labels: labels, Annotations: map[string]*string{annotationTerm: annotation}}
}

func (p pods) ClearPromote(ctx context.Context, m plan.Member) error {
	return p.annotate(ctx, m, api.AnnotationPromote, nil)
}

func (p pods) Remount(ctx context.Context, m plan.Member, generation int64) error {
	return p.annotate(ctx, m, annotationBundle, new(strconv.FormatInt(generation, 10)))
}

func (p pods) annotate(ctx context.Context, m plan.Member, key string, value *string) error {
	return p.patch(ctx, m, kube.Metadata{Annotations: map[string]*string{key: value}})
}

func (p pods) patch(ctx context.Context, m plan.Member, change kube.Metadata) error {
	change.UID = m.Pod.UID
	_, err := p.writer.PatchMetadata(ctx, p.cluster.Pods.Kind, p.key.Namespace, m.Name, change)
	return err
}

// shareCommon gives a StatefulSet's running pods the common labels and annotations that a new one would get.
func (p pods) shareCommon(ctx context.Context, sts *appsv1.StatefulSet) error {
	common := render.CommonIn(sts.Spec.Template.ObjectMeta)
	for ordinal := range int(*sts.Spec.Replicas) {
		pod, exists := p.cluster.Pods.Get(sts.Namespace, names.Pod(sts.Name, ordinal))
		if !exists || pod.DeletionTimestamp != nil {
			continue
		}
		wanted := pod.ObjectMeta
		common.SetOn(&wanted)
		change := kube.Metadata{UID: pod.UID, Labels: changes(pod.Labels, wanted.Labels), Annotations: changes(pod.Annotations, wanted.Annotations)}
		if len(change.Labels)+len(change.Annotations) == 0 {
			continue
		}
		if _, err := p.writer.PatchMetadata(ctx, p.cluster.Pods.Kind, pod.Namespace, pod.Name, change); err != nil {
			return err
		}
	}
	return nil
}

// changes returns the merge patch from one map to another.
func changes(before, after map[string]string) map[string]*string {
	patch := map[string]*string{}
	for key := range before {
		if _, stays := after[key]; !stays {
			patch[key] = nil
		}
	}
	for key, value := range after {
		if old, had := before[key]; !had || old != value {
			patch[key] = &value
		}
	}
	return patch
}

// Resize changes a pod's resources and its stamp, which cannot be one write. Meanwhile the stamp matches no spec, so a
// reconcile that is cut short leaves the pod to be resized again, whatever the spec has become. No write is made twice.
func (p pods) Resize(ctx context.Context, m plan.Member, resize plan.Resize) error {
	pod, exists := p.cluster.Pods.Get(p.key.Namespace, m.Name)
	if !exists || pod.UID != m.Pod.UID {
		return kube.ErrStale
	}
	if between := m.Pod.Stamp.Toward(resize.Stamp); between != m.Pod.Stamp {
		if err := p.annotate(ctx, m, render.AnnotationSize, &between.Size); err != nil {
			return err
		}
	}
	has := pod.Spec.Containers[0].Resources
	if !includes(has.Limits, resize.Resources.Limits) || !includes(has.Requests, resize.Resources.Requests) {
		if err := p.setResources(ctx, m, resize.Resources); err != nil {
			return err
		}
	}
	return p.annotate(ctx, m, render.AnnotationSize, &resize.Stamp.Size)
}

func includes(has, wanted corev1.ResourceList) bool {
	for name, quantity := range wanted {
		if !quantity.Equal(has[name]) {
			return false
		}
	}
	return true
}

func (p pods) setResources(ctx context.Context, m plan.Member, resources corev1.ResourceRequirements) error {
	patch, err := json.Marshal(map[string]corev1.PodSpec{"spec": {Containers: []corev1.Container{{Name: names.ServerContainer, Resources: resources}}}})
	if err != nil {
		return err
	}
	_, err = p.writer.Patch(ctx, p.cluster.Pods.Kind, p.key.Namespace, m.Name, types.StrategicMergePatchType, patch, "resize")
	// Not found is also what a cluster without in-place resize answers.
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return fmt.Errorf("%w: %w", reconcile.ErrResizeRefused, err)
	}
	return err
}
