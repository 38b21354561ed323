apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://{{containerdSocket}}
# Only the cluster's own network leads to the kubelet.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
clusterDNS: ["{{.Primary.DNS}}"]
clusterDomain: {{.Options.DNSDomain}}
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
failSwapOn: false
oomScoreAdj: 0
# Renewed every 4 s, well within the node monitor's grace period.
nodeLeaseDurationSeconds: 16
# The disk is the host's, and a collected image could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
