apiVersion: v2
name: kafka2pulsar
description: Copies Kafka topics into Apache Pulsar
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
