//go:build linux

package native

import (
	"context"
	"net/netip"

	"valkeeper.dev/valkeeper/hack/internal/command"
	"valkeeper.dev/valkeeper/hack/internal/kube"
)

func serveNode(ctx context.Context, m machine) error {
	if err := command.Run(ctx, "nft", "-f", m.Path("outside.nft")); err != nil {
		return err
	}
	supervise(ctx, m, "containerd", "--config", m.Path("containerd.toml"))
	if err := kube.Await(ctx, "containerd", func(ctx context.Context) error {
		_, err := m.ctrAt(ctx, containerdSocket, "images", "import", m.Tools.Pause)
		return err
	}); err != nil {
		return err
	}
	supervise(ctx, m, "kubelet", "--config", m.Path("kubelet.yaml"), "--kubeconfig", m.Kubeconfig(),
		"--node-ip", joinPlans(m.Plans(), func(p plan) netip.Addr { return p.Address(m.Number) }),
		"--housekeeping-interval=1m")
	supervise(ctx, m, "kube-proxy", "--config", m.Path("kube-proxy.yaml"))
	<-ctx.Done()
	return ctx.Err()
}
