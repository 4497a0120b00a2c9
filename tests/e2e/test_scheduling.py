"""Whose job starts next, and where."""

import os
from contextlib import closing

import pytest

from pool import ALICE, BOB, RUNNING, WAITING, Pool
from processes import eventually

STAMP = "date +%s%N"


@pytest.fixture(scope="module")
def shared_box(binary):
    with closing(Pool(binary, isolated=False)) as pool:
        pool.add("box", "--set cpus=4 --set memory=8G")
        pool.settle()
        yield pool


@pytest.fixture
def box(shared_box):
    """One idle node of four cores, with no limits. Past use carries over, so each test has its own people."""
    yield shared_box
    shared_box.environment.clear()
    shared_box.print_logs()
    admin = shared_box.nodes[0].admin
    if left := [line.split()[0] for line in admin.grid("jobs --all-users").stdout.splitlines()[1:]]:
        admin.grid("rm " + " ".join(left), status=None)
    eventually(lambda: shared_box.status()["box"]["free_cpus"] == 4, "the box to be idle")


def statuses(sh, batch):
    return [ad["JobStatus"] for ad in sh.json(f"jobs {batch}")]


def await_running(sh, batch, count):
    eventually(lambda: statuses(sh, batch).count(RUNNING) == count, f"{count} of batch {batch} to run")


def await_reason(sh, job_id, words):
    eventually(lambda: words in sh.job(job_id).get("WaitReason", ""), f"{job_id} to say: {words}")


@pytest.mark.parametrize("told_by", ["folder", "GRID_PERSON", "accounting_group",
                                     pytest.param("account", marks=pytest.mark.root)])
def test_a_newcomer_starts_next_behind_a_huge_sweep(box, told_by):
    heavy = newcomer = box["box"].shell(ALICE if told_by == "account" else None)
    if told_by in ("folder", "account"):
        newcomer = box["box"].shell(BOB if told_by == "account" else None)

    def submit(sh, person, *commands, count):
        if told_by == "GRID_PERSON":
            box.environment["GRID_PERSON"] = person
        group = [f"accounting_group = {person}s"] if told_by == "accounting_group" else []
        return sh.submit_script(box.gate().wait, *group, *commands, count=count)

    sweep = submit(heavy, "sam", "priority = 100", count=100_000)
    heavy.await_status(f"{sweep}.3", RUNNING)
    mine = submit(newcomer, "nia", count=1)
    await_reason(heavy, f"{sweep}.4", "fair share")
    heavy.grid(f"rm {sweep}.0")
    newcomer.await_status(mine, RUNNING)
    assert heavy.job(f"{sweep}.4")["JobStatus"] == WAITING


def test_a_newcomer_is_not_kept_waiting_by_short_jobs_that_are_held_ahead(box):
    heavy, newcomer = box["box"].shell(), box["box"].shell()
    sweep = heavy.submit("executable = /bin/true\ntransfer_executable = false\nqueue 100000\n")
    heavy.finish(f"{sweep}.40")
    newcomer.finish(newcomer.submit_script("true"))
    assert heavy.job(f"{sweep}.99999")["JobStatus"] == WAITING


def test_people_share_by_weight_and_by_dominant_resource(box):
    sh, gate = box["box"].shell(), box.gate()
    sh.grid("config set weight.*/wanda 3")
    for people, commands, expected in [(("wanda", "walt"), [], [3, 1]),
                                       (("mia", "max"), ["request_memory = 4G"], [1, 2])]:
        blocker = sh.submit_script(gate.wait, "request_cpus = 4")
        sh.await_status(blocker, RUNNING)
        batches = [sh.submit_script(gate.wait, f"grid_person = {people[0]}", *commands, count=9),
                   sh.submit_script(gate.wait, f"grid_person = {people[1]}", count=9)]
        sh.grid(f"rm {blocker}")
        for batch, count in zip(batches, expected):
            await_running(sh, batch, count)
        sh.grid(f"rm {batches[0]} {batches[1]}")


