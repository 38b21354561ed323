package instance

import (
	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
)

// access reads the addresses that Kubernetes has given for clients outside the cluster.
type access struct{ *client }

func (a access) ExternalEndpoint(desired reconcile.Desired, m plan.Member) protocol.Endpoint {
	if service, exists := a.service(names.External(m.Name)); exists {
		if endpoint, known := a.instance(desired).ExternalEndpoint(m.Name, service, a.nodeOf(m)); known {
			return endpoint
		}
	}
	return protocol.Endpoint{}
}

// nodeOf returns a member's node, or as much of it as the pod tells an operator that may not read Nodes, or nil.
func (a access) nodeOf(m plan.Member) *corev1.Node {
	pod, exists := a.cluster.Pods.Get(a.key.Namespace, m.Name)
	if !exists || pod.Spec.NodeName == "" {
		return nil
	}
	node, _ := a.cluster.Nodes.Get("", pod.Spec.NodeName)
	if !a.cluster.ReadsNodes {
		node = &corev1.Node{}
		for _, host := range pod.Status.HostIPs {
			node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: host.IP})
		}
	}
	return node
}

func (a access) PendingLoadBalancer(desired reconcile.Desired) string {
	for _, o := range workloads(a).supportAndClientServices(desired) {
		wanted, isService := o.wanted.(*corev1.Service)
		if !isService || wanted.Spec.Type != corev1.ServiceTypeLoadBalancer {
			continue
		}
		if existing, exists := a.service(wanted.Name); !exists || render.LoadBalancerHost(existing) == "" {
			return wanted.Name
		}
	}
	return ""
}

// outsideHosts returns the addresses at which the client Services are reached from outside, as far as they are known.
func (a access) outsideHosts(in render.Instance) []string {
	var hosts []string
	for _, wanted := range in.ClientServices(false) {
		if service, exists := a.service(wanted.Name); exists && render.LoadBalancerHost(service) != "" {
			hosts = append(hosts, render.LoadBalancerHost(service))
		}
	}
	return hosts
}
