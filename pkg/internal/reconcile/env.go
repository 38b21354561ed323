package reconcile

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/certs"
	"valkeeper.dev/valkeeper/pkg/controller/accounts"
	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// Env is all that a reconcile can reach. Calls may block, and each implementation sets its own time limits.
type Env struct {
	Runtime
	Store     Store
	Workloads Workloads
	Pods      Pods
	Effects   Effects
	Reporter  Reporter
	Agents    Agents
	// Grantor answers primaries that ask for a lease. The reconcile tells it which one is recorded.
	Grantor *agents.Grantor
	Cache   *Cache
	Log     *zap.Logger

	// LostNodeTimeout is how long a memory-only member may sit on a silent node.
	LostNodeTimeout time.Duration
	// AgentImage is in the pods that a spec is validated by.
	AgentImage string
	// DefaultImage and DefaultExporterImage are for new instances. Empty means the built-in one.
	DefaultImage, DefaultExporterImage string

	// Each of these is called only for an instance that uses the feature, and may otherwise be nil.
	Users        Users
	Certificates Certificates
	Access       Access
	Sharing      Sharing
	Restores     Restores
	Backups      Backups
	Sources      Sources
}

// Runtime is time, randomness and concurrency.
type Runtime interface {
	Now() time.Time
	// NewPassword returns text that no one can guess.
	NewPassword() string
	// Parallel runs job(0) to job(n-1), in any order or side by side, and returns when all have ended.
	Parallel(n int, job func(i int))
	// Overlap runs work. If that is slow, it calls meanwhile from time to time, one call after the other. It returns when
	// both have ended.
	Overlap(work, meanwhile func())
}

// Store holds what the operator keeps in Kubernetes about an instance. A save fails unless the object is still at the
// version that it replaces, and returns the new version.
type Store interface {
	// Load may read from a cache that lags. With an error it returns what it could read.
	Load(ctx context.Context) (Stored, error)
	SaveState(ctx context.Context, s state.State, replaces uint64) (uint64, error)
	SaveInternal(ctx context.Context, credentials state.Credentials, checkpoint state.Checkpoint, replaces uint64) (uint64, error)
	SaveConfig(ctx context.Context, credentials state.Credentials, bundle *protocol.Bundle, replaces uint64) (uint64, error)
	// SaveRetained stores what is to stay for as long as any of the claims does, or deletes it if there are none. It writes only
	// if something differs.
	SaveRetained(ctx context.Context, retained state.Retained, claims []Ref) error
	// LiveStateVersion asks the API server. It returns zero if there is no state.
	LiveStateVersion(ctx context.Context) (uint64, error)
}

// ErrOutOfTime is for an object whose turn did not come before the deadline.
var ErrOutOfTime = errors.New("making the objects of its members")

// Workloads are the objects that an instance is made of. An apply writes only if the object differs.
type Workloads interface {
	// Observe reads the caches.
	Observe(ctx context.Context) Objects
	// CheckNames returns a *kube.TakenError for each desired object whose name something else has.
	CheckNames(ctx context.Context, desired Desired) []error
	// ApplySupport applies what pods need before they start: their Services, claims, budgets and network policy.
	ApplySupport(ctx context.Context, desired Desired, deadline time.Time) []error
	// ApplyStatefulSet keeps an existing claim template, and leaves alone a StatefulSet that is to gain or lose one.
	ApplyStatefulSet(ctx context.Context, desired Desired, set render.Set) error
	// Orphan deletes a StatefulSet and leaves its pods running, unless Kubernetes would refuse its successor.
	Orphan(ctx context.Context, old Ref, desired Desired, successor render.Set) error
	// ApplyConnection applies the Secret that tells clients how to connect.
	ApplyConnection(ctx context.Context, connection render.Connection, password string) error
	// Surplus lists the instance's objects that are not desired, apart from StatefulSets and claims.
	Surplus(desired Desired) []Ref
	// Delete removes the object with that UID, and no later one of its name.
	Delete(ctx context.Context, object Ref) error
}

// ErrResizeRefused is for a pod that the API server will not resize in place.
var ErrResizeRefused = errors.New("it will be replaced instead")

// Pods changes members' pods. Each write has the pod's UID as a precondition.
type Pods interface {
	// Live asks the API server. It returns the zero value if there is no such pod.
	Live(ctx context.Context, name string) (LivePod, error)
	// Delete gives the pod that long to shut down, or its own grace period for nil.
	Delete(ctx context.Context, m plan.Member, grace *time.Duration) error
	// SetRole sets the role label, and Pod.Term with it.
	SetRole(ctx context.Context, m plan.Member, role api.Role, term int64) error
	ClearPromote(ctx context.Context, m plan.Member) error
	Resize(ctx context.Context, m plan.Member, resize plan.Resize) error
	// Remount has the kubelet mount the stored bundle now, and sets Pod.Remounted.
	Remount(ctx context.Context, m plan.Member, generation int64) error
}

