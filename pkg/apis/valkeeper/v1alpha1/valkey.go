package v1alpha1

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Valkey is one Valkey instance: a primary with replicas, the same under Sentinel, or a sharded cluster.
//
// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=valkeys,shortName=vk,categories=valkeeper
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.scale,statuspath=.status.scale,selectorpath=.status.selector
// +kubebuilder:printcolumn:name="Arch",type=string,JSONPath=`.spec.arch`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.readyMembers`
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=`.status.desiredMembers`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Source",type=string,JSONPath=`.status.source.state`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.message`,priority=1
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 40 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",message="metadata.name must be at most 40 characters of a-z, 0-9 and '-', and start with a letter: choose a shorter or plainer name"
// +kubebuilder:validation:XValidation:rule="self.?spec.?source.?instanceName.orValue(\"\") != self.metadata.name",fieldPath=".spec.source.instanceName",message="an instance cannot follow itself: name another"
type Valkey struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the instance should be. Every field is optional.
	// +kubebuilder:default={arch: replica}
	// +optional
	Spec ValkeySpec `json:"spec"`
	// Status is what the operator last saw. It is only a report: erasing it loses nothing. Until an operator has seen
	// the resource, `observedGeneration` is -1, which keeps Flux and Helm waiting.
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status ValkeyStatus `json:"status,omitzero"`
}

// ValkeyList is a list of instances.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
type ValkeyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Valkey `json:"items"`
}

// Arch is how an instance's members are arranged.
// +kubebuilder:validation:Enum=replica;failover;cluster
type Arch string

// The architectures.
const (
	ArchReplica  Arch = "replica"
	ArchFailover Arch = "failover"
	ArchCluster  Arch = "cluster"
)

// Spread is how firmly a shard's members are kept apart.
// +kubebuilder:validation:Enum=Preferred;Required;None
type Spread string

// The degrees of spread.
const (
	SpreadPreferred Spread = "Preferred"
	SpreadRequired  Spread = "Required"
	SpreadNone      Spread = "None"
)

// Fencing is whether a primary that is cut off stops taking writes. Its schema has no type, since YAML reads a bare Off
// as false.
// +kubebuilder:validation:Type=""
// +kubebuilder:pruning:PreserveUnknownFields
// +kubebuilder:validation:Enum=Strict;Disabled;Off;false
type Fencing string

// The fencing modes.
const (
	FencingStrict   Fencing = "Strict"
	FencingDisabled Fencing = "Disabled"
	// FencingOff is the same as FencingDisabled.
	FencingOff Fencing = "Off"
)

// Enabled reports whether a primary that is cut off stops taking writes.
func (f Fencing) Enabled() bool { return f != FencingDisabled && f != FencingOff }

// UnmarshalJSON implements json.Unmarshaler. It reads false as Off.
func (f *Fencing) UnmarshalJSON(raw []byte) error {
	if string(raw) == "false" {
		*f = FencingOff
		return nil
	}
	return json.Unmarshal(raw, (*string)(f))
}

