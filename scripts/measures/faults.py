"""How soon a loss is noticed and mended, and that load is not taken for one."""

import json
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .options import Options
from .pools import CORES, PATIENCE_S, pool, settle, wait_until
from .reporting import report, report_count
from .speed import grid_jobs_per_second

BUSY_JOBS_PER_CORE = 4

# Its input is too large to ride in the log, so a peer must hold it before the job is accepted.
FAILOVER_JOB = """\
executable = /bin/true
transfer_input_files = input.dat
queue
"""

LONG_JOB = """\
executable = /bin/sleep
arguments = infinity
requirements = Machine == "{node}"
queue
"""

BUSY_JOBS = """\
executable = /usr/bin/sha256sum
arguments = /dev/zero
queue {jobs}
"""


def failover(options: Options) -> None:
    pauses = []
    with pool(options.program, [2] * 5) as nodes:
        batches = [node.start_jobs(LONG_JOB.format(node=node.name)) for node in nodes]
        folder = nodes[0].new_folder(FAILOVER_JOB)
        for turn in range(options.kills):
            (folder / "input.dat").write_bytes(os.urandom(16 << 10))
            coordinator, others = settle(nodes)
            start = time.perf_counter()
            coordinator.signal(signal.SIGKILL)
            submit = others[turn % len(others)].run("submit", "--json", "job.sub", cwd=folder)
            pauses.append(time.perf_counter() - start)
            if submit.returncode != 0 or submit.stderr:
                sys.exit(f"the client saw more than a pause:\n{submit.stderr}")
            coordinator.grid("up")
            others[0].grid("wait", f"--timeout={PATIENCE_S}s", str(json.loads(submit.stdout)["cluster"]))
        restarted = settle(nodes)[0].disturbed_jobs(*batches)
    print("Five voters, each running a long job. The coordinator gets SIGKILL, and another node a submit:")
    report("kill to accepted, s", pauses, 2)
    report_count("running jobs restarted", restarted)
    if restarted:
        sys.exit("a job did not outlive its node")


def detection(options: Options) -> None:
    delays: dict[signal.Signals, list[float]] = {signal.SIGKILL: [], signal.SIGSTOP: []}
    with pool(options.program, [2] * 5) as nodes:
        for turn in range(options.runs):
            for harm, samples in delays.items():
                others = settle(nodes)[1]
                worker, onlooker = others[turn % len(others)], others[(turn + 1) % len(others)]
                start = time.perf_counter()
                worker.signal(harm)
                wait_until(lambda: onlooker.states()[worker.name] == "down", "a worker to be shown as down")
                samples.append(time.perf_counter() - start)
                if harm == signal.SIGSTOP:
                    worker.signal(signal.SIGCONT)
                else:
                    worker.grid("up")
    print("Five voters. From a worker's signal until `grid status` on another shows it as down:")
    for harm, samples in delays.items():
        report(f"{harm.name}, s", samples, 1)


def idle_and_all_ticks() -> tuple[int, int]:
    ticks = [int(count) for count in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[3] + ticks[4], sum(ticks)


def saturation(options: Options) -> None:
    busy_jobs, batch_size = BUSY_JOBS_PER_CORE * CORES, 100
    # Each node has slots to spare for the short jobs.
    with pool(options.program, [busy_jobs // 5 + 3] * 5) as nodes, ThreadPoolExecutor(1) as client:
        coordinator, others = settle(nodes)
        logged_before = [len(node.log()) for node in nodes]
        busy = others[0].start_jobs(BUSY_JOBS.format(jobs=busy_jobs))
        end, before = time.monotonic() + options.minutes * 60, idle_and_all_ticks()
        stream, short_jobs = client.submit(grid_jobs_per_second, others[0], batch_size), 0
        polls: list[Any] = []
        while time.monotonic() < end:
            polls.append(nodes[len(polls) % len(nodes)].ask("status"))
            time.sleep(0.25)
            if stream.done():
                stream.result()
                short_jobs += batch_size
                stream = client.submit(grid_jobs_per_second, others[len(polls) % len(others)], batch_size)
        idle, total = (now - then for now, then in zip(idle_and_all_ticks(), before))
        stream.result()
        restarted = coordinator.disturbed_jobs(busy)
        logged = "".join(node.log()[start:] for node, start in zip(nodes, logged_before))
    states = [{node["state"] for node in poll["nodes"]} for poll in polls]
    print(f"Five voters for {options.minutes:g} minutes, with {busy_jobs} busy jobs and {short_jobs} short "
          f"ones, on {CORES} cores that were {idle / total:.1%} idle:")
    report_count("deaths in the nodes' logs", logged.count(" is down\n"))
    report_count("elections in the logs", len(set(re.findall(r"coordinates in term (\d+)", logged))))
    report_count("busy jobs restarted", restarted)
    report_count("polls of `grid status`", len(polls))
    report_count("  with a node down", sum("down" in each for each in states))
    report_count("  with a node suspect", sum("suspect" in each for each in states))
    report_count("  without the coordinator", sum(poll["coordinator"] != coordinator.name for poll in polls))
