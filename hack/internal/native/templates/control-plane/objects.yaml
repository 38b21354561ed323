apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: {{provisioner}}
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
allowVolumeExpansion: true
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: outside
handler: outside
{{- range $node := .Workers}}
---
apiVersion: v1
kind: Node
metadata:
  name: {{.Name}}
  labels:
    topology.kubernetes.io/zone: {{.Zone}}
spec:
  podCIDR: "{{.Primary.NodePods .Number}}"
  podCIDRs:
  {{- range .Plans}}
    - "{{.NodePods $node.Number}}"
  {{- end}}
{{- end}}
