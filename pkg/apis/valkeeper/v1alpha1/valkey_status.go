package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Phase is a state of an instance's lifecycle.
type Phase string

// The phases of an instance.
const (
	PhasePending      Phase = "Pending"
	PhaseInitializing Phase = "Initializing"
	PhaseReady        Phase = "Ready"
	PhaseUpdating     Phase = "Updating"
	PhaseDegraded     Phase = "Degraded"
	PhaseStopped      Phase = "Stopped"
	PhaseDeleting     Phase = "Deleting"
)

// Role is what a pod does for its instance, and the value of LabelRole.
type Role string

// The roles.
const (
	RolePrimary  Role = "primary"
	RoleReplica  Role = "replica"
	RoleSentinel Role = "sentinel"
)

// ValkeyStatus is what the operator last saw of an instance.
type ValkeyStatus struct {
	// Phase is Pending, Initializing, Ready, Updating, Degraded, Stopped or Deleting.
	// +optional
	Phase Phase `json:"phase,omitempty"`
	// ObservedGeneration is the generation of the spec that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions are Ready, Available (every shard takes writes), Reconciling and Stalled (a person is needed).
	// An operator that may not read Nodes adds NodesVisible, as False. RestoreSkipped is there, as True, while the
	// instance ignores `spec.restoreFrom`.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Message says in one sentence what the operator is doing or waiting for.
	// +optional
	Message string `json:"message,omitempty"`
	// ReadyMembers counts the data members that are up, configured and in sync.
	// +optional
	ReadyMembers int32 `json:"readyMembers"`
	// DesiredMembers counts the data members that the spec asks for.
	// +optional
	DesiredMembers int32 `json:"desiredMembers"`
	// Version is the oldest Valkey version among the members.
	// +optional
	Version string `json:"version,omitempty"`
	// Binding names the Secret that holds what a client needs to connect.
	// +optional
	Binding *Binding `json:"binding,omitempty"`
	// Members lists the data members.
	// +optional
	Members []MemberStatus `json:"members,omitempty"`
	// Backup holds the last backup that completed and the last that failed.
	// +optional
	Backup *BackupStatus `json:"backup,omitempty"`

	// Source is how following `spec.source` goes.
	// +optional
	Source *SourceStatus `json:"source,omitempty"`
	// Changes are those of several stages that are under way.
	// +listType=map
	// +listMapKey=kind
	// +optional
	Changes []ChangeStatus `json:"changes,omitempty"`
	// HeldUntil is when the maintenance window opens, if a change waits for it.
	// +optional
	HeldUntil *metav1.Time `json:"heldUntil,omitempty"`
	// Autoscaling is what `spec.autoscaling` has granted beyond the rest of the spec.
	// +optional
	Autoscaling *AutoscalingStatus `json:"autoscaling,omitempty"`
	// Scale is the present number of what `spec.scale` counts: a cluster's shards, or else the replicas.
	// +optional
	Scale int32 `json:"scale,omitempty"`
	// Selector picks one pod for each of those. A HorizontalPodAutoscaler averages its metrics over them.
	// +optional
	Selector string `json:"selector,omitempty"`
}

// ChangeStatus is how far a change of several stages has come.
type ChangeStatus struct {
	// Kind is `TLS`, `Storage`, `CA` or `Keys`.
	Kind string `json:"kind"`
	// Stage names the present stage.
	Stage string `json:"stage"`
	// Since is when that began.
	Since metav1.Time `json:"since"`
	// Message numbers the stage, and says what it does or waits for.
	Message string `json:"message"`
}

// Binding names a connection Secret, as the Service Binding specification expects.
type Binding struct {
	// Name is the Secret's name.
	Name string `json:"name"`
}

// MemberStatus describes one data member.
type MemberStatus struct {
	// Pod is the member's pod.
	Pod string `json:"pod"`
	// Shard is the member's shard, counted from 0.
	Shard int32 `json:"shard"`
	// Role is `primary` or `replica`, and absent while the member is neither.
	// +optional
	Role Role `json:"role,omitempty"`
	// Node is the node that runs the pod.
	// +optional
	Node string `json:"node,omitempty"`
	// Address is the pod's IP and port.
	// +optional
	Address string `json:"address,omitempty"`
	// Ready is true when the member is up, configured and in sync.
	Ready bool `json:"ready"`
	// Reason says in one word why the member is not ready, such as `Syncing`, `CannotSave` or `NodeLost`.
	// +optional
	Reason MemberReason `json:"reason,omitempty"`
	// Message says the same in a sentence.
	// +optional
	Message string `json:"message,omitempty"`
	// Slots are the hash slots of a cluster's primary, such as `0-5460`.
	// +optional
	Slots string `json:"slots,omitempty"`
}
