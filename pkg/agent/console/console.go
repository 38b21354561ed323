// Package console is what the agent's program does when the kubectl plugin runs it in a member pod, beside the agent
// that is PID 1. It changes none of that agent's files.
package console

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"valkeeper.dev/valkeeper/pkg/agent/console/wire"
	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const (
	// loopback is open on every pod, also one of an IPv6 cluster.
	loopback = "127.0.0.1"

	lookLimit   = 2 * time.Second
	surveyLimit = 8 * time.Second
	// surveyWidth bounds the memory that a survey of a large cluster takes from the server's container.
	surveyWidth = 16
)

// Handles reports whether the program's arguments are a command of the console.
func Handles(args []string) bool {
	return len(args) == 1 && slices.Contains([]string{wire.CommandReport, wire.CommandSurvey, wire.CommandCLI}, args[0])
}

// Run carries out a command, and returns the program's exit code.
func Run(ctx context.Context, command string, here pod.Pod) int {
	code := 0
	bundle, err := currentBundle(here)
	switch {
	case err != nil:
	case command == wire.CommandReport:
		err = report(ctx, bundle, os.Stdout)
	case command == wire.CommandSurvey:
		err = json.NewEncoder(os.Stdout).Encode(survey(ctx, bundle, look))
	default:
		code, err = cli(here, bundle)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

// currentBundle reads the copy that the running agent keeps of the bundle it uses.
func currentBundle(here pod.Pod) (*protocol.Bundle, error) {
	bundle, err := protocol.ReadBundle(filepath.Join(here.RunDir, protocol.BundleFile))
	if err != nil {
		return nil, fmt.Errorf("the agent has not started: %w", err)
	}
	return bundle, nil
}

func report(ctx context.Context, bundle *protocol.Bundle, out io.Writer) error {
	own, err := look(ctx, loopback, bundle.Keys)
	if err != nil {
		return fmt.Errorf("the agent does not answer: %w", err)
	}
	return json.NewEncoder(out).Encode(own)
}

type looker func(ctx context.Context, ip string, keys protocol.Keys) (*protocol.Report, error)

func look(ctx context.Context, ip string, keys protocol.Keys) (*protocol.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	client := protocol.NewClient(net.JoinHostPort(ip, strconv.Itoa(protocol.AgentPort)), keys)
	defer client.Close()
	return client.Report(ctx)
}

func plainClients(ctx context.Context, ip string, keys protocol.Keys) *wire.Connections {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	client := protocol.NewClient(net.JoinHostPort(ip, strconv.Itoa(protocol.AgentPort)), keys)
	defer client.Close()
	counts, err := client.PlainClients(ctx)
	if err != nil {
		return nil
	}
	return &wire.Connections{ByIP: counts}
}

// survey asks a shard's members at nearly the same moment, which is what makes their offsets comparable.
func survey(ctx context.Context, bundle *protocol.Bundle, look looker) []wire.Sighting {
	ctx, cancel := context.WithTimeout(ctx, surveyLimit)
	defer cancel()
	members := slices.Concat(bundle.Members, bundle.Sentinels)
	sightings := make([]wire.Sighting, len(members))
	places := make(chan struct{}, surveyWidth)
	var asking sync.WaitGroup
	for i, member := range members {
		places <- struct{}{}
		asking.Go(func() {
			defer func() { <-places }()
			sightings[i] = wire.Sighting{Member: member.Name, Zone: member.Zone}
			if seen, err := look(ctx, member.IP, bundle.Keys); err == nil && seen != nil {
				if seen.Cluster != nil {
					seen.Cluster.Peers = nil // Together they grow with the square of the cluster's size.
				}
				sightings[i].Report = seen
			}
			if member.PlainPort != 0 && sightings[i].Report != nil {
				sightings[i].Plain = plainClients(ctx, member.IP, bundle.Keys)
			}
		})
	}
	asking.Wait()
	return sightings
}
