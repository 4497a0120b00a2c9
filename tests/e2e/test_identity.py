"""A node is its key. Its folder may be moved, but not run twice; its machine may be wiped or removed."""

import os
import shutil
import signal
import subprocess

import pytest

import processes
from pool import RUNNING
from processes import PATIENCE_S, eventually


def log_of(node):
    return (node.folder / "node.log").read_text()


def copy_of(node, name="clone"):
    """Its folder on another machine."""
    clone = node.pool.new_node(name)
    was_running = (node.folder / "node.pid").exists()
    if was_running:
        node.pause()
    subprocess.run(["cp", "-a", node.folder, clone.folder], check=True)
    if was_running:
        node.resume()
    clone.up = f"up --name {node.name}" + ("" if clone.machine else " --listen 127.0.0.1:0")
    return clone


def has_stopped(node):
    return not (node.folder / "node.pid").exists()


def runs_a_job(node, sh):
    return sh.finish(sh.submit_script("true", node.only_here))[0]["LastRemoteHost"] == node.name


def start_on(node, sh, gate):
    batch = sh.submit_script(f"echo begun\n{gate.wait}", node.only_here)
    eventually(lambda: sh.grid(f"logs {batch}").stdout == "begun\n", "the job to begin")
    sh.await_status(batch, RUNNING)
    return batch


def announce(node, via):
    """Returns once `via` has heard of a new start of the node."""
    node.admin.grid("up --attr Started=again")
    eventually(lambda: "Started" in node.pool.status(via)[node.name]["attributes"], "its new advert")


def test_a_clone_is_refused_while_the_original_runs(pool):
    first, _, original = pool.grow_to(3).nodes
    sh, gate = first.shell(), pool.gate()
    batch, address = start_on(original, sh, gate), pool.status()[original.name]["address"]
    clone = copy_of(original)
    clone.admin.refused(clone.up, "is a clone", address, "--join")
    gate.open()
    assert sh.finish(batch)[0]["NumJobStarts"] == 1
    assert pool.status()[original.name]["address"] == address
    original.admin.grid("restart")

    shutil.rmtree(clone.folder / "state")
    clone.admin.grid(f"{clone.up.replace(original.name, 'clone')} --join {pool.invite()}")
    assert runs_a_job(clone, sh)


def test_a_clone_is_refused_once_the_original_has_run_again(pool):
    witness, original = pool.grow_to(2).nodes
    original.admin.grid("down")
    clone = copy_of(original)
    announce(original, witness)
    original.admin.grid("down")
    clone.admin.refused(clone.up, "another copy", "--join")
    witness.admin.grid("restart")
    clone.admin.refused(clone.up, "another copy")
    original.restart()


def test_a_copy_takes_the_place_of_an_original_that_stays_off(pool):
    first, second, original = pool.grow_to(3).nodes
    copy = copy_of(original)
    sh = first.shell()
    batch = sh.submit_script("true", "hold = true")
    original.lose_power()
    copy.admin.grid(copy.up)
    assert "may be stale" in log_of(copy)
    assert runs_a_job(original, sh)
    original.admin.refused("up", "is a clone")

    eventually(lambda: not pool.status()[original.name]["reason"], "its log to be refilled")
    first.kill()
    copy.admin.grid(f"release {batch}")
    sh.on(second).finish(batch)


def test_a_folder_that_was_only_moved_loses_nothing(pool):
    mover = pool.grow_to(3).nodes[2]
    mover.admin.grid("down")
    mover.folder = mover.folder.rename(mover.folder.with_name("elsewhere"))
    mover.restart()
    assert runs_a_job(mover, mover.shell()) and "may be stale" not in log_of(mover)


@pytest.mark.root
def test_a_clone_that_started_while_cut_off_stops_when_it_is_found_out(pool):
    first, _, original = pool.grow_to(3).nodes
    clone, pid = copy_of(original), original.pid
    clone.machine.unplug()
    clone.admin.grid(clone.up)
    clone.machine.plug_in()
    eventually(lambda: has_stopped(clone), "the clone to stop")
    assert "is a clone" in log_of(clone)
    address = f"{original.machine.ip}:7618"
    eventually(lambda: pool.status()[original.name]["address"] == address, "its address")
    assert runs_a_job(original, first.shell()) and original.pid == pid
    original.admin.grid("restart")


def test_a_wiped_machine_joins_again_under_its_name(pool):
    first, _, wiped = pool.grow_to(3).nodes
    wiped.lose_power()
    shutil.rmtree(wiped.folder)
    wiped.admin.grid(f"up {wiped.place} --join {pool.invite()}")
    pool.settle()
    assert len(pool.status()) == 3 and runs_a_job(wiped, first.shell())


@pytest.mark.root
def test_a_machine_whose_name_was_taken_is_told_its_new_one(pool):
    first, away = pool.grow_to(2).nodes
    away.admin.grid("down")
    pool.add(away.name)
    away.admin.refused("up", "while this node was away", f"--name {away.name}.old")
    away.admin.grid(f"up --name {away.name}.old")
    eventually(lambda: [row["state"] for row in pool.status(first).values()] == ["ready"] * 3, "all three")


