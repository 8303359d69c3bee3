# Three replicas share the Kafka group's partitions. Create the secret first:
#
#   kubectl create secret generic orders-bridge \
#     --from-file=kafka-password --from-file=pulsar-token --from-file=ca.crt
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders-bridge
data:
  orders.yaml: |
    topicName: persistent://public/default/orders
    processingGuarantees: EFFECTIVELY_ONCE
    configs:
      bootstrapServers: kafka:9093
      groupId: orders-bridge
      topic: orders
      securityProtocol: SASL_SSL
      saslMechanism: SCRAM-SHA-512
      sslTruststoreLocation: /run/secrets/bridge/ca.crt
      consumerConfigProperties:
        sasl.username: orders-bridge
        sasl.password: ${file:/run/secrets/bridge/kafka-password}
    pulsar:
      serviceUrl: pulsar+ssl://pulsar:6651
      tlsTrustCertsFilePath: /run/secrets/bridge/ca.crt
      authPlugin: org.apache.pulsar.client.impl.auth.AuthenticationToken
      authParams: file:///run/secrets/bridge/pulsar-token
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-bridge
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: kafka2pulsar, app.kubernetes.io/instance: orders}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kafka2pulsar, app.kubernetes.io/instance: orders}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      # A stop takes at most 25 s.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bridge
          image: kafka2pulsar:0.1.0
          args: [run, /etc/kafka2pulsar, "--http=:9090", --log-format=json, --memory-limit=96MiB]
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
          resources:
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 192Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole volumes: Kubernetes does not update a subPath when a secret is rotated.
          volumeMounts:
            - {name: connectors, mountPath: /etc/kafka2pulsar, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/bridge, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: connectors, configMap: {name: orders-bridge}}
        - {name: secrets, secret: {secretName: orders-bridge, defaultMode: 0440}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: orders-bridge
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: kafka2pulsar, app.kubernetes.io/instance: orders}
