"""How one run of a bridge is measured."""

import math
import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from harness.bridge import Process

OURS, JAVA = "kafka2pulsar", "Java connector"
# A slow copy is timed for no longer, as it would otherwise take most of the run.
BRIEF_SECONDS = 20
SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class Figures:
    label: str
    runner: str
    peak_mib: float | None
    records_per_s: float | None = None
    mb_per_s: float | None = None
    cpu_us_per_record: float | None = None
    seconds: float | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None


class _Sample(NamedTuple):
    messages: int
    seconds: float
    cpu_seconds: float


def resident_peak_mib(process: Process) -> float:
    """Only Linux keeps the peak. Elsewhere this is the present size."""
    if sys.platform != "linux":
        return float(psutil.Process(process.pid).memory_info().rss / 2**20)
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    process.assert_running()
    assert found
    return int(found[1]) / 1024


class Meter:
    def __init__(self, process: Process) -> None:
        self._process, self._usage = process, psutil.Process(process.pid)
        self.peak_mib = 0.0

    def cpu_seconds(self) -> float:
        """Also notes the resident memory."""
        self._process.assert_running()
        self.peak_mib = max(self.peak_mib, resident_peak_mib(self._process))
        times = self._usage.cpu_times()
        return float(times.user + times.system)


class Timing:
    def __init__(self, label: str, runner: str, process: Process, count: Callable[[], int]) -> None:
        """`count` tells how many records have arrived."""
        self._label, self._runner, self._process, self._count = label, runner, process, count
        self._meter = Meter(process)

    def backlog(self, messages: int, bytes_each: int = 0, brief: bool = False) -> Figures:
        """Times it from its first fifth on, so that start-up and warm-up count for no one.

        With `brief`, and for the Java connector, neither part outlasts `BRIEF_SECONDS`.
        """
        longest = BRIEF_SECONDS if brief or self._runner == JAVA else math.inf
        samples = self._samples()

        def reaching(count: float, since: _Sample) -> _Sample:
            end = since.seconds + longest
            return next(it for it in samples if it.messages >= count or it.seconds > end)

        first = reaching(messages / 5, next(it for it in samples if it.messages))
        last = reaching(messages, first)
        count, seconds, cpu_seconds = (b - a for a, b in zip(first, last, strict=True))
        if not count:
            raise RuntimeError(f"{self._label} ended too soon to be timed: raise --scale")
        return Figures(
            self._label,
            self._runner,
            self._meter.peak_mib,
            records_per_s=count / seconds,
            mb_per_s=count * bytes_each / seconds / 1e6 or None,
            cpu_us_per_record=cpu_seconds / count * 1e6,
        )

    def whole(self, messages: int) -> Figures:
        """The time, the CPU and the peak memory of a whole copy, start-up included."""
        started = time.monotonic()
        last = next(it for it in self._samples() if it.messages >= messages)
        return Figures(
            self._label,
            self._runner,
            self._meter.peak_mib,
            cpu_us_per_record=last.cpu_seconds / messages * 1e6,
            seconds=last.seconds - started,
        )

    def _samples(self) -> Iterator[_Sample]:
        messages, moved_at = 0, time.monotonic()
        while time.monotonic() < moved_at + 300:
            if (found := self._count()) > messages:
                messages, moved_at = found, time.monotonic()
            yield _Sample(messages, time.monotonic(), self._meter.cpu_seconds())
            time.sleep(SAMPLE_SECONDS)
        raise TimeoutError(f"{self._label} is stuck at {messages}:\n{self._process.log[-3000:]}")
