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

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// TestServiceTypes takes an instance through all six changes of type, and fails over on each type.
func TestServiceTypes(t *testing.T) {
	t.Parallel()
	fw.ForEachArch(t, func(t *testing.T, arch v1alpha1.Arch) {
		in := fw.NewInstance(t, fw.ArchSpec(arch))
		seeded := in.Seed(t)
		turnTo := func(t *testing.T, serviceType corev1.ServiceType, spec ...string) {
			in.UnderLedger(t, fw.KeepsAcknowledged, func() { in.Expose(t, serviceType, spec...) })
			in.CheckReach(t, in.NS.ClientFor(t, serviceType))
			seeded.Verify(t)
		}

		fw.Step(t, "a refused load balancer opens nothing", func(t *testing.T) {
			in.Edit(t, fw.AccessSpec(fw.LoadBalancer), "access: {loadBalancerSourceRanges: [192.0.2.1]}")
			in.AwaitStalled(t, v1alpha1.ReasonRefused, "(?i)loadBalancerSourceRanges")
			fw.Require(t, fw.Equal("the Service's type", fw.Must(in.NS.Service(in.Name))(t).Spec.Type, fw.ClusterIP))
			in.Change(t, "access: null")
		})
		for _, serviceType := range []corev1.ServiceType{fw.NodePort, fw.LoadBalancer} {
			fw.Step(t, "to "+string(serviceType), func(t *testing.T) { turnTo(t, serviceType) })
			fw.Step(t, "fails over on "+string(serviceType), func(t *testing.T) { failOverFor(t, in, serviceType) })
			if arch == v1alpha1.ArchReplica {
				fw.Step(t, "scales on "+string(serviceType), func(t *testing.T) {
					in.Expose(t, serviceType, "replicasPerShard: 2")
					in.Expose(t, serviceType, "replicasPerShard: 1")
					in.NS.AwaitAbsent(t, fw.Services, "cache-0-2"+fw.ExternalSuffix)
				})
			}
		}
		fw.Step(t, "a deleted Service comes back", func(t *testing.T) {
			before, name := in.Incarnations(t), in.Primary(t, 0)+fw.ExternalSuffix
			in.NS.AwaitReplacement(t, fw.Services, name, func() { in.NS.Delete(t, fw.Services, name) })
			in.AwaitExposed(t, fw.LoadBalancer)
			in.CheckReach(t, in.NS.ClientFor(t, fw.LoadBalancer))
			fw.Require(t, in.NotRestartedSince(t, before))
		})
		fw.Step(t, "back to NodePort", func(t *testing.T) { turnTo(t, fw.NodePort) })
		if arch == v1alpha1.ArchFailover {
			fw.Step(t, "follows pods to another node", func(t *testing.T) { moveMembers(t, in) })
		}
		fw.Step(t, "back to ClusterIP", func(t *testing.T) { turnTo(t, fw.ClusterIP) })
		fw.Step(t, "fails over on ClusterIP", func(t *testing.T) { failOverFor(t, in, fw.ClusterIP) })

		fw.Step(t, "waits for load balancers, and announces their hostnames", func(t *testing.T) {
			in.UnderLedger(t, fw.KeepsAcknowledged, func() {
				in.Edit(t, fw.AccessSpec(fw.LoadBalancer), "access: {loadBalancerClass: e2e.valkeeper.dev/hostnames}")
				in.AwaitUnready(t, "(?i)waiting for the load balancer of Service cache")
				in.AwaitExposed(t, fw.LoadBalancer)
			})
			primary := in.Primary(t, 0)
			fw.Require(t, fw.Equal("the primary's host", fw.Must(in.Announced(t, primary, fw.ServerPort))(t).Host, in.NS.Hostname(primary)))
			in.CheckReach(t, in.NS.Client(t))
		})
		fw.Step(t, "from LoadBalancer to ClusterIP", func(t *testing.T) { turnTo(t, fw.ClusterIP, "access: {loadBalancerClass: null}") })
	})
}

// failOverFor fails over, and shows that users of that type of Service find the new primary.
func failOverFor(t *testing.T, in *fw.Instance, serviceType corev1.ServiceType) {
	t.Helper()
	fw.FailPrimary(t, in, fw.PodForceDeleted)
	in.CheckReach(t, in.NS.ClientFor(t, serviceType))
	if in.Arch(t) == v1alpha1.ArchCluster {
		in.CheckWithCLI(t)
	}
}

