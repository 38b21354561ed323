package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

func TestForm(t *testing.T) {
	t.Parallel()
	tests := []struct {
		name    string
		spec    []string
		members int32
		// quiet adds the check for silence at rest, which takes long.
		quiet bool
	}{
		{"one pod", []string{onePod}, 1, false},
		{"replica", nil, 2, false},
		{"replica with storage", []string{withStorage}, 2, true},
		{"failover", []string{"arch: failover"}, 2, false},
		{"failover with storage", []string{"arch: failover", withStorage}, 2, true},
		{"cluster", []string{"arch: cluster"}, 6, false},
		{"cluster with storage", []string{"arch: cluster", withStorage}, 6, true},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			ns := newNamespace(t)
			// The client is there first, so that the servers are checked the moment that Ready appears.
			ns.client(t)
			in := ns.createInstance(t, "cache", test.spec...)
			status := in.awaitReady(t)

			step(t, "Ready is true", func(t *testing.T) {
				require(t, in.serversMatch(t, in.get(t)))
				require(t, errors.Join(
					equal("the phase", status.Phase, v1alpha1.PhaseReady),
					equal("the ready members", status.ReadyMembers, test.members),
					equal("the desired members", status.DesiredMembers, test.members),
					matches("the version", status.Version, "^"+defaultRelease),
					equal("Available", condition(status.Conditions, v1alpha1.ConditionAvailable).Status, metav1.ConditionTrue),
					ns.hasFinalizer(valkeys, in.name, true)))
			})
			step(t, "the connection Secret works", func(t *testing.T) { checkConnection(t, in) })
			step(t, "it is closed by default", func(t *testing.T) { checkClosed(t, in) })
			step(t, "its Services are ClusterIP", func(t *testing.T) { checkServices(t, in) })
			if test.quiet {
				step(t, "it is quiet at rest", func(t *testing.T) {
					ns.setPassword(t, "app", "app-password")
					in.createUser(t, "app", "passwordSecrets: [app]").awaitReady(t)
					ns.awaitFinalizer(t, secrets, "app", true)
					ns.expectQuiet(t)
				})
			}
			step(t, "deletion finishes", func(t *testing.T) { deleteInstance(t, in) })
		})
	}
}

// checkConnection uses nothing but the Secret that the status names, as an application would.
func checkConnection(t *testing.T, in *instance) {
	valkey := in.get(t)
	if valkey.Status.Binding == nil {
		t.Fatal("the status has no binding")
	}
	require(t, equal("the binding", valkey.Status.Binding.Name, in.name+"-connection"))
	data, client := in.ns.secret(t, valkey.Status.Binding.Name), in.ns.client(t)
	address := func(host, port string) string { return net.JoinHostPort(string(data[host]), string(data[port])) }

	target := in.service(t, in.defaultLogin(t))
	target.Address = address("host", "port")
	require(t, client.answers(target, "SET greeting hello", okay))
	require(t, client.answers(target, "GET greeting", "^hello$"))

	uri := must(url.Parse(string(data["uri"])))(t)
	password, _ := uri.User.Password()
	require(t, errors.Join(
		matches("the type", string(data["type"]), "."),
		equal("the host of the URI", uri.Host, target.Address),
		equal("the password of the URI", password, string(data["password"]))))

	switch valkey.Spec.Arch {
	case v1alpha1.ArchFailover:
		target = in.throughSentinels(t)
		target.Address = address("sentinelHost", "sentinelPort")
		require(t, client.answers(target, "GET greeting", "^hello$"))
	case v1alpha1.ArchCluster:
		announced := must(in.ask(t, in.defaultLogin(t), in.primary(t, 0), "CLUSTER", "SLOTS"))(t)
		for _, pod := range in.pods(t) {
			if pod.Labels[v1alpha1.LabelRole] == string(v1alpha1.RolePrimary) && !slices.Contains(announced, pod.Status.PodIP) {
				t.Errorf("CLUSTER SLOTS lacks %s, the IP of %s: %v", pod.Status.PodIP, pod.Name, announced)
			}
		}
	}
}

func checkClosed(t *testing.T, in *instance) {
	who := in.defaultLogin(t)
	require(t, errors.Join(
		in.allAnswer(t, login{}, "PING", "^NOAUTH"),
		in.allAnswer(t, login{who.username, "not-the-password"}, "PING", wrongPassword),
		in.allAnswer(t, who, "CONFIG GET hz", noPermission)))
	if valkey := in.get(t); valkey.Spec.Arch == v1alpha1.ArchFailover {
		via := in.throughSentinels(t)
		sentinel := must(in.direct(login{}, sentinelPods(valkey)[0], sentinelPort))(t)
		require(t, errors.Join(
			in.ns.client(t).answers(sentinel, "PING", "^NOAUTH"),
			in.ns.client(t).answers(sentinel.As("", via.SentinelPassword), "SENTINEL FAILOVER "+via.SentinelGroup, noPermission)))
	}

	for _, pod := range in.pods(t) {
		if mount := pod.Spec.AutomountServiceAccountToken; mount == nil || *mount {
			t.Errorf("%s has an API token", pod.Name)
		}
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if security := container.SecurityContext; security == nil || security.ReadOnlyRootFilesystem == nil || !*security.ReadOnlyRootFilesystem {
				t.Errorf("container %s of %s can write to its root", container.Name, pod.Name)
			}
		}
	}
	in.ns.expectUndisclosed(t, who.password)
}

