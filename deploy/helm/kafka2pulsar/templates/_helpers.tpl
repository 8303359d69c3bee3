{{/* The alerts know our targets by "kafka2pulsar" in the job's name, which is the Service's. */}}
{{- define "kafka2pulsar.name" -}}
{{- if contains "kafka2pulsar" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name | trunc 39 | trimSuffix "-" }}-kafka2pulsar
{{- end -}}
{{- end -}}

{{- define "kafka2pulsar.selector" -}}
app.kubernetes.io/name: kafka2pulsar
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "kafka2pulsar.metadata" -}}
name: {{ include "kafka2pulsar.name" . | quote }}
labels:
  {{- include "kafka2pulsar.selector" . | nindent 2 }}
{{- end -}}
