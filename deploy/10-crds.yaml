---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: valkeys.valkeeper.dev
spec:
  group: valkeeper.dev
  names:
    categories:
    - valkeeper
    kind: Valkey
    listKind: ValkeyList
    plural: valkeys
    shortNames:
    - vk
    singular: valkey
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.arch
      name: Arch
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.readyMembers
      name: Ready
      type: integer
    - jsonPath: .status.desiredMembers
      name: Desired
      type: integer
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.source.state
      name: Source
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: 'Valkey is one Valkey instance: a primary with replicas, the
          same under Sentinel, or a sharded cluster.'
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default:
              arch: replica
            description: Spec is what the instance should be. Every field is optional.
            properties:
              access:
                description: 'Access is how clients reach the instance. Default: through
                  ClusterIP Services, with a password.'
                properties:
                  allowFrom:
                    description: |-
                      AllowFrom makes a NetworkPolicy that lets these peers reach the client ports, and only the instance's own pods and
                      the operator reach anything else. Default: no NetworkPolicy.
                    items:
                      description: |-
                        NetworkPolicyPeer describes a peer to allow traffic to/from. Only certain combinations of
                        fields are allowed
                      properties:
                        ipBlock:
                          description: |-
                            ipBlock defines policy on a particular IPBlock. If this field is set then
                            neither of the other fields can be.
                          properties:
                            cidr:
                              description: |-
                                cidr is a string representing the IPBlock
                                Valid examples are "192.168.1.0/24" or "2001:db8::/64"
                              type: string
                            except:
                              description: |-
                                except is a slice of CIDRs that should not be included within an IPBlock
                                Valid examples are "192.168.1.0/24" or "2001:db8::/64"
                                Except values will be rejected if they are outside the cidr range
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - cidr
                          type: object
                        namespaceSelector:
                          description: |-
                            namespaceSelector selects namespaces using cluster-scoped labels. This field follows
                            standard label selector semantics; if present but empty, it selects all namespaces.

                            If podSelector is also set, then the NetworkPolicyPeer as a whole selects
                            the pods matching podSelector in the namespaces selected by namespaceSelector.
                            Otherwise it selects all pods in the namespaces selected by namespaceSelector.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: |-
                                      operator represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: |-
                                      values is an array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. This array is replaced during a strategic
                                      merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: |-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                map is equivalent to an element of matchExpressions, whose key field is "key", the
                                operator is "In", and the values array contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                        podSelector:
                          description: |-
                            podSelector is a label selector which selects pods. This field follows standard label
                            selector semantics; if present but empty, it selects all pods.

                            If namespaceSelector is also set, then the NetworkPolicyPeer as a whole selects
                            the pods matching podSelector in the Namespaces selected by NamespaceSelector.
                            Otherwise it selects the pods matching podSelector in the policy's own namespace.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: |-
                                      operator represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: |-
                                      values is an array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. This array is replaced during a strategic
                                      merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: |-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                map is equivalent to an element of matchExpressions, whose key field is "key", the
                                operator is "In", and the values array contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                      type: object
                    type: array
                  annotations:
                    additionalProperties:
                      type: string
                    description: |-
                      Annotations are put on the Services that clients use. `{pod}` in a value is filled in with the pod's name, or with
                      the Service's own where it has no one pod. Default: none.
                    type: object
                  anonymous:
                    description: Anonymous lets the default user in without a password.
                      Default false.
                    type: boolean
                  clusterIP:
                    description: 'ClusterIP is the IP of the client Service. Default:
                      Kubernetes chooses one, and the Service keeps it.'
                    maxLength: 45
                    type: string
                    x-kubernetes-validations:
                    - message: must be an IP address, or left out
                      rule: self == '' || isIP(self)
                  externalTrafficPolicy:
                    description: |-
                      ExternalTrafficPolicy is that of NodePort and LoadBalancer Services: `Cluster` (the default), or `Local`, which
                      keeps the clients' source addresses.
                    enum:
                    - Cluster
                    - Local
                    type: string
                  hostname:
                    description: |-
                      Hostname is announced for each pod on external access in place of an IP. `{pod}` is filled in. Default: the address
                      of the node or load balancer is announced.
                    maxLength: 200
                    pattern: ^([-a-z0-9.]|\{pod\})*$
                    type: string
                  ipFamily:
                    description: |-
                      IPFamily is the one family that members use and announce: IPv4 or IPv6. Default: the Kubernetes cluster's first.
                      It cannot change.
                    enum:
                    - IPv4
                    - IPv6
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: 'Labels are put on the Services that clients use.
                      Default: none.'
                    type: object
                  loadBalancerClass:
                    description: 'LoadBalancerClass is that of LoadBalancer Services.
                      Default: the Kubernetes cluster''s own load balancer.'
                    type: string
                  loadBalancerSourceRanges:
                    description: 'LoadBalancerSourceRanges are those of LoadBalancer
                      Services. Default: any address may connect.'
                    items:
                      type: string
                    type: array
                  nodePorts:
                    description: |-
                      NodePorts are the node ports of the `<pod>-external` Services: one for each member, then one for each Sentinel. A
                      pod keeps its port as the instance scales. Default: Kubernetes chooses them.
                    items:
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    maxItems: 1024
                    type: array
                    x-kubernetes-list-type: set
                  serviceType:
                    description: |-
                      ServiceType is the type of the Services that clients use. Default ClusterIP. NodePort and LoadBalancer also give
                      each pod a Service `<pod>-external`, whose address cluster redirects and Sentinel replies carry.
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .nodePorts
                  message: 'only NodePort and LoadBalancer Services have node ports:
                    remove nodePorts, or set serviceType'
                  rule: '!has(self.nodePorts) || has(self.serviceType) && self.serviceType
                    != ''ClusterIP'''
              arch:
                default: replica
                description: |-
                  Arch is `replica` (the operator fails over), `failover` (Sentinel does) or `cluster` (sharded). `replica` and
                  `failover` convert into each other; the way to or from `cluster` is a new instance with `source.instanceName`. Default `replica`.
                enum:
                - replica
                - failover
                - cluster
                type: string
              autoscaling:
                description: 'Autoscaling lets memory, shards and volumes grow with
                  the data. Default: nothing grows by itself.'
                properties:
                  maxMemory:
                    anyOf:
                    - type: integer
                    - type: string
                    description: 'MaxMemory is the highest memory limit of a member.
                      Default: memory does not grow.'
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size such as 8Gi
                      rule: '!quantity(string(self)).isLessThan(quantity(''1Mi''))'
                  maxShards:
                    description: 'MaxShards is the most shards of a `cluster`. It
                      gains shards once its memory can grow no further. Default: it
                      gains none.'
                    format: int32
                    maximum: 128
                    minimum: 3
                    type: integer
                  maxStorage:
                    anyOf:
                    - type: integer
                    - type: string
                    description: 'MaxStorage is the largest size of a volume. The
                      storage class must allow expansion. Default: volumes do not
                      grow.'
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size such as 100Gi
                      rule: '!quantity(string(self)).isLessThan(quantity(''1Mi''))'
                type: object
                x-kubernetes-validations:
                - message: 'nothing may grow: set maxMemory, maxShards or maxStorage,
                    or remove autoscaling'
                  rule: has(self.maxMemory) || has(self.maxShards) || has(self.maxStorage)
              backup:
                description: 'Backup is where backups go, and when. Default: no scheduled
                  backups, and a ValkeyBackup must name its own bucket.'
                properties:
                  keep:
                    description: Keep is how many completed scheduled backups stay.
                      Default 7.
                    format: int32
                    maximum: 1000
                    minimum: 1
                    type: integer
                  podTemplate:
                    description: |-
                      PodTemplate is a strategic-merge patch of the Jobs' pod template, for a service account, resources, a nodeSelector
                      and so on. The container is named `backup`. Default: none.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  s3:
                    description: S3 is where backups go.
                    properties:
                      addressing:
                        description: |-
                          Addressing is where a request names the bucket: `Path` (in the URL's path), `VirtualHost` (in the host name) or
                          `Auto` (the default: in the host name for Amazon, Google and Alibaba, and otherwise in the path).
                        enum:
                        - Auto
                        - Path
                        - VirtualHost
                        type: string
                      bucket:
                        description: Bucket is the bucket's name. It must exist.
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be a bucket''s name of 3 to 63 characters:
                            put folders in prefix'
                          rule: self.matches('^[A-Za-z0-9][-A-Za-z0-9._]+[A-Za-z0-9]$')
                      caSecret:
                        description: 'CASecret holds, as `ca.crt`, the CA of a server
                          that no public CA vouches for. Default: the public CAs are
                          trusted.'
                        maxLength: 253
                        type: string
                      credentialsSecret:
                        description: |-
                          CredentialsSecret holds `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and, if need be, `AWS_SESSION_TOKEN`. Default:
                          the Job uses its pod's workload identity.
                        maxLength: 253
                        type: string
                      encryption:
                        description: 'Encryption asks the server to encrypt each file
                          that a backup writes. Default: whatever the bucket does.'
                        properties:
                          keyID:
                            description: 'KeyID is the ID, ARN or alias of a KMS key.
                              Default: the account''s own key for S3.'
                            maxLength: 2048
                            pattern: ^[!-~]*$
                            type: string
                          type:
                            description: Type is `S3` (with keys that the server manages)
                              or `KMS`.
                            enum:
                            - S3
                            - KMS
                            type: string
                        required:
                        - type
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .keyID
                          message: 'only KMS takes a key: remove keyID, or set type:
                            KMS'
                          rule: self.type == 'KMS' || self.?keyID.orValue("") == ""
                      endpoint:
                        description: |-
                          Endpoint is the server's URL, such as `https://s3.example.com` or `http://seaweedfs:8333`. Without a scheme it is
                          HTTPS. Default: Amazon S3.
                        maxLength: 300
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be a host with an optional scheme and port,
                            such as https://s3.example.com:9000: put the bucket in
                            bucket and the keys in credentialsSecret'
                          rule: self.matches('^((https?://)?[^/@?#[:space:]]+/?)?$')
                      prefix:
                        description: 'Prefix is the folder of the bucket that everything
                          is below. Default: the top of the bucket.'
                        maxLength: 500
                        type: string
                      region:
                        description: 'Region is the bucket''s region. Default: what
                          the server says.'
                        maxLength: 64
                        type: string
                    required:
                    - bucket
                    type: object
                  schedule:
                    description: |-
                      Schedule is a cron expression of five fields, in UTC unless it starts with `CRON_TZ=`, or a word such as `@daily`.
                      Default: none, so backups are made only on request.
                    maxLength: 200
                    type: string
                required:
                - s3
                type: object
              busyTimeout:
                description: |-
                  BusyTimeout is how long a live server may be too busy to answer, from 1s to 24h. Its script is then killed or,
                  failing that, a replica takes over. Default 60s.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 24h, such as 60s
                  rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self)
                    >= duration('1s') && duration(self) <= duration('24h')
              commonAnnotations:
                additionalProperties:
                  type: string
                description: 'CommonAnnotations are put on the same objects as `commonLabels`.
                  Default: none.'
                maxProperties: 64
                type: object
              commonLabels:
                additionalProperties:
                  type: string
                description: |-
                  CommonLabels are put on every object of the instance, including its pods, claims and Jobs. Changing them restarts
                  nothing. Default: none.
                maxProperties: 64
                type: object
              config:
                additionalProperties:
                  description: ConfigValue is a string, number or boolean, kept as
                    the user typed it.
                  x-kubernetes-preserve-unknown-fields: true
                description: |-
                  Config holds valkey.conf options, with keys in any letter case. Values are strings, numbers or booleans; sizes take
                  Valkey's units or Kubernetes'. What the server can change live is set live; the rest rolls the pods. Default: the
                  server's own values, except for the options that docs/changes.md lists.
                maxProperties: 256
                type: object
              deletionProtection:
                description: DeletionProtection refuses the deletion of this resource.
                  Its namespace can still be deleted. Default false.
                type: boolean
              disruptionBudget:
                description: 'DisruptionBudget controls the PodDisruptionBudgets.
                  Default: each shard has one, and so do the Sentinels.'
                properties:
                  enabled:
                    description: Enabled lets a drain take one member of each shard,
                      and one Sentinel, at a time. Default true.
                    type: boolean
                type: object
              failureTimeout:
                description: FailureTimeout is the silence after which a primary counts
                  as dead, from 1s to 10m. Default 3s.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 10m, such as 3s
                  rule: self.matches('^([0-9]+([.][0-9]+)?(ms|s|m))+$') && duration(self)
                    >= duration('1s') && duration(self) <= duration('10m')
              fencing:
                description: |-
                  Fencing is `Strict` (the default: a primary that is cut off stops taking writes before another is promoted)
                  or `Disabled` (it keeps taking writes, which are lost if another is promoted). `Off` is the same as `Disabled`.
                  A `cluster` is always `Strict`.
                enum:
                - Strict
                - Disabled
                - "Off"
                - false
                x-kubernetes-preserve-unknown-fields: true
              image:
                description: |-
                  Image is a Valkey image, 8.0 or later. Default: the operator's `--default-image`. That is pinned at creation, so
                  that no operator upgrade changes it.
                pattern: ^\S*$
                type: string
              imagePullPolicy:
                description: ImagePullPolicy applies to the Valkey image. Default
                  IfNotPresent.
                enum:
                - Always
                - IfNotPresent
                - Never
                type: string
              imagePullSecrets:
                description: 'ImagePullSecrets are the registry credentials of every
                  pod. Default: none.'
                items:
                  description: |-
                    LocalObjectReference contains enough information to let you locate the
                    referenced object inside the same namespace.
                  properties:
                    name:
                      default: ""
                      description: |-
                        Name of the referent.
                        This field is effectively required, but due to backwards compatibility is
                        allowed to be empty. Instances of this type with an empty value here are
                        almost certainly wrong.
                        More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                      type: string
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
              maintenanceWindow:
                description: |-
                  MaintenanceWindow is when rolls and reshards may start. Repairs, drains, password changes and `restartedAt` never
                  wait for it. Default: at any time.
                properties:
                  duration:
                    description: Duration is how long it stays open, such as `2h`.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes or seconds, such
                        as 2h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(s|m|h))+$') && duration(self)
                        >= duration('1s')
                  schedule:
                    description: 'Schedule is when it opens: five cron fields, such
                      as `0 2 * * 6`. It is in UTC unless it starts with `CRON_TZ=<zone>`.'
                    maxLength: 200
                    minLength: 1
                    type: string
                required:
                - duration
                - schedule
                type: object
              metrics:
                description: 'Metrics adds a Prometheus exporter to each member. Default:
                  no exporter.'
                properties:
                  enabled:
                    description: Enabled adds the container `metrics`, which serves
                      on port 9121. Changing it rolls the pods. Default false.
                    type: boolean
                  image:
                    description: |-
                      Image is a redis_exporter image. Default: the operator's `--default-exporter-image`. That is pinned, so that no
                      operator upgrade changes it.
                    pattern: ^\S*$
                    type: string
                  resources:
                    description: |-
                      Resources are those of the exporter's container. Default: a request or limit wherever the server has one, of at most
                      200m and 48Mi, adjusted to the namespace's quotas and LimitRanges.
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims,
                          that are used by this container.

                          This field depends on the
                          DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: |-
                                Name must match the name of one entry in pod.spec.resourceClaims of
                                the Pod where this field is used. It makes that resource available
                                inside a container.
                              type: string
                            request:
                              description: |-
                                Request is the name chosen for a request in the referenced claim.
                                If empty, everything from the claim is made available, otherwise
                                only the result of this request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Limits describes the maximum amount of compute resources allowed.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Requests describes the minimum amount of compute resources required.
                          If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                          otherwise to an implementation-defined value. Requests cannot exceed Limits.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                    type: object
                type: object
              modules:
                description: |-
                  Modules are loaded at start. Changing them rolls the pods. Default: JSON, Bloom and search, if the image has them in
                  `/usr/lib/valkey`, as `valkey/valkey-bundle` does. An instance that the first release created has none by default.
                items:
                  description: Module is a Valkey module to load.
                  properties:
                    args:
                      description: 'Args are passed to the module. Default: none.'
                      items:
                        type: string
                      type: array
                    path:
                      description: Path is where the module's file is in the server
                        container.
                      minLength: 1
                      type: string
                  required:
                  - path
                  type: object
                maxItems: 32
                type: array
              paused:
                description: Paused makes the operator report but change nothing.
                  Deletion still finishes. Default false.
                type: boolean
              podTemplate:
                description: |-
                  PodTemplate is a strategic-merge patch of the members' pod template: labels, nodeSelector, tolerations, affinity,
                  sidecars and so on. It may not change the server's command, image, resources or probes, nor Valkeeper's labels or
                  volumes. Running pods get its labels and annotations in place. Default: none.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              replicasPerShard:
                description: ReplicasPerShard is the number of copies beside each
                  primary. Default 1.
                format: int32
                maximum: 5
                minimum: 0
                type: integer
              resources:
                description: |-
                  Resources are those of the server container. Unless `config` sets `maxmemory`, it is a safe share of the memory
                  limit. CPU and memory change in place where Kubernetes allows it. Default: no requests and no limits, and so no
                  `maxmemory`.
                properties:
                  claims:
                    description: |-
                      Claims lists the names of resources, defined in spec.resourceClaims,
                      that are used by this container.

                      This field depends on the
                      DynamicResourceAllocation feature gate.

                      This field is immutable. It can only be set for containers.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: |-
                            Name must match the name of one entry in pod.spec.resourceClaims of
                            the Pod where this field is used. It makes that resource available
                            inside a container.
                          type: string
                        request:
                          description: |-
                            Request is the name chosen for a request in the referenced claim.
                            If empty, everything from the claim is made available, otherwise
                            only the result of this request.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  limits:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: |-
                      Limits describes the maximum amount of compute resources allowed.
                      More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                    type: object
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: |-
                      Requests describes the minimum amount of compute resources required.
                      If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                      otherwise to an implementation-defined value. Requests cannot exceed Limits.
                      More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                    type: object
                type: object
              restartedAt:
                description: 'RestartedAt rolls the pods whenever it takes a new value.
                  Clearing it does not. Default: none.'
                type: string
              restoreFrom:
                description: |-
                  RestoreFrom is the data that a new instance starts with. An instance restores only once. If it finds retained
                  volumes, or has already started without this data, it has the condition `RestoreSkipped`. Default: it starts empty.
                properties:
                  backupName:
                    description: 'BackupName is a ValkeyBackup in this namespace.
                      Default: none, so `s3` is required.'
                    maxLength: 253
                    type: string
                  path:
                    description: 'Path is a backup''s folder or one `.rdb` file, below
                      `s3.prefix`. Default: none. `s3` requires it or `paths`.'
                    maxLength: 1000
                    type: string
                  paths:
                    description: |-
                      Paths are the `.rdb` files of a Redis or Valkey cluster, one for each shard, in any order, below `s3.prefix`. The
                      instance may have any architecture and any number of shards. Default: none.
                    items:
                      maxLength: 200
                      minLength: 1
                      type: string
                    maxItems: 500
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                  podTemplate:
                    description: 'PodTemplate patches the pods of the restore''s Jobs.
                      Default: `spec.backup.podTemplate`, or else the ValkeyBackup''s.'
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  s3:
                    description: 'S3 is the bucket that holds `path` or `paths`. Default:
                      none, so `backupName` is required.'
                    properties:
                      addressing:
                        description: |-
                          Addressing is where a request names the bucket: `Path` (in the URL's path), `VirtualHost` (in the host name) or
                          `Auto` (the default: in the host name for Amazon, Google and Alibaba, and otherwise in the path).
                        enum:
                        - Auto
                        - Path
                        - VirtualHost
                        type: string
                      bucket:
                        description: Bucket is the bucket's name. It must exist.
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be a bucket''s name of 3 to 63 characters:
                            put folders in prefix'
                          rule: self.matches('^[A-Za-z0-9][-A-Za-z0-9._]+[A-Za-z0-9]$')
                      caSecret:
                        description: 'CASecret holds, as `ca.crt`, the CA of a server
                          that no public CA vouches for. Default: the public CAs are
                          trusted.'
                        maxLength: 253
                        type: string
                      credentialsSecret:
                        description: |-
                          CredentialsSecret holds `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and, if need be, `AWS_SESSION_TOKEN`. Default:
                          the Job uses its pod's workload identity.
                        maxLength: 253
                        type: string
                      encryption:
                        description: 'Encryption asks the server to encrypt each file
                          that a backup writes. Default: whatever the bucket does.'
                        properties:
                          keyID:
                            description: 'KeyID is the ID, ARN or alias of a KMS key.
                              Default: the account''s own key for S3.'
                            maxLength: 2048
                            pattern: ^[!-~]*$
                            type: string
                          type:
                            description: Type is `S3` (with keys that the server manages)
                              or `KMS`.
                            enum:
                            - S3
                            - KMS
                            type: string
                        required:
                        - type
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .keyID
                          message: 'only KMS takes a key: remove keyID, or set type:
                            KMS'
                          rule: self.type == 'KMS' || self.?keyID.orValue("") == ""
                      endpoint:
                        description: |-
                          Endpoint is the server's URL, such as `https://s3.example.com` or `http://seaweedfs:8333`. Without a scheme it is
                          HTTPS. Default: Amazon S3.
                        maxLength: 300
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be a host with an optional scheme and port,
                            such as https://s3.example.com:9000: put the bucket in
                            bucket and the keys in credentialsSecret'
                          rule: self.matches('^((https?://)?[^/@?#[:space:]]+/?)?$')
                      prefix:
                        description: 'Prefix is the folder of the bucket that everything
                          is below. Default: the top of the bucket.'
                        maxLength: 500
                        type: string
                      region:
                        description: 'Region is the bucket''s region. Default: what
                          the server says.'
                        maxLength: 64
                        type: string
                    required:
                    - bucket
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set either backupName, or s3 with path or paths
                  rule: (self.?backupName.orValue("") != "") != has(self.s3)
                - fieldPath: .path
                  message: 's3 goes together with path or paths: set both, or backupName
                    alone'
                  rule: has(self.s3) == (self.?path.orValue("") != "" || has(self.paths))
                - fieldPath: .paths
                  message: set either path, for a backup or one file, or paths, for
                    the files of a cluster
                  rule: self.?path.orValue("") == "" || !has(self.paths)
              scale:
                description: |-
                  Scale is what `kubectl scale`, a HorizontalPodAutoscaler and KEDA set. It overrides `shards` in a `cluster`, and
                  `replicasPerShard` elsewhere. An autoscaler cannot read the instance until it has a value. Default: none.
                format: int32
                maximum: 128
                minimum: 0
                type: integer
              sentinel:
                description: 'Sentinel configures the Sentinels of a `failover` instance.
                  Default: three Sentinels of the instance''s own.'
                properties:
                  anonymous:
                    description: |-
                      Anonymous lets clients ask the Sentinels read-only questions without a password. The data still needs one.
                      Default false.
                    type: boolean
                  config:
                    additionalProperties:
                      description: ConfigValue is a string, number or boolean, kept
                        as the user typed it.
                      x-kubernetes-preserve-unknown-fields: true
                    description: |-
                      Config takes `failover-timeout` (milliseconds) and `parallel-syncs`. Default: `failover-timeout` is
                      `spec.failureTimeout` but at least 3s, and all replicas sync at once.
                    maxProperties: 256
                    type: object
                  groupName:
                    description: |-
                      GroupName is the name by which clients ask the Sentinels for the primary, such as `mymaster`. Default
                      `<namespace>.<name>`. It cannot change while the instance is a `failover`.
                    maxLength: 128
                    type: string
                    x-kubernetes-validations:
                    - message: may hold only letters, digits, '-', '_' and '.'
                      rule: self.matches('^[-A-Za-z0-9._]*$')
                  podTemplate:
                    description: |-
                      PodTemplate is a strategic-merge patch of the Sentinels' pod template, with the limits of `spec.podTemplate`.
                      Default: none.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  quorum:
                    description: 'Quorum is how many Sentinels must find the primary
                      down. Default: a majority.'
                    format: int32
                    minimum: 1
                    type: integer
                  replicas:
                    description: Replicas is the number of Sentinels. Default 3.
                    format: int32
                    maximum: 9
                    minimum: 1
                    type: integer
                  resources:
                    description: |-
                      Resources are those of the Sentinel container. Default: none, unless a quota or LimitRange of the namespace requires
                      them.
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims,
                          that are used by this container.

                          This field depends on the
                          DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: |-
                                Name must match the name of one entry in pod.spec.resourceClaims of
                                the Pod where this field is used. It makes that resource available
                                inside a container.
                              type: string
                            request:
                              description: |-
                                Request is the name chosen for a request in the referenced claim.
                                If empty, everything from the claim is made available, otherwise
                                only the result of this request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Limits describes the maximum amount of compute resources allowed.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Requests describes the minimum amount of compute resources required.
                          If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                          otherwise to an implementation-defined value. Requests cannot exceed Limits.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                    type: object
                  sharedName:
                    description: 'SharedName is a ValkeySentinel, in this namespace,
                      to use instead of Sentinels of the instance''s own. Default:
                      none.'
                    maxLength: 35
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .quorum
                  message: 'cannot exceed sentinel.replicas: lower it or leave it
                    out'
                  rule: '!has(self.quorum) || self.?sharedName.orValue("") != "" ||
                    self.quorum <= self.?replicas.orValue(3)'
                - fieldPath: .replicas
                  message: 'shared Sentinels have their own count: set replicas on
                    the ValkeySentinel'
                  rule: self.?sharedName.orValue("") == "" || !has(self.replicas)
                - fieldPath: .anonymous
                  message: 'shared Sentinels have their own password: set access.anonymous
                    on the ValkeySentinel'
                  rule: self.?sharedName.orValue("") == "" || !self.?anonymous.orValue(false)
              shards:
                description: Shards is the number of shards of a `cluster`. Default
                  3.
                format: int32
                maximum: 128
                minimum: 3
                type: integer
              source:
                description: |-
                  Source is another Redis or Valkey to copy and then follow. Clients may only read until the cutover. It needs Valkey
                  8.1 or later. Default: none.
                properties:
                  addresses:
                    description: |-
                      Addresses are one server, any nodes of a cluster, or Sentinels, each as `host:port`. Without a port it is 6379, or
                      26379 for Sentinels. Default: none, so `instanceName` is required.
                    items:
                      maxLength: 300
                      type: string
                      x-kubernetes-validations:
                      - message: 'must be one host:port, such as redis.legacy.svc:6379:
                          put the password in passwordSecret, and set tls in place
                          of rediss://'
                        rule: self.matches('^[^/@,[:space:]]+$')
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  cutover:
                    description: |-
                      Cutover ends the following for good, and lets clients write. `Safe` does so only once every write has arrived.
                      `Force` is for a source that is gone. Default: none, so the instance goes on following.
                    enum:
                    - Safe
                    - Force
                    type: string
                  instanceName:
                    description: 'InstanceName is a Valkey in this namespace. Default:
                      none, so `addresses` is required.'
                    maxLength: 40
                    type: string
                  passwordSecret:
                    description: 'PasswordSecret holds that account''s password. Default:
                      no password.'
                    properties:
                      key:
                        description: Key is the value's. Default `password`.
                        maxLength: 253
                        type: string
                      name:
                        description: Name is the Secret's.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  podTemplate:
                    description: |-
                      PodTemplate is a strategic-merge patch of the follower's pod template. The container is named `follower`. Default:
                      none.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  sentinelGroup:
                    description: |-
                      SentinelGroup is the name under which the Sentinels at `addresses` know the source, such as `mymaster`. Default:
                      none, so `addresses` are servers.
                    maxLength: 256
                    type: string
                  sentinelPasswordSecret:
                    description: 'SentinelPasswordSecret holds the password of the
                      Sentinels'' default user. Default: no password.'
                    properties:
                      key:
                        description: Key is the value's. Default `password`.
                        maxLength: 253
                        type: string
                      name:
                        description: Name is the Secret's.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  tls:
                    description: 'TLS is set for a source that speaks it. `tls: {}`
                      trusts the public CAs. Default: no TLS.'
                    properties:
                      caSecret:
                        description: 'CASecret holds the source''s CA as `ca.crt`.
                          Default: the `ca.crt` of `secretName`, or else the public
                          CAs.'
                        maxLength: 253
                        type: string
                      secretName:
                        description: 'SecretName holds a client certificate as `tls.crt`
                          and `tls.key`. Default: none is presented.'
                        maxLength: 253
                        type: string
                      serverName:
                        description: 'ServerName is a name on the servers'' certificates.
                          Default: the host that is called, or any host in `addresses`.'
                        maxLength: 253
                        type: string
                    type: object
                  username:
                    description: Username is the account on the source's servers.
                      Default `default`.
                    maxLength: 256
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set either instanceName or addresses
                  rule: (self.?instanceName.orValue("") != "") != (size(self.?addresses.orValue([]))
                    > 0)
                - fieldPath: .instanceName
                  message: 'the operator knows how to reach its own instance: remove
                    sentinelGroup, username, passwordSecret and tls'
                  rule: self.?instanceName.orValue("") == "" || self.?sentinelGroup.orValue("")
                    == "" && self.?username.orValue("") == "" && !has(self.passwordSecret)
                    && !has(self.tls)
                - fieldPath: .sentinelPasswordSecret
                  message: 'only Sentinels take it: set sentinelGroup, or remove it'
                  rule: '!has(self.sentinelPasswordSecret) || self.?sentinelGroup.orValue("")
                    != ""'
              spread:
                description: |-
                  Spread keeps a shard's members on different nodes and zones: `Preferred` (the default), `Required` (never
                  two on a node) or `None`.
                enum:
                - Preferred
                - Required
                - None
                type: string
              stopped:
                description: Stopped saves the data, stops every pod and keeps the
                  volumes. It needs `storage`. Default false.
                type: boolean
              storage:
                description: |-
                  Storage gives each member a volume, with the append-only file on. Adding or removing it replaces the members
                  one at a time. Default: none, so data lives in memory only.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: 'Annotations are put on the volume claims. Default:
                      none.'
                    type: object
                  retain:
                    description: |-
                      Retain keeps the volumes when the instance is deleted, and an instance of the same name finds its data
                      and its passwords again. Default true.
                    type: boolean
                  size:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 1Gi
                    description: Size is the size of each volume. Volumes grow in
                      place, and are replaced one at a time to shrink. Default 1Gi.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be more than zero, such as 10Gi
                      rule: quantity(string(self)).isGreaterThan(quantity('0'))
                  storageClassName:
                    description: |-
                      StorageClassName is the class of the volumes. Changing it replaces them one at a time. Default: the Kubernetes
                      cluster's default class.
                    maxLength: 253
                    type: string
                type: object
              tls:
                description: 'TLS puts TLS on every link. It can be added or removed
                  while the instance runs. Default: no TLS.'
                properties:
                  allowPlaintext:
                    description: |-
                      AllowPlaintext also serves clients without TLS, on port 6379 and from Sentinels on 26379. It needs another `port`.
                      Default false.
                    type: boolean
                  caSecret:
                    description: |-
                      CASecret is a Secret whose `ca.crt` is trusted, for when the certificate's Secret has none. Default: the `ca.crt` of
                      the certificate's Secret.
                    maxLength: 253
                    type: string
                  dnsNames:
                    description: 'DNSNames are further names or IPs for issued certificates.
                      Default: none.'
                    items:
                      maxLength: 253
                      pattern: ^[-A-Za-z0-9.:*]+$
                      type: string
                    type: array
                  issuerRef:
                    description: 'IssuerRef has cert-manager issue the certificate.
                      Default: the operator issues it, unless `secretName` is set.'
                    properties:
                      group:
                        description: Group is that of an external issuer. Default
                          `cert-manager.io`.
                        type: string
                      kind:
                        description: Kind is Issuer (the default), ClusterIssuer,
                          or the kind of an external issuer.
                        type: string
                      name:
                        description: Name is the issuer's name.
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  port:
                    description: Port is where servers take TLS connections. Sentinels
                      take theirs on this port plus 20000. Default 6379.
                    format: int32
                    maximum: 45535
                    minimum: 1024
                    type: integer
                    x-kubernetes-validations:
                    - message: 'the pods use this port for something else: choose
                        another, such as 6380'
                      rule: '!(self in [7379, 7380, 9121, 16379, 26379, 26673])'
                  requireClientCert:
                    description: |-
                      RequireClientCert refuses clients that have no certificate from the CA. For issued certificates, the Secret
                      `<name>-client-tls` holds one. Default false.
                    type: boolean
                  secretName:
                    description: |-
                      SecretName is your own `kubernetes.io/tls` Secret. Its certificate must be for both servers and clients. Default:
                      the operator issues the certificate, or cert-manager does if `issuerRef` is set.
                    maxLength: 253
                    type: string
                  trustDelay:
                    description: |-
                      TrustDelay is how long a new CA is in the connection Secrets before servers present a certificate from it. Default
                      90s, in which kubelets update mounted Secrets. Raise it for clients that read the CA only when they start.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes or seconds, such
                        as 24h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(s|m|h))+$') && duration(self)
                        >= duration('0s')
                type: object
                x-kubernetes-validations:
                - fieldPath: .issuerRef
                  message: 'secretName and issuerRef are two sources of one certificate:
                    keep one'
                  rule: '!has(self.issuerRef) || !has(self.secretName) || self.secretName
                    == ""'
                - fieldPath: .allowPlaintext
                  message: 'plain clients keep port 6379, so TLS needs another: set
                    tls.port, such as to 6380'
                  rule: '!self.?allowPlaintext.orValue(false) || self.?port.orValue(6379)
                    != 6379'
            type: object
            x-kubernetes-validations:
            - fieldPath: .arch
              message: 'cannot change to or from cluster: create a new instance whose
                spec.source.instanceName names this one, and cut over'
              rule: (self.arch == 'cluster') == (oldSelf.arch == 'cluster')
            - fieldPath: .shards
              message: 'only a cluster has shards: remove shards, or set arch: cluster'
              rule: '!has(self.shards) || self.arch == ''cluster'''
            - fieldPath: .replicasPerShard
              message: 'failover needs a replica to fail over to: set at least 1,
                or use arch: replica'
              rule: self.arch != 'failover' || !has(self.replicasPerShard) || self.replicasPerShard
                >= 1
            - fieldPath: .sentinel
              message: 'only failover has Sentinels: remove sentinel, or set arch:
                failover'
              rule: '!has(self.sentinel) || self.arch == ''failover'''
            - fieldPath: .sentinel.groupName
              message: 'cannot change while Sentinels watch the instance: set it back,
                or convert to arch: replica, wait until that is Ready, and then convert
                to failover with the new name'
              rule: 'self.arch != ''failover'' || oldSelf.arch != ''failover'' ||
                (has(self.sentinel) && has(self.sentinel.groupName) ? self.sentinel.groupName
                : "") == (has(oldSelf.sentinel) && has(oldSelf.sentinel.groupName)
                ? oldSelf.sentinel.groupName : "")'
            - fieldPath: .stopped
              message: 'stopping an instance without storage would lose its data:
                remove stopped, or delete the instance'
              rule: '!has(self.stopped) || !self.stopped || has(self.storage)'
            - fieldPath: .access.ipFamily
              message: 'cannot change: create a new instance and move the data'
              rule: '(has(self.access) && has(self.access.ipFamily) ? self.access.ipFamily
                : "") == (has(oldSelf.access) && has(oldSelf.access.ipFamily) ? oldSelf.access.ipFamily
                : "")'
            - fieldPath: .access.nodePorts
              message: 'too few: list one port for each member and each Sentinel,
                or none'
              rule: '!has(self.access) || !has(self.access.nodePorts) || size(self.access.nodePorts)
                == 0 || size(self.access.nodePorts) >= (self.arch == ''cluster'' ?
                self.?scale.orValue(self.?shards.orValue(3)) * (1 + self.?replicasPerShard.orValue(1))
                : 1 + self.?scale.orValue(self.?replicasPerShard.orValue(1))) + (self.arch
                == ''failover'' && self.?sentinel.?sharedName.orValue("") == "" ?
                self.?sentinel.?replicas.orValue(3) : 0)'
            - fieldPath: .scale
              message: 'counts the shards of a cluster: set from 3 to 128'
              rule: '!has(self.scale) || self.arch != ''cluster'' || self.scale >=
                3'
            - fieldPath: .scale
              message: 'counts the replicas beside the primary: set at most 5, and
                at least 1 for failover'
              rule: '!has(self.scale) || self.arch == ''cluster'' || self.scale <=
                5 && (self.arch == ''replica'' || self.scale >= 1)'
            - fieldPath: .autoscaling.maxShards
              message: 'only a cluster has shards: remove maxShards'
              rule: '!self.?autoscaling.?maxShards.hasValue() || self.arch == ''cluster'''
            - fieldPath: .autoscaling.maxStorage
              message: 'the instance has no volumes to grow: set storage, or remove
                maxStorage'
              rule: '!self.?autoscaling.?maxStorage.hasValue() || has(self.storage)'
            - fieldPath: .autoscaling.maxMemory
              message: 'memory grows from a limit: set resources.limits.memory, or
                remove maxMemory'
              rule: '!self.?autoscaling.?maxMemory.hasValue() || has(self.resources)
                && has(self.resources.limits) && ''memory'' in self.resources.limits'
          status:
            default:
              observedGeneration: -1
            description: |-
              Status is what the operator last saw. It is only a report: erasing it loses nothing. Until an operator has seen
              the resource, `observedGeneration` is -1, which keeps Flux and Helm waiting.
            properties:
              autoscaling:
                description: Autoscaling is what `spec.autoscaling` has granted beyond
                  the rest of the spec.
                properties:
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Memory is each member's memory limit, in place of
                      `spec.resources.limits.memory`.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  shards:
                    description: Shards is the number of shards, in place of `spec.shards`
                      or `spec.scale`.
                    format: int32
                    type: integer
                  storage:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Storage is the size of each volume, in place of `spec.storage.size`.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                type: object
              backup:
                description: Backup holds the last backup that completed and the last
                  that failed.
                properties:
                  lastFailure:
                    description: LastFailure is the latest backup that failed.
                    properties:
                      message:
                        description: Message is the cause of a failure.
                        type: string
                      name:
                        description: Name is the ValkeyBackup's.
                        type: string
                      time:
                        description: Time is when it ended.
                        format: date-time
                        type: string
                    required:
                    - name
                    - time
                    type: object
                  lastSuccess:
                    description: LastSuccess is the latest backup that completed.
                    properties:
                      message:
                        description: Message is the cause of a failure.
                        type: string
                      name:
                        description: Name is the ValkeyBackup's.
                        type: string
                      time:
                        description: Time is when it ended.
                        format: date-time
                        type: string
                    required:
                    - name
                    - time
                    type: object
                type: object
              binding:
                description: Binding names the Secret that holds what a client needs
                  to connect.
                properties:
                  name:
                    description: Name is the Secret's name.
                    type: string
                required:
                - name
                type: object
              changes:
                description: Changes are those of several stages that are under way.
                items:
                  description: ChangeStatus is how far a change of several stages
                    has come.
                  properties:
                    kind:
                      description: Kind is `TLS`, `Storage`, `CA` or `Keys`.
                      type: string
                    message:
                      description: Message numbers the stage, and says what it does
                        or waits for.
                      type: string
                    since:
                      description: Since is when that began.
                      format: date-time
                      type: string
                    stage:
                      description: Stage names the present stage.
                      type: string
                  required:
                  - kind
                  - message
                  - since
                  - stage
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - kind
                x-kubernetes-list-type: map
              conditions:
                description: |-
                  Conditions are Ready, Available (every shard takes writes), Reconciling and Stalled (a person is needed).
                  An operator that may not read Nodes adds NodesVisible, as False. RestoreSkipped is there, as True, while the
                  instance ignores `spec.restoreFrom`.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              desiredMembers:
                description: DesiredMembers counts the data members that the spec
                  asks for.
                format: int32
                type: integer
              heldUntil:
                description: HeldUntil is when the maintenance window opens, if a
                  change waits for it.
                format: date-time
                type: string
              members:
                description: Members lists the data members.
                items:
                  description: MemberStatus describes one data member.
                  properties:
                    address:
                      description: Address is the pod's IP and port.
                      type: string
                    message:
                      description: Message says the same in a sentence.
                      type: string
                    node:
                      description: Node is the node that runs the pod.
                      type: string
                    pod:
                      description: Pod is the member's pod.
                      type: string
                    ready:
                      description: Ready is true when the member is up, configured
                        and in sync.
                      type: boolean
                    reason:
                      description: Reason says in one word why the member is not ready,
                        such as `Syncing`, `CannotSave` or `NodeLost`.
                      type: string
                    role:
                      description: Role is `primary` or `replica`, and absent while
                        the member is neither.
                      type: string
                    shard:
                      description: Shard is the member's shard, counted from 0.
                      format: int32
                      type: integer
                    slots:
                      description: Slots are the hash slots of a cluster's primary,
                        such as `0-5460`.
                      type: string
                  required:
                  - pod
                  - ready
                  - shard
                  type: object
                type: array
              message:
                description: Message says in one sentence what the operator is doing
                  or waiting for.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              phase:
                description: Phase is Pending, Initializing, Ready, Updating, Degraded,
                  Stopped or Deleting.
                type: string
              readyMembers:
                description: ReadyMembers counts the data members that are up, configured
                  and in sync.
                format: int32
                type: integer
              scale:
                description: 'Scale is the present number of what `spec.scale` counts:
                  a cluster''s shards, or else the replicas.'
                format: int32
                type: integer
              selector:
                description: Selector picks one pod for each of those. A HorizontalPodAutoscaler
                  averages its metrics over them.
                type: string
              source:
                description: Source is how following `spec.source` goes.
                properties:
                  copiedKeys:
                    description: CopiedKeys and TotalKeys show the progress of a full
                      copy.
                    format: int64
                    type: integer
                  cutoverTime:
                    description: CutoverTime is when the cutover happened.
                    format: date-time
                    type: string
                  lagBytes:
                    description: |-
                      LagBytes is how much of the source's replication stream, as of a second ago, has yet to be applied. After a forced
                      cutover it is what was given up, as far as that is known.
                    format: int64
                    type: integer
                  lagSeconds:
                    description: |-
                      LagSeconds is how long ago the instance was last known to have every write. It grows while the source is out of
                      reach.
                    format: int64
                    type: integer
                  message:
                    description: Message says what following or a cutover waits for,
                      or after a cutover what to do about the old servers.
                    type: string
                  state:
                    description: |-
                      State is `Copying` (clients are shut out), `Following` or `Disconnected` (they may read), or `CutOver` (they may
                      write). It is `Superseded` (they may read) once another instance has cut over from this one.
                    type: string
                  totalKeys:
                    description: TotalKeys is how many keys the source had when the
                      full copy began.
                    format: int64
                    type: integer
                required:
                - state
                type: object
              version:
                description: Version is the oldest Valkey version among the members.
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be at most 40 characters of a-z, 0-9 and ''-'',
            and start with a letter: choose a shorter or plainer name'
          rule: size(self.metadata.name) <= 40 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
        - fieldPath: .spec.source.instanceName
          message: 'an instance cannot follow itself: name another'
          rule: self.?spec.?source.?instanceName.orValue("") != self.metadata.name
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.scale
        statusReplicasPath: .status.scale
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: valkeybackups.valkeeper.dev
spec:
  group: valkeeper.dev
  names:
    categories:
    - valkeeper
    kind: ValkeyBackup
    listKind: ValkeyBackupList
    plural: valkeybackups
    shortNames:
    - vkb
    singular: valkeybackup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.instanceName
      name: Instance
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.size
      name: Size
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ValkeyBackup is one backup of an instance in an S3 bucket. It
          outlives the instance.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec is what to back up, and where to.
            properties:
              deletionPolicy:
                default: Retain
                description: 'DeletionPolicy is `Retain` (the default: deleting this
                  resource leaves the bucket alone) or `Delete`.'
                enum:
                - Retain
                - Delete
                type: string
              instanceName:
                description: InstanceName is the Valkey, in this namespace, to back
                  up. It cannot change.
                maxLength: 40
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: 'cannot change: create another ValkeyBackup'
                  rule: self == oldSelf
              podTemplate:
                description: 'PodTemplate patches the pods of this backup''s Jobs.
                  Default: the instance''s `spec.backup.podTemplate`.'
                type: object
                x-kubernetes-preserve-unknown-fields: true
              s3:
                description: 'S3 is where the backup goes. Default: the instance''s
                  `spec.backup.s3`. It is read when the backup starts.'
                properties:
                  addressing:
                    description: |-
                      Addressing is where a request names the bucket: `Path` (in the URL's path), `VirtualHost` (in the host name) or
                      `Auto` (the default: in the host name for Amazon, Google and Alibaba, and otherwise in the path).
                    enum:
                    - Auto
                    - Path
                    - VirtualHost
                    type: string
                  bucket:
                    description: Bucket is the bucket's name. It must exist.
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be a bucket''s name of 3 to 63 characters: put
                        folders in prefix'
                      rule: self.matches('^[A-Za-z0-9][-A-Za-z0-9._]+[A-Za-z0-9]$')
                  caSecret:
                    description: 'CASecret holds, as `ca.crt`, the CA of a server
                      that no public CA vouches for. Default: the public CAs are trusted.'
                    maxLength: 253
                    type: string
                  credentialsSecret:
                    description: |-
                      CredentialsSecret holds `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and, if need be, `AWS_SESSION_TOKEN`. Default:
                      the Job uses its pod's workload identity.
                    maxLength: 253
                    type: string
                  encryption:
                    description: 'Encryption asks the server to encrypt each file
                      that a backup writes. Default: whatever the bucket does.'
                    properties:
                      keyID:
                        description: 'KeyID is the ID, ARN or alias of a KMS key.
                          Default: the account''s own key for S3.'
                        maxLength: 2048
                        pattern: ^[!-~]*$
                        type: string
                      type:
                        description: Type is `S3` (with keys that the server manages)
                          or `KMS`.
                        enum:
                        - S3
                        - KMS
                        type: string
                    required:
                    - type
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .keyID
                      message: 'only KMS takes a key: remove keyID, or set type: KMS'
                      rule: self.type == 'KMS' || self.?keyID.orValue("") == ""
                  endpoint:
                    description: |-
                      Endpoint is the server's URL, such as `https://s3.example.com` or `http://seaweedfs:8333`. Without a scheme it is
                      HTTPS. Default: Amazon S3.
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be a host with an optional scheme and port, such
                        as https://s3.example.com:9000: put the bucket in bucket and
                        the keys in credentialsSecret'
                      rule: self.matches('^((https?://)?[^/@?#[:space:]]+/?)?$')
                  prefix:
                    description: 'Prefix is the folder of the bucket that everything
                      is below. Default: the top of the bucket.'
                    maxLength: 500
                    type: string
                  region:
                    description: 'Region is the bucket''s region. Default: what the
                      server says.'
                    maxLength: 64
                    type: string
                required:
                - bucket
                type: object
            required:
            - instanceName
            type: object
          status:
            default:
              conditions:
              - lastTransitionTime: "1970-01-01T00:00:00Z"
                message: no operator has seen it yet
                reason: Pending
                status: "False"
                type: Ready
            description: |-
              Status is how the backup went, and where it is. Until an operator has seen the resource, it holds only a Ready
              condition that is False, which keeps Flux and Helm waiting.
            properties:
              completionTime:
                description: CompletionTime is when the backup completed or failed.
                format: date-time
                type: string
              conditions:
                description: Conditions are Ready (the backup can be restored) and
                  Stalled (it has failed).
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              databases:
                description: Databases is one more than the highest database that
                  has keys.
                format: int32
                type: integer
              instanceUID:
                description: InstanceUID tells the instance that the backup is of
                  from a later one of the same name.
                type: string
              location:
                description: Location is where the backup is, in the form that `spec.restoreFrom`
                  takes.
                properties:
                  path:
                    description: Path is the backup's folder, below `s3.prefix`.
                    type: string
                  s3:
                    description: S3 is the bucket and the way to it.
                    properties:
                      addressing:
                        description: |-
                          Addressing is where a request names the bucket: `Path` (in the URL's path), `VirtualHost` (in the host name) or
                          `Auto` (the default: in the host name for Amazon, Google and Alibaba, and otherwise in the path).
                        enum:
                        - Auto
                        - Path
                        - VirtualHost
                        type: string
                      bucket:
                        description: Bucket is the bucket's name. It must exist.
                        maxLength: 63
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be a bucket''s name of 3 to 63 characters:
                            put folders in prefix'
                          rule: self.matches('^[A-Za-z0-9][-A-Za-z0-9._]+[A-Za-z0-9]$')
                      caSecret:
                        description: 'CASecret holds, as `ca.crt`, the CA of a server
                          that no public CA vouches for. Default: the public CAs are
                          trusted.'
                        maxLength: 253
                        type: string
                      credentialsSecret:
                        description: |-
                          CredentialsSecret holds `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and, if need be, `AWS_SESSION_TOKEN`. Default:
                          the Job uses its pod's workload identity.
                        maxLength: 253
                        type: string
                      encryption:
                        description: 'Encryption asks the server to encrypt each file
                          that a backup writes. Default: whatever the bucket does.'
                        properties:
                          keyID:
                            description: 'KeyID is the ID, ARN or alias of a KMS key.
                              Default: the account''s own key for S3.'
                            maxLength: 2048
                            pattern: ^[!-~]*$
                            type: string
                          type:
                            description: Type is `S3` (with keys that the server manages)
                              or `KMS`.
                            enum:
                            - S3
                            - KMS
                            type: string
                        required:
                        - type
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .keyID
                          message: 'only KMS takes a key: remove keyID, or set type:
                            KMS'
                          rule: self.type == 'KMS' || self.?keyID.orValue("") == ""
                      endpoint:
                        description: |-
                          Endpoint is the server's URL, such as `https://s3.example.com` or `http://seaweedfs:8333`. Without a scheme it is
                          HTTPS. Default: Amazon S3.
                        maxLength: 300
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be a host with an optional scheme and port,
                            such as https://s3.example.com:9000: put the bucket in
                            bucket and the keys in credentialsSecret'
                          rule: self.matches('^((https?://)?[^/@?#[:space:]]+/?)?$')
                      prefix:
                        description: 'Prefix is the folder of the bucket that everything
                          is below. Default: the top of the bucket.'
                        maxLength: 500
                        type: string
                      region:
                        description: 'Region is the bucket''s region. Default: what
                          the server says.'
                        maxLength: 64
                        type: string
                    required:
                    - bucket
                    type: object
                required:
                - path
                - s3
                type: object
              memory:
                description: Memory is the bytes of memory that all its shards used
                  together.
                format: int64
                type: integer
              message:
                description: Message says in one sentence what the backup is waiting
                  for or why it failed.
                type: string
              phase:
                description: Phase is Pending, Running, Completed or Failed. The last
                  two are final.
                type: string
              shardMemory:
                description: ShardMemory is the bytes of memory that its fullest shard
                  used.
                format: int64
                type: integer
              shards:
                description: Shards is the number of shards that it holds.
                format: int32
                type: integer
              size:
                description: Size is the bytes that the backup takes in the bucket.
                format: int64
                type: integer
              startTime:
                description: StartTime is when the backup's Job was made.
                format: date-time
                type: string
              version:
                description: Version is that of the newest server that it was taken
                  from.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: valkeysentinels.valkeeper.dev
spec:
  group: valkeeper.dev
  names:
    categories:
    - valkeeper
    kind: ValkeySentinel
    listKind: ValkeySentinelList
    plural: valkeysentinels
    shortNames:
    - vks
    singular: valkeysentinel
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.readyMembers
      name: Ready
      type: integer
    - jsonPath: .status.desiredMembers
      name: Desired
      type: integer
    - jsonPath: .status.instances
      name: Instances
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ValkeySentinel is a set of Sentinels that several `failover`
          instances share.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: Spec is what the Sentinels should be. Every field is optional.
            properties:
              access:
                description: 'Access is how clients reach the Sentinels. Default:
                  through a ClusterIP Service, with a password.'
                properties:
                  allowFrom:
                    description: |-
                      AllowFrom makes a NetworkPolicy that lets these peers reach the client ports, and only the instance's own pods and
                      the operator reach anything else. Default: no NetworkPolicy.
                    items:
                      description: |-
                        NetworkPolicyPeer describes a peer to allow traffic to/from. Only certain combinations of
                        fields are allowed
                      properties:
                        ipBlock:
                          description: |-
                            ipBlock defines policy on a particular IPBlock. If this field is set then
                            neither of the other fields can be.
                          properties:
                            cidr:
                              description: |-
                                cidr is a string representing the IPBlock
                                Valid examples are "192.168.1.0/24" or "2001:db8::/64"
                              type: string
                            except:
                              description: |-
                                except is a slice of CIDRs that should not be included within an IPBlock
                                Valid examples are "192.168.1.0/24" or "2001:db8::/64"
                                Except values will be rejected if they are outside the cidr range
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - cidr
                          type: object
                        namespaceSelector:
                          description: |-
                            namespaceSelector selects namespaces using cluster-scoped labels. This field follows
                            standard label selector semantics; if present but empty, it selects all namespaces.

                            If podSelector is also set, then the NetworkPolicyPeer as a whole selects
                            the pods matching podSelector in the namespaces selected by namespaceSelector.
                            Otherwise it selects all pods in the namespaces selected by namespaceSelector.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: |-
                                      operator represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: |-
                                      values is an array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. This array is replaced during a strategic
                                      merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: |-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                map is equivalent to an element of matchExpressions, whose key field is "key", the
                                operator is "In", and the values array contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                        podSelector:
                          description: |-
                            podSelector is a label selector which selects pods. This field follows standard label
                            selector semantics; if present but empty, it selects all pods.

                            If namespaceSelector is also set, then the NetworkPolicyPeer as a whole selects
                            the pods matching podSelector in the Namespaces selected by NamespaceSelector.
                            Otherwise it selects the pods matching podSelector in the policy's own namespace.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: |-
                                      operator represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: |-
                                      values is an array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. This array is replaced during a strategic
                                      merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: |-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                map is equivalent to an element of matchExpressions, whose key field is "key", the
                                operator is "In", and the values array contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                      type: object
                    type: array
                  annotations:
                    additionalProperties:
                      type: string
                    description: |-
                      Annotations are put on the Services that clients use. `{pod}` in a value is filled in with the pod's name, or with
                      the Service's own where it has no one pod. Default: none.
                    type: object
                  anonymous:
                    description: Anonymous lets the default user in without a password.
                      Default false.
                    type: boolean
                  clusterIP:
                    description: 'ClusterIP is the IP of the client Service. Default:
                      Kubernetes chooses one, and the Service keeps it.'
                    maxLength: 45
                    type: string
                    x-kubernetes-validations:
                    - message: must be an IP address, or left out
                      rule: self == '' || isIP(self)
                  externalTrafficPolicy:
                    description: |-
                      ExternalTrafficPolicy is that of NodePort and LoadBalancer Services: `Cluster` (the default), or `Local`, which
                      keeps the clients' source addresses.
                    enum:
                    - Cluster
                    - Local
                    type: string
                  hostname:
                    description: |-
                      Hostname is announced for each pod on external access in place of an IP. `{pod}` is filled in. Default: the address
                      of the node or load balancer is announced.
                    maxLength: 200
                    pattern: ^([-a-z0-9.]|\{pod\})*$
                    type: string
                  ipFamily:
                    description: |-
                      IPFamily is the one family that members use and announce: IPv4 or IPv6. Default: the Kubernetes cluster's first.
                      It cannot change.
                    enum:
                    - IPv4
                    - IPv6
                    type: string
                  labels:
                    additionalProperties:
                      type: string
                    description: 'Labels are put on the Services that clients use.
                      Default: none.'
                    type: object
                  loadBalancerClass:
                    description: 'LoadBalancerClass is that of LoadBalancer Services.
                      Default: the Kubernetes cluster''s own load balancer.'
                    type: string
                  loadBalancerSourceRanges:
                    description: 'LoadBalancerSourceRanges are those of LoadBalancer
                      Services. Default: any address may connect.'
                    items:
                      type: string
                    type: array
                  nodePorts:
                    description: |-
                      NodePorts are the node ports of the `<pod>-external` Services: one for each member, then one for each Sentinel. A
                      pod keeps its port as the instance scales. Default: Kubernetes chooses them.
                    items:
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    maxItems: 1024
                    type: array
                    x-kubernetes-list-type: set
                  serviceType:
                    description: |-
                      ServiceType is the type of the Services that clients use. Default ClusterIP. NodePort and LoadBalancer also give
                      each pod a Service `<pod>-external`, whose address cluster redirects and Sentinel replies carry.
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .nodePorts
                  message: 'only NodePort and LoadBalancer Services have node ports:
                    remove nodePorts, or set serviceType'
                  rule: '!has(self.nodePorts) || has(self.serviceType) && self.serviceType
                    != ''ClusterIP'''
              image:
                description: |-
                  Image is a Valkey image, 8.0 or later. Default: the operator's `--default-image`. That is pinned at creation, so
                  that no operator upgrade changes it.
                pattern: ^\S*$
                type: string
              podTemplate:
                description: 'PodTemplate is a strategic-merge patch of the Sentinels''
                  pod template, with the limits of a Valkey''s. Default: none.'
                type: object
                x-kubernetes-preserve-unknown-fields: true
              replicas:
                description: Replicas is the number of Sentinels. Default 3.
                format: int32
                maximum: 9
                minimum: 1
                type: integer
              resources:
                description: |-
                  Resources are those of the Sentinel container. Default: none, unless a quota or LimitRange of the namespace requires
                  them.
                properties:
                  claims:
                    description: |-
                      Claims lists the names of resources, defined in spec.resourceClaims,
                      that are used by this container.

                      This field depends on the
                      DynamicResourceAllocation feature gate.

                      This field is immutable. It can only be set for containers.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: |-
                            Name must match the name of one entry in pod.spec.resourceClaims of
                            the Pod where this field is used. It makes that resource available
                            inside a container.
                          type: string
                        request:
                          description: |-
                            Request is the name chosen for a request in the referenced claim.
                            If empty, everything from the claim is made available, otherwise
                            only the result of this request.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  limits:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: |-
                      Limits describes the maximum amount of compute resources allowed.
                      More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                    type: object
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: |-
                      Requests describes the minimum amount of compute resources required.
                      If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                      otherwise to an implementation-defined value. Requests cannot exceed Limits.
                      More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                    type: object
                type: object
              tls:
                description: |-
                  TLS puts TLS on every link. The instances that use the Sentinels must all have it, or none. It cannot be added or
                  removed later. Default: no TLS.
                properties:
                  allowPlaintext:
                    description: |-
                      AllowPlaintext also serves clients without TLS, on port 6379 and from Sentinels on 26379. It needs another `port`.
                      Default false.
                    type: boolean
                  caSecret:
                    description: |-
                      CASecret is a Secret whose `ca.crt` is trusted, for when the certificate's Secret has none. Default: the `ca.crt` of
                      the certificate's Secret.
                    maxLength: 253
                    type: string
                  dnsNames:
                    description: 'DNSNames are further names or IPs for issued certificates.
                      Default: none.'
                    items:
                      maxLength: 253
                      pattern: ^[-A-Za-z0-9.:*]+$
                      type: string
                    type: array
                  issuerRef:
                    description: 'IssuerRef has cert-manager issue the certificate.
                      Default: the operator issues it, unless `secretName` is set.'
                    properties:
                      group:
                        description: Group is that of an external issuer. Default
                          `cert-manager.io`.
                        type: string
                      kind:
                        description: Kind is Issuer (the default), ClusterIssuer,
                          or the kind of an external issuer.
                        type: string
                      name:
                        description: Name is the issuer's name.
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  port:
                    description: Port is where servers take TLS connections. Sentinels
                      take theirs on this port plus 20000. Default 6379.
                    format: int32
                    maximum: 45535
                    minimum: 1024
                    type: integer
                    x-kubernetes-validations:
                    - message: 'the pods use this port for something else: choose
                        another, such as 6380'
                      rule: '!(self in [7379, 7380, 9121, 16379, 26379, 26673])'
                  requireClientCert:
                    description: |-
                      RequireClientCert refuses clients that have no certificate from the CA. For issued certificates, the Secret
                      `<name>-client-tls` holds one. Default false.
                    type: boolean
                  secretName:
                    description: |-
                      SecretName is your own `kubernetes.io/tls` Secret. Its certificate must be for both servers and clients. Default:
                      the operator issues the certificate, or cert-manager does if `issuerRef` is set.
                    maxLength: 253
                    type: string
                  trustDelay:
                    description: |-
                      TrustDelay is how long a new CA is in the connection Secrets before servers present a certificate from it. Default
                      90s, in which kubelets update mounted Secrets. Raise it for clients that read the CA only when they start.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes or seconds, such
                        as 24h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(s|m|h))+$') && duration(self)
                        >= duration('0s')
                type: object
                x-kubernetes-validations:
                - fieldPath: .issuerRef
                  message: 'secretName and issuerRef are two sources of one certificate:
                    keep one'
                  rule: '!has(self.issuerRef) || !has(self.secretName) || self.secretName
                    == ""'
                - fieldPath: .allowPlaintext
                  message: 'plain clients keep port 6379, so TLS needs another: set
                    tls.port, such as to 6380'
                  rule: '!self.?allowPlaintext.orValue(false) || self.?port.orValue(6379)
                    != 6379'
            type: object
            x-kubernetes-validations:
            - fieldPath: .tls
              message: 'cannot be added or removed: create another ValkeySentinel'
              rule: has(self.tls) == has(oldSelf.tls)
            - fieldPath: .access.ipFamily
              message: 'cannot change: create another ValkeySentinel'
              rule: '(has(self.access) && has(self.access.ipFamily) ? self.access.ipFamily
                : "") == (has(oldSelf.access) && has(oldSelf.access.ipFamily) ? oldSelf.access.ipFamily
                : "")'
          status:
            default:
              observedGeneration: -1
            description: Status is what the operator last saw.
            properties:
              conditions:
                description: Conditions are Ready, Available (a majority runs), Reconciling
                  and Stalled.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              desiredMembers:
                description: DesiredMembers counts the Sentinels that the spec asks
                  for.
                format: int32
                type: integer
              instances:
                description: Instances names the Valkeys that the Sentinels watch.
                items:
                  type: string
                type: array
              message:
                description: Message says in one sentence what the operator is doing
                  or waiting for.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              phase:
                description: Phase is Pending, Initializing, Ready, Updating, Degraded
                  or Deleting.
                type: string
              readyMembers:
                description: ReadyMembers counts the Sentinels that are up and configured.
                format: int32
                type: integer
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be at most 35 characters of a-z, 0-9 and ''-'',
            and start with a letter: choose a shorter or plainer name'
          rule: size(self.metadata.name) <= 35 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: valkeyusers.valkeeper.dev
spec:
  group: valkeeper.dev
  names:
    categories:
    - valkeeper
    kind: ValkeyUser
    listKind: ValkeyUserList
    plural: valkeyusers
    shortNames:
    - vku
    singular: valkeyuser
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.instanceName
      name: Instance
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ValkeyUser is an ACL account on every member of one instance.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec is what the account should be.
            properties:
              aclRules:
                description: |-
                  ACLRules follow the preset, in ACL SETUSER syntax, such as `~app:*`. They cannot set passwords or switch the
                  account on or off. Default: none.
                maxLength: 16384
                type: string
              admin:
                description: Admin lets the rules grant administrative commands. Without
                  it no category does, not even `+@all`. Default false.
                type: boolean
              instanceName:
                description: InstanceName is the Valkey, in this namespace, that gets
                  the account. It cannot change.
                maxLength: 40
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: 'cannot change: create another ValkeyUser'
                  rule: self == oldSelf
              passwordKey:
                description: PasswordKey is the key of the password in each of `passwordSecrets`.
                  Default `password`.
                maxLength: 253
                pattern: ^[-._a-zA-Z0-9]*$
                type: string
              passwordSecrets:
                description: |-
                  PasswordSecrets name Secrets that each hold a password of 8 to 512 bytes. All are valid at once.
                  Default: a password is generated.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  type: string
                maxItems: 8
                type: array
                x-kubernetes-list-type: set
              preset:
                description: |-
                  Preset grants the commands of a usual role: `Application` (read and write, but never flush), `ReadOnly` or
                  `Monitoring` (statistics, and no key). It grants no keys: name those in `aclRules`. Default: none.
                enum:
                - Application
                - ReadOnly
                - Monitoring
                type: string
              username:
                description: |-
                  Username is the name that clients log in with. Default: the resource's name. It cannot change.
                  `default` replaces the default user's password and rules.
                maxLength: 200
                type: string
                x-kubernetes-validations:
                - message: must be printable ASCII without spaces
                  rule: self.matches('^[!-~]+$')
                - message: 'the prefix valkeeper- is reserved: choose another username'
                  rule: '!self.startsWith(''valkeeper-'')'
            required:
            - instanceName
            type: object
            x-kubernetes-validations:
            - fieldPath: .username
              message: 'cannot change: create another ValkeyUser'
              rule: has(self.username) == has(oldSelf.username) && (!has(self.username)
                || self.username == oldSelf.username)
          status:
            default:
              observedGeneration: -1
            description: Status is what the operator last saw.
            properties:
              binding:
                description: Binding names the Secret that holds what a client needs
                  to connect as this user.
                properties:
                  name:
                    description: Name is the Secret's name.
                    type: string
                required:
                - name
                type: object
              conditions:
                description: |-
                  Conditions are Ready (the account is verified on every member) and Stalled (a person is needed).
                  RulesNeedReview is there, as True, while the account can reach no key or can flush keys outside its patterns.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              message:
                description: Message says in one sentence what the user is waiting
                  for or what is wrong with it.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              phase:
                description: Phase is Pending, Ready, Failed or Deleting.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name must be at most 200 characters: choose a shorter
            name'
          rule: size(self.metadata.name) <= 200
        - message: 'metadata.name is the username, and the prefix valkeeper- is reserved:
            choose another name or set spec.username'
          rule: has(self.spec.username) || !self.metadata.name.startsWith('valkeeper-')
    served: true
    storage: true
    subresources:
      status: {}
