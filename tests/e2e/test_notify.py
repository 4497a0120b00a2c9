"""The pool's `notify` command."""

import json
import os
import pwd
import shlex

import pytest

from pool import ALICE, BOB, make_folder
from processes import eventually

RECORD = """
import json, os, sys
notice = {name[5:].lower(): value for name, value in os.environ.items() if name.startswith("GRID_")}
print(json.dumps({**notice, "stdin": sys.stdin.read(), "uid": os.getuid(), "groups": os.getgroups()}))
"""


class Inbox:
    """Sets a command that records each of its calls."""

    def __init__(self, admin, then="true"):
        self.path = make_folder(admin.node.pool.folder, mode=0o755) / "inbox"
        self.path.touch()
        self.path.chmod(0o666)
        command = f"python3 -c {shlex.quote(f'exec({RECORD!r})')} >> {self.path}; {then}"
        admin.grid("config set notify " + shlex.quote(command))

    def all(self, event=None):
        notices = [json.loads(line) for line in self.path.read_text().split("\n")[:-1]]
        return [notice for notice in notices if event in (None, notice["event"])]

    def expect(self, event, **facts):
        return eventually(lambda: [notice for notice in self.all(event) if notice.items() >= facts.items()],
                          f"a notice of {event} with {facts}")[0]


def log_of(node):
    return (node.folder / "node.log").read_text()


def test_ends_and_holds_are_told_as_facts_that_no_shell_reads(pool):
    sh = pool.add("only").shell()
    sh.finish(sh.submit_script("true"))
    inbox = Inbox(sh)
    pool.environment = {"GRID_PERSON": "ada"}
    batch = sh.submit_script("exit $1", "arguments = $(ProcId)", count=2)
    owner = sh.job(f"{batch}.0")["Owner"]
    ended = inbox.expect("batch_ended", cluster=str(batch), owner=owner, person="ada", failed="1")
    assert ended["message"] == f"Batch {batch} of {owner} (ada) has ended: 1 job succeeded, 1 failed."
    assert ended["stdin"] == ended["message"] + "\n"

    batch = sh.submit_script("true", "requirements = false")
    trick = f"$(touch {sh.folder}/obeyed)'; \"`\n"
    sh.grid(f"hold {batch} --reason {shlex.quote(trick)}")
    held = inbox.expect("job_held", job_id=f"{batch}.0")
    assert trick.replace("\n", "\\n") in held["reason"] and held["reason"] in held["message"]
    sh.grid(f"rm {batch}")
    inbox.expect("batch_ended", cluster=str(batch), removed="1")
    assert len(inbox.all()) == 3 and "obeyed" not in sh.files()


def test_a_hundred_thousand_holds_are_a_few_calls(pool):
    sh = pool.add("only").shell()
    inbox = Inbox(sh)
    sh.grid("hold " + str(sh.submit_script("true", "requirements = false", count=100_000)))
    eventually(lambda: sum(int(notice["count"]) for notice in inbox.all()) == 100_000, "all holds to be told")
    assert len(inbox.all()) <= 3


def test_a_slow_or_failing_command_holds_up_no_job_and_is_logged(pool):
    sh, gate = pool.add("only").shell(), pool.gate()
    inbox = Inbox(sh, f"{gate.wait}; echo no mail today >&2; exit 9")
    first = sh.submit_script("true")
    inbox.expect("batch_ended")
    later = [sh.submit_script("true") for _ in range(3)]
    sh.finish(" ".join(map(str, later)))
    assert len(inbox.all()) == 1
    gate.open()
    eventually(lambda: "exited with status 9: no mail today" in log_of(sh.node), "the log to tell")
    assert f"The notice was: Batch {first} " in log_of(sh.node)
    eventually(lambda: sum(int(notice["count"]) for notice in inbox.all()) == 4, "the later ends")


@pytest.mark.root
def test_a_drained_machine_is_told_of(pool):
    inbox = Inbox(pool.add("home").admin)
    node = pool.new_node("small")
    (node.folder / "state").mkdir(parents=True)
    node.machine.sh(f"mount -t tmpfs -o size=48m,mode=0700 tmpfs {node.folder}/state")
    node.admin.grid(f"up --join {pool.invite()}")
    node.machine.sh(f"cat /dev/zero > {node.folder}/state/filler 2> /dev/null || true")
    notice = inbox.expect("machine_drained", node="small")
    assert "disk" in notice["reason"] and notice["message"].startswith("Machine small was drained: ")


@pytest.mark.parametrize("lost", ["a voter", "the coordinator"])
def test_the_loss_of_the_spare_voter_is_told_and_what_came_before_is_not_told_again(pool, lost):
    coordinator = pool.grow_to(3).coordinator()
    survivor, voter = pool.others(coordinator)
    sh, gate = survivor.shell(), pool.gate()
    inbox = Inbox(sh, f'[ "$GRID_EVENT" != job_held ] || {{ {gate.wait}; }}')
    told = sh.submit_script("true", survivor.only_here)
    inbox.expect("batch_ended")
    sh.submit_script("true", "requirements = false", "hold = true")
    inbox.expect("job_held")
    waiting = sh.submit_script("true", survivor.only_here)  # behind the command that hangs
    sh.finish(waiting)

    victim = voter if lost == "a voter" else coordinator
    victim.lose_power()
    gate.open()
    notice = inbox.expect("spare_voter_lost", node=victim.name)
    assert "cannot survive the loss of any of" in notice["message"]
    inbox.expect("batch_ended", cluster=str(waiting))
    assert [notice["clusters"] for notice in inbox.all("batch_ended")] == [str(told), str(waiting)]
    assert len(inbox.all("job_held")) == (1 if victim is voter else 2)


def test_what_waited_is_told_after_a_restart(pool):
    sh, gate = pool.add("only").shell(), pool.gate()
    inbox = Inbox(sh, gate.wait)
    sh.submit_script("true")
    inbox.expect("batch_ended")
    batch = sh.submit_script("true")
    sh.finish(batch)
    sh.node.kill()
    gate.open()
    sh.node.restart()
    inbox.expect("batch_ended", cluster=str(batch))


@pytest.mark.root
def test_the_command_has_the_rights_of_who_set_it_and_only_administrators_see_it(pool):
    node, known = pool.add("only"), pwd.getpwnam("daemon")
    node.admin.grid(f"config set admins daemon,uid{ALICE}")
    for setter, runs_as in [(0, 0), (known.pw_uid, known.pw_uid), (ALICE, 65534)]:
        inbox = Inbox(node.shell(setter))
        notice = inbox.expect("batch_ended", cluster=str(node.admin.submit_script("true")))
        assert notice["uid"] == runs_as and (setter == 0 or 0 not in notice["groups"])
    assert str(inbox.path) in node.shell(ALICE).json("config")["notify"]
    bob = node.shell(BOB)
    assert str(inbox.path) not in bob.grid("config").stdout + bob.grid("config --json").stdout
    bob.refused("config set notify true", "may not")


@pytest.mark.root
def test_an_ordinary_users_node_runs_only_that_users_command(new_pool):
    sh = new_pool(isolated=False, uid=ALICE).add("only").shell()
    inbox = Inbox(sh)
    assert inbox.expect("batch_ended", cluster=str(sh.submit_script("true")))["uid"] == ALICE != os.geteuid()
    inbox = Inbox(sh.node.shell(0))
    sh.submit_script("true")
    eventually(lambda: f"root set it, and this node could only run it as uid{ALICE}" in log_of(sh.node),
               "the log to tell")
    assert inbox.all() == []
