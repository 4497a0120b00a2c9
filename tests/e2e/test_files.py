"""Inputs travel to the job, and outputs come back to the submitter."""

import hashlib
import os
import random
import shutil
import stat

import pytest

from pool import ALICE, BOB, RUNNING
from processes import eventually


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def test_folders_travel_both_ways_with_their_modes(lab, sh):
    sh.write("lib/deep/tool", "#!/bin/sh\necho tool\n", 0o750)
    sh.write("lib/private", "secret", 0o600)
    sh.write("lib/nothing", "", 0o444)
    (sh.folder / "lib/empty").mkdir(0o711)
    sh.write("flat/inner.txt", "inner")
    sh.finish(sh.submit_script("""
        stat -c '%n %a' lib/deep/tool lib/private lib/nothing lib/empty inner.txt > seen
        mkdir -p made/empty made/full
        lib/deep/tool > made/full/said
        chmod 751 made/full/said
        chmod 700 made/empty
    """, "transfer_input_files = lib, flat/", lab["bench"].only_here))
    assert sh.read("seen").splitlines() == ["lib/deep/tool 750", "lib/private 600", "lib/nothing 444",
                                            "lib/empty 711", "inner.txt 644"]
    assert sh.read("made/full/said") == "tool\n"
    assert mode_of(sh.folder / "made/full/said") == 0o751
    assert mode_of(sh.folder / "made/empty") == 0o700


def test_a_large_file_travels_both_ways(lab, sh):
    data = noise(1, 20_000_003)
    sh.write("big", data)
    sh.finish(sh.submit_script("(echo head; cat big) > bigger", "transfer_input_files = big",
                               lab["rack1"].only_here))
    assert (sh.folder / "bigger").read_bytes() == b"head\n" + data


def test_many_small_files_travel_both_ways(lab, sh):
    for number in range(300):
        sh.write(f"in/{number % 7}/{number}", str(number))
    sh.finish(sh.submit_script("cp -r in out", "transfer_input_files = in", lab["rack1"].only_here))
    assert [int(sh.read(f"out/{number % 7}/{number}")) for number in range(300)] == list(range(300))


def test_odd_file_names_stay_as_they_are(sh):
    names = ["two words", "naïve 雪", "-rf", "a,b", "$(x)", "line\nbreak", os.fsdecode(b"\xff"), "x" * 255]
    for name in names:
        sh.write("in/" + name, "kept")
    sh.finish(sh.submit_script("cp -r in out", "transfer_input_files = in"))
    assert sorted(os.listdir(sh.folder / "out")) == sorted(names)


def test_inputs_are_a_snapshot(sh):
    sh.write("small", "before")
    sh.write("large", noise(2, 100_000))
    batch = sh.submit_script("cat small large > both", "transfer_input_files = small, large", "hold = true")
    sh.write("small", "after")
    (sh.folder / "large").unlink()
    sh.write("job.sh", "#!/bin/false\n")
    sh.grid(f"release {batch}")
    sh.finish(batch)
    assert (sh.folder / "both").read_bytes() == b"before" + noise(2, 100_000)
    assert sh.read("small") == "after"


@pytest.mark.root
def test_a_worker_fetches_an_input_once(lab, sh):
    worker, size = lab["desk1"], 8 << 20
    sh.write("data", noise(3, size))

    def bytes_fetched_for_a_batch():
        before = worker.machine.bytes_received()
        sh.finish(sh.submit_script("cksum data", "transfer_input_files = data", worker.only_here, count=4))
        return worker.machine.bytes_received() - before

    assert size < bytes_fetched_for_a_batch() < 2 * size
    assert bytes_fetched_for_a_batch() < size / 4


def test_a_job_cannot_spoil_the_cache(lab, sh):
    sh.write("data", noise(4, 100_000))
    commands = "transfer_input_files = data", "transfer_output_files = copy", lab["desk1"].only_here
    for _ in range(2):
        sh.finish(sh.submit_script("cp data copy; echo spoilt | dd of=data conv=notrunc", *commands))
        assert (sh.folder / "copy").read_bytes() == noise(4, 100_000)


def damage_copy(node, size, offset):
    (path,) = (path for path in (node.folder / "state/blobs").iterdir() if path.stat().st_size == size)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"rot")


