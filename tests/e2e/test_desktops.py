"""The owner of a desktop comes first."""

import os
import time
import uuid

import pytest

from desk import EV_LED, FROZEN, Desk, stopped_processes
from pool import ALICE, HELD, RUNNING
from processes import eventually

ON_DESKTOPS_FIRST = "rank = Desktop"


@pytest.fixture
def rack(pool):
    return pool.add("rack")


def start_waiting_job(sh, gate, *commands):
    """Returns its batch, and a word in its command line."""
    mark = uuid.uuid4().hex
    batch = sh.submit_script(f"echo $GRID_NODE\n{gate.wait}", f"arguments = {mark}", ON_DESKTOPS_FIRST,
                             *commands)
    sh.await_status(batch, RUNNING)
    return batch, mark


def test_a_key_freezes_jobs_until_the_owner_has_left(pool, rack):
    desk, sh, gate = Desk(pool), rack.shell(), pool.gate()
    batch, mark = start_waiting_job(sh, gate)
    with desk.typing():
        sh.await_status(batch, FROZEN)
        eventually(lambda: any(stopped_processes(mark)), "the job to stop")
        desk.await_state("owner", "keyboard or mouse")
        assert "in use" in sh.grid(f"jobs {batch}").stdout
        other = sh.submit_script("true", ON_DESKTOPS_FIRST)
        assert sh.finish(other)[0]["LastRemoteHost"] == "rack"
    sh.await_status(batch, RUNNING)
    gate.open()
    (ad,) = sh.finish(batch)
    assert (ad["NumJobStarts"], ad["LastRemoteHost"]) == (1, "desk")


def test_an_ordinary_users_desktop_yields_too(new_pool):
    pool = new_pool(isolated=False, uid=ALICE if os.geteuid() == 0 else None)
    desk, gate = Desk(pool), pool.gate()
    sh = desk.node.shell()
    batch, mark = start_waiting_job(sh, gate)
    with desk.typing():
        eventually(lambda: any(stopped_processes(mark)), "the job to stop")
    gate.open()
    sh.finish(batch)


def test_jobs_have_the_lowest_priorities_only_on_a_desktop(pool, rack):
    desk, sh = Desk(pool), rack.shell()
    for node in (desk.node, rack):
        sh.finish(sh.submit_script("nice; ionice; chrt -p $$", node.only_here, f"output = {node.name}"))
    assert sh.read("desk").startswith("19\nidle\n") and "SCHED_IDLE" in sh.read("desk")
    assert "idle" not in sh.read("rack").lower()


def test_a_new_device_and_a_terminal_count_but_a_light_does_not(pool, rack):
    desk, sh = Desk(pool), rack.shell()
    with desk.typing(kind=EV_LED):
        sh.finish(sh.submit_script("true", desk.node.only_here))
    with desk.typing(desk.plug_in("event7")):
        desk.await_state("owner", "keyboard or mouse")
    desk.await_state("ready")

    (desk.terminals / "pts").mkdir()
    terminal, times = desk.terminals / "pts/3", iter(range(10**6))
    terminal.touch()

    def type_and_look():
        os.utime(terminal, (next(times), 0))
        return "the terminal pts/3" in desk.row()["reason"]
    eventually(type_and_look, "the terminal to be noticed")


def test_load_that_is_not_grids_counts(pool, rack):
    desk = Desk(pool)
    rack.admin.grid("""config set --nodes 'Name == "desk"' desktop.load 0.001""")
    desk.await_state("owner", "load that is not grid's")  # that of the polling


def test_when_the_owner_cannot_be_seen_the_desktop_is_in_use(new_pool):
    pool = new_pool(isolated=False, uid=ALICE if os.geteuid() == 0 else None)
    desk = Desk(pool)
    os.mkfifo(desk.input / "event1", 0)
    desk.await_state("owner", f"cannot read the input device {desk.input}/event1: Permission denied")
    (desk.input / "event1").unlink()
    desk.await_state("ready")


def test_time_frozen_does_not_count_against_a_limit(pool, rack):
    desk, sh, gate = Desk(pool), rack.shell(), pool.gate()
    batch, _ = start_waiting_job(sh, gate, "allowed_execute_duration = 8",
                                 "periodic_remove = JobStatus == 2 && time() - EnteredCurrentStatus > 8")
    with desk.typing():
        eventually(lambda: sh.job(batch).get("CumulativeSuspensionTime", 0) >= 9, "a long freeze")
    assert time.time() - sh.await_status(batch, RUNNING)[0]["EnteredCurrentStatus"] < 8
    gate.open()
    assert sh.finish(batch)[0]["NumJobStarts"] == 1


