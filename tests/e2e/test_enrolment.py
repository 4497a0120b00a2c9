"""How machines come into a pool, find it again, and are looked after from afar."""

import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import api
from pool import ALICE, RUNNING
from processes import PATIENCE_S, eventually

COUNT_BROADCASTS = """
import socket, sys
port = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
port.bind(("", 7618))
print(flush=True)
sys.stdin.read()
port.setblocking(False)
try:
    print(len(port.recv(1000)))
except BlockingIOError:
    print(0)
"""


def all_are(pool, states, via=None):
    rows = pool.status(via)
    return len(rows) == len(pool.nodes) and all(row["state"] in states for row in rows.values())


def start_from_file(pool, node, token):
    path = node.admin.write("token", f"\ufeff{token}\r\n".encode())
    node.admin.grid(f"up --join-file {path}")
    assert path.stat().st_mode & 0o007 == 0
    pool.nodes.append(node)


@pytest.mark.root
def test_a_room_enrols_at_once_and_finds_the_pool_after_every_address_has_changed(pool):
    rack = pool.grow_to(3).nodes[0]
    token = pool.invite("--limited --attr AALL_TIER=teaching --set zone=lab2 --set desktop=true")
    desks = [pool.new_node(f"desk{number}") for number in range(18)]
    began = time.monotonic()
    with ThreadPoolExecutor(len(desks)) as room:
        list(room.map(lambda desk: start_from_file(pool, desk, token), desks))
    eventually(lambda: all_are(pool, ("ready", "owner")), "all to be there")
    print(f"enrolled in {time.monotonic() - began:.1f} s")
    assert {(row["attributes"]["AALL_TIER"], row["zone"], row["role"], row["desktop"])
            for name, row in pool.status().items()
            if "desk" in name} == {("teaching", "lab2", "member", True)}

    switched_off = [pool.nodes[1], *desks[:6]]
    for node in switched_off:
        node.lose_power()
    for node in pool.nodes:
        node.machine.renumber("10.76.19")
    began = time.monotonic()
    with ThreadPoolExecutor(len(switched_off)) as room:
        list(room.map(lambda node: node.restart(), switched_off))
    eventually(lambda: all_are(pool, ("ready", "owner"))
               and all(row["address"].startswith("10.76.19.") for row in pool.status().values()),
               "all to find each other")
    print(f"found each other in {time.monotonic() - began:.1f} s")
    sh = desks[0].shell()
    sh.finish(sh.submit_script("true", rack.only_here))


@pytest.mark.root
def test_a_token_finds_its_pool_though_the_nodes_that_it_names_are_gone(pool):
    founder = pool.add("founder")
    token = pool.invite()
    heir = pool.add("heir")
    pool.settle()
    founder.admin.grid("down")
    pool.add("late", token=token)
    assert pool.status(heir)["late"]["state"] == "ready"


@pytest.mark.root
def test_another_pool_on_the_network_is_named_and_not_joined(pool):
    gone = pool.add("gone")
    token = pool.invite()
    gone.admin.grid("down")
    stranger = pool.new_node("stranger")
    stranger.admin.grid("up")
    pool.new_node("late").admin.refused(f"up --join {token}", stranger.machine.ip, "another pool", status=3)
    assert list(pool.status(stranger)) == ["stranger"]


