"""Folders that every machine has, and jobs that run in place."""

import os

import pytest

from images import Image, busybox_layer
from pool import ALICE, BOB, HELD, Shell, make_folder

pytestmark = pytest.mark.root
WHERE = "echo $(id -u) $(pwd -P) $GRID_NODE > where"


@pytest.fixture
def shared(pool):
    folder = make_folder(pool.folder, mode=0o755)
    pool.grow_to(2)["node1"].admin.grid(f"config set shared_folders {folder},/absent")
    return folder


def submit(sh, script, *lines):
    """Returns what submit said, once the job has succeeded."""
    sh.write("job.sh", f"#!/bin/sh -e\n{script}\n", 0o755)
    sh.write("job.sub", "\n".join(["executable = job.sh", "output = out", *lines, "queue\n"]))
    return sh.grid("submit --wait job.sub").stderr


def test_a_job_under_a_shared_folder_runs_in_place_as_its_owner(pool, shared):
    sh = Shell(pool["node1"], ALICE, make_folder(shared, ALICE))
    others, outside = make_folder(shared, BOB, 0o755), make_folder(pool.folder, ALICE)
    sh.write("unlisted", "found")
    for root in ("", f"container_image = {Image(pool.folder, [busybox_layer()]).folder}"):
        said = submit(sh,
                      f"{WHERE}; cat unlisted -; if touch {others}/a || touch {outside}/a; then exit 1; fi",
                      "input = unlisted", pool["node2"].only_here, root)
        assert "runs in place" in said
        assert (sh.read("where").split(), sh.read("out")) == ([str(ALICE), str(sh.folder), "node2"],
                                                              "foundfound")
    assert sh.grid("run -- cat unlisted").stdout == "found"
    assert sh.grid("run --transfer -- pwd").stdout == "/run/grid/job\n"

    assert "files transferred" in submit(sh, WHERE, "should_transfer_files = YES")
    uid, folder, _ = sh.read("where").split()
    assert int(uid) != ALICE and folder == "/run/grid/job"
    sh.write("data/a", "moved")
    assert "files transferred" in submit(sh, "cat a", "transfer_input_files = data/a")

    (sh.folder / "link").symlink_to(Shell(sh.node, ALICE, outside).write("real", "outside"))
    assert "files transferred" in submit(sh, "cat link", "transfer_input_files = link")
    assert "runs in place" in submit(sh, "true", "transfer_executable = false")

    sh.write("plain.sh", "#!/bin/sh\n")
    for lines, cause in [("executable = plain.sh", "chmod +x"),
                         ("executable = job.sh\ninput = absent", "absent")]:
        sh.write("bad.sub", lines + "\nqueue\n")
        sh.refused("submit bad.sub", cause)


def test_every_job_and_image_has_the_shared_folders(pool, shared):
    (shared / "data").write_text("common")
    drop = make_folder(shared, mode=0o777)
    sh = pool["node2"].shell(ALICE)
    for number, root in enumerate(["", f"container_image = {Image(pool.folder, [busybox_layer()]).folder}"]):
        assert "not under the pool's shared_folders" in submit(sh, f"cp {shared}/data {drop}/{number}", root)
        assert (drop / str(number)).read_text() == "common"
    as_root = Shell(pool["node1"], None, make_folder(shared))
    assert "no job runs as root" in submit(as_root, "test $(id -u) != 0")


def test_the_nodes_folder_stays_hidden_under_a_linked_shared_folder(new_pool):
    pool = new_pool(uid=ALICE)
    node, alias = pool.add("solo"), pool.folder / "alias"
    alias.symlink_to(node.folder.parent)
    node.admin.grid(f"config set shared_folders {alias}")
    for root in ("", f"container_image = {Image(pool.folder, [busybox_layer()]).folder}"):
        submit(node.admin, f"ls -A {alias} {alias}/solo/. | busybox tail -n +2", root)
        assert node.admin.read("out").split() == ["solo", f"{alias}/solo/.:"]


def test_a_job_that_refuses_transfer_elsewhere_runs_on_its_home_alone(pool):
    sh = pool.grow_to(2)["node2"].shell(ALICE)
    assert "on this machine alone" in submit(sh, WHERE, "should_transfer_files = NO",
                                             'rank = Machine == "node1"')
    assert sh.read("where").split() == [str(ALICE), str(sh.folder), "node2"]


def test_a_job_cannot_claim_a_place_that_is_not_shared(pool):
    sh = pool.grow_to(2)["node1"].shell(ALICE)
    (ad,) = sh.await_status(sh.submit_script("touch here", "+GridInPlace = true"), HELD)
    assert "no shared folder" in ad["HoldReason"] and not os.path.exists(sh.folder / "here")


def test_shared_accounts_make_every_job_its_owners(pool):
    node = pool.add("solo")
    node.admin.grid("config set shared_accounts true")
    assert node.shell(ALICE).grid("run -- id -u").stdout == f"{ALICE}\n"
    assert node.admin.grid("run -- id -u").stdout != "0\n"
