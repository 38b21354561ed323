package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Scope is the part of a Kubernetes cluster that an operator looks after.
type Scope struct {
	// Namespace is empty for all.
	Namespace string
	// Selector picks Valkeys and ValkeySentinels. Users and backups go with their instance.
	Selector labels.Selector
	// ReadsNodes is false for an operator that has no ClusterRole.
	ReadsNodes bool
}

// Selects reports whether a Valkey or a ValkeySentinel is this operator's.
func (s Scope) Selects(resource metav1.Object) bool {
	return s.Selector.Matches(labels.Set(resource.GetLabels()))
}

// ServedElsewhere reports whether a user's or a backup's instance is another operator's. The caches hold such instances
// too, or they could not be told from missing ones.
func (c *Cluster) ServedElsewhere(dependent metav1.Object) bool {
	key, _ := InstanceOf(dependent)
	instance, exists := c.Valkeys.Get(key.Namespace, key.Name)
	return exists && !c.Selects(instance)
}
