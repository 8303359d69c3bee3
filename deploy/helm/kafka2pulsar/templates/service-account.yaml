{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Values.serviceAccount.name | default (include "kafka2pulsar.name" .) | quote }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
