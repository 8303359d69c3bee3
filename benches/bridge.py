"""Measures the bridge beside Pulsar IO's Java connector, on real servers of its own.

The brokers share the machine's cores with the bridge. CPU and memory are the bridge's alone.
"""

import argparse
import json
import os
import platform
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import chart
import costs
import stand as stands
import tables
import to_kafka
from harness.bridge import merged
from harness.route import AT_LEAST_ONCE, EFFECTIVELY_ONCE
from stand import Stand
from timing import JAVA, OURS, Figures

ORDER = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": "id", "type": "long"}, {"name": "note", "type": "string"}],
}
EXACTLY_ONCE = {"processingGuarantees": EFFECTIVELY_ONCE}
GUARANTEES = {
    "at least once": {"processingGuarantees": AT_LEAST_ONCE},
    "exactly once": {"processingGuarantees": EFFECTIVELY_ONCE},
}
# Every record has a key of its own, so either makes a frame of each.
UNBATCHED = {
    "KEY_BASED": {"batchBuilder": "KEY_BASED"},
    "no batching": {"batchingConfig": {"enabled": False}},
}


@dataclass(frozen=True)
class Backlog:
    records: int
    value_bytes: int
    partitions: int = 4
    avro: bool = False


SMALL = Backlog(3_000_000, 100)
AVRO = Backlog(2_000_000, 90, avro=True)
LARGE = Backlog(600_000, 1024)
WIDE = Backlog(SMALL.records, SMALL.value_bytes, partitions=64)
SHORT = Backlog(300_000, SMALL.value_bytes)
TENFOLD = Backlog(10 * SMALL.records, SMALL.value_bytes)


@cache
def written(stand: Stand, backlog: Backlog) -> tuple[str, dict[str, Any]]:
    """The backlog's topic, and the `configs` that read it."""
    configs: dict[str, Any] = {}
    schema_id = None
    if backlog.avro:
        schema_id = stand.registry.register(ORDER)
        configs = {
            "keyDeserializationClass": "org.apache.kafka.common.serialization.LongDeserializer",
            "valueDeserializationClass": "io.confluent.kafka.serializers.KafkaAvroDeserializer",
            "consumerConfigProperties": {"schema.registry.url": stand.registry.url},
        }
    records = stand.scaled(backlog.records)
    return stand.fill(backlog.partitions, records, backlog.value_bytes, schema_id), configs


@dataclass(frozen=True)
class Race:
    """One backlog, copied by each runner in turn."""

    label: str
    backlog: Backlog
    options: dict[str, Any] = field(default_factory=dict)
    peer: bool = True

    def __call__(self, stand: Stand, **more: Any) -> Iterator[Figures]:
        topic, configs = written(stand, self.backlog)
        options = merged({"configs": configs, **more}, self.options)
        records, size = stand.scaled(self.backlog.records), self.backlog.value_bytes
        for runner in stand.runners if self.peer else [OURS]:
            yield stand.race(self.label, topic, records, size, runner=runner, **options)


def exactly_once(stand: Stand) -> Iterator[Figures]:
    yield from Race("small, exactly once", SMALL, EXACTLY_ONCE)(stand)
    yield from Race("avro, exactly once", AVRO, EXACTLY_ONCE, peer=False)(stand)
    yield from Race("1k, exactly once", LARGE, EXACTLY_ONCE, peer=False)(stand)


def latency(stand: Stand) -> Iterator[Figures]:
    for runner in stand.runners:
        yield stand.latency("latency", runner=runner)
    yield stand.pulsar_latency("latency")


def distant(stand: Stand) -> Iterator[Figures]:
    with stand.distant(round_trip=0.02) as link:
        yield from Race("1k, 20 ms away", LARGE)(stand, link=link)


def guarantees(stand: Stand) -> Iterator[Figures]:
    for size, backlog in {"small": SMALL, "1k": LARGE}.items():
        for name, file in GUARANTEES.items():
            yield from Race(f"{size}, defaults, {name}", backlog, file, peer=False)(stand)


def distant_exactly_once(stand: Stand) -> Iterator[Figures]:
    with stand.distant(round_trip=0.02) as link:
        yield from Race("1k, 20 ms away, exactly once", LARGE, EXACTLY_ONCE)(stand, link=link)


def far(stand: Stand) -> Iterator[Figures]:
    with stand.distant(round_trip=0.05) as link:
        for partitions in (1, 8):
            backlog = Backlog(300_000, LARGE.value_bytes, partitions)
            for name, file in GUARANTEES.items():
                race = Race(f"1k, 50 ms, {partitions} to 1, {name}", backlog, file, peer=False)
                yield from race(stand, link=link, brief=True)


def unbatched(stand: Stand) -> Iterator[Figures]:
    def races(where: str, **more: Any) -> Iterator[Figures]:
        for name, producer in UNBATCHED.items():
            file = {**GUARANTEES["exactly once"], "producerConfig": producer}
            yield from Race(f"{name}{where}", SHORT, file, peer=False)(stand, brief=True, **more)

    yield from races("")
    with stand.distant(round_trip=0.02) as link:
        yield from races(", 20 ms away", link=link)


