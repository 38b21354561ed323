package spec

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// Size is what autoscaling can change, with memory and storage in bytes for each member. A part is zero where there is none.
type Size struct {
	Memory  int64 `json:"memory,omitempty"`
	Shards  int   `json:"shards,omitempty"`
	Storage int64 `json:"storage,omitempty"`
}

// Size returns that of the spec.
func (s Spec) Size() Size {
	size := Size{Memory: s.MemoryLimit(), Shards: s.ShardCount()}
	if s.Persistent() {
		size.Storage = s.Storage.Size.Value()
	}
	return size
}

// Ceiling returns how far autoscaling may go.
func (s Spec) Ceiling() Size {
	limits := ptr.Deref(s.Autoscaling, api.Autoscaling{})
	return SizeOf(&api.AutoscalingStatus{Memory: limits.MaxMemory, Shards: ptr.Deref(limits.MaxShards, 0), Storage: limits.MaxStorage})
}

// GrownTo returns the spec with at least the given size. The memory request keeps its share of the limit, and so the pods
// keep their QoS class.
func (s Spec) GrownTo(size Size) Spec {
	own := s.Size()
	if own.Memory != 0 && size.Memory > own.Memory {
		s.Resources = *s.Resources.DeepCopy()
		s.Resources.Limits[corev1.ResourceMemory] = *Bytes(size.Memory)
		if request, has := s.Resources.Requests[corev1.ResourceMemory]; has {
			share := float64(request.Value()) / float64(own.Memory)
			s.Resources.Requests[corev1.ResourceMemory] = *Bytes(int64(share * float64(size.Memory)))
		}
	}
	if s.IsCluster() && size.Shards > own.Shards {
		s.Shards, s.Scale = new(int32(size.Shards)), nil // The CRD bounds it.
	}
	if s.Persistent() && size.Storage > own.Storage {
		s.Storage = s.Storage.DeepCopy()
		s.Storage.Size = *Bytes(size.Storage)
	}
	return s
}

// Bytes returns a number of bytes as Kubernetes writes it.
func Bytes(n int64) *resource.Quantity { return resource.NewQuantity(n, resource.BinarySI) }

// Status returns what the status says of a granted size, or nil if nothing is granted.
func (s Size) Status() *api.AutoscalingStatus {
	if s == (Size{}) {
		return nil
	}
	status := &api.AutoscalingStatus{Shards: int32(s.Shards)} // The CRD bounds it.
	if s.Memory != 0 {
		status.Memory = Bytes(s.Memory)
	}
	if s.Storage != 0 {
		status.Storage = Bytes(s.Storage)
	}
	return status
}

// SizeOf is the reverse of Size.Status.
func SizeOf(status *api.AutoscalingStatus) Size {
	if status == nil {
		return Size{}
	}
	memory, storage := ptr.Deref(status.Memory, resource.Quantity{}), ptr.Deref(status.Storage, resource.Quantity{})
	return Size{Memory: memory.Value(), Shards: int(status.Shards), Storage: storage.Value()}
}

func (s Spec) validateAutoscaling() (errs field.ErrorList) {
	ceiling := s.Ceiling()
	forbid := func(when bool, name, why string) {
		if when {
			errs = append(errs, field.Forbidden(field.NewPath("spec", "autoscaling", name), why))
		}
	}
	forbid(ceiling.Memory != 0 && s.Option("maxmemory") != "", "maxMemory", "more memory would not raise config.maxmemory: remove one of the two")
	forbid(ceiling.Shards != 0 && s.Capacity() == 0, "maxShards", "a shard without a limit is never full: set resources.limits.memory")
	ports, pods := len(s.Reach().NodePorts), ceiling.Shards*s.ShardSize()
	forbid(ports > 0 && ports < pods, "maxShards", fmt.Sprintf("that many shards need %d ports in access.nodePorts: list more, or none", pods))
	return errs
}
