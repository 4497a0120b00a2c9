"""Waiting for conditions, and finding and ending the processes that a test started."""

import os
import select
import signal
import time
from contextlib import suppress
from pathlib import Path

# Only a failing test waits this long, so it is generous enough for a busy machine.
PATIENCE_S = 60
POLL_S = 0.03


def eventually(condition, what):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {PATIENCE_S} s in vain for {what}"
        time.sleep(POLL_S)
    return value


def _pids_where(matches):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            if matches(entry):
                found.append(int(entry.name))
    return found


def running(program):
    """The processes whose executable is, or was, at this very path."""
    return _pids_where(lambda entry: os.readlink(entry / "exe").removesuffix(" (deleted)") == str(program))


def mentioning(word):
    """The processes with this word in their arguments."""
    return _pids_where(lambda entry: os.fsencode(word) in (entry / "cmdline").read_bytes())


def kill(pid):
    """Sends SIGKILL, and returns once the process is gone."""
    with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid)) as process:
        signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
        assert select.select([process], [], [], PATIENCE_S)[0], f"process {pid} outlived SIGKILL"
