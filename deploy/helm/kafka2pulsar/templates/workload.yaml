{{- $name := include "kafka2pulsar.name" . -}}
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" .Values.state.persistent }}
metadata:
  {{- include "kafka2pulsar.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "kafka2pulsar.selector" . | nindent 6 }}
  {{- if .Values.state.persistent }}
  serviceName: {{ quote $name }}
  # No pod is ready while a server is down, and that must keep no other from starting.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .Values.state.size }}}}
        {{- with .Values.state.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- else }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  template:
    # It has no hash of the connectors, as a change of those is reloaded.
    metadata:
      labels:
        {{- include "kafka2pulsar.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount.name | default (ternary $name "default" .Values.serviceAccount.create) | quote }}
      automountServiceAccountToken: false
      # A stop takes at most 25 s.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: bridge
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - /etc/kafka2pulsar
            - --watch
            - --keep-running
            - --http=:9090
            - --log-format=json
            - --state-dir=/var/lib/kafka2pulsar
            - {{ printf "--memory-limit=%s" .Values.memoryLimit | quote }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson .Values.env }}
          ports: [{name: http, containerPort: 9090}]
          # It stays live while a server is down: a restart would not help.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole volumes: Kubernetes does not update a subPath.
          volumeMounts:
            - {name: connectors, mountPath: /etc/kafka2pulsar, readOnly: true}
            - {name: state, mountPath: /var/lib/kafka2pulsar}
            - {name: scratch, mountPath: /tmp}
            {{- range $number, $secret := .Values.secrets }}
            - {name: secret-{{ $number }}, mountPath: {{ printf "/run/secrets/%s" $secret | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: connectors, configMap: {name: {{ quote $name }}}}
        - {name: scratch, emptyDir: {}}
        {{- if not .Values.state.persistent }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- range $number, $secret := .Values.secrets }}
        - {name: secret-{{ $number }}, secret: {secretName: {{ quote $secret }}, defaultMode: 0440}}
        {{- end }}