def test_a_removed_node_ends_its_jobs_stops_and_is_told_how_to_return(pool):
    first, removed = pool.grow_to(2).nodes
    sh, gate = first.shell(), pool.gate()
    sh.grid("config set lease 3s")
    batch = start_on(removed, sh, gate)
    sh.grid(f"remove {removed.name}")
    eventually(lambda: has_stopped(removed), "the node to stop")
    assert "was removed from the pool" in log_of(removed)
    assert not processes.mentioning(gate.path)
    removed.admin.refused(f"up --join {pool.invite()}", "removed", "delete")
    first.admin.grid("down")
    removed.admin.refused("up", "was removed", "--join")

    first.restart()
    shutil.rmtree(removed.folder / "state")
    removed.admin.grid(f"up --join {pool.invite()}")
    gate.open()
    sh.finish(batch)


def test_a_node_that_knows_none_of_the_present_members_returns_with_a_token(pool):
    first, sleeper = pool.grow_to(2).nodes
    key = (sleeper.folder / "state/node.key").read_bytes()
    sleeper.admin.grid("down")
    heir, *_ = [pool.add(name) for name in ("heir", "second", "third")]
    eventually(lambda: heir.admin.json("status")["spare_voters"] == 1, "three voters")
    first.admin.grid("down")
    heir.admin.grid(f"remove {first.name}")
    sleeper.admin.grid("up --join " + heir.admin.grid("invite").stdout)
    assert runs_a_job(sleeper, heir.shell()) and (sleeper.folder / "state/node.key").read_bytes() == key


def test_a_node_that_a_restored_pool_does_not_list_joins_with_its_folder(pool):
    first = pool.add("first")
    first.admin.grid("pool backup saved")
    late = pool.add("late")
    key = (late.folder / "state/node.key").read_bytes()
    late.admin.grid("down")
    first.lose_power()
    heir = pool.new_node("heir")
    first.admin.on(heir).grid(f"pool restore --yes saved {heir.place}")
    late.admin.grid("up --join " + heir.admin.grid("invite").stdout)
    assert runs_a_job(late, heir.shell()) and (late.folder / "state/node.key").read_bytes() == key


@pytest.mark.root
def test_a_majority_that_moved_finds_itself_through_the_one_that_stayed(pool):
    stayer, *movers = pool.grow_to(5).nodes
    for node in movers:
        node.lose_power()
    for number, node in enumerate(movers, 101):
        node.machine.sh(f"ip address flush dev eth0; ip address add 10.76.18.{number}/24 dev eth0")
    commands = [node.admin.start("up") for node in movers]
    assert [command.wait(PATIENCE_S) for command in commands] == [0] * 4
    pool.settle()
    assert runs_a_job(movers[0], movers[1].shell())


def test_restart_runs_the_program_now_at_the_path_and_keeps_the_jobs(pool):
    node = pool.new_node("upgraded")
    node.binary = pool.folder / "current"
    node.binary.symlink_to(pool.binary)
    node.admin.grid(f"up {node.place}")
    pool.nodes.append(node)
    sh, gate, pid = pool.grow_to(3).nodes[1].shell(), pool.gate(), node.pid
    batch = start_on(node, sh, gate)

    node.binary.unlink()
    os.kill(pid, signal.SIGHUP)
    eventually(lambda: "cannot restart" in log_of(node), "a refusal")
    newer = pool.install(pool.binary)
    node.binary.symlink_to(newer)
    version = pool.status()[node.name]["version"]
    assert f"restarted, with grid {version}" in node.admin.grid("restart").stderr
    assert node.pid == pid and os.readlink(f"/proc/{pid}/exe") == str(newer)
    node.admin.refused("up", "already running")

    with open(node.folder / "node.toml", "a") as settings:
        settings.write("oops\n")
    node.admin.refused("restart", "node.toml")
    gate.open()
    assert sh.finish(batch)[0]["NumJobStarts"] == 1


def test_a_node_in_the_foreground_stays_there_through_a_restart(pool):
    pool.add("first")
    node = pool.new_node("front")
    process = node.admin.start(f"node {node.place} --join {pool.invite('--uses 1')}")
    eventually(lambda: node.admin.grid("status", status=None).returncode == 0, "the node to answer")
    node.admin.grid("restart")
    assert node.pid == process.pid and runs_a_job(node, node.shell())
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=PATIENCE_S)[1].count("front started") == 2 and process.returncode == 0


def test_the_desktop_setting_is_advertised(pool):
    pool.add("rack", "--set desktop=false")
    pool.add("desk", "--set desktop=true")
    pool.add("odd", "--set desktop=false --attr Desktop=gnome")
    assert {name: (row["desktop"], row["attributes"]["Desktop"]) for name, row in pool.status().items()} == {
        "rack": (False, False), "desk": (True, True), "odd": (False, "gnome")}
