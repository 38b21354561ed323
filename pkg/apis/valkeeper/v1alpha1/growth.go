package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Autoscaling sets how far an instance may grow by itself. What it has been granted is in `status.autoscaling`.
//
// +kubebuilder:validation:XValidation:rule="has(self.maxMemory) || has(self.maxShards) || has(self.maxStorage)",message="nothing may grow: set maxMemory, maxShards or maxStorage, or remove autoscaling"
type Autoscaling struct {
	// MaxMemory is the highest memory limit of a member. Default: memory does not grow.
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self)).isLessThan(quantity('1Mi'))",message="must be a size such as 8Gi"
	// +optional
	MaxMemory *resource.Quantity `json:"maxMemory,omitempty"`
	// MaxShards is the most shards of a `cluster`. It gains shards once its memory can grow no further. Default: it gains none.
	// +kubebuilder:validation:Minimum=3
	// +kubebuilder:validation:Maximum=128
	// +optional
	MaxShards *int32 `json:"maxShards,omitempty"`
	// MaxStorage is the largest size of a volume. The storage class must allow expansion. Default: volumes do not grow.
	// +kubebuilder:validation:XValidation:rule="!quantity(string(self)).isLessThan(quantity('1Mi'))",message="must be a size such as 100Gi"
	// +optional
	MaxStorage *resource.Quantity `json:"maxStorage,omitempty"`
}

// AutoscalingStatus is what autoscaling has granted beyond the spec.
type AutoscalingStatus struct {
	// Memory is each member's memory limit, in place of `spec.resources.limits.memory`.
	// +optional
	Memory *resource.Quantity `json:"memory,omitempty"`
	// Shards is the number of shards, in place of `spec.shards` or `spec.scale`.
	// +optional
	Shards int32 `json:"shards,omitempty"`
	// Storage is the size of each volume, in place of `spec.storage.size`.
	// +optional
	Storage *resource.Quantity `json:"storage,omitempty"`
}

// MaintenanceWindow is a time that comes again and again. A roll or a reshard that starts inside it runs to its end.
type MaintenanceWindow struct {
	// Schedule is when it opens: five cron fields, such as `0 2 * * 6`. It is in UTC unless it starts with `CRON_TZ=<zone>`.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=200
	Schedule string `json:"schedule"`
	// Duration is how long it stays open, such as `2h`.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(s|m|h))+$') && duration(self) >= duration('1s')",message="must be a duration in hours, minutes or seconds, such as 2h"
	Duration metav1.Duration `json:"duration"`
}
