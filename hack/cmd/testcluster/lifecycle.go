package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
	"valkeeper.dev/valkeeper/hack/internal/kind"
	"valkeeper.dev/valkeeper/hack/internal/kube"
)

var (
	errOtherShape  = errors.New(`run "dist/bin/testcluster down" first`)
	errInterrupted = errors.New("interrupted")
)

func lock(ctx context.Context, state cluster.State) (unlock func(), err error) {
	return state.Store.Lock(ctx, "cluster-"+state.Name)
}

func parseOptions(args []string) (cluster.Options, error) {
	options := cluster.DefaultOptions()
	flags := flag.NewFlagSet("up", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.IntVar(&options.Nodes, "nodes", options.Nodes, "")
	flags.StringVar(&options.DNSDomain, "dns-domain", options.DNSDomain, "")
	flags.StringVar((*string)(&options.IPFamily), "ip-family", string(options.IPFamily), "")
	flags.BoolVar(&options.SecondSite, "second-site", false, "")
	if err := flags.Parse(args); err != nil {
		return options, fmt.Errorf("%w: %w", errUsage, err)
	}
	if flags.NArg() > 0 {
		return options, fmt.Errorf("%w: up takes only flags", errUsage)
	}
	return options, options.Validate()
}

func up(ctx context.Context, state cluster.State, args []string) error {
	options, err := parseOptions(args)
	if err != nil {
		return err
	}
	unlock, err := lock(ctx, state)
	if err != nil {
		return err
	}
	defer unlock()

	if record, client, ok := findServing(ctx, state); ok {
		if err := checkShape(record, options); err != nil {
			return fmt.Errorf("cluster %s %w", state.Name, err)
		}
		return repair(ctx, state, client, options.Nodes)
	}
	// The API server may have seemed dead only because the probe was cancelled.
	if ctx.Err() != nil {
		return errInterrupted
	}
	if err := remove(ctx, state); err != nil {
		return err
	}
	if err := create(ctx, state, options); err != nil {
		if ctx.Err() != nil {
			err = errInterrupted
		}
		return errors.Join(err, remove(ctx, state))
	}
	return nil
}

// checkShape refuses to pass off a running cluster as the different one that was asked for.
func checkShape(running cluster.Record, options cluster.Options) error {
	if wanted := os.Getenv(providerVariable); running.Options != options || wanted != "" && wanted != running.Provider {
		return fmt.Errorf("is running on %s with %s: %w", running.Provider, running.Options, errOtherShape)
	}
	if wanted := kind.ChosenImage(); running.Provider == kindProvider && wanted != "" && wanted != running.NodeImage {
		return fmt.Errorf("is running with another node image than %s: %w", wanted, errOtherShape)
	}
	return nil
}

// findServing tells a cluster that can be used from the remains of one.
func findServing(ctx context.Context, state cluster.State) (cluster.Record, kube.Client, bool) {
	record, err := state.Read()
	if err != nil || !record.Complete {
		return record, kube.Client{}, false
	}
	client, err := kube.Connect(state.Kubeconfig())
	return record, client, err == nil && client.Ready(ctx) == nil
}

// repair undoes the faults that an interrupted test may have left.
func repair(ctx context.Context, state cluster.State, client kube.Client, workers int) error {
	target, err := openCluster(state)
	if err != nil {
		return err
	}
	nodes, err := client.Nodes(ctx)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if !kube.IsWorker(node) {
			continue
		}
		if err := errors.Join(target.heal(ctx, node.Name), target.PowerOn(ctx, node.Name)); err != nil {
			return err
		}
	}
	// A node that lost power a moment ago still reads Ready.
	if err := client.AwaitHeartbeats(ctx); err != nil {
		return err
	}
	return client.AwaitWorkers(ctx, workers)
}

func create(ctx context.Context, state cluster.State, options cluster.Options) error {
	began := time.Now()
	name, err := chooseProvider(ctx)
	if err != nil {
		return err
	}
	provider, err := openProvider(name, state)
	if err != nil {
		return err
	}
	record := cluster.Record{Provider: name, Options: options}
	if name == kindProvider {
		record.NodeImage = kind.ChosenImage()
	}
	if err := state.Write(record); err != nil {
		return err
	}
	if err := provider.Create(ctx, options); err != nil {
		return err
	}
	if err := state.ShareKubeconfig(); err != nil {
		return err
	}
	record.Complete = true
	if err := state.Write(record); err != nil {
		return err
	}
	log.Printf("%s cluster %s is up after %s", name, state.Name, time.Since(began).Round(time.Second))
	return nil
}

func down(ctx context.Context, state cluster.State) error {
	unlock, err := lock(ctx, state)
	if err != nil {
		return err
	}
	defer unlock()
	return remove(ctx, state)
}

// remove runs to its end even after an interrupt.
func remove(ctx context.Context, state cluster.State) error {
	record, err := state.Read()
	if errors.Is(err, cluster.ErrNotUp) {
		return os.RemoveAll(state.Path())
	}
	if err != nil {
		return err
	}
	provider, err := openProvider(record.Provider, state)
	if err != nil {
		return err
	}
	if err := provider.Delete(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	return os.RemoveAll(state.Path())
}
