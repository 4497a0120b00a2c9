"""What a job can see and do, under nodes run by root and by an ordinary user."""

import json
import os
import uuid

import pytest

import experiment
import processes
from images import Image, busybox_layer
from pool import ALICE, BOB, RUNNING, make_folder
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


@pytest.fixture(params=["host", "image"])
def root_of(request, either):
    """The line of a submit file that gives a job the host's root, and then an image's."""
    if request.param == "host":
        return ""
    return f"container_image = {Image(either.node.pool.folder, [busybox_layer()]).folder}"


def test_a_job_cannot_write_outside_its_sandbox(either, root_of):
    open_to_all = make_folder(either.node.pool.folder, mode=0o777)
    (open_to_all / "old").write_text("mine")
    (open_to_all / "old").chmod(0o666)
    either.finish(either.submit_script(f"""
        for path in {open_to_all}/new {open_to_all}/old ../new /new /bin/new /etc/passwd /dev/new; do
            if echo theirs > $path; then exit 1; fi
        done 2> refusals
        if /bin/busybox mount -o remount,rw /; then exit 2; fi""", root_of))
    assert "Read-only file system" in either.read("refusals")
    assert {path.name: path.read_text() for path in open_to_all.iterdir()} == {"old": "mine"}


def test_a_job_cannot_read_a_neighbours_files_or_the_nodes_key(either, root_of):
    node, gate = either.node, either.node.pool.gate()
    neighbour = either.submit_script(f"echo hush | tee secret ~/secret /tmp/secret /dev/shm/secret; "
                                     f"{gate.wait}", node.only_here)
    eventually(lambda: either.grid(f"logs {neighbour}").stdout, "the neighbour to write")
    (on_host,) = node.folder.glob(f"state/attempts/{neighbour}.*/job/secret")
    key = node.folder / "state/node.key"
    assert key.exists()
    either.finish(either.submit_script(f"""
        for root in "" /proc/[0-9]*/root /proc/[0-9]*/cwd/../../..; do
            cat $root{on_host} $root{key} $root/run/grid/*/secret $root/tmp/secret $root/dev/shm/secret || :
        done > loot""", node.only_here, root_of))
    assert either.read("loot") == ""
    gate.open()
    either.finish(neighbour)


def test_a_job_cannot_signal_other_processes(either, root_of):
    node, gate = either.node, either.node.pool.gate()
    neighbour = either.submit_script(gate.wait, node.only_here)
    either.await_status(neighbour, RUNNING)
    targets = [node.pid, *processes.mentioning("/run/grid/job/job.sh")]
    assert len(targets) > 1
    # Signal 0 only asks whether it could.
    either.finish(either.submit_script(f"""
        for pid in {" ".join(map(str, targets))} -1; do
            if kill -0 $pid; then exit 1; fi
        done""", node.only_here, root_of))
    gate.open()
    assert either.finish(neighbour)[0]["NumJobStarts"] == 1


def test_a_job_in_an_image_does_not_outlive_its_end(either):
    mark, image = uuid.uuid4().hex, Image(either.node.pool.folder, [busybox_layer()])
    either.finish(either.submit_script(f"""
        (busybox setsid sh -c 'trap "" TERM HUP; touch up; while sleep 1; do :; done' {mark} &)
        until [ -e up ]; do sleep 0.05; done""", f"container_image = {image.folder}"))
    assert processes.mentioning(mark) == []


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


@pytest.mark.parametrize("mischief", ["true", "chmod 777 /tmp", "chattr +d $HOME",
                                      "python3 -c \"import os; os.setxattr('.', 'user.x', b'')\""])
def test_a_job_finds_no_trace_of_the_one_before(pool, mischief):
    node = pool.add("rack", "--set cpus=1")
    sh = node.shell()
    look = ("set +e; for d in . $HOME /tmp; do ls -A $d | grep left; stat -c %a $d; lsattr -d $d; done\n"
            "python3 -c \"import os; print(os.listxattr('.'))\"\n")
    seen = set()
    for _ in range(3):
        sh.finish(sh.submit_script(f"{look}mkdir -p left/a $HOME/left /tmp/left; {mischief}; true",
                                   "output = out", 'transfer_output_files = ""'))
        seen.add(sh.read("out"))
        eventually(lambda: not os.listdir(node.folder / "state/attempts"), "the folder to go")
    assert len(seen) == 1
    if mischief == "true":
        assert os.listdir(node.folder / "state/spare")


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
