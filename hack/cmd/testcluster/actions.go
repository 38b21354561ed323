package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/cluster"
	"valkeeper.dev/valkeeper/hack/internal/kube"
	"valkeeper.dev/valkeeper/hack/internal/nodeimage"
	"valkeeper.dev/valkeeper/hack/internal/partition"
	"valkeeper.dev/valkeeper/hack/internal/toolchain"
)

// liveCluster is a cluster whose start has finished.
type liveCluster struct {
	cluster.Provider
	state cluster.State
}

// action is a command that needs such a cluster.
type action func(context.Context, liveCluster) error

func openCluster(state cluster.State) (liveCluster, error) {
	record, err := state.Read()
	if err != nil {
		return liveCluster{}, err
	}
	if !record.Complete {
		return liveCluster{}, cluster.ErrNotUp
	}
	provider, err := openProvider(record.Provider, state)
	return liveCluster{Provider: provider, state: state}, err
}

func parseAction(name string, args []string) (action, error) {
	switch {
	case name == "kubeconfig" && len(args) == 0:
		return printKubeconfig, nil
	case name == "kubectl-path" && len(args) == 0:
		return printKubectl, nil
	case name == "network" && len(args) == 0:
		return printNetwork, nil
	case name == "audit-log" && len(args) == 0:
		return func(ctx context.Context, c liveCluster) error { return c.AuditLog(ctx, os.Stdout) }, nil
	case name == "load" && len(args) > 0:
		return forEach(args, liveCluster.Load), nil
	case name == "load-valkey" && len(args) > 0:
		return forEach(args, liveCluster.LoadValkey), nil
	case name == "load-redis" && len(args) > 0:
		return forEach(args, liveCluster.loadRedis), nil
	case name == "power-off" && len(args) == 1:
		return forEach(args, exclusively(liveCluster.PowerOff)), nil
	case name == "power-on" && len(args) == 1:
		return forEach(args, exclusively(liveCluster.PowerOn)), nil
	case name == "heal" && len(args) == 1:
		return forEach(args, liveCluster.heal), nil
	case name == "link" && len(args) == 1:
		return forEach(args, liveCluster.link), nil
	case name == "partition" && len(args) > 0:
		peers, cut, err := parsePartition(args[1:])
		return func(ctx context.Context, c liveCluster) error { return c.partition(ctx, args[0], peers, cut) }, err
	}
	return nil, fmt.Errorf("%w: %s %s", errUsage, name, strings.Join(args, " "))
}

// step applies a command to one of its arguments.
type step func(c liveCluster, ctx context.Context, arg string) error

func forEach(args []string, do step) action {
	return func(ctx context.Context, c liveCluster) error {
		for _, arg := range args {
			if err := do(c, ctx, arg); err != nil {
				return err
			}
		}
		return nil
	}
}

// exclusively keeps a node from being started twice, or while the cluster is removed.
func exclusively(do step) step {
	return func(c liveCluster, ctx context.Context, node string) error {
		unlock, err := lock(ctx, c.state)
		if err != nil {
			return err
		}
		defer unlock()
		return do(c, ctx, node)
	}
}

func parsePartition(args []string) (peers []string, cut partition.Cut, err error) {
	var rest []string
	for _, arg := range args {
		switch arg {
		case "--one-way", "--one-way=out":
			cut.SpareIncoming = true
		case "--one-way=in":
			cut.SpareOutgoing = true
		case "--reject":
			cut.Reject = true
		default:
			rest = append(rest, arg)
		}
	}
	if cut.SpareIncoming && cut.SpareOutgoing {
		return nil, cut, fmt.Errorf("%w: --one-way is either in or out", errUsage)
	}
	peers, err = parsePeers(rest)
	return peers, cut, err
}

// parsePeers takes "--from A B", "--from A --from B" and "--from=A,B" alike.
func parsePeers(args []string) ([]string, error) {
	if len(args) == 0 {
		return []string{partition.All}, nil
	}
	words := strings.FieldsFunc(strings.Join(args, ","), func(r rune) bool { return r == ',' || r == '=' })
	isFlag := func(word string) bool { return word == "--from" }
	if len(words) < 2 || !isFlag(words[0]) || isFlag(words[len(words)-1]) {
		return nil, fmt.Errorf("%w: after the node, partition takes --from and its peers", errUsage)
	}
	return slices.DeleteFunc(words, isFlag), nil
}

func (c liveCluster) partition(ctx context.Context, node string, peers []string, cut partition.Cut) error {
	client, err := kube.Connect(c.state.Kubeconfig())
	if err != nil {
		return err
	}
	addresses, err := partition.Resolve(ctx, client, peers)
	if err != nil {
		return err
	}
	return c.Filter(ctx, node, partition.Script(addresses, cut))
}

func (c liveCluster) loadRedis(ctx context.Context, version string) error {
	archive, err := nodeimage.Redis(ctx, c.state.Store, version)
	if err != nil {
		return err
	}
	return c.Load(ctx, archive)
}

func (c liveCluster) heal(ctx context.Context, node string) error {
	// A partition does not outlast the power.
	if err := c.Filter(ctx, node, partition.Heal); !errors.Is(err, cluster.ErrPoweredOff) {
		return err
	}
	return nil
}

// linker is a provider whose clusters can be joined.
type linker interface {
	Link(other cluster.Provider) error
}

func (c liveCluster) link(_ context.Context, name string) error {
	state, err := cluster.NewState(c.state.Store, name)
	if err != nil {
		return err
	}
	other, err := openCluster(state)
	if err != nil {
		return fmt.Errorf("cluster %s: %w", name, err)
	}
	own, ok := c.Provider.(linker)
	if !ok {
		return cluster.ErrCannotLink
	}
	return own.Link(other.Provider)
}

func printKubeconfig(_ context.Context, c liveCluster) error {
	fmt.Println(c.state.Kubeconfig())
	return nil
}

func printKubectl(ctx context.Context, c liveCluster) error {
	path, err := c.Kubectl(ctx)
	if err != nil {
		return err
	}
	fmt.Println(path)
	return nil
}

func printNetwork(ctx context.Context, c liveCluster) error {
	pid, err := c.ControlPlanePID(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("/proc/%d/ns/net\n", pid)
	return nil
}

func printTool(ctx context.Context, store cache.Dir, name string) error {
	path, err := toolchain.Tool(ctx, store, name)
	if err != nil {
		return err
	}
	fmt.Println(path)
	return nil
}
