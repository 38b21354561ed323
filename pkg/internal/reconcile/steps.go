package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

// afterRefusal is how soon to plan again when an agent knows something that the snapshot did not.
const afterRefusal = 100 * time.Millisecond

// takeSteps takes the steps of each shard in order, until one fails, and the shards side by side. The plan's state must
// have been stored.
func takeSteps(ctx context.Context, env *Env, seen observation, steps []plan.Step) (failedShards []int, result Result) {
	if len(steps) == 0 {
		return nil, result
	}
	var shards []int
	for _, step := range steps {
		if !slices.Contains(shards, step.Member.Shard) {
			shards = append(shards, step.Member.Shard)
		}
	}
	failed, errs := make([]plan.Step, len(shards)), make([]error, len(shards))
	env.Parallel(len(shards), func(i int) {
		for _, step := range steps {
			if step.Member.Shard != shards[i] {
				continue
			}
			if err := take(ctx, env, seen, step); err != nil {
				failed[i], errs[i] = step, fmt.Errorf("%s: %w", step.Why, err)
				return
			}
			tell(env, step)
		}
	})

	result.acted = true
	for i, err := range errs {
		if err == nil {
			continue
		}
		failedShards = append(failedShards, shards[i])
		_, refused := errors.AsType[*protocol.RefusalError](err)
		if resize, isResize := failed[i].Action.(plan.Resize); isResize && errors.Is(err, ErrResizeRefused) {
			refused = true
			env.Cache.refuseResize(failed[i].Member.Pod.UID, resizeRefusal{resize.Stamp.Size, apierrors.IsForbidden(err)})
		}
		if refused {
			env.Log.Info("refused", zap.Error(err))
			result.Requeue(afterRefusal)
		} else {
			result.Fail(err)
		}
	}
	return failedShards, result
}

type resizeRefusal struct {
	size      string
	forbidden bool
}

func (c *Cache) refuseResize(pod types.UID, refusal resizeRefusal) {
	maps.DeleteFunc(c.resizeRefused, func(_ types.UID, other resizeRefusal) bool { return other.size != refusal.size })
	c.resizeRefused[pod] = refusal
}

// tell logs a step, and makes its Event if it has one.
func tell(env *Env, step plan.Step) {
	env.Log.Info(step.Why)
	if step.Reason != "" {
		env.Reporter.Event(step)
	}
}

func take(ctx context.Context, env *Env, seen observation, step plan.Step) error {
	m, bundle, restore := step.Member, seen.secrets.bundle, seen.state.Restore
	switch action := step.Action.(type) {
	case plan.Order:
		// Grants to the old primary stopped only when the state was stored, which was after the snapshot.
		if action.OutlastVouch && env.Now().Sub(env.Grantor.LastGrant()) < bundle.FailureTimeout {
			return protocol.Refuse("the old primary may still hold a lease")
		}
		return env.Agents.Order(ctx, m, action.Order)
	case plan.Label:
		var term int64
		if action.Role == api.RolePrimary {
			term = m.Report.Copy.Term
		}
		return env.Pods.SetRole(ctx, m, action.Role, term)
	case plan.Route:
		if err := env.Effects.RouteTo(ctx, seen.desired(), m); err != nil {
			env.Log.Debug("leaving the route to the labels", zap.Error(err))
		}
	case plan.ClearPromote:
		return env.Pods.ClearPromote(ctx, m)
	case plan.ClearAcceptDataLoss:
		return env.Reporter.ClearAcceptDataLoss(ctx)
	case plan.DeleteClaim:
		return env.Workloads.Delete(ctx, Ref{KindClaim, names.Claim(m.Name), m.Claim.UID})
	case plan.ReplaceClaim:
		if err := confirmPods(ctx, env.Pods, action.Relying); err != nil {
			return err
		}
		return env.Workloads.Delete(ctx, Ref{KindClaim, names.Claim(m.Name), m.Claim.UID})

	case plan.DeleteStatefulSet:
		return env.Workloads.Delete(ctx, Ref{KindStatefulSet, action.Name, action.UID})
	case plan.OrphanStatefulSet:
		desired := seen.desired()
		return env.Workloads.Orphan(ctx, Ref{KindStatefulSet, action.Name, action.UID}, desired, desired.Sets[m.Shard])
	case plan.DeletePod:
		return deletePod(ctx, env.Pods, m, action)
	case plan.Resize:
		return env.Pods.Resize(ctx, m, action)
	case plan.StartRestoreJob:
		if bundle.Restore == nil || bundle.Restore.Attempt != restore.Attempt {
			return kube.ErrStale
		}
		return env.Restores.StartJob(ctx, *restore)
	}
	return nil
}

// deletePod first asks the API server whether the pod, and each that the plan relies on, is still the one in the snapshot.
// The cache may not show yet that one of them has been deleted.
func deletePod(ctx context.Context, pods Pods, m plan.Member, action plan.DeletePod) error {
	live, err := pods.Live(ctx, m.Name)
	if err != nil {
		return err
	}
	if live.UID != m.Pod.UID || live.Terminating && !action.Force {
		return kube.ErrStale
	}
	if err := confirmPods(ctx, pods, action.Relying); err != nil {
		return err
	}
	var grace *time.Duration
	if action.Force {
		grace = new(time.Duration(0))
	} else if action.Grace.Truncate(time.Second) > live.Grace {
		grace = &action.Grace
	}
	return pods.Delete(ctx, m, grace)
}

func confirmPods(ctx context.Context, pods Pods, members []plan.Member) error {
	for _, m := range members {
		live, err := pods.Live(ctx, m.Name)
		if err != nil {
			return err
		}
		if live.UID != m.Pod.UID || live.Terminating {
			return kube.ErrStale
		}
	}
	return nil
}
