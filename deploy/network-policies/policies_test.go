// Package networkpolicies tests the example policies against the labels and ports that the operator renders.
// No packet is sent.
package networkpolicies

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/backup/task"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
)

const (
	home      = "shop"
	allowShop = "access: {allowFrom: [{podSelector: {matchLabels: {app: shop}}}]}"
)

var (
	client     = endpoint{"the client", home, labels.Set{"app": "shop"}}
	stranger   = endpoint{"a stranger", home, labels.Set{"app": "other"}}
	namesake   = endpoint{"a client of another namespace", "default", client.labels}
	prometheus = endpoint{"Prometheus", "monitoring", labels.Set{"app": "prometheus"}}
	dns        = endpoint{"DNS", "kube-system", labels.Set{"k8s-app": "kube-dns"}}
	outside    = endpoint{name: "an address outside"}

	dnsPorts = []port{tcp(53), {corev1.ProtocolUDP, 53}}
)

// server is a member or a Sentinel.
type server struct {
	endpoint
	// clientPorts are those of its external Service, and allPorts those of its own and its headless Service.
	clientPorts, allPorts []port
	metricsPorts          []port
}

// deployment is a network with both example files, and the pods in it.
type deployment struct {
	*network
	operator endpoint
	// operatorMetrics is the port of the operator's metrics.
	operatorMetrics port
}

func deploy(t *testing.T) deployment {
	operator := decode[appsv1.Deployment](t, documents(t, "../40-operator.yaml")[0])
	ports := operator.Spec.Template.Spec.Containers[0].Ports
	metrics := ports[slices.IndexFunc(ports, func(p corev1.ContainerPort) bool { return p.Name == "metrics" })]
	d := deployment{&network{t: t}, endpoint{"the operator", operator.Namespace, operator.Spec.Template.Labels}, tcp(metrics.ContainerPort)}
	d.apply(home, "instances.yaml")
	d.apply(operator.Namespace, "operator.yaml")
	return d
}

func valkey(t *testing.T, name, fields string) render.Instance {
	text := "{" + fields + ", metrics: {enabled: true}, " + allowShop + "}"
	return render.Instance{Namespace: home, Name: name, Spec: spec.Spec{ValkeySpec: decode[api.ValkeySpec](t, text)}}
}

// add puts in the policy that allowFrom makes, and returns one server of each of the instance's StatefulSets.
func (d deployment) add(in render.Instance, related ...string) []server {
	d.policies = append(d.policies, *in.NetworkPolicy(d.operator.namespace, related))
	var servers []server
	for shard := 0; shard < in.Spec.ShardCount() && !in.Spec.SentinelsOnly; shard++ {
		servers = append(servers, d.server(in, render.Set{Shard: shard, Shape: in.Spec.ServerShape()}))
	}
	if in.Spec.SentinelCount() > 0 {
		servers = append(servers, d.server(in, render.Set{Sentinel: true, Shape: in.Spec.SentinelShape()}))
	}
	if len(servers) == 0 {
		d.t.Fatalf("%s has no pods", in.Name)
	}
	return servers
}

func (d deployment) server(in render.Instance, set render.Set) server {
	statefulSet, errs := in.StatefulSet(set)
	if errs != nil {
		d.t.Fatal(errs)
	}
	name, pod := statefulSet.Name+"-0", statefulSet.Spec.Template
	s := server{
		endpoint:    endpoint{name, home, pod.Labels},
		clientPorts: targetPorts(in.ExternalService(set, name, 0)),
		allPorts:    targetPorts(in.MemberService(set, name), in.HeadlessService(set)),
	}
	for _, container := range pod.Spec.Containers {
		if container.Name == names.ExporterContainer {
			s.metricsPorts = append(s.metricsPorts, tcp(container.Ports[0].ContainerPort))
		}
	}
	return s
}

func targetPorts(services ...*corev1.Service) (ports []port) {
	for _, service := range services {
		for _, p := range service.Spec.Ports {
			if target := (port{p.Protocol, p.TargetPort.IntVal}); !slices.Contains(ports, target) {
				ports = append(ports, target)
			}
		}
	}
	return ports
}

