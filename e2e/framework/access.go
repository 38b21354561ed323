package framework

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// The types of Service.
const (
	ClusterIP    = corev1.ServiceTypeClusterIP
	NodePort     = corev1.ServiceTypeNodePort
	LoadBalancer = corev1.ServiceTypeLoadBalancer

	// ExternalSuffix follows a pod's name in the name of its external Service.
	ExternalSuffix = "-external"
)

// AccessSpec is the spec fragment that sets the type of the Services.
func AccessSpec(serviceType corev1.ServiceType) string {
	return fmt.Sprintf("access: {serviceType: %s}", serviceType)
}

// hasOutside tells whether the cluster has outside clients and load balancer addresses. kind has neither.
var hasOutside = sync.OnceValues(func() (bool, error) {
	_, err := Kube.NodeV1().RuntimeClasses().Get(ctx, "outside", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
})

// OutsideSpec keeps a pod from reaching pod and Service IPs, on a cluster that can do that.
func OutsideSpec(t testing.TB) string {
	t.Helper()
	if Must(hasOutside())(t) {
		return "runtimeClassName: outside"
	}
	excuseOnKind(t, "outside clients")
	return ""
}

// ClientFor returns a client inside the cluster for ClusterIP, and an outside client for the other types.
func (ns *Namespace) ClientFor(t testing.TB, serviceType corev1.ServiceType) *Client {
	t.Helper()
	if serviceType == ClusterIP {
		return ns.Client(t)
	}
	return ns.startClient(t, "client-outside", Workers[0], OutsideSpec(t))
}

// Service reads a Service.
func (ns *Namespace) Service(name string) (*corev1.Service, error) {
	return ns.site.kube().CoreV1().Services(ns.Name).Get(ctx, name, metav1.GetOptions{})
}

// Hostname is the DNS name of a Service in the namespace.
func (ns *Namespace) Hostname(service string) string { return service + "." + ns.Name + ".svc" }

// host is how a client inside the cluster names a Service.
func (in *Instance) host(t testing.TB, service string) string {
	t.Helper()
	if in.secure {
		return in.NS.Hostname(service)
	}
	return in.NS.ServiceIP(t, service)
}

// SentinelService names the Service of the instance's Sentinels, whether its own or shared.
func (in *Instance) SentinelService() string {
	if in.SharedSentinel != "" {
		return in.SharedSentinel + "-shared-sentinel"
	}
	return in.Name + "-sentinel"
}

// Watchers names the Sentinel pods of a failover instance, whether its own or shared.
func (in *Instance) Watchers(valkey *v1alpha1.Valkey) []string {
	names := SentinelPods(valkey)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", in.SentinelService(), i)
	}
	return names
}

// PodIP returns the pod's address in the instance's IP family, or "" if it has none yet.
func (in *Instance) PodIP(pod *corev1.Pod) string {
	for _, address := range pod.Status.PodIPs {
		if !in.ipv6 || strings.Contains(address.IP, ":") {
			return address.IP
		}
	}
	return ""
}

func (in *Instance) nodeIP(pod *corev1.Pod) string {
	for _, address := range pod.Status.HostIPs {
		if !in.ipv6 || strings.Contains(address.IP, ":") {
			return address.IP
		}
	}
	return ""
}

// Endpoint is an address that clients are sent to.
type Endpoint struct{ Host, Port string }

// String returns host:port.
func (e Endpoint) String() string { return net.JoinHostPort(e.Host, e.Port) }

// words is the endpoint as it appears in a flattened reply.
func (e Endpoint) words() string { return e.Host + " " + e.Port }

// externalEndpoint is where a Service is reached from outside, for a node port on the node of the pod.
func (in *Instance) externalEndpoint(service *corev1.Service, pod *corev1.Pod) (Endpoint, error) {
	at := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
		return slices.Contains([]string{in.port(ServerPort), in.port(SentinelPort)}, fmt.Sprint(port.Port))
	})
	if at < 0 {
		return Endpoint{}, fmt.Errorf("the Service %s lacks the clients' port", service.Name)
	}
	port, ingress := service.Spec.Ports[at], service.Status.LoadBalancer.Ingress
	switch {
	case service.Spec.Type == NodePort && in.nodeIP(pod) != "":
		return Endpoint{in.nodeIP(pod), fmt.Sprint(port.NodePort)}, nil
	case service.Spec.Type == LoadBalancer && len(ingress) > 0:
		return Endpoint{cmp.Or(ingress[0].Hostname, ingress[0].IP), fmt.Sprint(port.Port)}, nil
	default:
		return Endpoint{}, fmt.Errorf("the %s Service %s has no external address", service.Spec.Type, service.Name)
	}
}

// Announced is where clients should be sent for a member or a Sentinel, judging by its Services.
func (in *Instance) Announced(t testing.TB, name, port string) (Endpoint, error) {
	t.Helper()
	pod, err := in.Pod(name)
	if err != nil {
		return Endpoint{}, err
	}
	external, err := in.NS.Service(name + ExternalSuffix)
	switch {
	case err == nil:
		return in.externalEndpoint(external, pod)
	case !apierrors.IsNotFound(err):
		return Endpoint{}, err
	case in.secure:
		return Endpoint{in.NS.Hostname(name), in.port(port)}, nil
	case in.Arch(t) == v1alpha1.ArchCluster:
		return Endpoint{in.PodIP(pod), port}, nil
	}
	own, err := in.NS.Service(name)
	if err != nil {
		return Endpoint{}, err
	}
	return Endpoint{own.Spec.ClusterIP, port}, nil
}

