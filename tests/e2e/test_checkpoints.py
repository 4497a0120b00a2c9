"""Saved work follows a job from machine to machine."""

import os
import uuid

import pytest

from desk import FROZEN, Desk, stopped_processes
from pool import HELD, RUNNING
from processes import eventually

AT_EVICTION = "when_to_transfer_output = ON_EXIT_OR_EVICT"
ON_DESKTOPS_FIRST = "rank = Desktop"


@pytest.fixture
def sh(pool):
    return pool.add("rack").shell()


def counting(gate):
    """Counts from where `count` says, until the gate is open and it has made some steps of its own."""
    return f"""
        n=$(cat count 2>/dev/null || echo 0) steps=0
        trap 'leave=1' TERM
        until [ -e {gate.path} ] && [ $steps -ge 3 ]; do
            [ -z "$leave" ] || exit 1
            n=$((n + 1)) steps=$((steps + 1))
            (trap '' TERM; echo $n > next; mv next count; echo $n $GRID_NODE; sleep 0.05) || n=$(cat count)
        done"""


def await_lines(sh, batch, count, node):
    eventually(lambda: sh.grid(f"logs {batch}").stdout.count(node) >= count, f"{count} steps on {node}")


def await_checkpoint(sh, batch, more_than=0):
    return eventually(lambda: (size := sh.job(batch).get("CheckpointBytes", 0)) > more_than and size,
                      "a checkpoint")


def steps_in(text):
    numbers, nodes = zip(*(line.split() for line in text.splitlines()))
    return [int(number) for number in numbers], list(dict.fromkeys(nodes))


@pytest.mark.parametrize("asked", ["by the job", "by the pool"])
def test_a_counting_job_is_frozen_thawed_evicted_and_finished_elsewhere(pool, sh, asked):
    desk, gate = Desk(pool), pool.gate()
    if asked == "by the pool":
        sh.grid("config set carry_files true")
    batch = sh.submit_script(counting(gate), ON_DESKTOPS_FIRST, "output = out",
                             AT_EVICTION if asked == "by the job" else "")
    follower = sh.start(f"logs --follow {batch}")
    await_lines(sh, batch, 3, "desk")
    with desk.typing():
        sh.await_status(batch, FROZEN)
    await_lines(sh, batch, sh.grid(f"logs {batch}").stdout.count("desk") + 3, "desk")
    sh.grid("config set --nodes Desktop desktop.evict_after 1s")
    with desk.typing():
        await_lines(sh, batch, 1, "rack")
    gate.open()
    assert sh.finish(batch)[0]["NumJobStarts"] == 2
    numbers, nodes = steps_in(sh.read("out"))
    assert numbers == list(range(1, int(sh.read("count")) + 1)) and nodes == ["desk", "rack"]
    assert follower.communicate()[0] == sh.read("out")


def test_a_power_cut_costs_only_the_work_since_the_last_interval(pool, sh):
    desk, gate = Desk(pool), pool.gate()
    sh.grid("config set lease 2s")
    batch = sh.submit_script(counting(gate), ON_DESKTOPS_FIRST, "output = out", "checkpoint_interval = 1")
    await_checkpoint(sh, batch, await_checkpoint(sh, batch))
    desk.node.lose_power()
    gate.open()
    sh.finish(batch)
    numbers, nodes = steps_in(sh.read("out"))
    assert nodes == ["desk", "rack"] and numbers == sorted(set(numbers))


def test_a_job_that_exits_for_a_checkpoint_goes_on_and_keeps_only_the_named_files(pool, sh):
    other, gate = pool.add("other"), pool.gate()
    batch = sh.submit_script(f"""
        mkdir -p state; echo run >> state/runs; echo $GRID_NODE $(ls); touch scratch
        [ $(wc -l < state/runs) -ge 3 ] || exit 85
        {gate.wait}""", "checkpoint_exit_code = 85", "transfer_checkpoint_files = state, never_made",
                             "output = out", 'rank = Machine == "other"')
    await_lines(sh, batch, 3, "other")
    assert sh.job(batch)["NumJobStarts"] == 1
    other.admin.grid("down")
    await_lines(sh, batch, 1, "rack")
    gate.open()
    sh.finish(batch)
    assert sh.read("out").splitlines() == ["other job.sh state", "other job.sh scratch state",
                                           "rack job.sh state"]
    assert sh.read("state/runs") == "run\n" * 3


