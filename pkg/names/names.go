// Package names spells the names of the objects that an instance makes. Users rely on them, so they never change.
package names

import (
	"strconv"
	"strings"
	"time"
)

// ServerContainer is the container of a data member or Sentinel.
const ServerContainer = "valkey"

// ExporterContainer is a member's sidecar for metrics, and BackupContainer that of a Job that talks to S3.
const (
	ExporterContainer = "metrics"
	BackupContainer   = "backup"
)

// FollowerContainer is the one that follows spec.source.
const FollowerContainer = "follower"

// AgentContainer is the init container that copies the agent in.
const AgentContainer = "valkeeper-agent"

// IsOwnContainer reports whether a container of an instance's pods is Valkeeper's. The logs of any other container may
// hold secrets.
func IsOwnContainer(name string) bool {
	return name == ServerContainer || name == AgentContainer || name == ExporterContainer || name == BackupContainer || name == FollowerContainer
}

// The operator's pods have the label AppLabel with the value Operator.
const (
	AppLabel         = "app.kubernetes.io/name"
	Operator         = "valkeeper"
	OperatorSelector = AppLabel + "=" + Operator
)

// DataVolume is the volume, and the prefix of the claim, that holds a member's data.
const DataVolume = "data"

// Shard names a shard's StatefulSet and disruption budget.
func Shard(instance string, shard int) string { return instance + "-" + strconv.Itoa(shard) }

// Sentinels names the Sentinels' StatefulSet, Service and disruption budget.
func Sentinels(instance string) string { return instance + "-sentinel" }

// HeadlessSentinels names the headless Service of the Sentinels. That of a shard has the shard's name.
func HeadlessSentinels(instance string) string { return Sentinels(instance) + "-headless" }

// Pod names a StatefulSet's pod, and the pod's own Service.
func Pod(set string, ordinal int) string { return set + "-" + strconv.Itoa(ordinal) }

// Claim names a pod's volume claim.
func Claim(pod string) string { return DataVolume + "-" + pod }

// Replicas names the Service that routes to replicas.
func Replicas(instance string) string { return instance + "-replicas" }

// Follower names the Deployment that follows spec.source.
func Follower(instance string) string { return instance + "-follower" }

// State names the ConfigMap that holds the instance's stored state.
func State(instance string) string { return instance + "-state" }

// Internal names the Secret that holds the generated credentials.
func Internal(instance string) string { return instance + "-internal" }

// Retained names the Secret that stays with the instance's volumes.
func Retained(instance string) string { return instance + "-retained" }

// Config names the Secret that holds the agents' bundle.
func Config(instance string) string { return instance + "-config" }

// Connection names the Secret that tells clients how to connect.
func Connection(instance string) string { return instance + "-connection" }

// UserBinding names the Secret that tells clients how to connect as a user.
func UserBinding(user string) string { return user + "-valkey-user" }

// Host is the DNS name of a Service, in the form that resolves whatever the cluster's domain.
func Host(namespace, service string) string { return service + "." + namespace + ".svc" }

// Group is the default name of an instance for its Sentinels. It is unique in the Kubernetes cluster.
func Group(namespace, instance string) string { return namespace + "." + instance }

// Ordinal returns the number that a name ends in.
func Ordinal(name string) (int, bool) {
	n, err := strconv.Atoi(name[strings.LastIndexByte(name, '-')+1:])
	return n, err == nil
}

const (
	externalSuffix = "-external"
	sharedSuffix   = "-shared"
)

// External names the Service through which clients outside the cluster reach a pod.
func External(pod string) string { return pod + externalSuffix }

// PodOfExternal is the reverse of External.
func PodOfExternal(service string) (string, bool) { return strings.CutSuffix(service, externalSuffix) }

// Shared returns the name that takes the place of an instance's name in the names and labels of a ValkeySentinel's
// objects.
func Shared(sentinel string) string { return sentinel + sharedSuffix }

// OfShared is the reverse of Shared.
func OfShared(name string) (string, bool) { return strings.CutSuffix(name, sharedSuffix) }

// CA names the Secret that holds the CA which the operator keeps for an instance.
func CA(instance string) string { return instance + "-ca" }

// TLS names the Secret that holds the servers' issued certificate.
func TLS(instance string) string { return instance + "-tls" }

// ClientTLS names the Secret that holds an issued certificate for clients.
func ClientTLS(instance string) string { return instance + "-client-tls" }

// Job names a Job that talks to S3.
func Job(instance, verb, id string) string { return instance + "-" + verb + "-" + id }

// ScheduledBackup names the backup that was due at a time.
func ScheduledBackup(instance string, due time.Time) string {
	return instance + "-" + due.UTC().Format("20060102-150405")
}
