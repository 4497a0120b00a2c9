"""jobs, why, watch, edit, retry and usage, the warnings of a submit, and who may see or change what."""

import json
import re
from contextlib import contextmanager

import pytest

import api
from pool import ALICE, BOB, COMPLETED, HELD, RUNNING, WAITING
from processes import eventually

NOWHERE = 'requirements = AALL_TIER == "moon"'


@contextmanager
def person(pool, name):
    pool.environment = {"GRID_PERSON": name}
    try:
        yield
    finally:
        pool.environment = {}


def rows(text):
    """A table from a pipe, as a dict for each line."""
    head, *lines = text.splitlines()
    starts = [(match.group(), match.start()) for match in re.finditer(r"\S+( \S+)*", head)]
    ends = [start for _, start in starts[1:]] + [None]
    return [{name: line[start:end].strip() for (name, start), end in zip(starts, ends)} for line in lines]


def in_order(text, *parts):
    assert re.search(".*".join(map(re.escape, parts)), text, re.DOTALL), text


def test_jobs_has_a_line_for_each_batch(lab, sh):
    gate = lab.gate()
    with person(lab, "ada"):
        sweep = sh.submit_script(f'[ $1 -ge 2 ] || exit $1\n{gate.wait}', "arguments = $(ProcId)",
                                 "batch_name = the sweep", lab["desk1"].only_here, count=7)
    stuck = sh.submit_script("true", NOWHERE, count=50)

    def settled():
        first, _ = table = rows(sh.grid("jobs").stdout)
        return (first["DONE"], first["FAILED"], first["RUN"]) == ("1", "1", "2") and table
    first, second = eventually(settled, "two jobs to end, and two to run")
    assert [first[name] for name in ("ID", "PERSON", "NAME", "JOBS", "WAIT")] == [
        str(sweep), "ada", "the sweep", "7", "3"]
    assert (second["PERSON"], second["NAME"], second["WAIT"]) == (str(sh.folder), "job.sh", "50")
    assert "moon" in second["NOTE"]

    assert [row["STATE"] for row in rows(sh.grid(f"jobs --each {sweep}").stdout)] == [
        "done", "exit 1", "running", "running", "waiting", "waiting", "waiting"]
    assert [row["ID"] for row in rows(sh.grid(f"jobs {stuck}.5").stdout)] == [f"{stuck}.5"]
    assert all(ad["WaitReason"] for ad in sh.json(f"jobs {sweep}") if ad["JobStatus"] == WAITING)


def test_huge_batches_are_listed_at_once_and_in_pages(pool):
    node = pool.add("alone")
    with api.connect(node) as client:
        made = [client.ask("submit", key=f"page {i}", command=["/bin/true"], count=5_000_000,
                           attributes={"Requirements": "false"})["cluster"] for i in range(3)]
        pages = [client.ask("batches")]
        while pages[-1]["next"]:
            pages.append(client.ask("batches", after=pages[-1]["next"]))
        assert len(pages) > 1
        assert [batch["cluster"] for page in pages for batch in page["batches"]] == made
        (some,) = client.ask("batches", ids=[f"{made[0]}.1", f"{made[0]}.9", f"{made[0]}.1"])["batches"]
        assert (some["jobs"], some["idle"]) == (2, 2)
    assert [row["WAIT"] for row in rows(node.shell().grid("jobs").stdout)] == ["5000000"] * 3


def test_why_counts_the_machines_that_each_clause_rules_out(sh):
    sh.write("job.sub",
             'executable = /bin/true\nrequest_cpus = 8\nrequirements = AALL_TIER =!= "server"\nqueue')
    submitted = sh.grid("submit job.sub")
    assert "will wait" in submitted.stderr
    batch = submitted.stdout.split()[-1].rstrip(".")
    prospects = sh.json(f"why {batch}")["prospects"]
    ruled_out = {hurdle["what"]: hurdle["rules_out"] for hurdle in prospects["hurdles"]}
    assert prospects["machines"] == 5 and prospects["hurdles"][-1]["leaves"] == 0
    assert [count for what, count in ruled_out.items() if "AALL_TIER" in what] == [2]
    assert [count for what, count in ruled_out.items() if "8" in what] == [4]
    in_order(sh.grid(f"why {batch}").stdout, "is waiting", "Of 5 machines", "RULES OUT", "request_cpus=")


