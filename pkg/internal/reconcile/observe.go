package reconcile

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/internal/staged"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
	"valkeeper.dev/valkeeper/pkg/spec"
	"valkeeper.dev/valkeeper/pkg/state"
)

// observation is what a reconcile knows. It is a value: a part that stores something returns a new one.
type observation struct {
	resource Resource
	// usable is false if there is nothing to work on: no good spec, now or from before, or a name that is taken.
	usable bool
	// phase is the one that the reconcile starts from.
	phase api.Phase
	// wanted is the spec to work toward, which is the accepted one while the resource's is invalid.
	wanted spec.Spec
	// specIsHeld is true while that is so, or the instance is new.
	specIsHeld bool

	// state is the one to go by. Until it is first saved it may hold more than saved does.
	state   state.State
	saved   savedState
	secrets secrets
	// retained is what an earlier instance left with the volumes. It is zero once this one has stored its own credentials.
	retained state.Retained

	shared     shared
	objects    Objects
	answers    map[string]agents.Answer
	restoreJob plan.Job
	snapshot   *plan.Snapshot
}

func (o observation) formed() bool { return o.resource.HasFinalizer || o.usable && o.state.Formed }

func (o observation) paused() bool { return o.resource.Spec.Paused }

// instance is what bundles are rendered from.
func (o observation) instance() render.Instance {
	return render.Instance{
		Namespace: o.resource.Namespace, Name: o.resource.Name, Spec: o.state.Accepted,
		Restoring: o.state.Restore != nil, Following: o.state.SourceAllows().Follower == protocol.TaskFollow,
	}
}

// desired returns what should exist by the state.
func (o observation) desired() Desired {
	s := o.snapshot
	desired := Desired{Spec: o.state.Accepted, Restoring: o.state.Restore != nil, Inherited: s.Inherited, ServedPorts: o.servedPorts()}
	desired.KeepsCertificates = desired.Spec.TLS != nil || desired.ServedPorts.TLS != 0 || o.state.Changes.Has(staged.TLS)
	desired.Obsolete = o.state.Changes.Of(staged.Storage).Claims
	desired.Follower, desired.Related = o.runsFollower() && !desired.Spec.Stopped, slices.Concat(o.resource.sharerNames(), o.resource.Standbys)
	if name := desired.Spec.SharedSentinels(); name != "" {
		desired.Related = append(desired.Related, names.Shared(name))
	}
	for i, shard := range s.Shards {
		desired.Sets = append(desired.Sets, render.Set{Shard: i, Members: len(shard.Members), Shape: s.ShardShape(i), HoldsDrains: s.HoldsDrains(i)})
		if storage := s.ShardStorage(i); storage != desired.Spec.Storage {
			desired.OtherStorage = append(desired.OtherStorage, ShardStorage{i, storage})
		}
	}
	if count := len(s.Sentinels.Members); count > 0 {
		desired.Sets = append(desired.Sets, render.Set{Sentinel: true, Members: count, Shape: s.SentinelShape()})
	}
	return desired
}

// observe reads what is stored and what runs, and asks every agent. A member that does not answer is a fact in the
// snapshot, never an error.
func observe(ctx context.Context, env *Env, resource Resource) (observation, Result) {
	seen, inspecting, result := load(ctx, env, resource)
	seen.phase = lifecycle.Resume(resource.Status.Phase, seen.formed())
	if !seen.usable {
		return seen, result
	}
	seen.phase = lifecycle.Next(seen.phase, lifecycle.Usable)

	var found Result
	seen.shared, found = findShared(env.Sharing, seen)
	result = result.And(found)

	// The Job comes before the agents: once it has succeeded, any later report shows what it loaded.
	if inspecting && result.Waiting != "" {
		seen.restoreJob = plan.Job{Exists: true} // The source is about to change.
	} else if seen.state.Restore != nil {
		seen.restoreJob, found = env.Restores.SyncJob(ctx, *seen.state.Restore)
		result = result.And(found)
	}
	recognizePrimary(env, seen)
	return poll(ctx, env, seen), result
}