// moveMembers drives the members of a NodePort instance off the node of a primary.
func moveMembers(t *testing.T, in *fw.Instance) {
	t.Helper()
	primary := in.Primary(t, 0)
	node, before := fw.Must(in.Pod(primary))(t).Spec.NodeName, fw.Must(in.Announced(t, primary, fw.ServerPort))(t)
	in.UnderLedger(t, fw.KeepsAcknowledged, func() {
		in.Expose(t, fw.NodePort, `podTemplate: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [`+node+`]}]}]}}}}}`)
	})
	after := fw.Must(in.Announced(t, primary, fw.ServerPort))(t)
	fw.Require(t, errors.Join(fw.Equal("that its host is the same", after.Host == before.Host, false), fw.Equal("its port", after.Port, before.Port)))
	in.CheckReach(t, in.NS.ClientFor(t, fw.NodePort))
}

func TestOldClusterCannotUseNodePorts(t *testing.T) {
	t.Parallel()
	in := fw.NewNamespace(t).CreateInstance(t, "cache", "arch: cluster", fw.OnePod, fw.VersionSpec(fw.OldestVersion), fw.AccessSpec(fw.NodePort))
	in.AwaitStalled(t, "Unsupported", "(?i)node ?port")
}

func TestServiceSettings(t *testing.T) {
	t.Parallel()
	ns := fw.NewNamespace(t)
	// Kubernetes hands out the lowest node ports last, so no other test gets these.
	ports := []int32{30011, 30012, 30013}
	fw.Require(t, ns.Create(t, fw.Services, "squatter", "{type: NodePort, ports: [{port: 80, nodePort: 30012}]}"))
	in := ns.CreateInstance(t, "cache", fw.AccessSpec(fw.NodePort), "access: {nodePorts: [30011, 30012, 30013]}")

	fw.Step(t, "a node port that is taken is reported", func(t *testing.T) {
		in.AwaitStalled(t, "Refused", "30012")
		ns.Delete(t, fw.Services, "squatter")
		in.AwaitExposed(t, fw.NodePort)
	})
	fw.Step(t, "members keep their node ports", func(t *testing.T) {
		for _, replicas := range []int{2, 1} {
			in.Expose(t, fw.NodePort, fmt.Sprintf("replicasPerShard: %d", replicas))
			for i, port := range ports[:replicas+1] {
				service := fw.Must(ns.Service(fmt.Sprintf("cache-0-%d%s", i, fw.ExternalSuffix)))(t)
				fw.Require(t, fw.Equal("the node port of "+service.Name, service.Spec.Ports[0].NodePort, port))
			}
		}
		in.CheckReach(t, ns.ClientFor(t, fw.NodePort))
	})
	fw.Step(t, "too few node ports and duplicates are refused", func(t *testing.T) {
		for _, spec := range []string{
			"access: {nodePorts: [30011]}", "access: {nodePorts: [30011, 30011]}", "replicasPerShard: 3", "arch: failover",
		} {
			fw.ExpectRefusal(t, ns.EditSpec(t, fw.Valkeys, in.Name, spec), "nodePorts")
		}
	})
	fw.Step(t, "an update keeps what others gave", func(t *testing.T) { checkServiceUpdates(t, in) })
	fw.Step(t, "another clusterIP is left to a person", func(t *testing.T) {
		before, other := fw.Must(ns.Service(in.Name))(t), ns.ServiceIP(t, "cache-replicas")
		in.Edit(t, fmt.Sprintf("access: {clusterIP: %q}", other))
		for _, ip := range []string{before.Spec.ClusterIP, other} {
			in.AwaitStalled(t, "ClusterIPMismatch", regexp.QuoteMeta(ip)+`\b`)
		}
		fw.Require(t, fw.Equal("the Service", assigned(fw.Must(ns.Service(in.Name))(t)), assigned(before)))
		in.Change(t, "access: {clusterIP: null}")
	})
	fw.Step(t, "allowFrom makes a NetworkPolicy", func(t *testing.T) { checkNetworkPolicy(t, in) })
}

// assigned describes what Kubernetes gave to a Service.
func assigned(service *corev1.Service) string {
	spec := service.Spec
	return fmt.Sprintln(service.UID, spec.ClusterIPs, spec.IPFamilies, *spec.IPFamilyPolicy, spec.Ports[0].NodePort)
}

