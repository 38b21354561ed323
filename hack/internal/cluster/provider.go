// Package cluster defines what a test cluster offers, whichever provider runs it.
package cluster

import (
	"context"
	"errors"
	"io"
)

// Provider runs one cluster.
type Provider interface {
	// Create starts the cluster, writes its kubeconfig and returns when it can run pods.
	Create(ctx context.Context, options Options) error
	// Delete removes whatever exists of the cluster, however far Create came.
	Delete(ctx context.Context) error
	// Load imports an OCI archive into every node.
	Load(ctx context.Context, archive string) error
	// LoadValkey makes the image ValkeyImage(version) available on every node.
	LoadValkey(ctx context.Context, version string) error
	// PowerOff ends everything on a node without a packet getting out. Its disk stays.
	PowerOff(ctx context.Context, node string) error
	// PowerOn starts a node unless it is running.
	PowerOn(ctx context.Context, node string) error
	// Filter runs an nftables script on a node whose only link is named Uplink. Partitions are made of it.
	Filter(ctx context.Context, node, script string) error
	// ControlPlanePID returns a process in the network of the control plane, which has a route to every pod.
	ControlPlanePID(ctx context.Context) (int, error)
	// AuditLog copies the API server's audit log to out.
	AuditLog(ctx context.Context, out io.Writer) error
	// Kubectl returns the path of a kubectl that takes no more to get than the cluster did. It may not see local files.
	Kubectl(ctx context.Context) (string, error)
}

// Uplink is the interface that joins a node to the others.
const Uplink = "eth0"

// AuditPolicy records what workloads ask of the API server, and nothing of the cluster's own traffic.
const AuditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    userGroups: ["system:serviceaccounts:kube-system"]
  - level: Metadata
    userGroups: ["system:serviceaccounts"]
`

var (
	// ErrNotUp means that the cluster does not exist or its start did not finish.
	ErrNotUp = errors.New(`not up: run "dist/bin/testcluster up"`)
	// ErrUnknownNode means that the cluster has no worker of that name.
	ErrUnknownNode = errors.New("no such worker node")
	// ErrCannotLink means that two clusters' networks cannot be joined.
	ErrCannotLink = errors.New("a link needs two native clusters on IPv4, of which just one was started with --second-site")
	// ErrPoweredOff means that a node has to be running and is not.
	ErrPoweredOff = errors.New(`powered off: run "dist/bin/testcluster up". ` +
		`It starts workers that are off, and replaces a cluster whose control plane is off`)
)

// ValkeyImage is the full name of the stock image of a Valkey version.
func ValkeyImage(version string) string {
	return "docker.io/valkey/valkey:" + version
}
