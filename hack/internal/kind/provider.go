// Package kind runs a test cluster in Docker containers, through sigs.k8s.io/kind.
package kind

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	kindcluster "sigs.k8s.io/kind/pkg/cluster"
	"sigs.k8s.io/kind/pkg/cluster/constants"
	"sigs.k8s.io/kind/pkg/cluster/nodes"
	"sigs.k8s.io/kind/pkg/cluster/nodeutils"
	kindcmd "sigs.k8s.io/kind/pkg/cmd"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
	"valkeeper.dev/valkeeper/hack/internal/command"
	"valkeeper.dev/valkeeper/hack/internal/kube"
	"valkeeper.dev/valkeeper/hack/internal/partition"
)

// ErrNoEngine means that there is no Docker client, or no engine behind it.
var ErrNoEngine = errors.New("no Docker engine answers")

// Provider implements cluster.Provider. A node's container has the name of its Node object.
type Provider struct {
	state cluster.State
	kind  *kindcluster.Provider
}

// New returns the provider of a cluster, which need not exist yet.
func New(state cluster.State) *Provider {
	return &Provider{
		state: state,
		kind:  kindcluster.NewProvider(kindcluster.ProviderWithDocker(), kindcluster.ProviderWithLogger(kindcmd.NewLogger())),
	}
}

// Check reports why this machine cannot run kind, if it cannot.
func Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	if command.Run(ctx, "docker", "version") != nil {
		return ErrNoEngine
	}
	return nil
}

// Create implements cluster.Provider.
func (p *Provider) Create(ctx context.Context, options cluster.Options) error {
	policy := p.state.Path("audit-policy.yaml")
	if err := os.WriteFile(policy, []byte(cluster.AuditPolicy), 0o644); err != nil {
		return err
	}
	// An explicit path keeps kind away from the user's own kubeconfig.
	if err := p.kind.Create(p.state.Name,
		kindcluster.CreateWithV1Alpha4Config(config(options, policy)),
		kindcluster.CreateWithKubeconfigPath(p.state.Kubeconfig()),
	); err != nil {
		return err
	}
	client, err := kube.Connect(p.state.Kubeconfig())
	if err != nil {
		return err
	}
	return client.AwaitWorkers(ctx, options.Nodes)
}

// Delete implements cluster.Provider.
func (p *Provider) Delete(context.Context) error {
	return p.kind.Delete(p.state.Name, p.state.Kubeconfig())
}

// Load implements cluster.Provider.
func (p *Provider) Load(_ context.Context, archive string) error {
	return p.onEach(constants.WorkerNodeRoleValue, func(node nodes.Node) error {
		file, err := os.Open(archive)
		if err != nil {
			return err
		}
		defer file.Close()
		return nodeutils.LoadImageArchive(node, file)
	})
}

// LoadValkey implements cluster.Provider.
func (p *Provider) LoadValkey(ctx context.Context, version string) error {
	return p.onEach(constants.WorkerNodeRoleValue, func(node nodes.Node) error {
		return command.Run(ctx, "docker", "exec", node.String(), "crictl", "pull", cluster.ValkeyImage(version))
	})
}

// PowerOff implements cluster.Provider.
func (p *Provider) PowerOff(ctx context.Context, node string) error {
	// The partition holds back what the closing sockets would send, and goes with the container's network namespace.
	err := p.Filter(ctx, node, partition.Script(partition.Everything, partition.Cut{}))
	if errors.Is(err, cluster.ErrPoweredOff) {
		return nil
	}
	if err != nil {
		return err
	}
	return command.Run(ctx, "docker", "kill", node)
}

// PowerOn implements cluster.Provider.
func (p *Provider) PowerOn(ctx context.Context, node string) error {
	if err := p.checkRunning(ctx, node); !errors.Is(err, cluster.ErrPoweredOff) {
		return err
	}
	if err := command.Run(ctx, "docker", "start", node); err != nil {
		return err
	}
	return kube.Await(ctx, "containerd on "+node, func(ctx context.Context) error {
		return command.Run(ctx, "docker", "exec", node, "ctr", "version")
	})
}

// Filter implements cluster.Provider.
func (p *Provider) Filter(ctx context.Context, node, script string) error {
	if err := p.checkRunning(ctx, node); err != nil {
		return err
	}
	return command.Feed(ctx, script, "docker", "exec", "--interactive", node, "nft", "-f", "-")
}

// ControlPlanePID implements cluster.Provider. The number means something only where Docker runs on this kernel.
func (p *Provider) ControlPlanePID(ctx context.Context) (int, error) {
	found, err := p.list(constants.ControlPlaneNodeRoleValue)
	if err != nil {
		return 0, err
	}
	if len(found) == 0 {
		return 0, cluster.ErrNotUp
	}
	pid, err := command.Output(exec.CommandContext(ctx, "docker", "inspect", "--format", "{{.State.Pid}}", found[0].String()))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(pid))
}

// AuditLog implements cluster.Provider.
func (p *Provider) AuditLog(ctx context.Context, out io.Writer) error {
	return p.onEach(constants.ControlPlaneNodeRoleValue, func(node nodes.Node) error {
		return node.CommandContext(ctx, "cat", auditLog).SetStdout(out).Run()
	})
}

func (p *Provider) list(role string) ([]nodes.Node, error) {
	all, err := p.kind.ListNodes(p.state.Name)
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, cluster.ErrNotUp
	}
	return nodeutils.SelectNodesByRole(all, role)
}

func (p *Provider) onEach(role string, act func(nodes.Node) error) error {
	selected, err := p.list(role)
	if err != nil {
		return err
	}
	var group errgroup.Group
	for _, node := range selected {
		group.Go(func() error { return act(node) })
	}
	return group.Wait()
}

// checkRunning also keeps a mistyped name from reaching a container that is not of this cluster.
func (p *Provider) checkRunning(ctx context.Context, name string) error {
	workers, err := p.list(constants.WorkerNodeRoleValue)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(workers, func(node nodes.Node) bool { return node.String() == name }) {
		return fmt.Errorf("%s: %w", name, cluster.ErrUnknownNode)
	}
	running, err := command.Output(exec.CommandContext(ctx, "docker", "inspect", "--format", "{{.State.Running}}", name))
	if err == nil && strings.TrimSpace(running) != "true" {
		return fmt.Errorf("%s is %w", name, cluster.ErrPoweredOff)
	}
	return err
}
