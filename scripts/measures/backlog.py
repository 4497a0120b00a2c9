"""Long queues and many clients."""

import itertools
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import Any

import msgpack  # type: ignore[import]
import zmq

from .options import Options
from .pools import PATIENCE_S, SLOTS, Node, megabytes, pool, seconds_for, settle, wait_until
from .reporting import report, report_count

SUBMITTERS, ONLOOKERS, SUBMITS = 20, 1000, 10_000
POLL_PERIOD_S = 5
# No machine has this, so the jobs wait.
WAITING_JOBS = "executable = /bin/true\narguments = --seed $(ProcId)\nrequirements = Late\nqueue {jobs}\n"


def list_every_job(node: Node, batch: str) -> tuple[float, float]:
    """Returns the seconds and the command's peak megabytes."""
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen([*node.command, "jobs", "--json", batch], env=node.environment,
                          stdout=subprocess.PIPE) as listing:
        assert listing.stdout
        while listing.stdout.read(1 << 22):
            try:
                peak = megabytes(listing.pid, "VmHWM")
            except IndexError:
                pass  # it has ended
    if listing.returncode != 0:
        sys.exit("the listing failed")
    return time.perf_counter() - start, peak


def backlog(options: Options) -> None:
    for jobs in (100_000, 1_000_000):
        with pool(options.program, SLOTS) as nodes:
            coordinator, (node, voter) = settle(nodes)
            print(f"One batch of {jobs} waiting jobs with differing arguments, on three voters:")
            folder, before = node.new_folder(WAITING_JOBS.format(jobs=jobs)), megabytes(coordinator.pid())
            report("  accepted, s", [seconds_for(lambda: node.submit(folder))], 2)
            report("  `grid jobs`, ms", [1000 * seconds_for(lambda: node.grid("jobs")) for _ in range(20)], 1)
            report("  coordinator's bytes a job", [(megabytes(coordinator.pid()) - before) * 1e6 / jobs], 0)
            seconds, peak = list_every_job(node, "1")
            report("  listing every job, s", [seconds], 1)
            report("  its peak MB", [peak], 0)
            voter.signal(signal.SIGKILL)
            wait_until(lambda: voter.run("status").returncode != 0, "the voter to end")
            report("  a voter's restart, s", [seconds_for(lambda: (voter.grid("up"), voter.grid("jobs")))], 2)
            one_more = node.new_folder(WAITING_JOBS.format(jobs=1))
            coordinator, (node, _) = settle(nodes)
            coordinator.signal(signal.SIGKILL)
            report("  failover, s", [seconds_for(lambda: node.submit(one_more))], 2)


class Crowd:
    """API clients, each with a connection of its own."""

    def __init__(self, stack: ExitStack, nodes: list[Node]) -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self.context: Any = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, 2 * (SUBMITTERS + ONLOOKERS))
        stack.callback(self.context.destroy, 0)
        self.nodes = itertools.cycle(nodes)

    def add(self) -> Any:
        client = self.context.socket(zmq.DEALER)
        client.rcvtimeo = PATIENCE_S * 1000
        client.connect(f"ipc://{next(self.nodes).folder}/api.sock")
        return client


def send(client: Any, op: str, **fields: object) -> None:
    client.send_multipart([b"", msgpack.packb(dict(fields, op=op))])


def receive(client: Any) -> Any:
    reply = msgpack.unpackb(client.recv_multipart()[-1])
    if not reply["ok"]:
        sys.exit(f"a client was refused: {reply['error']}")
    return reply


def submits(options: Options) -> None:
    with pool(options.program, SLOTS) as nodes, ExitStack() as stack:
        terms = nodes[0].log().count("coordinates")
        first = nodes[0].submit(nodes[0].new_folder(WAITING_JOBS.format(jobs=1)))
        crowd, answers = Crowd(stack, nodes), zmq.Poller()
        submitters = [crowd.add() for _ in range(SUBMITTERS)]
        waiters, pollers = ([crowd.add() for _ in range(ONLOOKERS // 2)] for _ in range(2))
        for client in waiters:
            send(client, "wait", ids=[first], timeout=PATIENCE_S)
        for client in pollers:
            send(client, "jobs", ids=[first])

        def submit(client: Any) -> None:
            send(client, "submit", key=os.urandom(8).hex(), command=["/bin/true"],
                 attributes={"Requirements": "Late"})

        start, accepted, polls = time.perf_counter(), 0, 0
        for client in submitters:
            answers.register(client, zmq.POLLIN)
            submit(client)
        while accepted < SUBMITS:
            for client, _ in answers.poll(100):
                receive(client)
                accepted += 1
                submit(client)
            while polls < (time.perf_counter() - start) * len(pollers) / POLL_PERIOD_S:
                receive(pollers[polls % len(pollers)])
                send(pollers[polls % len(pollers)], "jobs", ids=[first])
                polls += 1
        seconds = time.perf_counter() - start
        print(f"{SUBMITS} submits from {SUBMITTERS} clients to three voters, while {len(waiters)} more wait "
              f"and {len(pollers)} poll every {POLL_PERIOD_S} s:")
        report("  submits a second", [accepted / seconds], 0)
        report_count("  elections", nodes[0].log().count("coordinates") - terms)
