"""The kinds of job that a teaching and research lab runs, on five nodes."""

import itertools
import subprocess

import pytest

import experiment
from pool import RUNNING, WAITING

TRAIN = """
    import sys
    rate, width, seed = sys.argv[1:]
    with open(f"loss_{rate}_{width}_{seed}.txt", "w") as file:
        print(float(rate) * int(width) + int(seed), file=file)
    print(rate, width, seed)
"""
SWEEP = """
    executable = /usr/bin/python3
    arguments  = train.py $(rate) $(width) $(seed)
    transfer_input_files = train.py
    output = sweep/$(ProcId).out
    request_memory = 2G
"""
ROWS = list(itertools.product(["0.5", "0.25"], ["8", "64"], ["1", "2"]))


def hosts_of(ads):
    return {ad["LastRemoteHost"] for ad in ads}


def check_sweep(sh, batch):
    assert len(sh.finish(batch)) == len(ROWS)
    for proc, (rate, width, seed) in enumerate(ROWS):
        assert sh.read(f"sweep/{proc}.out") == f"{rate} {width} {seed}\n"
        assert float(sh.read(f"loss_{rate}_{width}_{seed}.txt")) == float(rate) * int(width) + int(seed)


@pytest.mark.root
def test_five_hostname_jobs_use_five_hosts(lab, sh):
    batch = sh.submit("""
        universe   = vanilla
        executable = /bin/hostname
        output     = host.$(ClusterId).$(ProcId).out
        error      = host.$(ClusterId).$(ProcId).err
        log        = host.log
        queue 5
    """)
    ads = sh.finish(batch)
    printed = [sh.read(f"host.{batch}.{proc}.out").strip() for proc in range(5)]
    assert sorted(printed) == sorted(node.name for node in lab.nodes)
    assert printed == [ad["LastRemoteHost"] for ad in ads]
    assert [sh.read(f"host.{batch}.{proc}.err") for proc in range(5)] == [""] * 5
    assert sh.log_events("host.log") == {proc: ["000", "001", "005"] for proc in range(5)}


def test_five_jobs_submitted_one_by_one_also_spread(lab, sh):
    batches = [sh.submit_script(lab.gate().wait) for _ in lab.nodes]
    assert len({sh.await_status(batch, RUNNING)[0]["RemoteHost"] for batch in batches}) == 5


def test_a_hundred_python_jobs_return_a_result_each(sh):
    ads = experiment.check(sh, experiment.submit(sh))
    assert len(hosts_of(ads)) == 5
    assert {ad["NumJobStarts"] for ad in ads} == {1}


@pytest.mark.parametrize("start, separator, end", [("", " ", "\n"), ("\ufeff", ", ", "\r\n\r\n")],
                         ids=["plain", "saved on Windows"])
def test_a_sweep_from_a_file(sh, start, separator, end):
    sh.write("train.py", TRAIN)
    sh.write("rows.txt", (start + "".join(separator.join(row) + end for row in ROWS)).encode())
    check_sweep(sh, sh.submit(SWEEP + "    queue rate, width, seed from rows.txt\n"))


def test_an_inline_sweep(sh):
    sh.write("train.py", TRAIN)
    rows = "".join(f"      {' '.join(row)}\n" for row in ROWS)
    check_sweep(sh, sh.submit(f"{SWEEP}    queue rate width seed in (\n{rows}    )\n"))


def test_a_compiled_binary_that_is_also_listed_as_an_input(sh):
    sh.write("square.c", r"""
        #include <stdio.h>
        #include <stdlib.h>
        int main(int argc, char** argv) { printf("%d\n", atoi(argv[1]) * atoi(argv[1])); }
    """)
    subprocess.run(["cc", "-o", "square", "square.c"], cwd=sh.folder, check=True)
    sh.finish(sh.submit("""
        executable = square
        arguments  = $(ProcId)
        transfer_input_files = square
        output = squares/$(ProcId)
        queue 5
    """))
    assert [int(sh.read(f"squares/{proc}")) for proc in range(5)] == [0, 1, 4, 9, 16]
    assert sh.files() == {"square.c", "square", "job.sub"} | {f"squares/{proc}" for proc in range(5)}


def test_a_python_script_as_the_executable(sh):
    sh.write("greet.py", "#!/usr/bin/env python3\nimport sys\nprint(sys.argv[1:])\n", 0o755)
    sh.finish(sh.submit("""
        executable = greet.py
        arguments  = "one 'two words' $HOME;"
        output     = out
        queue
    """))
    assert sh.read("out") == "['one', 'two words', '$HOME;']\n"