// Effects are the writes that only the lifecycle may ask for. Each writes only if something differs.
type Effects interface {
	SetFinalizer(ctx context.Context, wanted bool) error
	OpenServices(ctx context.Context, desired Desired) Result
	// CloseServices makes the client Services route nowhere. It creates none for an instance that is being deleted.
	CloseServices(ctx context.Context, desired Desired) Result
	// RouteTo makes the main client Service select one pod, if it is open. OpenServices puts its selector back.
	RouteTo(ctx context.Context, desired Desired, m plan.Member) error
	// AwaitRoutes returns once the members' nodes route the client Services, or after a few seconds.
	AwaitRoutes(ctx context.Context, desired Desired, members []plan.Member)
}

// Reporter is how a reconcile answers the person who owns the resource.
type Reporter interface {
	WriteStatus(ctx context.Context, status Status) error
	ClearAcceptDataLoss(ctx context.Context) error
	// Event makes an Event of a step's Reason, Why, Warning and Annotations.
	Event(step plan.Step)
	// PrimaryChanged counts a handover or failover, given as its Event reason, and how long the shard had no primary.
	PrimaryChanged(reason string, vacant time.Duration)
}

// Agents are those of the instance's pods.
type Agents interface {
	// Connect makes the connections exactly those to the targets.
	Connect(targets []agents.Target, keys protocol.Keys)
	// Poll asks every connected agent for a fresh report, and returns the answers by pod.
	Poll(ctx context.Context) map[string]agents.Answer
	Push(ctx context.Context, m plan.Member, bundle *protocol.Bundle) error
	Order(ctx context.Context, m plan.Member, order protocol.Order) error
	Check(ctx context.Context, m plan.Member, check protocol.Check) (protocol.CheckResult, error)
}

// Users is the link to the controller of ValkeyUsers.
type Users interface {
	// Declare reads the passwords and rules of the users that are not being deleted.
	Declare(ctx context.Context, users []*api.ValkeyUser) ([]accounts.Declaration, Result)
	Post(posting accounts.Posting)
}

// Certificates is the source that spec.tls names.
type Certificates interface {
	// Read returns the certificate in spec.tls.secretName, or nil and why not.
	Read(ctx context.Context, settings *api.TLS) (*certs.Pair, Result)
	// Obtain reads, requests or issues the servers' certificate. It returns nil and why if there is none to use. needed are
	// the hosts that clients are sent to.
	Obtain(ctx context.Context, desired Desired, pods []render.Placement, current *protocol.TLS) (pair *certs.Pair, needed []string, result Result)
	// LeaveIssuer takes the instance's Secrets back from cert-manager.
	LeaveIssuer(ctx context.Context, next *api.TLS) error
}

// Access is what Kubernetes has given the instance for clients outside the cluster.
type Access interface {
	// ExternalEndpoint returns where such clients reach a pod, or zero if that is not known yet.
	ExternalEndpoint(desired Desired, m plan.Member) protocol.Endpoint
	// PendingLoadBalancer names a Service whose load balancer has no address yet, or "".
	PendingLoadBalancer(desired Desired) string
}

// Sharing finds ValkeySentinels.
type Sharing interface {
	Sentinel(name string) (SharedSentinel, bool)
}

// Restores finds backups and runs the Jobs that load them.
type Restores interface {
	// Locate finds the backup that a spec names. The result says why it is not found.
	Locate(ctx context.Context, wanted spec.Spec) (Source, Result)
	// SyncJob returns how an attempt's Job is doing, and deletes the instance's other Jobs.
	SyncJob(ctx context.Context, restore state.Restore) (plan.Job, Result)
	StartJob(ctx context.Context, restore state.Restore) error
}

// Sources reads what spec.source refers to, and runs the follower.
type Sources interface {
	// Reach returns how to connect to a source, or nil and why if that is known.
	Reach(ctx context.Context, source api.Source) (*protocol.Upstream, Result)
	ApplyFollower(ctx context.Context, desired Desired) error
}

// Backups are the ValkeyBackups of the instance.
type Backups interface {
	List() []plan.Backup
	Create(ctx context.Context, desired Desired, due time.Time) error
	Delete(ctx context.Context, name string) error
}
