"""Pools of earlier releases: opened from disk, and upgraded one node at a time under running jobs."""

import os
import time
from pathlib import Path

import pytest

import api
import experiment
import stored_pool
from pool import HELD, RUNNING, SANITIZING, WAITING
from processes import eventually
from stored_pool import DATA
from web import PASSWORD

ARCHIVES = sorted(stored_pool.FOLDER.glob("*.tar.xz"))
BACKUPS = sorted(stored_pool.FOLDER.glob("*.backup"))
TRUE_TIMERS = Path(__file__).parents[2] / "build/libtrue_timers.so"
DAY_S = 24 * 3600
every_archive = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)


@pytest.fixture
def newest(new_pool):
    """The release and the format of the program under test."""
    status = new_pool(isolated=False).add("new").admin.json("status")
    return status["nodes"][0]["version"], status["format"]


def open_stored(pool, archive, days_later):
    """Starts the stored nodes with their clocks set, since history and logs expire."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if not library:
        pytest.skip("needs libfaketime, to set the nodes' date")
    if SANITIZING:
        pytest.skip("libfaketime hangs beside a sanitizer")
    assert TRUE_TIMERS.exists(), "build the target true_timers"
    desk, stored = stored_pool.unpack(archive, pool)
    offset_s = stored["made_at"] + days_later * DAY_S - int(time.time())
    for node in pool.nodes:
        node.machine.sh("mount -t tmpfs none /dev/shm")  # the library leaves files there
    pool.environment = {"LD_PRELOAD": f"{TRUE_TIMERS}:{library}", "FAKETIME": f"{offset_s:+}",
                        "NO_FAKE_STAT": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                        "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
    for start in [node.admin.start("up") for node in pool.nodes]:
        assert start.wait() == 0, start.stderr.read()
    pool.environment = {}
    if stored["format"] >= 4:
        eventually(lambda: pool.status()[stored_pool.DRAINED]["reason"] == "new fan", "the drain to show")
        pool.nodes[0].admin.grid(f"resume {stored_pool.DRAINED}")
    pool.settle()
    return desk, stored


def check_results(desk, kind, batch):
    ads = desk.finish(batch)
    assert [ad["NumJobStarts"] for ad in ads] == [1, 1]
    for proc in range(2):
        assert desk.read(f"{kind}.{proc}.out") == DATA
        assert desk.read(f"made.{batch}.{proc}") == f"{batch}.{proc}\n"
        codes = desk.log_events(f"{kind}.log")[proc]
        assert [code for code in codes if code not in ("012", "013")] == ["000", "001", "005"]
    return ads


def check_that_the_queue_goes_on(pool, desk, batches):
    assert [desk.job(f"{batches[kind]}.1")["JobStatus"] for kind in ("held", "waiting")] == [HELD, WAITING]
    desk.write("data", "the jobs have their own copy")
    desk.grid(f"release {batches['held']}")
    pool.add("late", "--attr Late=true")
    check_results(desk, "held", batches["held"])
    return check_results(desk, "waiting", batches["waiting"])


def check_what_format_3_brought(desk, batches):
    assert [desk.grid(f"logs --attempt {n} {batches['rerun']}.1").stdout for n in (1, 2)] == [
        f"{n}\n{DATA}" for n in (1, 2)]
    assert desk.grid(f"logs {batches['stopped']}.0").stdout == DATA
    with api.connect(desk.node) as client:
        assert [row["attempts"] for row in client.ask("usage")["rows"] if row.get("person") == "ada"] == [4]
    desk.grid(f"retry {batches['retried']}")
    desk.finish(batches["retried"])
    assert desk.read("retried.1.out") == f"2\n{DATA}"
    desk.grid(f"release {batches['edited']}")
    assert [ad["RequestMemory"] for ad in check_results(desk, "edited", batches["edited"])] == [321, 321]


def check_what_format_4_brought(pool, desk, batches):
    desk.grid(f"release {batches['saved']}")
    desk.finish(batches["saved"])
    assert desk.read("saved.out") == "saved\n" + DATA
    assert {pool.status()[name]["attributes"]["Floor"] for name in stored_pool.NODES} == {2}
    # The image holds only data, so the job brings its program.
    desk.write("busybox", Path("/bin/busybox").read_bytes(), 0o755)
    assert desk.grid("run --image moss -- ./busybox cat /data").stdout == DATA


def check_what_format_5_brought(desk, batches):
    assert [key["user"] for key in desk.node.admin.json("user list")] == ["ada"]
    assert desk.grid(f"logs --rank 1 {batches['gang']}").stdout == "1\n" + DATA
    desk.grid(f"release {batches['gang']}")
    desk.finish(batches["gang"])
    assert [desk.read(f"gang.{rank}.out") for rank in range(2)] == [f"{rank}\n{DATA}kept {rank}\n"
                                                                    for rank in range(2)]


def check_what_format_6_brought(admin, batches):
    with api.connect(admin.node) as client:
        assert client.ask("sign_in", user="root", password=PASSWORD)["ticket"]
        assert "CERTIFICATE" in client.ask("web_authority")["certificate"]
        admin.grid(f"release {batches['page']}")
        admin.finish(batches["page"])
        assert [client.ask("read_file", path=path)["data"].decode() for path in ("in/data", "made")] == [
            DATA, "moss\n" + DATA]


def test_the_newest_format_has_a_stored_pool(newest):
    assert [path.name for path in ARCHIVES] == [f"format-{level + 1}.tar.xz" for level in range(newest[1])]
    assert [path.name for path in BACKUPS] == [f"format-{level}.backup" for level in range(2, newest[1] + 1)]


@pytest.mark.root
@every_archive
def test_a_stored_pool_opens_whole(pool, archive, newest):
    desk, stored = open_stored(pool, archive, days_later=1)
    admin, batches = pool.nodes[0].admin, stored["batches"]
    eventually(lambda: admin.json("status")["format"] == newest[1], "the newest format")
    rows = {name: (row["zone"], row["attributes"]["Room"]) for name, row in pool.status().items()}
    assert rows == {name: (zone, zone + "1") for name, zone in stored_pool.NODES.items()}
    assert admin.json("config").items() >= stored["settings"].items()
    for kind, batch in batches.items():
        for now, then in zip(admin.json(f"jobs {batch}"), stored["ads"][kind], strict=True):
            for name in ("WaitReason", "ResultNote"):  # these say what it waits for at the moment
                then.pop(name, None)
            assert now.items() >= then.items()
    assert {ad["ClusterId"] for ad in admin.json("history --all-users")} == {
        batch for kind, batch in batches.items()
        if kind not in ("held", "waiting", "edited", "saved", "gang", "page")}

    assert admin.grid(f"logs {batches['finished']}.1").stdout == DATA
    assert admin.grid(f"logs --stderr {batches['failed']}.0").stdout == "broken\n"
    assert admin.grid(f"logs {batches['unfetched']}").stdout == DATA * 2
    with api.connect(admin.node) as client:
        assert client.ask("events")["events"] == stored["events"]
        assert client.ask("submit", **stored_pool.API_REQUEST)["cluster"] == batches["unfetched"]
    check_results(desk, "finished", batches["finished"])
    check_results(desk, "undelivered", batches["undelivered"])
    check_that_the_queue_goes_on(pool, desk, batches)
    if stored["format"] >= 6:
        check_what_format_6_brought(admin, batches)
    if stored["format"] >= 5:
        check_what_format_5_brought(desk, batches)
    if stored["format"] >= 4:
        check_what_format_4_brought(pool, desk, batches)
    if stored["format"] >= 3:
        check_what_format_3_brought(desk, batches)
    else:
        desk.refused(f"retry {batches['failed']}", "no longer has the inputs", "submit")
    assert desk.submit_script("true") > max(batches.values())


@pytest.mark.root
@pytest.mark.parametrize("backup", BACKUPS, ids=lambda path: path.name)
def test_a_stored_backup_is_restored(pool, backup, newest):
    home = pool.new_node(stored_pool.HOME)
    desk = stored_pool.Desk(home)
    home.admin.write("backup", backup.read_bytes())
    home.admin.grid("pool restore --yes --attr Late=true backup")
    assert home.admin.json("status")["format"] == newest[1]
    assert home.admin.json("config").items() >= stored_pool.SETTINGS.items()
    owed = {f"{kind}.{proc}.out" for kind in ("undelivered", "waiting") for proc in range(2)}
    eventually(lambda: owed <= desk.files(), "the results that were owed")
    assert {desk.read(name) for name in owed} == {DATA}


@pytest.mark.root
@every_archive
def test_work_that_is_owed_outlasts_ten_years_in_a_cupboard(pool, archive):
    desk, stored = open_stored(pool, archive, days_later=3650)
    batches = stored["batches"]
    eventually(lambda: {"undelivered.0.out", "undelivered.1.out"} <= desk.files(), "the late results")
    assert desk.read("undelivered.0.out") == desk.read("undelivered.1.out") == DATA
    ads = check_that_the_queue_goes_on(pool, desk, batches)
    assert ads[0]["CompletionDate"] - ads[0]["QDate"] > 3649 * DAY_S
    assert pool.nodes[0].admin.grid(f"logs {batches['unfetched']}").stdout == DATA * 2


def test_nodes_are_upgraded_one_at_a_time_under_running_jobs(pool, newest):
    if "GRID_OLD_BINARY" not in os.environ:
        pytest.skip("needs an earlier release's program, named by GRID_OLD_BINARY")
    for name in ("ash", "birch", "cedar", "elm"):
        node = pool.new_node(name)
        node.binary = pool.install(os.environ["GRID_OLD_BINARY"])
        node.admin.grid(f"up {node.place} --set cpus=8" + (f" --join {pool.invite()}" if pool.nodes else ""))
        pool.nodes.append(node)
    pool.settle()
    sh, gate = pool.nodes[1].shell(), pool.gate()
    old_release, old_format = sh.grid("--version").stdout.split()[1], sh.json("status").get("format", 1)
    long_jobs = [sh.submit_script(f"echo begun\n{gate.wait}\necho $GRID_ATTEMPT > $GRID_NODE", node.only_here)
                 for node in pool.nodes]
    for batch in long_jobs:
        eventually(lambda: sh.grid(f"logs {batch}").stdout == "begun\n", "the job to begin")

    # Its first job fails under the old release, and its second keeps it from ending.
    mixed = pool.nodes[2].shell()
    straddling = mixed.submit_script(f"[ $1 = 0 ] || {gate.wait}\ntest -e {gate.path}",
                                     "arguments = $(ProcId)", "log = log", count=2)
    mixed.grid(f"wait {straddling}.0", status=1)

    # The coordinator goes first, so that each release gets to coordinate the other.
    first = pool.coordinator()
    wanted = {node.name: old_release for node in pool.nodes}
    for node in [first, *pool.others(first)]:
        if node is not first and old_format < newest[1]:
            assert first.admin.json("status")["format"] == old_format
            if old_format == 1:
                first.admin.refused(f"remove {node.name}", "upgrade")
                first.admin.refused("config set quota 1G", "quota")
            for line in ("config set max_gpus 1", f"retry {straddling}", f"edit {straddling} --priority 1"):
                if old_format < 3:
                    first.admin.refused(line, "needs format 3", "upgrade")
            for line in ("run --image tools -- true", f"drain {node.name} --reason x", "image"):
                if old_format < 4:
                    first.admin.refused(line, "needs format 4", "upgrade")
            if old_format < 5:
                first.admin.refused("run --nodes 2 -- true", "needs format 5", "upgrade")
            first.admin.refused("web", "needs format 6", "upgrade")
        traffic = pool.others(node)[-1].shell()
        batch = experiment.submit(traffic)
        node.binary.unlink()
        os.link(pool.binary, node.binary)
        node.admin.grid("restart")
        wanted[node.name] = newest[0]
        eventually(lambda: {name: row["version"] for name, row in pool.status(first).items()} == wanted,
                   f"the versions {wanted}")
        assert {ad["NumJobStarts"] for ad in experiment.check(traffic, batch)} == {1}
        sh.await_status(" ".join(map(str, long_jobs)), RUNNING)

    eventually(lambda: first.admin.json("status")["format"] == newest[1], "the newest format")
    first.admin.grid("config set quota 1G")
    gate.open()
    assert [ad["NumJobStarts"] for ad in sh.finish(" ".join(map(str, long_jobs)))] == [1] * 4
    assert [sh.read(node.name) for node in pool.nodes] == ["1\n"] * 4
    assert len(mixed.grid("run --nodes 4 -- printenv GRID_NODE").stdout.split()) == 4
    mixed.grid(f"retry {straddling}")
    assert [ad["NumJobStarts"] for ad in mixed.finish(straddling)] == [2, 1]
    assert mixed.log_events("log")[0] == ["000", "001", "005"] * 2
