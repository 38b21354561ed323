package instance

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// begin makes the state of an instance that has none, from the spec and from what exists.
func (p *pass) begin(ctx context.Context, wanted spec.Spec) (bool, error) {
	if p.finalizerIsCopied() {
		// Nothing is stored until the cache shows it gone.
		return false, cmp.Or(p.writer.SetFinalizer(ctx, p.subject.kind(), p.resource, false), kube.ErrStale)
	}
	if !p.valid(wanted, nil) {
		return false, nil
	}
	found := p.find()
	p.stored.state = plan.Begin(wanted, found)
	if found.Formed {
		return true, nil
	}
	if why := found.Mismatch(wanted, p.resource.GetAnnotations()[api.AnnotationAcceptDataLoss] != ""); why != "" {
		p.stall(api.ReasonRetainedData, errors.New(why))
		return false, nil
	}
	if p.paused() {
		p.waiting = "nothing has been created"
		return false, nil
	}
	if why := found.WhyNotRestore(); wanted.RestoreFrom != nil && why != "" {
		p.tell(plan.Step{Reason: api.EventRestoreSkipped, Warning: true, Why: why})
	} else if wanted.RestoreFrom != nil && !p.startRestore(ctx, p.stored.state.Accepted) {
		return false, errors.Join(p.errs...)
	}
	if p.findShared(); wanted.TLS != nil && wanted.TLS.SecretName != "" {
		_, err := p.readCertificate(ctx, wanted.TLS.SecretName)
		p.fail(err)
	}
	// Every name is checked before anything is made, so that a conflict leaves nothing half built.
	p.snapshot = p.assemble()
	objects, err := p.allObjects()
	for _, err := range append(kube.Together(objects, func(o object) error { _, err := o.kind.Existing(ctx, o.wanted, p.owner); return err }), err) {
		p.fail(err)
	}
	return len(p.stalls) == 0 && p.waiting == "", errors.Join(p.errs...)
}

// finalizerIsCopied reports whether the resource came with the finalizer, as one made from `kubectl get -o yaml` does.
// Believed, it would pass for formed: the restore would be skipped, and the instance would open empty.
func (p *pass) finalizerIsCopied() bool {
	untouched := p.reported.Phase == "" && p.stored.internal.ResourceVersion == "" && p.stored.config.ResourceVersion == ""
	return kube.HasFinalizer(p.resource) && untouched && len(p.cluster.StatefulSets.OfInstance(p.key)) == 0
}

func (p *pass) find() plan.Found {
	found := plan.Found{Formed: kube.HasFinalizer(p.resource), Started: p.stored.bundle.Generation != 0 && p.stored.bundle.Restore == nil}
	used := func(shard int) bool { return shard == 0 || p.subject.spec().IsCluster() }
	note := func(shard, members int) {
		if used(shard) {
			found.Members = append(found.Members, make([]int, max(0, shard+1-len(found.Members)))...)
			found.Members[shard] = max(found.Members[shard], members)
		}
	}
	for _, sts := range p.cluster.StatefulSets.OfInstance(p.key) {
		owner := metav1.GetControllerOfNoCopy(sts)
		if shard, err := strconv.Atoi(sts.Labels[api.LabelShard]); err == nil && (owner == nil || owner.UID == p.resource.GetUID()) {
			note(shard, int(*sts.Spec.Replicas))
			found.Image = sts.Spec.Template.Spec.Containers[0].Image
		}
	}
	for _, claim := range p.cluster.Claims.OfInstance(p.key) {
		owner := metav1.GetControllerOfNoCopy(claim)
		kept := claim.DeletionTimestamp == nil && (owner == nil || owner.UID == p.resource.GetUID())
		if shard, ordinal, ok := p.placeOf(claim); ok && kept && p.subject.spec().Storage != nil {
			note(shard, ordinal+1)
			if owner != nil {
				continue
			}
			found.RetainedShards = append(found.RetainedShards, shard)
			if held := describeClaim(claim); held.Bound || held.Backed {
				found.FilledShards = append(found.FilledShards, shard)
			}
			if used(shard) {
				found.Retained = append(found.Retained, claim.Name)
			}
		}
	}
	return found
}

// running describes the StatefulSets and pods that are not on their way out.
func (p *pass) running() plan.Running {
	running := plan.Running{Formed: kube.HasFinalizer(p.resource), Sets: map[int]types.UID{}}
	for _, sts := range p.cluster.StatefulSets.OfInstance(p.key) {
		shard, err := strconv.Atoi(sts.Labels[api.LabelShard])
		if err == nil && sts.Name == names.Shard(p.key.Name, shard) && sts.DeletionTimestamp == nil && p.cluster.StatefulSets.CheckOwner(sts, p.owner, p.key.Name) == nil {
			running.Sets[shard] = sts.UID
		}
	}
	for _, pod := range p.cluster.Pods.OfInstance(p.key) {
		shard, err := strconv.Atoi(pod.Labels[api.LabelShard])
		ordinal, _ := names.Ordinal(pod.Name)
		if err == nil && pod.Name == names.Pod(names.Shard(p.key.Name, shard), ordinal) && pod.DeletionTimestamp == nil && pod.Labels[api.LabelRole] != "" {
			term, _ := strconv.ParseInt(pod.Annotations[annotationTerm], 10, 64) // Only a primary has one.
			running.Pods = append(running.Pods, plan.RunningPod{Name: pod.Name, UID: pod.UID, Shard: shard, Ordinal: ordinal, Term: term})
		}
	}
	return running
}

// placeOf returns the member that a claim is named for.
func (p *pass) placeOf(claim *corev1.PersistentVolumeClaim) (shard, ordinal int, ok bool) {
	ordinal, _ = names.Ordinal(claim.Name)
	shard, _ = names.Ordinal(strings.TrimSuffix(claim.Name, "-"+strconv.Itoa(ordinal)))
	return shard, ordinal, claim.Name == names.Claim(names.Pod(names.Shard(p.key.Name, shard), ordinal))
}
