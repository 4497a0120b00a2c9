"""A job is kept to what it asked for, and what it printed is kept whatever becomes of it."""

import os

import pytest

from pool import ALICE, HELD, RUNNING
from processes import eventually

HOG = "/usr/bin/python3 -c 'import time; data = b\"x\" * ({} << 20); time.sleep(600)'"
HOLD_FOR_RESOURCES = 34


def job_limits(pool, node):
    return eventually(lambda: pool.status()[node.name]["attributes"].get("JobLimits"), "a way to limit jobs")


def await_output(sh, job, text):
    eventually(lambda: sh.grid(f"logs {job}").stdout == text, f"{job} to print {text!r}")


def await_no_attempts(node):
    eventually(lambda: not os.listdir(node.folder / "state/attempts"), "the attempts' folders to go")


@pytest.mark.parametrize("way", ["cgroups", "polling", pytest.param("rootless", marks=pytest.mark.root)])
def test_memory_is_enforced(new_pool, way):
    pool = new_pool(uid=ALICE if way == "rootless" else None)
    node = pool.add("only", "--set cpus=2" + (" --set cgroups=false" if way == "polling" else ""))
    method, log = job_limits(pool, node), (node.folder / "node.log").read_text()
    assert f"job limits: {method}" in log
    if way == "cgroups" and method == "polling":
        pytest.skip(next(line for line in log.splitlines() if "job limits" in line))
    assert method.startswith("cgroup") if way == "cgroups" else method == "polling"
    sh = node.shell()
    sh.grid("config set memory_doubling false")
    sh.write("result", "good")

    hog = sh.submit_script(f"echo begun\necho half > result\n{HOG.format(200)} || true\nsleep 600",
                           "request_memory = 64M")
    writer = sh.submit_script("head -c 200M /dev/zero > /tmp/big", "request_memory = 64M")
    (ad,) = sh.await_status(hog, HELD)
    assert ad["HoldReasonCode"] == HOLD_FOR_RESOURCES and "ran out of memory (limit 64" in ad["HoldReason"]
    assert sh.grid(f"logs {hog}").stdout == "begun\n"
    assert sh.finish(writer)[0]["MemoryUsage"] < 32
    assert sh.read("result") == "good"


def test_limits_hold_while_the_node_is_down(pool):
    node, gate = pool.add("only"), pool.gate()
    sh = node.shell()
    sh.grid("config set memory_doubling false")
    batch = sh.submit_script(f"echo begun\n{gate.wait}\n{HOG.format(200)}", "request_memory = 64M")
    await_output(sh, batch, "begun\n")
    node.kill()
    gate.open()
    eventually(lambda: not pool.pids(), "the job and its launcher to end")
    node.restart()
    (ad,) = sh.await_status(batch, HELD)
    assert "ran out of memory" in ad["HoldReason"] and ad["NumJobStarts"] == 1


def test_limits_begin_once_an_earlier_launcher_has_no_jobs(pool):
    if "GRID_OLD_BINARY" not in os.environ:
        pytest.skip("needs an earlier release's program, named by GRID_OLD_BINARY")
    node, gate = pool.new_node("only"), pool.gate()
    node.binary = pool.install(os.environ["GRID_OLD_BINARY"])
    node.admin.grid(f"up {node.place} --set cpus=2")
    pool.nodes.append(node)
    if "JobLimits" in pool.status()["only"]["attributes"]:
        pytest.skip("needs a release that does not limit jobs")
    sh = node.shell()
    earlier = sh.submit_script(gate.wait)
    sh.await_status(earlier, RUNNING)
    node.kill()
    node.binary = pool.binary
    node.restart()
    assert job_limits(pool, node) == "none"
    sh.finish(sh.submit_script("true"))

    gate.open()
    assert sh.finish(earlier)[0]["NumJobStarts"] == 1
    eventually(lambda: job_limits(pool, node) != "none", "a new launcher")
    eventually(lambda: sh.json("status")["format"] >= 3, "the new format")
    sh.await_status(sh.submit_script(HOG.format(200), "request_memory = 16M"), HELD)


def test_a_bad_cgroups_setting_is_refused(pool):
    node = pool.new_node("only")
    node.admin.refused(f"up {node.place} --set cgroups=maybe", "maybe", "true", status=None)


def test_only_a_stated_disk_request_is_enforced(sh):
    script = "echo begun\nhead -c 5M /dev/zero > data"
    over = sh.submit_script(script + "\nsleep 600", "request_disk = 2M")
    (ad,) = sh.await_status(over, HELD)
    assert "request_disk (limit 2" in ad["HoldReason"] and "peak 5" in ad["HoldReason"]
    assert sh.grid(f"logs {over}").stdout == "begun\n"
    sh.await_status(sh.submit_script(script, "request_disk = 2M"), HELD)
    assert "data" not in sh.files()
    sh.finish(sh.submit_script(script))
    assert "data" in sh.files()


