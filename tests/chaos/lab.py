"""Seven machines in three rooms, each with a small disk for its node and another for its user."""

import json
import os
import random
import re
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import api
from pool import ALICE, Pool, Shell, make_folder
from run import PATIENCE_S, POLL_S

ZONES = {"ash": "north", "beech": "south", "cedar": "west", "elm": "north", "fir": "south", "larch": "west",
         "oak": "north"}
VOTERS = 5
# Short, so that faults of some seconds make jobs run again elsewhere.
LEASE = "8s"
# A node answers within its own limit of 15 s, unless it is stopped or killed meanwhile.
ANSWER_S = 20
# Longer than it takes the news of a loss to reach the coordinator.
STEADY_S = 3
BAD_NEWS = re.compile(r"assertion failed|terminate called|cannot go on")
# What shows that the faults were felt.
NOTICED = {"elections": r"coordinates in term \d+", "damaged blobs found": r".*blobs/\d+ is damaged",
           "damaged databases found": r"\n\d.*db\.damaged", "steps aside for a full disk": r".*steps aside"}


class Disk:
    def __init__(self, path, size):
        self.path, self.filled = path, False
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "chaos", path], check=True)

    def used(self):
        return shutil.disk_usage(self.path).used

    @contextmanager
    def filler(self):
        """Yields a function that takes whatever space is free."""
        def top_up():
            with suppress(OSError):  # another writer got there first, or nothing is free
                os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size,
                                   shutil.disk_usage(self.path).free)
        self.filled = True
        with open(self.path / "filler", "wb") as file:
            os.unlink(file.name)
            yield top_up
        self.filled = False

    def unmount(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)


class Host:
    """A machine. Its node runs in the foreground, so that its whole log and its exit status are known."""

    def __init__(self, run, pool, name, disk_size):
        self._run, self.name, self.zone = run, name, ZONES[name]
        # Before the machine is made, since it starts with a copy of these mounts.
        self.disk, self.desk = (Disk(make_folder(pool.folder), disk_size) for _ in range(2))
        self.node = pool.new_node(name)
        self.node.folder = self.disk.path / name
        self.ip = self.node.machine.ip
        self.log = run.logs / f"{name}.log"
        self.process = None  # while it ought to be running
        self.paused = False
        self.starts = self.peak_memory = self.peak_disk = 0
        self.wipes, self.corruptions = [], []  # when each was over

    def shell(self, folder):
        return Shell(self.node, ALICE, folder)

    def is_up(self):
        return self.process is not None and not self.paused

    def ask(self, op, **fields):
        """The node's reply, or None if it gives none."""
        with api.connect(self.node) as client:
            client.send(op, **fields)
            process, deadline = self.process, time.monotonic() + ANSWER_S
            while not client.socket.poll(POLL_S * 1000):
                self._run.sleep(0)
                if time.monotonic() > deadline or (process and process.poll() is not None):
                    return None
            return client.receive()

    def start(self, flags=""):
        """Returns whether the node came to answer. Flags are remembered."""
        self._run.sleep(0)
        self.starts += 1
        with open(self.log, "a") as log:
            process = self.node.admin.start(f"node {flags}", stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                            start_new_session=True)
        with api.connect(self.node) as client:
            client.send("eval", expr="1")
            self._run.eventually(lambda: client.socket.poll(POLL_S * 1000) or process.poll() is not None,
                                 f"{self.name} to answer")
        self.process = process if process.poll() is None else None
        return self.process is not None

    def restart(self):
        if not self.start():
            raise RuntimeError(f"{self.name} does not start: {self.log.read_text().splitlines()[-2:]}")

    def enter(self, token):
        return self.start(f"--set cpus=4 --set memory=4G --set zone={self.zone} --set desktop=false"
                          + (f" --join {token}" if token else ""))

    def kill(self):
        """The node alone; its launcher and jobs go on."""
        self.watch()
        process, self.process = self.process, None
        if process:
            process.kill()
            process.wait()

    def lose_power(self):
        self.kill()
        self.node.kill_launcher()

    def stop(self):
        self.watch()
        process, self.process = self.process, None
        self.node.admin.grid("down")
        if (status := process.wait(PATIENCE_S)) != 0:
            self._run.fail(f"{self.name} ended with status {status} after grid down")

    def watch(self):
        if not self.disk.filled and (used := self.disk.used()) and not self.disk.filled:
            self.peak_disk = max(self.peak_disk, used)
        if not (process := self.process):
            return
        if process.poll() is not None and self.process is process:
            self.process = None
            self._run.fail(f"{self.name} ended by itself, with status {process.returncode}")
        with suppress(OSError):
            if peak := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
                self.peak_memory = max(self.peak_memory, int(peak[1]) << 10)


