# Refuses on apply what the CRDs' own rules cannot see: values that may be of any type, and what has changed in a map.
# Kubernetes shows only the first validation that fails, so there is one, which names every problem.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: valkeeper
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [valkeeper.dev]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [valkeys, valkeysentinels]
  matchConditions:
    # An instance that is already stored with a bad spec must still be able to lose its finalizer.
    - name: spec-changes
      expression: oldObject == null || dyn(object).spec != dyn(oldObject).spec
  variables:
    - name: config
      expression: dyn(object).spec.?config.orValue({})
    - name: owned
      expression: >-
        variables.config.filter(key, key.lowerAscii().matches(
        '^(include|loadmodule|user|rename-command|sentinel|aclfile|requirepass|port|bind|protected-mode|dir|dbfilename|appenddirname|appendfilename|daemonize|supervised|pidfile|logfile|replicaof|slaveof|repl-diskless-load|(master|primary)(auth|user)|(replica|slave)-(announce.*|priority|read-only)|cluster-(enabled|port|config-file|node-timeout|announce-.*|preferred-endpoint-type|allow-replica-migration|(replica|slave)-no-failover)|(enable|tls|rdma|shutdown-on)-.*|unixsocket.*)$'))
    - name: misnamed
      expression: variables.config.filter(key, !key.matches('^[A-Za-z0-9][A-Za-z0-9._-]*$'))
    - name: nested
      expression: variables.config.filter(key, type(variables.config[key]) == list || type(variables.config[key]) == map)
    - name: multiline
      expression: >-
        variables.config.filter(key, type(variables.config[key]) == string && size(variables.config[key]) <= 65536 &&
        variables.config[key].trim().matches('[[:cntrl:]]'))
    # What an instance already has is not refused.
    - name: oldConfig
      expression: "oldObject == null ? {} : dyn(oldObject).spec.?config.orValue({})"
    - name: length
      expression: "variables.config.map(key, size(key) + (type(variables.config[key]) == string ? size(variables.config[key]) : 0)).sum()"
    - name: oldLength
      expression: "variables.oldConfig.map(key, size(key) + (type(variables.oldConfig[key]) == string ? size(variables.oldConfig[key]) : 0)).sum()"
    - name: longest
      expression: >-
        variables.config.filter(key, type(variables.config[key]) == string && size(variables.config[key]) * 2 > variables.length)
    - name: sentinel
      expression: >-
        dyn(object).spec.?sentinel.?config.orValue({}).filter(key,
        !(key.lowerAscii() in ['failover-timeout', 'parallel-syncs']))
    - name: alternatives
      expression: >-
        [
        ['^(requirepass)$', 'use the generated password, or give yours to a ValkeyUser with username: default'],
        ['^(user|aclfile)$', 'create a ValkeyUser for each account'],
        ['^(rename-command)$', 'deny the command in the aclRules of a ValkeyUser, such as -flushall'],
        ['^(replicaof|slaveof)$', 'set spec.replicasPerShard for replicas, or spec.source to follow another server'],
        ['^(loadmodule)$', 'list the module in spec.modules'],
        ['^(include)$', 'put the options of that file in spec.config'],
        ['^(sentinel)$', 'set spec.arch to failover'],
        ['^(cluster-enabled)$', 'set spec.arch to cluster'],
        ['^(cluster-node-timeout)$', 'set spec.failureTimeout'],
        ['^(tls-.*)$', 'set spec.tls'],
        ['^(port|bind|protected-mode|.*-announce-.*)$', 'set spec.access'],
        ['^(dir|dbfilename|appenddirname|appendfilename)$', 'set spec.storage'],
        ['^(logfile)$', 'read the log with kubectl logs']
        ]
    # The sizes of the new spec and of the old one, each as a path and a value.
    - name: sizes
      expression: >-
        [dyn(object).spec, oldObject == null ? dyn({}) : dyn(oldObject).spec].map(spec, [
        [dyn('resources.limits.memory'), spec.?resources.?limits.?memory.orValue(0)],
        [dyn('resources.requests.memory'), spec.?resources.?requests.?memory.orValue(0)],
        [dyn('sentinel.resources.limits.memory'), spec.?sentinel.?resources.?limits.?memory.orValue(0)],
        [dyn('sentinel.resources.requests.memory'), spec.?sentinel.?resources.?requests.?memory.orValue(0)],
        [dyn('metrics.resources.limits.memory'), spec.?metrics.?resources.?limits.?memory.orValue(0)],
        [dyn('metrics.resources.requests.memory'), spec.?metrics.?resources.?requests.?memory.orValue(0)],
        [dyn('storage.size'), spec.?storage.?size.orValue(0)]])
    - name: typos
      expression: >-
        variables.sizes[0].filter(field, string(field[1]).matches('^[0-9]{1,6}m$') && !(field in variables.sizes[1]))
    - name: labels
      expression: dyn(object).spec.?commonLabels.orValue({})
    - name: problems
      expression: >-
        (variables.length <= 65536 || variables.length <= variables.oldLength ? [] : [
        'spec.config' + (size(variables.longest) > 0 && size(variables.longest[0]) < 100 ? '[' + variables.longest[0] + ']' : '') +
        ': is too large, since all options may take 64 KiB together: shorten it']) +
        variables.owned.map(key, 'spec.config[' + key + ']: Valkeeper sets this option itself: remove it' +
        (variables.alternatives.map(a, key.lowerAscii().matches(a[0]), ', and ' + a[1]) + [''])[0]) +
        variables.misnamed.map(key, 'spec.config' + (key.matches('^[ -~]{1,100}$') ? '[' + key + ']' : '') +
        ": an option's name may hold only letters, digits, '-', '_' and '.'") +
        variables.nested.map(key, 'spec.config[' + key + ']: must be a string, a number or a boolean: write several values in one string') +
        variables.multiline.map(key, 'spec.config[' + key + ']: holds a line break or another control character: write the value on one line') +
        variables.sentinel.map(key, 'spec.sentinel.config[' + key + ']: only failover-timeout and parallel-syncs can be set: remove it') +
        variables.typos.map(field, 'spec.' + string(field[0]) + ': ' + string(field[1]) + ' looks like a typo for ' +
        string(field[1]).replace('m', 'Mi') + ', since m means thousandths of a byte: write ' + string(field[1]).replace('m', 'Mi')) +
        variables.labels.map(key, key.matches(
        '^(valkeeper[.]dev/.*|app[.]kubernetes[.]io/(name|instance|component|managed-by)|(statefulset|apps|batch)[.]kubernetes[.]io/.*|controller-revision-hash|controller-uid|job-name)$'),
        'spec.commonLabels[' + key + ']: Valkeeper or Kubernetes sets this itself: remove it') +
        variables.labels.map(key, !string(variables.labels[key]).matches('^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'),
        'spec.commonLabels[' + key + "]: the value may hold up to 63 letters, digits, '-', '_' and '.': put other text in commonAnnotations") +
        dyn(object).spec.?commonAnnotations.orValue({}).map(key, key.startsWith('valkeeper.dev/'),
        'spec.commonAnnotations[' + key + ']: Valkeeper or Kubernetes sets this itself: remove it') +
        (dyn(object).spec.?arch.orValue('') == 'cluster' && string(dyn(object).spec.?fencing.orValue('Strict')) != 'Strict' ?
        ['spec.fencing: a cluster always fences itself: remove fencing'] : [])
    - name: message
      expression: variables.problems.map(problem, string(problem)).join('; ').replace('\n', ' ')
  validations:
    - expression: size(variables.problems) == 0
      # Kubernetes drops a message of more than 5 KiB.
      messageExpression: "size(variables.message) > 4500 ? variables.message.substring(0, 4500) + '...' : string(variables.message)"
      message: "spec.config: has too many faults to list: correct or shorten it"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: valkeeper
spec:
  policyName: valkeeper
  validationActions: [Deny]
---
# Keeps spec.deletionProtection. A namespace that is being deleted could never go while one of its objects stayed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: valkeeper-deletion
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [valkeeper.dev]
        apiVersions: [v1alpha1]
        operations: [DELETE]
        resources: [valkeys]
  matchConditions:
    - name: protected
      expression: dyn(oldObject).spec.?deletionProtection.orValue(false) && !has(dyn(oldObject).metadata.deletionTimestamp)
  validations:
    - expression: has(dyn(namespaceObject).metadata.deletionTimestamp)
      reason: Forbidden
      messageExpression: >-
        'spec.deletionProtection is true; to delete the instance, first run: kubectl patch valkey ' + string(dyn(oldObject).metadata.name) +
        ' --namespace ' + string(dyn(oldObject).metadata.namespace) + " --type merge --patch '" + '{"spec":{"deletionProtection":false}}' + "'"
      message: "spec.deletionProtection is true: set it to false before you delete the instance"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: valkeeper-deletion
spec:
  policyName: valkeeper-deletion
  validationActions: [Deny]
