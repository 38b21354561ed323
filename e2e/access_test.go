package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// TestServiceTypes takes an instance through all six changes of type, and fails over on each type.
func TestServiceTypes(t *testing.T) {
	t.Parallel()
	forArchs(t, sampled(v1alpha1.ArchFailover, v1alpha1.ArchCluster), func(t *testing.T, arch v1alpha1.Arch) {
		in := newInstance(t, archSpec(arch))
		seeded := in.seed(t)
		turnTo := func(t *testing.T, serviceType corev1.ServiceType, spec ...string) {
			in.underLedger(t, keepsAcknowledged, func() { in.expose(t, serviceType, spec...) })
			in.checkReach(t, in.ns.clientFor(t, serviceType))
			seeded.verify(t)
		}

		step(t, "a refused load balancer opens nothing", func(t *testing.T) {
			in.edit(t, accessSpec(loadBalancer), "access: {loadBalancerSourceRanges: [192.0.2.1]}")
			in.awaitStalled(t, v1alpha1.ReasonRefused, "(?i)loadBalancerSourceRanges")
			require(t, equal("the Service's type", must(in.ns.service(in.name))(t).Spec.Type, clusterIP))
			in.change(t, "access: null")
		})
		for _, serviceType := range []corev1.ServiceType{nodePort, loadBalancer} {
			step(t, "to "+string(serviceType), func(t *testing.T) { turnTo(t, serviceType) })
			step(t, "fails over on "+string(serviceType), func(t *testing.T) { failOverFor(t, in, serviceType) })
			if arch == v1alpha1.ArchReplica {
				step(t, "scales on "+string(serviceType), func(t *testing.T) {
					in.expose(t, serviceType, "replicasPerShard: 2")
					in.expose(t, serviceType, "replicasPerShard: 1")
					in.ns.awaitAbsent(t, services, "cache-0-2"+externalSuffix)
				})
			}
		}
		step(t, "a deleted Service comes back", func(t *testing.T) {
			before, name := in.incarnations(t), in.primary(t, 0)+externalSuffix
			in.ns.awaitReplacement(t, services, name, func() { in.ns.delete(t, services, name) })
			in.awaitExposed(t, loadBalancer)
			in.checkReach(t, in.ns.clientFor(t, loadBalancer))
			require(t, in.notRestartedSince(t, before))
		})
		step(t, "back to NodePort", func(t *testing.T) { turnTo(t, nodePort) })
		if arch == v1alpha1.ArchFailover {
			step(t, "follows pods to another node", func(t *testing.T) { moveMembers(t, in) })
		}
		step(t, "back to ClusterIP", func(t *testing.T) { turnTo(t, clusterIP) })
		step(t, "fails over on ClusterIP", func(t *testing.T) { failOverFor(t, in, clusterIP) })

		step(t, "waits for load balancers, and announces their hostnames", func(t *testing.T) {
			in.underLedger(t, keepsAcknowledged, func() {
				in.edit(t, accessSpec(loadBalancer), "access: {loadBalancerClass: e2e.valkeeper.dev/hostnames}")
				in.awaitUnready(t, "(?i)waiting for the load balancer of Service cache")
				in.awaitExposed(t, loadBalancer)
			})
			primary := in.primary(t, 0)
			require(t, equal("the primary's host", must(in.announced(t, primary, serverPort))(t).host, in.ns.hostname(primary)))
			in.checkReach(t, in.ns.client(t))
		})
		step(t, "from LoadBalancer to ClusterIP", func(t *testing.T) { turnTo(t, clusterIP, "access: {loadBalancerClass: null}") })
	})
}

// failOverFor fails over, and shows that users of that type of Service find the new primary.
func failOverFor(t *testing.T, in *instance, serviceType corev1.ServiceType) {
	t.Helper()
	failPrimary(t, in, podForceDeleted)
	in.checkReach(t, in.ns.clientFor(t, serviceType))
	if in.arch(t) == v1alpha1.ArchCluster {
		in.checkWithCLI(t)
	}
}

// moveMembers drives the members of a NodePort instance off the node of a primary.
func moveMembers(t *testing.T, in *instance) {
	t.Helper()
	primary := in.primary(t, 0)
	node, before := must(in.pod(primary))(t).Spec.NodeName, must(in.announced(t, primary, serverPort))(t)
	in.underLedger(t, keepsAcknowledged, func() {
		in.expose(t, nodePort, `podTemplate: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [`+node+`]}]}]}}}}}`)
	})
	after := must(in.announced(t, primary, serverPort))(t)
	require(t, errors.Join(equal("that its host is the same", after.host == before.host, false), equal("its port", after.port, before.port)))
	in.checkReach(t, in.ns.clientFor(t, nodePort))
}

