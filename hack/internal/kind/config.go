package kind

import (
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kind/pkg/apis/config/v1alpha4"

	"valkeeper.dev/valkeeper/hack/internal/cluster"
)

const (
	auditPolicy = "/etc/kubernetes/audit-policy.yaml"
	auditLog    = "/var/log/kubernetes/audit.jsonl"
)

// componentFlag is a flag for a part of the control plane, which is named as in kubeadm's ClusterConfiguration.
type componentFlag struct{ component, name, value string }

var componentFlags = []componentFlag{
	{"apiServer", "enable-admission-plugins", "NodeRestriction,OwnerReferencesPermissionEnforcement"},
	{"apiServer", "audit-policy-file", auditPolicy},
	{"apiServer", "audit-log-path", auditLog},
	{"apiServer", "audit-log-maxsize", "100000"},
	{"controllerManager", "node-monitor-grace-period", "15s"},
}

// clusterPatch is a JSON patch, because a merge patch would replace kind's lists of flags.
const clusterPatch = `
- {op: add, path: /networking/dnsDomain, value: %[1]q}
- op: add
  path: /apiServer/extraVolumes
  value:
    - {name: audit-policy, hostPath: %[2]q, mountPath: %[2]q, pathType: File, readOnly: true}
    - {name: audit-log, hostPath: %[3]q, mountPath: %[3]q, pathType: DirectoryOrCreate}
`

// kind writes kubeadm's v1beta3 below Kubernetes 1.36, and v1beta4 from then on. The first keeps flags in a map, and
// the second in a list.
const (
	addFlagV1beta3 = "- {op: add, path: /%s/extraArgs/%s, value: %q}\n"
	addFlagV1beta4 = "- {op: add, path: /%s/extraArgs/-, value: {name: %s, value: %q}}\n"
)

const kubeletPatch = `
kind: KubeletConfiguration
nodeLeaseDurationSeconds: 16
`

// config suits any node image: kind passes over the patch for the kubeadm API that it does not write.
func config(options cluster.Options, policyFile string) *v1alpha4.Cluster {
	nodes := []v1alpha4.Node{{
		Role:        v1alpha4.ControlPlaneRole,
		ExtraMounts: []v1alpha4.Mount{{HostPath: policyFile, ContainerPath: auditPolicy, Readonly: true}},
	}}
	for number := 1; number <= options.Nodes; number++ {
		nodes = append(nodes, v1alpha4.Node{
			Role:   v1alpha4.WorkerRole,
			Labels: map[string]string{corev1.LabelTopologyZone: cluster.Zone(number)},
		})
	}
	return &v1alpha4.Cluster{
		Nodes:                nodes,
		Networking:           v1alpha4.Networking{IPFamily: v1alpha4.ClusterIPFamily(options.IPFamily)},
		KubeadmConfigPatches: []string{kubeletPatch},
		KubeadmConfigPatchesJSON6902: []v1alpha4.PatchJSON6902{
			kubeadmPatch(options, "v1beta3", addFlagV1beta3),
			kubeadmPatch(options, "v1beta4", addFlagV1beta4),
		},
	}
}

func kubeadmPatch(options cluster.Options, version, addFlag string) v1alpha4.PatchJSON6902 {
	patch := fmt.Sprintf(clusterPatch, options.DNSDomain, auditPolicy, path.Dir(auditLog))
	for _, flag := range componentFlags {
		patch += fmt.Sprintf(addFlag, flag.component, flag.name, flag.value)
	}
	return v1alpha4.PatchJSON6902{Group: "kubeadm.k8s.io", Version: version, Kind: "ClusterConfiguration", Patch: patch}
}
