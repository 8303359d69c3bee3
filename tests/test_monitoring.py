"""Probes, status, metrics and logs of a running bridge, and the files in deploy/ that use them."""

import contextlib
import json
import math
import os
import re
import signal
import socket
import subprocess
import time

import pytest
import yaml
from harness.bridge import binary
from harness.support import LOOPBACK, ROOT, eventually, fetch, free_port

DEPLOY = ROOT / "deploy"
SKIPPING = {"configs": {"valueDeserializationClass": "json"}, "errors": {"policy": "skip"}}


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def metric_names(text):
    return set(re.findall(r"\b(?:kafka2pulsar|pulsar_source|process)_[a-z_]+", text))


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
    served = metric_names(metrics)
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


def status_of(process, name):
    connectors = json.loads(process.get("/status")[1] or "{}").get("connectors", [])
    return next((one for one in connectors if one["name"] == name), {})


def test_a_failed_connector_keeps_its_last_lag_and_never_shows_0(bridge, kafka, pulsar):
    topic, as_json = kafka.topic(), {"valueDeserializationClass": "json"}
    kafka.produce(topic, [b"1"])
    failing = bridge.connector(topic, pulsar.topic(), name="failing", configs=as_json)
    # The second connector keeps the process alive.
    process = bridge.start(failing, bridge.connector(kafka.topic(), pulsar.topic()))
    measured = [{"topic": topic, "partition": 0, "lag": 0}]
    process.until(lambda: status_of(process, "failing").get("partitions") == measured)
    kafka.produce(topic, [b"{", b"3"])

    status = process.until(
        lambda: (now := status_of(process, "failing"))["state"] == "failed" and now
    )

    assert status["lag"] in (None, 2) and not status["lagKnown"]
    assert [(one["topic"], one["lag"]) for one in status["partitions"]] == [(topic, status["lag"])]
    lag = process.metric("kafka2pulsar_lag_records", name="failing", topic=topic)
    assert lag == 2 or math.isnan(lag)


def test_lag_is_measured_while_pulsar_is_down_from_the_start(bridge, kafka):
    topic, absent = kafka.topic(), {"serviceUrl": f"pulsar://{LOOPBACK}:{free_port()}"}
    kafka.produce(topic, [b"one"] * 7)
    process = bridge.start(bridge.connector(topic, "out", name="held", pulsar=absent))

    def measured():
        lag = status_of(process, "held").get("lag")
        assert lag in (None, 7)
        return lag

    process.until(measured)
    assert process.metric("kafka2pulsar_lag_records", topic=topic) == 7


def unreachable(bridge, **changes):
    """A connector that waits for both its servers."""
    address = f"{LOOPBACK}:{free_port()}"
    servers = {
        "configs": {"bootstrapServers": address},
        "pulsar": {"serviceUrl": f"pulsar://{address}"},
    }
    return bridge.connector("in", "out", **servers, **changes)


def test_lag_that_was_never_seen_is_unknown(bridge):
    process = bridge.start(unreachable(bridge, name="blind"))
    status = process.until(lambda: status_of(process, "blind"))
    assert (status["lag"], status["lagKnown"]) == (None, False)
    assert math.isnan(process.metric("kafka2pulsar_lag_records", name="blind"))
    metrics = process.get("/metrics")[1]
    assert re.search(r"(?m)^kafka2pulsar_lag_known\{.*\} 0$", metrics)
    promtool("check", "metrics", text=metrics)


def test_a_name_stays_text_in_the_status_and_the_log(bridge):
    name = "a b=c\\n\u009b2J\u202e"
    process = bridge.start(unreachable(bridge).update(name=name))
    process.until(lambda: status_of(process, name))
    assert process.get("/status")[1].isascii()
    process.wait_for_log("starting connector=.*\n")
    assert json.loads(re.findall("starting connector=(.*) version=", process.log)[0]) == name


def test_idle_connections_make_way_for_a_probe(bridge):
    process = bridge.start(unreachable(bridge))
    process.until(lambda: process.get("/healthz")[0] == 200)
    address = (LOOPBACK, int(process.http.rpartition(":")[2]))
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(address)) for _ in range(256)]
        # The manifests allow a probe this long, which is less than an idle connection's time-out.
        assert fetch(f"{process.http}/healthz", timeout=5)[0] == 200
        idle[-200].sendall(b"GET /healthz HTTP/1.1\r\nHost: bridge\r\n\r\n")
        assert idle[-200].recv(12) == b"HTTP/1.1 200"


def test_a_port_alone_is_served_over_ipv4_and_ipv6(bridge):
    port = free_port()
    command = [binary(), "run", unreachable(bridge), "--http", f":{port}"]
    process = bridge.spawn(command, http=f"http://{LOOPBACK}:{port}")
    process.until(lambda: process.get("/healthz")[0] == 200)
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        assert f"0.0.0.0:{port}" in process.log or f"[::]:{port}" in process.log
    else:
        assert fetch(f"http://[::1]:{port}/healthz")[0] == 200


@contextlib.contextmanager
def logging_to_a_full_pipe(*arguments):
    """Gives the process, and the pipe's end to read."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 512)
    os.set_blocking(writer, True)
    with open(reader) as log, subprocess.Popen([binary(), *arguments], stderr=writer) as child:
        os.close(writer)
        try:
            yield child, log
        finally:
            child.kill()


def test_a_log_that_nobody_reads_stops_neither_copying_nor_stopping(bridge, kafka, pulsar):
    topic = kafka.topic()
    kafka.produce(topic, [b"1", b"{", b"3"])
    connector = bridge.connector(topic, pulsar.topic(), **SKIPPING)
    with logging_to_a_full_pipe("run", connector) as (child, _):
        eventually(lambda: kafka.caught_up(connector.group, topic), "the commit", timeout=60)
        child.send_signal(signal.SIGTERM)
        assert child.wait(60) == 0


def test_the_last_error_reaches_a_reader_that_comes_late(bridge, kafka, pulsar):
    topic = kafka.topic()
    kafka.produce(topic, [b"1", b"{"])
    connector = bridge.connector(topic, pulsar.topic(), configs=SKIPPING["configs"])
    with logging_to_a_full_pipe("run", connector) as (child, log):
        eventually(lambda: kafka.committed(connector.group, topic) == [1], "the commit", 60)
        text = log.read()
        assert child.wait(60) == 1
    assert "stopped at the bad record" in text
    assert text.endswith(f"error: connector {connector.name} failed\n")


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


def test_the_sidecars_arguments_and_files_start_a_bridge(bridge, tmp_path):
    (tmp_path / "pulsar-token").write_text("a token")
    text = (DEPLOY / "kubernetes/sidecar.yaml").read_text()
    text = re.sub("/run/secrets/bridge|/etc/kafka2pulsar", str(tmp_path), text)
    text = re.sub(r"(kafka|pulsar):\d{4}", f"{LOOPBACK}:{free_port()}", text)
    config_map, workload, *_ = yaml.safe_load_all(text)
    for name, contents in config_map["data"].items():
        (tmp_path / name).write_text(contents)
    pod = workload["spec"]["template"]["spec"]
    container = pod["initContainers"][0]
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


def test_each_alert_links_to_its_steps():
    [group] = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"]
    steps = re.findall(r"(?m)^## (\w+)", (ROOT / "docs/alerts.md").read_text())
    links = {it["annotations"]["runbook_url"] for it in group["rules"] if "alert" in it}
    assert links == {f"docs/alerts.md#{name.lower()}" for name in steps}
