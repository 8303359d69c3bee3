"""The migration guide's way back, under traffic."""

from contextlib import ExitStack

from harness.bridge import Connector
from harness.guide import Guide
from harness.support import unique
from yaml import safe_load

from .application import KAFKA, PULSAR, Application


def test_a_producer_and_a_group_move_there_back_and_there_again(bridge, kafka, servers):
    topic, group, guide = (
        kafka.topic(1, unique("topic")),
        unique("group"),
        Guide.of_migration(servers),
    )
    guide.text = guide.text.replace("orders", topic).replace("billing", group)
    file = Connector(bridge.folder / "cluster.yaml", safe_load("".join(guide.blocks("yaml"))))
    file.update(
        configs={"topic": topic, "groupId": unique("group"), "valueDeserializationClass": "avro"}
    )
    crossing, to_kafka, to_pulsar = guide.commands("## Roll back", "### Without")
    application = Application(servers, topic, guide.target(topic), group)

    def run(command):
        result = bridge.run(*command, env=guide.environment)
        assert result.code == 0, (command, result.stdout)

    def await_traffic():
        due = application.sent + 20
        process.until(lambda: due in application.received, f"order {due}")

    run(["apply", file])
    process = bridge.start(file, env=guide.environment).wait_until_ready()
    with ExitStack() as producer, ExitStack() as consumer:
        producer.enter_context(application.producing(KAFKA))
        consumer.enter_context(application.consuming(KAFKA))
        await_traffic()
        for system, moving in (PULSAR, to_pulsar), (KAFKA, to_kafka), (PULSAR, to_pulsar):
            consumer.close()
            run(moving)
            consumer.enter_context(application.consuming(system))
            await_traffic()
            producer.close()
            run(crossing)
            producer.enter_context(application.producing(system))
            await_traffic()
        producer.close()
        process.until(lambda: application.sent - 1 in application.received, "the last order")

    assert list(dict.fromkeys(application.received)) == list(range(application.sent))
    run(["verify", file, "--strict"])
    assert len(kafka.consume(topic)) == application.sent