def test_why_says_who_is_ahead_and_when_a_job_starts(lab, sh):
    gate, place = lab.gate(), lab["desk1"].only_here
    limit = "allowed_execute_duration = 600"
    with person(lab, "first"):
        running = sh.submit_script(gate.wait, place, limit, count=2)
        sh.await_status(running, RUNNING)
    with person(lab, "second"):
        sh.submit_script(gate.wait, place, limit)
    with person(lab, "first"):
        late = sh.submit_script(gate.wait, place, limit)
    ad = sh.job(late)
    assert ad["QDate"] < ad["EstimatedStartDate"] < ad["QDate"] + 1300
    told = sh.grid(f"why {late}").stdout
    in_order(told, "is waiting", "should start in about", "Ahead of it", "second")
    assert "grid edit" not in told
    assert "starts in about" in sh.grid(f"jobs {late}").stdout
    in_order(sh.grid(f"why {running}.0").stdout, "running on desk1", f"grid logs --follow {running}.0")


def test_a_crash_is_told_before_the_output_that_it_did_not_write(sh):
    batch = sh.submit_script("echo 'early words' >&2; echo 'no such column: age' >&2; exit 3",
                             "transfer_output_files = result.json")
    story = ("exited with status 3", "early words", "no such column: age", "result.json")
    in_order(sh.grid(f"wait {batch}", status=1).stderr, *story)
    in_order(sh.grid(f"why {batch}").stdout, *story, f"grid retry {batch}.0")


def test_why_groups_failures_and_retry_reruns_only_those(lab, sh):
    # On one machine, because failures in a row are otherwise tried on another.
    mended = lab.gate()
    batch = sh.submit_script(f"""
        [ ! -e {mended.path} ] || exit 0
        case $(($1 % 4)) in
            0) echo "cannot open part-$1.csv at 0x$$ab" >&2; exit 1;;
            1) if [ $1 = 1 ]; then kill -SEGV $$; fi;;
            2) if [ $1 -lt 8 ]; then echo "division by zero" >&2; exit 1; fi;;
        esac""", "arguments = $(ProcId)", lab["rack1"].only_here, count=28)
    assert f"grid why {batch}" in sh.grid(f"wait {batch}", status=1).stderr
    causes = sh.json(f"why {batch}")["causes"]
    assert [(cause["count"], cause["examples"][0]) for cause in causes] == [
        (7, f"{batch}.0"), (2, f"{batch}.2"), (1, f"{batch}.1")]
    in_order(sh.grid(f"why {batch}").stdout, "18 done, 10 failed", "7 jobs exited with status 1",
             "part-0.csv", f"grid retry {batch}  # also for", "2 jobs exited", "division by zero",
             f"grid retry {batch}.2 {batch}.6\n", "SIGSEGV")

    mended.open()
    assert sh.grid(f"retry {batch} --memory 300M").stdout == "Queued 10 jobs again.\n"
    ads = sh.finish(batch)
    again = [ad["ProcId"] for ad in ads if ad["NumJobStarts"] == 2]
    assert again == [0, 1, 2, 4, 6, 8, 12, 16, 20, 24]
    assert [ad["ProcId"] for ad in ads if ad.get("RequestMemory") == 300] == again
    in_order(sh.grid(f"why {batch}.1").stdout, "succeeded on", "ATTEMPT", "SIGSEGV", "exited with status 0")
    sh.refused(f"retry {batch}", f"no job of {batch} has failed")


