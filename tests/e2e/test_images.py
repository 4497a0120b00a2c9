"""Jobs in container images: where an image comes from, and what a job finds in it."""

import base64
import gzip
import http.client
import json
import os
import signal
import tarfile
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import api
from images import ARCHITECTURE, Image, busybox_layer, entry, folder, layer, link, python_layers
from pool import ALICE, BOB, HELD, RUNNING, make_folder
from processes import eventually

ANALYSE = """
    #!/usr/bin/python3
    import os, sys
    open(f"result-{sys.argv[1]}", "w").write(open("/edition").read())
    print(os.environ["GRID_NODE"], sys.executable, os.environ["FLAVOUR"], os.getcwd())
"""


def python_image(pool, edition):
    return Image(pool.folder, [*python_layers(), layer(entry("edition", edition.encode()))],
                 Env=["PATH=/usr/local/bin", "FLAVOUR=plain"], WorkingDir="/usr", Cmd=["python3"])


def small_image(pool, text="", **config):
    """Its last layer is too large to ride in a manifest."""
    own = layer(entry("edition", text.encode()), entry("filler", os.urandom(20_000)))
    return Image(pool.folder, [busybox_layer(), own], **config)


def edition_in(sh, name, flags=""):
    return sh.grid(f"run --image {name} {flags} -- cat /edition").stdout


@pytest.fixture
def registry_of(new_registry):
    return lambda pool, **options: new_registry(pool, pool.nodes[0].machine, **options)


def test_a_python_image_runs_on_three_nodes_and_each_layer_is_pulled_once(pool, registry_of):
    registry = registry_of(pool.grow_to(3))
    first, second = python_image(pool, "first"), python_image(pool, "second")

    def submit_everywhere(name):
        """From all nodes at once, and a job for each node."""
        shells = [node.shell() for node in pool.nodes]
        for sh in shells:
            sh.write("analyse.py", ANALYSE, 0o755)
            sh.write("job.sub", f"""
                universe = container
                container_image = {name}
                executable = analyse.py
                arguments = $(place)
                output = $(place).out
                requirements = Machine == "$(place)"
                queue place in (node1, node2, node3)""")
        for submit in [sh.start("submit --wait job.sub") for sh in shells]:
            assert (submit.communicate()[1], submit.returncode) == ("grid: 3 jobs succeeded\n", 0)
        return shells

    for sh in submit_everywhere(registry.push(first, "lab/python:latest", "--format=v2s2")):
        for node in pool.nodes:
            assert sh.read(f"{node.name}.out") == f"{node.name} /usr/local/bin/python3 plain /run/grid/job\n"
            assert sh.read(f"result-{node.name}") == "first"
    # A new edition shares all but one layer.
    for sh in submit_everywhere(registry.push(second, "lab/python:latest")):
        assert sh.read("result-node3") == "second"
    layers = {*first.layers, *second.layers}
    assert {each: registry.downloads()[each] for each in layers} == dict.fromkeys(layers, 1)
    (listed,) = sh.json("image")
    assert (listed["name"], listed["digest"]) == (f"{registry.address}/lab/python:latest", second.digest)


def test_a_batch_keeps_its_image_and_the_registry_is_not_essential(pool, registry_of):
    registry, sh = registry_of(pool.grow_to(3)), pool["node2"].shell()
    old = small_image(pool, "old")
    name = registry.push(old, "lab/tools:v1")
    held = sh.submit_script("cat /edition > seen-$GRID_NODE", f"container_image = {name}", "hold = true",
                            'requirements = Machine != "node2"', count=2)
    registry.push(small_image(pool, "new"), "lab/tools:v1")
    assert edition_in(sh, name) == "new"
    registry.close()
    pool["node2"].admin.grid("down")

    sh = sh.on(pool["node3"])
    sh.grid(f"release {held}")
    assert {ad["GridImageDigest"] for ad in sh.finish(held)} == {old.digest}
    sh.grid(f"fetch {held} fetched")
    assert {path.read_text() for path in sh.folder.glob("fetched/**/seen-*")} == {"old"}
    stale = sh.grid(f"run --image {name} -- cat /edition")
    assert stale.stdout == "new" and "the pool's copy is used" in stale.stderr
    sh.refused(f"run --image {registry.address}/lab/unseen -- true", "cannot get", "grid image import")


