{{- $name := include "valkeeper.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if .Values.rbac.create }}
{{- range $role := include "valkeeper.objects" (list . "rbac.yaml") | fromJsonArray }}
{{- if $role.rules }}
{{- $kind := $role.kind }}
{{- $metadata := dict "name" (print $name (trimPrefix "valkeeper" $role.metadata.name)) }}
{{- if eq $kind "Role" }}
{{- $_ := set $metadata "namespace" $.Release.Namespace }}
{{- else if $.Values.rbac.namespaced }}
{{- $kind = "Role" }}
{{- $_ := set $metadata "namespace" ($.Values.watchNamespace | default $.Release.Namespace) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $role.rules }}
  {{- if not (and (eq $kind "Role") (has "nodes" .resources)) }}
  {{- list . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
