"""From a few lines of defaults to a verified copy of a whole cluster, with no edit."""

import stat

import pytest
import yaml
from harness.bridge import Bridge
from harness.kafka import Kafka
from harness.servers import private_servers
from harness.support import unique

from .estate import INTERNAL, RECORDS, build, topics

DEFAULTS = """\
topicName: persistent://{tenant}/kafka/{{topic}}
processingGuarantees: EFFECTIVELY_ONCE
configs:
  bootstrapServers: ${{KAFKA}}
  groupId: migration
  consumerConfigProperties:
    schema.registry.url: {registry}
pulsar:
  serviceUrl: {pulsar}
  adminUrl: {admin}
"""


@pytest.fixture(scope="module")
def kafka():
    """Its own, as `discover` sees all of it."""
    with private_servers() as own:
        own.start("kafka")
        yield Kafka(own.kafka)


@pytest.fixture(scope="module")
def estate(kafka, registry):
    estate = topics(registry)
    assert len(estate) == 40
    build(kafka, estate)
    return {name: topic for name, topic in estate.items() if name not in INTERNAL}


class Move:
    def __init__(self, bridge, kafka):
        servers, self.tenant = bridge.servers, unique("tenant")
        self.bridge, self.env = bridge, {"KAFKA": kafka.address}
        self.defaults, self.file = bridge.folder / "defaults.yaml", bridge.folder / "all.yaml"
        addresses = {name: getattr(servers, name) for name in ("registry", "pulsar", "admin")}
        self.defaults.write_text(DEFAULTS.format(tenant=self.tenant, **addresses))

    def run(self, *arguments, code=0):
        result = self.bridge.run(*arguments, env=self.env)
        assert result.code == code, result.stdout + result.stderr[-3000:]
        return result

    def discover(self, *more, code=0):
        return self.run("discover", "--defaults", self.defaults, *more, code=code)

    def target(self, topic):
        return f"persistent://{self.tenant}/kafka/{topic.replace('-partition-', '_partition_')}"


@pytest.fixture(scope="module")
def move(servers, kafka, estate, tmp_path_factory):
    with Bridge(servers, tmp_path_factory.mktemp("move")) as bridge:
        move = Move(bridge, kafka)
        before = kafka.topics()
        move.found = move.discover("--out", move.file, "--json").json()
        assert kafka.topics() == before
        yield move


def test_each_topic_gets_the_formats_that_all_its_samples_have(move, estate):
    found = {it["topic"]: it for it in move.found["topics"]}

    formats = {name: (it["key"], it["value"]) for name, it in found.items()}
    assert formats == {name: (it.key, it.value) for name, it in estate.items()}
    notes = {name: " ".join(it["notes"]) for name, it in found.items() if it["notes"]}
    assert notes.pop("json-then-avro") == "values are mixed: avro, json"
    assert notes.pop("avro-in-the-middle") == "values are mixed: avro, json"
    assert "the registry does not know" in notes.pop("zeros")
    assert "start like a schema id" in notes.pop("known-id-only")
    assert set(notes) <= {"empty", "deletes", "blobs"} and "empty" in notes
    assert found["shop.events"]["record_types"] == ["Opened", "Paid", "Shut"]
    assert found["shop.kinds"]["record_types"] == ["Order", "Refund"]


def test_sizes_policies_groups_and_internal_topics_are_listed(move):
    found = {it["topic"]: it for it in move.found["topics"]}

    orders = found["shop.orders-0"]
    assert (orders["partitions"], orders["records"], orders["groups"]) == (2, RECORDS, ["billing"])
    assert found["brief"]["policies"]["retention_ms"] == 7_200_000
    assert found["users"]["policies"]["compacted"]
    assert found["scans"]["estimated_bytes"] > 6 << 20
    assert {it["topic"] for it in move.found["left_out"]} == {*INTERNAL, "__consumer_offsets"}
    assert "_schemas: left out, as internal to the schema registry" in move.discover().stdout