class Lab:
    def __init__(self, run, binary, jobs):
        self._run = run
        self.pool = Pool(binary, isolated=True)
        self.hosts = []
        self.flaw = None  # why the pool was last found not to be whole
        # Results and the streams of delivered jobs are kept, so they need room.
        self._disk_size = (256 << 20) + jobs * (24 << 10)

    def found(self):
        for name in ZONES:
            token = self.invite() if self.hosts else None
            self.hosts.append(Host(self._run, self.pool, name, self._disk_size))
            if not self.hosts[-1].enter(token):
                raise RuntimeError(f"{name} does not start: {self.hosts[-1].log.read_text()}")
        self.hosts[0].node.admin.grid(f"config set lease {LEASE}")
        self.await_whole()

    def any_up(self):
        """A host whose node is running, if there is one."""
        return random.choice([host for host in self.hosts if host.is_up()] or [None])

    def _ask_any(self, op):
        host = self.any_up()
        return host and host.ask(op) or {}

    def invite(self):
        return self._run.eventually(lambda: self._ask_any("invite").get("token"), "a token")

    def coordinator(self):
        name = self._ask_any("status").get("coordinator")
        return next((host for host in self.hosts if host.name == name), None)

    def _find_flaw(self):
        views = set()
        for host in self.hosts:
            status = host.is_up() and host.ask("status")
            if not status or not status["ok"] or not status["coordinator"]:
                return f"{host.name} says {status and status.get('warning', status)}"
            rows = [(row["name"], row["state"], row["role"], row["reason"]) for row in status["nodes"]]
            if [row[:2] for row in rows] != [(name, "ready") for name in sorted(ZONES)]:
                return f"{host.name} sees {rows}"
            if status["risks"] or status["spare_voters"] != VOTERS // 2:
                return f"{host.name} says: {status['survives']} {status['risks']}"
            views.add((status["coordinator"], status["epoch"], *rows))
        return f"the nodes disagree: {views}" if len(views) > 1 else None

    def await_whole(self):
        """Until all nodes have agreed, for a while, that all are ready and nothing is at risk."""
        flawed_at = time.monotonic()

        def steady():
            nonlocal flawed_at
            if flaw := self._find_flaw():
                if flaw != self.flaw:
                    self._run.say("not whole: " + flaw, aloud=False)
                self.flaw, flawed_at = flaw, time.monotonic()
            self._run.sleep(POLL_S)
            return time.monotonic() - flawed_at > STEADY_S and not flaw
        self._run.eventually(steady, lambda: f"the pool to be whole: {self.flaw}")

    def watch(self):
        for host in self.hosts:
            host.watch()

    def bad_news(self):
        return [f"{host.name} logged: {line}" for host in self.hosts
                for line in host.log.read_text(errors="replace").splitlines() if BAD_NEWS.search(line)]

    def noticed(self):
        logged = "".join(host.log.read_text(errors="replace") for host in self.hosts)
        return Counter({what: len(set(re.findall(pattern, logged))) for what, pattern in NOTICED.items()})

    def keep_evidence(self):
        for host in self.hosts:
            answers = [host.ask(op, all_users=True) for op in ("status", "jobs") if host.is_up()]
            (self._run.logs / f"{host.name}.json").write_text(json.dumps(answers, indent=1, default=repr))
        for host in self.hosts:
            host.lose_power()
            for disk, name in [(host.disk, "node"), (host.desk, "desk")]:
                subprocess.run(["cp", "-a", disk.path, self._run.logs / f"{host.name}-{name}"])

    def close(self):
        for host in self.hosts:
            host.kill()
            host.disk.unmount()
            host.desk.unmount()
        self.pool.close()