def test_a_job_out_of_time_returns_what_it_saves(sh):
    batch = sh.submit_script("trap 'echo saved > state; exit' TERM\nsleep 600 & wait",
                             "allowed_execute_duration = 2")
    assert "time limit" in sh.await_status(batch, HELD)[0]["HoldReason"]
    eventually(lambda: "state" in sh.files(), "the saved file")


def test_a_running_job_shows_its_use(sh):
    batch = sh.submit_script(HOG.format(100), "request_memory = 200M")
    eventually(lambda: 100 <= sh.job(batch).get("MemoryUsage", 0) < 150, "the job's memory to show")


def test_thread_counts_follow_the_cores_unless_the_job_sets_them(sh):
    script = "echo $OMP_NUM_THREADS $MKL_NUM_THREADS $OPENBLAS_NUM_THREADS $GOMAXPROCS ${OMP_THREAD_LIMIT:--}"
    plain = sh.submit_script(script, "request_cpus = 3")
    own = sh.submit_script(script, 'environment = "OMP_NUM_THREADS=8"')
    sh.finish(f"{plain} {own}")
    assert sh.grid(f"logs {plain}").stdout == "3 3 3 3 3\n"
    assert sh.grid(f"logs {own}").stdout == "8 1 1 1 -\n"


def test_a_crash_is_reported_before_the_output_that_it_did_not_write(sh):
    batch = sh.submit_script(r"""
        echo so far > partial
        seq 100000 >&2
        printf '10%%\r20%%\nbad byte \377 \033[2J\nKeyError: 7\n' >&2
        exit 3""", "transfer_output_files = partial, final")
    sh.grid(f"wait {batch}", status=1)
    said = sh.grid(f"why {batch}.0").stdout
    assert "bad byte \ufffd \\x1b[2J" in said and "99990" not in said
    assert said.index(" 3") < said.index("KeyError: 7") < said.index("declared output final")
    assert sh.read("partial") == "so far\n"
    assert sh.job(batch)["ExitCode"] == 3


@pytest.mark.parametrize("verb", ["rm", "hold"])
def test_a_stopped_job_keeps_its_logs_with_no_gap(lab, sh, verb):
    worker, numbers = lab["rack1"], "".join(f"{number}\n" for number in range(1, 50001))
    batch = sh.submit_script("trap 'echo ending >&2; exit' TERM\nsleep 600 &\nseq 50000\nwait",
                             worker.only_here)
    await_output(sh, batch, numbers)
    sh.grid(f"{verb} {batch}")

    def cleared_away():
        assert sh.grid(f"logs {batch}").stdout == numbers
        return not list((worker.folder / "state/attempts").glob(f"{batch}.*"))
    eventually(cleared_away, "the attempt's folder to go")
    elsewhere = sh.on(lab["bench"])
    assert elsewhere.grid(f"logs --follow {batch}").stdout == numbers
    assert elsewhere.grid(f"logs --stderr {batch}").stdout == "ending\n"


def test_only_the_end_of_a_removed_flood_is_kept(lab, sh):
    worker = lab["rack1"]
    batch = sh.submit_script("head -c 20M /dev/zero\necho last\nsleep 600", worker.only_here)
    eventually(lambda: sh.grid(f"logs {batch}").stdout.endswith("last\n"), "the flood")
    sh.grid(f"rm {batch}")
    await_no_attempts(worker)
    notice, rest = sh.grid(f"logs {batch}").stdout.split("\n", 1)
    assert "the first 4" in notice and len(rest) == 16 << 20 and rest.endswith("last\n")


def test_logs_are_followed_across_a_rerun(lab, sh):
    gate = lab.gate()
    batch = sh.submit_script(
        f"echo start $GRID_ATTEMPT\n{gate.wait}\necho go $GRID_ATTEMPT\n"
        f"[ $GRID_ATTEMPT = 2 ] || {HOG.format(200)}",
        "request_memory = 64M", lab["rack1"].only_here)
    follower = sh.on(lab["bench"]).start(f"logs --follow {batch}")
    assert follower.stdout.readline() == "start 1\n"
    gate.open()
    assert follower.stdout.read() == "go 1\nstart 2\ngo 2\n"
    assert follower.wait() == 0 and "attempt 2" in follower.stderr.read()
    assert sh.grid(f"logs --attempt 1 {batch}").stdout == "start 1\ngo 1\n"


def test_logs_outlast_the_machine_that_ran_them(pool):
    sh = pool.add("home", "--set cpus=0").shell()
    worker = pool.add("worker")
    batch = sh.submit_script("head -c 100000 /dev/zero | tr '\\0' $GRID_ATTEMPT\nsleep 600")
    await_output(sh, batch, "1" * 100000)
    worker.admin.grid("down")
    assert sh.grid(f"logs --attempt 1 {batch}").stdout == "1" * 100000

    worker.restart()
    sh.await_status(batch, RUNNING)
    await_output(sh, batch, "2" * 100000)
    worker.lose_power()
    sh.grid(f"rm {batch}")
    sh.refused(f"logs {batch}", "attempt 2", "only on worker, which is down", status=3)

    worker.restart()
    await_no_attempts(worker)
    worker.lose_power()
    assert sh.grid(f"logs {batch}").stdout == "2" * 100000