def test_a_damaged_chunk_is_fetched_again_from_another_peer(pool):
    sh, data = pool.grow_to(2).nodes[0].shell(), noise(5, 3 << 20)
    sh.write("data", data)
    batch = sh.submit_script("sha256sum data", "transfer_input_files = data", "requirements = Late")
    # Neither holder has the whole file right.
    damage_copy(pool.nodes[0], len(data), 10)
    damage_copy(pool.nodes[1], len(data), len(data) - 10)
    pool.add("late", "--attr Late=true")
    sh.finish(batch)
    assert sh.grid(f"logs {batch}").stdout.split()[0] == hashlib.sha256(data).hexdigest()


def test_new_and_changed_files_return_and_nothing_else(sh):
    for name in ("changed", "same_size", "untouched", "deleted", "lib/old"):
        sh.write(name, "old\n")
    inode = (sh.folder / "untouched").stat().st_ino
    before = sh.files()
    sh.finish(sh.submit_script("""
        echo more >> changed; echo new > same_size; rm deleted
        echo 1 > fresh; echo 1 > lib/fresh
        echo 1 > $HOME/dotfile; echo 1 > $TMPDIR/scratch
    """, "transfer_input_files = changed, same_size, untouched, deleted, lib"))
    assert sh.files() == before | {"job.sh", "job.sub", "fresh", "lib/fresh"}
    assert (sh.read("changed"), sh.read("same_size")) == ("old\nmore\n", "new\n")
    assert (sh.folder / "untouched").stat().st_ino == inode


def test_only_declared_outputs_return(sh):
    sh.finish(sh.submit_script("mkdir plots; echo 1 > plots/a; echo 2 > wanted; echo 3 > junk",
                               "transfer_output_files = wanted, plots"))
    assert sh.files() == {"job.sh", "job.sub", "wanted", "plots/a"}


def test_a_missing_declared_output_is_reported_and_the_streams_return(sh):
    batch = sh.submit_script("echo tried", "transfer_output_files = result.csv", "output = out")
    assert "result.csv" in sh.grid(f"wait {batch}", status=1).stderr
    assert "result.csv" in sh.job(batch)["HoldReason"]
    assert sh.read("out") == "tried\n"


def test_jobs_that_return_the_same_name_each_keep_theirs(sh):
    batch = sh.submit_script("echo $GRID_JOB_ID > result.txt", "log = log", count=4)
    said = sh.grid(f"wait {batch}").stderr
    assert "result.txt" in said and "$(ProcId)" in said
    kept = {sh.read(path.name).strip(): path.name for path in sh.folder.glob("result*.txt")}
    assert sorted(kept) == [f"{batch}.{proc}" for proc in range(4)]
    renamed = {job: name for job, name in kept.items() if name != "result.txt"}
    assert len(renamed) == 3
    for job, name in renamed.items():
        assert name in sh.job(job)["ResultNote"] and name in sh.read("log")


def test_a_file_and_a_folder_of_one_name_are_both_kept(sh):
    sh.finish(sh.submit_script("if [ $1 = 0 ]; then echo file > r; else mkdir r; echo inner > r/x; fi",
                               "arguments = $(ProcId)", count=2))
    assert sorted(sh.read(name) for name in sh.files() - {"job.sh", "job.sub"}) == ["file\n", "inner\n"]


def test_remaps_and_missing_output_folders(sh):
    sh.finish(sh.submit_script(
        "echo $GRID_JOB_ID > result; echo out; echo err >&2", "transfer_output_files = result",
        'transfer_output_remaps = "result = all/run $(ProcId)/answer"',
        "output = a/b/$(ProcId)", "error = c/$(ProcId)/err", "log = d/e/log", count=2))
    for proc in range(2):
        assert sh.read(f"all/run {proc}/answer").endswith(f".{proc}\n")
        assert (sh.read(f"a/b/{proc}"), sh.read(f"c/{proc}/err")) == ("out\n", "err\n")
    assert len(sh.log_events("d/e/log")) == 2


def test_initialdir_holds_each_jobs_inputs_and_outputs(sh):
    for proc in range(2):
        sh.write(f"run{proc}/in", f"input {proc}")
    sh.finish(sh.submit_script("cp in out", "initialdir = run$(ProcId)", "transfer_input_files = in",
                               count=2))
    assert [sh.read(f"run{proc}/out") for proc in range(2)] == ["input 0", "input 1"]


