package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/lifecycle"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
)

// applyBudget is how long a reconcile goes on making objects. Hundreds take longer, and must not hold up the status.
const applyBudget = 3 * time.Second

// syncObjects applies what the members need and deletes what none does. adopted are the objects that the state was checked
// against when it was loaded. No other StatefulSet or claim may be taken for surplus.
func syncObjects(ctx context.Context, env *Env, seen observation, desired Desired, adopted Objects) Result {
	if seen.paused() || !lifecycle.Allowed(seen.phase).Members {
		return Result{}
	}
	deadline := env.Now().Add(applyBudget)
	errs := env.Workloads.ApplySupport(ctx, desired, deadline)
	result := Failed(errs...)
	// A pod must not start on someone else's volume.
	if !slices.ContainsFunc(errs, mayBeAnothers) {
		in, bundle := seen.instance(), seen.secrets.bundle
		errs := make([]error, len(desired.Sets))
		env.Parallel(len(desired.Sets), func(i int) {
			switch set := desired.Sets[i]; {
			case env.Now().After(deadline):
				errs[i] = ErrOutOfTime
			case listsAll(bundle, in.SetName(set), set):
				errs[i] = env.Workloads.ApplyStatefulSet(ctx, desired, set)
			}
		})
		result.Fail(errs...)
	}
	if desired.Follower && len(seen.secrets.bundle.Members) > 0 {
		result.Fail(env.Sources.ApplyFollower(ctx, desired))
	}
	return result.And(prune(ctx, env, seen, desired, adopted))
}

// mayBeAnothers reports whether an apply found its name taken, or never got to look.
func mayBeAnothers(err error) bool {
	_, taken := errors.AsType[*kube.TakenError](err)
	return taken || errors.Is(err, ErrOutOfTime)
}

// listsAll reports whether a bundle has every pod of a set. Pods come only then, so that their peers know of them first and
// they start without a wait.
func listsAll(bundle *protocol.Bundle, name string, set render.Set) bool {
	listed := bundle.Members
	if set.Sentinel {
		listed = bundle.Sentinels
	}
	for ordinal := range set.Members {
		if _, found := protocol.Find(listed, names.Pod(name, ordinal)); !found {
			return false
		}
	}
	return true
}

// prune deletes the objects of members and features that the state no longer has.
func prune(ctx context.Context, env *Env, seen observation, desired Desired, adopted Objects) Result {
	steps := plan.Prune(seen.snapshot, prunable(seen.resource.Name, adopted))
	surplus := slices.DeleteFunc(env.Workloads.Surplus(desired), func(object Ref) bool {
		pod, isExternal := names.PodOfExternal(object.Name)
		return isExternal && stillAnnounces(seen.snapshot, seen.secrets.bundle, seen.resource.Namespace, pod)
	})
	if len(steps)+len(surplus) == 0 {
		return Result{}
	}
	// A state from a cache that lags may lack members that have been added since.
	live, err := env.Store.LiveStateVersion(ctx)
	if err != nil {
		return Failed(err)
	}
	if live != seen.saved.Version {
		return Failed(kube.ErrStale)
	}
	_, result := takeSteps(ctx, env, seen, steps)
	errs := make([]error, len(surplus))
	env.Parallel(len(surplus), func(i int) {
		env.Log.Info("deleting what is no longer needed", zap.String("name", surplus[i].Name))
		errs[i] = env.Workloads.Delete(ctx, surplus[i])
	})
	result.Fail(errs...)
	return result
}

// prunable returns the StatefulSets that the instance owns and the claims named for its members, unless they are going already.
func prunable(instance string, objects Objects) plan.Existing {
	var existing plan.Existing
	for _, sts := range objects.Sets {
		if sts.Owner == OwnedByInstance && !sts.Terminating {
			existing.Sets = append(existing.Sets, plan.ExistingSet{Name: sts.Name, UID: sts.UID})
		}
	}
	for _, claim := range objects.Claims {
		if shard, ordinal, isMembers := placeOfClaim(instance, claim.Name); isMembers && !claim.Terminating && claim.Owner != OwnedByOther {
			pod := names.Pod(names.Shard(instance, shard), ordinal)
			existing.Claims = append(existing.Claims, plan.ExistingClaim{Pod: pod, Shard: shard, Ordinal: ordinal, Claim: claim.Claim})
		}
	}
	return existing
}

// deleteOrphans is for an instance that is deleted while a StatefulSet is being made anew. Nothing owns that one's pods. Like the
// closing of Services, it holds no deletion up.
func deleteOrphans(ctx context.Context, env *Env, resource Resource) {
	if resource.Orphaning {
		return
	}
	objects := env.Workloads.Observe(ctx)
	for _, pod := range objects.Pods {
		shard, _, isMember := placeOfPod(resource.Name, pod.Name)
		if set := objects.set(names.Shard(resource.Name, shard)); !isMember || pod.Terminating || set != nil && !set.Terminating {
			continue
		}
		if err := env.Pods.Delete(ctx, plan.Member{Name: pod.Name, Pod: &pod.Pod}, nil); err != nil {
			env.Log.Warn("leaving a pod that nothing owns", zap.String("pod", pod.Name), zap.Error(err))
		}
	}
}