def test_every_way_to_name_an_image(either, registry_of):
    pool = either.node.pool
    registry, image = registry_of(pool), small_image(pool, "here")
    name = registry.push(image, "lab/tools:latest")
    image.copy_to(f"docker-archive:{either.folder}/saved.tar:lab/tools:1")
    image.copy_to(f"oci-archive:{either.folder}/oci.tar")
    either.write("saved.tar.gz", gzip.compress((either.folder / "saved.tar").read_bytes(), 1))
    with tarfile.open(either.folder / "bare.tgz", "w:gz") as archive:
        for path in filter(os.path.isfile, image.folder.rglob("*")):
            archive.add(path, path.relative_to(image.folder))
    packed = registry.push(small_image(pool, "here"), "lab/zstd", "--dest-compress-format=zstd")
    listed = registry.push(small_image(pool, "here").for_platforms("s390x", ARCHITECTURE), "lab/any", "--all")
    for each in [name, "docker://" + name, name.removesuffix(":latest"), packed, listed,
                 f"{registry.address}/lab/tools@{image.digest}", "saved.tar", "./oci.tar", image.folder,
                 "saved.tar.gz", "bare.tgz"]:
        assert edition_in(either, each) == "here", each
    for lines in [f"universe = docker\ndocker_image = {name}", "container_image = saved.tar"]:
        either.finish(either.submit(f"{lines}\nexecutable = /bin/ls\narguments = -A . /edition\n"
                                    "output = out\nqueue\n"))
        assert either.read("out").split() == ["/edition", ".:"]
    if not pool.uid:
        with api.connect(either.node) as client:
            job = client.ask("submit", key=uuid.uuid4().hex, image=name, command=["cat", "/edition"])
            client.ask("wait", ids=[str(job["cluster"])])
            assert client.ask("logs", id=str(job["cluster"]))["data"] == b"here"


def test_an_images_layers_environment_and_entry_point(either):
    pool = either.node.pool
    image = Image(pool.folder, [
        busybox_layer(),
        layer(folder("data"), entry("data/gone"), entry("data/kept", b"old"), folder("opaque"),
              entry("opaque/old"), entry("etc/passwd", b"daemon:x:1:1::/:/bin/false\n")),
        layer(entry("data/.wh.gone"), entry("data/kept", b"new", 0o754), entry("opaque/.wh..wh..opq"),
              entry("opaque/new"), link("data/soft", "/data/kept"),
              link("data/hard", "data/kept", tarfile.LNKTYPE),
              folder("locked", 0o555), link("tmp", "/data"),
              entry("start", b'#!/bin/sh\necho started; exec "$@"\n', 0o755))],
        Env=["PATH=/bin", "A=image", "B=a=b", "HOME=/root"], Entrypoint=["/start"], Cmd=["echo", "default"],
        WorkingDir="/data", User="0").folder

    def output(*lines):
        either.finish(either.submit("\n".join([f"container_image = {image}", "output = out", *lines,
                                               "queue\n"])))
        return either.read("out").split()

    assert output() == ["started", "default"]
    assert output("arguments = echo mine") == ["started", "mine"]
    either.write("look.sh", """
        #!/bin/sh -e
        echo $A $B $PWD $(id -un | head -c 1) $(head -n 2 /etc/passwd | busybox tail -n 1)
        echo /data/* /opaque/* /tmp/*
        echo $(cat /data/soft) $(stat -c %a:%h /data/kept) $(stat -c %a /locked)
        touch $HOME/a /tmp/a
        df -m /dev/shm | busybox awk 'NR == 2 {print $2}'
        """, 0o755)
    seen = output("executable = look.sh", "environment = A=job", "request_memory = 300M",
                  "docker_override_entrypoint = true")
    del seen[3]
    assert seen == ["job", "a=b", "/run/grid/job", "daemon:x:1:1::/:/bin/false", "/data/hard", "/data/kept",
                    "/data/soft", "/opaque/new", "/tmp/*", "new", "754:2", "555", "300"]
    assert either.grid(f"run --image {image}").stdout == "started\ndefault\n"


