"""A job that shares something with its replacement never runs beside it."""

import os
import signal
import threading
from pathlib import Path

import pytest

import processes
from desk import Desk, stopped_processes
from pool import RUNNING, make_folder
from processes import eventually

FENCED = "+FreezeWhenCutOff = true"


class Ledger:
    """What the attempts of a job share: a FIFO, in which each keeps writing its number."""

    def __init__(self, pool):
        self.path = make_folder(pool.folder, mode=0o755) / "ledger"
        os.mkfifo(self.path)
        self.path.chmod(0o666)
        self.gate, self.lines = pool.gate(), []
        self._fifo = os.open(self.path, os.O_RDWR)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        with open(self._fifo, closefd=False) as fifo:
            while (line := fifo.readline().strip()) != "end":
                self.lines.append(line)

    def close(self):
        """Returns all that was written."""
        if self._reader.is_alive():
            os.write(self._fifo, b"end\n")
            self._reader.join()
            os.close(self._fifo)
        return self.lines

    def start_on(self, node, sh, *commands, on_sigterm="note bye; exit"):
        sh.grid("config set lease 3s")
        batch = sh.submit_script(f"""
            set +e
            note() {{ echo $1 > {self.path}; }}
            trap '{on_sigterm}' TERM
            until [ -e $1 ]; do note $GRID_ATTEMPT; sleep 0.02; done
            echo $GRID_ATTEMPT > ran""", f"arguments = {self.gate.path}",
                                 f'rank = Machine == "{node.name}"', *commands)
        self.await_more("1")
        assert sh.await_status(batch, RUNNING)[0]["RemoteHost"] == node.name
        self.pid = min(processes.mentioning(self.gate.path))
        return batch

    def await_more(self, line):
        seen = self.lines.count(line)
        eventually(lambda: self.lines.count(line) > seen + 5, f"attempt {line} to write")

    def await_frozen(self):
        # A shell that is caught in vfork never shows as stopped, but its child does.
        eventually(lambda: any(stopped_processes(str(self.gate.path))), "the job to freeze")

    def await_death(self):
        eventually(lambda: not Path(f"/proc/{self.pid}").exists(), "the first attempt to die")


@pytest.fixture
def ledger(pool):
    made = Ledger(pool)
    yield made
    made.close()


CUTS = {
    "paused": (lambda node: os.kill(node.pid, signal.SIGSTOP),
               lambda node: os.kill(node.pid, signal.SIGCONT)),
    "killed": (lambda node: node.kill(), lambda node: node.restart()),
    "unplugged": (lambda node: node.machine.unplug(), lambda node: node.machine.plug_in()),
}


@pytest.mark.parametrize("how", ["paused", "killed", pytest.param("unplugged", marks=pytest.mark.root)])
def test_a_fenced_job_freezes_before_its_replacement_starts(pool, ledger, how):
    home, worker = pool.grow_to(2).nodes
    sh, (cut, mend) = home.shell(), CUTS[how]
    batch = ledger.start_on(worker, sh, FENCED)
    cut(worker)
    ledger.await_more("2")
    mend(worker)
    ledger.await_death()
    ledger.gate.open()
    sh.finish(batch)
    lines = ledger.close()
    assert "bye" not in lines and lines == sorted(lines)
    assert sh.read("ran") == lines[-1] + "\n"


def test_any_other_job_runs_on_beside_its_replacement(pool, ledger):
    home, worker = pool.grow_to(2).nodes
    ledger.start_on(worker, home.shell())
    os.kill(worker.pid, signal.SIGSTOP)
    ledger.await_more("2")
    ledger.await_more("1")


def test_a_fenced_job_thaws_after_a_blip(pool, ledger):
    coordinator, worker = pool.grow_to(2).nodes
    sh = coordinator.shell()
    batch = ledger.start_on(worker, sh, FENCED)
    os.kill(coordinator.pid, signal.SIGSTOP)
    ledger.await_frozen()
    os.kill(coordinator.pid, signal.SIGCONT)
    ledger.await_more("1")
    ledger.gate.open()
    assert sh.finish(batch)[0]["NumJobStarts"] == 1
    log = (worker.folder / "node.log").read_text()
    assert f"job {batch}.0 is frozen" in log and f"job {batch}.0 is thawed" in log


def test_a_restarted_node_thaws_its_job_and_keeps_it_fenced(pool, ledger):
    (node,) = pool.grow_to(1).nodes
    sh = node.shell()
    batch = ledger.start_on(node, sh, FENCED)
    for _ in range(2):
        node.kill()
        ledger.await_frozen()
        node.restart()
        ledger.await_more("1")
    ledger.gate.open()
    assert sh.finish(batch)[0]["NumJobStarts"] == 1


def test_a_node_that_stops_hands_a_fenced_job_over_only_once_it_is_dead(pool, ledger):
    home, worker = pool.grow_to(2).nodes
    ledger.start_on(worker, home.shell(), FENCED, on_sigterm=":")
    worker.admin.grid("down")
    ledger.await_more("2")
    lines = ledger.close()
    assert lines == sorted(lines)


def test_a_fenced_job_waits_for_a_machine_that_does_not_sleep(pool):
    sh = Desk(pool).node.shell()
    batch = sh.submit_script("true", FENCED)
    eventually(lambda: "desktop" in sh.job(batch).get("WaitReason", ""), "the reason")
    pool.add("rack", "--set cpus=2 --set desktop=false")
    assert sh.finish(batch)[0]["LastRemoteHost"] == "rack"