def test_stdin_is_the_input_file_or_else_empty(sh):
    sh.write("words", "one\ntwo\n")
    sh.finish(sh.submit("executable = /bin/cat\ninput = words\noutput = given\nqueue\n"))
    sh.finish(sh.submit("executable = /bin/cat\noutput = default\nqueue\n"))
    assert (sh.read("given"), sh.read("default")) == ("one\ntwo\n", "")


def test_output_and_error_may_be_one_file(sh):
    sh.finish(sh.submit_script("echo 1; echo 2 >&2; echo 3", "output = both", "error = both"))
    assert sh.read("both") == "1\n2\n3\n"


def test_a_missing_execute_bit_is_supplied(sh):
    script = sh.write("plain.sh", "#!/bin/sh\necho ran\n", 0o644)
    sh.finish(sh.submit("executable = plain.sh\noutput = out\nqueue\n"))
    assert sh.read("out") == "ran\n"
    assert mode_of(script) == 0o644


def test_links_out_of_the_job_folder_return_nothing(lab, sh):
    worker = lab["rack1"]
    batch = sh.submit_script(f"""
        ln -s {worker.folder}/state/node.key key; ln -s /etc etc; ln -s ../../.. up; ln -s loop loop
        mkfifo pipe; echo mine > real; ln -s real alias
    """, worker.only_here)
    assert "not returned" in sh.grid(f"wait {batch}").stderr
    assert set(os.listdir(sh.folder)) == {"job.sh", "job.sub", "real", "alias"}
    assert sh.read("alias") == "mine\n"

    batch = sh.submit_script("ln -s /etc etc", "transfer_output_files = etc/passwd")
    sh.grid(f"wait {batch}", status=1)
    assert "passwd" not in sh.files()


def test_results_wait_for_a_blocked_destination_to_be_mended(lab, sh):
    gate = lab.gate()
    batch = sh.submit_script(f"{gate.wait}; echo kept", "output = out/text", "log = log")
    sh.await_status(batch, RUNNING)
    (sh.folder / "out").rmdir()
    blocker = sh.write("out", "a file in the folder's place")
    gate.open()
    sh.refused(f"wait {batch}", "cannot be delivered", str(blocker))
    assert sh.grid(f"logs {batch}").stdout == "kept\n"
    sh.finish(sh.submit_script("true", "output = other"))

    blocker.unlink()
    eventually(lambda: sh.grid(f"wait {batch}", status=None).returncode == 0, "the delivery")
    assert sh.read("out/text") == "kept\n"
    assert sh.log_events("log") == {0: ["000", "001", "005"]}


def test_nothing_is_lost_if_the_user_tidies_up_a_blocked_delivery(sh):
    batch = sh.submit_script("echo 1 > result; echo kept", "transfer_output_files = result",
                             "output = logs/out", "hold = true")
    (sh.folder / "result").mkdir()
    sh.grid(f"release {batch}")
    sh.refused(f"wait {batch}", "cannot be delivered", "result")
    assert "cannot all be delivered" in sh.grid(f"jobs {batch}").stdout
    for path in sh.folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    eventually(lambda: sh.grid(f"wait {batch}", status=None).returncode == 0, "the delivery")
    assert {name: sh.read(name) for name in sh.files()} == {"result": "1\n", "logs/out": "kept\n"}


@pytest.mark.root
def test_an_input_larger_than_a_workers_disk_does_it_no_harm(pool):
    sh, small = pool.add("roomy").shell(), pool.new_node("small")
    small.machine.sh(f"mount -t tmpfs -o size=40M,mode=755 disk {small.folder.parent}")
    small.admin.grid(f"up --join {pool.invite()}")
    sh.grid("config set lease 3s")
    sh.write("data", noise(7, 48 << 20))
    batch = sh.submit_script("test -s data", "transfer_input_files = data", 'rank = Machine == "small"')
    assert sh.finish(batch)[0]["LastRemoteHost"] == "roomy"
    small.admin.grid("status")


