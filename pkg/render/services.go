package render

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// labelNowhere is on no pod, so a Service that selects by it keeps its address and routes nowhere.
const labelNowhere = "valkeeper.dev/closed"

func servicePort(name string, port int32) corev1.ServicePort {
	return corev1.ServicePort{Name: name, Port: port, TargetPort: intstr.FromInt32(port), Protocol: corev1.ProtocolTCP}
}

// clientPorts returns those in use, and then those that a change of TLS is about to open.
func (in Instance) clientPorts(sentinel bool) []corev1.ServicePort {
	var ports []corev1.ServicePort
	for _, number := range slices.Concat(in.ServedPorts.List(), in.Spec.Ports().List()) {
		port := clientPort(sentinel, number)
		if slices.ContainsFunc(ports, func(other corev1.ServicePort) bool { return other.Port == port.Port }) {
			continue
		}
		if slices.ContainsFunc(ports, func(other corev1.ServicePort) bool { return other.Name == port.Name }) {
			port.Name += "-next"
		}
		ports = append(ports, port)
	}
	return ports
}

// clientPort returns a server's port of that number, or the Sentinel's that goes with it. The usual port has one name with
// TLS and without.
func clientPort(sentinel bool, number int) corev1.ServicePort {
	name := "valkey"
	if sentinel {
		name = "sentinel"
	}
	if number != protocol.ServerPort {
		name += "-tls"
	}
	if sentinel {
		number += protocol.SentinelPort - protocol.ServerPort
	}
	return servicePort(name, int32(number)) // The CRD bounds it.
}

// internalPorts are those of a member that no client uses.
func (in Instance) internalPorts() []corev1.ServicePort {
	ports := []corev1.ServicePort{servicePort("agent", protocol.AgentPort)}
	if in.Spec.IsCluster() {
		ports = append(ports, servicePort("bus", protocol.BusPort))
	}
	return ports
}

func (in Instance) service(meta metav1.ObjectMeta, label, value string, ports ...corev1.ServicePort) *corev1.Service {
	service := &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeClusterIP, Selector: map[string]string{api.LabelInstance: in.Name, label: value}, Ports: ports,
	}}
	if family := in.Spec.Reach().IPFamily; family != "" {
		service.Spec.IPFamilies = []corev1.IPFamily{family}
	}
	return service
}

// forClients applies spec.access to a Service. podName replaces {pod} in its annotations.
func (in Instance) forClients(service *corev1.Service, podName string) *corev1.Service {
	access := in.Spec.Reach()
	service.Labels = merged(in.Spec.CommonLabels, access.Labels, without(service.Labels, in.Spec.CommonLabels))
	service.Annotations = merged(service.Annotations)
	for key, value := range access.Annotations {
		service.Annotations[key] = strings.ReplaceAll(value, "{pod}", podName)
	}
	if in.Spec.External() {
		service.Spec.Type, service.Spec.ExternalTrafficPolicy = access.ServiceType, access.ExternalTrafficPolicy
	}
	if access.ServiceType == corev1.ServiceTypeLoadBalancer {
		service.Spec.LoadBalancerSourceRanges = access.LoadBalancerSourceRanges
		if access.LoadBalancerClass != "" {
			service.Spec.LoadBalancerClass = &access.LoadBalancerClass
		}
	}
	return service
}

// MemberService gives a pod an address that outlives it.
func (in Instance) MemberService(set Set, pod string) *corev1.Service {
	service := in.service(in.setMeta(pod, set), appsv1.StatefulSetPodNameLabel, pod, append(in.clientPorts(set.Sentinel), in.internalPorts()...)...)
	service.Spec.PublishNotReadyAddresses = true
	if in.Spec.IsCluster() && in.Spec.MayLoadSearch() {
		service.Spec.Ports = append(service.Spec.Ports, servicePort("search", protocol.SearchPort))
	}
	return service
}

// headlessName is not the set's own name for the Sentinels, since their client Service has that.
func (in Instance) headlessName(set Set) string {
	if set.Sentinel {
		return names.HeadlessSentinels(in.Name)
	}
	return in.SetName(set)
}

// HeadlessService is the one that a set's StatefulSet names. A service mesh learns from it that the pods are called by their IPs.
func (in Instance) HeadlessService(set Set) *corev1.Service {
	service := in.MemberService(set, in.headlessName(set))
	service.Spec.ClusterIP, service.Spec.Selector = corev1.ClusterIPNone, in.selector(set)
	for i := range service.Spec.Ports {
		service.Spec.Ports[i].AppProtocol = new("tcp")
	}
	return service
}

// ExternalService lets clients outside the cluster reach one pod. It has the client ports only: the cluster bus has no
// password. The node port is for the first of them, and 0 leaves the choice to Kubernetes.
func (in Instance) ExternalService(set Set, pod string, nodePort int32) *corev1.Service {
	ports := in.clientPorts(set.Sentinel)
	ports[0].NodePort = nodePort
	service := in.service(in.setMeta(names.External(pod), set), appsv1.StatefulSetPodNameLabel, pod, ports...)
	service.Spec.PublishNotReadyAddresses = true
	return in.forClients(service, pod)
}

// ClientServices returns the Services that clients use, the main one first.
func (in Instance) ClientServices(open bool) []*corev1.Service {
	var services []*corev1.Service
	add := func(name string, sentinel bool, label, value string) {
		service := in.forClients(in.service(in.Meta(name), label, value, in.clientPorts(sentinel)...), name)
		if !open {
			service.Spec.Selector[labelNowhere] = "true"
		}
		services = append(services, service)
	}
	if in.Spec.IsCluster() {
		add(in.Name, false, api.LabelComponent, api.ComponentServer)
	} else if !in.Spec.SentinelsOnly {
		add(in.Name, false, api.LabelRole, string(api.RolePrimary))
	}
	if !in.Spec.SentinelsOnly {
		add(names.Replicas(in.Name), false, api.LabelRole, string(api.RoleReplica))
	}
	if in.Spec.SentinelCount() > 0 {
		add(names.Sentinels(in.Name), true, api.LabelComponent, api.ComponentSentinel)
	}
	services[0].Spec.ClusterIP = in.Spec.Reach().ClusterIP
	return services
}

// LabelKnown is on a pod that the operator has given a role, and so not on a later pod of its name.
const LabelKnown = "valkeeper.dev/known"

// SelectorOf returns the selector of the main client Service for the moment in which the role labels move to a pod. An
// operator that dies then leaves it in place.
func (in Instance) SelectorOf(pod string) map[string]string {
	return map[string]string{api.LabelInstance: in.Name, appsv1.StatefulSetPodNameLabel: pod, LabelKnown: "true"}
}

// IsOpen reports whether a client Service routes to members.
func IsOpen(service *corev1.Service) bool { return service.Spec.Selector[labelNowhere] == "" }
