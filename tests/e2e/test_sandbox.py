"""What a job can see and do, under nodes run by root and by an ordinary user."""

import json
import os
import uuid
from contextlib import closing

import pytest

import experiment
import processes
from pool import ALICE, BOB, RUNNING, Pool, make_folder
from processes import eventually

LOOK_AROUND = """
    import json, os, pwd, subprocess

    def file_system(path):
        return subprocess.check_output(["stat", "-f", "-c", "%T", path], text=True).strip()

    places = [".", os.environ["HOME"], os.environ["TMPDIR"]]
    listings = [os.listdir(place) for place in places]
    for place in places[1:]:
        open(place + "/written", "w").close()
    print(json.dumps({
        "uid": os.getuid(), "user": pwd.getpwuid(os.getuid()).pw_name, "cwd": os.getcwd(),
        "env": dict(os.environ), "listings": listings, "file_systems": [file_system(p) for p in places],
        "namespaces": {kind: os.readlink("/proc/self/ns/" + kind) for kind in ("mnt", "pid", "ipc", "net")},
        "status": dict(line.split(":", 1) for line in open("/proc/self/status").read().splitlines()),
        "processes": sum(name.isdigit() for name in os.listdir("/proc")),
    }))
"""


@pytest.fixture(scope="module")
def users_pool(binary):
    with closing(Pool(binary, isolated=False, uid=ALICE if os.geteuid() == 0 else None)) as pool:
        for name in ("one", "two", "three"):
            pool.add(name, "--set cpus=2 --set memory=8G --set disk=10G")
        pool.settle()
        yield pool


@pytest.fixture(params=[pytest.param("root", marks=pytest.mark.root), "ordinary user"])
def either(request):
    """A shell on a pool that root runs, then on one that an ordinary user runs."""
    pool = request.getfixturevalue("lab" if request.param == "root" else "users_pool")
    yield pool.nodes[1].shell()
    if request.param != "root":
        pool.print_logs()


def test_a_job_has_its_own_folder_account_and_namespaces(either):
    worker = either.node.pool.nodes[2]
    either.write("look.py", LOOK_AROUND)
    batch = either.submit(f"executable = /usr/bin/python3\narguments = look.py\noutput = seen\n"
                          f"transfer_input_files = look.py\nrequest_cpus = 2\nrequest_memory = 300M\n"
                          f"{worker.only_here}\nqueue\n")
    (ad,) = either.finish(batch)
    seen = json.loads(either.read("seen"))
    assert either.files() == {"look.py", "job.sub", "seen"}

    assert seen["uid"] != 0
    assert seen["user"] == seen["env"]["USER"] == ("grid-root" if ad["Owner"] == "root" else ad["Owner"])
    assert int(seen["status"]["CapEff"], 16) == 0 and int(seen["status"]["NoNewPrivs"]) == 1
    assert seen["listings"] == [["look.py"], [], []]
    assert len(set(seen["file_systems"])) == 1, "HOME and TMPDIR are on the same disk as the job's folder"
    assert seen["processes"] <= 2
    for kind, namespace in seen["namespaces"].items():
        assert (namespace == os.readlink(f"/proc/{worker.pid}/ns/{kind}")) == (kind == "net"), kind
    assert seen["env"].items() >= {
        "GRID_JOB_ID": f"{batch}.0", "GRID_ATTEMPT": "1", "GRID_NODE": worker.name, "GRID_CPUS": "2",
        "GRID_MEMORY_MB": "300", "GRID_SCRATCH": seen["cwd"], "PATH": "/usr/local/bin:/usr/bin:/bin"}.items()
    assert "GRID_DIR" not in seen["env"]


def test_the_root_is_read_only(either):
    open_to_all = make_folder(either.node.pool.folder, mode=0o777)
    assert "Read-only file system" in either.grid(f"run -- touch {open_to_all}/file", status=1).stderr
    assert os.listdir(open_to_all) == []