def test_limits_and_caps_hold_and_are_named(box):
    sh, gate = box["box"].shell(), box.gate()
    sh.grid("config set max_cpus.*/lia 1")
    limited = sh.submit_script(gate.wait, "grid_person = lia", count=3)
    capped = sh.submit_script(gate.wait, "grid_max_running = 2", count=4)
    await_reason(sh, f"{limited}.1", "holds 1 core, and the limit is 1 (max_cpus)")
    await_reason(sh, f"{capped}.2", "its cap is 2")
    assert box.status()["box"]["free_cpus"] == 1

    sh.write("wide.sub", "executable = /bin/true\ngrid_person = lia\nrequest_cpus = 2\nqueue\n")
    assert "it needs 2 cores, but the limit of" in sh.grid("submit wide.sub").stderr
    sh.grid("config set max_cpus.*/lia none")
    gate.open()
    sh.finish(f"{limited} {capped} {capped + 1}")


def test_a_large_job_gets_a_reservation_and_only_short_jobs_pass_it(box):
    sh, gate = box["box"].shell(), box.gate()
    blocker = sh.submit_script(gate.wait, "allowed_execute_duration = 3600")
    sh.await_status(blocker, RUNNING)
    large = sh.submit_script(STAMP, "request_cpus = 4")
    unknown = sh.submit_script(STAMP)
    sh.finish(sh.submit_script("true", "allowed_execute_duration = 60", count=4))

    ad = sh.job(large)
    assert f"box is reserved for job {large}.0" in ad["WaitReason"]
    assert 3500 < ad["EstimatedStartDate"] - ad["QDate"] <= 3602
    assert f"reserved for job {large}.0" in sh.job(unknown)["WaitReason"]
    gate.open()
    sh.finish(f"{large} {unknown}")
    assert int(sh.grid(f"logs {large}").stdout) < int(sh.grid(f"logs {unknown}").stdout)


def test_a_large_job_is_not_starved_by_a_stream_of_small_ones(box):
    sh = box["box"].shell()
    stream = sh.submit_script("sleep 0.$((1 + $1 % 4))", "arguments = $(ProcId)", count=10_000)
    sh.finish(f"{stream}.0")
    other = box["box"].shell()
    other.finish(other.submit_script("true", "request_cpus = 4"))
    assert sh.job(f"{stream}.9999")["JobStatus"] == WAITING


def test_submit_names_the_nearest_machine_for_any_job_of_a_batch(box):
    sh = box["box"].shell()
    sh.write("a.sub", "executable = /bin/true\nrequirements = TotalCpus >= $(n)\nqueue n in (1, 2, 32)\n")
    warning = sh.grid("submit a.sub").stderr
    assert ".2 will wait" in warning and "the nearest is box, where TotalCpus is 4" in warning


def test_cores_stay_free_beside_a_gpu_and_its_job_gets_more_memory(pool):
    node = pool.add("gpu", "--set cpus=8 --set memory=16G --attr GPUs=1")
    sh, gate = node.shell(), pool.gate()
    report = "echo $GRID_MEMORY_MB"
    plain, with_gpu = sh.submit_script(report), sh.submit_script(report, "request_gpus = 1")
    sh.finish(f"{plain} {with_gpu}")
    assert [int(sh.grid(f"logs {batch}").stdout) for batch in (plain, with_gpu)] == [2048, 6144]

    sweep = sh.submit_script(gate.wait, "request_memory = 100", count=20)
    await_running(sh, sweep, 7)
    await_reason(sh, f"{sweep}.7", "kept for its idle GPUs")
    sh.finish(sh.submit_script("true", "request_gpus = 1", "requirements = TotalGPUs == 1"))
    pool.new_node("other").admin.refused("up --attr GPUs=many", "GPUs", "whole number")


def test_jobs_go_to_their_large_inputs_and_a_machine_that_is_down_is_named(pool):
    pool.grow_to(4)
    sh = pool.nodes[0].shell()
    sh.write("genome", os.urandom(9 << 20))
    # The home and one peer hold the inputs, and each has room for two jobs.
    gate = pool.gate()
    batch = sh.submit_script(gate.wait, "transfer_input_files = genome", count=4)
    hosts = {ad["RemoteHost"] for ad in sh.await_status(batch, RUNNING)}
    assert len(hosts) == 2 and sh.node.name in hosts
    gate.open()
    sh.finish(batch)

    gone = pool.nodes[3]
    gone.admin.grid("down")
    pool.await_state(gone, "down", via=pool.nodes[0])
    batch = sh.submit_script("true", gone.only_here)
    await_reason(sh, batch, f"no machine that matches it takes jobs now: {gone.name} is down")
