"""A worker's disk fills or loses files, and no job is lost or gets a spoilt result."""

import os

import pytest

from pool import HELD, RUNNING
from processes import eventually

pytestmark = pytest.mark.root


def add_small_worker(pool, mounted):
    """The folder is a disk of 48 MiB, which only the worker's machine sees."""
    node = pool.new_node("small")
    disk = node.folder / mounted
    disk.mkdir(parents=True)
    node.machine.sh(f"mount -t tmpfs -o size=48m,mode=0700 tmpfs {disk}")
    node.admin.grid(f"up --join {pool.invite()} --set cpus=2")
    pool.nodes.append(node)
    pool.settle()
    return node, disk


@pytest.mark.parametrize("mounted", ["state", "state/attempts"])
@pytest.mark.parametrize("write", ["{} > data", "{} > data || true", "{}"])
def test_a_job_that_meets_a_full_disk_runs_again(pool, mounted, write):
    sh, gate = pool.add("home").shell(), pool.gate()
    worker, disk = add_small_worker(pool, mounted)
    batch = sh.submit_script(f"{gate.wait}\n{write.format('head -c 200000 /dev/zero 2> /dev/null')}",
                             'rank = Machine == "small"', "output = out", "log = log")
    assert sh.await_status(batch, RUNNING)[0]["RemoteHost"] == "small"
    worker.machine.sh(f"cat /dev/zero > {disk}/filler 2> /dev/null || true")
    gate.open()
    (ad,) = sh.finish(batch)
    assert ad["LastRemoteHost"] == "home"
    assert len(sh.read("data" if "data" in write else "out")) == 200000
    assert "the disk of small was full" in (worker.folder / "node.log").read_text()


@pytest.mark.parametrize("mounted", ["state", "state/attempts"])
@pytest.mark.parametrize("script", ["cat /dev/zero > data", "yes"])
def test_a_job_that_fills_every_disk_is_held(pool, mounted, script):
    sh = pool.add("home", "--set cpus=0").shell()
    worker, disk = add_small_worker(pool, mounted)
    batch = sh.submit_script(script)
    (ad,) = sh.await_status(batch, HELD)
    assert "the disk of small" in ad["HoldReason"] and "request_disk" in ad["HoldReason"]
    assert ad["NumJobStarts"] == 3
    sh.finish(sh.submit_script("true"))
    attempts = f"/proc/{worker.machine.pid}/root{worker.folder}/state/attempts"
    eventually(lambda: not os.listdir(attempts), "the folders to go")


def test_a_job_whose_outputs_fit_only_once_is_held(pool):
    sh = pool.add("home", "--set cpus=0").shell()
    add_small_worker(pool, "state")
    (ad,) = sh.await_status(sh.submit_script("head -c 24M /dev/urandom > data"), HELD)
    assert "request_disk" in ad["HoldReason"]


def lose_blobs(node):
    node.kill()
    for blob in (node.folder / "state/blobs").iterdir():
        blob.unlink()
    node.restart()


def test_a_job_whose_inputs_were_lost_is_held(pool):
    node = pool.add("only")
    sh = node.shell()
    sh.write("data", os.urandom(100_000))
    batch = sh.submit_script("true", "transfer_input_files = data", "hold = true")
    lose_blobs(node)
    sh.grid(f"release {batch}")
    eventually(lambda: "inputs were lost" in sh.job(batch).get("HoldReason", ""), "the job to be held")
    assert "submit it again" in sh.job(batch)["HoldReason"]


def test_an_adopted_job_needs_no_list_of_its_inputs(pool):
    node, gate = pool.add("only"), pool.gate()
    sh = node.shell()
    for number in range(300):  # too many for the list to ride in the log
        sh.write(f"data/{number:0100}", "as submitted")
    batch = sh.submit_script(f"{gate.wait}\necho $GRID_ATTEMPT > ran", "transfer_input_files = data")
    sh.await_status(batch, RUNNING)
    edited = sh.write(f"data/{0:0100}", "edited since")
    lose_blobs(node)
    gate.open()
    sh.finish(batch)
    assert sh.read("ran") == "1\n"
    assert edited.read_text() == "edited since"
