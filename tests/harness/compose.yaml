# The test servers as containers. Use scripts/servers, which sets the variables and writes the
# settings files. Ports are the same inside and out, so what a server advertises holds on both sides.
services:
  kafka:
    image: apache/kafka:${KAFKA_VERSION}
    working_dir: /tmp
    command:
      - sh
      - -c
      - >-
        /opt/kafka/bin/kafka-storage.sh format --ignore-formatted
        --cluster-id ${CLUSTER_ID} --config /settings.properties
        && exec /opt/kafka/bin/kafka-server-start.sh /settings.properties
    volumes: ["${SLOT_FOLDER}/kafka/settings.properties:/settings.properties:ro"]
    ports: ["127.0.0.1:${KAFKA_PORTS}:${KAFKA_PORTS}"]

  pulsar:
    image: apachepulsar/pulsar:${PULSAR_VERSION}
    command: bin/pulsar standalone --no-functions-worker --no-stream-storage
    environment:
      PULSAR_STANDALONE_CONF: /settings.properties
      PULSAR_MEM: -Xmx2g -XX:MaxDirectMemorySize=2g
    volumes: ["${SLOT_FOLDER}/pulsar/settings.properties:/settings.properties:ro"]
    ports: ["127.0.0.1:${PULSAR_PORTS}:${PULSAR_PORTS}"]

  registry:
    image: apicurio/apicurio-registry-mem:${REGISTRY_VERSION}
    environment:
      QUARKUS_HTTP_PORT: ${REGISTRY_PORTS}
    ports: ["127.0.0.1:${REGISTRY_PORTS}:${REGISTRY_PORTS}"]