// refresh observes the objects and the agents again. The state stays.
func refresh(ctx context.Context, env *Env, seen observation) observation {
	seen.objects = env.Workloads.Observe(ctx)
	if name := seen.state.Accepted.SharedSentinels(); name != "" {
		sentinel, _ := env.Sharing.Sentinel(name)
		seen.shared.pods = sentinel.Pods
	}
	return poll(ctx, env, seen)
}

func poll(ctx context.Context, env *Env, seen observation) observation {
	targets := make([]agents.Target, 0, len(seen.objects.Pods)+len(seen.shared.pods))
	for _, pods := range [][]Pod{seen.objects.Pods, seen.shared.pods, seen.objects.Followers} {
		for _, pod := range pods {
			if pod.IP != "" {
				targets = append(targets, agents.Target{Name: pod.Name, IP: pod.IP, UID: pod.UID, Ready: pod.ServerReady})
			}
		}
	}
	env.Agents.Connect(targets, seen.secrets.credentials.Keys)
	seen.answers = env.Agents.Poll(ctx)
	env.Grantor.NoteOthers(sentinelsMayGrant(seen), env.Now())
	seen.snapshot = takeSnapshot(env, seen, env.Now())
	recognizePrimary(env, seen)
	return seen
}

// sentinelsMayGrant reports whether the instance has Sentinels, or had some that have yet to stop. One on a lost node must
// not hold up every failover.
func sentinelsMayGrant(seen observation) bool {
	return seen.state.Accepted.Authority() == protocol.BySentinel || slices.ContainsFunc(seen.objects.Pods, func(pod Pod) bool {
		return pod.Role == api.RoleSentinel && pod.Running && pod.Node.SilentSince.IsZero()
	})
}

// takeSnapshot lays out what has been observed by the state's shards.
func takeSnapshot(env *Env, seen observation, now time.Time) *plan.Snapshot {
	resource, bundle := seen.resource, seen.secrets.bundle
	s := &plan.Snapshot{
		Now: now, Created: resource.Created, Phase: seen.phase, State: seen.state, AcceptDataLoss: resource.AcceptDataLoss,
		Generation: bundle.Generation, FailureTimeout: bundle.FailureTimeout, RestoreJob: seen.restoreJob,
		LastVouch: env.Grantor.LastGrant(), LostNodeTimeout: env.LostNodeTimeout,
	}
	s.Leftovers, s.Claims = len(seen.objects.Pods), len(prunable(resource.Name, Objects{Claims: seen.objects.Claims}).Claims)
	for _, pod := range seen.objects.Pods {
		if pod.Terminating {
			s.Departing = append(s.Departing, plan.Member{Name: pod.Name, Pod: new(pod.Pod)})
		}
	}
	ownSet := func(name string, index, size int) plan.Set {
		set := plan.Set{Index: index, Name: name, Members: membersOf(env.Cache, &seen, seen.objects.Pods, name, index, size)}
		present := 0
		for _, m := range set.Members {
			if m.Pod != nil {
				present++
			}
		}
		s.Leftovers -= present
		sts := seen.objects.set(name)
		if sts != nil {
			set.UID, set.Template = sts.UID, renamed(sts.Template, seen.state)
		}
		// A template whose size has fallen behind does no harm until a claim is made from it.
		claimIsGoing := slices.ContainsFunc(set.Members, func(m plan.Member) bool { return m.Claim != nil && m.Claim.Terminating })
		if sts != nil && index != plan.NoShard && (claimIsGoing || seen.state.Changes.Has(staged.Storage)) {
			set.Volumes = new(sts.Volumes)
		}
		if sts != nil && sts.Terminating {
			set.Template, set.Volumes = spec.Stamp{}, nil
		}
		// The StatefulSet of a stopped instance wants no pod, so that time is no shortage.
		if sts != nil && present < size && sts.Replicas > 0 {
			set.ShortSince, set.Refusal = env.Cache.shortSince(sts, now), sts.Refusal
		} else {
			delete(env.Cache.shortages, name)
		}
		return set
	}
	for i, shard := range seen.state.Shards {
		s.Shards = append(s.Shards, ownSet(names.Shard(resource.Name, i), i, shard.Members))
	}
	s.Sentinels = ownSet(names.Sentinels(resource.Name), plan.NoShard, seen.state.Accepted.SentinelCount())

	if name := seen.state.Accepted.SharedSentinels(); name != "" {
		s.SharedSentinels = membersOf(env.Cache, &seen, seen.shared.pods, names.Sentinels(names.Shared(name)), plan.NoShard, len(seen.shared.sentinels))
		for i, m := range s.SharedSentinels {
			s.SharedSentinels[i].Report = onlyGroup(m.Report, seen.state.Accepted.Group(resource.Namespace, resource.Name))
		}
	}
	return s
}

