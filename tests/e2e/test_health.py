"""Prologs, epilogs, health checks, draining, and the Slurm commands that such scripts call."""

import os
import signal
import subprocess
import textwrap

import pytest

import processes
from images import Image, busybox_layer
from pool import ALICE, HELD, RUNNING, WAITING, make_folder
from processes import eventually

ADMINS_PROLOG = """
    PATH=/usr/bin:/bin
    host=$(hostname -s)
    give_up() {{
        before=$({site}/sinfo -o '%E' -hn "$host")
        [ "$before" = none ] && reason=$1 || reason="$before;$1"
        {site}/scontrol update nodename="$host" state=fail reason="$reason"
        exit 1
    }}
    [ ! -e {site}/broken-$host ] || give_up "scratch disk is broken"
    folder={site}/scratch/$SLURM_JOB_ID
    mkdir -m 0700 $folder && chown $SLURM_JOB_USER $folder || give_up "cannot make scratch"
    [ $(stat -c %u $folder) = $SLURM_JOB_UID ] || give_up "wrong owner"
"""


class Site:
    """An administrator's folder, with scripts and the links to grid."""

    def __init__(self, pool):
        self.pool, self.folder = pool, make_folder(pool.folder, mode=0o755)
        subprocess.run([pool.binary, "compat", "install", self.folder], check=True, capture_output=True)

    def script(self, name, text):
        """Returns the flag that sets it."""
        path = self.folder / name
        path.write_text("#!/bin/sh\n" + textwrap.dedent(text) + "\n")
        path.chmod(0o755)
        return f"--set {name}={path}"

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def slurm(self, node, *words, status=0):
        prefix = node.machine.prefix if node.machine else []
        done = subprocess.run([*prefix, self.folder / words[0], *words[1:]], capture_output=True, text=True,
                              env={"GRID_DIR": node.folder, "PATH": "/usr/bin:/bin"})
        assert done.returncode == status, done.stderr
        return (done.stderr if status else done.stdout).removesuffix("\n")

    def state(self, node):
        row = self.pool.status()[node.name]
        return row["state"], row["reason"]


@pytest.fixture
def site(pool):
    return Site(pool)


@pytest.mark.root
def test_the_administrators_prolog_makes_scratch_and_drains_with_its_reason(pool, site):
    scratch = site.folder / "scratch"
    scratch.mkdir()
    flags = " ".join([site.script("prolog", ADMINS_PROLOG.format(site=site.folder)),
                      f"--set writable={scratch}",
                      site.script("epilog", f"rm -r {scratch}/$SLURM_JOB_ID || :")])
    one, two = pool.add("one", flags), pool.add("two", flags)
    sh = one.shell(ALICE)
    use = f"cd {scratch}/$SLURM_JOB_ID; echo data > file; stat -c '%a %u' .; id -u; echo $GRID_JOB_NUMBER"
    numbers = set()
    for root in ("", f"container_image = {Image(pool.folder, [busybox_layer()]).folder}"):
        sh.finish(sh.submit_script(use, root, "output = $(ProcId).out", count=2))
        for proc in (0, 1):
            mode, owner, uid, number = sh.read(f"{proc}.out").split()
            assert (mode, owner) == ("700", uid) and int(uid) not in (0, ALICE)
            numbers.add(int(number))
    assert len(numbers) == 4 and os.listdir(scratch) == []

    (site.folder / "broken-two").touch()
    (ad,) = sh.finish(sh.submit_script("true", 'rank = Machine == "two"'))
    assert (ad["LastRemoteHost"], ad["NumJobStarts"]) == ("one", 1)
    eventually(lambda: site.state(two) == ("drained", "scratch disk is broken"), "the prolog's reason")
    two.kill()
    two.restart()
    assert site.slurm(two, "sinfo", "-o", "%E", "-hn", "two") == "scratch disk is broken"

    (site.folder / "broken-two").unlink()
    site.slurm(one, "scontrol", "update", "NodeName=two", "State=RESUME")
    assert site.slurm(one, "sinfo", "-o", "%E", "-hn", "two") == "none"
    assert sh.finish(sh.submit_script("true", two.only_here))[0]["NumJobStarts"] == 1


