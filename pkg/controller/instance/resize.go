package instance

import (
	"context"
	"encoding/json"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
)

// resize changes a pod's resources and its stamp, which cannot be one write. Meanwhile the stamp matches no spec, so a
// pass that is cut short leaves the pod to be resized again, whatever the spec has become. No write is made twice.
func (p *pass) resize(ctx context.Context, m plan.Member, action plan.Resize, mu *sync.Mutex) error {
	stamp := func(size string) error {
		return p.patchPod(ctx, m, kube.Metadata{Annotations: map[string]*string{render.AnnotationSize: &size}})
	}
	if between := m.Pod.Stamp.Toward(action.Stamp); between != m.Pod.Stamp {
		if err := stamp(between.Size); err != nil {
			return err
		}
	}
	if has := p.pods[m.Name].Spec.Containers[0].Resources; !includes(has.Limits, action.Resources.Limits) || !includes(has.Requests, action.Resources.Requests) {
		if err := p.setResources(ctx, m, action, mu); err != nil {
			return err
		}
	}
	return stamp(action.Stamp.Size)
}

func includes(has, wanted corev1.ResourceList) bool {
	for name, quantity := range wanted {
		if !quantity.Equal(has[name]) {
			return false
		}
	}
	return true
}

func (p *pass) setResources(ctx context.Context, m plan.Member, action plan.Resize, mu *sync.Mutex) error {
	patch, err := json.Marshal(map[string]corev1.PodSpec{"spec": {Containers: []corev1.Container{{Name: names.ServerContainer, Resources: action.Resources}}}})
	if err != nil {
		return err
	}
	_, err = p.writer.Patch(ctx, p.cluster.Pods.Kind, p.key.Namespace, m.Name, types.StrategicMergePatchType, patch, "resize")
	// Not found is also what a cluster without in-place resize answers.
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		mu.Lock()
		defer mu.Unlock()
		maps.DeleteFunc(p.resizeRefused, func(_ types.UID, size string) bool { return size != action.Stamp.Size })
		p.resizeRefused[m.Pod.UID] = action.Stamp.Size
		return protocol.Refuse("it will be replaced instead: %v", err)
	}
	return err
}