def test_an_eviction_is_no_failure_and_after_two_a_job_prefers_servers(pool, rack):
    desks = {name: Desk(pool, name, evict_after="1s") for name in ("desk1", "desk2", "desk3")}
    sh, gate = rack.shell(), pool.gate()
    batch, _ = start_waiting_job(sh, gate, "max_retries = 0", "log = log")
    for starts in (2, 3):
        desk = desks[sh.job(batch)["RemoteHost"]]
        with desk.typing():
            eventually(lambda: sh.job(batch)["NumJobStarts"] == starts, "the job to move")
    gate.open()
    (ad,) = sh.finish(batch)
    assert (ad["LastRemoteHost"], ad["NumVacates"]) == ("rack", 2)
    assert sh.log_events("log")[0].count("004") == 2
    assert "add this line: when_to_transfer_output = ON_EXIT_OR_EVICT" in sh.read("log")


def test_a_pause_moves_jobs_and_outlasts_a_restart(pool, rack):
    desk, sh, gate = Desk(pool, evict_after="1m"), rack.shell(), pool.gate()
    batch, _ = start_waiting_job(sh, gate)
    student = desk.node.shell(ALICE if os.geteuid() == 0 else None)
    student.refused("pause 3d", "a day at most")
    sh.refused("pause 2h", "does not yield to an owner")
    assert "No job runs here until" in student.grid("pause 2h").stdout
    eventually(lambda: sh.job(batch).get("RemoteHost") == "rack", "the job to move")
    desk.node.admin.grid("restart")
    desk.await_state("owner", "paused by its owner")
    student.grid("pause off")
    desk.await_state("ready")


def test_without_its_node_a_desktop_freezes_its_jobs(pool, rack):
    desk, sh, gate = Desk(pool), rack.shell(), pool.gate()
    batch, mark = start_waiting_job(sh, gate)
    desk.node.kill()
    eventually(lambda: any(stopped_processes(mark)), "the job to stop")
    desk.node.restart()
    gate.open()
    assert sh.finish(batch)[0]["NumJobStarts"] == 1


def test_a_frozen_job_can_be_held_and_removed(pool, rack):
    desk, sh, gate = Desk(pool), rack.shell(), pool.gate()
    jobs = [start_waiting_job(sh, gate) for _ in range(2)]
    with desk.typing():
        sh.await_status(jobs[0][0], FROZEN)
        sh.grid(f"hold {jobs[0][0]}")
        sh.grid(f"rm {jobs[1][0]}")
        sh.await_status(jobs[0][0], HELD)
        eventually(lambda: not any(stopped_processes(mark) for _, mark in jobs), "the jobs to end")


def test_status_says_why_a_machine_is_a_desktop_or_not(pool, rack):
    Desk(pool)
    assert "desktop, since it was set to be one" in rack.admin.grid("status").stdout
    assert pool.status()["rack"]["why_desktop"]


@pytest.mark.root
def test_a_seat_and_a_keyboard_make_a_desktop_of_any_machine_but_the_founder(pool):
    def add_with_seat(name, keys):
        node = pool.new_node(name)
        node.machine.sh(f"""
            mount -t tmpfs none /run; mkdir -p /run/systemd/seats
            echo CAN_GRAPHICAL=1 > /run/systemd/seats/seat0
            mount -t tmpfs none /sys/class; mkdir -p /sys/class/input/input1/capabilities
            echo {keys} > /sys/class/input/input1/capabilities/ev""")
        node.admin.grid("up" + (f" --join {pool.invite()}" if pool.nodes else ""))
        pool.nodes.append(node)
    for name, keys in [("founder", "120013"), ("student", "120013"), ("button", "3")]:
        add_with_seat(name, keys)
    assert {name: (row["desktop"], row["why_desktop"]) for name, row in pool.status().items()} == {
        "founder": (False, "it founded the pool"),
        "student": (True, "it has a graphical seat and a keyboard"),
        "button": (False, "it has no graphical seat with a keyboard")}
