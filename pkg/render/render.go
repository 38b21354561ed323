// Package render turns a spec into Kubernetes objects and into the agents' bundle. It is pure.
package render

import (
	"maps"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// Instance is what every object of one instance is rendered from.
type Instance struct {
	Namespace, Name string
	Owner           metav1.OwnerReference
	Spec            spec.Spec
	// AgentImage is the image that the agent is copied out of.
	AgentImage string
	// Restoring is true until the instance has its data.
	Restoring bool
	// Following is true while a follower may write.
	Following bool
	// Bounds are those of its namespace.
	Bounds Bounds
	// ServedPorts are those that the servers have now. They differ from the spec's during a change of TLS, and may be zero.
	ServedPorts protocol.Ports
}

// Set is one StatefulSet: a shard, or the Sentinels.
type Set struct {
	Sentinel bool
	Shard    int
	Members  int
	Shape    spec.Shape
	// HoldsDrains is set for a lone member without storage. Its pod may be evicted only once a replica has its data.
	HoldsDrains bool
}

// SetName returns the name of a set's StatefulSet.
func (in Instance) SetName(set Set) string {
	if set.Sentinel {
		return names.Sentinels(in.Name)
	}
	return names.Shard(in.Name, set.Shard)
}

// Labels are on every object of an instance.
func Labels(instance string) map[string]string {
	return map[string]string{
		api.LabelInstance:        instance,
		api.LabelManagedBy:       api.ManagedBy,
		"app.kubernetes.io/name": "valkey",
		labelApplication:         instance,
	}
}

// labelApplication is the label by which GitOps tools know an application's objects.
const labelApplication = "app.kubernetes.io/instance"

// retainedLabels returns the labels for an object that outlives the instance, which omit labelApplication. A GitOps
// tool would prune an object that has that label and no owner.
func retainedLabels(labels map[string]string) map[string]string {
	kept := maps.Clone(labels)
	delete(kept, labelApplication)
	return kept
}

// Owner returns the reference that makes an object go with its owner. It does not block the owner's deletion, because
// that needs a permission which the operator has no other use for.
func Owner(kind, name string, uid types.UID) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: api.SchemeGroupVersion.String(), Kind: kind, Name: name, UID: uid, Controller: ptr.To(true)}
}

// Meta returns the metadata of an object that the instance owns.
func (in Instance) Meta(name string) metav1.ObjectMeta {
	return CommonOf(in.Spec).under(metav1.ObjectMeta{
		Namespace: in.Namespace, Name: name, Labels: Labels(in.Name),
		OwnerReferences: []metav1.OwnerReference{in.Owner},
	})
}

// RetainedMeta returns the metadata of the Secret that stays with the instance's volumes. It has no owner yet.
func (in Instance) RetainedMeta(common Common) metav1.ObjectMeta {
	return common.under(metav1.ObjectMeta{Namespace: in.Namespace, Name: names.Retained(in.Name), Labels: retainedLabels(Labels(in.Name))})
}

func (in Instance) setMeta(name string, set Set) metav1.ObjectMeta {
	meta := in.Meta(name)
	maps.Copy(meta.Labels, in.setLabels(set))
	return meta
}

// selector picks a set's pods. It can never change.
func (in Instance) selector(set Set) map[string]string {
	if set.Sentinel {
		return map[string]string{api.LabelInstance: in.Name, api.LabelComponent: api.ComponentSentinel}
	}
	return map[string]string{api.LabelInstance: in.Name, api.LabelShard: strconv.Itoa(set.Shard)}
}

func (in Instance) setLabels(set Set) map[string]string {
	return merged(Labels(in.Name), map[string]string{api.LabelComponent: api.ComponentServer}, in.selector(set))
}

// merged returns the union of maps, in which a later one wins.
func merged(layers ...map[string]string) map[string]string {
	result := map[string]string{}
	for _, layer := range layers {
		maps.Copy(result, layer)
	}
	return result
}
