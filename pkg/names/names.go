// Package names spells the names of the objects that an instance makes. Users rely on them, so they never change.
package names

import (
	"strconv"
	"strings"
)

// ServerContainer is the container of a data member or Sentinel.
const ServerContainer = "valkey"

// DataVolume is the volume, and the prefix of the claim, that holds a member's data.
const DataVolume = "data"

// Shard names a shard's StatefulSet and disruption budget.
func Shard(instance string, shard int) string { return instance + "-" + strconv.Itoa(shard) }

// Sentinels names the Sentinels' StatefulSet, Service and disruption budget.
func Sentinels(instance string) string { return instance + "-sentinel" }

// Pod names a StatefulSet's pod, and the pod's own Service.
func Pod(set string, ordinal int) string { return set + "-" + strconv.Itoa(ordinal) }

// Claim names a pod's volume claim.
func Claim(pod string) string { return DataVolume + "-" + pod }

// Replicas names the Service that routes to replicas.
func Replicas(instance string) string { return instance + "-replicas" }

// State names the ConfigMap that holds what the operator remembers.
func State(instance string) string { return instance + "-state" }

// Internal names the Secret that holds the generated credentials.
func Internal(instance string) string { return instance + "-internal" }

// Config names the Secret that holds the agents' bundle.
func Config(instance string) string { return instance + "-config" }

// Connection names the Secret that tells clients how to connect.
func Connection(instance string) string { return instance + "-connection" }

// UserBinding names the Secret that tells clients how to connect as a user.
func UserBinding(user string) string { return user + "-valkey-user" }

// Host is the DNS name of a Service, in the form that resolves whatever the cluster's domain.
func Host(namespace, service string) string { return service + "." + namespace + ".svc" }

// Group names an instance to its Sentinels. It is unique in the Kubernetes cluster.
func Group(namespace, instance string) string { return namespace + "." + instance }

// Ordinal returns the number that a name ends in.
func Ordinal(name string) (int, bool) {
	n, err := strconv.Atoi(name[strings.LastIndexByte(name, '-')+1:])
	return n, err == nil
}