def test_tmp_is_private(either):
    name, gate = f"/tmp/{uuid.uuid4()}", either.node.pool.gate()
    first = either.submit_script(f"touch {name}; echo made; {gate.wait}", either.node.only_here)
    eventually(lambda: either.grid(f"logs {first}").stdout, "the first job to write")
    either.finish(either.submit_script(f"test ! -e {name}", either.node.only_here))
    assert not os.path.exists(name)
    gate.open()
    either.finish(first)


def test_the_nodes_folder_is_hidden(either):
    node = either.node
    either.finish(either.submit_script(f"ls -A {node.folder.parent} > above; ls -A {node.folder} > in || :",
                                       node.only_here))
    assert (either.read("above"), either.read("in")) == (node.name + "\n", "")


def test_a_job_reaches_the_network(either):
    target, worker = either.node.pool.nodes[:2]
    ip, port = either.node.pool.status()[target.name]["address"].split(":")
    connect = f"import socket; socket.create_connection(('{ip}', {port})); socket.gethostbyname('localhost')"
    either.finish(either.submit_script(f'python3 -c "{connect}"', worker.only_here))


@pytest.mark.parametrize("removed", [False, True], ids=["ends", "is removed"])
def test_no_process_is_left_when_a_job(either, removed):
    never, gate = either.node.pool.gate(), either.node.pool.gate()
    batch = either.submit_script(f"""(setsid sh -c 'trap "" TERM HUP; {never.wait}' &)\n{gate.wait}""")
    eventually(lambda: processes.mentioning(never.path), "the job's daemon to start")
    if removed:
        either.grid(f"rm {batch}")
        eventually(lambda: not processes.mentioning(never.path), "the job's daemon to be killed")
    else:
        gate.open()
        either.finish(batch)
        assert processes.mentioning(never.path) == []


def test_a_jobs_scratch_is_cleared_even_if_it_locks_it(either):
    batch = either.submit_script("mkdir -p $HOME/a/b locked; echo 1 > locked/file; chmod 0 $HOME/a locked",
                                 either.node.only_here)
    either.finish(batch)
    assert either.read("locked/file") == "1\n"
    eventually(lambda: not os.listdir(either.node.folder / "state/attempts"), "the scratch to be removed")


def test_an_ordinary_users_pool_runs_the_hundred_jobs(users_pool):
    sh = users_pool.nodes[2].shell()
    experiment.check(sh, experiment.submit(sh))
    assert {path.stat().st_uid for path in sh.folder.rglob("*")} == {sh.folder.stat().st_uid}


@pytest.mark.root
def test_an_ordinary_users_node_serves_no_other_user(users_pool):
    result = users_pool.nodes[0].shell(BOB).grid("run -- true", status=None)
    assert result.returncode in (1, 3) and result.stderr
    assert all(ad["Owner"] != f"uid{BOB}" for ad in users_pool.nodes[0].admin.json("history --all-users"))


@pytest.mark.root
def test_each_owner_has_a_uid_that_is_not_their_own(lab):
    def job_uid(uid, node):
        return int(lab[node].shell(uid).grid("run -- id -u").stdout)

    uids = [job_uid(uid, "desk1") for uid in (0, ALICE, BOB)]
    assert len({0, ALICE, BOB, *uids}) == 6
    assert job_uid(ALICE, "rack1") == uids[1]


@pytest.mark.root
def test_a_job_cannot_give_orders_to_a_node(lab, sh):
    gate = lab.gate()
    batch = sh.submit_script(gate.wait)
    sh.await_status(batch, RUNNING)
    # The nodes share a disk here, so a job can see the socket of one that is not its own.
    said = sh.grid(f"""run --requirements 'Machine != "desk2"' -- env GRID_DIR={sh.node.folder} """
                   f"{lab.binary} rm {batch}", status=1).stderr
    assert "does not serve" in said
    assert sh.job(batch)["JobStatus"] == RUNNING
