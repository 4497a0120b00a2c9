"""Whether what a pool takes levels off, under mixed jobs and faults."""

import itertools
import os
import random
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from .options import Options
from .pools import Node, ask_all, megabytes, pool, settle

ROWS = 12
PAUSE_S = 0.2  # between batches: so short that RocksDB's cache is full well within an hour
# What the pool keeps on purpose must be bounded within the run.
SETTINGS = {"history": "1m", "lease": "5s"}
JOBS = [
    "executable = /bin/true\nlog = log\nqueue 20\n",
    "executable = /bin/cp\narguments = data copy.$(ProcId)\ntransfer_input_files = data\nqueue 3\n",
    "executable = /bin/sleep\narguments = 2\nuniverse = parallel\nmachine_count = 2\nqueue\n",
    "executable = /bin/sleep\narguments = 60\nperiodic_remove = time() - QDate > 2\nqueue 2\n",
    "executable = /bin/sh\narguments = \"-c 'test $GRID_ATTEMPT != 1'\"\nmax_retries = 1\nqueue 2\n",
]
IN_FOLDER = """protocolVersion: 2
name: soak
type: job
taskRoles: {main: {resourcePerInstance: {cpu: 1, memoryMB: 100}, commands: [head -c 99999 /dev/urandom > a]}}
"""


def launcher_of(node: Node) -> list[int]:
    found = subprocess.run(["pgrep", "--oldest", "-f", f"{node.folder}/state/launcher"], capture_output=True)
    return [int(word) for word in found.stdout.split()]


def take_stock(nodes: list[Node]) -> dict[str, float]:
    launchers = [pid for node in nodes for pid in launcher_of(node)]
    pids = [node.pid() for node in nodes] + launchers
    held = {Path(os.path.realpath(fd)) for pid in launchers for fd in Path(f"/proc/{pid}/fd").iterdir()}
    cgroups = [child for own in held if own.name.startswith("grid-jobs-") for child in own.iterdir()]
    disk = subprocess.run(["du", "-cks", *(node.folder for node in nodes)], capture_output=True, text=True)
    return {"memory, MB": sum(map(megabytes, pids)),
            "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
            "threads": sum(len(os.listdir(f"/proc/{pid}/task")) for pid in pids),
            "cgroups": sum(folder.is_dir() for folder in cgroups),
            "mounts": sum(Path(f"/proc/{pid}/mountinfo").read_text().count("\n") for pid in pids),
            "disk, MB": int(disk.stdout.split()[-2]) / 1000}


def submit_until(stop: threading.Event, node: Node, ended: list[str]) -> None:
    folder = node.new_folder("")
    for serial, description in enumerate(itertools.cycle(JOBS)):
        (folder / "job.sub").write_text(description)
        (folder / "data").write_bytes(os.urandom(200_000))
        done = node.run("submit", "--wait", "job.sub", cwd=folder)
        ended += [done.stdout] if done.returncode in (0, 1) else []
        if description is JOBS[0]:
            with suppress(AssertionError):  # a fault is under way
                key = f"{node.name} {serial}"
                ask_all(node, [{"op": "submit", "key": key, "file": IN_FOLDER, "folder": True}])
                ask_all(node, [{"op": "delete_files", "path": item["path"]}
                               for item in ask_all(node, [{"op": "files"}])[0]["items"]])
        if stop.wait(PAUSE_S):
            return


def harm(nodes: list[Node], chance: random.Random) -> None:
    """Only the last node is ever killed, since a new process would hide a leak."""
    victim = chance.choice(nodes)
    victim.signal(signal.SIGKILL if victim is nodes[-1] else signal.SIGSTOP)
    time.sleep(chance.uniform(1, 10))
    if victim is nodes[-1]:
        victim.grid("up")
    victim.signal(signal.SIGCONT)
    settle(nodes)


def soak(options: Options) -> None:
    with pool(options.program, [2] * 5, "--set=cache=10M", "--set=web=127.0.0.1:0") as nodes:
        for key, value in SETTINGS.items():
            nodes[0].grid("config", "set", key, value)
        stop, chance, began, faults = threading.Event(), random.Random(1), time.monotonic(), 0
        ended: list[str] = []
        users = [threading.Thread(target=submit_until, args=(stop, node, ended), daemon=True)
                 for node in nodes[:2]]
        for user in users:
            user.start()
        print("Of five nodes and their launchers together:")
        for row in range(1, ROWS + 1):
            while time.monotonic() < began + 60 * options.minutes * row / ROWS:
                harm(nodes, chance)
                faults += 1
                time.sleep(20)
            stock = "; ".join(f"{name} {amount:.0f}" for name, amount in take_stock(nodes).items())
            print(f"  {(time.monotonic() - began) / 60:3.0f} min, {len(ended)} batches, {faults} faults:",
                  stock, flush=True)
        stop.set()
        for user in users:
            user.join()