def rate_limit(stand: Stand) -> Iterator[Figures]:
    for limit, backlog in {"50000/s": SMALL, "20MB/s": LARGE}.items():
        yield from Race(f"rateLimit: {limit}", backlog, {"rateLimit": limit}, peer=False)(
            stand, brief=True
        )


def tls(stand: Stand) -> Iterator[Figures]:
    yield from Race("small, TLS", SMALL, peer=False)(stand, link=stand.tls)
    yield from Race("1k, TLS", LARGE)(stand, link=stand.tls)


VARIANT = {"configs": {"valueDeserializationClass": "variant"}}
CASES: dict[str, Callable[[Stand], Iterable[Figures]]] = {
    "small": Race("small", SMALL),
    "avro": Race("avro", AVRO),
    "1k": Race("1k", LARGE),
    "exactly-once": exactly_once,
    "latency": latency,
    "lanes": Race("1,024 lanes", WIDE, {**EXACTLY_ONCE, "partitions": 16}, peer=False),
    "distant": distant,
    "guarantees": guarantees,
    "distant-exactly-once": distant_exactly_once,
    "far": far,
    "unbatched": unbatched,
    "rate-limit": rate_limit,
    "tls": tls,
    "variant": Race("small, variant", SMALL, VARIANT, peer=False),
    "tenfold": Race("small, ten times", TENFOLD, peer=False),
    **costs.CASES,
    **tables.CASES,
    **to_kafka.CASES,
}
# These take minutes.
ONLY_BY_NAME = ["changelog-tenfold", "fan-out"]
COLUMNS = {
    "records_per_s": ("Records/s", ",.0f"),
    "mb_per_s": ("MB/s", ".0f"),
    "cpu_us_per_record": ("CPU µs a record", ".2f"),
    "peak_mib": ("Peak MiB", ".0f"),
    "seconds": ("Seconds", ".1f"),
    "p50_ms": ("Median ms", ".1f"),
    "p99_ms": ("99% ms", ".1f"),
}


def print_row(label: str, runner: str, cells: Iterable[str]) -> None:
    widths = (max(len(title), 6) for title, _ in COLUMNS.values())
    padded = (cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
    print(f"| {label:32} | {runner:14} | {' | '.join(padded)} |", flush=True)


def print_figures(figures: Figures) -> None:
    values = [(getattr(figures, name), style) for name, (_, style) in COLUMNS.items()]
    cells = ("" if value is None else format(value, style) for value, style in values)
    print_row(figures.label, figures.runner, cells)


def median_round(rounds: Iterable[Figures]) -> Figures:
    ranked = sorted(
        rounds, key=lambda one: -(one.records_per_s or -(one.p50_ms or one.cpu_us_per_record or 0))
    )
    return ranked[len(ranked) // 2]


def one_round(case: str, stand: Stand, against: Path | None, number: int) -> list[Figures]:
    def other_build() -> list[Figures]:
        if not against:
            return []
        with mock.patch.dict(os.environ, KAFKA2PULSAR_BIN=str(against)):
            figures = [it for it in CASES[case](stand) if it.runner == OURS]
        return [replace(it, runner=against.name) for it in figures]

    # The builds take turns to go first, as whoever does meets colder caches.
    first = other_build() if number % 2 else None
    return [*CASES[case](stand), *(first or other_build())]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        metavar="CASE",
        help=f"of {', '.join(CASES)}; default: all but {' and '.join(ONLY_BY_NAME)}",
    )
    parser.add_argument("--rounds", type=int, default=1, help="the median round is reported")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every record count")
    parser.add_argument("--no-java", action="store_true", help="leaves the Java connector out")
    parser.add_argument(
        "--against", type=Path, metavar="BINARY", help="runs another build too, round for round"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="writes the figures")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draws them as SVG")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"{unknown.pop()!r} is none of {', '.join(CASES)}")
    return options


def main() -> None:
    options = parse_arguments()
    start = time.monotonic()
    results: list[Figures] = []
    with stands.started(options.scale, [OURS] if options.no_java else [OURS, JAVA]) as stand:
        # Until their code is compiled, the brokers would hold back whoever goes first.
        for warm_up in ({}, EXACTLY_ONCE):
            list(Race("warm-up", SMALL, warm_up, peer=False)(stand))
        print_row("Case", "Bridge", (title for title, _ in COLUMNS.values()))
        print_row("---", "---", ["---:"] * len(COLUMNS))
        for name in options.cases or [name for name in CASES if name not in ONLY_BY_NAME]:
            rounds = [one_round(name, stand, options.against, n) for n in range(options.rounds)]
            for figures in map(median_round, zip(*rounds, strict=True)):
                print_figures(figures)
                results.append(figures)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"\n{machine}; took {time.monotonic() - start:.0f} s")
    if options.json:
        document = {"version": 1, "machine": machine, "figures": list(map(asdict, results))}
        options.json.write_text(json.dumps(document, indent=1) + "\n")
    if options.chart:
        options.chart.write_text(chart.draw(results))


if __name__ == "__main__":
    main()
