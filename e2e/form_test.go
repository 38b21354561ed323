package e2e

import (
	"errors"
	"net"
	"net/url"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fw "valkeeper.dev/valkeeper/e2e/framework"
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
		{"one pod", []string{fw.OnePod}, 1, false},
		{"replica", nil, 2, false},
		{"replica with storage", []string{fw.WithStorage}, 2, true},
		{"failover", []string{"arch: failover"}, 2, false},
		{"failover with storage", []string{"arch: failover", fw.WithStorage}, 2, true},
		{"cluster", []string{"arch: cluster"}, 6, false},
		{"cluster with storage", []string{"arch: cluster", fw.WithStorage}, 6, true},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			ns := fw.NewNamespace(t)
			// The client is there first, so that the servers are checked the moment that Ready appears.
			ns.Client(t)
			in := ns.CreateInstance(t, "cache", test.spec...)
			status := in.AwaitReady(t)

			fw.Step(t, "Ready is true", func(t *testing.T) {
				fw.Require(t, in.ServersMatch(t, in.Get(t)))
				fw.Require(t, errors.Join(
					fw.Equal("the phase", status.Phase, v1alpha1.PhaseReady),
					fw.Equal("the ready members", status.ReadyMembers, test.members),
					fw.Equal("the desired members", status.DesiredMembers, test.members),
					fw.Matches("the version", status.Version, "^"+fw.DefaultRelease),
					fw.Equal("Available", fw.Condition(status.Conditions, v1alpha1.ConditionAvailable).Status, metav1.ConditionTrue),
					ns.HasFinalizer(fw.Valkeys, in.Name, true)))
			})
			fw.Step(t, "the connection Secret works", func(t *testing.T) { checkConnection(t, in) })
			fw.Step(t, "it is closed by default", func(t *testing.T) { checkClosed(t, in) })
			fw.Step(t, "its Services are ClusterIP", func(t *testing.T) { checkServices(t, in) })
			if test.quiet {
				fw.Step(t, "it is quiet at rest", func(t *testing.T) {
					ns.SetPassword(t, "app", "app-password")
					in.CreateUser(t, "app", "passwordSecrets: [app]").AwaitReady(t)
					ns.AwaitFinalizer(t, fw.Secrets, "app", true)
					ns.ExpectQuiet(t)
				})
			}
			fw.Step(t, "deletion finishes", func(t *testing.T) { fw.DeleteInstance(t, in) })
		})
	}
}

// checkConnection uses nothing but the Secret that the status names, as an application would.
func checkConnection(t *testing.T, in *fw.Instance) {
	valkey := in.Get(t)
	if valkey.Status.Binding == nil {
		t.Fatal("the status has no binding")
	}
	fw.Require(t, fw.Equal("the binding", valkey.Status.Binding.Name, in.Name+"-connection"))
	data, client := in.NS.Secret(t, valkey.Status.Binding.Name), in.NS.Client(t)
	address := func(host, port string) string { return net.JoinHostPort(string(data[host]), string(data[port])) }

	target := in.Service(t, in.DefaultLogin(t))
	target.Address = address("host", "port")
	fw.Require(t, client.Answers(target, "SET greeting hello", fw.OK))
	fw.Require(t, client.Answers(target, "GET greeting", "^hello$"))

	uri := fw.Must(url.Parse(string(data["uri"])))(t)
	password, _ := uri.User.Password()
	fw.Require(t, errors.Join(
		fw.Matches("the type", string(data["type"]), "."),
		fw.Equal("the host of the URI", uri.Host, target.Address),
		fw.Equal("the password of the URI", password, string(data["password"]))))

	switch valkey.Spec.Arch {
	case v1alpha1.ArchFailover:
		target = in.ThroughSentinels(t)
		target.Address = address("sentinelHost", "sentinelPort")
		fw.Require(t, client.Answers(target, "GET greeting", "^hello$"))
	case v1alpha1.ArchCluster:
		announced := fw.Must(in.Ask(t, in.DefaultLogin(t), in.Primary(t, 0), "CLUSTER", "SLOTS"))(t)
		for _, pod := range in.Pods(t) {
			if pod.Labels[v1alpha1.LabelRole] == string(v1alpha1.RolePrimary) && !slices.Contains(announced, pod.Status.PodIP) {
				t.Errorf("CLUSTER SLOTS lacks %s, the IP of %s: %v", pod.Status.PodIP, pod.Name, announced)
			}
		}
	}
}