// checkServers checks the traffic of pods that work together.
func (d deployment) checkServers(servers []server) {
	for _, to := range servers {
		for _, from := range servers {
			d.expect(true, from.endpoint, to.endpoint, to.allPorts...)
		}
		d.expect(true, d.operator, to.endpoint, tcp(protocol.AgentPort))
		d.expect(true, prometheus, to.endpoint, to.metricsPorts...)
		d.expect(true, to.endpoint, dns, dnsPorts...)
		for _, p := range to.allPorts {
			d.expect(slices.Contains(to.clientPorts, p), client, to.endpoint, p)
		}
		for _, from := range []endpoint{stranger, namesake, prometheus, outside} {
			d.expect(false, from, to.endpoint, to.allPorts...)
		}
		d.expect(false, to.endpoint, outside, tcp(443), tcp(protocol.ServerPort))
	}
}

func (d deployment) checkJobs(in render.Instance, member server) {
	for _, verb := range []task.Verb{task.Save, task.Inspect, task.Restore, task.Delete} {
		job, errs := in.Job(render.Transfer{Name: "job", Verb: verb})
		if errs != nil {
			d.t.Fatal(errs)
		}
		from := endpoint{"the Job to " + string(verb), home, job.Spec.Template.Labels}
		d.expect(true, from, dns, dnsPorts...)
		d.expect(true, from, outside, tcp(443))
		if verb.NeedsMembers() {
			d.expect(true, from, member.endpoint, tcp(protocol.ServerPort), tcp(protocol.AgentPort))
		}
	}
}

func (d deployment) checkFollower(in render.Instance, member server) {
	deployment, errs := in.Follower()
	if errs != nil {
		d.t.Fatal(errs)
	}
	from := endpoint{"the follower", home, deployment.Spec.Template.Labels}
	d.expect(true, from, dns, dnsPorts...)
	d.expect(true, from, member.endpoint, tcp(protocol.ServerPort), tcp(protocol.AgentPort))
	d.expect(true, d.operator, from, tcp(protocol.AgentPort))
}

func TestEachArchitectureHasItsTrafficAndNoMore(t *testing.T) {
	for name, fields := range map[string]string{
		"replica":             "arch: replica",
		"failover":            "arch: failover",
		"cluster with search": "arch: cluster, modules: [{path: /usr/lib/valkey/libsearch.so}]",
	} {
		t.Run(name, func(t *testing.T) {
			d, in := deploy(t), valkey(t, "cache", fields)
			servers := d.add(in)
			if in.Spec.IsCluster() != slices.Contains(servers[0].allPorts, tcp(protocol.SearchPort)) || servers[0].metricsPorts == nil {
				t.Fatalf("the search module's port or the exporter's would go unchecked: %+v", servers[0])
			}
			d.checkServers(servers)
			d.checkJobs(in, servers[0])
			d.checkFollower(in, servers[0])
		})
	}
}

func TestSharedSentinelsDoNotJoinTheirInstances(t *testing.T) {
	d := deploy(t)
	watch := render.Instance{Namespace: home, Name: names.Shared("watch"), Spec: spec.OfSentinel(decode[api.ValkeySentinelSpec](t, allowShop))}
	sentinels := d.add(watch, "carts", "orders")
	carts := d.add(valkey(t, "carts", "arch: failover, sentinel: {sharedName: watch}"), watch.Name)
	orders := d.add(valkey(t, "orders", "arch: failover, sentinel: {sharedName: watch}"), watch.Name)

	d.checkServers(slices.Concat(sentinels, carts))
	d.checkServers(slices.Concat(sentinels, orders))
	d.expect(false, carts[0].endpoint, orders[0].endpoint, orders[0].allPorts...)
}

func TestOperatorAndClientsReachWhatElseTheyNeed(t *testing.T) {
	d := deploy(t)
	d.expect(true, d.operator, outside, tcp(443), tcp(6443))
	d.expect(true, prometheus, d.operator, d.operatorMetrics)
	d.expect(true, d.operator, dns, dnsPorts...)
	d.expect(true, client, dns, dnsPorts...)
	d.expect(false, stranger, dns, dnsPorts...)
}
