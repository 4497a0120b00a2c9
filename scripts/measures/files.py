"""Large inputs, many inputs, and an input for many machines."""

import os
import shlex
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from .lab import lab
from .options import Options
from .peers import TASKVINE, running
from .pools import CLOCK_JOB, megabytes, pool, seconds_for, submit_to_start_ms
from .reporting import compare, report

MIB = 1 << 20
# Until then grid cannot be sure to notice a change.
SETTLING_S = 2.1
SWARM_NODES, SWARM_MIB, LINK_RATE = 20, 256, "50mbit"


def write_noise(path: Path, mebibytes: int) -> str:
    """Returns the line that makes it an input."""
    with path.open("wb") as file:
        for _ in range(mebibytes):
            file.write(os.urandom(MIB))
        os.fsync(file.fileno())
    path.chmod(0o644)
    time.sleep(SETTLING_S)
    return f"transfer_input_files = {path}\n"


def big_input(options: Options) -> None:
    waits = defaultdict(list)
    with pool(options.program, [0, 1, 0]) as nodes, running([TASKVINE] if options.peers else []) as peers:
        home = nodes[0]
        for _ in range(options.runs):
            for mebibytes, size in [(100, "100 MiB"), (1024, "1 GiB")]:
                job = write_noise(home.folder.with_name("big"), mebibytes) + CLOCK_JOB
                for name in (f"grid, {size}", f"grid, {size} again"):
                    waits[name].append(submit_to_start_ms(home, job) / 1000)
            for peer in peers:
                home.folder.with_name("big").replace(peer.folder / "big")
                waits[f"{peer.name}, 1 GiB"].append(peer.measure("to_start", "big_input", "big"))
        peaks = [megabytes(node.pid(), "VmHWM") for node in nodes]
    compare("Seconds from submit to start on another node", waits, 2, options.chart("big_input"))
    report("  each node's peak MB", peaks, 0)


def small_inputs(options: Options) -> None:
    with pool(options.program, [0, 1, 0]) as (home, *_):
        for count in (1000, 10_000):
            waits = defaultdict(list)
            for _ in range(options.runs):
                folder = home.new_folder("")
                for name in ("data", "copy"):
                    (folder / name).mkdir()
                for number in range(count):
                    (folder / "data" / str(number)).write_bytes(os.urandom(2000))
                os.sync()
                copying = f"cd {shlex.quote(str(folder))} && tar -c data | tar -x -C copy"
                waits["tar to tar"].append(seconds_for(lambda: subprocess.check_call(copying, shell=True)))
                os.sync()
                job = f"transfer_input_files = {folder}/data\n" + CLOCK_JOB
                waits["grid, to the start"].append(submit_to_start_ms(home, job) / 1000)
            compare(f"Seconds for {count} inputs of 2 kB", waits, 2, None)


def swarm(options: Options) -> None:
    with lab(options.program, 1 + SWARM_NODES, ["--set=cpus=1"]) as machines:
        (home, home_machine), *workers = machines.items()
        home.grid("drain", home.name, "--reason=it only submits")
        for machine in machines.values():
            machine.limit_rate(LINK_RATE)
        folder = home.new_folder(
            write_noise(home.folder.with_name("big"), SWARM_MIB)
            + 'n = $(ProcId) + 1\nrequirements = Machine == "node$INT(n)"\n'
            + CLOCK_JOB.replace("started", "started$(ProcId)").replace("queue", f"queue {len(workers)}"))
        before, launched = home_machine.bytes_sent(), time.time_ns()
        home.grid("submit", "--wait", "job.sub", cwd=folder)
        seconds = (max(int(path.read_text()) for path in folder.glob("started*")) - launched) / 1e9
        sent = home_machine.bytes_sent() - before
        one_copy = SWARM_MIB * MIB * 8 / (int(LINK_RATE.removesuffix("mbit")) * 1e6)
    print(f"{SWARM_MIB} MiB to {SWARM_NODES} nodes, each on a link of {LINK_RATE} each way:")
    report("  submit to the last start, s", [seconds], 1)
    report("  times what the link needs for one", [seconds / one_copy], 2)
    report("  copies that the home sent", [sent / (SWARM_MIB * MIB)], 2)
