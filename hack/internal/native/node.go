//go:build linux

package native

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"

	"valkeeper.dev/valkeeper/hack/internal/command"
	"valkeeper.dev/valkeeper/hack/internal/kube"
)

func serveNode(ctx context.Context, m machine) error {
	for _, name := range []string{"iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"} {
		if err := os.Symlink("iptables", m.Path("bin/"+name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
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
