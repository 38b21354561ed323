package render

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// AssignNodePorts gives each pod one of the listed ports. A pod keeps its current port if that is listed, and otherwise
// gets the first free one. When the ports run out, the remaining pods get none.
func AssignNodePorts(listed []int32, pods []string, current map[string]int32) map[string]int32 {
	assigned := map[string]int32{}
	free := slices.Clone(listed)
	for pod, port := range current {
		if slices.Contains(listed, port) {
			assigned[pod], free = port, slices.DeleteFunc(free, func(p int32) bool { return p == port })
		}
	}
	for _, pod := range pods {
		if assigned[pod] == 0 && len(free) > 0 {
			assigned[pod], free = free[0], free[1:]
		}
	}
	return assigned
}

// ExternalEndpoint returns where clients outside the cluster reach a pod, and false while that is not known. node is
// the pod's, or nil.
func (in Instance) ExternalEndpoint(pod string, service *corev1.Service, node *corev1.Node) (protocol.Endpoint, bool) {
	access := in.Spec.Reach()
	ports := in.Spec.Ports()
	at := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
		return int(port.Port) == ports.Main() || int(port.Port) == ports.OfSentinels().Main()
	})
	if service.Spec.Type != access.ServiceType || at < 0 {
		return protocol.Endpoint{}, false
	}
	endpoint := protocol.Endpoint{Port: int(service.Spec.Ports[at].Port)}
	if access.ServiceType == corev1.ServiceTypeNodePort {
		endpoint = protocol.Endpoint{Host: nodeAddress(node, service.Spec.ClusterIP), Port: int(service.Spec.Ports[at].NodePort)}
	} else if endpoint.Host = LoadBalancerHost(service); endpoint.Host == "" {
		return protocol.Endpoint{}, false
	}
	endpoint.Host = cmp.Or(strings.ReplaceAll(access.Hostname, "{pod}", pod), endpoint.Host)
	return endpoint, endpoint.Host != ""
}

// LoadBalancerHost returns a load balancer's address, or "" while it has none.
func LoadBalancerHost(service *corev1.Service) string {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if host := cmp.Or(ingress.IP, ingress.Hostname); host != "" {
			return host
		}
	}
	return ""
}

// nodeAddress returns a node's most public address in the family of the given IP.
func nodeAddress(node *corev1.Node, like string) string {
	if node == nil {
		return ""
	}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeExternalIP, corev1.NodeInternalIP} {
		for _, address := range node.Status.Addresses {
			if address.Type == kind && strings.Contains(address.Address, ":") == strings.Contains(like, ":") {
				return address.Address
			}
		}
	}
	return ""
}

// NetworkPolicy opens the client ports to spec.access.allowFrom, the agents' port to the operator, and the exporter's
// port to everyone. Other ports are open only to the instance's own pods and to related pods. For an instance those are
// its shared Sentinels and its standbys, and for shared Sentinels the instances that they watch.
func (in Instance) NetworkPolicy(operatorNamespace string, related []string) *networkingv1.NetworkPolicy {
	ports := func(numbers ...int32) []networkingv1.NetworkPolicyPort {
		var list []networkingv1.NetworkPolicyPort
		for _, number := range numbers {
			list = append(list, networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(number))})
		}
		return list
	}
	labelled := func(key, value string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
	}
	var family []networkingv1.NetworkPolicyPeer
	for _, name := range append([]string{in.Name}, related...) {
		family = append(family, networkingv1.NetworkPolicyPeer{PodSelector: labelled(api.LabelInstance, name)})
	}
	operator := networkingv1.NetworkPolicyPeer{
		NamespaceSelector: labelled(corev1.LabelMetadataName, operatorNamespace), PodSelector: labelled(names.AppLabel, names.Operator),
	}
	var forClients []int32
	for _, port := range append(in.clientPorts(false), in.clientPorts(true)...) {
		forClients = append(forClients, port.Port)
	}
	rules := []networkingv1.NetworkPolicyIngressRule{
		{From: family},
		{From: []networkingv1.NetworkPolicyPeer{operator}, Ports: ports(protocol.AgentPort)},
		{From: in.Spec.Reach().AllowFrom, Ports: ports(forClients...)},
	}
	if in.Spec.HasExporter() {
		rules = append(rules, networkingv1.NetworkPolicyIngressRule{Ports: ports(protocol.ExporterPort)})
	}
	return &networkingv1.NetworkPolicy{ObjectMeta: in.Meta(in.Name), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: *labelled(api.LabelInstance, in.Name),
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
		Ingress:     rules,
	}}
}

// Hosts returns two lists: the names that clients are sent to, which any certificate must cover, and all the names to
// put in an issued certificate. external are the client Services' own outside addresses.
func (in Instance) Hosts(pods []Placement, external []string, domain string) (needed, all []string) {
	var services []string
	for _, service := range in.ClientServices(false) {
		services = append(services, service.Name)
	}
	needed = []string{names.Host(in.Namespace, services[0])}
	if in.Spec.SentinelCount() > 0 {
		needed = append(needed, names.Host(in.Namespace, names.Sentinels(in.Name)))
	}
	for _, pod := range pods {
		services = append(services, pod.Name)
		if member := in.member(pod); in.Spec.Arch != api.ArchReplica {
			needed = append(needed, cmp.Or(member.Client.Host, member.Endpoint.Host))
		}
		if pod.External.Host != "" {
			all = append(all, pod.External.Host)
		}
	}
	all = slices.Concat(all, external, in.Spec.TLS.DNSNames)
	var own []string
	for _, service := range services {
		host := names.Host(in.Namespace, service)
		own = append(own, host, host+"."+domain, service+"."+in.Namespace, service)
	}
	all = append(all, "localhost", "127.0.0.1")
	slices.Sort(all)
	return needed, append(own, slices.Compact(all)...)
}
