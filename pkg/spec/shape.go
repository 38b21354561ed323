package spec

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Shape is everything in a spec that goes into a pod. The operator's own version is no part of it, so an upgrade
// restarts nothing; for the same reason a field added here must leave the JSON of older shapes as it was.
type Shape struct {
	Image       string                        `json:"image"`
	PullPolicy  corev1.PullPolicy             `json:"pullPolicy"`
	PullSecrets []corev1.LocalObjectReference `json:"pullSecrets,omitempty"`
	Resources   corev1.ResourceRequirements   `json:"resources"`
	Spread      api.Spread                    `json:"spread"`
	PodTemplate *runtime.RawExtension         `json:"podTemplate,omitempty"`
	RestartedAt string                        `json:"restartedAt,omitempty"`
	// Metrics is nil for a pod without an exporter.
	Metrics *api.Metrics `json:"metrics,omitempty"`
}

// ServerShape returns the shape of data members.
func (s Spec) ServerShape() Shape {
	shape := s.shape(s.Resources, s.PodTemplate)
	if s.HasExporter() {
		shape.Metrics = s.Metrics
	}
	return shape
}

// SentinelShape returns the shape of Sentinels.
func (s Spec) SentinelShape() Shape {
	return s.shape(s.Sentinels().Resources, s.Sentinels().PodTemplate)
}

func (s Spec) shape(resources corev1.ResourceRequirements, template *runtime.RawExtension) Shape {
	// Kubernetes does the same to a pod. Doing it here lets a resize keep the pod's QoS class.
	resources = *resources.DeepCopy()
	for name, limit := range resources.Limits {
		if _, requested := resources.Requests[name]; !requested {
			if resources.Requests == nil {
				resources.Requests = corev1.ResourceList{}
			}
			resources.Requests[name] = limit
		}
	}
	return Shape{
		Image: s.Image, PullPolicy: cmp.Or(s.ImagePullPolicy, corev1.PullIfNotPresent), PullSecrets: s.ImagePullSecrets,
		Resources: resources, Spread: cmp.Or(s.Spread, api.SpreadPreferred), PodTemplate: template, RestartedAt: s.RestartedAt,
	}
}

// Stamp is what a pod's annotations say it was made from.
type Stamp struct {
	// Revision is a hash of what only a new pod can change.
	Revision string `json:"revision"`
	// Size is the CPU and memory that were asked for, such as "limits.memory=1Gi,requests.memory=1Gi".
	Size string `json:"size,omitempty"`
}

// Stamp returns the stamp of a pod of this shape.
func (s Shape) Stamp() Stamp {
	size := ""
	for _, kind := range []struct {
		name string
		list corev1.ResourceList
	}{{"limits", s.Resources.Limits}, {"requests", s.Resources.Requests}} {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			if quantity, ok := kind.list[name]; ok {
				size += "," + kind.name + "." + string(name) + "=" + quantity.String()
			}
		}
	}
	s.Resources = withoutResizable(s.Resources)
	return Stamp{Revision: Digest(s), Size: strings.TrimPrefix(size, ",")}
}

// Toward returns the stamp of a pod that has this size or the other, and so equals neither.
func (s Stamp) Toward(other Stamp) Stamp {
	if !strings.HasSuffix(s.Size, ",,"+other.Size) {
		s.Size += ",," + other.Size
	}
	return s
}

// ResizesTo reports whether a pod with this stamp could reach the other in place. Kubernetes changes and adds CPU and
// memory settings, but removes none.
func (s Stamp) ResizesTo(other Stamp) bool {
	for setting := range strings.FieldsFuncSeq(s.Size, func(r rune) bool { return r == ',' }) {
		if name, _, _ := strings.Cut(setting, "="); !strings.Contains(other.Size, name+"=") {
			return false
		}
	}
	return s.Revision == other.Revision
}
