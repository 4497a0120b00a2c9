"""jobs, history, wait, logs, rm, hold, release, run, eval and config."""

import json
import signal

import pytest

import processes
from pool import ALICE, BOB, COMPLETED, HELD, REMOVED, RUNNING, WAITING
from processes import PATIENCE_S, eventually


def ids_of(ads):
    return [f"{ad['ClusterId']}.{ad['ProcId']}" for ad in ads]


def test_jobs_lists_the_unfinished_and_history_the_rest(lab, sh):
    first = sh.submit_script("true")
    sh.finish(first)
    second = sh.submit_script("exit 3")
    sh.grid(f"wait {second}", status=1)
    running = sh.submit_script(lab.gate().wait, lab["rack1"].only_here, '+Project = "moss"')
    sh.await_status(running, RUNNING)

    for shell in (sh, sh.on(lab["bench"])):
        (ad,) = shell.json("jobs")
        assert (ad["ClusterId"], ad["RemoteHost"], ad["Project"]) == (running, "rack1", "moss")
        assert f"{running}.0" in shell.grid("jobs --each").stdout
        history = shell.json("history --limit 2")
        assert [(ad["ClusterId"], ad["ExitCode"]) for ad in history] == [(second, 3), (first, 0)]
        assert f"{second}.0" in shell.grid("history --limit 1").stdout
        assert [ad["JobStatus"] for ad in shell.json(f"jobs {first} {running}.0")] == [COMPLETED, RUNNING]
        assert ids_of(shell.json(f"history {first}")) == [f"{first}.0"]
    assert lab.status()["rack1"]["free_cpus"] == 3


def test_a_long_queue_is_listed_in_full(sh):
    batch = sh.submit_script("true", "hold = true", count=2500)
    assert ids_of(sh.json("jobs")) == [f"{batch}.{proc}" for proc in range(2500)]
    assert sh.json(f"rm {batch}") == {"changed": 2500}
    assert len(set(ids_of(sh.json("history --limit 2200")))) == 2200


def test_submit_can_wait_read_stdin_and_run_dry(sh):
    description = "executable = /bin/echo\narguments = $(ProcId)\noutput = new/$(ProcId)\nqueue 2\n"
    ads = json.loads(sh.grid("submit --dry-run --json -", stdin=description).stdout)
    assert len(ads) == 2 and list(sh.folder.iterdir()) == [] and sh.json("jobs") == []
    sh.grid("submit --wait -", stdin=description)
    assert sh.read("new/1") == "1\n"
    sh.grid("submit --wait -", stdin="executable = /bin/false\nqueue\n", status=1)


def test_a_file_with_several_queue_statements(sh):
    sh.write("two.sub", """
        executable = /bin/echo
        output = $(ClusterId).$(ProcId)
        arguments = first
        queue
        executable = /usr/bin/printf
        arguments = second
        queue 2
    """)
    sh.grid("submit --wait two.sub")
    assert sorted(sh.read(name) for name in sh.files() - {"two.sub"}) == ["first\n", "second", "second"]


def test_wait_fails_if_any_job_did(lab, sh):
    batch = sh.submit_script("exit $1", "arguments = $(ProcId)", "log = log", count=2)
    for shell in (sh, sh.on(lab["rack2"])):
        assert f"{batch}.1" in shell.grid(f"wait {batch}", status=1).stderr
        shell.grid(f"wait {batch}.0")
    assert "(return value 1)" in sh.read("log")


def test_a_job_that_a_signal_ends(sh):
    batch = sh.submit_script("kill -SEGV $$", "log = log")
    assert "signal 11" in sh.grid(f"wait {batch}", status=1).stderr
    assert sh.job(batch).items() >= {"ExitBySignal": True, "ExitSignal": 11}.items()
    assert "(signal 11)" in sh.read("log")


def test_wait_times_out_and_leaves_the_job(lab, sh):
    gate = lab.gate()
    batch = sh.submit_script(gate.wait)
    sh.refused(f"wait --timeout 100ms {batch}", status=124)
    gate.open()
    sh.grid(f"wait --timeout 1m {batch}")


def test_a_program_that_cannot_start_is_held_with_the_cause(sh):
    sh.write("odd", "#!/no/such/interpreter\n", 0o755)
    batch = sh.submit("executable = odd\nqueue\n")
    assert "/no/such/interpreter" in sh.grid(f"wait {batch}", status=1).stderr
    assert sh.job(batch)["JobStatus"] == HELD


