"""A machine that fails jobs is told from jobs that fail."""

import pytest

from pool import COMPLETED, HELD, RUNNING, make_folder
from processes import eventually

FAILS_ON_BAD = '[ $GRID_NODE != bad ] || exit 7'


@pytest.fixture
def trio(pool):
    for name in ("good1", "good2", "bad"):
        pool.add(name)
    pool.settle()
    return pool


def starts(ads):
    return sum(ad["NumJobStarts"] for ad in ads)


def test_a_black_hole_is_benched_eats_no_job_and_returns(trio):
    sh, gate = trio["good1"].shell(), trio.gate()
    batch = sh.submit_script(f"{FAILS_ON_BAD}; {gate.wait}", count=30)
    eventually(lambda: "benched for this batch" in sh.grid(f"why {batch}.29").stdout, "a pause")
    assert 3 <= sum(ad["JobStatus"] == COMPLETED for ad in sh.json(f"jobs {batch}")) <= 8

    sh.grid("config set lease 4s")
    gate.open()
    assert {ad["LastRemoteHost"] for ad in sh.finish(batch)} == {"good1", "good2"}
    row = trio.status()["bad"]
    assert row["state"] == "drained"
    assert all(words in row["reason"] for words in ("benched", "exited with status 7", "probation in"))
    assert sh.finish(sh.submit_script("true", trio["bad"].only_here))[0]["LastRemoteHost"] == "bad"
    assert (trio.status()["bad"]["state"], trio.status()["bad"]["reason"]) == ("ready", "")


def test_all_of_many_failures_on_a_benched_machine_run_again(pool):
    sh, gate = pool.add("good", "--set cpus=4").shell(), pool.gate()
    pool.add("bad", "--set cpus=80 --set memory=80G")
    pool.settle()
    batch = sh.submit_script(f"{FAILS_ON_BAD}; {gate.wait}", count=84)
    eventually(lambda: sum(ad["JobStatus"] == COMPLETED for ad in sh.json(f"jobs {batch}")) == 80, "failures")
    gate.open()
    assert {ad["LastRemoteHost"] for ad in sh.finish(batch)} == {"good"}


def test_a_machine_that_works_for_others_is_benched_for_one_person(trio):
    sh, gate = trio["good1"].shell(), trio.gate()
    theirs = sh.submit_script(gate.wait, "grid_person = bob", trio["bad"].only_here)
    sh.await_status(theirs, RUNNING)
    sh.finish(sh.submit_script(FAILS_ON_BAD, "grid_person = ada", 'rank = Machine == "bad"',
                               "max_retries = 1", "grid_max_running = 1", count=6))
    trio.await_state(trio["bad"], "drained", via=sh.node)
    gate.open()
    sh.finish(theirs)
    row = trio.status()["bad"]
    assert row["state"] == "ready" and "(ada)" in row["reason"]
    hers = sh.submit_script("true", "grid_person = ada", trio["bad"].only_here)
    sh.finish(sh.submit_script("true", "grid_person = bob", trio["bad"].only_here))
    assert "benched" in sh.job(hers)["WaitReason"]


def test_a_retry_that_a_benched_machine_took_is_given_back(pool):
    sh, gate = pool.add("good").shell(), pool.gate()
    bad = pool.add("bad", "--set cpus=4")
    pool.settle()
    stumble = f'[ "${{GRID_JOB_ID#*.}}/$GRID_ATTEMPT" != 3/2 ] || {{ {gate.wait}; exit 1; }}'
    batch = sh.submit_script(f"{FAILS_ON_BAD}; {stumble}", 'rank = Machine == "bad"', "max_retries = 1",
                             count=4)
    pool.await_state(bad, "drained", via=sh.node)
    gate.open()
    assert [ad["NumJobStarts"] for ad in sh.finish(batch)] == [2, 2, 2, 3]


@pytest.mark.parametrize("script, commands, most_starts", [
    ("exit 1", [], 40),
    ("exit 1", ["max_retries = 1"], 80),
    ('exit $((${GRID_JOB_ID#*.} % 2))', [], 44),
])
def test_bad_jobs_bench_no_machine_and_are_not_run_again(lab, sh, script, commands, most_starts):
    batch = sh.submit_script(script, *commands, count=40)
    sh.grid(f"wait {batch}", status=1)
    assert starts(sh.json(f"jobs {batch}")) <= most_starts
    assert {(row["state"], row["reason"]) for row in lab.status().values()} == {("ready", "")}


@pytest.mark.root
def test_a_job_that_one_machine_cannot_start_goes_to_another(trio):
    sh, folder = trio["good1"].shell(), make_folder(trio.folder, mode=0o755)
    (folder / "sh").symlink_to("/bin/sh")
    trio["bad"].machine.sh(f"mount -t tmpfs tmpfs {folder}")
    sh.write("job.sh", f"#!{folder}/sh\n", 0o755)
    (ad,) = sh.finish(sh.submit('executable = job.sh\nrank = Machine == "bad"\nqueue\n'))
    assert (ad["NumJobStarts"], ad["GridAvoid"]) == (1, "bad")


def test_a_job_that_no_machine_can_start_is_held_after_three(lab, sh):
    sh.write("job.sh", "#!/no/such/shell\n", 0o755)
    (ad,) = sh.await_status(sh.submit("executable = job.sh\nqueue\n"), HELD)
    assert "/no/such/shell" in ad["HoldReason"]
    assert len(ad["GridAvoid"].split(",")) == 2
