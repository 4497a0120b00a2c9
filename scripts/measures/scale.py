"""More jobs and machines than this one can have, by way of tests/bench."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .lab import Unmeasurable
from .options import Options
from .pools import Node, megabytes, pool, seconds_for, settle, wait_until
from .reporting import report, report_count

WORKERS, CORES_EACH, USERS, SHAPES, FIRST_UID = 8, 64, 20, 100, 40_000
# The cap keeps every shape in play.
ENDLESS_JOBS = """\
executable = /bin/true
transfer_executable = false
request_memory = {}
grid_max_running = 20
queue 100000
"""


def load_program(options: Options) -> Path:
    program = options.program.with_name("grid_load")
    if not program.exists():
        raise Unmeasurable(f"there is no {program}")
    return program


def submit_as_many_users(node: Node) -> None:
    if os.geteuid() != 0:
        raise Unmeasurable("it needs root, to be many users")
    node.folder.parent.chmod(0o755)
    program = shutil.copy(node.command[-1], node.folder.parent)
    for shape in range(SHAPES):
        folder, uid = node.new_folder(ENDLESS_JOBS.format(100 + shape)), FIRST_UID + shape % USERS
        os.chown(folder, uid, uid)
        subprocess.run([program, "submit", "job.sub"], cwd=folder, env=node.environment, user=uid, group=uid,
                       check=True, capture_output=True)


@contextmanager
def pretend_workers(options: Options, node: Node) -> Iterator[Iterator[int]]:
    """Gives the results committed so far, each second."""
    token = node.grid("invite", "--limited").strip()
    with subprocess.Popen([load_program(options), "workers", token, str(WORKERS), str(CORES_EACH)],
                          stdout=subprocess.PIPE) as workers:
        assert workers.stdout
        try:
            yield (count for count in map(int, workers.stdout) if count > 0)
        finally:
            workers.kill()


def results(options: Options) -> None:
    for seconds in (6, 60):
        with pool(options.program, [0, 0, 0]) as nodes:
            coordinator, (node, voter) = settle(nodes)
            submit_as_many_users(node)
            terms = node.log().count("coordinates")
            with pretend_workers(options, node) as committed:
                counts = [next(committed) for _ in range(seconds + 1)]
            print(f"Three voters and pretend workers for {seconds} s; {SHAPES} shapes and {USERS} users:")
            report("  results a second, in all", [(counts[-1] - counts[0]) / seconds], 0)
            report("  in each second", [after - before for before, after in zip(counts, counts[1:])], 0)
            report_count("  elections", node.log().count("coordinates") - terms)
            report("  the coordinator's peak MB", [megabytes(coordinator.pid(), "VmHWM")], 0)
            report_count("  then, with a history of", counts[-1])
            for query in ("history --limit 20", "jobs --all-users", "usage", "why 1.0"):
                times = [1000 * seconds_for(lambda: node.grid(*query.split())) for _ in range(10)]
                report(f"  `grid {query}`, ms", times, 1)
            voter.signal(signal.SIGKILL)
            wait_until(lambda: voter.run("status").returncode != 0, "the voter to end")
            report("  a voter's restart, s", [seconds_for(lambda: (voter.grid("up"), voter.grid("jobs")))], 2)


def simulation(options: Options) -> None:
    for nodes in (500, 5000):
        print(f"{nodes} simulated nodes of 20 slots, a tenth of them desktops that change hourly:")
        for part in ("gossip", "decisions"):
            output = subprocess.check_output([load_program(options), part, str(nodes)], text=True)
            for line in output.splitlines():
                name, figure = line.split(": ")
                report(f"  {name}", [float(figure)], 2)
