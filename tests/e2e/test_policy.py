"""Retries, policy expressions and limits: what becomes of a job that does not simply succeed."""

import re

import pytest

from pool import COMPLETED, HELD, REMOVED, RUNNING, WAITING
from processes import eventually


def hog(megabytes):
    """A script that uses that much. If it was given less, it stays for a machine that polls to notice."""
    return (f"exec /usr/bin/python3 -c \"import time; x = b'x' * ({megabytes} << 20); "
            f"time.sleep(1000 * ($GRID_MEMORY_MB < {megabytes}))\"")


def ads_after(sh, batch):
    """Of a batch that does not succeed."""
    sh.grid(f"wait {batch}", status=1)
    return sh.json(f"jobs {batch}")


def await_ad(sh, job_id, condition, what):
    return eventually(lambda: condition(ad := sh.job(job_id)) and ad, what)


def test_a_retry_runs_on_another_machine_and_only_its_files_arrive(sh):
    batch = sh.submit_script('echo $GRID_NODE; touch try$GRID_ATTEMPT; [ $GRID_ATTEMPT = 2 ]',
                             "max_retries = 3", 'rank = Machine == "rack1"', "output = out", "log = log")
    (ad,) = sh.finish(batch)
    assert (ad["NumJobStarts"], ad["NumJobCompletions"]) == (2, 2)
    assert sh.grid(f"logs --attempt 1 {batch}").stdout == "rack1\n" != sh.read("out")
    assert sh.files() == {"job.sh", "job.sub", "out", "log", "try2"}
    assert sh.log_events("log") == {0: ["000", "001", "004", "001", "005"]}
    assert "retry 1 of 3" in sh.read("log")


@pytest.mark.parametrize("commands, status, starts, verdict", [
    ([], 3, 1, 1),
    (["max_retries = 2"], 3, 3, 1),
    (["max_retries = 2", "retry_until = 3"], 3, 1, 1),
    (["max_retries = 2", "success_exit_code = 3"], 3, 1, 0),
    (["max_retries = 1", "success_exit_code = 3"], 0, 2, 1),
    (["on_exit_remove = NumJobStarts >= 2"], 0, 2, 0),
    (["on_exit_remove = NoSuchAttribute", "on_exit_hold = 1 / 0"], 0, 1, 0),
])
def test_exit_policy(sh, commands, status, starts, verdict):
    batch = sh.submit_script(f"exit {status}", *commands)
    sh.grid(f"wait {batch}", status=verdict)
    ad = sh.job(batch)
    assert (ad["JobStatus"], ad["ExitCode"], ad["NumJobStarts"]) == (COMPLETED, status, starts)


def test_policy_commands_draw_no_warning(sh):
    sh.write("job.sub", "executable = /bin/true\nmax_retries = 1\nperiodic_hold = NumJobStarts > 5\n"
                        "allowed_job_duration = 1h\nmax_materialize = 2\nqueue\n")
    assert "act on" not in sh.grid("submit --wait job.sub").stderr
    sh.write("job.sub", "executable = /bin/true\nallowed_job_duration = 2 fortnights\nqueue\n")
    sh.refused("submit job.sub", "allowed_job_duration", "fortnights")


def test_a_job_that_always_reruns_pauses_and_says_so(sh):
    batch = sh.submit_script("true", "on_exit_remove = false")
    ad = await_ad(sh, batch, lambda ad: "pausing for 2s" in ad.get("WaitReason", ""), "a long pause")
    assert "on_exit_remove was false" in ad["WaitReason"]
    assert ad["NumJobStarts"] >= 4


def test_a_job_held_at_its_exit_is_released_by_its_own_policy(sh):
    batch = sh.submit_script("exit $((GRID_ATTEMPT + 4))", "on_exit_hold = ExitCode != 0",
                             'on_exit_hold_reason = strcat("status ", ExitCode)', "log = log",
                             "on_exit_hold_subcode = ExitCode", "periodic_release = HoldReasonSubCode == 5")
    ad = await_ad(sh, batch, lambda ad: ad.get("HoldReasonSubCode") == 6, "the second hold")
    assert (ad["HoldReason"], ad["HoldReasonCode"], ad["NumJobStarts"]) == ("status 6", 3, 2)
    sh.grid(f"wait {batch}", status=1)
    assert sh.log_events("log") == {0: ["000", "001", "012", "013", "001", "012"]}


def test_periodic_expressions_act_on_running_jobs(sh):
    batch = sh.submit_script(
        "[ $GRID_ATTEMPT = 2 ] || sleep 1000", "periodic_hold = ProcId == 0 && MemoryUsage > 0",
        'periodic_hold_reason = "too large"', "periodic_remove = ProcId == 1 && RemoteWallClockTime > 1",
        "periodic_vacate = ProcId == 2 && NumJobStarts == 1", count=3)
    held, removed, vacated = ads_after(sh, batch)
    assert (held["JobStatus"], held["HoldReason"]) == (HELD, "too large")
    assert removed["JobStatus"] == REMOVED and "periodic_remove" in removed["RemoveReason"]
    assert (vacated["JobStatus"], vacated["NumJobStarts"]) == (COMPLETED, 2)


