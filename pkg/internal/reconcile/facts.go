package reconcile

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Resource is the Valkey or ValkeySentinel that a reconcile is about. The reconcile changes nothing that it points to.
type Resource struct {
	Namespace, Name string
	UID             types.UID
	Generation      int64
	Created         time.Time
	Deleting        bool
	HasFinalizer    bool
	Spec            spec.Spec
	Status          Status
	// AcceptDataLoss, RotatePasswords and Confirm are the values of those annotations.
	AcceptDataLoss, RotatePasswords, Confirm string

	// Users and Backups are those that name the instance.
	Users   []*api.ValkeyUser
	Backups []*api.ValkeyBackup
	// Standbys name the instances whose source this one is.
	Standbys []string
	// SucceededAt is when one of them last cut over from it, or zero.
	SucceededAt time.Time
	// Sharers are the instances that use this ValkeySentinel.
	Sharers []Sharer
	// NodesHidden is true when the operator may not read Nodes.
	NodesHidden bool
	// Orphaning is true when it is being deleted without its objects.
	Orphaning bool
}

// Status is that of a Valkey or a ValkeySentinel.
type Status struct {
	api.ValkeyStatus
	// Instances are a ValkeySentinel's sharers.
	Instances []string
}

// Stored is what the Store holds. The reconcile changes nothing that it points to.
type Stored struct {
	// State is nil if the ConfigMap is missing or unreadable.
	State       *state.State
	StateRecord Record
	Internal    InternalSecret
	Config      ConfigSecret
	// DefaultPassword and SentinelPassword are those in the instance's own connection Secret, if it exists.
	DefaultPassword, SentinelPassword string
	// Retained is read only while neither Secret has credentials.
	Retained state.Retained
}

// Record describes one stored object. It is zero if that does not exist.
type Record struct {
	// Version rises with every write.
	Version uint64
	// Drifted is true if the object must be written even with the same content, such as to put a label back.
	Drifted bool
}

// InternalSecret is <name>-internal. Credentials have no keys if they are missing or incomplete.
type InternalSecret struct {
	Record
	Credentials state.Credentials
	Checkpoint  state.Checkpoint
}

// ConfigSecret is <name>-config, which the pods mount.
type ConfigSecret struct {
	Record
	Credentials state.Credentials
	// Bundle is nil if it is missing or unreadable.
	Bundle *protocol.Bundle
	// Unowned is true if the Secret exists and this resource is not its controller.
	Unowned bool
}

// Objects are what Kubernetes shows of an instance, each list in the order of its names.
type Objects struct {
	Sets   []StatefulSet
	Pods   []Pod
	Claims []Claim
	// Followers are the follower's pods that are not on their way out. FollowerRefusal is why Kubernetes makes none, or "".
	Followers       []Pod
	FollowerRefusal string
	// ServiceIPs holds the IP of each member's Service, by pod.
	ServiceIPs map[string]string
	// ServicesOpen is true if any client Service routes.
	ServicesOpen bool
}

// Owner is who controls an object.
type Owner int

// The kinds of owner.
const (
	OwnedByInstance Owner = iota
	// Unowned objects, such as retained claims, carry the instance's label and may be adopted.
	Unowned
	OwnedByOther
)

// StatefulSet is that of a shard or of the Sentinels.
type StatefulSet struct {
	Name       string
	UID        types.UID
	Generation int64
	Owner      Owner
	Replicas   int
	// Image is the server's.
	Image string
	// Template is the stamp that a pod created now would get, or zero while the StatefulSet is catching up.
	Template spec.Stamp
	// Volumes are those of its claim template.
	Volumes     plan.Volumes
	Terminating bool
	// Refusal is why Kubernetes has not made a pod that it lacks, or "".
	Refusal string
}

// Pod is a member's pod. The reconcile sets CannotResize if the API server has refused a resize.
type Pod struct {
	Name string
	plan.Pod
	// Term is the one in which it was labelled as the primary, or zero.
	Term int64
	// ServerReady is true if the kubelet finds the server's container well.
	ServerReady bool
	// HasVolume is true if its data is on a claim.
	HasVolume bool
	// DiskLimit is the container's limit of ephemeral storage.
	DiskLimit int64
	// Remounted is the generation that Pods.Remount was last called with.
	Remounted int64
}

// LivePod is a pod as the API server has it now.
type LivePod struct {
	UID         types.UID
	Terminating bool
	Grace       time.Duration
}

// Claim is a volume claim.
type Claim struct {
	Name  string
	Owner Owner
	plan.Claim
}

// The kinds of object that hold or serve data.
const (
	KindStatefulSet = "StatefulSet"
	KindClaim       = "PersistentVolumeClaim"
)

// Ref names one object.
type Ref struct {
	Kind, Name string
	UID        types.UID
}

// Desired is what the instance's objects are rendered from.
type Desired struct {
	// Spec is the accepted one, which may be behind the resource's.
	Spec      spec.Spec
	Restoring bool
	Follower  bool
	Sets      []render.Set
	// Related names the other resources whose pods talk to this one's.
	Related []string
	// Inherited reports whether a volume may hold data from before the instance.
	Inherited func(*plan.Claim) bool
	// ServedPorts are those that the servers have now.
	ServedPorts protocol.Ports
	// KeepsCertificates is false once TLS has been removed for good.
	KeepsCertificates bool
	// OtherStorage lists the shards whose StatefulSets are to have other storage than the spec for now.
	OtherStorage []ShardStorage
	// Obsolete are the claims that are about to be replaced, and so are not grown.
	Obsolete []types.UID
}

// ShardStorage is that of one shard, or nil for none.
type ShardStorage struct {
	Shard   int
	Storage *api.Storage
}

// StorageOf returns what a set's StatefulSet is to give its pods, or nil for no volume.
func (d Desired) StorageOf(set render.Set) *api.Storage {
	if set.Sentinel {
		return nil
	}
	if i := slices.IndexFunc(d.OtherStorage, func(other ShardStorage) bool { return other.Shard == set.Shard }); i >= 0 {
		return d.OtherStorage[i].Storage
	}
	return d.Spec.Storage
}

// Sharer is an instance that names a ValkeySentinel, or still runs on a spec that did.
type Sharer struct {
	Name string
	// Bundle is its published one, or nil.
	Bundle *protocol.Bundle
}

// SharedSentinel is a ValkeySentinel as an instance sees it.
type SharedSentinel struct {
	HasTLS bool
	// Serving is true if it has formed and is not being deleted.
	Serving bool
	// Bundle is its published one, or nil.
	Bundle   *protocol.Bundle
	Password string
	// Claims holds, for each group name that a spec asks for, the instance that has the best claim to it.
	Claims map[string]string
	// Pods are set even if the resource is gone.
	Pods []Pod
}

// Source is the backup that a restore starts from.
type Source struct {
	// Found is true once Restore.From, Restore.PodTemplate and Contents are known.
	Found    bool
	Restore  state.Restore
	Contents api.Contents
	// Inspecting is true if a Job reads the backup's manifest.
	Inspecting bool
}
