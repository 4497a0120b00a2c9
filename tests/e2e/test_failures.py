"""Nodes die, stop and come back, and every accepted job still delivers exactly one result."""

import random

import pytest

import api
import experiment
import processes
from pool import COMPLETED, HELD, REMOVED, RUNNING, WAITING
from processes import eventually

SHORT_LEASE = "config set lease 3s"


def start_experiment(sh):
    """Returns while results are pouring in."""
    sh.grid(SHORT_LEASE)
    gate = sh.node.pool.gate()
    batch = experiment.submit(sh, gate)
    eventually(lambda: experiment.results_so_far(sh) >= 20, "the first results")
    return batch, gate


def start_on(node, sh, gate, *commands):
    """Starts a job that prefers this node, and returns once its script has begun."""
    batch = sh.submit_script(f"echo begun\n{gate.wait}\necho $GRID_NODE $GRID_ATTEMPT > ran",
                             f'rank = Machine == "{node.name}"', "log = log", *commands)
    eventually(lambda: sh.grid(f"logs {batch}").stdout == "begun\n", "the job to begin")
    assert sh.await_status(batch, RUNNING)[0]["RemoteHost"] == node.name
    return batch


def test_the_coordinator_is_killed_during_a_hundred_jobs(pool):
    coordinator = pool.grow_to(5).coordinator()
    sh = pool.others(coordinator)[0].shell()
    batch, gate = start_experiment(sh)
    waiting = sh.start(f"wait {batch}")
    coordinator.kill()
    gate.open()
    experiment.check(sh, batch)
    assert waiting.wait(processes.PATIENCE_S) == 0
    assert pool.coordinator(via=sh.node) is not coordinator
    pool.await_state(coordinator, "down", via=sh.node)

    coordinator.restart()
    pool.settle()
    experiment.check(sh, batch)


def test_the_coordinator_is_killed_while_it_is_also_the_home(pool):
    home = pool.grow_to(5).coordinator()
    sh = home.shell()
    batch, gate = start_experiment(sh)
    home.kill()
    gate.open()
    sh.on(pool.others(home)[0]).grid(f"wait {batch}")
    assert experiment.results_so_far(sh) < experiment.JOBS
    home.restart()
    experiment.check(sh, batch)


def test_a_home_killed_again_and_again_delivers_nothing_twice(pool):
    home = pool.others(pool.grow_to(3).coordinator())[0]
    sh = home.shell()
    batch, gate = start_experiment(sh)
    for delivered in (20, 40, 60, 80):
        eventually(lambda: experiment.results_so_far(sh) >= delivered, "more results")
        home.kill()
        home.restart()
    gate.open()
    experiment.check(sh, batch)


def test_a_whole_pool_loses_power_during_a_hundred_jobs(pool):
    sh = pool.grow_to(3).nodes[1].shell()
    batch, gate = start_experiment(sh)
    for node in pool.nodes:
        node.lose_power()
    gate.open()
    for node in pool.nodes:
        node.restart()
    experiment.check(sh, batch)


def test_a_dead_node_is_shown_down_and_its_job_runs_elsewhere(pool):
    home = pool.grow_to(3).coordinator()
    worker, sh, gate = pool.others(home)[0], home.shell(), pool.gate()
    sh.grid(SHORT_LEASE)
    batch = start_on(worker, sh, gate)
    worker.lose_power()
    gate.open()
    for survivor in pool.others(worker):
        pool.await_state(worker, "down", via=survivor)
    (ad,) = sh.finish(batch)
    assert ad["NumJobStarts"] == 2 and ad["LastRemoteHost"] != worker.name
    assert sh.read("ran") == f"{ad['LastRemoteHost']} 2\n"
    assert sh.log_events("log") == {0: ["000", "001", "004", "001", "005"]}


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_killed_node_adopts_its_job(pool, ends_meanwhile):
    home, worker = pool.grow_to(2).nodes
    sh, gate = home.shell(), pool.gate()
    batch = start_on(worker, sh, gate)
    worker.kill()
    if ends_meanwhile:
        gate.open()
        eventually(lambda: not processes.mentioning(worker.folder), "the launcher to run out of jobs")
    worker.restart()
    gate.open()
    assert sh.finish(batch)[0]["NumJobStarts"] == 1
    assert sh.read("ran") == f"{worker.name} 1\n"
    assert sh.grid(f"logs {batch}").stdout == "begun\n"


def test_a_job_whose_launcher_is_killed_runs_again(pool):
    node, gate = pool.add("solo"), pool.gate()
    sh = node.shell()
    batch = start_on(node, sh, gate)
    node.kill_launcher()
    gate.open()
    assert sh.finish(batch)[0]["NumJobStarts"] == 2
    assert sh.read("ran") == "solo 2\n"


@pytest.mark.root
def test_a_coordinator_that_was_cut_off_yields_and_its_job_is_stopped(pool):
    cut_off = pool.grow_to(3).coordinator()
    sh, gate = pool.others(cut_off)[0].shell(), pool.gate()
    sh.grid(SHORT_LEASE)
    # Only the second attempt ends.
    batch = sh.submit_script(f"[ $GRID_ATTEMPT = 2 ] || sh -c '{gate.wait}'\necho $GRID_ATTEMPT > ran",
                             f'rank = Machine == "{cut_off.name}"', "log = log")
    sh.await_status(batch, RUNNING)
    cut_off.machine.unplug()
    cut_off.admin.refused("config set lease 1h", *(node.name for node in pool.others(cut_off)), status=3)
    sh.finish(batch)
    assert processes.mentioning(gate.path), "a worker that is cut off keeps running its jobs"

    cut_off.machine.plug_in()
    eventually(lambda: not processes.mentioning(gate.path), "the replaced attempt to be killed")
    pool.settle()
    assert cut_off.admin.json("config")["lease"] == "3s"
    assert sh.read("ran") == "2\n"
    assert sh.log_events("log")[0].count("005") == 1


