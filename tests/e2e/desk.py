"""A desktop whose keyboard and terminals are the test's."""

import os
import struct
import threading
from contextlib import contextmanager

from pool import make_folder
from processes import eventually

FROZEN = 7
EV_KEY, EV_LED, KEY_A = 1, 0x11, 30


def event(kind):
    return struct.pack("llHHi", 0, 0, kind, KEY_A, 1)


class Desk:
    def __init__(self, pool, name="desk", evict_after="1h", resume_after="500ms", token=None):
        self.pool = pool
        self.input, self.terminals = (make_folder(pool.folder, pool.uid) for _ in range(2))
        self.keyboard = self.plug_in("event0")
        settings = {"": "true", ".input": self.input, ".terminals": self.terminals, ".load": "none",
                    ".start_after": resume_after, ".resume_after": resume_after, ".evict_after": evict_after}
        flags = " ".join(f"--set desktop{key}={value}" for key, value in settings.items())
        self.node = pool.add(name, f"--set cpus=2 {flags}", token)
        self.await_state("ready")

    def plug_in(self, name):
        os.mkfifo(self.input / name)
        if self.pool.uid is not None:
            os.chown(self.input / name, self.pool.uid, self.pool.uid)
        return self.input / name

    def row(self):
        return self.pool.status()[self.node.name]

    def await_state(self, state, reason=""):
        eventually(lambda: (row := self.row())["state"] == state and reason in row["reason"],
                   f"{self.node.name} to be {state}, for '{reason}'")

    @contextmanager
    def typing(self, device=None, kind=EV_KEY):
        """Meanwhile there is an event every 20 ms."""
        done, keys = threading.Event(), os.open(device or self.keyboard, os.O_RDWR | os.O_NONBLOCK)

        def type_on():
            while not done.wait(0.02):
                os.write(keys, event(kind))
        typist = threading.Thread(target=type_on)
        typist.start()
        try:
            yield
        finally:
            done.set()
            typist.join()
            os.close(keys)


def stopped_processes(name):
    """The states of the processes whose command line has this word: True for each that is stopped."""
    states = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{entry}/cmdline") as words, open(f"/proc/{entry}/stat") as stat:
                if name in words.read():
                    states.append(stat.read().rpartition(") ")[2][0] == "T")
        except OSError:
            continue  # it has ended
    return states