// Entrances are the ways in for an application: the client Service, and then that of the Sentinels, if any.
func (in *Instance) Entrances(t testing.TB) []wire.Target {
	t.Helper()
	through := func(name string, target wire.Target) wire.Target {
		if service := Must(in.NS.Service(name))(t); service.Spec.Type != ClusterIP {
			target.Address = Must(in.externalEndpoint(service, Must(in.Pod(in.Primary(t, 0)))(t)))(t).String()
		}
		return target
	}
	targets := []wire.Target{through(in.Name, in.Service(t, in.DefaultLogin(t)))}
	if in.Arch(t) == v1alpha1.ArchFailover {
		targets = append(targets, through(in.SentinelService(), in.ThroughSentinels(t)))
	}
	return targets
}

// serveLoadBalancers plays a provider of hostname load balancers, for the Services that the cluster leaves pending.
// Each gets a name that leads to the same pods from inside the cluster.
func (ns *Namespace) serveLoadBalancers(t testing.TB) error {
	t.Helper()
	var errs []error
	for _, service := range Must(ns.site.kube().CoreV1().Services(ns.Name).List(ctx, metav1.ListOptions{}))(t).Items {
		pending := service.Spec.Type == LoadBalancer && len(service.Status.LoadBalancer.Ingress) == 0
		if pending && (service.Spec.LoadBalancerClass != nil || !Must(hasOutside())(t)) {
			hostname := ns.Hostname(strings.TrimSuffix(service.Name, ExternalSuffix))
			errs = append(errs, ns.Patch(t, Services, service.Name, "status: {loadBalancer: {ingress: [{hostname: "+hostname+"}]}}", "status"))
		}
	}
	return errors.Join(errs...)
}

// Expose changes the type of the Services, and waits until that has been carried out.
func (in *Instance) Expose(t testing.TB, serviceType corev1.ServiceType, spec ...string) {
	t.Helper()
	in.Edit(t, append([]string{AccessSpec(serviceType)}, spec...)...)
	in.AwaitExposed(t, serviceType)
	if in.Arch(t) == v1alpha1.ArchCluster {
		Require(t, in.redirectsAreCurrent(t)) // At once, since the status that said Ready is of this edit.
	}
}

// redirectsAreCurrent passes if every member of a cluster sends clients to where the primaries are to be reached now.
func (in *Instance) redirectsAreCurrent(t testing.TB) error {
	t.Helper()
	var errs []error
	for _, member := range in.Get(t).Status.Members {
		if member.Role != v1alpha1.RolePrimary {
			continue
		}
		where, err := in.Announced(t, member.Pod, ServerPort)
		if err != nil {
			return err
		}
		errs = append(errs, in.AllAnswer(t, in.DefaultLogin(t), "CLUSTER SLOTS", " "+regexp.QuoteMeta(where.words())+" "))
	}
	return errors.Join(errs...)
}

// AwaitExposed waits until the instance is Ready with Services of that type.
func (in *Instance) AwaitExposed(t testing.TB, serviceType corev1.ServiceType) {
	t.Helper()
	in.AwaitStatus(t, "to be Ready on "+string(serviceType), func(status v1alpha1.ValkeyStatus) error {
		return errors.Join(in.NS.serveLoadBalancers(t), IsReady(status), in.hasServices(t, serviceType))
	})
	in.AwaitWhole(t)
}

// hasServices passes if the instance has just the Services that the type calls for, each with an address, and none
// shows more than the clients' port to the outside.
func (in *Instance) hasServices(t testing.TB, serviceType corev1.ServiceType) error {
	t.Helper()
	want := map[string]corev1.ServiceType{in.Name: serviceType, in.Name + "-replicas": serviceType}
	if in.Arch(t) == v1alpha1.ArchFailover && in.SharedSentinel == "" {
		want[in.SentinelService()] = serviceType
	}
	for _, pod := range in.Pods(t) {
		want[pod.Name] = ClusterIP
		if serviceType != ClusterIP {
			want[pod.Name+ExternalSuffix] = serviceType
		}
	}
	var errs []error
	options := metav1.ListOptions{LabelSelector: v1alpha1.LabelInstance + "=" + in.Name}
	for _, service := range Must(in.NS.site.kube().CoreV1().Services(in.NS.Name).List(ctx, options))(t).Items {
		name, spec := service.Name, service.Spec
		if spec.ClusterIP == corev1.ClusterIPNone {
			continue
		}
		errs = append(errs, Equal("the type of Service "+name, spec.Type, cmp.Or(want[name], "none at all")))
		delete(want, name)
		if spec.Type == ClusterIP {
			continue
		}
		port := ServerPort
		if strings.HasPrefix(name, in.SentinelService()) {
			port = SentinelPort
		}
		errs = append(errs,
			Equal("the number of ports of "+name, len(spec.Ports), 1),
			Equal("the port of "+name, fmt.Sprint(spec.Ports[0].Port), port),
			Equal("that "+name+" has a load balancer", len(service.Status.LoadBalancer.Ingress) > 0, spec.Type == LoadBalancer))
	}
	if len(want) > 0 {
		errs = append(errs, fmt.Errorf("these Services are missing: %v", want))
	}
	return errors.Join(errs...)
}
