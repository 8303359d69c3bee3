# The bridge beside an application that writes to Kafka. Needs Kubernetes 1.29, and a secret:
#
#   kubectl create secret generic shop-bridge --from-file=pulsar-token
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-bridge
data:
  shop.yaml: |
    topicName: persistent://public/default/shop-events
    configs:
      bootstrapServers: kafka:9092
      groupId: shop-bridge
      topic: shop-events
    pulsar:
      serviceUrl: pulsar://pulsar:6650
      authPlugin: org.apache.pulsar.client.impl.auth.AuthenticationToken
      authParams: file:///run/secrets/bridge/pulsar-token
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shop}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      # The application's 30 s, then the bridge's.
      terminationGracePeriodSeconds: 60
      containers:
        - name: shop
          image: your-application
      initContainers:
        - name: bridge
          image: kafka2pulsar:0.1.0
          # This makes it a sidecar: started before the application, and stopped after it.
          restartPolicy: Always
          args:
            - run
            - /etc/kafka2pulsar
            # A bad record then leaves /status and the metrics up, and the application's pod alone.
            - --keep-running
            - --http=:9090
            - --log-format=json
            - --memory-limit=32MiB
          ports: [{name: bridge, containerPort: 9090}]
          # No readiness probe: an outage of Pulsar would take the application out of service.
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: connectors, mountPath: /etc/kafka2pulsar, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/bridge, readOnly: true}
      volumes:
        - {name: connectors, configMap: {name: shop-bridge}}
        - {name: secrets, secret: {secretName: shop-bridge}}
