// Package v1alpha1 holds the types of the valkeeper.dev API group.
//
// +k8s:deepcopy-gen=package
// +groupName=valkeeper.dev
package v1alpha1