def test_why_blames_the_one_machine_where_jobs_fail(sh):
    batch = sh.submit_script('[ $GRID_NODE != desk1 ]', 'requirements = Machine == "$(where)"\n'
                             "queue where in desk1 rack1 desk1\nwhere = rack2")
    sh.grid(f"wait {batch}", status=1)
    in_order(sh.grid(f"why {batch}").stdout, "2 jobs exited with status 1, all on desk1", "--avoid desk1")


def test_why_reads_a_batch_in_many_pieces_page_by_page(pool):
    sh = pool.add("alone").shell()
    batch = sh.submit_script("true", NOWHERE, count=9000)
    with api.connect(sh.node) as client:
        client.ask("hold", ids=[f"{batch}.{proc}" for proc in range(0, 5000, 2)], reason="even")
        client.ask("hold", ids=[f"{batch}.{proc}" for proc in range(8000, 8003)], reason="late")
        assert client.ask("why", id=str(batch))["next"]
    answer = sh.json(f"why {batch}")
    assert [(cause["count"], cause["hold_reason"][:4]) for cause in answer["causes"]] == [
        (2500, "even"), (3, "late")]
    assert answer["waiting"] == f"{batch}.1"


def test_limits_are_explained_with_the_command_that_fixes_them(sh):
    sh.write("job.sub", "executable = /bin/sleep\narguments = 60\nqueue 2\n")
    batch = sh.json("submit --time 1s job.sub")["cluster"]
    assert "time limit of 1s" in sh.grid(f"wait {batch}", status=1).stderr
    in_order(sh.grid(f"why {batch}").stdout, "2 jobs ran out of time", f"grid retry {batch} --time 2s")
    sh.grid(f"retry {batch} --time 1h Arguments='\"0\"'")
    sh.finish(batch)


def test_wait_and_run_mention_a_rerun_for_memory(sh):
    hog = "import time; kept = b'x' * (90 << 20); time.sleep(1.5)"
    process = sh.start(f'run --memory 80M -- python3 -c "{hog}"')
    sh.write("hog.py", hog)
    batch = sh.submit("executable = /usr/bin/python3\narguments = hog.py\ntransfer_input_files = hog.py\n"
                      "request_memory = 80M\nqueue")
    assert "ran out of memory" in sh.grid(f"wait {batch}").stderr
    in_order(sh.grid(f"why {batch}").stdout, "succeeded", "80 MiB", "ran out of memory", "160 MiB")
    assert "ran out of memory" in process.communicate()[1]
    assert process.returncode == 0


def test_run_shows_every_attempt(sh):
    result = sh.grid("run --retries 2 -- sh -c 'echo try $GRID_ATTEMPT; exit 1'", status=1)
    assert result.stdout == "try 1\ntry 2\ntry 3\n"
    in_order(result.stderr, "attempt 2", "attempt 3")


def test_retries_end_at_the_job_s_own_success_code(sh):
    sh.write("job.sub", "executable = /bin/false\n+JobSuccessExitCode = 1\nqueue\n")
    (ad,) = sh.finish(sh.json("submit --retries 3 job.sub")["cluster"])
    assert ad["NumJobStarts"] == 1


def test_more_time_than_the_pool_allows_gets_a_warning(pool):
    sh = pool.add("alone").shell()
    sh.grid("config set max_time 1h")
    in_order(sh.grid("run --time 2h true").stderr, "warning", "asks for 2h", "max_time", "1h")
    assert sh.grid("run --time 1h true").stderr == ""


def test_an_edit_that_ends_a_vain_wait_needs_no_release(sh):
    failing = sh.submit_script("exit 1")
    sh.write("job.sub", "executable = /bin/true\nqueue\n")
    batch = sh.json(f"submit --after {failing} job.sub")["cluster"]
    sh.await_status(batch, HELD)
    assert f"grid edit {batch} --after none" in sh.grid(f"why {batch}").stdout
    assert sh.grid(f"edit {batch} --after none").stderr == ""
    sh.await_status(batch, COMPLETED)


