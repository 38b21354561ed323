# Refuses bad server options on apply. Their values may be of any type, which hides them from the CRD's own rules.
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
        resources: [valkeys]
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
  validations:
    - expression: variables.length <= 65536 || variables.length <= variables.oldLength
      messageExpression: >-
        'spec.config' + (size(variables.longest) > 0 && size(variables.longest[0]) < 100 ? '[' + variables.longest[0] + ']' : '') +
        ': is too large, since all options may take 64 KiB together: shorten it'
    - expression: size(variables.owned) == 0
      messageExpression: "'spec.config[' + variables.owned[0] + ']: Valkeeper sets this option itself: remove it'"
    - expression: size(variables.misnamed) == 0
      message: "spec.config: an option's name may hold only letters, digits, '-', '_' and '.'"
    - expression: size(variables.nested) == 0
      messageExpression: "'spec.config[' + variables.nested[0] + ']: must be a string, a number or a boolean: write several values in one string'"
    - expression: size(variables.multiline) == 0
      messageExpression: "'spec.config[' + variables.multiline[0] + ']: holds a line break or another control character: write the value on one line'"
    - expression: size(variables.sentinel) == 0
      messageExpression: "'spec.sentinel.config[' + variables.sentinel[0] + ']: only failover-timeout and parallel-syncs can be set: remove it'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: valkeeper
spec:
  policyName: valkeeper
  validationActions: [Deny]
