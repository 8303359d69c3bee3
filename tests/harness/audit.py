"""Compares the target of a `Stream` with what Kafka still holds, by the numbers in the values."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from .pulsar import Message

Kind = Literal["copy", "changelog", "join"]


class Record(NamedTuple):
    number: int
    key: bytes
    partition: int
    offset: int
    acknowledged: float | None


class Output(NamedTuple):
    """What a message says."""

    key: str | None
    number: int
    row_kind: str | None = None  # of a changelog
    customer: int | None = None  # the number of a join's other row
    customer_key: bytes | None = None
    partition: int = 0
    sent: float = 0

    @classmethod
    def of(cls, message: Message) -> "Output":
        value = json.loads(message.payload or b"")
        order, customer = (value["order"], value["customer"]) if "order" in value else (value, None)
        return cls(
            message.key,
            order["number"],
            message.properties.get("__rowkind"),
            customer and customer["number"],
            b"%d" % order["customer"],
            message.partition,
            message.publish_time / 1000,
        )


@dataclass(frozen=True)
class Findings:
    """Each list has the numbers of the records at fault."""

    lost: list[int]
    repeated: list[int]
    reordered: list[int]  # first copies behind a later record of their Kafka partition
    wrong: list[int]  # a table's outputs that do not follow from the one before
    truncated: list[int]  # delivered, and then lost by Kafka
    sent: dict[int, float]  # when each record first went to Pulsar

    @property
    def faults(self) -> dict[str, list[int]]:
        """Only the kinds that were found."""
        each = {name: getattr(self, name) for name in ("lost", "repeated", "reordered", "wrong")}
        return {name: numbers for name, numbers in each.items() if numbers}


def held_twice(records: list[Record]) -> set[int]:
    """The numbers that their producer sent again, and that may so reach Pulsar again."""
    return {number for number, count in Counter(it.number for it in records).items() if count > 1}


def audit(
    kind: Kind, orders: list[Record], customers: list[Record], outputs: list[Output], stopped: bool
) -> Findings:
    """A connector that `stopped` owes each key's records only up to the last that it delivered."""
    held = {record.number: record for record in reversed(orders)}
    twice = held_twice(orders + customers)
    sent: dict[int, float] = {}
    reordered = []
    lane_ends: dict[tuple[int, int], int] = defaultdict(int)
    key_ends: dict[bytes, int] = defaultdict(int)
    for output in outputs:
        if output.number in sent or output.row_kind == "-U":
            continue
        sent[output.number] = output.sent
        if record := held.get(output.number):
            lane = (record.partition, output.partition)
            if record.offset < lane_ends[lane]:
                reordered.append(record.number)
            lane_ends[lane] = max(lane_ends[lane], record.offset)
            key_ends[record.key] = max(key_ends[record.key], record.offset)

    due = [it for it in orders if not stopped or it.offset < key_ends[it.key]]
    once = [it for it in outputs if not {it.number, it.customer} & twice]
    copies = Counter((it.number, it.row_kind, it.customer) for it in once)
    by_key = defaultdict(list)
    for output in outputs:
        by_key[output.key].append(output)
    wrong: list[int] = []
    for history in by_key.values():
        if kind == "changelog":
            wrong += _wrong_changes(history, stopped)
        elif kind == "join":
            wrong += _wrong_results(history, customers, twice, stopped)
    return Findings(
        lost=[it.number for it in due if it.number not in sent],
        repeated=[number for (number, *_), count in copies.items() for _ in range(count - 1)],
        reordered=reordered,
        wrong=wrong,
        truncated=[number for number in sent if number not in held],
        sent=sent,
    )


def _wrong_changes(history: list[Output], stopped: bool) -> Iterable[int]:
    """One key is inserted, and then each row is retracted before the next one comes."""
    if history[0].row_kind != "+I":
        yield history[0].number
    for before, after in pairwise(history):
        if before.row_kind == "-U":
            follows = after.row_kind == "+U"
        else:
            follows = (after.row_kind, after.number) == ("-U", before.number)
        if not follows:
            yield after.number
    if history[-1].row_kind == "-U" and not stopped:
        yield history[-1].number


def _wrong_results(
    history: list[Output], customers: list[Record], twice: set[int], stopped: bool
) -> Iterable[int]:
    """Each of a key's results has either a new order, or its customer's very next row."""
    rows = [it.number for it in customers if it.key == history[0].customer_key]
    following = dict(zip([None, *rows], rows, strict=False))
    for before, after in pairwise(history):
        due = following.get(before.customer) if after.number == before.number else before.customer
        if after.customer != due and not {after.number, after.customer} & twice:
            yield after.number
    if history[-1].customer in following and not stopped:
        yield history[-1].number


def longest_wait_while_ready(
    waits: list[tuple[float, float]], probes: list[tuple[float, float]]
) -> float:
    """The most seconds that a record had waited when a probe said "ready".

    Each wait and each such probe is a start and an end.
    """
    pending = sorted(waits, key=lambda wait: wait[1])
    longest, oldest = 0.0, math.inf
    for asked, answered in sorted(probes, reverse=True):
        while pending and pending[-1][1] > answered:
            oldest = min(oldest, pending.pop()[0])
        longest = max(longest, asked - oldest)
    return longest