def test_kill_sig_has_its_grace_and_the_files_outlast_a_hold(pool, sh):
    batch = sh.submit_script("""
        [ ! -e saved ] || exec cat saved
        trap 'sleep 6; echo slowly > saved; exit' USR1
        echo ready
        while :; do sleep 0.05 || :; done""", "kill_sig = SIGUSR1", AT_EVICTION, "output = out")
    await_lines(sh, batch, 1, "ready")
    sh.grid(f"hold {batch}")
    sh.await_status(batch, HELD)
    sh.grid(f"release {batch}")
    sh.finish(batch)
    assert sh.read("out") == "ready\nslowly\n"


def test_a_program_behind_a_wrapper_has_the_grace_too(sh):
    batch = sh.submit_script("""
        [ ! -e saved ] || exec cat saved
        sh -c 'trap "sleep 1; echo slowly > saved; exit" TERM; echo ready; while :; do sleep 0.05; done'
        echo after""", AT_EVICTION, "output = out")
    await_lines(sh, batch, 1, "ready")
    sh.grid(f"hold {batch}")
    sh.grid(f"release {batch}")
    sh.finish(batch)
    assert sh.read("out") == "ready\nslowly\n"


@pytest.mark.parametrize("story", ["evict restart leave", "evict kill leave up", "hold restart leave",
                                   "hold kill leave up", "kill hold up leave"])
def test_work_is_saved_though_the_node_restarts_while_the_job_leaves(pool, sh, story):
    desk, gate, mark = Desk(pool, evict_after="1m"), pool.gate(), uuid.uuid4().hex
    sh.write("todo", "")
    batch = sh.submit_script(f"""
        [ ! -e done ] || exec ls
        trap 'echo leaving; {gate.wait}; mv todo done; exit' TERM
        echo ready
        while :; do sleep 0.05 || :; done""", AT_EVICTION, ON_DESKTOPS_FIRST, "output = out",
                             "transfer_input_files = todo", f"arguments = {mark}")
    await_lines(sh, batch, 1, "ready")

    def dismiss(shell, line):
        shell.grid(line)
        if not story.startswith("kill"):
            eventually(lambda: any("leaving" in path.read_text() for path in
                                   desk.node.folder.glob("state/attempts/*/stdout")), "the signal")

    def leave():
        gate.open()
        eventually(lambda: not stopped_processes(mark), "the job to end")
    steps = {"evict": lambda: dismiss(desk.node.admin, "pause 1h"),
             "hold": lambda: dismiss(sh, f"hold {batch}"),
             "restart": lambda: desk.node.admin.grid("restart"),
             "kill": desk.node.kill, "up": desk.node.restart, "leave": leave}
    for step in story.split():
        steps[step]()
    if "hold" in story:
        await_checkpoint(sh, batch)
        sh.grid(f"release {batch}")
    sh.finish(batch)
    assert sh.read("out") == "ready\nleaving\ndone\njob.sh\n"


def test_a_job_finds_its_folder_as_it_left_it(either):
    for name in ("1", "2", "3", "old/4"):
        either.write(f"todo/{name}", name)
    batch = either.submit_script("""
        look() { find . -mindepth 1 \\( -name 'ck*' -printf '%p %T@\\n' -o -printf '%p %y %l\\n' \\) | sort; }
        [ ! -e latest ] || { look; exit; }
        rm -r todo/1 todo/old; mv todo/2 done; mkdir ck9 ck10; touch ck10/ck; ln -s ck10 latest
        ln -sf /nowhere todo/3; touch -d 2001-01-01 ck9
        look; echo ready; sleep 600""", AT_EVICTION, "output = out", "transfer_input_files = todo")
    await_lines(either, batch, 1, "ready")
    either.grid(f"hold {batch}")
    either.grid(f"release {batch}")
    either.finish(batch)
    before, after = either.read("out").split("ready\n")
    assert before == after and "./latest l ck10" in after