def test_an_entry_point_can_be_cleared_and_a_variable_set_again(sh):
    image = Image(sh.node.pool.folder, [busybox_layer()], Entrypoint=[""], Cmd=["sh", "-c", "echo $A"],
                  Env=["A=first", "A=last"], WorkingDir=None).folder
    assert sh.grid(f"run --image {image}").stdout == "last\n"
    assert sh.grid(f"run --image {image} -- echo own").stdout == "own\n"


def test_a_script_finds_its_interpreter_behind_an_entry_point(sh):
    wrapper = layer(entry("app/wrap", b'#!/bin/sh\nexec "$@"\n', 0o755))
    sh.write("job.py", "#!/usr/bin/python3\nprint(42)\n", 0o755)
    for entry_point in ("./wrap", "python3"):
        image = Image(sh.node.pool.folder, [busybox_layer(), *python_layers(), wrapper],
                      Entrypoint=[entry_point], WorkingDir="/app")
        assert sh.grid(f"run --image {image.folder} -- ./job.py").stdout == "42\n"


def test_layers_and_outputs_write_nothing_outside(either):
    pool = either.node.pool
    outside = make_folder(pool.folder, mode=0o777)
    climb = "../" * 20 + str(outside)[1:]
    (outside / "old").write_text("mine")
    (outside / "old").chmod(0o666)
    for entries in [[entry(f"{climb}/a", b"x"), entry(f"{outside}/b", b"x"), entry(f"{climb}/.wh.old")],
                    [link("door", outside), entry("door/c", b"x"), link("up", climb), entry("up/old", b"x")],
                    [link("same", f"{climb}/old", tarfile.LNKTYPE), entry("same", b"x")],
                    [link(name, outside) for name in ("etc", "run", "dev", "proc")]]:
        image = Image(pool.folder, [busybox_layer(), layer(*entries)])
        result = either.grid(f"run --image {image.folder} -- busybox ln -s {outside} out", status=None)
        assert result.returncode == 0 or "cannot unpack the image" in result.stderr, result.stderr
        assert {path.name: path.read_text() for path in outside.iterdir()} == {"old": "mine"}
        assert not os.path.lexists(either.folder / "out")


def test_bad_images_are_refused_at_submit(sh, registry_of):
    pool = sh.node.pool
    registry = registry_of(pool)
    registry.push(small_image(pool), "lab/tools:v1")
    foreign = registry.push(small_image(pool).for_platforms("s390x"), "lab/foreign", "--all")
    sh.write("notes.tar", "not an archive\n")
    before = sh.json("history --all-users --limit 1")
    for name, cause in [(f"{registry.address}/lab/tools:v2", "has no image"),
                        (f"{registry.address}/lab/nothing", "has no image"),
                        (f"{registry.address}/lab/tools:-v1", "no dot or dash"),
                        (f"{registry.address}/lab/tools@sha256:{'0' * 64}", "has no image"),
                        (f"{registry.address}/Lab/tools", "lower case"), (foreign, "no build for"),
                        (small_image(pool, architecture="s390x").folder, "no build for"),
                        ("notes.tar", "not an image"), ("missing.tar", "no such file"),
                        ("x.sif", "Apptainer")]:
        sh.refused(f"run --image {name} -- true", cause)
    assert sh.json("jobs") == [] and sh.json("history --all-users --limit 1") == before

    lacking = small_image(pool).folder
    sh.write("job.py", "#!/usr/bin/python3\n", 0o755)
    (ad,) = sh.await_status(sh.submit(f"executable = job.py\ncontainer_image = {lacking}\nqueue\n"), HELD)
    assert "/usr/bin/python3, which the image lacks" in ad["HoldReason"]


