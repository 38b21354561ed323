package e2e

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
	"k8s.io/apimachinery/pkg/util/rand"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

const (
	clusterIP    = corev1.ServiceTypeClusterIP
	nodePort     = corev1.ServiceTypeNodePort
	loadBalancer = corev1.ServiceTypeLoadBalancer

	externalSuffix = "-external"
)

func accessSpec(serviceType corev1.ServiceType) string {
	return fmt.Sprintf("access: {serviceType: %s}", serviceType)
}

// hasOutside tells whether the cluster has outside clients and load balancer addresses. kind has neither.
var hasOutside = sync.OnceValues(func() (bool, error) {
	_, err := kube.NodeV1().RuntimeClasses().Get(ctx, "outside", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
})

// outsideSpec keeps a pod from reaching pod and Service IPs, on a cluster that can do that.
func outsideSpec(t testing.TB) string {
	t.Helper()
	if must(hasOutside())(t) {
		return "runtimeClassName: outside"
	}
	return ""
}

// clientFor returns the client that stands where users of that type of Service do.
func (ns *namespace) clientFor(t testing.TB, serviceType corev1.ServiceType) *client {
	t.Helper()
	if serviceType == clusterIP {
		return ns.client(t)
	}
	return ns.startClient(t, "client-outside", workers[0], outsideSpec(t))
}

func (ns *namespace) service(name string) (*corev1.Service, error) {
	return kube.CoreV1().Services(ns.name).Get(ctx, name, metav1.GetOptions{})
}

func (ns *namespace) hostname(service string) string { return service + "." + ns.name + ".svc" }

// host is how a client inside the cluster names a Service.
func (in *instance) host(t testing.TB, service string) string {
	t.Helper()
	if in.secure {
		return in.ns.hostname(service)
	}
	return in.ns.serviceIP(t, service)
}

func (in *instance) sentinelService() string {
	if in.sharedSentinel != "" {
		return in.sharedSentinel + "-shared-sentinel"
	}
	return in.name + "-sentinel"
}

// watchers names the Sentinels of a failover instance, be they its own or shared.
func (in *instance) watchers(valkey *v1alpha1.Valkey) []string {
	names := sentinelPods(valkey)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", in.sentinelService(), i)
	}
	return names
}

func (in *instance) podIP(pod *corev1.Pod) string {
	for _, address := range pod.Status.PodIPs {
		if !in.ipv6 || strings.Contains(address.IP, ":") {
			return address.IP
		}
	}
	return ""
}

func (in *instance) nodeIP(pod *corev1.Pod) string {
	for _, address := range pod.Status.HostIPs {
		if !in.ipv6 || strings.Contains(address.IP, ":") {
			return address.IP
		}
	}
	return ""
}

type endpoint struct{ host, port string }

func (e endpoint) String() string { return net.JoinHostPort(e.host, e.port) }

// words is the endpoint as it appears in a flattened reply.
func (e endpoint) words() string { return e.host + " " + e.port }

// externalEndpoint is where a Service is reached from outside, for a node port on the node of the pod.
func (in *instance) externalEndpoint(service *corev1.Service, pod *corev1.Pod) (endpoint, error) {
	port, ingress := service.Spec.Ports[0], service.Status.LoadBalancer.Ingress
	switch {
	case service.Spec.Type == nodePort && in.nodeIP(pod) != "":
		return endpoint{in.nodeIP(pod), fmt.Sprint(port.NodePort)}, nil
	case service.Spec.Type == loadBalancer && len(ingress) > 0:
		return endpoint{cmp.Or(ingress[0].Hostname, ingress[0].IP), fmt.Sprint(port.Port)}, nil
	default:
		return endpoint{}, fmt.Errorf("the %s Service %s has no external address", service.Spec.Type, service.Name)
	}
}

// announced is where clients should be sent for a member or a Sentinel, judging by its Services.
func (in *instance) announced(t testing.TB, name, port string) (endpoint, error) {
	t.Helper()
	pod, err := in.pod(name)
	if err != nil {
		return endpoint{}, err
	}
	external, err := in.ns.service(name + externalSuffix)
	switch {
	case err == nil:
		return in.externalEndpoint(external, pod)
	case !apierrors.IsNotFound(err):
		return endpoint{}, err
	case in.secure:
		return endpoint{in.ns.hostname(name), port}, nil
	case in.arch(t) == v1alpha1.ArchCluster:
		return endpoint{in.podIP(pod), port}, nil
	}
	own, err := in.ns.service(name)
	if err != nil {
		return endpoint{}, err
	}
	return endpoint{own.Spec.ClusterIP, port}, nil
}

