//go:build linux

package native

import (
	"context"
	"net/netip"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"valkeeper.dev/valkeeper/hack/internal/addons"
	"valkeeper.dev/valkeeper/hack/internal/kube"
)

const (
	apiPort = 6443
	etcdURL = "http://127.0.0.1:2379"
)

func (m machine) apiAddress() string {
	return netip.AddrPortFrom(m.Primary().Address(hubNumber), apiPort).String()
}

func serveControlPlane(ctx context.Context, m machine) error {
	listener, err := inheritedListener()
	if err != nil {
		return err
	}
	go relay(listener, m.apiAddress())

	// etcd is in memory: the control plane is never restarted.
	supervise(ctx, m, "etcd", "--data-dir=/run/etcd", "--logger=zap", "--log-level=error",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL)
	supervise(ctx, m, "kube-apiserver", apiServerFlags(m)...)
	client, err := kube.Connect(m.Kubeconfig())
	if err != nil {
		return err
	}
	if err := kube.Await(ctx, "the API server", client.Ready); err != nil {
		return err
	}

	common := []string{"--kubeconfig=" + m.Kubeconfig(), "--leader-elect=false", "--secure-port=0"}
	supervise(ctx, m, "kube-scheduler", common...)
	supervise(ctx, m, "kube-controller-manager", append(controllerManagerFlags(m), common...)...)
	supervise(ctx, m, "coredns", "-conf", m.Path("Corefile"))
	return serveAddons(ctx, m, client)
}

func apiServerFlags(m machine) []string {
	return []string{
		"--etcd-servers=" + etcdURL,
		"--advertise-address=" + m.Primary().Address(hubNumber).String(),
		"--tls-cert-file=" + m.Path(certificateFile),
		"--tls-private-key-file=" + m.Path(servingKeyFile),
		"--token-auth-file=" + m.Path(tokenFile),
		"--authorization-mode=RBAC",
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		"--service-cluster-ip-range=" + joinPlans(m.Plans(), func(p plan) netip.Prefix { return p.Services }),
		"--service-account-issuer=https://kubernetes.default.svc." + m.Options.DNSDomain,
		"--service-account-key-file=" + m.Path(signingKeyFile),
		"--service-account-signing-key-file=" + m.Path(signingKeyFile),
		"--kubelet-preferred-address-types=InternalIP",
		// The hub runs no kube-proxy, so it calls webhooks at their pods.
		"--enable-aggregator-routing",
		"--audit-policy-file=" + m.Path("audit-policy.yaml"),
		"--audit-log-path=" + m.Path("audit.jsonl"),
		// Rotation would hide requests from a test that counts them.
		"--audit-log-maxsize=100000",
	}
}

func controllerManagerFlags(m machine) []string {
	return []string{
		"--service-account-private-key-file=" + m.Path(signingKeyFile),
		"--root-ca-file=" + m.Path(certificateFile),
		"--flex-volume-plugin-dir=/run/flexvolume",
		"--node-monitor-grace-period=15s",
		"--node-monitor-period=1s",
		"--concurrent-namespace-syncs=30",
	}
}

func serveAddons(ctx context.Context, m machine, client kube.Client) error {
	volumes := addons.Volumes{Client: client, Folder: func(node, volume string) string {
		return m.State.Path(machinesFolder, filepath.Base(node), "volumes", volume)
	}}
	balancers := addons.LoadBalancers{Client: client, Pools: map[corev1.IPFamily]netip.Prefix{}}
	for _, p := range m.Plans() {
		balancers.Pools[p.Family] = p.LoadBalancers
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return volumes.Run(ctx) })
	group.Go(func() error { return balancers.Run(ctx) })
	return group.Wait()
}
