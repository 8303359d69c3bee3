"""The instances of one connector, and a record of their stops."""

import re
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable

from harness.bridge import Bridge, Connector, Process

INSTANCES = 2
TARGET_PARTITIONS = 3
SESSION_SECONDS = 4
QUICK_GROUP = {
    "sessionTimeoutMs": SESSION_SECONDS * 1000,
    "heartbeatIntervalMs": 400,
    # A coordinator that was killed can wait this long for members that are gone.
    "consumerConfigProperties": {"max.poll.interval.ms": 20_000},
}


class Fleet(ABC):
    connector: Connector
    # The topic in Pulsar that it writes or reads.
    target: str

    def __init__(self, name: str, bridge: Bridge) -> None:
        self.name, self._bridge = name, bridge
        # The reason for each stop after which it could go on, and each exit that had none.
        self.stops: list[str] = []
        self.crashes: list[str] = []
        self.instances: list[Process] = []

    @abstractmethod
    def goal(self, beyond: int) -> Callable[[], bool]:
        """Holds once it has copied what is written now, and `beyond` that in each partition."""

    def starts_afresh(self, reason: str) -> bool:
        """Does so if that is the cure for the error."""
        return False

    def meet_unclean_election(self) -> None:  # noqa: B027 - it concerns only readers of the orders
        pass

    def _start(self, index: int) -> Process:
        state = self._bridge.folder / f"{self.connector.name}-state-{index}"
        return self._bridge.start(self.connector, "--state-dir", state)

    def start_all(self) -> None:
        self.instances = [self._start(index) for index in range(INSTANCES)]

    def stop_all(self, how: signal.Signals) -> None:
        instances, self.instances = self.instances, []
        for instance in instances:
            instance.send(how)
        for instance in instances:
            instance.wait()

    def replace(self, index: int, how: signal.Signals) -> None:
        self.instances[index].stop(how)
        self.instances[index] = self._start(index)

    def tend(self) -> None:
        """Notes why an instance exited unasked, and starts it again as an operator would."""
        for index, instance in enumerate(self.instances):
            if instance.running:
                continue
            errors = re.findall(r"^\S+ +ERROR +(.*)", instance.log, re.MULTILINE)
            reason = next((it for it in reversed(errors) if not it.endswith(" failed")), None)
            print(f"    {self.name} exited with {instance.wait()}: {reason}", flush=True)
            if instance.wait() != 1 or reason is None:
                self.crashes.append(f"exit {instance.wait()}: {instance.log[-300:]}")
            elif self.starts_afresh(reason):
                return
            else:
                self.stops.append(reason)
            self.instances[index] = self._start(index)

    def claims_to_be_done(self) -> bool:
        return all(it.ready and not it.metric("kafka2pulsar_lag_records") for it in self.instances)
