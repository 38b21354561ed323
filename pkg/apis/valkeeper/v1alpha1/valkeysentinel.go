package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// ValkeySentinel is a set of Sentinels that several `failover` instances share.
//
// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=valkeysentinels,shortName=vks,categories=valkeeper
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.readyMembers`
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=`.status.desiredMembers`
// +kubebuilder:printcolumn:name="Instances",type=string,JSONPath=`.status.instances`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.message`,priority=1
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 35 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="metadata.name must be at most 35 characters of a-z, 0-9 and '-', and start with a letter: choose a shorter or plainer name"
type ValkeySentinel struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the Sentinels should be. Every field is optional.
	// +kubebuilder:default={}
	// +optional
	Spec ValkeySentinelSpec `json:"spec"`
	// Status is what the operator last saw.
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status ValkeySentinelStatus `json:"status,omitzero"`
}

// ValkeySentinelList is a list of shared Sentinels.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
type ValkeySentinelList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ValkeySentinel `json:"items"`
}

// ValkeySentinelSpec is what shared Sentinels should be.
//
// +kubebuilder:validation:XValidation:rule="has(self.tls) == has(oldSelf.tls)",fieldPath=".tls",message="cannot be added or removed: create another ValkeySentinel"
// +kubebuilder:validation:XValidation:rule="(has(self.access) && has(self.access.ipFamily) ? self.access.ipFamily : \"\") == (has(oldSelf.access) && has(oldSelf.access.ipFamily) ? oldSelf.access.ipFamily : \"\")",fieldPath=".access.ipFamily",message="cannot change: create another ValkeySentinel"
type ValkeySentinelSpec struct {
	// Replicas is the number of Sentinels. Default 3.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`
	// Image is a Valkey image, 8.0 or later. Default: the operator's `--default-image`. That is pinned at creation, so
	// that no operator upgrade changes it.
	// +kubebuilder:validation:Pattern=`^\S*$`
	// +optional
	Image string `json:"image,omitempty"`
	// Resources are those of the Sentinel container. Default: none, unless a quota or LimitRange of the namespace requires
	// them.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	// Access is how clients reach the Sentinels. Default: through a ClusterIP Service, with a password.
	// +optional
	Access *Access `json:"access,omitempty"`
	// TLS puts TLS on every link. The instances that use the Sentinels must all have it, or none. It cannot be added or
	// removed later. Default: no TLS.
	// +optional
	TLS *TLS `json:"tls,omitempty"`
	// PodTemplate is a strategic-merge patch of the Sentinels' pod template, with the limits of a Valkey's. Default: none.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	PodTemplate *runtime.RawExtension `json:"podTemplate,omitempty"`
}

// ValkeySentinelStatus is what the operator last saw of shared Sentinels.
type ValkeySentinelStatus struct {
	// Phase is Pending, Initializing, Ready, Updating, Degraded or Deleting.
	// +optional
	Phase Phase `json:"phase,omitempty"`
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions are Ready, Available (a majority runs), Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Message says in one sentence what the operator is doing or waiting for.
	// +optional
	Message string `json:"message,omitempty"`
	// ReadyMembers counts the Sentinels that are up and configured.
	// +optional
	ReadyMembers int32 `json:"readyMembers"`
	// DesiredMembers counts the Sentinels that the spec asks for.
	// +optional
	DesiredMembers int32 `json:"desiredMembers"`
	// Instances names the Valkeys that the Sentinels watch.
	// +optional
	Instances []string `json:"instances,omitempty"`
}