// entrances are the ways in for an application: the client Service, and then that of the Sentinels, if any.
func (in *instance) entrances(t testing.TB) []wire.Target {
	t.Helper()
	through := func(name string, target wire.Target) wire.Target {
		if service := must(in.ns.service(name))(t); service.Spec.Type != clusterIP {
			target.Address = must(in.externalEndpoint(service, must(in.pod(in.primary(t, 0)))(t)))(t).String()
		}
		return target
	}
	targets := []wire.Target{through(in.name, in.service(t, in.defaultLogin(t)))}
	if in.arch(t) == v1alpha1.ArchFailover {
		targets = append(targets, through(in.sentinelService(), in.throughSentinels(t)))
	}
	return targets
}

// serveLoadBalancers plays a provider of hostname load balancers, for the Services that the cluster leaves pending.
// Each gets a name that leads to the same pods from inside the cluster.
func (ns *namespace) serveLoadBalancers(t testing.TB) error {
	t.Helper()
	var errs []error
	for _, service := range must(kube.CoreV1().Services(ns.name).List(ctx, metav1.ListOptions{}))(t).Items {
		pending := service.Spec.Type == loadBalancer && len(service.Status.LoadBalancer.Ingress) == 0
		if pending && (service.Spec.LoadBalancerClass != nil || !must(hasOutside())(t)) {
			hostname := ns.hostname(strings.TrimSuffix(service.Name, externalSuffix))
			errs = append(errs, ns.patch(t, services, service.Name, "status: {loadBalancer: {ingress: [{hostname: "+hostname+"}]}}", "status"))
		}
	}
	return errors.Join(errs...)
}

// expose changes the type of the Services, and waits until that has been carried out.
func (in *instance) expose(t testing.TB, serviceType corev1.ServiceType, spec ...string) {
	t.Helper()
	in.edit(t, append([]string{accessSpec(serviceType)}, spec...)...)
	in.awaitExposed(t, serviceType)
	if in.arch(t) == v1alpha1.ArchCluster {
		require(t, in.redirectsAreCurrent(t)) // At once, since the status that said Ready is of this edit.
	}
}

// redirectsAreCurrent passes if every member of a cluster sends clients to where the primaries are to be reached now.
func (in *instance) redirectsAreCurrent(t testing.TB) error {
	t.Helper()
	var errs []error
	for _, member := range in.get(t).Status.Members {
		if member.Role != v1alpha1.RolePrimary {
			continue
		}
		where, err := in.announced(t, member.Pod, serverPort)
		if err != nil {
			return err
		}
		errs = append(errs, in.allAnswer(t, in.defaultLogin(t), "CLUSTER SLOTS", " "+regexp.QuoteMeta(where.words())+" "))
	}
	return errors.Join(errs...)
}

func (in *instance) awaitExposed(t testing.TB, serviceType corev1.ServiceType) {
	t.Helper()
	in.awaitStatus(t, "to be Ready on "+string(serviceType), func(status v1alpha1.ValkeyStatus) error {
		return errors.Join(in.ns.serveLoadBalancers(t), isReady(status), in.hasServices(t, serviceType))
	})
	in.awaitWhole(t)
}

// hasServices passes if the instance has just the Services that the type calls for, each with an address, and none
// shows more than the clients' port to the outside.
func (in *instance) hasServices(t testing.TB, serviceType corev1.ServiceType) error {
	t.Helper()
	want := map[string]corev1.ServiceType{in.name: serviceType, in.name + "-replicas": serviceType}
	if in.arch(t) == v1alpha1.ArchFailover && in.sharedSentinel == "" {
		want[in.sentinelService()] = serviceType
	}
	for _, pod := range in.pods(t) {
		want[pod.Name] = clusterIP
		if serviceType != clusterIP {
			want[pod.Name+externalSuffix] = serviceType
		}
	}
	var errs []error
	options := metav1.ListOptions{LabelSelector: v1alpha1.LabelInstance + "=" + in.name}
	for _, service := range must(kube.CoreV1().Services(in.ns.name).List(ctx, options))(t).Items {
		name, spec := service.Name, service.Spec
		if spec.ClusterIP == corev1.ClusterIPNone {
			continue
		}
		errs = append(errs, equal("the type of Service "+name, spec.Type, cmp.Or(want[name], "none at all")))
		delete(want, name)
		if spec.Type == clusterIP {
			continue
		}
		port := serverPort
		if strings.HasPrefix(name, in.sentinelService()) {
			port = sentinelPort
		}
		errs = append(errs,
			equal("the number of ports of "+name, len(spec.Ports), 1),
			equal("the port of "+name, fmt.Sprint(spec.Ports[0].Port), port),
			equal("that "+name+" has a load balancer", len(service.Status.LoadBalancer.Ingress) > 0, spec.Type == loadBalancer))
	}
	if len(want) > 0 {
		errs = append(errs, fmt.Errorf("these Services are missing: %v", want))
	}
	return errors.Join(errs...)
}

