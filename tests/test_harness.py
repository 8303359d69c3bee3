"""The judge of the delivery tests must itself be able to fail."""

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
