"""Batches that wait for other batches, or for single jobs."""

from pool import COMPLETED, HELD, WAITING
from processes import eventually


def test_a_batch_starts_once_what_it_waits_for_has_succeeded(lab, sh):
    gate, later = lab.gate(), lab.gate()
    first = sh.submit_script(f'{gate.wait}; [ "${{GRID_JOB_ID#*.}}" = 0 ] || {later.wait}', count=2)
    after_job = sh.submit_script("true", f"grid_after = {first}.0")
    after_batch = sh.json(f"submit --after {first} job.sub")["cluster"]
    assert sh.job(after_job)["WaitReason"] == f"waiting for job {first}.0 to succeed"
    gate.open()
    sh.finish(after_job)
    assert sh.job(after_batch)["WaitReason"] == f"waiting for batch {first} to succeed"
    later.open()
    sh.finish(after_batch)


def test_a_failure_holds_the_chain_until_a_retry_succeeds(sh):
    first = sh.submit_script("[ $GRID_ATTEMPT = 2 ]")
    second = sh.submit_script("true", f"grid_after = {first}")
    third = sh.submit_script("true", f"grid_after = {second}")
    sh.finish(sh.submit_script("true", f"grid_after_any = {first}"))
    assert f"grid why {second}" in sh.grid(f"wait {third}", status=1).stderr
    ad = sh.job(second)
    assert ad["JobStatus"] == HELD and f"grid retry {first}" in ad["HoldReason"]

    sh.grid(f"release {second}")
    assert sh.await_status(second, HELD)[0]["NumJobStarts"] == 0
    sh.grid(f"retry {first}")
    sh.await_status(third, COMPLETED)


def test_an_edit_frees_a_batch_whose_dependency_was_removed(sh):
    first = sh.submit_script("true", "hold = true")
    second = sh.submit_script("true", f"grid_after = {first}", count=3)
    assert "it has held jobs" in sh.job(f"{second}.2")["WaitReason"]
    sh.grid(f"rm {first}")
    cure = f"edit {second} --after none"
    assert cure in sh.await_status(second, HELD)[0]["HoldReason"]
    sh.grid(cure)
    sh.await_status(second, COMPLETED)


def test_unknown_ids_and_cycles_are_refused(sh):
    first = sh.submit_script("true", "hold = true")
    second = sh.submit_script("true", f"grid_after = {first}")
    third = sh.submit_script("true", f"grid_after_any = {second}.0")
    for line, words in [("grid_after = 987654", "no batch 987654"),
                        (f"grid_after_any = {first}.1", f"{first}.1"),
                        ("grid_after = $(Cluster)", "itself"), ("grid_after = soon", "soon"),
                        (f"grid_after = {first}.$(Process)", "differs between")]:
        sh.write("bad.sub", f"executable = /bin/true\n{line}\nqueue 2\n")
        sh.refused("submit bad.sub", words)
    sh.refused(f"edit {first} --after {third}", "cycle", f"{third} waits for {second} waits for {first}")
    sh.refused(f"edit {first} --after {first}", "itself")
    assert [ad["ClusterId"] for ad in sh.json("jobs")] == [first, second, third]
    sh.grid(f"release {first}")
    sh.finish(third)


def test_a_batch_is_not_forgotten_while_another_depends_on_it(pool):
    node = pool.add("solo")
    sh = node.shell()
    needed, other = sh.submit_script("true"), sh.submit_script("true")
    last = sh.submit_script("true", f"grid_after = {needed}", "requirements = false")
    sh.finish(f"{needed} {other}")
    sh.grid("config set history 1s")
    eventually(lambda: sh.grid(f"jobs {other}", status=None).returncode == 1, "a batch to be forgotten")
    node.kill()
    node.restart()
    assert [sh.job(batch)["JobStatus"] for batch in (needed, last)] == [COMPLETED, WAITING]
    assert "to succeed" not in sh.job(last)["WaitReason"]