@pytest.mark.root
def test_everything_that_returns_belongs_to_the_submitter(lab):
    alice = lab["desk1"].shell(ALICE)
    alice.finish(alice.submit_script("mkdir made; echo 1 > made/file; chmod 6755 made/file",
                                     "output = logs/out", "error = logs/err", "log = logs/log"))
    assert alice.files() == {"job.sh", "job.sub", "made/file", "logs/out", "logs/err", "logs/log"}
    assert {(path.stat().st_uid, path.stat().st_gid) for path in alice.folder.rglob("*")} == {(ALICE, ALICE)}
    assert mode_of(alice.folder / "made/file") == 0o755


@pytest.mark.root
@pytest.mark.parametrize("command", ["transfer_input_files = {secret}", "transfer_input_files = link",
                                     "input = {secret}", "executable = {secret}", "output = {secret}",
                                     "log = {secret}", "error = {folder}/new/err"])
def test_a_user_cannot_name_files_beyond_their_rights(lab, command):
    alice, bob = lab["desk1"].shell(ALICE), lab["desk1"].shell(BOB)
    bob.folder.chmod(0o755)
    secret = bob.write("secret", "bob's", 0o600)
    (alice.folder / "link").symlink_to(secret)
    line = command.format(secret=secret, folder=bob.folder)
    alice.write("job.sub", f"executable = /bin/cat\n{line}\nqueue\n")
    alice.refused("submit job.sub", "Permission denied")
    assert alice.json("jobs") == []
    assert os.listdir(bob.folder) == ["secret"] and bob.read("secret") == "bob's"


@pytest.mark.root
@pytest.mark.parametrize("command", ["output = sub/file", "log = sub/file"])
def test_delivery_has_only_the_submitters_rights(lab, command):
    alice, root, gate = lab["desk1"].shell(ALICE), lab["desk1"].shell(), lab.gate()
    root.write("file", "root's", 0o664)
    root.folder.chmod(0o775)  # and so open to a helper that kept root's group
    batch = alice.submit_script(f"{gate.wait}; echo alice", command)
    alice.await_status(batch, RUNNING)
    (alice.folder / "sub").rename(alice.folder / "aside")
    (alice.folder / "sub").symlink_to(root.folder)
    gate.open()
    alice.refused(f"wait {batch}", "cannot be delivered", "Permission denied")
    assert os.listdir(root.folder) == ["file"] and root.read("file") == "root's"

    (alice.folder / "sub").unlink()
    eventually(lambda: alice.grid(f"wait {batch}", status=None).returncode == 0, "the delivery")
    assert "sub/file" in alice.files()


@pytest.mark.root
def test_a_system_program_is_the_workers_own_if_it_has_one(pool):
    home, has_own, has_none = pool.grow_to(3).nodes
    for node in pool.nodes:
        node.machine.sh("mount -t tmpfs -o mode=755 programs /usr/local/bin")
    for node in (home, has_own):
        node.machine.sh(f"cd /usr/local/bin; echo '#!/bin/sh\necho {node.name}' > tool; chmod 755 tool")
    sh = home.shell()
    for worker, whose in ((has_own, has_own), (has_none, home)):
        sh.finish(sh.submit(f"executable = /usr/local/bin/tool\noutput = out\n{worker.only_here}\nqueue\n"))
        assert sh.read("out") == whose.name + "\n"
    assert sh.files() == {"job.sub", "out"}


def test_an_input_that_is_moved_over_another_of_its_size_is_returned(sh):
    sh.write("best", "old")
    sh.write("next", "new")
    sh.grid("run --input best --input next -- mv next best")
    assert sh.read("best") == "new"


def test_results_obey_the_submitters_umask(sh):
    before = os.umask(0o077)
    try:
        batch = sh.submit_script("echo 1 > made", "output = out")
    finally:
        os.umask(before)
    sh.finish(batch)
    assert (mode_of(sh.folder / "made"), mode_of(sh.folder / "out")) == (0o600, 0o600)


@pytest.mark.parametrize("lines, word", [("output = ~/o", "$ENV(HOME)"), ("error = logs/", "folder"),
                                         ("output = x\nlog = x", "user log")])
def test_an_output_name_that_would_surprise_is_refused(sh, lines, word):
    sh.write("job.sub", f"executable = /bin/true\n{lines}\nqueue\n")
    sh.refused("submit job.sub", word)
    assert os.listdir(sh.folder) == ["job.sub"]
