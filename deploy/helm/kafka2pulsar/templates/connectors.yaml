apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kafka2pulsar.metadata" . | nindent 2 }}
data:
  {{- range $name, $file := .Values.connectors }}
  {{- $text := $file }}
  {{- if not (kindIs "string" $file) }}{{ $text = toYaml $file }}{{ end }}
  {{ $name | trimSuffix ".yaml" }}.yaml: {{ toJson $text }}
  {{- end }}
