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

// clusterPatch appends to kind's lists of flags, which a merge patch would replace.
const clusterPatch = `
- {op: add, path: /networking/dnsDomain, value: %[1]q}
- {op: add, path: /apiServer/extraArgs/-, value: {name: enable-admission-plugins, value: "NodeRestriction,OwnerReferencesPermissionEnforcement"}}
- {op: add, path: /apiServer/extraArgs/-, value: {name: audit-policy-file, value: %[2]q}}
- {op: add, path: /apiServer/extraArgs/-, value: {name: audit-log-path, value: %[3]q}}
- {op: add, path: /apiServer/extraArgs/-, value: {name: audit-log-maxsize, value: "100000"}}
- op: add
  path: /apiServer/extraVolumes
  value:
    - {name: audit-policy, hostPath: %[2]q, mountPath: %[2]q, pathType: File, readOnly: true}
    - {name: audit-log, hostPath: %[4]q, mountPath: %[4]q, pathType: DirectoryOrCreate}
- {op: add, path: /controllerManager/extraArgs/-, value: {name: node-monitor-grace-period, value: 15s}}
- {op: add, path: /controllerManager/extraArgs/-, value: {name: kube-api-qps, value: "1000"}}
- {op: add, path: /controllerManager/extraArgs/-, value: {name: kube-api-burst, value: "2000"}}
`

const kubeletPatch = `
kind: KubeletConfiguration
nodeLeaseDurationSeconds: 16
kubeAPIQPS: 500
kubeAPIBurst: 1000
`

const proxyPatch = `
kind: KubeProxyConfiguration
iptables: {minSyncPeriod: 1ms}
`

// config uses kind's default node image, for which kind writes kubeadm's v1beta4.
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
		KubeadmConfigPatches: []string{kubeletPatch, proxyPatch},
		KubeadmConfigPatchesJSON6902: []v1alpha4.PatchJSON6902{{
			Group: "kubeadm.k8s.io", Version: "v1beta4", Kind: "ClusterConfiguration",
			Patch: fmt.Sprintf(clusterPatch, options.DNSDomain, auditPolicy, auditLog, path.Dir(auditLog)),
		}},
	}
}
