"""What commands draw on a real terminal, and what they leave out on a pipe."""

import fcntl
import os
import re
import select
import signal
import struct
import termios
import unicodedata
from contextlib import suppress

import pytest

from pool import RUNNING
from processes import PATIENCE_S, eventually

COLOUR = re.compile(r"\x1b\[\d+m")
NOWHERE = "requirements = Machine == \"a machine with a long name that the pool has never heard of\""


class Terminal:
    """A command whose stdout and stderr are a pty, except as the options say."""

    def __init__(self, sh, line, columns=80, rows=24, **options):
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.process = sh.start(line, **{"stdout": slave, "stderr": slave} | options)
        os.close(slave)
        self.shown = b""

    @property
    def text(self):
        return self.shown.decode(errors="replace").replace("\r\n", "\n")

    def read(self):
        """False once the command has ended."""
        assert select.select([self.master], [], [], PATIENCE_S)[0], self.text
        with suppress(OSError):
            more = os.read(self.master, 65536)
            self.shown += more
            return bool(more)
        return False

    def expect(self, pattern):
        while not re.search(pattern, self.text):
            assert self.read(), f"{pattern} is not in {self.text!r}"

    def finish(self, status=0):
        while self.read():
            pass
        os.close(self.master)
        assert self.process.wait() == status, self.text
        return self.text


def width(line):
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in COLOUR.sub("", line))


def screen(text):
    """The lines that are left once the cursor has moved as told."""
    lines = [""]
    for piece in re.split(r"(\r|\n|\x1b\[\d*[AJK])", COLOUR.sub("", text)):
        if piece == "\n":
            lines.append("")
        elif piece == "\r":
            lines[-1] = ""
        elif piece.startswith("\x1b") and piece.endswith("A"):
            lines[-1 - int(piece[2:-1]):] = [""]
        elif not piece.startswith("\x1b"):
            lines[-1] += piece
    return [line for line in lines if line]


@pytest.mark.parametrize("columns", [40, 80])
def test_tables_fit_the_terminal_and_are_whole_on_a_pipe(sh, columns):
    words = "模型" * 40
    batch = sh.submit_script("true", NOWHERE, f"arguments = {words}", count=2)
    for line in ("jobs", "jobs --each", f"history {batch}", "usage", "submit --dry-run job.sub"):
        shown = Terminal(sh, line, columns).finish().splitlines()
        assert columns - 12 <= max(map(width, shown)) <= columns, line
    assert not re.search(r" \d[\d.]*\.\.\.", Terminal(sh, "usage", columns).finish())
    for line in ("status", f"why {batch}"):
        table = Terminal(sh, line, columns, stderr=None).finish().split("\n\n")[0]
        assert max(map(width, table.splitlines())) <= columns, line
    piped = sh.grid("jobs").stdout
    assert words in piped and "has never heard of" in piped and len(piped.splitlines()) == 2


def test_colour_is_for_terminals_that_want_it(lab, sh):
    batch = sh.submit_script("exit 1")
    sh.grid(f"wait {batch}", status=1)
    for line in (f"jobs {batch}", f"history {batch}", f"why {batch}", "status"):
        coloured = Terminal(sh, line).finish()
        assert "\x1b[31m" in coloured or "\x1b[32m" in coloured
        assert "\x1b" not in sh.grid(line).stdout
        for lab.environment in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
            plain = Terminal(sh, line).finish()
            lab.environment = {}
            assert plain == COLOUR.sub("", coloured)


def test_control_characters_are_shown_and_not_obeyed(lab, sh):
    evil = "\x1b]0;title\x07\u009b2J\u202e"
    batch = sh.submit_script(f"printf '{evil}' >&2; exit 1", f"batch_name = {evil}", f"arguments = {evil}",
                             f"accounting_group = {evil}", f'requirements = ProcId == 0 || Name == "{evil}"',
                             count=3)
    sh.grid(f"hold {batch}.1 --reason '{evil}'")
    sh.grid(f"wait {batch}.0", status=1)
    for line, status in [("jobs", 0), ("jobs --each", 0), ("jobs --json", 0), ("history --limit 1", 0),
                         ("usage", 0), (f"why {batch}", 0), (f"why {batch}.0", 0), (f"why {batch}.1", 0),
                         (f"why {batch}.2", 0), (f"watch {batch}.1", 0), (f"wait {batch}.0 {batch}.1", 1),
                         (f"why '{evil}'", 2), (f"jobs --{evil}", 2)]:
        shown = COLOUR.sub("", Terminal(sh, line, columns=400).finish(status))
        assert "title" in shown, line
        assert not set(shown) & set("\x1b\x07\u009b" + ("" if "--json" in line else "\u202e")), line


def test_wait_draws_a_bar_with_an_estimate_and_leaves_no_trace(lab, sh):
    gate = lab.gate()
    batch = sh.submit_script(f"if [ $1 -lt 2 ]; then sleep 0.5; else {gate.wait}; fi",
                             "arguments = $(ProcId)", lab["desk1"].only_here, count=8)
    terminal = Terminal(sh, f"wait --json {batch}", stdout=-1)
    piped = sh.start(f"wait {batch}")
    terminal.expect(r"\[#+-+\]  25% 2 done, 2 running, \d waiting; about \w+ left")
    gate.open()
    assert terminal.process.stdout.read().count('"JobStatus":4') == 8
    assert screen(terminal.finish()) == ["grid: 8 jobs succeeded"]
    assert piped.communicate() == ("", "grid: 8 jobs succeeded\n")


def test_a_bar_does_not_outlast_the_timeout(sh):
    sh.write("job.sub", f"executable = /bin/true\n{NOWHERE}\nqueue\n")
    terminal = Terminal(sh, "submit --wait job.sub", columns=60)
    terminal.expect(r"\[-+\]   0% 1 waiting; .*\.\.\.")
    (ad,) = sh.json("jobs")
    impatient = Terminal(sh, f"wait --timeout 1.2s {ad['ClusterId']}")
    assert screen(impatient.finish(124))[0].startswith("grid: gave up")
    sh.grid("rm --all")
    assert screen(terminal.finish(1))[-1] == "grid: 0 jobs succeeded, 1 removed"


def test_watch_redraws_a_table_that_fits_the_screen(lab, sh):
    gate = lab.gate()
    batches = [sh.submit_script(gate.wait, count=2) for _ in range(4)]
    sh.await_status(" ".join(map(str, batches)), RUNNING)
    small, large = Terminal(sh, "watch", rows=8), Terminal(sh, "watch")
    small.expect("and 2 more: 4 running")
    large.expect(r"\[-+\].* 0/2")
    gate.open()
    assert len(screen(small.finish())) == 4
    _, *lines = screen(large.finish())
    assert [line.split()[:4] for line in lines] == [
        [str(batch), "job.sh", "[################]", "2/2"] for batch in batches]


def test_a_long_upload_draws_a_bar(pool):
    node = pool.add("alone")
    sh = node.shell()
    data = sh.write("data", os.urandom(12 << 20))
    sh.write("job.sub", "executable = /bin/true\ntransfer_executable = false\ninput = data\nqueue\n")
    # The lease holds the command where it opens the file.
    with data.open() as leased:
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        terminal = Terminal(sh, "submit job.sub")
        eventually(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the upload")
        node.pause()
    # A bar appears only for an upload that has lasted a moment.
    assert not select.select([terminal.master], [], [], 0.5)[0]
    node.resume()
    terminal.expect(r"\[#+-+\]  33% uploaded 4 MiB of 12 MiB")
    assert screen(terminal.finish())[-1] == "Submitted 1 job as batch 1."
