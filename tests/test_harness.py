"""The judge of the delivery tests must itself be able to fail."""

from harness.audit import Output, Record, audit, longest_wait_while_ready
from harness.pulsar import Audit
from pulsar import Client, ConsoleLogger, LoggerLevel


def test_the_audit_sees_each_kind_of_fault(pulsar):
    topic = pulsar.keep(pulsar.topic())
    client = Client(pulsar.url, logger=ConsoleLogger(LoggerLevel.Error))
    producer = client.create_producer(topic)
    # 3, 5, 8 and 9 are lost. 1 follows 2 of its own source; 6 follows 7 of another, which is fine.
    for number, source in [(0, 0), (2, 0), (1, 0), (4, 0), (0, 0), (4, 0), (4, 0), (7, 1), (6, 0)]:
        producer.send(b'[%d,%d,""]' % (number, source))
    producer.send(b'[10,0,""]')
    producer.send(b"noise")
    client.close()

    assert pulsar.audit(topic, 10) == Audit(lost=4, repeated=3, reordered=1, foreign=2)


def judged(kind, outputs, stopped=False):
    """One key has the orders 0 to 3, and its customer the rows 10 to 12."""
    orders = [Record(number, b"k", 0, number, None) for number in range(4)]
    customers = [Record(number, b"c", 0, number, None) for number in range(10, 13)]
    return audit(kind, orders, customers, outputs, stopped).faults


def test_a_stream_is_judged_by_what_kafka_holds():
    def copy(*numbers, stopped=False):
        return judged("copy", [Output("k", number) for number in numbers], stopped)

    assert copy(0, 1, 99, 2, 3) == {}
    assert copy(0, 2, 1, 2) == {"lost": [3], "repeated": [2], "reordered": [1]}
    assert copy(0, 2, stopped=True) == {"lost": [1]}


def test_a_changelog_must_retract_each_row_before_the_next():
    def changelog(text):
        return judged("changelog", [Output("k", int(it[2:]), it[:2]) for it in text.split()])

    assert changelog("+I0 -U0 +U1 -U1 +U2 -U2 +U3") == {}
    assert changelog("+I0 -U0 +U1 +U2 -U2 +U3") == {"wrong": [2]}
    assert changelog("+I0 -U0 +U1 -U1 +U2 -U2") == {"lost": [3], "wrong": [2]}
    assert changelog("+I0 -U0 +U1 +I2 -U2 +U3") == {"wrong": [2]}


def test_a_join_must_follow_every_change_of_either_table():
    def join(*pairs):
        return judged("join", [Output("k", order, None, row, b"c") for order, row in pairs])

    assert join((0, None), (0, 10), (1, 10), (1, 11), (2, 11), (3, 11), (3, 12)) == {}
    assert join((0, 10), (1, 10), (1, 12), (2, 12), (3, 12)) == {"wrong": [1]}
    assert join((0, 11), (1, 11), (2, 11), (3, 11)) == {"wrong": [3]}
    assert join((0, None), (1, None), (2, None), (3, None)) == {"wrong": [3]}


def test_a_wait_counts_only_up_to_a_probe_that_said_ready():
    waits = [(0, 100), (90, 200)]

    assert longest_wait_while_ready(waits, [(10, 11), (101, 102)]) == 11
    assert longest_wait_while_ready(waits, [(70, 71), (201, 202)]) == 70
