"""Pools in network namespaces, and how far and how calmly news travels in a large one."""

import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path

from tests.e2e.network import Machine, Network

from .options import Options
from .pools import CORES, Node, wait_until
from .reporting import report, report_count

GOSSIPING_NODES = 200


class Unmeasurable(Exception):
    pass


@contextmanager
def lab(program: Path, count: int, flags: Sequence[str]) -> Iterator[dict[Node, Machine]]:
    if os.geteuid() != 0:
        raise Unmeasurable("it needs root, to make network namespaces")
    with (tempfile.TemporaryDirectory(dir="/var/tmp") as scratch, closing(Network()) as network,
          ExitStack() as running):
        machines = [network.add_machine(f"node{number}") for number in range(count)]
        network.introduce_all()
        nodes = [Node(program, Path(scratch, f"node{number}"),
                      ["nsenter", f"--target={machine.pid}", "--net", "--uts"])
                 for number, machine in enumerate(machines)]
        join: list[str] = []
        for node in nodes:
            node.grid("up", "--set=desktop=false", *flags, *join)
            running.callback(node.shut_down)
            join = join or ["--join", node.grid("invite").strip()]
        wait_until(lambda: set(nodes[0].states().values()) == {"ready"}, "all to be ready")
        yield dict(zip(nodes, machines))


def seconds_until_known(nodes: list[Node], changed: Node, zone: str) -> float:
    """From the command that changes a node's zone until the last node has logged its new advert."""
    start, times = datetime.now(), {}
    nodes[0].grid("config", "set", "--nodes", f'Name == "{changed.name}"', "zone", zone)

    def all_know() -> bool:
        time.sleep(1)  # reading so many logs takes the nodes' cores
        for node in nodes:
            if found := re.search(rf'^(.*) {changed.name} is now in the zone "{zone}"', node.log(), re.M):
                times[node] = datetime.fromisoformat(found[1])
        return len(times) == len(nodes)
    wait_until(all_know, "all to know")
    return (max(times.values()) - start).total_seconds()


def gossip(options: Options) -> None:
    with lab(options.program, GOSSIPING_NODES, ["--set=cpus=1"]) as machines:
        nodes = list(machines)
        logged_before = [len(node.log()) for node in nodes]
        sent_before, start = [machine.bytes_sent() for machine in machines.values()], time.monotonic()
        delays = [seconds_until_known(nodes, nodes[-1 - run], f"room{run}") for run in range(options.runs)]
        time.sleep(max(0, start + options.minutes * 60 - time.monotonic()))
        rates = [(machine.bytes_sent() - before) / (time.monotonic() - start) / 1000
                 for machine, before in zip(machines.values(), sent_before)]
        logged = "".join(node.log()[start:] for node, start in zip(nodes, logged_before))
        # Now, since stopping so many nodes takes minutes.
        print(f"{len(nodes)} nodes in namespaces on {CORES} cores, for {options.minutes:g} minutes:")
        report("  a changed advert known to all, s", delays, 2)
        report_count("  deaths in their logs", logged.count(" is down\n"))
        report("  kB/s sent by each", rates, 1)
