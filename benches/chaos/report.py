"""Judges each connector by its promises, and prints the table."""

import math
from collections.abc import Iterator

from harness.audit import Output, Record, audit, longest_wait_while_ready
from harness.pulsar import Audit, Pulsar

from .sources import Life, SourceFleet
from .way_back import MirrorFleet, SinkFleet

LONGEST_WAIT_WHILE_READY = 60
TITLES = [
    "Connector",
    "Records",
    "Lost",
    "Repeated",
    "Reordered",
    "Wrong",
    "Lost by Kafka",
    "Longest wait, s",
    "While ready, s",
    "Outcome",
]


def report(
    fleets: list[SourceFleet],
    ways_back: list[MirrorFleet | SinkFleet],
    orders: list[Record],
    customers: list[Record],
    pulsar: Pulsar,
) -> list[str]:
    """Returns the promises that were broken."""
    _print_row(TITLES)
    _print_row(["---", *["---:"] * (len(TITLES) - 2), "---"])
    broken = []
    for fleet in fleets:
        for life in fleet.lives:
            broken += [
                f"{life.name}: {it}" for it in _judge(fleet, life, orders, customers, pulsar)
            ]
    for name, records, found, is_exact in (it for way in ways_back for it in way.audits()):
        counts = [records, found.lost, found.repeated, found.reordered, found.foreign]
        _print_row([name, *(f"{it:,}" for it in counts), "", "", "", "ran to the end"])
        if not records or found != Audit(repeated=0 if is_exact else found.repeated):
            broken.append(f"{name}: {found} of {records}")
    print()
    for each in (*fleets, *ways_back):
        broken += [f"{each.name} crashed with {it}" for it in each.crashes]
        for reason in each.stops:
            print(f"{each.name} stopped, and went on after a restart: {reason}")
    for life in (life for fleet in fleets for life in fleet.lives if life.ended_by):
        print(f"{life.name} stopped, and was started afresh: {life.ended_by}")
    return broken


def _judge(
    fleet: SourceFleet, life: Life, orders: list[Record], customers: list[Record], pulsar: Pulsar
) -> Iterator[str]:
    orders = [it for it in orders if it.offset >= life.offsets[it.partition]]
    outputs = [Output.of(message) for message in pulsar.read(life.target)]
    found = audit(fleet.kind, orders, customers, outputs, stopped=life.ended_by is not None)
    waits = [
        (max(it.acknowledged, life.began), found.sent.get(it.number, math.inf))
        for it in orders
        if it.acknowledged
    ]
    longest = max((end - start for start, end in waits if end < math.inf), default=0)
    while_ready = longest_wait_while_ready(waits, life.ready)
    listed = [found.lost, found.repeated, found.reordered, found.wrong, found.truncated]
    records = len(found.sent) - len(found.truncated) + len(found.lost)
    counts = [records, *map(len, listed), longest, while_ready]
    outcome = "stopped, and said why" if life.ended_by else "ran to the end"
    _print_row([life.name, *(f"{it:,.0f}" for it in counts), outcome])

    by_number = {it.number: it for it in orders}
    for fault, numbers in found.faults.items():
        if fleet.is_exact or fault != "repeated":
            first = min(numbers)
            yield f"{len(numbers)} {fault}, from {by_number.get(first, first)}"
    if while_ready >= LONGEST_WAIT_WHILE_READY:
        yield f"it was ready when a record had waited {while_ready:.0f} s"
    if life.ended_by and not life.met_unclean_election:
        yield "it gave up its state, though Kafka had lost nothing"
    if not life.ready or not outputs:
        yield "it was never ready, or delivered nothing"


def _print_row(cells: list[str]) -> None:
    name, *figures, outcome = cells
    padded = [cell.rjust(max(len(it), 7)) for cell, it in zip(figures, TITLES[1:], strict=False)]
    print(f"| {name:20} | {' | '.join(padded)} | {outcome:21} |", flush=True)
