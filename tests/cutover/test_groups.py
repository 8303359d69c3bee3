"""Seeing and moving several groups, over several files."""

from harness.bridge import binary
from harness.feed import Feed
from harness.support import unique

from .copy import member


def received(copy, subscription):
    return [int(it.payload) for it in copy.pulsar.read(copy.target, subscription=subscription)]


def values(count):
    return [b"%d" % n for n in range(count)]


def test_status_lists_the_other_groups(new_copy, kafka):
    copy, (moved, running) = new_copy(values(10)).catch_up(), (unique("a"), unique("b"))
    kafka.commit(moved, copy.topic, [4])
    kafka.commit(unique("elsewhere"), other := kafka.topic(), [0])
    copy.run("migrate-group", "--group", moved)

    with member(kafka, running, copy.topic):
        status = copy.json("status", "--groups", "--uncovered")
        text = copy.run("status", "--groups").stdout

    fields = ("group", "members", "lag", "has_subscription")
    groups = [tuple(it[name] for name in fields) for it in status["groups"]]
    assert groups == [(moved, 0, 6, True), (running, 1, 10, False)]
    assert "2 other groups: 1 running, 1 with a subscription" in text
    assert other in status["uncovered"]
    assert not {copy.topic, "__consumer_offsets"} & set(status["uncovered"])


def test_status_gives_a_rate_and_the_time_left(bridge, kafka, pulsar):
    (feed := Feed(kafka, 2)).send(100_000)
    quick = {"autoCommitIntervalMs": 1000}
    file = bridge.connector(feed.topic, pulsar.topic(), rateLimit="500/s", configs=quick)
    [stopped] = bridge.run("status", file, "--json").json()
    assert (stopped["rate"], stopped["seconds_left"]) == (None, None)
    bridge.start(file).wait_until_ready()

    [status] = bridge.run("status", file, "--json").json()

    # The limit caps it, and the clock is not judged beyond that.
    assert 0 < status["rate"] < 5000 and status["write_rate"] == 0
    assert abs(status["seconds_left"] * status["rate"] / status["lag"] - 1) < 0.05


def test_all_groups_move_over_two_files_and_again_after_an_interruption(new_copy, bridge, kafka):
    alone = {"producerConfig": {"batchingConfig": {"enabled": False}}}
    first, second = (new_copy(values(10), **alone).catch_up() for _ in range(2))
    both, one, running = unique("a"), unique("b"), unique("c")
    for group, copy, offset in [
        (both, first, 3),
        (both, second, 8),
        (one, second, 9),
        (running, first, 5),
    ]:
        kafka.commit(group, copy.topic, [offset])
    command = ["migrate-group", first.file, second.file, "--all-groups", "--json"]

    with member(kafka, running, first.topic):
        assert [it["unread"] for it in bridge.run(*command, "--dry-run").json()] == [9, 1, 5]
        assert list(first.pulsar.stats(first.target)["subscriptions"]) == ["kafka2pulsar"]
        partly = bridge.run(*command)
        assert (partly.code, "is active" in partly.json()[2]["error"]) == (1, True)
        assert bridge.run(*command, "--ignore-group", running).code == 0
    again = bridge.run(*command)

    assert (again.code, again.json()[1]["unsubscribed_topics"]) == (0, [first.topic])
    assert received(first, both) + received(second, both) == [*range(3, 10), 8, 9]
    assert (received(second, one), received(first, running)) == ([9], [*range(5, 10)])


def test_all_groups_names_the_topics_left_out_and_the_offsets(new_copy, bridge, kafka):
    read, unread = (new_copy(values(50)).catch_up() for _ in range(2))
    kafka.commit(group := unique("group"), read.topic, [49])

    text = bridge.run("migrate-group", read.file, unread.file, "--all-groups").stdout

    rows = [line.split()[1:] for line in text.splitlines() if group in line]
    assert [row[:3] for row in rows] == [[read.topic, unread.topic, "1"], [read.topic, "0", "49"]]


