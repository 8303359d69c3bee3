"""`apply` makes what `createTopic` would, and changes what exists only when told to."""

import pytest
from harness.route import EFFECTIVELY_ONCE
from harness.support import unique

AS_KAFKA = {"partitions": "kafka", "retention": "kafka", "compaction": "kafka"}
POLICIES = ["retention", "compactionThreshold", "deduplicationEnabled", "inactiveTopicPolicies"]


@pytest.fixture
def file(bridge, servers):
    def make(topics, target, configs=None, **more):
        configs = {"topics": topics, **(configs or {})}
        admin = {"adminUrl": servers.admin}
        return bridge.connector(None, target, configs=configs, pulsar=admin, **more)

    return make


def policies(pulsar, topic):
    return [pulsar.topic_admin("GET", topic, f"/{name}?applied=true") for name in POLICIES]


def test_a_run_and_apply_make_the_same_topic(bridge, kafka, pulsar, file):
    config = {"cleanup.policy": "compact,delete", "retention.ms": "3600000"}
    topic, targets = kafka.topic(3, config=config), [pulsar.name(), pulsar.name()]
    kafka.produce(topic, [{"key": b"k", "value": b"v"}])
    settings = {"createTopic": AS_KAFKA, "processingGuarantees": EFFECTIVELY_ONCE}
    run, applied = (file([topic], target, **settings) for target in targets)

    bridge.catch_up(run)
    assert bridge.run("apply", applied).code == 0

    assert policies(pulsar, targets[0]) == policies(pulsar, targets[1])
    retention, threshold, deduplicates, _ = policies(pulsar, targets[0])
    assert (retention["retentionTimeInMinutes"], threshold > 0, deduplicates) == (60, True, True)
    assert [pulsar.partitions(it) for it in targets] == [3, 3]


def test_differences_are_reported_and_changed_only_by_update(bridge, kafka, pulsar, file):
    topic, target = kafka.topic(3, config={"cleanup.policy": "compact"}), pulsar.topic(2)
    connector = file([topic], target, createTopic=AS_KAFKA, processingGuarantees=EFFECTIVELY_ONCE)
    before = policies(pulsar, target)

    def differences(*flags):
        result = bridge.run("apply", connector, "--json", *flags)
        assert result.code == 0
        [resource] = result.json()["resources"]
        return resource["outcome"], {it["policy"] for it in resource["differences"]}

    wrong = {"deletion while idle", "retention", "compaction", "deduplication", "partitions"}
    assert differences() == ("differs", wrong)
    assert differences("--update", "--dry-run") == ("updated", wrong)
    assert policies(pulsar, target) == before
    assert differences("--update") == ("updated", wrong)
    assert differences("--update") == ("differs", {"partitions"})
    assert pulsar.partitions(target) == 2


def test_update_never_lowers_a_retention_that_the_file_does_not_give(bridge, kafka, pulsar, file):
    target = pulsar.topic(1)
    longer = {"retentionTimeInMinutes": 10**6, "retentionSizeInMB": 5}
    pulsar.topic_admin("POST", target, "/retention", longer)

    assert bridge.run("apply", file([kafka.topic()], target), "--update").code == 0

    assert policies(pulsar, target)[0] == longer | {"retentionSizeInMB": -1}


def test_every_bad_name_is_found_before_anything_is_made(bridge, kafka, pulsar, file):
    stem, tenant = unique("in"), unique("tenant")
    endings = ["-fine", "-partition-key", "-a", "-a-dlq", "-text", "-number"]
    topics = [kafka.topic(name=stem + ending) for ending in endings]
    shared = f"persistent://{tenant}/kafka/shared"
    overrides = [
        {"topicPattern": ".*-a", "errors": {"policy": "dead-letter"}},
        *(
            {"topics": [topic], "topicName": shared, "configs": {"valueDeserializationClass": it}}
            for topic, it in zip(topics[-2:], ["string", "long"], strict=True)
        ),
    ]
    target, configs = f"persistent://{tenant}/kafka/{{topic}}", {"topicPattern": f"{stem}.*"}
    connector = file(None, target, configs, overrides=overrides)

    result = bridge.run("apply", connector)

    assert result.code == 1
    for said in ["keeps `-partition-`", "one with dead letters", "schemas of different types"]:
        assert said in result.stderr
    assert tenant not in pulsar.admin("GET", "tenants")


def test_it_needs_the_admin_api(bridge, kafka, pulsar):
    result = bridge.run("apply", bridge.connector(kafka.topic(), pulsar.name()))
    assert (result.code, "pulsar.adminUrl" in result.stderr) == (2, True)


def test_a_changelog_sends_tombstones_to_a_topic_that_it_makes_compacted(
    bridge, kafka, pulsar, file
):
    topic, target = kafka.topic(), pulsar.name()
    kafka.produce(topic, [{"key": b"k", "value": b"{}"}, {"key": b"k", "value": None}])
    formats, creation = {"valueDeserializationClass": "json"}, {"compaction": True}

    bridge.catch_up(file([topic], target, formats, changelog={}, createTopic=creation))

    assert [it.payload for it in pulsar.read(target)] == [b"{}", b"{}", None]