def test_periodic_expressions_reach_all_of_a_long_queue_at_once(sh):
    batch = sh.submit("executable = /bin/true\nrequirements = false\n+Doomed = true\n"
                      "periodic_remove = Doomed && JobStatus == 5\nqueue 200000\n")
    sh.grid(f"edit {batch}.7 Doomed=false")
    sh.grid(f"hold {batch}")
    sh.await_status(f"{batch}.199999", REMOVED)
    assert [sh.job(f"{batch}.{proc}")["JobStatus"] for proc in (6, 7, 8)] == [REMOVED, HELD, REMOVED]


def test_periodic_release_leaves_a_users_own_hold(sh):
    batch = sh.submit("executable = /bin/true\nrequirements = false\n"
                      "periodic_release = true\nperiodic_remove = JobStatus == 5\nqueue\n")
    sh.grid(f"hold {batch}")
    sh.await_status(batch, REMOVED)  # a release would have come first


def test_an_edit_can_add_a_periodic_expression(sh):
    batch = sh.submit("executable = /bin/true\nrequirements = false\nqueue 2\n")
    sh.grid(f"edit {batch}.1 PeriodicHold=true")
    sh.await_status(f"{batch}.1", HELD)
    assert sh.job(f"{batch}.0")["JobStatus"] == WAITING


def cure_of(ad):
    return re.search(r"`grid (retry [^`]*)`", ad["HoldReason"])[1]


def test_a_job_that_runs_out_of_memory_gets_double(sh):
    batch = sh.submit_script(hog(70), "request_memory = 50M", "max_retries = 0", "log = log")
    assert "ran out of memory once, and ran again with 100 MiB" in sh.grid(f"wait {batch}").stderr
    ad = sh.job(batch)
    assert (ad["RequestMemory"], ad["NumJobStarts"], ad["NumJobCompletions"]) == (100, 2, 1)
    assert "runs again with 100 MiB" in sh.read("log")


def test_after_two_doublings_it_is_held_with_a_cure_that_works(sh):
    batch = sh.submit_script(hog(140), "request_memory = 30M")
    (ad,) = ads_after(sh, batch)
    assert (ad["JobStatus"], ad["HoldReasonCode"], ad["NumJobStarts"]) == (HELD, 34, 3)
    assert "limit 120 MiB, peak 1" in ad["HoldReason"]
    assert cure_of(ad) == f"retry {batch}.0 --memory 240M"
    sh.grid(cure_of(ad))
    sh.finish(batch)


def test_a_job_over_its_time_is_held_with_a_cure_that_works(sh):
    batch = sh.submit_script("[ $GRID_ATTEMPT = 2 ] || sleep 1000", "allowed_execute_duration = 1",
                             "max_retries = 5")
    (ad,) = ads_after(sh, batch)
    assert (ad["HoldReasonCode"], cure_of(ad)) == (47, f"retry {batch}.0 --time 2s")
    sh.grid(cure_of(ad))
    assert sh.finish(batch)[0]["AllowedExecuteDuration"] == 2


def test_a_job_over_its_disk_is_held_with_a_cure_that_works(sh):
    batch = sh.submit_script("head -c 3M /dev/urandom > data", "request_disk = 1M")
    (ad,) = ads_after(sh, batch)
    assert ad["HoldReasonCode"] == 34 and "request_disk (limit 1 MiB" in ad["HoldReason"]
    sh.grid(cure_of(ad))
    sh.finish(batch)


def test_pool_settings_turn_doubling_off_and_bound_time(pool):
    sh = pool.add("solo").shell()
    sh.grid("config set memory_doubling false")
    (ad,) = ads_after(sh, sh.submit_script(hog(70), "request_memory = 50M"))
    assert (ad["JobStatus"], ad["NumJobStarts"]) == (HELD, 1)
    sh.grid("config set max_time 1s")
    (ad,) = ads_after(sh, sh.submit_script("sleep 1000"))
    assert "the pool's time limit of 1s" in ad["HoldReason"]


def test_policies_and_dependencies_survive_the_coordinator(pool):
    pool.grow_to(3)
    coordinator, gate, last_gate = pool.coordinator(), pool.gate(), pool.gate()
    sh = pool.others(coordinator)[0].shell()
    here = sh.node.only_here
    first = sh.submit_script(f"[ $GRID_ATTEMPT = 1 ] || {gate.wait}; exit 1", "max_retries = 2", here)
    on_success = sh.submit_script("true", f"grid_after = {first}")
    on_end = sh.submit_script(last_gate.wait, f"grid_after_any = {first}", "periodic_remove = JobStatus == 2")
    await_ad(sh, first, lambda ad: (ad["JobStatus"], ad["NumJobStarts"]) == (RUNNING, 2), "the first retry")
    coordinator.lose_power()
    eventually(lambda: sh.grid("status --json", status=None).returncode == 0
               and pool.coordinator(via=sh.node) is not coordinator, "another coordinator")
    assert sh.job(on_end)["WaitReason"] == f"waiting for batch {first} to end"
    gate.open()
    assert ads_after(sh, first)[0]["NumJobStarts"] == 3
    sh.await_status(on_success, HELD)
    sh.await_status(on_end, REMOVED)