// expectUndisclosed looks for the passwords in every log, and in every object that is not a Secret.
func (ns *namespace) expectUndisclosed(t *testing.T, passwords ...string) {
	t.Helper()
	places := map[string]string{"the operator's log": strings.Join(ns.operatorLog(), "\n")}
	for _, log := range podLogs(ns.name, corev1.PodLogOptions{}) {
		places["the log of "+log.source] = log.text
	}
	for _, k := range []kind{valkeys, valkeyUsers, statefulSets, pods, configMaps, events} {
		for _, object := range ns.list(t, k) {
			places[k.name+" "+object.GetName()] = string(must(object.MarshalJSON())(t))
		}
	}
	for place, text := range places {
		for _, password := range passwords {
			if strings.Contains(text, password) {
				t.Errorf("%s holds a password", place)
			}
		}
	}
}

func checkServices(t *testing.T, in *instance) {
	names := []string{in.name, in.name + "-replicas"}
	if in.arch(t) == v1alpha1.ArchFailover {
		names = append(names, in.name+"-sentinel")
	}
	for _, pod := range in.pods(t) {
		names = append(names, pod.Name)
	}
	for _, name := range names {
		spec := must(kube.CoreV1().Services(in.ns.name).Get(ctx, name, metav1.GetOptions{}))(t).Spec
		if spec.Type != corev1.ServiceTypeClusterIP || net.ParseIP(spec.ClusterIP) == nil {
			t.Errorf("Service %s has the type %s and the IP %q", name, spec.Type, spec.ClusterIP)
		}
	}

	who := in.defaultLogin(t)
	through := func(service string) wire.Target {
		address := net.JoinHostPort(in.ns.serviceIP(t, service), serverPort)
		return wire.Target{Mode: wire.Plain, Address: address, Retry: true}.As(who.username, who.password)
	}
	primary, replicas := in.shard(t, 0)
	require(t, in.ns.client(t).answers(through(primary), "ROLE", asPrimary))
	if len(replicas) > 0 {
		require(t, in.ns.client(t).answers(through(in.name+"-replicas"), "ROLE", asReplica))
	}
}

// deleteInstance waits until the instance is gone with all that it made, volumes aside.
func deleteInstance(t *testing.T, in *instance) {
	t.Helper()
	in.ns.delete(t, valkeys, in.name)
	in.ns.awaitAbsent(t, valkeys, in.name)
	for _, k := range []kind{statefulSets, services, budgets, configMaps, pods} {
		eventually(t, "each "+k.name+" to go", func() error {
			for _, object := range in.ns.list(t, k) {
				if object.GetLabels()[v1alpha1.LabelInstance] == in.name {
					return fmt.Errorf("%s is left", object.GetName())
				}
			}
			return nil
		})
	}
}

func TestSpecWorksAsTyped(t *testing.T) {
	t.Parallel()
	const uid = "1000590000"
	in := newInstance(t, withStorage, `
config:
  appendonly: yes
  maxmemory: 1Gi
  hz: 20
  MaxMemory-Policy: allkeys-lru
podTemplate:
  metadata: {labels: {team: shop}}
  spec: {securityContext: {runAsUser: `+uid+`, runAsGroup: 0, fsGroup: `+uid+`}}`)
	admin, primary := in.admin(t), in.primary(t, 0)

	require(t, errors.Join(
		in.hasOption(t, admin, "appendonly", "yes"),
		in.hasOption(t, admin, "maxmemory", "1073741824"),
		in.hasOption(t, admin, "hz", "20"),
		in.hasOption(t, admin, "maxmemory-policy", "allkeys-lru"),
		equal("the label of the pod", must(in.pod(primary))(t).Labels["team"], "shop")))

	firstProcess := must(in.shell(primary, `while read -r line; do echo "$line"; done < /proc/1/status`))(t)
	require(t, matches("PID 1", firstProcess, `(?s)Name:\s+\S*(valkeeper|agent).*Uid:\s+`+uid))

	node := must(kube.CoreV1().Nodes().Get(ctx, must(in.pod(primary))(t).Spec.NodeName, metav1.GetOptions{}))(t)
	eventually(t, "the server to know its zone", func() error {
		return in.answers(t, admin, primary, "CONFIG GET availability-zone", " "+node.Labels[corev1.LabelTopologyZone]+"$")
	})
}
