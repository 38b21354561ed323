package instance

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/controller/kube"
	"valkeeper.dev/valkeeper/pkg/internal/reconcile"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/plan"
	"valkeeper.dev/valkeeper/pkg/render"
)

func (w workloads) Observe(ctx context.Context) reconcile.Objects {
	// A second repair in one reconcile must see the role labels that the first has moved.
	w.writer.Await(ctx, w.cluster.Pods.Kind)
	objects := reconcile.Objects{Pods: observePods(w.cluster, w.key), ServiceIPs: map[string]string{}}
	objects.Followers, objects.FollowerRefusal = observeFollowers(w.cluster, w.key)

	// An object that has lost the instance's label is still a member's. A claim that was overlooked would pass for no data.
	var setNames, claimNames []string
	for _, pod := range objects.Pods {
		setNames, claimNames = append(setNames, setOf(pod.Name)), append(claimNames, names.Claim(pod.Name))
	}
	for _, sts := range labelledOrNamed(w.cluster.StatefulSets, w.key, setNames) {
		described := describeSet(sts, w.ownerOf(sts))
		described.Refusal = w.refusal(sts, objects.Pods)
		objects.Sets = append(objects.Sets, described)
		for ordinal := range int(*sts.Spec.Replicas) {
			claimNames = append(claimNames, names.Claim(names.Pod(sts.Name, ordinal)))
		}
	}
	for _, claim := range labelledOrNamed(w.cluster.Claims, w.key, claimNames) {
		objects.Claims = append(objects.Claims, reconcile.Claim{Name: claim.Name, Owner: w.ownerOf(claim), Claim: *describeClaim(claim)})
	}

	forClients := []string{w.key.Name, names.Replicas(w.key.Name), names.Sentinels(w.key.Name)}
	for _, service := range w.cluster.Services.OfInstance(w.key) {
		switch {
		case w.ownerOf(service) == reconcile.OwnedByOther:
		case slices.Contains(forClients, service.Name):
			objects.ServicesOpen = objects.ServicesOpen || render.IsOpen(service)
		default:
			objects.ServiceIPs[service.Name] = service.Spec.ClusterIP
		}
	}
	return objects
}

// refusal returns why Kubernetes has not made a pod that a StatefulSet lacks, or "".
func (w workloads) refusal(sts *appsv1.StatefulSet, pods []reconcile.Pod) string {
	var newest time.Time
	present := 0
	for _, pod := range pods {
		if setOf(pod.Name) != sts.Name {
			continue
		}
		if present++; pod.Created.After(newest) {
			newest = pod.Created
		}
	}
	if present >= int(*sts.Spec.Replicas) {
		return ""
	}
	return w.cluster.PodRefusal(sts, newest)
}

// labelledOrNamed returns the cached objects that have the instance's label or one of the names, in the order of their names.
func labelledOrNamed[T kube.Object](objects kube.Cache[T], instance cache.ObjectName, wanted []string) []T {
	found := objects.OfInstance(instance)
	for _, name := range wanted {
		at, listed := slices.BinarySearchFunc(found, name, func(object T, name string) int { return strings.Compare(object.GetName(), name) })
		if listed {
			continue
		}
		if object, exists := objects.Get(instance.Namespace, name); exists {
			found = slices.Insert(found, at, object)
		}
	}
	return found
}

func (w workloads) ownerOf(object metav1.Object) reconcile.Owner {
	switch controller := metav1.GetControllerOfNoCopy(object); {
	case controller != nil && controller.UID == w.owner.UID:
		return reconcile.OwnedByInstance
	case controller == nil && object.GetLabels()[api.LabelInstance] == w.key.Name:
		return reconcile.Unowned
	}
	return reconcile.OwnedByOther
}

// setOf returns the name of a pod's StatefulSet.
func setOf(pod string) string { return pod[:max(strings.LastIndexByte(pod, '-'), 0)] }

func describeSet(sts *appsv1.StatefulSet, owner reconcile.Owner) reconcile.StatefulSet {
	described := reconcile.StatefulSet{
		Name: sts.Name, UID: sts.UID, Generation: sts.Generation, Owner: owner, Replicas: int(*sts.Spec.Replicas),
		Image: sts.Spec.Template.Spec.Containers[0].Image, Terminating: sts.DeletionTimestamp != nil,
	}
	for _, claim := range sts.Spec.VolumeClaimTemplates {
		described.Volumes = volumesOf(claim.Spec)
	}
	if sts.Status.ObservedGeneration == sts.Generation {
		described.Template = render.StampOf(sts.Spec.Template.Annotations)
	}
	return described
}

func volumesOf(claim corev1.PersistentVolumeClaimSpec) plan.Volumes {
	return plan.Volumes{Class: ptr.Deref(claim.StorageClassName, ""), Size: claim.Resources.Requests.Storage().Value()}
}

