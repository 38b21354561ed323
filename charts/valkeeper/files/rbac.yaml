# Generated from deploy/ by `make generate`. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: valkeeper
  namespace: valkeeper-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: valkeeper
rules:
  - apiGroups: [valkeeper.dev]
    resources: [valkeys, valkeyusers, valkeysentinels]
    verbs: [get, list, watch, patch]
  - apiGroups: [valkeeper.dev]
    resources: [valkeybackups]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [valkeeper.dev]
    resources: [valkeys/status, valkeyusers/status, valkeysentinels/status, valkeybackups/status]
    verbs: [update]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  # Server-side apply needs create and patch. Changing an object's owner needs delete.
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets, deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [cert-manager.io]
    resources: [certificates]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # The containers that Valkeeper sizes must be admissible under these.
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list, watch]
  # Only an Event says why a pod was refused.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: valkeeper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: valkeeper}
subjects:
  - {kind: ServiceAccount, name: valkeeper, namespace: valkeeper-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: valkeeper-lease
  namespace: valkeeper-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: valkeeper-lease
  namespace: valkeeper-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: valkeeper-lease}
subjects:
  - {kind: ServiceAccount, name: valkeeper, namespace: valkeeper-system}
