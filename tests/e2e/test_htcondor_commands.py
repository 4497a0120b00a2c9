"""HTCondor's commands, as scripts use them."""

import json
import re

import pytest

from pool import ALICE, BOB, HELD, RUNNING
from processes import eventually

NOWHERE = 'requirements = Machine == "nowhere"'


def submit(sh, *lines, flags=""):
    sh.write("job.sub", "\n".join(lines) + "\n")
    last = sh.type(f"condor_submit job.sub {flags}").stdout.splitlines()[-1]
    return int(re.fullmatch(r"\d+ job\(s\) submitted to cluster (\d+)\.", last)[1])


def submit_waiting(sh, gate, *lines, count=1):
    sh.write("job.sh", f"#!/bin/sh\necho started\necho oh >&2\n{gate.wait}\necho ended\n", 0o755)
    return submit(sh, "executable = job.sh", *lines, f"queue {count}")


def rows(sh, command):
    return [line.split() for line in sh.type(command).stdout.splitlines()]


def test_a_sweep_from_submit_to_history(either):
    sh = either
    cluster = submit(sh, "executable = /bin/echo", "arguments = job $(ProcId)", "log = sweep.log",
                     "output = out/$(ClusterId).$(ProcId)", "queue 25")
    assert sh.type("condor_wait sweep.log").stdout == "All jobs done.\n"
    assert [sh.read(f"out/{cluster}.{i}") for i in range(25)] == [f"job {i}\n" for i in range(25)]
    assert sh.log_events("sweep.log") == {i: ["000", "001", "005"] for i in range(25)}
    heading, *jobs = rows(sh, "condor_history -limit 20")
    assert heading == "ID OWNER SUBMITTED RUN_TIME ST COMPLETED CMD".split()
    assert len(jobs) == 20 and all(job[0].startswith(f"{cluster}.") and job[5] == "C" for job in jobs)
    assert rows(sh, f"condor_history {cluster}.3 -af ExitCode Args") == [["0", "job", "3"]]
    assert sh.type(f"condor_q {cluster} -af JobStatus").stdout == ""


def test_submit_takes_commands_from_its_arguments_and_stdin(sh):
    out = sh.type(r"""printf 'executable = /bin/echo\narguments = $(word)\nhold = true\n' |
        condor_submit word=first -a 'request_memory = 77' -batch-name 'my sweep' -queue 2 --terse""").stdout
    cluster = re.fullmatch(r"(\d+)\.0 - \1\.1\n", out)[1]
    assert sh.type(f"condor_q {cluster} -af:j, Args RequestMemory JobBatchName JobStatus").stdout == "".join(
        f"{cluster}.{i}, first, 77, my sweep, 5\n" for i in range(2))


def test_a_dry_run_submits_nothing(sh):
    sh.write("job.sub", "executable = /bin/echo\narguments = $(ProcId)\nlog = log\nqueue 2\n")
    assert sh.type("condor_submit -dry-run ads job.sub").stdout.endswith("2 job(s) dry-run to cluster 1.\n")
    assert 'Args="1"' in sh.read("ads").splitlines()
    assert sh.files() == {"job.sub", "ads"}


def test_the_queue_in_each_layout(lab, sh):
    running = submit_waiting(sh, lab.gate(), lab["rack1"].only_here)
    idle = submit(sh, "executable = /bin/true", NOWHERE, "batch_name = later", "queue 3")
    held = submit(sh, "executable = /bin/true", "hold = true", "queue")
    sh.await_status(running, RUNNING)
    text = sh.type("condor_q -allusers").stdout
    assert "5 jobs; 0 completed, 0 removed, 3 idle, 1 running, 1 held, 0 suspended" in text
    assert re.search(rf"later +\S+ \S+ +_ +_ +3 +_ +3 {idle}\.0-2\n", text)

    def jobs(flags):
        return {row[0]: row for row in rows(sh, f"condor_q {flags}") if row and row[0][0].isdigit()}
    assert [row[5] for row in jobs("-nobatch").values()] == list("RIIIH")
    assert [row[-1] for row in jobs("-run").values()] == ["slot1@rack1"]
    assert list(jobs("-idle")) == [f"{idle}.{i}" for i in range(3)]
    assert list(jobs("-held")) == [f"{held}.0"]
    sh.type(f"condor_hold {held}")
    assert sh.type("condor_q -held -af HoldReason").stdout == "submitted on hold at user's request\n"
    assert rows(sh, "condor_q -const 'ProcId == 2' -af:h ClusterId ProcId+1") == [
        ["ClusterId", "ProcId+1"], [str(idle), "3"]]
    formats = r'-format "%s, " JobStatus -format "%s" RemoteHost -format "\n" True'
    assert sh.type(f"condor_q {running} {formats}").stdout == "2, slot1@rack1\n"
    assert [ad["ProcId"] for ad in json.loads(sh.type(f"condor_q {idle} -json").stdout)] == [0, 1, 2]
    assert 'JobBatchName = "later"' in sh.type(f"condor_q -l {idle}.1").stdout.splitlines()
    assert 'Machine == "nowhere"' in sh.type(f"condor_q -better-analyze {idle}.0").stdout