def test_edit_changes_what_waits_and_says_what_it_could_not(lab, sh):
    gate = lab.gate()
    batch = sh.submit_script(gate.wait, lab["desk1"].only_here, count=5)
    sh.await_status(f"{batch}.0 {batch}.1", RUNNING)
    edited = sh.grid(f"edit {batch} request_memory=2T +Tag='\"x\"' --priority -3")
    assert edited.stdout == "Changed 3 jobs; 2 could not be changed, having started or ended.\n"
    assert "will wait" in edited.stderr and "2 TiB" in edited.stderr
    ad = sh.job(f"{batch}.4")
    assert (ad["RequestMemory"], ad["Tag"], ad["JobPrio"]) == (2 << 20, "x", -3)
    assert "Tag" not in sh.job(f"{batch}.0")
    sh.refused(f"edit {batch}.0 --cpus 2", f"no job of {batch}.0 is waiting or held")

    mended = sh.grid(f"edit {batch} --memory 100M --json")
    assert (json.loads(mended.stdout), mended.stderr) == ({"changed": 3, "unchanged": 2}, "")
    gate.open()
    sh.finish(batch)


def test_bad_input_is_named_and_changes_nothing(sh):
    first = sh.submit_script("true", NOWHERE)
    second = sh.json(f"submit --after {first} job.sub")["cluster"]
    before = sh.json("jobs")
    for line, status, *words in [
            ("why 999999", 1, "no batch 999999"),
            (f"why {first}.5", 1, f"no job {first}.5"),
            (f"watch {first} 999999", 1, "no batch 999999"),
            ("retry 999999", 1, "no batch 999999"),
            (f"edit {first} 999999 --cpus 2", 1, "no batch 999999"),
            ("submit --after 999999 job.sub", 1, "999999"),
            ("run --after-any 999999 -- true", 1, "999999"),
            (f"edit {first} --cpus 2 --after {second}", 1, "cycle", str(second)),
            (f"edit {first} --after {first}", 1, str(first)),
            (f"edit {first} --avoid desk1,nosuch", 1, "no machine nosuch"),
            (f"edit {first} request_memory=4X", 2, "request_memory", '"4X" is not a size'),
            (f"edit {first} request_memroy=4G", 2, "did you mean request_memory?"),
            (f"edit {first} Owner='\"eve\"'", 1, "Owner cannot be changed"),
            ("submit --time 2w job.sub", 2, '"2w" is not a duration'),
            ("usage --since yesterday", 2, '"yesterday" is not a duration')]:
        sh.refused(line, *words, status=status)
    assert sh.json("jobs") == before


def test_removing_all_keeps_to_one_person(lab, sh):
    batches = {}
    for name in ("ada", "bo", "cy"):
        with person(lab, name):
            batches[name] = sh.submit_script("true", NOWHERE)
    sh.refused("rm --all", "ada", "--everyone")
    with person(lab, "bo"):
        assert sh.grid("rm --all").stdout == "Removed 1 job of bo's.\n"
        assert [ad["Person"] for ad in sh.json("jobs")] == ["ada", "cy"]
        assert sh.json("rm --all --everyone") == {"changed": 2}


def test_usage_counts_ended_and_running_jobs_by_person(lab, sh):
    gate = lab.gate()
    with person(lab, "counted"):
        (ad,) = sh.finish(sh.submit_script("sleep 0.3", "request_cpus = 2"))

        def own():
            return next(row for row in sh.json("usage --since 1h") if row["person"] == "counted")
        assert own()["cpu_seconds"] == pytest.approx(2 * ad["RemoteWallClockTime"])
        assert own()["attempts"] == 1 and own()["efficiency"] < 0.5
        sh.await_status(sh.submit_script(gate.wait, "request_cpus = 11"), RUNNING)
    eventually(lambda: own()["cpu_seconds"] > 2 * ad["RemoteWallClockTime"] + 1, "the running job to count")
    row = next(row for row in rows(sh.grid("usage").stdout) if row["WHO"] == "counted")
    assert (row["RUN"], row["CORES"], row["SHARE"], row["WEIGHT"]) == ("1", "11", "25%", "1")