@pytest.mark.root
def test_a_plain_registry_elsewhere_needs_the_setting_that_the_error_names(pool, new_registry):
    sh = pool.add("solo").admin
    registry = new_registry(pool, pool.network.add_machine("stranger"))
    name = registry.push(small_image(pool, "trusted"), "lab/tools")
    sh.refused(f"run --image {name} -- true", f"grid config set insecure_registries {registry.address}")
    sh.grid(f"config set insecure_registries {registry.address}")
    assert edition_in(sh, name) == "trusted"


@pytest.mark.root
def test_a_private_image_takes_its_users_credentials_and_stays_theirs(pool, registry_of):
    node = pool.add("solo")
    registry, alice, bob = registry_of(pool, login="alice:sesame"), node.shell(ALICE), node.shell(BOB)
    image = small_image(pool, "private")
    name, auth = registry.push(image, "lab/private"), base64.b64encode(b"alice:sesame").decode()
    alice.refused(f"run --image {name} -- true", "private", "login")
    saved = json.dumps({"auths": {f"https://{registry.address}/v1/": {"auth": auth}}}, indent=1)
    token = {"auths": {registry.address: {"auth": auth, "identitytoken": "renewable"}}}
    alice.write(".docker/config.json", json.dumps(token).encode(), 0o600)
    alice.refused(f"run --image {name} -- true", "identity token", "password")
    alice.write(".docker/config.json", ("\ufeff" + saved.replace("\n", "\r\n")).encode(), 0o600)
    assert edition_in(alice, name) == "private"
    assert not [path for path in node.folder.rglob("*") if path.is_file()
                and auth.encode() in path.read_bytes()]

    bob.refused(f"run --image {name} -- true", "private")
    registry.close()
    for each in (name, f"{name}@{image.digest}"):
        bob.refused(f"run --image {each} -- true", "cannot get")
    assert bob.json("image") == [] and edition_in(alice, name) == "private"


@contextmanager
def proxy_to(registry, meddle):
    """Gives its address. `meddle(digest, body)` returns what to send."""
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            upstream = http.client.HTTPConnection(registry.address)
            accepted = ", ".join(self.headers.get_all("Accept", []))
            upstream.request("GET", self.path, headers={"Accept": accepted})
            response = upstream.getresponse()
            body = meddle(self.path.rpartition("/")[2], response.read())
            self.send_response(response.status)
            self.send_header("Content-Type", response.getheader("Content-Type"))
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def test_a_corrupt_layer_is_fetched_again(new_pool, registry_of):
    pool = new_pool(isolated=False)
    sh = pool.add("solo").admin
    registry, images = registry_of(pool), [small_image(pool, "whole"), small_image(pool)]
    spoilt = {images[0].layers[-1]: 1, images[1].layers[-1]: 100}

    def spoil(digest, body):
        if not spoilt.get(digest):
            return body
        spoilt[digest] -= 1
        return body[:-9] + bytes([body[-9] ^ 1]) + body[-8:]

    for tag, image in enumerate(images):
        registry.push(image, f"lab/tools:{tag}")
    with proxy_to(registry, spoil) as address:
        assert edition_in(sh, f"{address}/lab/tools:0") == "whole"
        sh.refused(f"run --image {address}/lab/tools:1 -- true", "corrupt 3 times")
    assert registry.downloads()[images[0].layers[-1]] == 2


def test_another_image_is_not_taken_for_the_digest_that_was_asked_for(new_pool, registry_of):
    pool = new_pool(isolated=False)
    sh = pool.add("solo").admin
    registry, wanted, other = registry_of(pool), small_image(pool), small_image(pool)
    registry.push(wanted, "lab/tools:wanted")
    registry.push(other, "lab/tools:other")
    swapped = (other.folder / "blobs" / other.digest.replace(":", "/")).read_bytes()
    with proxy_to(registry, lambda digest, body: swapped if digest == wanted.digest else body) as address:
        sh.refused(f"run --image {address}/lab/tools@{wanted.digest} -- true", "does not have that digest")


