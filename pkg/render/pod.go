package render

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/names"
	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/spec"
)

// The annotations that hold a pod's revision and size.
const (
	AnnotationRevision = "valkeeper.dev/revision"
	AnnotationSize     = "valkeeper.dev/size"
)

// AnnotationAgentImage holds the image that a pod's agent comes from, as it was before any webhook rewrote it.
const AnnotationAgentImage = "valkeeper.dev/agent-image"

// annotationSafeToEvict names the emptyDirs that need not keep cluster-autoscaler from removing a node.
const annotationSafeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"

// StampOf reads the revision and size from the annotations of a pod or a template.
func StampOf(annotations map[string]string) spec.Stamp {
	return spec.Stamp{Revision: annotations[AnnotationRevision], Size: annotations[AnnotationSize]}
}

const (
	agentDir     = "/opt/valkeeper/bin"
	agentVolume  = "valkeeper-bin"
	runVolume    = "valkeeper-run"
	bundleVolume = "valkeeper-config"

	// valkeyUID is the user of the stock image, which would start as root if left to itself. Any other works as well.
	valkeyUID = 999
	// These cap a grace period that is derived from the size of a volume, since the volume may be nearly empty. With an
	// append-only file, a save that is cut short costs only a full sync.
	longestGuess, longestGuessWithAOF = 10 * time.Minute, 2 * time.Minute
)

// gracePeriod is the shutdown time of a member that is full of data. Deleting a namespace takes half of this time.
func (in Instance) gracePeriod(set Set) time.Duration {
	switch limit := set.Shape.Resources.Limits.Memory().Value(); {
	case set.Sentinel || !in.Spec.Persistent():
		return spec.ShutdownTime(0)
	case limit != 0:
		return spec.ShutdownTime(limit)
	case in.Spec.Option("appendonly") == "no":
		return min(spec.ShutdownTime(in.Spec.Storage.Size.Value()), longestGuess)
	}
	return min(spec.ShutdownTime(in.Spec.Storage.Size.Value()), longestGuessWithAOF)
}

// basePod is a set's pod template before the user's patch.
func (in Instance) basePod(set Set) corev1.PodTemplateSpec {
	stamp := set.Shape.Stamp()
	pod := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: in.setLabels(set), Annotations: map[string]string{
			AnnotationRevision: stamp.Revision, AnnotationSize: stamp.Size, AnnotationAgentImage: in.AgentImage,
			"kubectl.kubernetes.io/default-container": names.ServerContainer,
		}},
		Spec: corev1.PodSpec{
			AutomountServiceAccountToken:  ptr.To(false),
			EnableServiceLinks:            ptr.To(false),
			TerminationGracePeriodSeconds: ptr.To(int64(in.gracePeriod(set).Seconds())),
			ImagePullSecrets:              set.Shape.PullSecrets,
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: ptr.To(true), RunAsUser: ptr.To[int64](valkeyUID), RunAsGroup: ptr.To[int64](valkeyUID),
				FSGroup: ptr.To[int64](valkeyUID), FSGroupChangePolicy: ptr.To(corev1.FSGroupChangeOnRootMismatch),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Affinity:       in.affinity(set),
			InitContainers: []corev1.Container{in.agentInstaller(set)},
			Containers:     []corev1.Container{in.server(set)},
			Volumes: []corev1.Volume{
				emptyDir(agentVolume, corev1.StorageMediumDefault),
				// In memory, because the files there hold passwords.
				emptyDir(runVolume, corev1.StorageMediumMemory),
				secretVolume(bundleVolume, names.Config(in.Name), protocol.BundleFile),
			},
		},
	}
	if set.Sentinel {
		pod.Labels[api.LabelRole] = string(api.RoleSentinel)
	}
	if set.Shape.Metrics != nil {
		pod.Spec.Containers = append(pod.Spec.Containers, in.exporter(set))
	}
	if set.Sentinel || !in.Spec.Persistent() {
		pod.Spec.Volumes = append(pod.Spec.Volumes, emptyDir(names.DataVolume, corev1.StorageMediumDefault))
	}
	return pod
}

