"""Founding, joining and growing a pool."""

import os
import signal

import pytest

from processes import PATIENCE_S, eventually


@pytest.mark.root
def test_a_node_needs_no_flags(pool):
    first = pool.new_node("first.lab.example")
    first.admin.grid("up")
    second = pool.new_node("second")
    second.admin.grid("up --join " + first.admin.grid("invite").stdout)
    rows = pool.status(via=second)
    assert {name: row["address"] for name, row in rows.items()} == {
        "first": f"{first.machine.ip}:7618", "second": f"{second.machine.ip}:7618"}
    assert {"node.toml", "node.pid", "node.log", "api.sock"} <= set(os.listdir(first.folder))
    machine = rows["second"]["attributes"]
    assert machine["Cpus"] == len(os.sched_getaffinity(0)) and machine["OpSys"] == "LINUX"
    assert machine["Memory"] > 0 and machine["Disk"] > 0


def test_every_node_sees_every_advert(lab):
    for node in lab.nodes:
        rows = lab.status(via=node)
        assert {name: row["attributes"]["AALL_TIER"] for name, row in rows.items()} == {
            "desk1": "teaching", "desk2": "teaching", "rack1": "server", "rack2": "server",
            "bench": "research"}
        assert rows["bench"]["attributes"].items() >= {
            "Cpus": 4, "Memory": 64 << 10, "Disk": 10 << 20, "CUDACapability": 8.6}.items()
        table = node.admin.grid("status").stdout
        assert all(name in table for name in rows)


def test_the_pool_grows_its_own_voters_and_members_do_everything_else(pool):
    for count, voters in [(1, 1), (2, 1), (3, 3), (4, 3), (5, 5), (8, 5)]:
        roles = {name: row["role"] for name, row in pool.grow_to(count).status().items()}
        assert list(roles.values()).count("voter") == voters
    (member,) = (pool[name] for name in roles if roles[name] == "member")

    sh = member.shell()
    batch = sh.submit_script("echo $GRID_NODE", "output = $(ProcId)", count=8)
    sh.finish(batch)
    assert {sh.read(str(proc)).strip() for proc in range(8)} == set(roles)
    assert sh.grid(f"logs {batch}.0").stdout == sh.read("0")
    pool.add("ninth", token=sh.grid("invite").stdout)

    old = pool.coordinator()
    old.kill()
    assert sh.grid(f"""run --requirements 'Machine == "{member.name}"' -- echo still""").stdout == "still\n"
    assert pool.coordinator(via=member) is not old


def test_machines_may_join_all_at_once(pool):
    pool.add("first")
    token, joiners = pool.invite(), [pool.new_node(f"joiner{number}") for number in range(5)]
    commands = [node.admin.start(f"up {node.place} --join {token}") for node in joiners]
    assert [command.wait(PATIENCE_S) for command in commands] == [0] * 5
    pool.nodes += joiners
    pool.settle()


def test_flags_and_the_invitations_settings_are_remembered(pool):
    first = pool.add("first", "--set cpus=0")
    token = pool.invite("--attr Room=B12 --attr Tier=teaching --set cpus=3")
    node = pool.add("second", "--attr Tier=research --set memory=3G", token)
    before = pool.status()["second"]
    assert before["attributes"].items() >= {"Room": "B12", "Tier": "research", "Cpus": 3,
                                            "Memory": 3072}.items()
    node.admin.grid("down --now")
    node.admin.grid("up --attr Room=C1")
    eventually(lambda: pool.status()["second"]["attributes"]["Room"] == "C1", "the new advert")
    after = pool.status()["second"]
    assert after["address"] == before["address"]
    assert after["attributes"].items() >= {"Tier": "research", "Cpus": 3, "Memory": 3072}.items()
    sh = first.shell()
    assert {ad["LastRemoteHost"] for ad in sh.finish(sh.submit_script("true", count=4))} == {"second"}


def test_a_token_works_after_its_maker_is_gone(pool):
    maker = pool.grow_to(3).nodes[0]
    token = pool.invite()
    maker.kill()
    assert pool.status(via=pool.add("late", token=token))["late"]["state"] == "ready"


@pytest.mark.root
def test_a_node_may_come_back_with_a_new_address(pool):
    mover = pool.grow_to(3).nodes[2]
    mover.admin.grid("down")
    mover.machine.sh("ip address flush dev eth0; ip address add 10.76.18.99/24 dev eth0")
    mover.restart()
    sh = pool.nodes[0].shell()
    sh.finish(sh.submit_script("true", mover.only_here))
    assert pool.status()[mover.name]["address"] == "10.76.18.99:7618"


@pytest.mark.root
def test_a_node_that_started_before_its_network_can_invite(pool):
    early = pool.new_node("early")
    early.machine.sh("ip link set eth0 down")
    early.admin.grid("up")
    early.machine.sh("ip link set eth0 up")
    pool.nodes.append(early)
    eventually(lambda: pool.status()["early"]["address"] == f"{early.machine.ip}:7618", "its real address")
    pool.add("late")
    pool.settle()


def test_a_node_in_the_foreground_stops_on_ctrl_c(pool):
    node = pool.new_node("front")
    process = node.admin.start(f"node {node.place}")
    eventually(lambda: node.admin.grid("status", status=None).returncode == 0, "the node to answer")
    assert node.pid == process.pid
    assert node.admin.grid("run -- echo hello").stdout == "hello\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == 0
    node.admin.refused("status", "grid up", status=3)
