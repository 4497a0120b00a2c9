"""`grid fetch`, and results that wait in the pool."""

import os
import shutil
import stat

import pytest

import api
from pool import ALICE, BOB, COMPLETED, RUNNING
from processes import PATIENCE_S, eventually

# Too long to ride in the log, and different for each job.
RESULT = 'echo "out $GRID_JOB_ID"; echo "err $GRID_JOB_ID" >&2; seq -f "$GRID_JOB_ID %g" 3000 > result.txt'


def result_of(job):
    return "".join(f"{job} {n}\n" for n in range(1, 3001))


def submit_command(node, script, count=1):
    """A batch with no destination."""
    with api.connect(node) as client:
        return client.ask("submit", key=os.urandom(8).hex(), command=["/bin/sh", "-ec", script],
                          count=count)["cluster"]


def test_a_commands_results_are_fetched_on_another_machine_and_then_dropped(lab, sh):
    batch = submit_command(lab["rack1"], RESULT + "; touch empty", 2)
    sh.finish(batch)
    assert not sh.json(f"fetch {batch}.1 one")["collected"]
    assert sh.read("one/result.txt") == result_of(f"{batch}.1")

    report = sh.json(f"fetch {batch} new/folder")
    assert (report["jobs"], report["files"], report["collected"]) == (2, 8, True)
    assert sh.read("new/folder/result.txt") == result_of(f"{batch}.0")
    assert sh.read(f"new/folder/result.{batch}.1.txt") == result_of(f"{batch}.1")
    assert sh.read(f"new/folder/{batch}.1.out") == f"out {batch}.1\n"
    assert sh.read(f"new/folder/{batch}.0.err") == f"err {batch}.0\n"
    assert not list(sh.folder.rglob(".grid*"))
    assert not sh.json(f"fetch {batch} again")["collected"]


def test_a_file_of_many_pages_and_a_result_of_many_files(lab, sh):
    batch = submit_command(lab["rack1"], "seq 3000000 > big; seq 4500 | split -l 1 -a 4 -d - n", 1)
    sh.finish(batch)
    assert sh.json(f"fetch {batch}")["files"] == 4503
    assert sh.read("big") == "".join(f"{n}\n" for n in range(1, 3000001))
    assert [sh.read(f"n{n:04}") for n in range(4500)] == [f"{n + 1}\n" for n in range(4500)]


def test_files_get_the_names_that_delivery_gave_them(lab, sh):
    for proc in (0, 1):
        (sh.folder / f"run{proc}").mkdir()
    batch = sh.submit_script(RESULT + "; chmod 777 result.txt", "initialdir = run$(ProcId)",
                             "output = logs/out", "error = logs/err",
                             'transfer_output_remaps = "result.txt = kept/r.txt"', count=2)
    sh.finish(batch)
    elsewhere = lab["rack2"].shell()
    assert elsewhere.start(f"fetch {batch}", umask=0o027).wait(PATIENCE_S) == 0
    assert elsewhere.files() == sh.files() - {"job.sh", "job.sub"}
    assert all(elsewhere.read(name) == sh.read(name) for name in elsewhere.files())
    assert stat.S_IMODE((elsewhere.folder / "run1/kept/r.txt").stat().st_mode) == 0o750


def test_jobs_that_have_not_ended_are_named_and_nothing_is_taken(lab, sh):
    gate = lab.gate()
    batch = submit_command(lab["rack1"], f"case $GRID_JOB_ID in *.1) {gate.wait};; esac; {RESULT}", 2)
    sh.finish(f"{batch}.0")
    early = sh.grid(f"fetch {batch}", status=1)
    assert f"1 job not ended, so not fetched: {batch}.1" in early.stderr and "drops" not in early.stderr
    assert sh.files() == {"result.txt", f"{batch}.0.out", f"{batch}.0.err"}
    gate.open()
    sh.finish(batch)
    assert sh.json(f"fetch {batch}")["collected"]
    assert len(sh.files()) == 6


@pytest.mark.root
def test_only_the_owner_or_an_administrator_fetches(lab, sh):
    alice, bob = lab["desk1"].shell(ALICE), lab["desk2"].shell(BOB)
    batch = alice.submit_script(RESULT)
    alice.finish(batch)
    bob.refused(f"fetch {batch} loot", "belongs to")
    assert not list(bob.folder.iterdir())
    bob.refused("fetch 999999", "no batch")
    bob.refused("pool backup all", "may not")
    assert sh.json(f"fetch {batch}")["files"] == 3
    alice.on(lab["rack1"]).grid(f"fetch {batch} copy")
    assert (alice.folder / "copy/result.txt").stat().st_uid == ALICE


