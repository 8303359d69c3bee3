"""Breaks a Kafka cluster, a Pulsar cluster and the bridges between them, and audits the result.

Exits 1 if a promise was broken, and then keeps the logs.
"""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness.audit import Kind, held_twice
from harness.bridge import Bridge, merged
from harness.cluster import Cluster, private_cluster
from harness.proxy import Proxy
from harness.route import AT_LEAST_ONCE, EFFECTIVELY_ONCE
from harness.servers import PROXIED_LISTENER
from harness.stream import Stream

from .faults import REPLICAS, SHARES, Fault, Faults, deal
from .fleet import INSTANCES, TARGET_PARTITIONS, Fleet
from .report import report
from .sources import SourceFleet
from .way_back import MirrorFleet, SinkFleet

KINDS = {kind.__name__.replace("_", "-"): kind for kind in SHARES}
# The other faults meet the bridges while they still recover from the last one.
SHARE_AWAITED = 1 / 3
# A lag of 0 can be a few seconds old.
SETTLE_SECONDS = 5

STARTED = time.monotonic()


def say(text: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - STARTED), 60)
    print(f"{time.strftime('%T', time.gmtime())} {minutes:2}:{seconds:02} {text}", flush=True)


def through(proxies: dict[str, list[Proxy]]) -> dict[str, Any]:
    """What every source's file has."""
    hosts = {system: ",".join(it.address for it in each) for system, each in proxies.items()}
    return {
        "configs": {"bootstrapServers": hosts["kafka"], "valueDeserializationClass": "json"},
        "pulsar": {"serviceUrl": f"pulsar://{hosts['pulsar']}", "listenerName": PROXIED_LISTENER},
    }


def start_sources(
    cluster: Cluster, bridge: Bridge, stream: Stream, base: dict[str, Any]
) -> list[SourceFleet]:
    """Nothing but the bridges keeps the targets' messages. Half of them create their own target."""
    creates = {
        "createTopic": {"partitions": TARGET_PARTITIONS},
        "pulsar": {"adminUrl": cluster.admin},
    }
    customer = {"topic": stream.customers, "as": "customer", "foreignKey": "customer"}
    join = {"type": "left", "as": "order", "tasks": INSTANCES, "with": [customer]}
    files: list[tuple[str, Kind, dict[str, Any]]] = [
        ("at-least-once", "copy", {"processingGuarantees": AT_LEAST_ONCE}),
        ("effectively-once", "copy", {"processingGuarantees": EFFECTIVELY_ONCE, **creates}),
        ("changelog", "changelog", {"changelog": {"tasks": INSTANCES}}),
        ("join", "join", {"join": join, **creates}),
    ]
    return [
        SourceFleet(name, kind, cluster, bridge, stream, merged(base, file))
        for name, kind, file in files
    ]


def inflict(faults: Faults, deck: list[Fault], rng: random.Random) -> None:
    faults.await_recovery()
    for number, fault in enumerate(deck, 1):
        say(f"{number}/{len(deck)} {fault.__name__.replace('_', ' ')}")
        fault(faults)
        if rng.random() < SHARE_AWAITED:
            faults.await_recovery()
        time.sleep(rng.uniform(0.2, 1.2))
        faults.tend()
    faults.await_recovery()


def catch_up(faults: Faults, fleets: list[Fleet]) -> None:
    say("catching up")
    for pause in (SETTLE_SECONDS, 0):
        for fleet in fleets:
            faults.await_fleet(fleet, fleet.goal(beyond=0))
            faults.await_fleet(fleet, fleet.claims_to_be_done)
        time.sleep(pause)


def run(
    cluster: Cluster, folder: Path, deck: list[Fault], rate: int, rng: random.Random
) -> list[str]:
    """Returns the promises that were broken."""
    cluster.start()
    stream = Stream(cluster.awake_kafka(), rate, REPLICAS)
    broken = []
    with (
        cluster.proxies("kafka") as kafka,
        cluster.proxies("pulsar") as pulsar,
        Bridge(cluster, folder) as bridge,
    ):
        proxies = {"kafka": kafka, "pulsar": pulsar}
        base = through(proxies)
        sources = start_sources(cluster, bridge, stream, base)
        mirror = MirrorFleet(cluster, bridge, rate, base)
        sink = SinkFleet(cluster, bridge, mirror.target, base)
        fleets: list[Fleet] = [*sources, mirror, sink]
        faults = Faults(cluster, stream, fleets, proxies, rng)
        try:
            with stream.flowing(), mirror.flowing():
                inflict(faults, deck, rng)
            catch_up(faults, fleets)
        except TimeoutError as error:
            broken.append(f"the run ended early: {error}")
            for fleet in fleets:
                print(f"    {fleet.name}: {[it.get('/readyz') for it in fleet.instances]}")
        for fleet in fleets:
            fleet.stop_all(signal.SIGKILL)
    say("auditing\n")
    cluster.start()
    orders, customers = stream.held(stream.orders), stream.held(stream.customers)
    say(f"the producer wrote these numbers twice: {sorted(held_twice(orders + customers))}")
    return broken + report(sources, [mirror, sink], orders, customers, cluster.awake_pulsar())


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench chaos", description=__doc__)
    parser.add_argument(
        "--faults", type=int, default=100, metavar="N", help=f"{len(KINDS)} is each kind once"
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of their order")
    parser.add_argument(
        "--only", action="append", choices=KINDS, metavar="KIND", help=f"of {', '.join(KINDS)}"
    )
    parser.add_argument("--rate", type=int, default=100, help="records a second")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    deck = deal(options.faults, [KINDS[name] for name in options.only or KINDS], rng)

    folder = Path(tempfile.mkdtemp(prefix="kafka2pulsar-chaos-"))
    say(f"starting the cluster, for --seed {options.seed}. Logs go to {folder}")
    with private_cluster() as cluster:
        try:
            broken = run(cluster, folder, deck, options.rate, rng)
        finally:
            for log in cluster.folder.glob("*/log"):
                shutil.copy(log, folder / f"{log.parent.name}.log")
    for promise in broken:
        print(f"BROKEN: {promise}")
    if broken:
        say(f"the logs are in {folder}")
        return 1
    shutil.rmtree(folder)
    say(f"every promise held through {len(deck)} faults")
    return 0


if __name__ == "__main__":
    sys.exit(main())
