package reconcile

import (
	"cmp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// find describes what exists of an instance whose state is new or lost.
func find(env *Env, seen observation) plan.Found {
	resource, bundle := seen.resource, seen.secrets.bundle
	found := plan.Found{Formed: resource.HasFinalizer, Started: bundle.Generation != 0 && bundle.Restore == nil}
	found.ImageModules, found.DefaultImage, found.DefaultExporterImage = bundle.Settings.ImageModules, env.DefaultImage, env.DefaultExporterImage
	found.Granted = cmp.Or(spec.SizeOf(resource.Status.Autoscaling), seen.retained.Granted)
	used := func(shard int) bool { return shard == 0 || resource.Spec.IsCluster() }
	note := func(shard, members int) {
		if used(shard) {
			found.Members = append(found.Members, make([]int, max(0, shard+1-len(found.Members)))...)
			found.Members[shard] = max(found.Members[shard], members)
		}
	}
	for _, sts := range seen.objects.Sets {
		if shard, isShard := shardOf(resource.Name, sts.Name); isShard && sts.Owner != OwnedByOther {
			note(shard, sts.Replicas)
			found.Image = sts.Image
		}
	}
	for _, claim := range seen.objects.Claims {
		shard, ordinal, isMembers := placeOfClaim(resource.Name, claim.Name)
		if !isMembers || claim.Terminating || claim.Owner == OwnedByOther || resource.Spec.Storage == nil {
			continue
		}
		note(shard, ordinal+1)
		if claim.Owner != Unowned {
			continue
		}
		found.RetainedShards = append(found.RetainedShards, shard)
		if claim.Bound || claim.Backed {
			found.FilledShards = append(found.FilledShards, shard)
		}
		if used(shard) {
			found.Retained = append(found.Retained, claim.Name)
		}
	}
	return found
}

// running describes the StatefulSets and pods that are not on their way out.
func running(seen observation) plan.Running {
	name := seen.resource.Name
	running := plan.Running{Formed: seen.resource.HasFinalizer, Sets: map[int]types.UID{}}
	for _, sts := range seen.objects.Sets {
		if shard, isShard := shardOf(name, sts.Name); isShard && !sts.Terminating && sts.Owner != OwnedByOther {
			running.Sets[shard] = sts.UID
			running.Volumes = append(running.Volumes, sts.Volumes)
		}
	}
	for _, pod := range seen.objects.Pods {
		if shard, ordinal, isMember := placeOfPod(name, pod.Name); isMember && !pod.Terminating && pod.Role != "" {
			running.Pods = append(running.Pods, plan.RunningPod{Name: pod.Name, UID: pod.UID, Shard: shard, Ordinal: ordinal, Term: pod.Term})
		}
	}
	return running
}

// shardOf returns the shard that a StatefulSet is named for.
func shardOf(instance, set string) (int, bool) {
	shard, _ := names.Ordinal(set)
	return shard, set == names.Shard(instance, shard)
}

// placeOfPod returns the data member that a pod is named for.
func placeOfPod(instance, pod string) (shard, ordinal int, ok bool) {
	shard, ordinal = lastTwoNumbers(pod)
	return shard, ordinal, pod == names.Pod(names.Shard(instance, shard), ordinal)
}

// placeOfClaim returns the data member that a claim is named for.
func placeOfClaim(instance, claim string) (shard, ordinal int, ok bool) {
	shard, ordinal = lastTwoNumbers(claim)
	return shard, ordinal, claim == names.Claim(names.Pod(names.Shard(instance, shard), ordinal))
}

func lastTwoNumbers(name string) (shard, ordinal int) {
	ordinal, _ = names.Ordinal(name)
	shard, _ = names.Ordinal(strings.TrimSuffix(name, "-"+strconv.Itoa(ordinal)))
	return shard, ordinal
}