def test_logs_work_from_any_node_without_output_or_error(lab, sh):
    batch = sh.submit_script(r"printf 'out\0\377'; echo err >&2")
    sh.finish(batch)
    assert sh.files() == {"job.sh", "job.sub"}
    for node in lab.nodes:
        assert sh.on(node).grid(f"logs {batch}", text=False).stdout == b"out\0\xff"
        assert sh.on(node).grid(f"logs --stderr {batch}.0").stdout == "err\n"


def test_logs_are_live_and_whole(lab, sh):
    gate, reader = lab.gate(), sh.on(lab["desk1"])
    half = "".join(f"{number}\n" for number in range(1, 800_001))
    batch = sh.submit_script(f"seq 800000; {gate.wait}; seq 800000", lab["rack1"].only_here)
    eventually(lambda: reader.grid(f"logs {batch}").stdout == half, "the first half")
    gate.open()
    sh.finish(batch)
    assert reader.grid(f"logs {batch}").stdout == half * 2


def test_logs_follow_a_job_to_its_end(lab, sh):
    gate = lab.gate()
    batch = sh.submit_script(f"echo early; {gate.wait}; seq 300000", lab["rack1"].only_here)
    follower = sh.start(f"logs --follow {batch}")
    assert follower.stdout.readline() == "early\n"
    gate.open()
    assert follower.stdout.read().split() == [str(n) for n in range(1, 300_001)]
    assert follower.wait(PATIENCE_S) == 0


def test_rm_stops_running_jobs_and_drops_waiting_ones(lab, sh):
    gate = lab.gate()
    batch = sh.submit_script(gate.wait, lab["desk1"].only_here, "request_cpus = 2", "log = log", count=3)
    sh.await_status(f"{batch}.0", RUNNING)
    other = sh.on(lab["bench"])
    assert other.json(f"rm --reason 'bad idea' {batch}.0 {batch}.2") == {"changed": 2}
    sh.await_status(f"{batch}.1", RUNNING)
    gate.open()
    sh.grid(f"wait {batch}", status=1)
    ads = sh.json(f"history {batch}")
    assert [ad["JobStatus"] for ad in ads] == [REMOVED, COMPLETED, REMOVED]
    assert "bad idea" in ads[0]["RemoveReason"]
    assert sh.log_events("log") == {0: ["000", "001", "004", "009"], 1: ["000", "001", "005"],
                                    2: ["000", "009"]}
    other.grid(f"rm {batch}", status=1)


def test_hold_stops_a_job_and_release_starts_it_afresh(lab, sh):
    gate = lab.gate()
    batch = sh.submit_script(f"echo attempt $GRID_ATTEMPT; sh -c '{gate.wait}'", "output = out", "log = log")
    sh.await_status(batch, RUNNING)
    eventually(lambda: processes.mentioning(gate.path), "the job to begin")
    sh.on(lab["rack1"]).grid(f"hold --reason 'not now' {batch}")
    assert "not now" in sh.grid(f"wait {batch}", status=1).stderr
    assert "not now" in sh.job(batch)["HoldReason"]
    eventually(lambda: not processes.mentioning(gate.path), "the job to be stopped")

    gate.open()
    sh.on(lab["bench"]).grid(f"release {batch}")
    assert sh.finish(batch)[0]["NumJobStarts"] == 2
    assert sh.read("out") == sh.grid(f"logs --attempt 2 {batch}").stdout == "attempt 2\n"
    assert sh.log_events("log") == {0: ["000", "001", "004", "012", "013", "001", "005"]}


def test_holding_and_releasing_a_batch_in_full_flow_loses_nothing(sh):
    batch = sh.submit_script("echo $GRID_JOB_ID", "output = out/$(ProcId)", "log = log", count=150)
    for _ in range(5):
        sh.grid(f"hold {batch}", status=None)
        sh.grid(f"release {batch}", status=None)
    sh.finish(batch)
    assert [sh.read(f"out/{proc}") for proc in range(150)] == [f"{batch}.{proc}\n" for proc in range(150)]
    assert [codes.count("005") for codes in sh.log_events("log").values()] == [1] * 150