func TestOldClusterCannotUseNodePorts(t *testing.T) {
	t.Parallel()
	in := newNamespace(t).createInstance(t, "cache", "arch: cluster", onePod, versionSpec(oldestVersion), accessSpec(nodePort))
	in.awaitStalled(t, "Unsupported", "(?i)node ?port")
}

func TestServiceSettings(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	// Kubernetes hands out the lowest node ports last, so no other test gets these.
	ports := []int32{30011, 30012, 30013}
	require(t, ns.create(t, services, "squatter", "{type: NodePort, ports: [{port: 80, nodePort: 30012}]}"))
	in := ns.createInstance(t, "cache", accessSpec(nodePort), "access: {nodePorts: [30011, 30012, 30013]}")

	step(t, "a node port that is taken is reported", func(t *testing.T) {
		in.awaitStalled(t, "Refused", "30012")
		ns.delete(t, services, "squatter")
		in.awaitExposed(t, nodePort)
	})
	step(t, "members keep their node ports", func(t *testing.T) {
		for _, replicas := range []int{2, 1} {
			in.expose(t, nodePort, fmt.Sprintf("replicasPerShard: %d", replicas))
			for i, port := range ports[:replicas+1] {
				service := must(ns.service(fmt.Sprintf("cache-0-%d%s", i, externalSuffix)))(t)
				require(t, equal("the node port of "+service.Name, service.Spec.Ports[0].NodePort, port))
			}
		}
		in.checkReach(t, ns.clientFor(t, nodePort))
	})
	step(t, "too few node ports and duplicates are refused", func(t *testing.T) {
		for _, spec := range []string{
			"access: {nodePorts: [30011]}", "access: {nodePorts: [30011, 30011]}", "replicasPerShard: 3", "arch: failover",
		} {
			expectRefusal(t, ns.editSpec(t, valkeys, in.name, spec), "nodePorts")
		}
	})
	step(t, "an update keeps what others gave", func(t *testing.T) { checkServiceUpdates(t, in) })
	step(t, "another clusterIP is left to a person", func(t *testing.T) {
		before, other := must(ns.service(in.name))(t), ns.serviceIP(t, "cache-replicas")
		in.edit(t, fmt.Sprintf("access: {clusterIP: %q}", other))
		for _, ip := range []string{before.Spec.ClusterIP, other} {
			in.awaitStalled(t, "ClusterIPMismatch", regexp.QuoteMeta(ip)+`\b`)
		}
		require(t, equal("the Service", assigned(must(ns.service(in.name))(t)), assigned(before)))
		in.change(t, "access: {clusterIP: null}")
	})
	step(t, "allowFrom makes a NetworkPolicy", func(t *testing.T) { checkNetworkPolicy(t, in) })
}

// assigned describes what Kubernetes gave to a Service.
func assigned(service *corev1.Service) string {
	spec := service.Spec
	return fmt.Sprintln(service.UID, spec.ClusterIPs, spec.IPFamilies, *spec.IPFamilyPolicy, spec.Ports[0].NodePort)
}

func checkServiceUpdates(t *testing.T, in *instance) {
	const theirs, ours, perPod = "e2e.valkeeper.dev/theirs", "e2e.valkeeper.dev/ours", "e2e.valkeeper.dev/pod"
	ns, external, before := in.ns, "cache-0-0"+externalSuffix, map[string]string{}
	for _, name := range []string{in.name, external} {
		require(t, ns.patch(t, services, name, "metadata: {annotations: {"+theirs+": kept}, finalizers: ["+theirs+"]}"))
		t.Cleanup(func() { require(t, ns.patch(t, services, name, "metadata: {finalizers: null}")) })
		before[name] = assigned(must(ns.service(name))(t))
	}
	for _, edit := range []struct{ access, value, pod string }{
		{fmt.Sprintf(`{annotations: {%s: one, %s: "{pod}"}, labels: {%[1]s: one}}`, ours, perPod), "one", "cache-0-0"},
		{fmt.Sprintf(`{annotations: {%s: two}, labels: {%[1]s: two}, clusterIP: %q}`, ours, ns.serviceIP(t, in.name)), "two", "cache-0-0"},
		{"{annotations: null, labels: null, clusterIP: null}", "", ""},
	} {
		in.change(t, "access: "+edit.access)
		for name, want := range before {
			eventually(t, "Service "+name+" to follow "+edit.access, func() error {
				service := must(ns.service(name))(t)
				require(t, errors.Join(
					equal("what was assigned to "+name, assigned(service), want),
					equal("the annotation of others", service.Annotations[theirs], "kept"),
					equal("that the finalizer of others is there", slices.Contains(service.Finalizers, theirs), true)))
				return errors.Join(
					ns.hasAnnotation(services, name, ours, edit.value != ""),
					equal("the annotation", service.Annotations[ours], edit.value),
					equal("the label", service.Labels[ours], edit.value),
					equal("the annotation with the pod's name", must(ns.service(external))(t).Annotations[perPod], edit.pod))
			})
		}
	}
}

