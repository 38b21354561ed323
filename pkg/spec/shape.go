package spec

import (
	"cmp"
	"encoding/json"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Shape is the pod config: everything in a spec that goes into a pod. It leaves out the operator's version, so that an
// upgrade restarts nothing. For the same reason, a new field must not change the JSON of existing pod configs.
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

// ServerShape returns the pod config of data members.
func (s Spec) ServerShape() Shape {
	shape := s.shape(s.Resources, s.PodTemplate)
	if s.HasExporter() {
		shape.Metrics = s.Metrics
	}
	return shape
}

// SentinelShape returns the pod config of Sentinels.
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

// Stamp identifies a pod config by its revision and size. Each pod carries one in its annotations.
type Stamp struct {
	// Revision is a hash of what only a new pod can change.
	Revision string `json:"revision"`
	// Size is the CPU and memory that were asked for, such as "limits.memory=1Gi,requests.memory=1Gi".
	Size string `json:"size,omitempty"`
}

// Stamp returns the revision and size of this pod config.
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
	s.PodTemplate = withoutMetadata(s.PodTemplate)
	return Stamp{Revision: s.FormerRevision(), Size: strings.TrimPrefix(size, ",")}
}

// FormerRevision returns the revision as earlier releases had it, in which the template's labels and annotations count too.
func (s Shape) FormerRevision() string {
	s.Resources = withoutResizable(s.Resources)
	return Digest(s)
}

// IsFixedAnnotation reports whether Kubernetes refuses to change an annotation on a pod.
func IsFixedAnnotation(key string) bool {
	return strings.HasPrefix(key, corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix)
}

// withoutMetadata leaves out of a pod template what running pods can be given in place.
func withoutMetadata(template *runtime.RawExtension) *runtime.RawExtension {
	var parts, metadata map[string]json.RawMessage
	if template == nil || json.Unmarshal(template.Raw, &parts) != nil {
		return template
	}
	if len(parts) > 0 && json.Unmarshal(parts["metadata"], &metadata) != nil {
		return template
	}
	delete(metadata, "labels")
	var annotations map[string]string
	_ = json.Unmarshal(metadata["annotations"], &annotations) // Validation refuses what is no such map.
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !IsFixedAnnotation(key) })
	if delete(metadata, "annotations"); len(annotations) > 0 {
		metadata["annotations"], _ = json.Marshal(annotations)
	}
	delete(parts, "metadata")
	if len(metadata) > 0 {
		parts["metadata"], _ = json.Marshal(metadata) // It has just been read from JSON.
	}
	if len(parts) == 0 {
		return nil
	}
	rest, _ := json.Marshal(parts)
	return &runtime.RawExtension{Raw: rest}
}

// Toward returns the stamp of a pod that is being resized. The pod may have either size, so its stamp equals neither.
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
