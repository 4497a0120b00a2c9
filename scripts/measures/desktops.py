"""What a desktop's owner could notice."""

import os
import struct
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from .options import Options
from .pools import CORES, Node, megabytes, pool, wait_until
from .reporting import report

SETTLING_S, IDLE_S = 15, 30
KEY_PRESS = struct.pack("llHHi", 0, 0, 1, 30, 1)


def stat_of(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()


def processes_with(word: str) -> list[int]:
    found = subprocess.run(["pgrep", "-f", word], capture_output=True, text=True).stdout
    return [int(pid) for pid in found.split()]


def desktop_flags(folder: Path) -> list[str]:
    """Its keyboard is the FIFO `keys` in the folder."""
    folder.mkdir(exist_ok=True)
    os.mkfifo(folder / "keys")
    settings = {"": "true", ".input": folder, ".load": "1000", ".terminals": folder, ".start_after": "300ms",
                ".resume_after": "300ms"}
    return [f"--set=desktop{key}={value}" for key, value in settings.items()]


def freezing(options: Options) -> None:
    delays = []
    with pool(options.program, [0]) as (server,), ExitStack() as running:
        desk = Node(options.program, server.folder.with_name("desk"))
        devices = server.folder.with_name("input")
        desk.grid("up", "--name=desk", "--listen=127.0.0.1:0", "--join", server.grid("invite").strip(),
                  *desktop_flags(devices))
        running.callback(desk.shut_down)
        mark = f"busy{os.getpid()}"
        desk.start_jobs(f"executable = /usr/bin/sha256sum\narguments = /dev/zero {mark}\nqueue {CORES}\n")
        jobs = processes_with(f"/dev/zero {mark}")
        keys = running.enter_context((devices / "keys").open("wb", buffering=0))
        for _ in range(options.submits):
            wait_until(lambda: all(stat_of(pid)[0] == "R" for pid in jobs), "the jobs to thaw")
            start = time.perf_counter()
            keys.write(KEY_PRESS)
            while any(stat_of(pid)[0] != "T" for pid in jobs):
                time.sleep(0.0002)
            delays.append((time.perf_counter() - start) * 1000)
    print(f"A desktop with {len(jobs)} busy jobs on {CORES} cores:")
    report("key press to frozen, ms", delays, 1)


def idling(options: Options) -> None:
    def seconds_used(pid: int) -> float:
        threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    with pool(options.program, [2] * 5) as servers, ExitStack() as running:
        token = servers[0].grid("invite").strip()
        desks = [Node(options.program, servers[0].folder.with_name(f"desk{number}")) for number in range(45)]
        for desk in desks:
            desk.grid("up", f"--name={desk.name}", "--listen=127.0.0.1:0", "--join", token,
                      *desktop_flags(desk.folder.with_suffix(".input")))
            running.callback(desk.shut_down)
        wait_until(lambda: set(servers[0].states().values()) == {"ready"}, "all to be ready")
        time.sleep(SETTLING_S)
        coordinator = servers[0].ask("status")["coordinator"]
        pids = {node: [node.pid(), *processes_with(f"{node.folder}/state/launcher")]
                for node in servers + desks}
        before = {node: sum(map(seconds_used, own)) for node, own in pids.items()}
        time.sleep(IDLE_S)
        print(f"Five voters and 45 desktops, idle for {IDLE_S} s. Each node with its launcher:")
        for name, group in [("desktops", desks),
                            ("voters", [each for each in servers if each.name != coordinator]),
                            ("coordinator", [each for each in servers if each.name == coordinator])]:
            used = [sum(map(seconds_used, pids[node])) - before[node] for node in group]
            report(f"{name}, % of a core", [100 * seconds / IDLE_S for seconds in used], 2)
            report(f"{name}, resident MB", [sum(map(megabytes, pids[node])) for node in group], 1)
