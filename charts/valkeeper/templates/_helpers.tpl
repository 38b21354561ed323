{{- define "valkeeper.name" -}}
{{- $derived := ternary .Release.Name (print .Release.Name "-valkeeper") (contains "valkeeper" .Release.Name) }}
{{- .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "valkeeper.image" -}}
{{- with .Values.image }}
{{- .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}

{{/*
The NetworkPolicies of instances admit the operator by the first label. The second tells operators in one namespace
apart. The default name goes without, because a selector cannot change and the raw manifests have none.
*/}}
{{- define "valkeeper.selectorLabels" -}}
app.kubernetes.io/name: valkeeper
{{- if ne (include "valkeeper.name" .) "valkeeper" }}
app.kubernetes.io/instance: {{ include "valkeeper.name" . | quote }}
{{- end }}
{{- end }}

{{/* The objects in a generated file, as a JSON array. Takes the root context and the file's name. */}}
{{- define "valkeeper.objects" -}}
{{- $objects := list }}
{{- range (first .).Files.Get (print "files/" (last .)) | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- with $object.Error }}{{ fail . }}{{ end }}
{{- if $object.kind }}{{ $objects = append $objects $object }}{{ end }}
{{- end }}
{{- toJson $objects }}
{{- end }}