func checkServiceUpdates(t *testing.T, in *fw.Instance) {
	const theirs, ours, perPod = "e2e.valkeeper.dev/theirs", "e2e.valkeeper.dev/ours", "e2e.valkeeper.dev/pod"
	ns, external, before := in.NS, "cache-0-0"+fw.ExternalSuffix, map[string]string{}
	for _, name := range []string{in.Name, external} {
		fw.Require(t, ns.Patch(t, fw.Services, name, "metadata: {annotations: {"+theirs+": kept}, finalizers: ["+theirs+"]}"))
		t.Cleanup(func() { fw.Require(t, ns.Patch(t, fw.Services, name, "metadata: {finalizers: null}")) })
		before[name] = assigned(fw.Must(ns.Service(name))(t))
	}
	for _, edit := range []struct{ access, value, pod string }{
		{fmt.Sprintf(`{annotations: {%s: one, %s: "{pod}"}, labels: {%[1]s: one}}`, ours, perPod), "one", "cache-0-0"},
		{fmt.Sprintf(`{annotations: {%s: two}, labels: {%[1]s: two}, clusterIP: %q}`, ours, ns.ServiceIP(t, in.Name)), "two", "cache-0-0"},
		{"{annotations: null, labels: null, clusterIP: null}", "", ""},
	} {
		in.Change(t, "access: "+edit.access)
		for name, want := range before {
			fw.Eventually(t, "Service "+name+" to follow "+edit.access, func() error {
				service := fw.Must(ns.Service(name))(t)
				fw.Require(t, errors.Join(
					fw.Equal("what was assigned to "+name, assigned(service), want),
					fw.Equal("the annotation of others", service.Annotations[theirs], "kept"),
					fw.Equal("that the finalizer of others is there", slices.Contains(service.Finalizers, theirs), true)))
				return errors.Join(
					ns.HasAnnotation(fw.Services, name, ours, edit.value != ""),
					fw.Equal("the annotation", service.Annotations[ours], edit.value),
					fw.Equal("the label", service.Labels[ours], edit.value),
					fw.Equal("the annotation with the pod's name", fw.Must(ns.Service(external))(t).Annotations[perPod], edit.pod))
			})
		}
	}
}

// checkNetworkPolicy evaluates the policy itself, as the native cluster does not enforce it.
func checkNetworkPolicy(t *testing.T, in *fw.Instance) {
	const server, bus = 6379, 16379
	ns := in.NS
	fw.Require(t, fw.Absent(ns.Get(fw.NetworkPolicies, in.Name)))
	in.Change(t, "access: {allowFrom: [{podSelector: {matchLabels: {app: shop}}}]}")
	var policy *networkingv1.NetworkPolicy
	fw.Eventually(t, "the NetworkPolicy", func() (err error) {
		policy, err = fw.Kube.NetworkingV1().NetworkPolicies(ns.Name).Get(ctx, in.Name, metav1.GetOptions{})
		return err
	})

	member, operator := *fw.Must(in.Pod(in.Primary(t, 0)))(t), fw.OperatorPods(t)[0]
	app := func(namespace, name string) corev1.Pod {
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": name}}}
	}
	fw.Require(t, errors.Join(
		fw.Equal("that it selects a member", selects(t, &policy.Spec.PodSelector, member.Labels), true),
		fw.Equal("that it selects other pods", selects(t, &policy.Spec.PodSelector, app(ns.Name, "shop").Labels), false),
		fw.Equal("its types", fmt.Sprint(policy.Spec.PolicyTypes), "[Ingress]")))
	for _, test := range []struct {
		from corev1.Pod
		port int32
		want bool
	}{
		{member, server, true},
		{app(ns.Name, "shop"), server, true},
		{app(ns.Name, "shop"), bus, false},
		{app(ns.Name, "stranger"), server, false},
		{app(ns.Name, "stranger"), bus, false},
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

	in.Change(t, "access: {allowFrom: null}")
	ns.AwaitAbsent(t, fw.NetworkPolicies, in.Name)
}

func selects(t testing.TB, selector *metav1.LabelSelector, set labels.Set) bool {
	t.Helper()
	return selector == nil || fw.Must(metav1.LabelSelectorAsSelector(selector))(t).Matches(set)
}

func admits(t testing.TB, policy *networkingv1.NetworkPolicy, from, to corev1.Pod, port int32) bool {
	t.Helper()
	home := fw.Must(fw.Kube.CoreV1().Namespaces().Get(ctx, from.Namespace, metav1.GetOptions{}))(t)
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