// ValkeySpec is what an instance should be.
//
// +kubebuilder:validation:XValidation:rule="(self.arch == 'cluster') == (oldSelf.arch == 'cluster')",fieldPath=".arch",message="cannot change to or from cluster: create a new instance whose spec.source.instanceName names this one, and cut over"
// +kubebuilder:validation:XValidation:rule="!has(self.shards) || self.arch == 'cluster'",fieldPath=".shards",message="only a cluster has shards: remove shards, or set arch: cluster"
// +kubebuilder:validation:XValidation:rule="self.arch != 'failover' || !has(self.replicasPerShard) || self.replicasPerShard >= 1",fieldPath=".replicasPerShard",message="failover needs a replica to fail over to: set at least 1, or use arch: replica"
// +kubebuilder:validation:XValidation:rule="!has(self.sentinel) || self.arch == 'failover'",fieldPath=".sentinel",message="only failover has Sentinels: remove sentinel, or set arch: failover"
// +kubebuilder:validation:XValidation:rule="self.arch != 'failover' || oldSelf.arch != 'failover' || (has(self.sentinel) && has(self.sentinel.groupName) ? self.sentinel.groupName : \"\") == (has(oldSelf.sentinel) && has(oldSelf.sentinel.groupName) ? oldSelf.sentinel.groupName : \"\")",fieldPath=".sentinel.groupName",message="cannot change while Sentinels watch the instance: set it back, or convert to arch: replica, wait until that is Ready, and then convert to failover with the new name"
// +kubebuilder:validation:XValidation:rule="!has(self.stopped) || !self.stopped || has(self.storage)",fieldPath=".stopped",message="stopping an instance without storage would lose its data: remove stopped, or delete the instance"
// +kubebuilder:validation:XValidation:rule="(has(self.access) && has(self.access.ipFamily) ? self.access.ipFamily : \"\") == (has(oldSelf.access) && has(oldSelf.access.ipFamily) ? oldSelf.access.ipFamily : \"\")",fieldPath=".access.ipFamily",message="cannot change: create a new instance and move the data"
// +kubebuilder:validation:XValidation:rule="!has(self.access) || !has(self.access.nodePorts) || size(self.access.nodePorts) == 0 || size(self.access.nodePorts) >= (self.arch == 'cluster' ? self.?scale.orValue(self.?shards.orValue(3)) * (1 + self.?replicasPerShard.orValue(1)) : 1 + self.?scale.orValue(self.?replicasPerShard.orValue(1))) + (self.arch == 'failover' && self.?sentinel.?sharedName.orValue(\"\") == \"\" ? self.?sentinel.?replicas.orValue(3) : 0)",fieldPath=".access.nodePorts",message="too few: list one port for each member and each Sentinel, or none"
// +kubebuilder:validation:XValidation:rule="!has(self.scale) || self.arch != 'cluster' || self.scale >= 3",fieldPath=".scale",message="counts the shards of a cluster: set from 3 to 128"
// +kubebuilder:validation:XValidation:rule="!has(self.scale) || self.arch == 'cluster' || self.scale <= 5 && (self.arch == 'replica' || self.scale >= 1)",fieldPath=".scale",message="counts the replicas beside the primary: set at most 5, and at least 1 for failover"
// +kubebuilder:validation:XValidation:rule="!self.?autoscaling.?maxShards.hasValue() || self.arch == 'cluster'",fieldPath=".autoscaling.maxShards",message="only a cluster has shards: remove maxShards"
// +kubebuilder:validation:XValidation:rule="!self.?autoscaling.?maxStorage.hasValue() || has(self.storage)",fieldPath=".autoscaling.maxStorage",message="the instance has no volumes to grow: set storage, or remove maxStorage"
// +kubebuilder:validation:XValidation:rule="!self.?autoscaling.?maxMemory.hasValue() || has(self.resources) && has(self.resources.limits) && 'memory' in self.resources.limits",fieldPath=".autoscaling.maxMemory",message="memory grows from a limit: set resources.limits.memory, or remove maxMemory"
type ValkeySpec struct {
	// Arch is `replica` (the operator fails over), `failover` (Sentinel does) or `cluster` (sharded). `replica` and
	// `failover` convert into each other; the way to or from `cluster` is a new instance with `source.instanceName`. Default `replica`.
	// +kubebuilder:default=replica
	// +optional
	Arch Arch `json:"arch,omitempty"`
	// Shards is the number of shards of a `cluster`. Default 3.
	// +kubebuilder:validation:Minimum=3
	// +kubebuilder:validation:Maximum=128
	// +optional
	Shards *int32 `json:"shards,omitempty"`
	// ReplicasPerShard is the number of copies beside each primary. Default 1.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=5
	// +optional
	ReplicasPerShard *int32 `json:"replicasPerShard,omitempty"`
	// Scale is what `kubectl scale`, a HorizontalPodAutoscaler and KEDA set. It overrides `shards` in a `cluster`, and
	// `replicasPerShard` elsewhere. An autoscaler cannot read the instance until it has a value. Default: none.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=128
	// +optional
	Scale *int32 `json:"scale,omitempty"`
	// Autoscaling lets memory, shards and volumes grow with the data. Default: nothing grows by itself.
	// +optional
	Autoscaling *Autoscaling `json:"autoscaling,omitempty"`

	// Image is a Valkey image, 8.0 or later. Default: the operator's `--default-image`. That is pinned at creation, so
	// that no operator upgrade changes it.
	// +kubebuilder:validation:Pattern=`^\S*$`
	// +optional
	Image string `json:"image,omitempty"`
	// ImagePullPolicy applies to the Valkey image. Default IfNotPresent.
	// +kubebuilder:validation:Enum=Always;IfNotPresent;Never
	// +optional
	ImagePullPolicy corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	// ImagePullSecrets are the registry credentials of every pod. Default: none.
	// +optional
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	// Resources are those of the server container. Unless `config` sets `maxmemory`, it is a safe share of the memory
	// limit. CPU and memory change in place where Kubernetes allows it. Default: no requests and no limits, and so no
	// `maxmemory`.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`

	// Config holds valkey.conf options, with keys in any letter case. Values are strings, numbers or booleans; sizes take
	// Valkey's units or Kubernetes'. What the server can change live is set live; the rest rolls the pods. Default: the
	// server's own values, except for the options that docs/changes.md lists.
	// +optional
	Config Config `json:"config,omitempty"`
	// Modules are loaded at start. Changing them rolls the pods. Default: JSON, Bloom and search, if the image has them in
	// `/usr/lib/valkey`, as `valkey/valkey-bundle` does. An instance that the first release created has none by default.
	// +kubebuilder:validation:MaxItems=32
	// +optional
	Modules []Module `json:"modules,omitempty"`

	// FailureTimeout is the silence after which a primary counts as dead, from 1s to 10m. Default 3s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m))+$') && duration(self) >= duration('1s') && duration(self) <= duration('10m')",message="must be a duration from 1s to 10m, such as 3s"
	// +optional
	FailureTimeout *metav1.Duration `json:"failureTimeout,omitempty"`
	// BusyTimeout is how long a live server may be too busy to answer, from 1s to 24h. Its script is then killed or,
	// failing that, a replica takes over. Default 60s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('24h')",message="must be a duration from 1s to 24h, such as 60s"
	// +optional
	BusyTimeout *metav1.Duration `json:"busyTimeout,omitempty"`
	// Fencing is `Strict` (the default: a primary that is cut off stops taking writes before another is promoted)
	// or `Disabled` (it keeps taking writes, which are lost if another is promoted). `Off` is the same as `Disabled`.
	// A `cluster` is always `Strict`.
	// +optional
	Fencing Fencing `json:"fencing,omitempty"`

	// Storage gives each member a volume, with the append-only file on. Adding or removing it replaces the members
	// one at a time. Default: none, so data lives in memory only.
	// +optional
	Storage *Storage `json:"storage,omitempty"`
	// Access is how clients reach the instance. Default: through ClusterIP Services, with a password.
	// +optional
	Access *Access `json:"access,omitempty"`
	// TLS puts TLS on every link. It can be added or removed while the instance runs. Default: no TLS.
	// +optional
	TLS *TLS `json:"tls,omitempty"`
	// Sentinel configures the Sentinels of a `failover` instance. Default: three Sentinels of the instance's own.
	// +optional
	Sentinel *Sentinel `json:"sentinel,omitempty"`

	// Spread keeps a shard's members on different nodes and zones: `Preferred` (the default), `Required` (never
	// two on a node) or `None`.
	// +optional
	Spread Spread `json:"spread,omitempty"`
	// DisruptionBudget controls the PodDisruptionBudgets. Default: each shard has one, and so do the Sentinels.
	// +optional
	DisruptionBudget *DisruptionBudget `json:"disruptionBudget,omitempty"`
	// PodTemplate is a strategic-merge patch of the members' pod template: labels, nodeSelector, tolerations, affinity,
	// sidecars and so on. It may not change the server's command, image, resources or probes, nor Valkeeper's labels or
	// volumes. Running pods get its labels and annotations in place. Default: none.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	PodTemplate *runtime.RawExtension `json:"podTemplate,omitempty"`
	// CommonLabels are put on every object of the instance, including its pods, claims and Jobs. Changing them restarts
	// nothing. Default: none.
	// +kubebuilder:validation:MaxProperties=64
	// +optional
	CommonLabels map[string]string `json:"commonLabels,omitempty"`
	// CommonAnnotations are put on the same objects as `commonLabels`. Default: none.
	// +kubebuilder:validation:MaxProperties=64
	// +optional
	CommonAnnotations map[string]string `json:"commonAnnotations,omitempty"`

	// Metrics adds a Prometheus exporter to each member. Default: no exporter.
	// +optional
	Metrics *Metrics `json:"metrics,omitempty"`
	// Backup is where backups go, and when. Default: no scheduled backups, and a ValkeyBackup must name its own bucket.
	// +optional
	Backup *Backup `json:"backup,omitempty"`
	// RestoreFrom is the data that a new instance starts with. An instance restores only once. If it finds retained
	// volumes, or has already started without this data, it has the condition `RestoreSkipped`. Default: it starts empty.
	// +optional
	RestoreFrom *RestoreFrom `json:"restoreFrom,omitempty"`

	// Source is another Redis or Valkey to copy and then follow. Clients may only read until the cutover. It needs Valkey
	// 8.1 or later. Default: none.
	// +optional
	Source *Source `json:"source,omitempty"`

	// MaintenanceWindow is when rolls and reshards may start. Repairs, drains, password changes and `restartedAt` never
	// wait for it. Default: at any time.
	// +optional
	MaintenanceWindow *MaintenanceWindow `json:"maintenanceWindow,omitempty"`
	// DeletionProtection refuses the deletion of this resource. Its namespace can still be deleted. Default false.
	// +optional
	DeletionProtection bool `json:"deletionProtection,omitempty"`
	// Stopped saves the data, stops every pod and keeps the volumes. It needs `storage`. Default false.
	// +optional
	Stopped bool `json:"stopped,omitempty"`
	// Paused makes the operator report but change nothing. Deletion still finishes. Default false.
	// +optional
	Paused bool `json:"paused,omitempty"`
	// RestartedAt rolls the pods whenever it takes a new value. Clearing it does not. Default: none.
	// +optional
	RestartedAt string `json:"restartedAt,omitempty"`
}