def test_a_home_is_away_while_its_jobs_run(pool):
    home = pool.others(pool.grow_to(3).coordinator())[0]
    sh, gate = home.shell(), pool.gate()
    script = f"{gate.wait}\n{RESULT}", "output = out.$(ProcId)", f'requirements = Machine != "{home.name}"'
    batch = sh.submit_script(*script, count=2)
    taken = sh.submit_script(f"{gate.wait}\necho taken > taken", script[2])
    home.lose_power()
    away = pool.others(home)[0].shell()
    pool.await_state(home, "down", pool.coordinator(away.node))  # or a delivery would be on its way
    gate.open()

    away.grid(f"wait {batch} {taken}")
    assert away.grid(f"logs {batch}.1").stdout == f"out {batch}.1\n"
    assert f"still to be delivered on {home.name}" in away.grid(f"fetch {batch}").stderr
    assert away.read("result.txt") == result_of(f"{batch}.0")
    assert away.json(f"fetch --take {taken}")["collected"]
    assert away.read("taken") == "taken\n"

    home.restart()
    sh.grid(f"wait {batch} {taken}")
    assert sh.read("out.1") == f"out {batch}.1\n"
    assert {sh.read(name) for name in sh.files() if name.startswith("result")} == {
        result_of(f"{batch}.0"), result_of(f"{batch}.1")}
    assert "taken" not in sh.files()


def test_the_results_of_a_wiped_home_wait_to_be_fetched(pool):
    home = pool.others(pool.grow_to(3).coordinator())[0]
    other = pool.others(home)[0]
    sh, gate = home.shell(), pool.gate()
    batch = sh.submit_script(f"{gate.wait}\n{RESULT}", "output = out", other.only_here)
    sh.await_status(batch, RUNNING)
    home.lose_power()
    shutil.rmtree(home.folder)
    pool.await_state(home, "down", via=other)
    home.admin.grid(f"up {home.place} --join {other.admin.grid('invite').stdout.strip()}")
    if f"{home.name}.old" in pool.status(other):
        other.admin.grid(f"remove {home.name}.old")
    gate.open()
    sh.await_status(batch, COMPLETED)
    eventually(lambda: sh.json(f"fetch {batch}")["collected"], "the batch to be abandoned and fetched")
    assert sh.read("result.txt") == result_of(f"{batch}.0")
    assert sh.read("out") == f"out {batch}.0\n"


def test_a_delivered_file_that_the_pool_has_dropped_is_said_to_be_on_its_home(pool):
    node = pool.add("only", "--set cpus=1 --set cache=1K")
    sh = node.shell()
    batch = sh.submit_script(RESULT + "; seq 9000")
    sh.finish(batch)
    gone = eventually(lambda: node.shell().json(f"fetch {batch}")["delivered"]["count"], "its release")
    assert gone == 1
    late = node.shell()
    assert f"delivered to {sh.folder} on only" in late.grid(f"fetch {batch}").stderr
    assert late.files() == {f"{batch}.0.out", f"{batch}.0.err"}
    assert late.read(f"{batch}.0.out").endswith("\n9000\n")


def test_unfetched_results_use_up_the_quota_until_they_are_fetched(pool):
    node = pool.add("only")
    sh = node.shell()
    sh.grid("config set quota 1M")
    batch = submit_command(node, "head -c 2000000 /dev/urandom > big")
    sh.finish(batch)
    sh.write("data", os.urandom(10_000))
    sh.refused("run --input data -- true", "quota")
    assert sh.json(f"fetch {batch}")["collected"]
    sh.grid("run --input data -- true")


def test_a_batch_that_outgrows_the_quota_goes_on_as_its_results_are_taken(pool):
    node = pool.add("only", "--set cpus=1")
    sh = node.shell()
    sh.grid("config set quota 1M")
    batch = submit_command(node, "head -c 600000 /dev/urandom > $GRID_JOB_ID.bin", 12)
    eventually(lambda: "quota" in sh.job(f"{batch}.11").get("WaitReason", ""), "its jobs to be set aside")
    eventually(lambda: sh.grid(f"fetch --take {batch}", status=None).returncode == 0, "all of it")
    assert {f"{batch}.{proc}.bin" for proc in range(12)} <= sh.files()


def test_history_is_forgotten_but_an_unfetched_result_is_not(pool):
    node = pool.add("only")
    sh = node.shell()
    unfetched = submit_command(node, RESULT)
    sh.finish(unfetched)
    delivered = sh.submit_script("true")
    sh.finish(delivered)
    sh.grid("config set history 1s")
    eventually(lambda: sh.grid(f"jobs {delivered}", status=None).returncode == 1, "the batch to be forgotten")
    sh.refused(f"fetch {delivered}", "history")
    assert [ad["ClusterId"] for ad in sh.json("history")] == [unfetched]
    sh.grid(f"fetch {unfetched}")
    assert sh.read("result.txt") == result_of(f"{unfetched}.0")


def test_commands_ride_out_a_restart_of_their_node(pool):
    node = pool.add("only")
    sh, gate = node.shell(), pool.gate()
    run = sh.start(f"run -- sh -c 'echo before; {gate.wait}; echo after; exit 7'")
    assert run.stdout.readline() == "before\n"
    follow = sh.start("logs --follow 1")
    assert follow.stdout.readline() == "before\n"
    node.kill()
    assert "has stopped" in run.stderr.readline()
    node.restart()
    gate.open()
    assert (run.communicate(timeout=PATIENCE_S)[0], run.returncode) == ("after\n", 7)
    assert (follow.communicate(timeout=PATIENCE_S)[0], follow.returncode) == ("after\n", 0)
