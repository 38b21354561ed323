{{- $enabled := dict "PodMonitor" .Values.podMonitor "PrometheusRule" .Values.prometheusRule }}
{{- $watched := .Values.watchNamespace | default (ternary .Release.Namespace "" .Values.rbac.namespaced) }}
{{- range $object := include "valkeeper.objects" (list . "monitoring.yaml") | fromJsonArray }}
{{- $values := get $enabled $object.kind }}
{{- if $values.enabled }}
{{- $name := print (include "valkeeper.name" $) (trimPrefix "valkeeper" $object.metadata.name) }}
{{- $_ := mergeOverwrite $object.metadata (dict "name" $name "namespace" $.Release.Namespace "labels" ($values.labels | default dict)) }}
{{- if and $watched $object.spec.namespaceSelector }}
{{- $_ := set $object.spec "namespaceSelector" (dict "matchNames" (list $watched)) }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