@pytest.mark.parametrize("command, hosts", [
    ('requirements = AALL_TIER == "research"', {"bench"}),
    ('requirements = (AALL_TIER == "teaching")', {"desk1", "desk2"}),
    ('requirements = AALL_TIER =!= "teaching"', {"rack1", "rack2", "bench"}),
    ("requirements = TotalSlotCpus >= 32", {"rack2"}),
    ("requirements = CUDACapability >= 7.5", {"bench"}),
    ('requirements = OpSys == "LINUX" && TARGET.AALL_TIER == MY.Wants\n+Wants = "server"',
     {"rack1", "rack2"}),
    ("request_cpus = 8", {"rack2"}),
    ("request_memory = 9G", {"bench"}),
    ("request_disk = 20G", {"rack1"}),
])
def test_jobs_run_on_the_machines_that_suit_them(sh, command, hosts):
    ads = sh.finish(sh.submit_script("echo $GRID_NODE", command, "output = $(ProcId).out", count=6))
    assert hosts_of(ads) == hosts
    assert {sh.read(f"{proc}.out").strip() for proc in range(6)} == hosts


@pytest.mark.parametrize("rank, host", [("Memory", "bench"), ("Disk", "rack1"),
                                        ('Machine == "desk1"', "desk1")])
def test_rank_picks_the_machine(sh, rank, host):
    assert hosts_of(sh.finish(sh.submit_script("true", f"rank = {rank}", count=2))) == {host}


@pytest.mark.parametrize("amount", ["request_cpus = 2", "request_memory = 30G", "request_disk = 4G"])
def test_a_machine_runs_only_what_fits_at_once(lab, sh, amount):
    gate = lab.gate()
    batch = sh.submit_script(gate.wait, lab["bench"].only_here, amount, count=3)
    sh.await_status(f"{batch}.0 {batch}.1", RUNNING)
    sh.grid(f"wait --timeout 200ms {batch}.2", status=124)
    assert sh.job(f"{batch}.2")["JobStatus"] == WAITING
    gate.open()
    assert hosts_of(sh.finish(batch)) == {"bench"}


@pytest.mark.parametrize("command, words", [
    ('requirements = AALL_TIER == "cloud"', ["AALL_TIER", "cloud"]),
    ("request_memory = 512G", ["request_memory", "bench", "64"]),
    ("request_cpus = 33", ["request_cpus", "rack2", "32"]),
    ("request_disk = 2T", ["request_disk", "rack1"]),
    ("request_gpus = 1", ["request_gpus"]),
])
def test_a_job_that_fits_nowhere_says_why_and_blocks_no_other(sh, command, words):
    sh.write("big.sub", f"executable = /bin/true\n{command}\nqueue\n")
    warning = sh.grid("submit big.sub").stderr
    sh.finish(sh.submit_script("true"))
    (ad,) = sh.json("jobs")
    assert ad["JobStatus"] == WAITING
    for word in words:
        assert word in warning and word in ad["WaitReason"] and word in sh.grid("jobs").stdout


def test_jobs_start_by_priority_then_by_age(lab, sh):
    gate, whole_machine = lab.gate(), (lab["desk1"].only_here, "request_cpus = 2")
    sh.await_status(sh.submit_script(gate.wait, *whole_machine), RUNNING)
    batches = [sh.submit_script("date +%s%N", f"priority = {priority}", *whole_machine)
               for priority in (0, 5, 0, 9)]
    gate.open()
    sh.finish(" ".join(map(str, batches)))
    in_order = sorted(batches, key=lambda batch: int(sh.grid(f"logs {batch}").stdout))
    assert [batches.index(batch) for batch in in_order] == [3, 1, 0, 2]


def test_a_local_job_runs_where_it_was_submitted(sh):
    assert hosts_of(sh.finish(sh.submit_script("true", "universe = local", count=3))) == {sh.node.name}


def test_every_node_submits(lab):
    shells = [node.shell() for node in lab.nodes]
    batches = [sh.submit_script(f"echo {sh.node.name} > from") for sh in shells]
    for sh, batch in zip(shells, batches):
        assert sh.finish(batch)[0]["SubmitHost"] == sh.node.name
        assert sh.read("from") == sh.node.name + "\n"