def test_watch_on_a_pipe_prints_a_line_for_each_change(lab, sh):
    gate = lab.gate()
    batch = sh.submit_script(gate.wait, count=2)
    sh.await_status(batch, RUNNING)
    watch = sh.start("watch")
    assert watch.stdout.readline().startswith(f"batch {batch}: 2 running")
    gate.open()
    assert watch.stdout.read().endswith(f"batch {batch}: 2 done\n")
    assert watch.wait() == 0
    assert json.loads(sh.grid(f"watch --json {batch}").stdout)["succeeded"] == 2


def test_an_argument_that_is_not_sent_gets_a_warning(sh):
    sh.write("data.csv", "1\n")
    forgot = sh.grid("run -- cat data.csv", status=1)
    in_order(forgot.stderr, "warning: the argument data.csv", "--input data.csv", "No such file")
    assert sh.grid("run --input data.csv -- cat data.csv /etc/passwd").stderr == ""
    sh.write("job.sub", "executable = /bin/true\narguments = --from=data.csv\nqueue\n")
    assert "transfer_input_files" in sh.grid("submit job.sub").stderr


def test_run_warns_at_once_if_no_machine_can_match(sh):
    process = sh.start("run --cpus 64 -- true")
    line = process.stderr.readline()
    process.terminate()
    process.communicate()
    assert "warning" in line and "64" in line and "rack2" in line


@pytest.mark.root
def test_others_see_no_secrets_and_change_nothing(lab):
    alice, bob = lab["desk1"].shell(ALICE), lab["rack1"].shell(BOB)
    batch = alice.submit_script(
        'echo "denied: $TOKEN" >&2; exit 1', "environment = TOKEN=swordfish", '+Copy = "$(environment)"',
        "arguments = $(ProcId)", "on_exit_hold = ProcId == 1", "on_exit_hold_reason = Environment", count=2)
    alice.await_status(f"{batch}.0", COMPLETED)
    alice.await_status(f"{batch}.1", HELD)
    for line in (f"why {batch}", f"why {batch}.0", f"why {batch}.1", f"wait {batch}", f"wait {batch}.1",
                 f"jobs {batch}", f"jobs --each {batch}", f"watch {batch}", f"history {batch}"):
        for flag in ("", " --json"):
            shown = {who: who.grid(line + flag, status=None) for who in (alice, bob)}
            assert "swordfish" in shown[alice].stdout + shown[alice].stderr, line
            assert shown[bob].returncode == shown[alice].returncode
            assert "swordfish" not in shown[bob].stdout + shown[bob].stderr, line
    for line in ("retry {}", "edit {} --cpus 2", "release {}", "hold {}", "rm {}", "logs {}.0", "fetch {}"):
        bob.refused(line.format(batch), f"batch {batch} belongs to")
    assert [ad["JobStatus"] for ad in alice.json(f"jobs {batch}")] == [COMPLETED, HELD]
    assert "swordfish" in lab["rack1"].admin.grid(f"why {batch}.0").stdout


def test_without_a_majority_the_answers_come_from_a_copy(pool):
    sh = pool.grow_to(3).nodes[0].shell()
    failed = sh.submit_script("echo 'last words' >&2; exit 2")
    sh.grid(f"wait {failed}", status=1)
    waiting = sh.submit_script("true", NOWHERE, count=2)
    eventually(lambda: sh.json("status")["spare_voters"] == 1, "three voters")
    for node in pool.nodes[1:]:
        node.kill()
    eventually(lambda: sh.json("status")["spare_voters"] < 0, "the majority to be missed")
    for line, word in ((f"why {failed}", "last words"), (f"why {waiting}", "no majority"),
                       ("jobs", "no majority"), ("usage", sh.folder.name)):
        answer = sh.grid(line)
        assert word in answer.stdout and "stale" in answer.stderr
