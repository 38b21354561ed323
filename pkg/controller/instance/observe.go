package instance

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/agents"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/render"
)

// observe asks every agent and builds the snapshot. A member that does not answer is a fact in it, never an error.
func (p *pass) observe(ctx context.Context) {
	p.pods = map[string]*corev1.Pod{}
	var targets []agents.Target
	pods := p.cluster.Pods.OfInstance(p.key)
	if key, shares := p.sharedKey(); shares {
		pods = append(pods, p.cluster.Pods.OfInstance(key)...)
	}
	for _, pod := range pods {
		if len(pod.Spec.Containers) == 0 {
			continue // It has no server.
		}
		if p.pods[pod.Name] = pod; pod.Status.PodIP != "" {
			targets = append(targets, agents.Target{Name: pod.Name, IP: pod.Status.PodIP, UID: pod.UID, Ready: kube.ContainerStatus(pod, names.ServerContainer).Ready})
		}
	}
	p.links.Connect(targets, p.credentials.Keys)
	p.recognizePrimary()
	p.answers = p.links.Look(ctx)
	p.snapshot = p.assemble()
}

// assemble lays what has been observed out by the current state.
func (p *pass) assemble() *plan.Snapshot {
	s := &plan.Snapshot{
		Now: time.Now(), Created: p.resource.GetCreationTimestamp().Time, Phase: p.phase, State: p.stored.state,
		AcceptDataLoss: p.resource.GetAnnotations()[api.AnnotationAcceptDataLoss], Generation: p.stored.bundle.Generation,
		FailureTimeout: p.stored.bundle.FailureTimeout, LastVouch: p.links.LastVouch(), LostNodeTimeout: p.options.LostNodeTimeout,
	}
	for i, shard := range p.stored.state.Shards {
		s.Shards = append(s.Shards, p.assembleSet(names.Shard(p.key.Name, i), i, shard.Members))
	}
	s.Sentinels = p.assembleSet(names.Sentinels(p.key.Name), plan.NoShard, p.stored.state.Accepted.SentinelCount())
	if key, shares := p.sharedKey(); shares {
		s.SharedSentinels = p.assembleSet(names.Sentinels(key.Name), plan.NoShard, len(p.shared.sentinels)).Members
		for i, m := range s.SharedSentinels {
			s.SharedSentinels[i].Report = onlyGroup(m.Report, names.Group(p.key.Namespace, p.key.Name))
		}
	}
	own := s.Own()
	for name, pod := range p.pods {
		if pod.Labels[api.LabelInstance] == p.key.Name && !slices.ContainsFunc(own, func(m plan.Member) bool { return m.Name == name }) {
			s.Leftovers++
		}
	}
	return s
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

func (p *pass) assembleSet(name string, index, size int) plan.Set {
	set := plan.Set{Index: index, Name: name}
	sts, exists := p.cluster.StatefulSets.Get(p.key.Namespace, name)
	if exists {
		set.UID = sts.UID
	}
	if exists && sts.Status.ObservedGeneration == sts.Generation {
		set.Template = render.StampOf(sts.Spec.Template.Annotations)
	}
	for ordinal := range size {
		m := plan.Member{Name: names.Pod(name, ordinal), Shard: index}
		if pod := p.pods[m.Name]; pod != nil {
			answer := p.answers[m.Name]
			m.Pod, m.Report, m.LastReport = p.describePod(pod), answer.Report, answer.Last
			m.Refused, m.Exited = answer.Refused, answer.Exited
			m.Pod.OtherAgent = exists && pod.Annotations[render.AnnotationAgentImage] != sts.Spec.Template.Annotations[render.AnnotationAgentImage]
		}
		if claim, ok := p.cluster.Claims.Get(p.key.Namespace, names.Claim(m.Name)); ok && p.stored.state.Accepted.Persistent() {
			m.Claim = describeClaim(claim)
		}
		set.Members = append(set.Members, m)
	}
	if exists && slices.ContainsFunc(set.Members, func(m plan.Member) bool { return m.Pod == nil }) {
		set.ShortSince = p.shortSince(sts)
	} else {
		delete(p.shortages, name)
	}
	return set
}

// shortage is a StatefulSet that lacks a pod.
type shortage struct {
	uid        types.UID
	generation int64
	since      time.Time
}

// shortSince counts from the StatefulSet's last change, which may have been the cure.
func (p *pass) shortSince(sts *appsv1.StatefulSet) time.Time {
	if known := p.shortages[sts.Name]; known.uid != sts.UID || known.generation != sts.Generation {
		p.shortages[sts.Name] = shortage{sts.UID, sts.Generation, time.Now()}
	}
	return p.shortages[sts.Name].since
}

func describeClaim(claim *corev1.PersistentVolumeClaim) *plan.Claim {
	bound := claim.Status.Phase == corev1.ClaimBound
	preBound := claim.Spec.VolumeName != "" && claim.Annotations["pv.kubernetes.io/bound-by-controller"] == ""
	return &plan.Claim{
		UID: claim.UID, Created: claim.CreationTimestamp.Time, Terminating: claim.DeletionTimestamp != nil,
		Bound:   bound || claim.Spec.VolumeName != "",
		Backed:  claim.Spec.DataSource != nil || claim.Spec.DataSourceRef != nil || preBound,
		Growing: bound && claim.Status.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0,
	}
}

func (p *pass) describePod(pod *corev1.Pod) *plan.Pod {
	server := kube.ContainerStatus(pod, names.ServerContainer)
	described := &plan.Pod{
		UID: pod.UID, IP: pod.Status.PodIP, Stamp: render.StampOf(pod.Annotations), Role: api.Role(pod.Labels[api.LabelRole]),
		Node:           p.describeNode(pod.Spec.NodeName),
		Running:        server.State.Running != nil,
		HasRun:         kube.HasRun(server),
		Terminating:    pod.DeletionTimestamp != nil,
		Trouble:        kube.PodTrouble(pod),
		Resizing:       kube.AwaitsResize(pod.Spec.Containers[0].Resources, server),
		Holdup:         kube.PodHoldup(pod, server),
		Created:        pod.CreationTimestamp.Time,
		MemoryLimit:    pod.Spec.Containers[0].Resources.Limits.Memory().Value(),
		WantsPromotion: pod.Annotations[api.AnnotationPromote] == "true",
	}
	if refused, ok := p.resizeRefused[pod.UID]; ok {
		accepted := p.stored.state.Accepted
		described.CannotResize = refused == accepted.ServerShape().Stamp().Size || refused == accepted.SentinelShape().Stamp().Size
	}
	for _, condition := range pod.Status.Conditions {
		switch holds := condition.Status == corev1.ConditionTrue; condition.Type { // The others say nothing new.
		case corev1.PodReady:
			described.Ready = holds
		case corev1.PodResizePending:
			described.CannotResize = described.CannotResize || holds
		case corev1.PodResizeInProgress:
			described.Resizing = described.Resizing || holds
			described.CannotResize = described.CannotResize || holds && condition.Reason == corev1.PodReasonError
		}
	}
	return described
}

func (p *pass) describeNode(name string) plan.Node {
	node, exists := p.cluster.Nodes.Get("", name)
	if !exists {
		return plan.Node{Name: name, Gone: name != "" && p.cluster.ReadsNodes}
	}
	described := plan.Node{
		Name: name, Zone: node.Labels[corev1.LabelTopologyZone], Cordoned: node.Spec.Unschedulable,
		Gone: slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService }),
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			described.SilentSince = condition.LastTransitionTime.Time
		}
	}
	return described
}
