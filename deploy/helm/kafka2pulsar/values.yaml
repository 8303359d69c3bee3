# Each connector's file, by name, as YAML or as its text. A change is reloaded with no restart.
connectors: {}

# Secrets that exist already. Each is mounted at /run/secrets/NAME.
secrets: []
env: []
extraArgs: []

image:
  repository: kafka2pulsar
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2
memoryLimit: 96MiB
# memoryLimit and 96 MiB more. A changelog or join needs a further 96 MiB.
resources:
  requests: {cpu: 100m, memory: 320Mi}
  limits: {memory: 320Mi}

# The cache of a changelog or join. A claim spares a new pod the restore from Kafka, and makes the
# workload a StatefulSet.
state:
  persistent: false
  size: 10Gi
  storageClass: ""

serviceAccount:
  create: true
  # The release's full name if empty.
  name: ""
  annotations: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