def test_the_machines_in_each_layout(lab, sh):
    names = sorted(node.name for node in lab.nodes)
    assert [row[0] for row in rows(sh, "condor_status") if row and "@" in row[0]] == [
        f"slot1@{name}" for name in names]
    assert [row[0] for row in rows(sh, "condor_status -compact") if row and row[0] in names] == names
    assert "slot1@" not in sh.type("condor_status -gpus").stdout
    assert rows(sh, """condor_status -constraint 'AALL_TIER == "server"' -af Machine TotalSlotCpus""") == [
        ["rack1", "4"], ["rack2", "32"]]


def test_hold_release_vacate_and_remove_reach_the_log(lab, sh):
    cluster = submit_waiting(sh, lab.gate(), "log = log")

    def then(command, says, *events):
        before = sh.log_events("log")[0]
        assert sh.type(command).stdout == says
        eventually(lambda: sh.log_events("log")[0] == before + list(events), f"the events {events}")
    eventually(lambda: sh.log_events("log")[0] == ["000", "001"], "the start")
    assert "condor_hold" in sh.type(f"condor_prio -p 1 {cluster}", 1).stderr
    then(f"condor_vacate_job {cluster}.0", f"Job {cluster}.0 vacated\n", "004", "001")
    then(f"condor_hold {cluster}", f"All jobs in cluster {cluster} have been held\n", "004", "012")
    sh.type(f"condor_hold {cluster}", 1)
    assert "already held" in sh.type(f"condor_hold {cluster}.0", 1).stderr
    then(f"condor_release {cluster}.0", f"Job {cluster}.0 released\n", "013", "001")
    assert sh.type("condor_wait -wait 1 log", 1).stdout == "Time expired.\n"
    then(f"condor_rm {cluster}", f"All jobs in cluster {cluster} have been marked for removal\n",
         "004", "009")
    sh.type(f"condor_wait log {cluster} && condor_rm -forcex {cluster}.0")
    assert sh.type(f"condor_rm {cluster}.0", 1).stderr == f"\nJob {cluster}.0 not found\n"


@pytest.mark.root
def test_all_means_ones_own_jobs(lab):
    alice, bob = (lab["desk1"].shell(uid) for uid in (ALICE, BOB))
    _, bobs = (submit(sh, "executable = /bin/true", NOWHERE, "queue 2") for sh in (alice, bob))
    assert len(rows(alice, "condor_q -af ClusterId")) == 2
    assert len(rows(alice, "condor_q -allusers -af ClusterId")) == 4
    assert "Permission denied" in alice.type(f"condor_rm {bobs}.0", 1).stderr
    assert alice.type("condor_rm -all").stdout == "All jobs have been marked for removal\n"
    assert rows(alice, "condor_q -all -af ClusterId") == [[str(bobs)]] * 2


def test_edits_take_effect(sh):
    cluster = submit(sh, "executable = /bin/true", NOWHERE, "log = log", "queue 2")
    sh.type(f"condor_prio -p 5 {cluster}; condor_prio -7 {cluster}.1")
    assert rows(sh, f"condor_q {cluster} -af JobPrio") == [["5"], ["-2"]]
    assert sh.type(f"condor_qedit {cluster} Requirements true").stdout == (
        'Set attribute "Requirements" for 2 matching jobs.\n')
    sh.type("condor_wait log")


def test_tail_and_streams_show_a_running_job(lab, sh):
    gate = lab.gate()
    cluster = submit_waiting(sh, gate, "output = out", "error = err", "stream_output = true",
                             "stream_error = true", "log = log", lab["rack1"].only_here)
    eventually(lambda: {"out", "err"} <= sh.files() and sh.read("out") + sh.read("err") == "started\noh\n",
               "the streams")
    assert sh.type(f"condor_tail {cluster}.0").stdout == "started\n"
    assert sh.type(f"condor_tail -stderr -no-stdout -maxbytes 2 {cluster}.0").stdout == "h\n"
    gate.open()
    sh.type("condor_wait log")
    assert (sh.read("out"), sh.read("err")) == ("started\nended\n", "oh\n")


def test_a_stream_goes_on_after_its_home_restarts(pool):
    home, worker, _ = pool.grow_to(3).nodes
    sh, first, second = home.shell(), pool.gate(), pool.gate()
    cluster = sh.submit_script(f"echo a\n{first.wait}\necho b\n{second.wait}\necho c", "output = out",
                               "stream_output = true", worker.only_here)
    eventually(lambda: "out" in sh.files() and sh.read("out") == "a\n", "the first line")
    home.kill()
    first.open()
    home.restart()
    eventually(lambda: sh.read("out") == "a\nb\n", "the second line")
    second.open()
    assert sh.type(f"condor_tail -f {cluster}.0").stdout == "a\nb\nc\n"