def test_down_hands_over_the_vote_and_the_jobs(pool):
    leaver = pool.grow_to(4).coordinator()
    sh, gate = pool.others(leaver)[0].shell(), pool.gate()
    sh.grid("config set lease 1h")  # so that only a handover can move the job
    batch = start_on(leaver, sh, gate)
    leaver.admin.grid("down")
    leaver.admin.refused("status", "grid up", status=3)
    eventually(lambda: not processes.mentioning(leaver.folder), "the launcher to end")

    gate.open()
    assert sh.finish(batch)[0]["LastRemoteHost"] != leaver.name
    status = pool.status(via=sh.node)
    assert status[leaver.name]["state"] == "down"
    assert {name for name in status if status[name]["role"] == "voter"} == set(status) - {leaver.name}


def test_down_warns_when_it_leaves_the_others_without_a_majority(pool):
    first, second, last = pool.grow_to(3).nodes
    assert "no majority" not in first.admin.grid("down").stderr
    assert last.admin.grid("run -- echo still").stdout == "still\n"
    assert "no majority" in second.admin.grid("down").stderr
    first.restart()
    assert last.admin.grid("run -- echo again").stdout == "again\n"


def test_a_pool_that_is_stopped_and_started_keeps_its_queue_and_history(pool):
    sh, gate = pool.grow_to(3).nodes[1].shell(), pool.gate()
    sh.grid("config set lease 7s")
    done = sh.submit_script("seq 5000")
    sh.finish(done)
    removed, held = sh.submit_script("true", "hold = true"), sh.submit_script("echo 1 > freed", "hold = true")
    sh.grid(f"rm {removed}")
    waiting = sh.submit_script("echo 1 > late", "requirements = Late")
    running = start_on(pool.nodes[2], sh, gate)
    history = sh.json("history")

    for node in pool.nodes:
        node.admin.grid("down")
    for node in reversed(pool.nodes):
        node.restart()
    pool.settle()

    assert sh.json("history") == history
    assert sh.json("config")["lease"] == "7s"
    statuses = [sh.job(batch)["JobStatus"] for batch in (done, removed, held, waiting)]
    assert statuses == [COMPLETED, REMOVED, HELD, WAITING]
    assert sh.grid(f"logs {done}").stdout.split() == [str(n) for n in range(1, 5001)]
    gate.open()
    sh.grid(f"release {held}")
    pool.add("late", "--attr Late=true")
    sh.grid(f"wait {held} {waiting} {running}")
    assert {"freed", "late", "ran"} <= sh.files()
    assert sh.submit_script("true") > running


def test_a_late_node_gets_the_whole_state_after_the_log_was_compacted(pool):
    first, chance = pool.add("first"), random.Random(2)
    # Together these are well over the 32 MiB of log that a node keeps.
    notes = [chance.randbytes(450_000).hex() for _ in range(48)]
    with api.connect(first) as client:
        batches = [client.ask("submit", key=note[:20], command=["/bin/true"],
                              attributes={"Note": f'"{note}"', "Requirements": "Late"})["cluster"]
                   for note in notes]
    late = pool.add("late")
    pool.settle()
    first.admin.grid("down")
    late.admin.grid("down")
    late.admin.grid("up --attr Late=true")
    sh = late.shell()
    sh.grid("wait " + " ".join(map(str, batches)))
    assert [sh.job(batches[at])["Note"] == notes[at] for at in (0, -1)] == [True, True]


def test_without_a_majority_changes_are_refused_and_jobs_go_on(pool):
    survivor, *lost = pool.grow_to(3).nodes
    sh, gate = survivor.shell(), pool.gate()
    batch = start_on(survivor, sh, gate)
    for node in lost:
        node.admin.grid("down --now")
    eventually(lambda: sh.json("status")["coordinator"] is None, "the coordinator to step down")
    names = [node.name for node in lost]
    sh.refused("submit job.sub", *names, status=3)
    sh.refused(f"rm {batch}", *names, status=3)
    assert all(name in sh.grid("status").stderr for name in names)
    listing = sh.grid("jobs --each")
    assert f"{batch}.0" in listing.stdout and "stale" in listing.stderr

    gate.open()
    lost[0].restart()
    assert sh.finish(batch)[0]["NumJobStarts"] == 1
    assert sh.read("ran") == f"{survivor.name} 1\n"
    assert [ad["ClusterId"] for ad in sh.json("history") + sh.json("jobs")] == [batch]


def test_inputs_and_results_outlive_the_machines_that_made_them(pool):
    home, worker, third = pool.grow_to(5).nodes[2:]
    sh, data = home.shell(), random.Random(1).randbytes(3 << 20)
    sh.write("data", data)
    batch = sh.submit_script("cp data copy", "transfer_input_files = data", worker.only_here, "hold = true")
    home.lose_power()
    sh.on(third).grid(f"release {batch}")
    sh.on(third).grid(f"wait {batch}")
    worker.lose_power()
    home.restart()
    sh.finish(batch)
    assert (sh.folder / "copy").read_bytes() == data
