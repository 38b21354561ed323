# Generated from deploy/ by `make generate`. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: valkeeper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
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
kind: RoleBinding
metadata:
  name: valkeeper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: valkeeper}
subjects:
  - {kind: ServiceAccount, name: valkeeper}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: valkeeper-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: valkeeper-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: valkeeper-lease}
subjects:
  - {kind: ServiceAccount, name: valkeeper}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: valkeeper
  labels:
    app.kubernetes.io/name: valkeeper
spec:
  # One leads and one waits, so that losing a node does not leave instances without an operator.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: valkeeper
  template:
    metadata:
      labels:
        app.kubernetes.io/name: valkeeper
    spec:
      serviceAccountName: valkeeper
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: valkeeper
      containers:
        - name: operator
          image: valkeeper.dev/valkeeper:dev
          imagePullPolicy: IfNotPresent
          args:
            - --agent-image=valkeeper.dev/valkeeper:dev
            - --namespace=$(POD_NAMESPACE)
            - --read-nodes=false
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# A drain takes one operator at a time. With a single replica it takes that too.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: valkeeper
  labels:
    app.kubernetes.io/name: valkeeper
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: valkeeper
