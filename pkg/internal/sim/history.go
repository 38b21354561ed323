package sim

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// History is an instance and what befalls it. The seed decides all that the rest leaves open, such as timing.
type History struct {
	Seed uint64
	Setting
	Faults []Fault
}

// ReadHistory reads what Write wrote. Unlike a seed, that stays the same history when kinds of fault are added.
func ReadHistory(path string) (h History, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return h, err
	}
	err = json.Unmarshal(content, &h)
	return h, err
}

// Write stores a history as JSON.
func (h History) Write(path string) error {
	content, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(content, '\n'), 0o644)
}

// Setting is the instance, and the machines that it runs on.
type Setting struct {
	Arch     api.Arch
	Storage  Storage
	Replicas int32
	Timeout  time.Duration
	Nodes    int
	// Skew bounds how far each clock is off.
	Skew time.Duration
	// Latency is that of the network, CommandTime that of a server, and DiskTime that of a write to a disk.
	Latency, CommandTime, DiskTime, ReconcileTime time.Duration
	// Lag is how long a write takes to reach a replica, beyond the network's latency.
	Lag time.Duration
	// Transfer is the longest time to save, send or load a shard's data. It stands for the data's size.
	Transfer time.Duration
}

// Storage is where an instance keeps its data.
type Storage string

// The kinds of storage.
const (
	Memory    Storage = "memory"
	AOF       Storage = "AOF"
	Snapshots Storage = "snapshots"
)

// busyTimeout is far below the default, so that faults outlast it often.
const busyTimeout = 12 * time.Second

func (s Setting) String() string {
	return fmt.Sprintf("%s on %s, %d replica(s), failureTimeout %s, %d nodes, %s to copy the data", s.Arch, s.Storage, s.Replicas, s.Timeout, s.Nodes, s.Transfer)
}

func (s Setting) spec() spec.Spec {
	wanted := api.ValkeySpec{
		Arch: s.Arch, ReplicasPerShard: &s.Replicas,
		FailureTimeout: &metav1.Duration{Duration: s.Timeout}, BusyTimeout: &metav1.Duration{Duration: busyTimeout},
	}
	if s.Storage != Memory {
		wanted.Storage = &api.Storage{Size: resource.MustParse("1Gi")}
	}
	if s.Storage == Snapshots {
		wanted.Config = withoutAOF()
	}
	return spec.Spec{ValkeySpec: wanted}
}

// Fault is one thing that goes wrong, or that a person does.
type Fault struct {
	// Kind is the name of one of Kinds.
	Kind string
	// Fresh begins an episode: the faults before it end, and the instance becomes Ready.
	Fresh bool `json:",omitempty"`
	// After is the time since the fault before, or since the episode began.
	After time.Duration
	// Step, if set, is the step of a protocol that the fault then waits for.
	Step Step `json:",omitempty"`
	// Target is whom it hits, in the given shard or in that of the step.
	Target Target
	Shard  int
	// Lasts is for the kinds that end.
	Lasts time.Duration
	// Choice makes the kind's other choices.
	Choice uint64
}

// Target is a pod by its part.
type Target string

// The targets.
const (
	aPrimary  Target = "primary"
	aReplica  Target = "replica"
	aSentinel Target = "Sentinel"
	// theActor is the pod that has taken the step, or else the one that the last fault hit.
	theActor Target = "actor"
	// theIncumbent is the member that was the primary when the episode began, and theHeir its first replica.
	theIncumbent Target = "incumbent"
	theHeir      Target = "heir"
)

// Step is a moment in a protocol.
type Step string

// The steps.
const (
	stepPaused      Step = "a primary pauses its writes"
	stepPromoted    Step = "a server becomes a primary"
	stepRecorded    Step = "a volume's record is written"
	stepSyncing     Step = "a full sync begins"
	stepTerminating Step = "a pod gets SIGTERM"
	stepMoved       Step = "slots move"
	stepOrdered     Step = "the operator calls an agent"
	stepWritten     Step = "the operator writes an object"
	stepSwitched    Step = "a server switches TLS on or off"
)
