"""Other schedulers, through the scripts that start and measure them, where those lie beside the project."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .pools import ROOT, SLOTS

SCRIPTS = ROOT.parent / "shared/peers"


@dataclass
class Peer:
    name: str
    script: str
    flags: Sequence[str] = ()
    slowness: int = 1  # it gets this many times fewer jobs
    folder: Path = Path()

    def call(self, *words: str, program: str | None = None) -> str:
        return subprocess.run([SCRIPTS / self.script, *words], cwd=self.folder, input=program, text=True,
                              stdout=subprocess.PIPE, check=True,
                              env={**os.environ, "GRID_PEER_INSTANCE": f"bench{os.getpid()}"}).stdout

    def measure(self, figure: str, *test: str) -> float:
        program = (SCRIPTS / "bench.py").read_text()
        said = self.call("run", "python3", "-", self.script, *test, program=program)
        return float(json.loads(said.splitlines()[-1])[figure])


TASKVINE = Peer("TaskVine", "taskvine")
EVERY_PEER = (TASKVINE, Peer("Dask", "dask", slowness=2),
              Peer("HTCondor, tuned", "htcondor", ["--tuned"], 10),
              Peer("Slurm, tuned", "slurm", ["--tuned"], 25))


@contextmanager
def running(peers: Sequence[Peer]) -> Iterator[Sequence[Peer]]:
    if peers and (not SCRIPTS.is_dir() or os.geteuid() != 0):
        print(f"The peers are skipped: they need root, and {SCRIPTS}.")
        peers = ()
    with ExitStack() as stack:
        for peer in peers:
            peer.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
            stack.callback(peer.call, "down")
            peer.call("up", *peer.flags, str(sum(SLOTS)))
        yield peers