// checkReach shows that the client can write to every shard by every entrance, and can reach whatever it is told of.
func (in *instance) checkReach(t testing.TB, c *client) {
	t.Helper()
	// First, since a write may still get through by an address that is on its way out.
	eventually(t, in.name+" to announce addresses that "+c.pod+" reaches", func() error { return in.announcesTo(t, c) })
	for _, target := range in.entrances(t) {
		keys := wire.Keys{Target: target, Prefix: rand.String(6) + ":", Count: 100}
		eventually(t, fmt.Sprintf("%s to write through %s in %s mode", c.pod, target.Address, target.Mode), func() error {
			return c.order(wire.PathSeed, keys)
		})
		require(t, equal("the number of keys that are missing", must(call[int](c, wire.PathMissing, keys))(t), 0))
	}
}

func (in *instance) announcesTo(t testing.TB, c *client) error {
	t.Helper()
	valkey, who, trust := in.get(t), in.defaultLogin(t), must(in.clientTLS(""))(t)
	at := func(where endpoint, as login) wire.Target {
		return wire.Target{Mode: wire.Plain, Address: where.String(), TLS: trust}.As(as.username, as.password)
	}
	var members, replicas, sentinels []endpoint
	for _, member := range valkey.Status.Members {
		where, err := in.announced(t, member.Pod, serverPort)
		if err != nil {
			return err
		}
		id, err := in.info(t, member.Pod, "run_id")
		if err == nil {
			err = c.answers(at(where, who), "INFO server", "run_id:"+id)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", member.Pod, err)
		}
		if members = append(members, where); member.Role != v1alpha1.RolePrimary {
			replicas = append(replicas, where)
		}
	}

	var errs []error
	switch valkey.Spec.Arch {
	case v1alpha1.ArchCluster:
		for _, asked := range members {
			slots, err := c.do(at(asked, who), "CLUSTER", "SLOTS")
			if err != nil {
				return err
			}
			for _, where := range members {
				errs = append(errs, matches("CLUSTER SLOTS at "+asked.String(), strings.Join(slots, " "), " "+regexp.QuoteMeta(where.words())+" "))
			}
		}
	case v1alpha1.ArchFailover:
		for _, pod := range in.watchers(valkey) {
			where, err := in.announced(t, pod, sentinelPort)
			if err != nil {
				return err
			}
			sentinels = append(sentinels, where)
		}
		via := in.throughSentinels(t)
		for i, asked := range sentinels {
			target := at(asked, login{password: via.SentinelPassword})
			errs = append(errs,
				c.isToldOf(target, "REPLICAS", via.SentinelGroup, replicas),
				c.isToldOf(target, "SENTINELS", via.SentinelGroup, slices.Concat(sentinels[:i], sentinels[i+1:])))
		}
	}
	return errors.Join(errs...)
}

// isToldOf passes if a Sentinel lists these endpoints, and none from before a change.
func (c *client) isToldOf(sentinel wire.Target, list, group string, want []endpoint) error {
	words, err := c.do(sentinel, "SENTINEL", list, group)
	if err != nil {
		return fmt.Errorf("SENTINEL %s at %s: %w", list, sentinel.Address, err)
	}
	var got []endpoint
	for i := 0; i+3 < len(words); i++ {
		if words[i] == "ip" && words[i+2] == "port" {
			got = append(got, endpoint{words[i+1], words[i+3]})
		}
	}
	sorted := func(all []endpoint) string {
		return fmt.Sprint(slices.SortedFunc(slices.Values(all), func(a, b endpoint) int { return cmp.Compare(a.words(), b.words()) }))
	}
	return equal("SENTINEL "+list+" at "+sentinel.Address, sorted(got), sorted(want))
}

var checkedMember = regexp.MustCompile(`[MS]: [0-9a-f]{40} `)

// checkWithCLI runs valkey-cli's own check of a cluster in one of its members.
func (in *instance) checkWithCLI(t testing.TB) {
	t.Helper()
	script := "read -r REDISCLI_AUTH && export REDISCLI_AUTH && valkey-cli"
	if in.secure {
		script += " --tls --cacert /opt/valkeeper/run/ca.crt --cert /opt/valkeeper/run/tls.pem --key /opt/valkeeper/run/tls.pem"
	}
	script += " --cluster check 127.0.0.1:" + serverPort + " 2>&1"
	eventually(t, "valkey-cli to find the cluster sound", func() error {
		out, err := kubectlWithInput(in.defaultLogin(t).password+"\n",
			"exec", "--stdin", "--namespace", in.ns.name, in.primary(t, 0), "--container", serverContainer, "--", "sh", "-c", script)
		reached := len(checkedMember.FindAllString(out, -1))
		return errors.Join(err,
			matches("its report", out, "(?s)All nodes agree.*All 16384 slots covered"),
			equal("the number of members that it reached", reached, int(in.get(t).Status.DesiredMembers)))
	})
}