def test_a_topic_without_an_offset_is_named_and_can_be_subscribed(new_copy, bridge, kafka):
    read, unread = (new_copy(values(5)).catch_up() for _ in range(2))
    kafka.commit(group := unique("group"), read.topic, [5])
    command = ["migrate-group", read.file, unread.file, "--group", group]

    assert unread.topic in bridge.run(*command).stdout
    assert group not in unread.pulsar.stats(unread.target)["subscriptions"]
    assert bridge.run(*command, "--subscribe", "no-such-topic").code == 2
    assert bridge.run(*command, "--subscribe", unread.topic).code == 0

    assert received(unread, group) == [*range(5)]


def test_wait_outlasts_the_members_and_then_the_bridge(new_copy, bridge, kafka):
    copy = new_copy(values(5)).catch_up()
    copy.write([b"5"])
    kafka.commit(group := unique("group"), copy.topic, [6])

    with member(kafka, group, copy.topic):
        move = bridge.spawn([binary(), "migrate-group", copy.file, "--group", group, "--wait"])
        move.wait_for_log("waiting for the members")
    move.wait_for_log("to pass group")
    copy.catch_up()

    assert move.wait() == 0
    copy.write([b"6"])
    assert received(copy.catch_up(), group) == [6]


def test_repeats_come_with_the_groups_offsets_and_the_brokers_setting(new_copy, kafka):
    copy = new_copy(values(1000)).catch_up()
    kafka.commit(group := unique("group"), copy.topic, [990])

    report = copy.json("migrate-group", "--group", group)

    assert report["acknowledges_inside_batches"] is False
    assert report["offsets"] == [{"topic": copy.topic, "partition": 0, "offset": 990}]
    assert received(copy, group) == [*range(990 - report["seen_again"], 1000)]
    text = copy.run("migrate-group", "--group", group).stdout
    assert "acknowledgmentAtBatchIndexLevelEnabled" in text and " 990\n" in text


def test_topic_narrows_a_command_but_not_a_run(new_copy, bridge):
    copied, behind = new_copy(values(3)).catch_up(), new_copy(values(3))
    files, narrow = [copied.file, behind.file], ["--topic", copied.topic]

    assert bridge.run("verify", *files).code == 1
    for command in (
        ["verify"],
        ["status"],
        ["check", "--connect"],
        ["cutover-check", "--quiet-for", "0s"],
    ):
        result = bridge.run(*command, *files, *narrow)
        assert (result.code, behind.topic in result.stdout) == (0, False), command
    assert bridge.run("status", *files, "--topic", "no-such-topic").code == 1
    assert bridge.run("run", *files, *narrow).code == 2


def test_a_run_ends_with_a_summary_and_counts_by_topic(new_copy, bridge):
    copy = new_copy(
        [b"1", b"{", b"2"], configs={"valueDeserializationClass": "json"}, errors={"policy": "skip"}
    )
    text = bridge.catch_up(copy.file).stdout
    assert "1 bad record" in text and "read 3 records of 1 topic, and wrote 2 messages" in text

    copy.write([b"3", b"{"])
    process = bridge.start(copy.file)

    def counted(name):
        return process.metric(f"kafka2pulsar_topic_{name}_total", topic=copy.topic)

    names = ("received_records", "written_messages", "bad_records")
    process.until(lambda: [*map(counted, names)] == [2, 1, 1])


def test_a_group_that_went_back_is_moved_again_with_no_gap(new_copy, kafka):
    alone = {"batchingConfig": {"enabled": False}}
    copy = new_copy([{"value": b"9", "partition": 1}], sources=2, producerConfig=alone).catch_up()
    copy.write([{"value": it, "partition": 0} for it in values(3)])
    copy.catch_up()

    for offsets in ([3, 0], [0, 0]):
        kafka.commit(copy.topic, copy.topic, offsets)
        copy.run("migrate-group", "--group", copy.topic)

    assert received(copy, copy.topic) == [9, 0, 1, 2]
