apiVersion: v1
kind: Service
metadata:
  {{- include "kafka2pulsar.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # The metrics of a pod that is not ready say why.
  publishNotReadyAddresses: true
  ports: [{name: http, port: 9090, targetPort: http}]
  selector:
    {{- include "kafka2pulsar.selector" . | nindent 4 }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kafka2pulsar.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # Our label `namespace` is the connector's, and the pod's would replace it.
  endpoints: [{port: http, honorLabels: true}]
  selector:
    matchLabels:
      {{- include "kafka2pulsar.selector" . | nindent 6 }}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kafka2pulsar.metadata" . | nindent 2 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