func checkClosed(t *testing.T, in *fw.Instance) {
	who := in.DefaultLogin(t)
	fw.Require(t, errors.Join(
		in.AllAnswer(t, fw.Login{}, "PING", "^NOAUTH"),
		in.AllAnswer(t, fw.Login{Username: who.Username, Password: "not-the-password"}, "PING", fw.WrongPassword),
		in.AllAnswer(t, who, "CONFIG GET hz", fw.NoPermission)))
	if valkey := in.Get(t); valkey.Spec.Arch == v1alpha1.ArchFailover {
		via := in.ThroughSentinels(t)
		sentinel := fw.Must(in.Direct(fw.Login{}, fw.SentinelPods(valkey)[0], fw.SentinelPort))(t)
		fw.Require(t, errors.Join(
			in.NS.Client(t).Answers(sentinel, "PING", "^NOAUTH"),
			in.NS.Client(t).Answers(sentinel.As("", via.SentinelPassword), "SENTINEL FAILOVER "+via.SentinelGroup, fw.NoPermission)))
	}

	for _, pod := range in.Pods(t) {
		if mount := pod.Spec.AutomountServiceAccountToken; mount == nil || *mount {
			t.Errorf("%s has an API token", pod.Name)
		}
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if security := container.SecurityContext; security == nil || security.ReadOnlyRootFilesystem == nil || !*security.ReadOnlyRootFilesystem {
				t.Errorf("container %s of %s can write to its root", container.Name, pod.Name)
			}
		}
	}
	in.NS.ExpectUndisclosed(t, who.Password)
}

func checkServices(t *testing.T, in *fw.Instance) {
	names := []string{in.Name, in.Name + "-replicas"}
	if in.Arch(t) == v1alpha1.ArchFailover {
		names = append(names, in.Name+"-sentinel")
	}
	for _, pod := range in.Pods(t) {
		names = append(names, pod.Name)
	}
	for _, name := range names {
		spec := fw.Must(fw.Kube.CoreV1().Services(in.NS.Name).Get(ctx, name, metav1.GetOptions{}))(t).Spec
		if spec.Type != corev1.ServiceTypeClusterIP || net.ParseIP(spec.ClusterIP) == nil {
			t.Errorf("Service %s has the type %s and the IP %q", name, spec.Type, spec.ClusterIP)
		}
	}

	who := in.DefaultLogin(t)
	through := func(service string) wire.Target {
		address := net.JoinHostPort(in.NS.ServiceIP(t, service), fw.ServerPort)
		return wire.Target{Mode: wire.Plain, Address: address, Retry: true}.As(who.Username, who.Password)
	}
	primary, replicas := in.Shard(t, 0)
	fw.Require(t, in.NS.Client(t).Answers(through(primary), "ROLE", fw.AsPrimary))
	if len(replicas) > 0 {
		fw.Require(t, in.NS.Client(t).Answers(through(in.Name+"-replicas"), "ROLE", fw.AsReplica))
	}
}

func TestSpecWorksAsTyped(t *testing.T) {
	t.Parallel()
	const uid = "1000590000"
	in := fw.NewInstance(t, fw.WithStorage, `
config:
  appendonly: yes
  maxmemory: 1Gi
  hz: 20
  MaxMemory-Policy: allkeys-lru
podTemplate:
  metadata: {labels: {team: shop}}
  spec: {securityContext: {runAsUser: `+uid+`, runAsGroup: 0, fsGroup: `+uid+`}}`)
	admin, primary := in.Admin(t), in.Primary(t, 0)

	fw.Require(t, errors.Join(
		in.HasOption(t, admin, "appendonly", "yes"),
		in.HasOption(t, admin, "maxmemory", "1073741824"),
		in.HasOption(t, admin, "hz", "20"),
		in.HasOption(t, admin, "maxmemory-policy", "allkeys-lru"),
		fw.Equal("the label of the pod", fw.Must(in.Pod(primary))(t).Labels["team"], "shop")))

	firstProcess := fw.Must(in.Shell(primary, `while read -r line; do echo "$line"; done < /proc/1/status`))(t)
	fw.Require(t, fw.Matches("PID 1", firstProcess, `(?s)Name:\s+\S*(valkeeper|agent).*Uid:\s+`+uid))

	node := fw.Must(fw.Kube.CoreV1().Nodes().Get(ctx, fw.Must(in.Pod(primary))(t).Spec.NodeName, metav1.GetOptions{}))(t)
	fw.Eventually(t, "the server to know its zone", func() error {
		return in.Answers(t, admin, primary, "CONFIG GET availability-zone", " "+node.Labels[corev1.LabelTopologyZone]+"$")
	})
}