func describeClaim(claim *corev1.PersistentVolumeClaim) *plan.Claim {
	bound := claim.Status.Phase == corev1.ClaimBound
	preBound := claim.Spec.VolumeName != "" && claim.Annotations["pv.kubernetes.io/bound-by-controller"] == ""
	return &plan.Claim{
		UID: claim.UID, Created: claim.CreationTimestamp.Time, Terminating: claim.DeletionTimestamp != nil, Volume: volumesOf(claim.Spec),
		Bound:   bound || claim.Spec.VolumeName != "",
		Backed:  claim.Spec.DataSource != nil || claim.Spec.DataSourceRef != nil || preBound,
		Growing: bound && claim.Status.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0,
	}
}

func observePods(cluster *kube.Cluster, instance cache.ObjectName) []reconcile.Pod {
	var observed []reconcile.Pod
	for _, pod := range cluster.Pods.OfInstance(instance) {
		if len(pod.Spec.Containers) == 0 {
			continue // It has no server.
		}
		described := describePod(pod)
		described.Node = describeNode(cluster, pod.Spec.NodeName)
		if sts, exists := cluster.StatefulSets.Get(pod.Namespace, setOf(pod.Name)); exists {
			described.OtherAgent = pod.Annotations[render.AnnotationAgentImage] != sts.Spec.Template.Annotations[render.AnnotationAgentImage]
		}
		observed = append(observed, described)
	}
	return observed
}

func describePod(pod *corev1.Pod) reconcile.Pod {
	server, resources := kube.ContainerStatus(pod, names.ServerContainer), pod.Spec.Containers[0].Resources
	described := reconcile.Pod{Name: pod.Name, ServerReady: server.Ready, DiskLimit: resources.Limits.StorageEphemeral().Value()}
	described.Pod = plan.Pod{
		UID: pod.UID, IP: pod.Status.PodIP, Stamp: render.StampOf(pod.Annotations), Role: api.Role(pod.Labels[api.LabelRole]),
		Running:        server.State.Running != nil,
		HasRun:         kube.HasRun(server),
		Terminating:    pod.DeletionTimestamp != nil,
		Trouble:        kube.PodTrouble(pod),
		Resizing:       kube.AwaitsResize(resources, server),
		Holdup:         kube.PodHoldup(pod, server),
		Created:        pod.CreationTimestamp.Time,
		MemoryLimit:    resources.Limits.Memory().Value(),
		WantsPromotion: pod.Annotations[api.AnnotationPromote] == "true",
	}
	described.HasVolume = slices.ContainsFunc(pod.Spec.Volumes, kube.IsDataClaim)
	// A missing annotation reads as zero.
	described.Term, _ = strconv.ParseInt(pod.Annotations[annotationTerm], 10, 64)
	described.Remounted, _ = strconv.ParseInt(pod.Annotations[annotationBundle], 10, 64)
	described.AppliedMemoryLimit = described.MemoryLimit
	if described.Running && server.Resources != nil {
		described.AppliedMemoryLimit = server.Resources.Limits.Memory().Value()
	}
	for _, condition := range pod.Status.Conditions {
		switch holds := condition.Status == corev1.ConditionTrue; condition.Type { // The others say nothing new.
		case corev1.PodReady:
			described.Ready = holds
		case corev1.PodScheduled:
			described.Unschedulable = condition.Reason == corev1.PodReasonUnschedulable
		case corev1.PodResizePending:
			isOutdated := condition.ObservedGeneration != 0 && condition.ObservedGeneration < pod.Generation
			described.CannotResize = described.CannotResize || holds && !isOutdated
		case corev1.PodResizeInProgress:
			described.Resizing = described.Resizing || holds
			described.CannotResize = described.CannotResize || holds && condition.Reason == corev1.PodReasonError
		}
	}
	return described
}

// drainTaints are what Karpenter, in its two spellings, and cluster-autoscaler put on a node in place of a cordon.
var drainTaints = []string{"karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"}

func describeNode(cluster *kube.Cluster, name string) plan.Node {
	node, exists := cluster.Nodes.Get("", name)
	if !exists {
		return plan.Node{Name: name, Gone: name != "" && cluster.ReadsNodes}
	}
	tainted := func(keys ...string) bool {
		return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return slices.Contains(keys, taint.Key) })
	}
	described := plan.Node{
		Name: name, Zone: node.Labels[corev1.LabelTopologyZone], Cordoned: node.Spec.Unschedulable || tainted(drainTaints...),
		Gone: tainted(corev1.TaintNodeOutOfService),
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			described.SilentSince = condition.LastTransitionTime.Time
		}
	}
	return described
}
