package v1alpha1

import corev1 "k8s.io/api/core/v1"

// Access is how clients reach an instance.
type Access struct {
	// ServiceType is the type of the Services that clients use. Default ClusterIP.
	// +kubebuilder:validation:Enum=ClusterIP
	// +optional
	ServiceType corev1.ServiceType `json:"serviceType,omitempty"`
	// Anonymous lets the default user in without a password.
	// +optional
	Anonymous bool `json:"anonymous,omitempty"`
}
