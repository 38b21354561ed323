// Package kind runs a test cluster in Docker containers, through sigs.k8s.io/kind.
package kind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/kind/pkg/apis/config/defaults"
	kindcluster "sigs.k8s.io/kind/pkg/cluster"
	"sigs.k8s.io/kind/pkg/cluster/constants"
	"sigs.k8s.io/kind/pkg/cluster/nodes"
	"sigs.k8s.io/kind/pkg/cluster/nodeutils"
	kindcmd "sigs.k8s.io/kind/pkg/cmd"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
	"valkeeper.dev/valkeeper/hack/internal/command"
	"valkeeper.dev/valkeeper/hack/internal/kube"
	"valkeeper.dev/valkeeper/hack/internal/nodeimage"
	"valkeeper.dev/valkeeper/hack/internal/partition"
)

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

// Create implements cluster.Provider.
func (p *Provider) Create(ctx context.Context, options cluster.Options) error {
	if options.SecondSite {
		return fmt.Errorf("%w --second-site: only the native cluster has it", cluster.ErrInvalid)
	}
	image := cmp.Or(ChosenImage(), defaults.Image)
	limits, err := preflight(ctx, image)
	if err != nil {
		return err
	}
	if err := p.start(ctx, options, image); err != nil {
		return explainFailedStart(err, limits)
	}
	return nil
}

func (p *Provider) start(ctx context.Context, options cluster.Options, image string) error {
	policy := p.state.Path("audit-policy.yaml")
	if err := os.WriteFile(policy, []byte(cluster.AuditPolicy), 0o644); err != nil {
		return err
	}
	// An explicit path keeps kind away from the user's own kubeconfig.
	if err := p.kind.Create(p.state.Name,
		kindcluster.CreateWithV1Alpha4Config(config(options, policy)),
		kindcluster.CreateWithNodeImage(image),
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
func (p *Provider) Delete(ctx context.Context) error {
	if _, err := findEngine(ctx); err != nil {
		return fmt.Errorf("remove cluster %s: %w\nIf that engine is gone for good, delete %s", p.state.Name, err, p.state.Path())
	}
	return withOutput(p.kind.Delete(p.state.Name, p.state.Kubeconfig()))
}

// Load implements cluster.Provider.
func (p *Provider) Load(ctx context.Context, archive string) error {
	return p.onEach(ctx, constants.WorkerNodeRoleValue, func(node nodes.Node) error {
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
	source, err := chosenValkey()
	if err != nil {
		return err
	}
	if source == standInValkey {
		archive, err := nodeimage.Valkey(ctx, p.state.Store, version)
		if err != nil {
			return err
		}
		return p.Load(ctx, archive)
	}
	return p.onEach(ctx, constants.WorkerNodeRoleValue, func(node nodes.Node) error {
		if _, err := docker(ctx, "exec", node.String(), "crictl", "pull", cluster.ValkeyImage(version)); err != nil {
			return fmt.Errorf("%w\nIf the nodes reach no registry, set %s=%s", err, valkeyVariable, standInValkey)
		}
		return nil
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
	found, err := p.list(ctx, constants.ControlPlaneNodeRoleValue)
	if err != nil {
		return 0, err
	}
	pid, err := docker(ctx, "inspect", "--format", "{{.State.Pid}}", found[0].String())
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(pid)
}

// AuditLog implements cluster.Provider.
func (p *Provider) AuditLog(ctx context.Context, out io.Writer) error {
	return p.onEach(ctx, constants.ControlPlaneNodeRoleValue, func(node nodes.Node) error {
		return node.CommandContext(ctx, "cat", auditLog).SetStdout(out).Run()
	})
}

// list returns the nodes of a role, of which there is at least one.
func (p *Provider) list(ctx context.Context, role string) ([]nodes.Node, error) {
	all, err := p.kind.ListNodes(p.state.Name)
	if err != nil {
		_, noEngine := findEngine(ctx)
		return nil, cmp.Or(noEngine, withOutput(err))
	}
	selected, err := nodeutils.SelectNodesByRole(all, role)
	if err == nil && len(selected) == 0 {
		return nil, cluster.ErrNotUp
	}
	return selected, withOutput(err)
}

// onEach acts on every node of a role, or on none if one of them is powered off.
func (p *Provider) onEach(ctx context.Context, role string, act func(nodes.Node) error) error {
	selected, err := p.list(ctx, role)
	if err != nil {
		return err
	}
	for _, node := range selected {
		if err := checkPower(ctx, node.String()); err != nil {
			return err
		}
	}
	var group errgroup.Group
	for _, node := range selected {
		group.Go(func() error { return withOutput(act(node)) })
	}
	return group.Wait()
}

// checkRunning also keeps a mistyped name from reaching a container that is not of this cluster.
func (p *Provider) checkRunning(ctx context.Context, name string) error {
	workers, err := p.list(ctx, constants.WorkerNodeRoleValue)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(workers, func(node nodes.Node) bool { return node.String() == name }) {
		return fmt.Errorf("%s: %w", name, cluster.ErrUnknownNode)
	}
	return checkPower(ctx, name)
}

func checkPower(ctx context.Context, node string) error {
	running, err := docker(ctx, "inspect", "--format", "{{.State.Running}}", node)
	if err == nil && running != "true" {
		return fmt.Errorf("%s is %w", node, cluster.ErrPoweredOff)
	}
	return err
}