def test_wishes_that_cannot_work_are_named_at_submit(sh):
    def submit(line):
        sh.write("job.sub", f"executable = /bin/true\nhold = true\n{line}\nqueue\n")
        return "submit job.sub"
    for value in ("ten", "-1"):
        sh.refused(submit(f"checkpoint_interval = {value}"), "no length of time")
    for line, words in [("checkpoint_exit_code = 300", "1 to 255"),
                        ("checkpoint_exit_code = 0", "without end"),
                        ("transfer_checkpoint_files = a, ../b", "../b")]:
        assert words in sh.grid(submit(line)).stderr


def test_a_corrupt_checkpoint_falls_back_to_the_one_before(pool, sh):
    pool.add("other")
    gate, mark = pool.gate(), uuid.uuid4().hex
    batch = sh.submit_script(f"""
        [ $GRID_NODE = other ] || exec head -n 1 state
        echo run >> runs; n=$(wc -l < runs)
        [ $n -le 2 ] || {{ echo waiting; {gate.wait}; }}
        yes {mark}-$n | head -c 100000 > state
        exit 85""", "checkpoint_exit_code = 85", 'rank = Machine == "other"', "output = out", "log = log")
    await_lines(sh, batch, 1, "waiting")
    sh.grid(f"hold {batch}")
    copies = [path for node in pool.nodes for path in (node.folder / "state/blobs").rglob("*")
              if path.is_file() and path.read_bytes().startswith(f"{mark}-2".encode())]
    assert len(copies) == 2
    for path in copies:
        path.chmod(0o600)
        path.write_bytes(b"x" * 100000)
    sh.grid("drain other --reason test")
    sh.grid(f"release {batch}")
    (ad,) = sh.finish(batch)
    assert sh.read("out") == f"{mark}-1\n"
    assert "corrupt or lost" in ad["CheckpointNote"] and "the one before" in ad["CheckpointNote"]
    assert "corrupt or lost" in sh.read("log")


@pytest.mark.root
def test_only_changed_chunks_travel(pool, sh):
    other, first, second, size = pool.add("other"), pool.gate(), pool.gate(), 32 << 20
    batch = sh.submit_script(f"""
        [ -e big ] || {{ head -c {size} /dev/urandom > big; exit 85; }}
        [ -e changed ] && {{ echo second; {second.wait}; rm big; exit; }}
        echo first; {first.wait}
        echo new | dd of=big bs=1 seek=5000000 conv=notrunc; touch changed; exit 85""",
                             "checkpoint_exit_code = 85", other.only_here)
    await_lines(sh, batch, 1, "first")
    before = sh.node.machine.bytes_received()
    assert before > size
    first.open()
    await_lines(sh, batch, 1, "second")
    assert 0 < sh.node.machine.bytes_received() - before < size / 8
    second.open()
    sh.finish(batch)


def test_where_no_process_can_be_moved_it_restarts_and_says_why(new_pool):
    pool = new_pool(isolated=False, uid=61701 if os.geteuid() == 0 else None)
    sh, gate = pool.add("alone").shell(), pool.gate()
    batch = sh.submit_script(f"echo started; {gate.wait}", "checkpoint = process", "output = out")
    sh.await_status(batch, RUNNING)
    sh.grid(f"hold {batch}")
    eventually(lambda: "JobLastCheckpointTime" in sh.job(batch), "the job to stop")
    gate.open()
    sh.grid(f"release {batch}")
    (ad,) = sh.finish(batch)
    assert "CRIU needs a node that root runs" in ad["CheckpointNote"]
    assert sh.read("out") == "started\n"


def test_checkpoint_stays_a_macro_with_any_other_value(sh):
    sh.finish(sh.submit_script('echo "$1"', "checkpoint = model.pt", "arguments = $(checkpoint)",
                               "output = out"))
    assert sh.read("out") == "model.pt\n"
