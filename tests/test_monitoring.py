"""Probes, status, metrics and logs of a running bridge, and the files in deploy/ that use them."""

import json
import re
import subprocess
import time

import pytest
import yaml
from harness.support import LOOPBACK, ROOT, fetch, free_port
from secured.certificates import Party

DEPLOY = ROOT / "deploy"
SKIPPING = {"configs": {"valueDeserializationClass": "json"}, "errors": {"policy": "skip"}}


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def metric_names(text):
    return set(re.findall(r"\b(?:kafka2pulsar|pulsar_source)_[a-z_]+", text))


def test_metrics_and_status_tell_what_was_copied(bridge, kafka, pulsar):
    topic = kafka.topic()
    kafka.produce(topic, [b"1", b"{", b"3"])
    process = bridge.start(bridge.connector(topic, pulsar.topic(), name="orders", **SKIPPING))
    process.until(lambda: process.metric("pulsar_source_written_total") == 2)
    process.until(lambda: re.search(r"lag_records\{.*\} 0", process.get("/metrics")[1]))

    labels = {"tenant": "public", "namespace": "public/default", "name": "orders"}
    of_java = labels | {"instance_id": "0", "cluster": "local", "fqfn": "public/default/orders"}
    assert process.metric("pulsar_source_received_total", **of_java) == 3
    assert process.metric("pulsar_source_source_exceptions_total", **of_java) == 1
    assert process.metric("pulsar_source_last_invocation") / 1000 == pytest.approx(
        time.time(), abs=600
    )
    assert process.metric("kafka2pulsar_connector_up", **labels) == 1
    assert process.metric("kafka2pulsar_bad_records_total", **labels) == 1
    assert process.metric("kafka2pulsar_delivery_latency_seconds_count", **labels) >= 1

    status = json.loads(process.get("/status")[1])
    (connector,) = status["connectors"]
    assert status["ready"] and connector["state"] == "running"
    assert (connector["received"], connector["written"]) == (3, 2)
    assert connector["partitions"] == [{"topic": topic, "partition": 0, "lag": 0}]
    assert process.get("/nothing")[0] == 404
    assert fetch(f"{process.http}/status", "POST")[0] == 405

    metrics = process.get("/metrics")[1]
    promtool("check", "metrics", text=metrics)
    served = metric_names(re.sub(r"#.*", "", metrics))
    for file in "dashboard.json", "alerts.yaml":
        used = metric_names((DEPLOY / "monitoring" / file).read_text())
        assert used and used <= served
    documented = metric_names((ROOT / "docs/operations.md").read_text())
    assert {re.sub("_(bucket|sum|count)$", "", name) for name in served} == documented


@pytest.mark.parametrize("server", ["kafka", "pulsar"])
def test_an_absent_server_leaves_it_healthy_and_not_ready(server, bridge, kafka, pulsar):
    address, topic = f"{LOOPBACK}:{free_port()}", kafka.topic()
    kafka.produce(topic, [b"one"])
    changes = {
        "kafka": {"configs": {"bootstrapServers": address}},
        "pulsar": {"pulsar": {"serviceUrl": f"pulsar://{address}"}},
    }
    process = bridge.start(bridge.connector(topic, pulsar.name(), **changes[server]))
    process.until(lambda: address in process.get("/readyz")[1], "/readyz to name the server")
    assert (process.get("/readyz")[0], process.get("/healthz")[0]) == (503, 200)
    assert process.metric("kafka2pulsar_connector_up") == 0
    assert 1 <= sum("WARN" in line and address in line for line in process.log.splitlines()) <= 6


def test_json_logs_hold_back_a_flood_and_count_it(bridge, kafka, pulsar):
    topic = kafka.topic()
    kafka.produce(topic, [b"{"] * 500)
    connector = bridge.connector(topic, pulsar.topic(), **SKIPPING)
    log = bridge.catch_up(connector, "--log-format", "json").stderr
    lines = [json.loads(line) for line in log.splitlines()]
    *shown, rest = (line["message"] for line in lines if line["level"] == "WARN")
    assert len(shown) == 20 and rest.startswith("480 lines were held back")


def test_prometheus_takes_the_alerts_and_the_dashboards_queries(tmp_path):
    promtool("test", "rules", DEPLOY / "monitoring/alerts.test.yaml")
    promtool("check", "config", "--syntax-only", DEPLOY / "compose/prometheus.yaml")
    panels = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())["panels"]
    queries = [re.sub(r"\$__\w+", "5m", one["expr"]) for p in panels for one in p["targets"]]
    rules = [{"record": f"query{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules", DEPLOY / "monitoring/alerts.yaml")


@pytest.mark.parametrize("manifest", ["deployment.yaml", "sidecar.yaml"])
def test_the_manifests_arguments_and_files_start_a_bridge(manifest, bridge, tmp_path):
    (tmp_path / "kafka-password").write_text("a password")
    (tmp_path / "pulsar-token").write_text("a token")
    Party(tmp_path, "ca", is_authority=True).pem  # noqa: B018 - writes ca.crt
    text = (DEPLOY / "kubernetes" / manifest).read_text()
    text = re.sub("/run/secrets/bridge|/etc/kafka2pulsar", str(tmp_path), text)
    text = re.sub(r"(kafka|pulsar):\d{4}", f"{LOOPBACK}:{free_port()}", text)
    config_map, workload, *_ = yaml.safe_load_all(text)
    for name, contents in config_map["data"].items():
        (tmp_path / name).write_text(contents)
    pod = workload["spec"]["template"]["spec"]
    container = pod.get("initContainers", pod["containers"])[0]
    command, *arguments = (word for word in container["args"] if word != "--http=:9090")
    process = bridge.start(*arguments, command=command)
    process.until(lambda: process.get(container["livenessProbe"]["httpGet"]["path"])[0] == 200)


def test_the_compose_files_connector_copies(bridge, kafka, pulsar, servers):
    topic, target = kafka.topic(2), pulsar.name()
    kafka.produce(topic, [b"one"])
    connector = bridge.connector(topic, target)
    ours = connector.document | {
        "pulsar": {"serviceUrl": servers.pulsar, "adminUrl": servers.admin}
    }
    connector.update(**yaml.safe_load((DEPLOY / "compose/orders.yaml").read_text())).update(**ours)
    bridge.catch_up(connector)
    assert [message.payload for message in pulsar.read(target, subscription="reader")] == [b"one"]