@pytest.mark.root
@pytest.mark.parametrize("listen, broadcasts", [("127.0.0.1:0", False), ("0.0.0.0:0", True)])
def test_a_node_on_loopback_never_broadcasts(pool, listen, broadcasts):
    gone = pool.add("gone")
    token = pool.invite()
    gone.admin.grid("down")
    with subprocess.Popen([*gone.machine.prefix, sys.executable, "-c", COUNT_BROADCASTS], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ear:
        ear.stdout.readline()
        pool.new_node("late").admin.grid(f"up --listen {listen} --join {token}", status=3)
        assert (int(ear.communicate(timeout=PATIENCE_S)[0]) > 0) == broadcasts


@pytest.mark.root
def test_a_blocked_port_is_reported_with_the_rule_that_opens_it(pool):
    pool.add("rack")
    walled = pool.new_node("walled")
    with pool.network.dropping([f"ip daddr {walled.machine.ip} tcp dport 7618"]):
        assert "sudo ufw allow 7618" in walled.admin.grid(f"up --join {pool.invite()}").stderr
    pool.await_state(walled, "ready", pool["rack"])


@pytest.mark.root
def test_each_copy_of_a_disk_image_makes_its_own_key_and_name(pool):
    pool.add("rack")
    token, master = pool.invite(), pool.new_node("pc")
    start_from_file(pool, master, token)
    master.admin.grid("down")
    clones = [pool.new_node("pc") for _ in range(3)]
    for clone in clones:
        shutil.copytree(master.folder, clone.folder, ignore=shutil.ignore_patterns("*.sock"))
    with ThreadPoolExecutor(len(clones)) as room:
        list(room.map(lambda clone: start_from_file(pool, clone, token), clones))
    master.admin.grid("up --join-file token")
    eventually(lambda: all_are(pool, ("ready",)), "five machines")
    assert len({(node.folder / "state/node.key").read_bytes() for node in pool.nodes}) == 5
    names = set(pool.status())
    clones[0].admin.grid("down")
    clones[0].admin.grid("up --join-file token")
    assert set(pool.status()) == names


@pytest.mark.root
def test_with_no_token_a_machine_keeps_its_pool_though_its_network_cards_have_changed(pool):
    founder = pool.add("founder")
    batch = founder.admin.submit_script("true", "hold = true")
    founder.admin.grid("down")
    (founder.folder / "state/hardware").write_text("020000000001\n")
    founder.admin.grid("up --join-file token")
    assert founder.admin.job(batch)["ClusterId"] == batch


def test_a_token_file_never_founds_a_pool(pool):
    node = pool.new_node("alone")
    node.admin.refused(f"up {node.place} --join-file token", "no token at")
    node.admin.write("token", "hello\n")
    node.admin.refused(f"up {node.place} --join-file token", "/token: this is not a token")


def test_invitations_are_listed_and_revoked(pool):
    admin = pool.add("rack").admin
    first, second = pool.invite("--limited --uses 5 --attr ROOM=2"), pool.invite()
    pool.invite("--expires 0s")
    pool.add("desk", token=first)
    one, other = admin.json("invite --list")
    assert (one["limited"], one["used"], one["uses"], one["nodes"]) == (True, 1, 5, ["desk"])
    assert "1 of 5" in admin.grid("invite --list").stdout and not other["limited"]
    assert "desk" in admin.grid(f"invite --revoke {one['id'].upper()}").stderr
    admin.grid(f"invite --revoke {second}")
    assert admin.json("invite --list") == []
    late = pool.new_node("late")
    for token in (first, second):
        late.admin.refused(f"up {late.place} --join {token}", "revoked", "grid invite")
    admin.refused("invite --revoke 12345678", "no invitation")
    assert pool.status()["desk"]["state"] == "ready"


def test_a_limited_machine_neither_votes_nor_administers_and_its_users_are_its_own(pool):
    rack, gate = pool.add("rack"), pool.gate()
    token = pool.invite("--limited")
    desk = pool.add("desk", token=token)
    pool.add("desk2", token=token)
    theirs, ours = desk.shell(), rack.shell()
    for line in ("invite", "config set lease 1m", "drain rack --reason no", "remove rack",
                 "pool backup file"):
        theirs.refused(line, "limited invitation")

    private = ours.submit_script(f"echo secret; {gate.wait}", rack.only_here)
    owner = ours.await_status(private, RUNNING)[0]["Owner"]
    for line in (f"rm {private}", f"logs {private}", f"shell {private} -- true"):
        theirs.refused(line, f"{owner}@desk")
    own = theirs.submit_script(f"echo hello; {gate.wait}", rack.only_here, "output = out")
    assert theirs.await_status(own, RUNNING)[0]["Owner"] == f"{owner}@desk"
    eventually(lambda: theirs.grid(f"logs {own}").stdout == "hello\n", "the live output")
    assert theirs.grid(f"shell {own} -- echo inside").stdout == "inside\n"
    gate.open()
    theirs.finish(own)
    assert theirs.read("out") == "hello\n"
    ours.finish(ours.submit_script("head -c 100000 /dev/zero > big", desk.only_here))
    assert {name: (row["role"], row["limited"]) for name, row in pool.status().items()} == {
        "rack": ("voter", False), "desk": ("member", True), "desk2": ("member", True)}

    late = pool.new_node("late")
    late.admin.refused(f"up --listen 127.0.0.1:0 --name example.org --join {token}", "dot")
    late.admin.refused(f"up --listen 127.0.0.1:0 --name rack --join {token}", "full member")


@pytest.mark.root
def test_only_administrators_see_invitations_or_change_machines(pool):
    user = pool.add("rack").shell(ALICE)
    for line in ("invite --list", "invite --revoke 12345678", "config set --nodes true cpus 1"):
        user.refused(line, "may not")


def test_settings_and_attributes_are_changed_from_afar_even_on_a_machine_that_is_off(pool):
    admin = pool.add("rack").admin
    token = pool.invite("--attr AALL_TIER=teaching")
    on, off = (pool.add(name, token=token) for name in ("on", "off"))
    pool.settle()
    off.admin.grid("down")
    teaching = """config set --nodes 'AALL_TIER == "teaching"'"""
    assert admin.json(f"{teaching} cpus 5")["nodes"] == ["off", "on"]
    assert "attribute AALL_TIER on 2 machines" in admin.grid(f"{teaching} AALL_TIER server").stdout
    off.restart()

    def facts():
        return {name: (row["cpus"], row["attributes"].get("AALL_TIER")) for name,
                row in pool.status().items()}
    eventually(lambda: facts() == {"rack": (2, None), "on": (5, "server"), "off": (5, "server")},
               "the change")
    on.admin.grid("down")
    on.admin.grid("up --set cpus=3")
    eventually(lambda: facts()["on"] == (3, "server"), "the later word to count")

    admin.refused(f"{teaching} cpus 1", "no machine matches")
    admin.refused("config set --nodes true cpus many", 'cpus is "many"')
    admin.refused("config set --nodes true desktop.inptu /dev", "no setting")
    admin.refused("config set --nodes true lease 1m", "leave out --nodes")
    with api.connect(admin.node) as client:
        assert client.error("config_nodes", nodes="true", key="Note", value="x" * 3000)["code"] == "too_large"


def test_a_service_manager_can_restart_a_node_and_keep_its_jobs(pool):
    node, gate = pool.new_node("served"), pool.gate()
    first = node.admin.start(f"node {node.place}")
    eventually(lambda: node.admin.grid("status", status=None).returncode == 0, "the node to answer")
    batch = node.admin.submit_script(gate.wait)
    node.admin.await_status(batch, RUNNING)
    first.send_signal(signal.SIGUSR2)
    assert first.wait(PATIENCE_S) == 0
    node.restart()
    gate.open()
    assert node.admin.finish(batch)[0]["NumJobStarts"] == 1
