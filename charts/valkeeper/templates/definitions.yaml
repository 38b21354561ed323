{{- /* Not in crds/, which Helm never upgrades. */}}
{{- if .Values.crds.install }}
{{- range include "valkeeper.objects" (list . "definitions.yaml") | fromJsonArray }}
{{- if $.Values.crds.keep }}
{{- $_ := merge .metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
