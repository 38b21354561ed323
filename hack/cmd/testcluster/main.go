// Command testcluster runs the local Kubernetes cluster for the demo and the tests, and injects faults into it.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"valkeeper.dev/valkeeper/hack/internal/cache"
	"valkeeper.dev/valkeeper/hack/internal/cluster"
)

const usage = `Usage: testcluster COMMAND

  up [--nodes N] [--dns-domain D] [--ip-family ipv4|ipv6|dual] [--second-site]
                           start the cluster, or repair one that is running
  down                     remove the cluster
  kubeconfig               print the path of the cluster's kubeconfig
  kubectl-path             print the path of a kubectl for the cluster; on kind it runs in the control plane
  load ARCHIVE...          import OCI archives into every node
  load-valkey VERSION...   put the stock Valkey image on every node
  load-redis VERSION...    put a stand-in for the stock Redis image on every node
  power-off NODE           end everything on a node, with no packet getting out
  power-on NODE            start it again, with its volumes
  partition NODE [--from all|control-plane|NODE...] [--one-way[=out|in]] [--reject]
                           drop a node's traffic with these peers (default all); --one-way: only the
                           connections that it opens (out) or that they open (in); --reject: refuse them
  heal NODE                end a node's partition
  link CLUSTER             let two native clusters reach each other's nodes and load balancers; one of them
                           must have been started with --second-site
  network                  print the path of a network namespace that reaches pods, for nsenter
  audit-log                print the API server's audit log
  tool NAME                print the path of a pinned program, such as kubectl, helm or valkey-server

VALKEEPER_CLUSTER names the cluster (default valkeeper).
VALKEEPER_PROVIDER is kind or native (default kind where a Docker engine answers).
VALKEEPER_KIND_IMAGE is kind's node image (default kind's own).
VALKEEPER_KIND_VALKEY is stock (the default), or stand-in for kind's nodes that reach no registry.
`

var errUsage = errors.New("wrong arguments")

func main() {
	log.SetFlags(0)
	log.SetPrefix("testcluster: ")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:])
	stop()
	if errors.Is(err, errUsage) {
		log.Printf("%v\n\n%s", err, usage)
		os.Exit(2)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	if handled, err := runMachine(ctx, args); handled {
		return err
	}
	store, err := cache.Default()
	if err != nil {
		return err
	}
	state, err := cluster.NewState(store, cmp.Or(os.Getenv("VALKEEPER_CLUSTER"), "valkeeper"))
	if err != nil {
		return err
	}

	name, args := args[0], args[1:]
	switch {
	case name == "help" || name == "--help" || name == "-h":
		fmt.Print(usage)
		return nil
	case name == "tool" && len(args) == 1:
		return printTool(ctx, store, args[0])
	case name == "up":
		return up(ctx, state, args)
	case name == "down" && len(args) == 0:
		return down(ctx, state)
	}
	act, err := parseAction(name, args)
	if err != nil {
		return err
	}
	target, err := openCluster(state)
	if err != nil {
		return fmt.Errorf("cluster %s: %w", state.Name, err)
	}
	return act(ctx, target)
}