// checkNetworkPolicy evaluates the policy itself, as the native cluster does not enforce it.
func checkNetworkPolicy(t *testing.T, in *instance) {
	const server, bus = 6379, 16379
	ns := in.ns
	require(t, absent(ns.get(networkPolicies, in.name)))
	in.change(t, "access: {allowFrom: [{podSelector: {matchLabels: {app: shop}}}]}")
	var policy *networkingv1.NetworkPolicy
	eventually(t, "the NetworkPolicy", func() (err error) {
		policy, err = kube.NetworkingV1().NetworkPolicies(ns.name).Get(ctx, in.name, metav1.GetOptions{})
		return err
	})

	member, operator := *must(in.pod(in.primary(t, 0)))(t), operatorPods(t)[0]
	app := func(namespace, name string) corev1.Pod {
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": name}}}
	}
	require(t, errors.Join(
		equal("that it selects a member", selects(t, &policy.Spec.PodSelector, member.Labels), true),
		equal("that it selects other pods", selects(t, &policy.Spec.PodSelector, app(ns.name, "shop").Labels), false),
		equal("its types", fmt.Sprint(policy.Spec.PolicyTypes), "[Ingress]")))
	for _, test := range []struct {
		from corev1.Pod
		port int32
		want bool
	}{
		{member, server, true},
		{app(ns.name, "shop"), server, true},
		{app(ns.name, "shop"), bus, false},
		{app(ns.name, "stranger"), server, false},
		{app(ns.name, "stranger"), bus, false},
		{app(metav1.NamespaceDefault, "shop"), server, false},
	} {
		if got := admits(t, policy, test.from, member, test.port); got != test.want {
			t.Errorf("that %s/%s may reach port %d is %t", test.from.Namespace, test.from.Name, test.port, got)
		}
	}
	for _, container := range member.Spec.Containers {
		for _, port := range container.Ports {
			if port.Name == "agent" && !admits(t, policy, operator, member, port.ContainerPort) {
				t.Error("the operator may not reach the agent")
			}
		}
	}

	in.change(t, "access: {allowFrom: null}")
	ns.awaitAbsent(t, networkPolicies, in.name)
}

func selects(t testing.TB, selector *metav1.LabelSelector, set labels.Set) bool {
	t.Helper()
	return selector == nil || must(metav1.LabelSelectorAsSelector(selector))(t).Matches(set)
}

func admits(t testing.TB, policy *networkingv1.NetworkPolicy, from, to corev1.Pod, port int32) bool {
	t.Helper()
	home := must(kube.CoreV1().Namespaces().Get(ctx, from.Namespace, metav1.GetOptions{}))(t)
	isPeer := func(peer networkingv1.NetworkPolicyPeer) bool {
		return peer.IPBlock == nil && (peer.NamespaceSelector != nil || from.Namespace == policy.Namespace) &&
			selects(t, peer.NamespaceSelector, home.Labels) && selects(t, peer.PodSelector, from.Labels)
	}
	isPort := func(open networkingv1.NetworkPolicyPort) bool {
		return open.Port == nil || open.Port.IntVal == port || slices.ContainsFunc(to.Spec.Containers[0].Ports,
			func(named corev1.ContainerPort) bool {
				return named.ContainerPort == port && named.Name == open.Port.String()
			})
	}
	return slices.ContainsFunc(policy.Spec.Ingress, func(rule networkingv1.NetworkPolicyIngressRule) bool {
		return (len(rule.From) == 0 || slices.ContainsFunc(rule.From, isPeer)) && (len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, isPort))
	})
}