def test_scripts_get_slurms_variables_and_never_overlap(pool, site):
    note = f"""
        mkdir {site.folder}/busy || echo overlap >> {site.folder}/trace
        echo $SLURM_SCRIPT_CONTEXT $GRID_JOB_ID $SLURM_JOB_RESTART_COUNT $SLURM_JOB_NODELIST \\
             $SLURM_JOB_EXIT_CODE $SLURM_JOB_EXIT_CODE2 >> {site.folder}/trace
        sleep 0.02; rmdir {site.folder}/busy"""
    sh = pool.add("solo", f"--set cpus=6 {site.script('prolog', note)} {site.script('epilog', note)}").admin
    batch = sh.submit_script("exit ${GRID_JOB_ID#*.}", count=12)
    sh.grid(f"wait {batch}", status=1)
    assert sorted(site.lines("trace")) == sorted(
        line for proc in range(12) for line in [f"prolog_slurmd {batch}.{proc} 0 solo",
                                                f"epilog_slurmd {batch}.{proc} 0 solo {proc * 256} {proc}:0"])


@pytest.mark.parametrize("failing", ["prolog", "epilog"])
def test_no_job_starts_after_a_script_has_failed(pool, site, failing):
    script = f"echo ran >> {site.folder}/trace; [ -e {site.folder}/mended ] || {{ echo no disk; exit 3; }}"
    node = pool.add("solo", f"--set cpus={4 if failing == 'prolog' else 1} {site.script(failing, script)}")
    sh = node.admin
    batch = sh.submit_script("true", count=4)
    eventually(lambda: "drained" in sh.job(f"{batch}.3").get("WaitReason", ""), "the jobs to wait")
    assert site.state(node) == ("drained",
                                f"{failing} failed: {site.folder}/{failing} exited with status 3: no disk")
    assert site.lines("trace") == ["ran"]
    assert sum(ad["NumJobStarts"] for ad in sh.json(f"jobs {batch}")) == (failing == "epilog")
    (site.folder / "mended").touch()
    sh.grid("resume solo")
    sh.finish(batch)


def test_a_jobs_next_prolog_waits_for_its_last_epilog(pool, site):
    gate = pool.gate()
    flags = [site.script("prolog", f"echo prolog >> {site.folder}/trace; {gate.wait}"),
             site.script("epilog", f"echo epilog >> {site.folder}/trace")]
    node = pool.add("solo", "--set cpus=4 " + " ".join(flags))
    batch = node.admin.submit_script("true")
    eventually(lambda: site.lines("trace"), "the prolog to begin")
    node.admin.grid(f"hold {batch}")
    node.admin.grid(f"release {batch}")
    eventually(lambda: len(os.listdir(node.folder / "state/attempts")) == 2, "the next attempt")
    gate.open()
    node.admin.finish(batch)
    assert site.lines("trace") == ["prolog", "epilog"] * 2


@pytest.mark.parametrize("cause", ["its prolog fails", "it stops in the prolog", "it stops in the job"])
def test_a_job_leaves_a_machine_only_after_its_epilog(pool, site, cause):
    """Or else, on a disk that machines share, the epilog would undo the next machine's prolog."""
    in_prolog, in_epilog = pool.gate(), pool.gate()
    note = f"echo $GRID_SCRIPT $GRID_NODE $GRID_JOB_ID >> {site.folder}/trace"
    prolog = {"its prolog fails": "exit 1", "it stops in the prolog": in_prolog.wait}.get(cause, "true")
    sh = pool.add("next", site.script("prolog", note)).admin
    own = Site(pool)
    first = pool.add("first", own.script("prolog", f"{note}; {prolog}") + " " +
                     own.script("epilog", f"{note}; {in_epilog.wait}"))
    batch = sh.submit_script(f"[ $GRID_NODE = next ] || {pool.gate().wait}", 'rank = Machine == "first"')
    eventually(lambda: site.lines("trace"), "the prolog to begin")
    if cause == "it stops in the job":
        sh.await_status(batch, RUNNING)
    if cause != "its prolog fails":
        os.kill(first.pid, signal.SIGTERM)
        eventually(lambda: "handing over" in (first.folder / "node.log").read_text(), "it to begin stopping")
    in_prolog.open()
    eventually(lambda: "epilog first 1.0" in site.lines("trace"), "the epilog to begin")
    sh.finish(sh.submit_script("true", 'requirements = Machine == "next"'))
    assert site.lines("trace") == ["prolog first 1.0", "epilog first 1.0", "prolog next 2.0"]
    in_epilog.open()
    assert sh.finish(batch)[0]["LastRemoteHost"] == "next"