// evictableVolumes leaves the data out unless a budget keeps one copy of it running.
func (in Instance) evictableVolumes(set Set) string {
	volumes := agentVolume + "," + runVolume
	if set.Sentinel || !in.Spec.Persistent() && in.Spec.HasBudgets() {
		volumes += "," + names.DataVolume
	}
	return volumes
}

// fitPod makes the containers that Valkeeper sizes admissible in the namespace. The server's size is the user's to choose.
func (in Instance) fitPod(pod *corev1.PodSpec, set Set) {
	beside := sidecarResources(set.Shape.Resources)
	in.Bounds.fit(pod.InitContainers, names.AgentContainer, beside, sidecarSizing)
	in.Bounds.fit(pod.Containers, names.ExporterContainer, beside, sidecarSizing)
	if set.Sentinel {
		in.Bounds.fit(pod.Containers, names.ServerContainer, corev1.ResourceRequirements{}, sentinelSizing)
	}
}

func (in Instance) agentInstaller(set Set) corev1.Container {
	return corev1.Container{
		Name: names.AgentContainer, Image: in.AgentImage, ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         []string{"/valkeeper-agent", "install", agentDir},
		Resources:       sidecarResources(set.Shape.Resources),
		SecurityContext: restricted(),
		VolumeMounts:    []corev1.VolumeMount{{Name: agentVolume, MountPath: agentDir}},
	}
}

func (in Instance) server(set Set) corev1.Container {
	mode := "server"
	if set.Sentinel {
		mode = "sentinel"
	}
	storage := protocol.InMemory
	if in.Spec.Persistent() && !set.Sentinel {
		storage = protocol.OnVolume
	}
	var ports []corev1.ContainerPort
	// The list only informs, so it names the usual port whatever spec.tls says. A change of that then needs no new pod.
	for _, port := range append([]corev1.ServicePort{clientPort(set.Sentinel, protocol.ServerPort)}, in.internalPorts()...) {
		ports = append(ports, corev1.ContainerPort{Name: port.Name, ContainerPort: port.Port, Protocol: port.Protocol})
	}
	return corev1.Container{
		Name: names.ServerContainer, Image: set.Shape.Image, ImagePullPolicy: set.Shape.PullPolicy,
		Command: []string{agentDir + "/valkeeper-agent", mode},
		Env: []corev1.EnvVar{
			fromPod("POD_NAME", "metadata.name"), fromPod("POD_IPS", "status.podIPs"), fromPod("VALKEEPER_NAMESPACE", "metadata.namespace"),
			{Name: protocol.StorageVariable, Value: string(storage)},
		},
		Ports:           ports,
		Resources:       set.Shape.Resources,
		SecurityContext: restricted(),
		ReadinessProbe:  probe(protocol.PathReady, 1, 3),
		LivenessProbe:   probe(protocol.PathLive, 20, 6),
		VolumeMounts: []corev1.VolumeMount{
			{Name: agentVolume, MountPath: agentDir, ReadOnly: true},
			{Name: runVolume, MountPath: protocol.RunDir},
			{Name: bundleVolume, MountPath: protocol.BundleDir, ReadOnly: true},
			{Name: names.DataVolume, MountPath: protocol.DataDir},
		},
	}
}

func (in Instance) affinity(set Set) *corev1.Affinity {
	if set.Shape.Spread == api.SpreadNone {
		return nil
	}
	apartBy := func(topology string) corev1.PodAffinityTerm {
		return corev1.PodAffinityTerm{TopologyKey: topology, LabelSelector: &metav1.LabelSelector{MatchLabels: in.selector(set)}}
	}
	apart := &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{
		{Weight: 100, PodAffinityTerm: apartBy(corev1.LabelHostname)},
		{Weight: 100, PodAffinityTerm: apartBy(corev1.LabelTopologyZone)},
	}}
	if set.Shape.Spread == api.SpreadRequired {
		apart.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{apartBy(corev1.LabelHostname)}
	}
	return &corev1.Affinity{PodAntiAffinity: apart}
}