def test_a_job_left_in_the_queue_stays_until_it_is_removed(sh):
    cluster = submit(sh, "executable = /bin/true", "leave_in_queue = true", "log = log", "queue")
    sh.type("condor_wait log")
    assert rows(sh, f"condor_q {cluster}.0 -af:jr JobStatus") == [[f"{cluster}.0", "4"]]
    sh.type(f"condor_rm {cluster}.0; condor_rm -forcex {cluster}.0")
    assert rows(sh, "condor_q -af ClusterId") == []
    assert sh.log_events("log") == {0: ["000", "001", "005"]}


def test_max_idle_shows_that_many(sh):
    cluster = submit(sh, "executable = /bin/true", NOWHERE, "max_idle = 3", "queue 10")
    assert rows(sh, f"condor_q {cluster} -af ProcId") == [["0"], ["1"], ["2"]]


def test_a_job_knows_its_machine_and_itself(either):
    sh = either
    sh.write("job.sh", """
        #!/bin/sh -e
        echo "$1 $2 $3 $CORES $BATCH_SYSTEM $GRID_NODE"
        test "$_CONDOR_SCRATCH_DIR" = "$PWD"
        grep -h -e '^Colour =' -e '^Memory =' "$_CONDOR_JOB_AD" "$_CONDOR_MACHINE_AD"
        """, 0o755)
    submit(sh, "executable = job.sh", "arguments = $$(Machine) $$(Absent:none) $$([Memory+1])",
           'environment = "CORES=$$(Cpus)"', "request_memory = 200", '+Colour = "red"', "output = out",
           "log = log", "queue")
    sh.type("condor_wait log")
    first, *ads = sh.read("out").splitlines()
    assert re.fullmatch(r"(\w+) none 201 1 HTCondor \1", first)
    assert ads == ['Colour = "red"', "Memory = 200"]
    assert sh.files() == {"job.sh", "job.sub", "out", "log"}


def test_getenv_and_relative_paths_reach_the_job(sh):
    sh.write("data/input", "deep\n")
    sh.write("job.sh", '#!/bin/sh\necho "$WANTED,$OTHER"\ncat data/input\n', 0o755)
    sh.type("""WANTED=yes OTHER=no condor_submit executable=job.sh getenv=WANTED output=out log=log \\
        transfer_input_files=data/input preserve_relative_paths=true /dev/null -queue 1
        condor_wait log""")
    assert sh.read("out") == "yes,\ndeep\n"


def test_a_machine_macro_that_no_machine_has_holds_the_job(pool):
    sh = pool.add("only").shell()
    (ad,) = sh.await_status(submit(sh, "executable = /bin/echo", "arguments = $$(Absent)", "queue"), HELD)
    assert "$$(Absent)" in ad["HoldReason"]


def test_a_concurrency_limit_spans_batches(pool):
    sh, gate = pool.add("only", "--set cpus=8").shell(), pool.gate()
    sh.grid("config set limit.licence 3")
    double = submit_waiting(sh, gate, "concurrency_limits = Licence:2", count=2)
    sh.await_status(f"{double}.0", RUNNING)
    single = submit_waiting(sh, gate, "concurrency_limits = licence, other", count=2)
    sh.await_status(f"{single}.0", RUNNING)
    sh.await_status(submit_waiting(sh, gate), RUNNING)
    assert rows(sh, f"condor_q {double} {single} -af JobStatus") == [["2"], ["1"], ["2"], ["1"]]
    assert "licence" in sh.grid(f"why {single}.1").stdout
    gate.open()
    sh.finish(f"{double} {single}")


def test_a_pool_continues_htcondors_numbers(pool):
    sh = pool.add("only").shell()
    sh.grid("config set first_cluster 48211")
    assert [submit(sh, "executable = /bin/true", "queue") for _ in range(2)] == [48211, 48212]
    sh.grid("config set first_cluster 5")
    assert submit(sh, "executable = /bin/true", "queue") == 48213


def test_a_spreadsheets_separator_line_is_pointed_out(sh):
    sh.write("items.csv", b"sep=,\r\nx,1\r\n")
    said = sh.type("echo executable=/bin/true | condor_submit -dry-run ads -queue a,b from items.csv").stderr
    assert "items.csv:1" in said and "separator" in said


def test_keys_without_effect_warn_on_stderr(sh):
    sh.write("job.sub", "executable = /bin/true\noutptu = out\nwant_graceful_removal = true\nqueue\n")
    result = sh.type("condor_submit job.sub")
    assert "output" in result.stderr and "want_graceful_removal" in result.stderr
    assert re.fullmatch(r"Submitting job\(s\)\.\n1 job\(s\) submitted to cluster \d+\.\n", result.stdout)


@pytest.mark.parametrize("command", "submit q history status rm hold release wait qedit prio tail vacate_job "
                                    "version submit_dag".split())
def test_an_unsupported_flag_is_refused_by_name(sh, command):
    result = sh.type(f"condor_{command} -pool elsewhere", 1)
    assert result.stdout == "" and "-pool" in result.stderr
    assert f"condor_{command}" in sh.type(f"condor_{command} -help").stdout


def test_the_version_is_where_clients_look(sh):
    assert re.match(r"\$CondorVersion: \d+\.\d+\.\d+ ", sh.type("condor_version").stdout)
