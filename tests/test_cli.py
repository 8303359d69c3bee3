"""The command line and the connector's file."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from harness.bridge import Bridge
from harness.support import ROOT, unique

GOOD = """\
topicName: out
configs:
  bootstrapServers: 127.0.0.1:9092
  groupId: g
  topic: t
"""

# What `pulsar-admin sources get` prints has every key, most of them empty.
FROM_PULSAR_IO = {
    "tenant": "public",
    "namespace": "default",
    "name": "kafka",
    "className": "org.apache.pulsar.io.kafka.KafkaBytesSource",
    "topicName": "persistent://public/default/out",
    "producerConfig": {"useThreadLocalProducers": False, "batchBuilder": "", "cryptoConfig": None},
    "serdeClassName": None,
    "configs": {
        "bootstrapServers": "127.0.0.1:9092",
        "groupId": "g",
        "topic": "t",
        "sessionTimeoutMs": "10000",
        "autoCommitEnabled": "false",
        "consumerConfigProperties": "",
    },
    "secrets": {},
    "parallelism": 1,
    "processingGuarantees": "atleast_once",
    "resources": {"cpu": 1.0, "ram": 1073741824, "disk": 10737418240},
    "archive": "builtin://kafka",
    "batchSourceConfig": None,
}


def write(bridge: Bridge, name: str, text: str) -> Path:
    path = bridge.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_check_reports_every_mistake_of_every_file(bridge):
    write(bridge, "a.yaml", GOOD.replace("groupId", "groupID") + "  routing: keys\n")
    write(bridge, "b.yaml", GOOD)
    write(bridge, "c.json", '{"topic": "t",\n "groupId" "g"}')

    result = bridge.run("check", ".")

    assert result.code == 2
    assert result.stdout == "./b.yaml: ok: t -> out\n"
    assert "a.yaml:4: error: configs.groupID: unknown key. Did you mean `groupId`?" in result.stderr
    report = bridge.run("check", ".", "--json").json()
    places = [(problem["file"], problem["line"]) for problem in report["problems"]]
    assert (report["ok"], places) == (False, [("./a.yaml", 4), ("./a.yaml", 6), ("./c.json", 2)])


def test_a_kubernetes_mount_gives_each_file_once(bridge):
    write(bridge, "mount/..2026_01_01/orders.yaml", "groupId: g\ntopic: t\n")
    write(bridge, "mount/..2026_01_01/base.yaml", GOOD)
    mount = bridge.folder / "mount"
    (mount / "..data").symlink_to("..2026_01_01")
    for name in ("orders.yaml", "base.yaml"):
        (mount / name).symlink_to(f"..data/{name}")

    result = bridge.run(
        "check", mount, mount / "orders.yaml", "--defaults", mount / "base.yaml", "--json"
    )

    assert [(it["name"], it["target"]) for it in result.json()["connectors"]] == [("orders", "out")]


def test_two_files_may_not_split_one_topic_between_them(bridge):
    result = bridge.run("check", write(bridge, "a.yaml", GOOD), write(bridge, "b.yaml", GOOD))
    assert (result.code, "same topic in the same group" in result.stderr) == (2, True)


def test_the_schema_agrees_with_the_parser(bridge):
    schema = json.loads((ROOT / "schemas/connector.schema.json").read_text())
    validator = jsonschema.Draft7Validator(schema)
    validator.check_schema(schema)
    good = [FROM_PULSAR_IO, FROM_PULSAR_IO["configs"], yaml.safe_load(GOOD)]
    changes = [{"parallelism": 0}, {"topicname": "x"}, {"errors": {"policy": "ignore"}}]
    for document in good + [{**FROM_PULSAR_IO, **change} for change in changes]:
        result = bridge.run("check", write(bridge, "c.json", json.dumps(document)), "-o", "out")
        assert (result.code == 0) == validator.is_valid(document) == (document in good)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage"),
        (["run", "missing.yaml"], "missing.yaml: error: the file cannot be read"),
        (["run", "empty"], "no connector"),
        (["run", "good.yaml", "--memory-limit", "96"], "from 1MiB"),
        (["run", "good.yaml", "--http", "8080"], "HOST:PORT"),
        (["check", "good.yaml", "--log-level", "loud"], "not a log level"),
        (["check", "good.yaml", "--pulsar-url", "ftp://x"], "--pulsar-url: error"),
        (["check", "good.yaml", "-o", "non-persistent://a/b/c"], "ATMOST_ONCE"),
        (["localrun", "--sourceConfigFile", "good.yaml", "--sourceConfig", "{}"], "groupId: miss"),
        (["localrun", "--sourceConfigFile", "good.yaml", "--parallelism", "0"], "--parallelism"),
    ],
)
def test_bad_usage_is_exit_2(bridge, arguments, message):
    write(bridge, "good.yaml", GOOD)
    (bridge.folder / "empty").mkdir()
    result = bridge.run(*arguments)
    assert (result.code, result.stdout) == (2, "")
    assert message in result.stderr


def test_version_and_completions(bridge):
    assert bridge.run("--version").stdout.startswith("kafka2pulsar 0.")
    for shell in ("bash", "zsh", "fish"):
        assert "until-caught-up" in bridge.run("completions", shell).stdout


@pytest.mark.parametrize(
    "spelling",
    [
        "localrun --source-config-file {file} --destination-topic-name {target} "
        "--broker-service-url {url} --archive kafka.nar --tenant a --namespace b --name c "
        "--parallelism 1 --processing-guarantees ATLEAST_ONCE --cpu 1 --ram 1024 --disk 1024",
        "sources localrun --sourceConfig {configs} --destinationTopicName {target} "
        "--brokerServiceUrl {url} -t kafka -st bytes --use_tls false --tls_allow_insecure "
        "--className org.apache.pulsar.io.kafka.KafkaStringSource",
    ],
)
def test_localrun_takes_the_flags_of_pulsar_admin(bridge, kafka, pulsar, spelling):
    topic, target = kafka.topic(), pulsar.topic()
    kafka.produce(topic, [b"one"])
    configs = {"bootstrapServers": kafka.address, "groupId": unique("group"), "topic": topic}
    values = {
        "file": write(bridge, "bare.json", json.dumps(configs)),
        "configs": json.dumps(configs),
        "target": target,
        "url": pulsar.url,
    }

    result = bridge.run(*(word.format(**values) for word in spelling.split()), "--until-caught-up")

    assert result.code == 0
    assert [message.payload for message in pulsar.read(target)] == [b"one"]