def test_a_prolog_that_fails_while_its_node_is_away_drains_it_too(pool, site):
    gate = pool.gate()
    node = pool.add("solo", site.script("prolog", f"mkdir {site.folder}/once || exit 0; {gate.wait}; exit 7"))
    batch = node.admin.submit_script("true")
    eventually((site.folder / "once").exists, "the prolog to begin")
    node.kill()
    node.restart()
    gate.open()
    eventually(lambda: "status 7" in site.state(node)[1], "the failure to be heard")
    assert node.admin.job(batch)["NumJobStarts"] == 0
    node.admin.grid("resume solo")
    node.admin.finish(batch)


def test_a_job_that_drains_three_machines_is_held(pool, site):
    flags = site.script("prolog", '[ "$GRID_JOB_ID" != 1.0 ]')
    for name in "abcd":
        sh = pool.add(name, flags).admin
    (ad,) = sh.await_status(sh.submit_script("true"), HELD)
    eventually(lambda: sorted(row["state"] for row in pool.status().values()) == ["drained"] * 3 + ["ready"],
               "three machines to be drained")
    assert "grid resume" in ad["HoldReason"] and "exited with status 1" in ad["HoldReason"]
    sh.finish(sh.submit_script("true"))


def test_a_hung_prolog_is_killed_and_reported(pool, site):
    never = pool.gate()
    node = pool.add("solo", "--set script_timeout=300ms " + site.script("prolog", f"sh -c '{never.wait}'"))
    batch = node.admin.submit_script("true")
    pool.await_state(node, "drained", node)
    assert "was killed after 300ms" in site.state(node)[1]
    eventually(lambda: not processes.mentioning(never.path), "its children to die")
    assert node.admin.job(batch)["JobStatus"] == WAITING


def test_an_epilog_follows_a_removal_a_restart_and_a_power_cut(pool, site):
    node = pool.add("solo",
                    site.script("epilog", f"echo $GRID_JOB_ID $SLURM_JOB_EXIT_CODE2 >> {site.folder}/trace"))
    sh, gate = node.admin, pool.gate()
    sh.await_status(sh.submit_script(pool.gate().wait), RUNNING)
    sh.grid("rm 1")
    eventually(lambda: site.lines("trace") == ["1.0 0:15"], "the removed job's epilog")

    sh.await_status(sh.submit_script(f"sh -c '{gate.wait}'"), RUNNING)
    node.kill()
    gate.open()
    eventually(lambda: not processes.mentioning(gate.path), "the job to end")
    node.restart()
    assert sh.finish(2)[0]["NumJobStarts"] == 1 and site.lines("trace")[-1] == "2.0 0:0"

    sh.await_status(sh.submit_script(pool.gate().wait), RUNNING)
    node.lose_power()
    node.restart()
    eventually(lambda: site.lines("trace")[-1] == "3.0 1:0", "the lost job's epilog")


def test_several_scripts_run_backwards_and_unfit_ones_are_named(pool, site):
    for name in ("p-1", "p-2"):
        site.script(name, f"echo {name} >> {site.folder}/trace")
    node = pool.add("solo", f"--set 'prolog={site.folder}/p-*'")
    node.admin.grid("run -- true")
    assert site.lines("trace") == ["p-2", "p-1"]

    script = site.folder / "p-1"
    for spoil, cause in [(lambda: script.chmod(0o644), "chmod +x"),
                         (lambda: script.chmod(0o777), "other users"),
                         (lambda: (script.write_bytes(b"#!/bin/sh\r\n"), script.chmod(0o755)), "dos2unix")]:
        spoil()
        eventually(lambda: cause in site.state(node)[1], f"the status to say {cause}")
        assert cause in node.admin.grid("doctor", status=1).stdout
    script.unlink()
    pool.await_state(node, "ready", node)
    for setting, cause in [("prolog=here.sh", "whole path"), ("writable=/etc", "cannot be among"),
                           ("script_timeout=0", "from 100ms")]:
        pool.new_node(setting.split("=")[0][:6]).admin.refused(f"up --listen 127.0.0.1:0 --set {setting}",
                                                               cause)


SLURM_CHECK = """
    [ -e {site}/sick ] || exit 0
    before=$({site}/sinfo -o %E -hn $SLURMD_NODENAME)
    case "$before" in *stale*) ;; *)
        {site}/scontrol update nodename=$SLURMD_NODENAME state=drain reason="$before;NFS is stale" ;;
    esac
"""


@pytest.mark.parametrize("check", ["[ ! -e {site}/sick ] || {{ echo NFS is stale; exit 1; }}", SLURM_CHECK],
                         ids=["by its status", "with scontrol"])
