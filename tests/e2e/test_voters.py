"""The pool looks after its own voters and copies, and says what it can survive."""

import random
from collections import Counter
from contextlib import suppress

import pytest

import processes
from pool import RUNNING
from processes import eventually


def voters(pool, via=None):
    return {name for name, row in pool.status(via).items() if row["role"] == "voter"}


def await_spare_voters(node, count):
    """Returns the status, once it says that the pool can lose that many more."""
    def status():
        found = node.admin.json("status")
        return found["coordinator"] and found["spare_voters"] == count and found
    return eventually(status, f"{count} voters to spare")


def has_blob(node, content):
    for path in (node.folder / "state/blobs").iterdir():
        with suppress(FileNotFoundError):
            if path.read_bytes() == content:
                return True
    return False


def test_the_loss_of_a_room_leaves_a_majority(pool):
    # In this order, the first five would put four votes in the north.
    for name in ("north1", "north2", "north3", "north4", "south1", "south2", "west1"):
        pool.add(name, f"--set cpus=2 --set zone={name[:-1]}")
    eventually(lambda: Counter(name[:-1] for name in voters(pool)) == {"north": 2, "south": 2, "west": 1},
               "the voters to spread")
    sh = pool["west1"].shell()
    assert "or of any one zone" in await_spare_voters(sh.node, 2)["survives"]

    for node in pool.nodes[:4]:
        node.lose_power()
    sh.finish(sh.submit_script("echo $GRID_NODE > ran", 'requirements = Zone == "south"'))
    assert sh.read("ran").startswith("south")
    await_spare_voters(sh.node, 0)


def test_desktops_vote_only_while_there_is_nothing_else(pool):
    desks = {pool.add(f"desk{number}", "--set desktop=true").name for number in range(3)}
    eventually(lambda: voters(pool) == desks, "the desktops to vote")
    racks = {pool.add(f"rack{number}", "--set desktop=false").name for number in range(3)}
    eventually(lambda: voters(pool) == racks, "the always-on machines to take over")
    assert {name for name, row in pool.status().items() if row["desktop"]} == desks

    for name in desks:
        pool[name].lose_power()
    sh = pool["rack1"].shell()
    sh.finish(sh.submit_script("true", pool["rack2"].only_here))
    await_spare_voters(sh.node, 1)


def test_status_says_what_the_pool_survives_and_warns_when_that_is_nothing(pool):
    sentences = set()
    for count, spare in [(1, 0), (3, 1), (5, 2)]:
        admin = pool.grow_to(count).nodes[0].admin
        status = await_spare_voters(admin.node, spare)
        shown = admin.grid("status")
        assert status["survives"] in shown.stdout
        assert bool(status["risks"]) == bool(shown.stderr) == (spare == 0)
        assert all(risk in shown.stderr for risk in status["risks"])
        sentences.add(status["survives"])
    assert len(sentences) == 3

    lost = pool.nodes[3:]
    for node in lost:
        node.lose_power()
    await_spare_voters(admin.node, 0)
    warning = admin.grid("status").stderr
    assert all(node.name in warning for node in lost)


def test_a_dead_machines_vote_and_copies_are_replaced_but_its_loss_is_never_hidden(new_pool):
    """Two pools share the half minute that it takes to give a machine up."""
    bare, spared = new_pool().grow_to(3), new_pool().grow_to(4)
    home = spared[min(voters(spared))]
    sh, data = home.shell(), random.Random(1).randbytes(100_000)
    sh.write("data", data)
    batch = sh.submit_script("cat data", "transfer_input_files = data", "hold = true")
    (holder,) = (node for node in spared.others(home) if has_blob(node, data))

    bare.nodes[2].lose_power()
    bare.await_state(bare.nodes[2], "down", via=bare.nodes[0])
    home.lose_power()
    survivors = spared.others(home)
    eventually(lambda: voters(spared, via=holder) == {node.name for node in survivors}, "the standby to vote")
    eventually(lambda: sum(has_blob(node, data) for node in survivors) == 2, "a new copy of the input")
    await_spare_voters(holder, 1)

    assert voters(bare) == {node.name for node in bare.nodes}
    assert bare.nodes[2].name in " ".join(await_spare_voters(bare.nodes[0], 0)["risks"])

    eventually(lambda: not holder.admin.json("status")["risks"], "the new copy to count")
    holder.lose_power()
    last = sh.on(spared.others(home, holder)[0])
    last.grid(f"release {batch}")
    last.finish(batch)
    assert last.grid(f"logs {batch}", text=False).stdout == data


def test_down_returns_only_once_another_has_the_vote(pool):
    leaver = pool.grow_to(4).coordinator()
    leaver.admin.grid("down")
    # Had the vote not moved, this would be the second loss of three.
    victim, first, second = pool.others(leaver)
    victim.lose_power()
    first.admin.finish(first.admin.submit_script("true", second.only_here))
    assert voters(pool, via=first) == {victim.name, first.name, second.name}


def test_the_only_vote_follows_the_node_that_stays(pool):
    for _ in range(2):
        leaver = pool.grow_to(2).coordinator()
        (stayer,) = pool.others(leaver)
        leaver.admin.grid("down")
        assert stayer.admin.grid("run -- echo on").stdout == "on\n"
        assert voters(pool, via=stayer) == {stayer.name}
        leaver.restart()


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_a_node_that_slept_rejoins_and_its_old_attempt_is_fenced(pool, ends_meanwhile):
    sleeper = pool.grow_to(3).coordinator()
    sh, gates = pool.others(sleeper)[0].shell(), [pool.gate(), pool.gate()]
    sh.grid("config set lease 3s")
    batch = sh.submit_script(f"""
        echo $GRID_ATTEMPT
        if [ $GRID_ATTEMPT = 1 ]; then sh -c '{gates[0].wait}'; else sh -c '{gates[1].wait}'; fi
        echo $GRID_ATTEMPT > ran""", f'rank = Machine == "{sleeper.name}"', "log = log", "output = out")
    eventually(lambda: processes.mentioning(gates[0].path), "the first attempt")
    assert sh.await_status(batch, RUNNING)[0]["RemoteHost"] == sleeper.name

    sleeper.pause()
    eventually(lambda: processes.mentioning(gates[1].path), "the second attempt")
    if ends_meanwhile:
        gates[0].open()
        eventually(lambda: not processes.mentioning(gates[0].path), "the first attempt to end")
    sleeper.resume()
    eventually(lambda: not any((sleeper.folder / "state/attempts").iterdir()), "the first attempt to go")
    assert not processes.mentioning(gates[0].path)
    pool.settle()
    sh.finish(sh.submit_script("true", sleeper.only_here))
    assert sh.job(batch)["JobStatus"] == RUNNING and "ran" not in sh.files()

    gates[1].open()
    assert sh.finish(batch)[0]["NumJobStarts"] == 2
    assert sh.read("ran") == sh.read("out") == "2\n"
    assert sh.log_events("log") == {0: ["000", "001", "004", "001", "005"]}
