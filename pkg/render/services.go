package render

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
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

func clientPort(sentinel bool) corev1.ServicePort {
	if sentinel {
		return servicePort("sentinel", protocol.SentinelPort)
	}
	return servicePort("valkey", protocol.ServerPort)
}

func (in Instance) memberPorts(set Set) []corev1.ServicePort {
	ports := []corev1.ServicePort{clientPort(set.Sentinel), servicePort("agent", protocol.AgentPort)}
	if in.Spec.IsCluster() {
		ports = append(ports, servicePort("bus", protocol.BusPort))
	}
	return ports
}

// MemberService gives a pod an address that outlives it.
func (in Instance) MemberService(set Set, pod string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: in.setMeta(pod, set),
		Spec: corev1.ServiceSpec{
			Type:                     corev1.ServiceTypeClusterIP,
			Selector:                 map[string]string{api.LabelInstance: in.Name, appsv1.StatefulSetPodNameLabel: pod},
			Ports:                    in.memberPorts(set),
			PublishNotReadyAddresses: true,
		},
	}
}

// ClientServices returns the Services that clients use.
func (in Instance) ClientServices(open bool) []*corev1.Service {
	service := func(name string, sentinel bool, label, value string) *corev1.Service {
		selector := map[string]string{api.LabelInstance: in.Name, label: value}
		if !open {
			selector[labelNowhere] = "true"
		}
		return &corev1.Service{
			ObjectMeta: in.Meta(name),
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, Selector: selector, Ports: []corev1.ServicePort{clientPort(sentinel)}},
		}
	}
	main := service(in.Name, false, api.LabelRole, string(api.RolePrimary))
	if in.Spec.IsCluster() {
		main = service(in.Name, false, api.LabelComponent, api.ComponentServer)
	}
	services := []*corev1.Service{main, service(names.Replicas(in.Name), false, api.LabelRole, string(api.RoleReplica))}
	if in.Spec.SentinelCount() > 0 {
		services = append(services, service(names.Sentinels(in.Name), true, api.LabelComponent, api.ComponentSentinel))
	}
	return services
}