def test_a_health_check_drains_and_returns_its_machine_but_not_an_administrators_drain(pool, site, check):
    (site.folder / "sick").touch()
    script = site.script("health_check", f"echo >> {site.folder}/runs\n" + check.format(site=site.folder))
    node = pool.add("solo", f"--set health_interval=100ms {script}")
    batch = node.admin.submit_script("true")
    eventually(lambda: len(site.lines("runs")) > 4, "several checks")
    state, reason = site.state(node)
    assert state == "drained" and reason.endswith("NFS is stale") and ";" not in reason
    assert "back in service" not in (node.folder / "node.log").read_text()

    node.admin.grid("drain solo --reason 'new fan'")
    runs = len(site.lines("runs"))
    eventually(lambda: len(site.lines("runs")) > runs + 1, "another check")
    (site.folder / "sick").unlink()
    eventually(lambda: site.state(node) == ("drained", "new fan"), "the check's reason to go")
    assert node.admin.job(batch)["NumJobStarts"] == 0
    (site.folder / "sick").touch()
    eventually(lambda: "stale" in site.state(node)[1], "the check to drain it again")
    assert "still takes no jobs" in node.admin.grid("resume solo").stderr
    assert node.admin.job(batch)["NumJobStarts"] == 0
    (site.folder / "sick").unlink()
    pool.await_state(node, "ready", node)
    node.admin.finish(batch)


@pytest.mark.root
def test_a_full_scratch_disk_drains_until_it_has_room(pool, site):
    node = pool.new_node("solo")
    scratch = make_folder(pool.folder)
    node.machine.sh(f"mount -t tmpfs -o size=4M scratch {scratch}; head -c 3500K /dev/zero > {scratch}/junk")
    assert "nearly full" in node.admin.grid(f"up --set writable={scratch}").stderr
    pool.nodes.append(node)
    node.machine.sh(f"rm {scratch}/junk")
    pool.await_state(node, "ready", node)


def test_drains_add_up_spare_running_jobs_and_outlast_the_coordinator(pool, site):
    pool.grow_to(3)
    target, other = pool.others(pool.coordinator())
    sh, gate = other.admin, pool.gate()
    running = sh.submit_script(gate.wait, target.only_here)
    sh.await_status(running, RUNNING)
    sh.grid(f"drain {target.name} --reason 'new disk'")
    for reason in ("new disk;fan", " fan ; new disk;\x1b[2J", "none;fan"):
        site.slurm(other, "scontrol", "update", f"nodename={target.name}", "state=drain", f"reason={reason}")
    assert site.slurm(other, "sinfo", "-o", "%E", "-hn", target.name) == "new disk;fan;\\x1b[2J"
    assert site.slurm(other, "sinfo", "-R", "--format=%.7n|%t").splitlines() == ["HOSTNAM|STATE",
                                                                                 f"  {target.name}|drng"]
    assert len(site.slurm(other, "sinfo", "-h", "-n", "node[1-2],absent").splitlines()) == 2
    for words, cause, status in [("nodename=absent state=drain reason=x", "no node named", 1),
                                 ("nodename=node1 state=drain", "needs a reason", 2),
                                 ("nodename=node1 state=drain reason=two words", "quotes", 2),
                                 ("nodename=n[1-99999999] state=resume", "more than", 2)]:
        assert cause in site.slurm(other, "scontrol", "update", *words.split(), status=status)

    waiting = sh.submit_script("true", target.only_here)
    pool.coordinator().kill()
    gate.open()
    assert sh.finish(running)[0]["NumJobStarts"] == 1
    eventually(lambda: "drained: new disk" in sh.job(waiting)["WaitReason"], "the drain to be the reason")
    sh.grid(f"resume {target.name}")
    sh.finish(waiting)


@pytest.mark.root
def test_only_administrators_drain(lab):
    for line in ("drain desk1 --reason mine", "resume desk1"):
        lab["desk1"].shell(ALICE).refused(line, "may not")


def test_compat_install_never_replaces_another_program(sh):
    sh.write("bin/sinfo", "Slurm's own", 0o755)
    (sh.folder / "bin/scontrol").symlink_to("/moved/away/grid")
    for _ in range(2):
        assert "bin/sinfo" in sh.grid("compat install bin", status=1).stderr
        assert sh.read("bin/sinfo") == "Slurm's own"
        assert (sh.folder / "bin/scontrol").samefile(sh.node.binary)


def test_doctor_finds_a_sound_machine_sound(either):
    results = {row["check"]: row["result"] for row in either.json("doctor")}
    assert results.items() >= dict.fromkeys(["node", "pool", "sandboxes", "images", "disk"], "ok").items()