def test_a_slow_pull_holds_up_nobody_else_and_ctrl_c_leaves_no_job(new_pool, registry_of):
    pool = new_pool(isolated=False)
    sh = pool.add("solo").admin
    registry, slow = registry_of(pool), small_image(pool)
    asked, go = threading.Event(), threading.Event()

    def stall(digest, body):
        if digest == slow.layers[-1]:
            asked.set()
            go.wait()
        return body

    sh.grid(f"image pull {registry.push(small_image(pool), 'lab/base')}")
    registry.push(slow, "lab/slow")
    with proxy_to(registry, stall) as address:
        run = sh.start(f"run --image {address}/lab/slow -- true")
        eventually(asked.is_set, "the pull to begin")
        assert edition_in(sh, registry.push(small_image(pool, "quick"), "lab/quick")) == "quick"
        run.send_signal(signal.SIGINT)
        assert run.wait() == -signal.SIGINT
        go.set()
        sh.grid(f"image pull {address}/lab/slow")
    assert len(sh.json("history") + sh.json("jobs")) == 1


def test_a_layer_that_rots_on_a_disk_comes_again_from_a_peer(pool):
    sh = pool.grow_to(2)["node1"].admin
    sh.grid(f"image import {small_image(pool, 'sound').folder} tools")
    for blob in (pool["node1"].folder / "state/blobs").rglob("*"):
        if blob.is_file() and blob.stat().st_size > 10_000:
            with blob.open("r+b") as file:
                file.write(b"rot")
    assert edition_in(sh, "tools", """--requirements 'Machine == "node1"'""") == "sound"


@pytest.mark.root
def test_imported_images_are_listed_shared_kept_and_removed(new_pool):
    pool = new_pool().grow_to(3)
    admin, alice, bob = pool["node1"].admin, pool["node2"].shell(ALICE), pool["node3"].shell(BOB)
    small_image(pool, "lab's").copy_to(f"docker-archive:{admin.folder}/Tools.tar")
    assert admin.json("image import Tools.tar")["name"] == "docker.io/library/tools:latest"
    alice.grid(f"image import {small_image(pool, 'own').folder} tools")
    assert (edition_in(alice, "tools"), edition_in(bob, "tools")) == ("own", "lab's")
    assert [(each["owner"], len(each["holders"])) for each in bob.json("image")] == [("", 2)]
    assert "everyone" in admin.grid("image").stdout
    bob.refused("image rm tools", "may not")
    admin.grid(f"image import {small_image(pool).folder} spare:.1")  # a tag that no registry takes
    alice.grid(f"image import {small_image(pool, 'kept').folder} spare:.1")
    admin.grid("image rm spare:.1")
    assert edition_in(alice, "spare:.1") == "kept"
    alice.grid("image rm tools")
    admin.grid("config set quota 1K")
    alice.refused(f"image import {small_image(pool).folder} large", "quota")

    admin.grid("pool backup saved")
    admin.grid("down")
    assert edition_in(alice, "tools") == "lab's"
    elsewhere = admin.on(new_pool().add("fresh"))
    elsewhere.grid("pool restore --yes saved")
    assert edition_in(elsewhere, "tools") == "lab's"


def test_the_cache_is_bounded_but_spares_an_image_in_use(pool):
    node = pool.add("solo", "--set cpus=2 --set image_cache=1K")
    sh, shared = node.admin, make_folder(pool.folder, mode=0o755)
    sh.grid(f"config set shared_folders {shared}")
    batch = sh.submit_script(f"until [ -e {shared}/go ]; do sleep 0.05; done; cat /edition > seen",
                             f"container_image = {small_image(pool, 'in use').folder}")
    sh.await_status(batch, RUNNING)
    node.kill()
    node.restart()
    assert edition_in(sh, small_image(pool, "passing").folder) == "passing"

    def unpacked():
        return [path.read_text() for path in node.folder.glob("state/images/*/root/edition")]
    eventually(lambda: len(list(node.folder.glob("state/images/*/root"))) == 1, "the unused image to go")
    assert unpacked() == ["in use"]
    assert sh.grid(f"shell {batch} -- cat /edition").stdout == "in use"
    (shared / "go").touch()
    assert sh.finish(batch)[0]["NumJobStarts"] == 1 and sh.read("seen") == "in use"