@pytest.mark.root
def test_only_the_owner_and_root_may_touch_a_job(lab, sh):
    alice, bob = lab["desk1"].shell(ALICE), lab["rack1"].shell(BOB)
    batch = alice.submit_script("true", "requirements = false", 'environment = "PASSWORD=swordfish"')
    bobs = bob.submit_script("true", "requirements = false")
    for verb in ("rm", "hold", "release", "logs"):
        bob.refused(f"{verb} {batch}", f"uid{ALICE}")
    bob.refused(f"rm {bobs} {batch}")
    assert ids_of(bob.json("jobs")) == [f"{bobs}.0"]
    assert ids_of(bob.json("jobs --all-users")) == [f"{batch}.0", f"{bobs}.0"]
    assert "swordfish" not in bob.grid("jobs --all-users --json").stdout

    assert bob.json("rm --all") == {"changed": 1}
    assert alice.job(batch)["JobStatus"] == WAITING
    alice.on(lab["bench"]).grid(f"hold {batch}")
    sh.grid(f"rm {batch}")


def test_run_returns_output_files_and_status(sh):
    sh.write("data/in", "text")
    result = sh.grid("run --input data -- sh -c 'cp data/in new; echo out; echo err >&2; exit 42'", status=42)
    assert (result.stdout, result.stderr) == ("out\n", "err\n")
    assert sh.files() == {"data/in", "new"} and sh.read("new") == "text"
    sh.grid("run -- sh -c 'kill -KILL $$'", status=128 + signal.SIGKILL)


def test_run_passes_arguments_and_requests_as_typed(sh):
    words = ["", "two words", "it's", '"', "$(ProcId)", "$$(Memory)", "--json", "a\\b", "line\nbreak", "#"]
    sh.write("show.py", "#!/usr/bin/python3\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n")
    quoted = " ".join("'" + word.replace("'", "'\\''") + "'" for word in words)
    assert json.loads(sh.grid(f"run -- ./show.py {quoted}").stdout) == words
    printed = sh.grid("run --cpus 5 --memory 1G -- printenv GRID_NODE GRID_CPUS GRID_MEMORY_MB").stdout
    assert printed.split() == ["rack2", "5", "1024"]


def test_run_of_an_unknown_program_says_so_and_leaves_nothing(sh):
    said = sh.grid("run -- no-such-program", status=1).stderr
    assert "no-such-program" in said and "full path" in said
    assert sh.json("jobs") == []


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_run_shows_output_live_and_an_interruption_removes_the_job(lab, sh, interruption):
    gate = lab.gate()
    run = sh.start(f"run -- sh -c 'echo $GRID_JOB_ID; echo live >&2; {gate.wait}'")
    job = run.stdout.readline().strip()
    eventually(lambda: run.stderr.readline() == "live\n", "the job's stderr")
    run.send_signal(interruption)
    assert run.wait(PATIENCE_S) == 128 + interruption
    assert sh.job(job)["JobStatus"] == REMOVED
    eventually(lambda: not processes.mentioning(gate.path), "the job to be stopped")


def test_eval_needs_no_node(pool):
    sh = pool.new_node("idle").admin
    assert sh.grid("eval '6 * 7'").stdout == "42\n"
    assert sh.json("""eval --my '[Need = 4]' --target '[Cpus = 8]' 'Cpus >= Need'""") == {
        "type": "boolean", "value": True}
    assert sh.json("""eval 'Tier == "research"'""")["type"] == "undefined"
    sh.refused("eval '1 +'")


def test_config_is_shared_by_the_pool(lab, sh):
    assert sh.json("config")["lease"] == "30s"
    sh.grid("config set lease 45s")
    seen = [node.admin.json("config")["lease"] for node in lab.nodes]
    sh.grid("config set lease 30s")
    assert seen == ["45s"] * 5
    sh.refused("config set leash 1s", "leash", "lease")
    sh.refused("config set lease soon", "soon")


@pytest.mark.root
def test_admins_and_submitters(pool):
    node = pool.add("solo")
    alice, bob = node.shell(ALICE), node.shell(BOB)
    alice.refused("config set lease 5s", "sudo")
    alice.refused("invite", "sudo")
    alice.refused("down", "sudo")
    node.admin.grid(f"config set admins uid{ALICE}")
    alice.grid("config set submitters carol,dave")
    bob.refused("run -- true", "submitters")
    alice.grid(f"config set submitters carol,uid{BOB}")
    bob.grid("run -- true")
