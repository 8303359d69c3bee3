"""`status` and `offsets`: seeing and moving a connector's position."""

from harness.support import unique

DAY_MS = 86_400_000


def daily(count, partition=0):
    """A record for each day from 1970-01-02."""
    days = range(1, count + 1)
    return [{"value": b"%d" % n, "timestamp": n * DAY_MS, "partition": partition} for n in days]


def test_status_shows_each_partition_and_each_topic(bridge, kafka):
    stem = unique("in")
    near, far = kafka.topic(2, f"{stem}-a"), kafka.topic(1, f"{stem}-b")
    kafka.produce(near, daily(5) + daily(3, partition=1))
    kafka.produce(far, daily(9))
    kafka.delete_before(far, 2)
    connector = bridge.connector(None, "{topic}", name="all", configs={"topicPattern": f"{stem}.*"})
    kafka.commit(connector.group, near, [4, 3])

    def rows(*flags):
        return [
            line.split() for line in bridge.run("status", connector, *flags).stdout.splitlines()
        ]

    assert rows()[:4] == [
        ["CONNECTOR", "TOPIC", "PARTITION", "COMMITTED", "END", "LAG"],
        ["all", near, "0", "4", "5", "1"],
        ["all", near, "1", "3", "3", "0"],
        ["all", far, "0", "-", "9", "7"],
    ]
    assert [(row[1], row[-1]) for row in rows("--by-topic")[1:3]] == [(far, "7"), (near, "1")]
    [status] = bridge.run("status", connector, "--json").json()
    assert (status["lag"], status["members"]) == (8, 0)


def test_a_connector_that_cannot_be_asked_does_not_hide_the_others(bridge, kafka):
    bridge.connector(kafka.topic(), "out", name="good")
    bridge.connector(absent := unique("absent"), "out", name="bad")

    result = bridge.run("status", bridge.folder)

    assert (result.code, "good" in result.stdout) == (1, True)
    assert f"has no topic {absent}" in result.stderr
    assert absent not in kafka.topics()


def test_offsets_moves_to_each_kind_of_place(bridge, kafka):
    topic = kafka.topic(2)
    kafka.produce(topic, daily(8) + daily(3, partition=1))
    kafka.delete_before(topic, 1)
    connector = bridge.connector(topic, "out")
    moves = [
        (["latest", "--dry-run"], 0, [None, None]),
        (["latest"], 0, [8, 3]),
        (["earliest"], 0, [1, 0]),
        (["1970-01-05T12:00:00Z"], 0, [4, 3]),
        (["2", "--partition", "1"], 0, [4, 2]),
        (["6"], 0, [6, 3]),
        (["1700000000000"], 1, [6, 3]),
        (["0", "--topic", "another"], 1, [6, 3]),
        (["01/02/1970"], 2, [6, 3]),
    ]
    for arguments, code, committed in moves:
        result = bridge.run("offsets", connector, "--to", *arguments)
        assert (result.code, kafka.committed(connector.group, topic)) == (code, committed), (
            arguments
        )


def test_a_running_connector_stays_and_a_stopped_one_copies_again(bridge, kafka, pulsar):
    topic, target = kafka.topic(), pulsar.topic(dedup=True)
    kafka.produce(topic, daily(3))
    connector = bridge.connector(topic, target, processingGuarantees="EFFECTIVELY_ONCE")
    process = bridge.start(connector)
    process.until(lambda: kafka.caught_up(connector.group, topic))

    refused = bridge.run("offsets", connector, "--to", "earliest")

    assert (refused.code, "is active" in refused.stderr) == (1, True)
    assert bridge.run("status", connector, "--json").json()[0]["members"] == 1
    assert process.stop() == 0
    assert bridge.run("offsets", connector, "--to", "1").code == 0
    bridge.catch_up(connector)
    assert [it.payload for it in pulsar.read(target)] == [b"1", b"2", b"3", b"2", b"3"]


def test_a_join_is_shown_and_started_afresh_with_all_its_tables(bridge, kafka, pulsar):
    left, right, target = kafka.topic(), kafka.topic(), pulsar.topic(dedup=True)
    kafka.produce(left, [{"key": b"k", "value": b"1", "timestamp": 1}])
    kafka.produce(right, [{"key": b"k", "value": b"2", "timestamp": 2}])
    join = {"type": "left", "as": "l", "with": [{"topic": right, "as": "r"}]}
    json = {"valueDeserializationClass": "json"}
    connector = bridge.connector(left, target, configs=json, join=join)
    run = [connector, "--state-dir", "state"]

    def lags():
        [status] = bridge.run("status", connector, "--json").json()
        return {it["topic"]: it["lag"] for it in status["partitions"]}

    assert lags() == {left: 1, right: 1}
    bridge.catch_up(*run)
    assert lags() == {left: 0, right: 0, f"__kafka2pulsar-{connector.group}-outbox": 0}
    assert bridge.run("offsets", connector, "--to", "latest").code == 2

    assert bridge.run("offsets", connector, "--to", "earliest").code == 0

    assert lags() == {left: 1, right: 1}
    bridge.catch_up(*run)
    assert [it.payload for it in pulsar.read(target)] == [b'{"l":1,"r":null}', b'{"l":1,"r":2}'] * 2