def test_the_file_keeps_names_as_text_and_variables_as_written(move, estate):
    text = move.file.read_text()
    file = yaml.safe_load(text)

    named = [name for entry in file["overrides"] for name in entry["topics"]]
    assert {"null", "007", "1e3", "-"} <= set(named) <= set(estate)
    assert len(named) == len(set(named))
    assert file["configs"]["bootstrapServers"] == "${KAFKA}"
    assert "# Copied as they are: values are mixed: avro, json." in text
    assert stat.S_IMODE(move.file.stat().st_mode) == 0o600

    assert "exists" in move.discover("--out", move.file, code=2).stderr
    assert move.file.read_text() == text


def test_the_file_copies_the_cluster_with_no_edit(move, estate, pulsar):
    before = move.run("check", move.file, "--connect", code=1).stdout
    assert before.count("  error") == 1 and "kafka2pulsar apply" in before

    created = move.run("apply", move.file, "--json").json()["resources"]
    assert [it["kind"] for it in created] == ["tenant", "namespace", *["topic"] * len(estate)]
    assert "  error" not in move.run("check", move.file, "--connect").stdout
    move.run("run", move.file, "--until-caught-up")
    move.run("verify", move.file, "--strict")

    for name, topic in estate.items():
        messages = pulsar.read(move.target(name), decode=True)
        assert len(messages) == len(topic.values), name
        assert [it.decode_error for it in messages if it.decode_error] == [], name
        assert pulsar.partitions(move.target(name)) == topic.partitions
    assert {"key": 7, "value": {"id": 7, "note": "x"}} in [
        it.value for it in pulsar.read(move.target("shop.orders-1"), decode=True)
    ]

    def policy(topic, name):
        return pulsar.topic_admin("GET", move.target(topic), f"/{name}?applied=true")

    compacted = {name for name in estate if policy(name, "compactionThreshold")}
    assert compacted == {"users", "prices", "deletes"}
    assert policy("brief", "retention")["retentionTimeInMinutes"] == 120
    assert policy("bounded", "retention")["retentionSizeInMB"] == 10

    again = move.run("apply", move.file, "--json").json()["resources"]
    assert {it["outcome"] for it in again} == {"unchanged"}


def test_an_override_of_the_defaults_keeps_what_was_found(bridge, kafka, estate, pulsar):
    move = Move(bridge, kafka)
    defaults = yaml.safe_load(move.defaults.read_text())
    defaults["configs"] |= {
        "topics": ["users"],
        "groupId": "true",
        "valueDeserializationClass": "avro",
    }
    given = [{"topics": ["users"], "topicName": move.target("people")}]
    move.defaults.write_text(yaml.safe_dump(defaults | {"overrides": given, "parallelism": 2}))

    move.discover("--out", move.file)

    file = yaml.safe_load(move.file.read_text())
    assert (file["configs"]["groupId"], file["parallelism"]) == ("true", 2)
    [entry] = file["overrides"]
    assert entry.items() > given[0].items()
    assert entry["configs"] == {"valueDeserializationClass": "json"}


def test_dead_letters_get_a_topic_that_no_data_has(bridge, kafka, estate):
    move = Move(bridge, kafka)
    for name in ("_x", "_x-dlq"):
        kafka.topic(name=name)
    defaults = yaml.safe_load(move.defaults.read_text())
    defaults["configs"]["topicPattern"] = "_x.*"
    move.defaults.write_text(yaml.safe_dump(defaults | {"errors": {"policy": "dead-letter"}}))

    move.discover("--out", move.file)

    planned = move.run("apply", move.file, "--dry-run", "--json").json()["resources"]
    names = [it["name"].rpartition("/")[2] for it in planned if it["kind"] == "topic"]
    assert names == ["_x", "_x-dlq", "_x-dlq-dlq", "_x-dlq_"]


@pytest.mark.parametrize(
    ("more", "said"),
    [({"topicName": "all"}, "Put {topic} in topicName"), ({"rateLimit": "fast"}, "not a rate")],
)
def test_defaults_that_cannot_serve_are_refused(bridge, kafka, more, said):
    move = Move(bridge, kafka)
    move.defaults.write_text(yaml.safe_dump(yaml.safe_load(move.defaults.read_text()) | more))

    assert said in move.discover("--out", move.file, code=2).stderr
    assert not move.file.exists()