func membersOf(cache *Cache, seen *observation, pods []Pod, set string, shard, size int) []plan.Member {
	var members []plan.Member
	accepted := &seen.state.Accepted
	isWanted := func(size string) bool {
		return size == accepted.ServerShape().Stamp().Size || size == accepted.SentinelShape().Stamp().Size
	}
	for ordinal := range size {
		m := plan.Member{Name: names.Pod(set, ordinal), Shard: shard}
		if pod := findPod(pods, m.Name); pod != nil {
			answer := seen.answers[m.Name]
			m.Pod, m.Report, m.LastReport = new(pod.Pod), answer.Report, answer.Last
			m.Refused, m.Exited = answer.Refused, answer.Exited
			m.Pod.Stamp, m.Pod.OldStorage = renamed(pod.Stamp, seen.state), shard != plan.NoShard && pod.HasVolume != accepted.Persistent()
			// A size that is no longer wanted need not be had.
			m.Pod.CannotResize = pod.CannotResize && isWanted(pod.Stamp.Size)
			if refusal, refused := cache.resizeRefused[pod.UID]; refused && isWanted(refusal.size) {
				m.Pod.CannotResize, m.Pod.ResizeForbidden = true, refusal.forbidden
			}
		}
		if accepted.Persistent() || seen.state.Changes.Has(staged.Storage) || m.Pod != nil && m.Pod.OldStorage {
			m.Claim = seen.objects.claim(names.Claim(m.Name))
		}
		members = append(members, m)
	}
	return members
}

func findPod(pods []Pod, name string) *Pod {
	for i := range pods {
		if pods[i].Name == name {
			return &pods[i]
		}
	}
	return nil
}

func (o Objects) set(name string) *StatefulSet {
	for i := range o.Sets {
		if o.Sets[i].Name == name {
			return &o.Sets[i]
		}
	}
	return nil
}

func (o Objects) claim(name string) *plan.Claim {
	for i := range o.Claims {
		if o.Claims[i].Name == name {
			return new(o.Claims[i].Claim)
		}
	}
	return nil
}

// onlyGroup returns a shared Sentinel's report as if it watched this instance alone.
func onlyGroup(report *protocol.Report, group string) *protocol.Report {
	if report == nil {
		return nil
	}
	narrowed := *report
	narrowed.Groups = slices.DeleteFunc(slices.Clone(report.Groups), func(view protocol.GroupView) bool { return view.Name != group })
	return &narrowed
}

// shortage is a StatefulSet that lacks a pod.
type shortage struct {
	uid        types.UID
	generation int64
	since      time.Time
}

// shortSince counts from the StatefulSet's last change, which may have been the cure.
func (c *Cache) shortSince(sts *StatefulSet, now time.Time) time.Time {
	known, isKnown := c.shortages[sts.Name]
	if !isKnown || known.uid != sts.UID || known.generation != sts.Generation {
		known = shortage{sts.UID, sts.Generation, now}
		c.shortages[sts.Name] = known
	}
	return known.since
}