// Module is a Valkey module to load.
type Module struct {
	// Path is where the module's file is in the server container.
	// +kubebuilder:validation:MinLength=1
	Path string `json:"path"`
	// Args are passed to the module. Default: none.
	// +optional
	Args []string `json:"args,omitempty"`
}

// Storage describes each member's volume.
type Storage struct {
	// Size is the size of each volume. Volumes grow in place, and are replaced one at a time to shrink. Default 1Gi.
	// +kubebuilder:default="1Gi"
	// +kubebuilder:validation:XValidation:rule="quantity(string(self)).isGreaterThan(quantity('0'))",message="must be more than zero, such as 10Gi"
	// +optional
	Size resource.Quantity `json:"size,omitzero"`
	// StorageClassName is the class of the volumes. Changing it replaces them one at a time. Default: the Kubernetes
	// cluster's default class.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	StorageClassName *string `json:"storageClassName,omitempty"`
	// Retain keeps the volumes when the instance is deleted, and an instance of the same name finds its data
	// and its passwords again. Default true.
	// +optional
	Retain *bool `json:"retain,omitempty"`
	// Annotations are put on the volume claims. Default: none.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Sentinel configures the Sentinels of a failover instance.
//
// +kubebuilder:validation:XValidation:rule="!has(self.quorum) || self.?sharedName.orValue(\"\") != \"\" || self.quorum <= self.?replicas.orValue(3)",fieldPath=".quorum",message="cannot exceed sentinel.replicas: lower it or leave it out"
// +kubebuilder:validation:XValidation:rule="self.?sharedName.orValue(\"\") == \"\" || !has(self.replicas)",fieldPath=".replicas",message="shared Sentinels have their own count: set replicas on the ValkeySentinel"
// +kubebuilder:validation:XValidation:rule="self.?sharedName.orValue(\"\") == \"\" || !self.?anonymous.orValue(false)",fieldPath=".anonymous",message="shared Sentinels have their own password: set access.anonymous on the ValkeySentinel"
type Sentinel struct {
	// SharedName is a ValkeySentinel, in this namespace, to use instead of Sentinels of the instance's own. Default: none.
	// +kubebuilder:validation:MaxLength=35
	// +optional
	SharedName string `json:"sharedName,omitempty"`
	// GroupName is the name by which clients ask the Sentinels for the primary, such as `mymaster`. Default
	// `<namespace>.<name>`. It cannot change while the instance is a `failover`.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:XValidation:rule="self.matches('^[-A-Za-z0-9._]*$')",message="may hold only letters, digits, '-', '_' and '.'"
	// +optional
	GroupName string `json:"groupName,omitempty"`
	// Anonymous lets clients ask the Sentinels read-only questions without a password. The data still needs one.
	// Default false.
	// +optional
	Anonymous bool `json:"anonymous,omitempty"`
	// Replicas is the number of Sentinels. Default 3.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`
	// Quorum is how many Sentinels must find the primary down. Default: a majority.
	// +kubebuilder:validation:Minimum=1
	// +optional
	Quorum *int32 `json:"quorum,omitempty"`
	// Resources are those of the Sentinel container. Default: none, unless a quota or LimitRange of the namespace requires
	// them.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	// Config takes `failover-timeout` (milliseconds) and `parallel-syncs`. Default: `failover-timeout` is
	// `spec.failureTimeout` but at least 3s, and all replicas sync at once.
	// +optional
	Config Config `json:"config,omitempty"`
	// PodTemplate is a strategic-merge patch of the Sentinels' pod template, with the limits of `spec.podTemplate`.
	// Default: none.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	PodTemplate *runtime.RawExtension `json:"podTemplate,omitempty"`
}

// Metrics configures the redis_exporter sidecar of the data members.
type Metrics struct {
	// Enabled adds the container `metrics`, which serves on port 9121. Changing it rolls the pods. Default false.
	// +optional
	Enabled bool `json:"enabled,omitempty"`
	// Image is a redis_exporter image. Default: the operator's `--default-exporter-image`. That is pinned, so that no
	// operator upgrade changes it.
	// +kubebuilder:validation:Pattern=`^\S*$`
	// +optional
	Image string `json:"image,omitempty"`
	// Resources are those of the exporter's container. Default: a request or limit wherever the server has one, of at most
	// 200m and 48Mi, adjusted to the namespace's quotas and LimitRanges.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
}

// DisruptionBudget controls an instance's PodDisruptionBudgets.
type DisruptionBudget struct {
	// Enabled lets a drain take one member of each shard, and one Sentinel, at a time. Default true.
	// +optional
	Enabled *bool `json:"enabled,omitempty"`
}
