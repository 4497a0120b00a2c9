"""Fixtures. GRID_BINARY names the program under test; by default it is build/grid."""

import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("pool", "processes", "experiment", "api", "desk", "web", "browser")

from images import Registry  # noqa: E402
from network import Network  # noqa: E402
from pool import ALICE, Pool  # noqa: E402
from processes import PATIENCE_S, eventually  # noqa: E402
from web import ON_LOOPBACK  # noqa: E402

LAB = {
    "desk1": "--attr AALL_TIER=teaching --set cpus=2 --set memory=4G --set disk=10G",
    "desk2": "--attr AALL_TIER=teaching --set cpus=2 --set memory=4G --set disk=10G",
    "rack1": "--attr AALL_TIER=server --set cpus=4 --set memory=8G --set disk=500G",
    "rack2": "--attr AALL_TIER=server --set cpus=32 --set memory=8G --set disk=10G",
    "bench": "--attr AALL_TIER=research --attr CUDACapability=8.6 --set cpus=4 --set memory=64G "
             "--set disk=10G",
}


@functools.cache
def why_no_namespaces():
    if os.geteuid() != 0:
        return "needs root, to make network namespaces and to act as other users"
    try:
        Network().close()
    except (OSError, subprocess.CalledProcessError) as error:
        return f"needs network namespaces and a bridge: {error}"
    return None


def pytest_configure(config):
    config.addinivalue_line("markers", "root: needs namespaces or other users' uids")
    # So that a cancelled run cleans up as it does after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.hookimpl(trylast=True, optionalhook=True)
def pytest_xdist_newgateway(gateway):
    """-v keeps a worker's main thread busy for a moment, and on another the tests would get no signals."""
    eventually(lambda: gateway.remote_status().numexecuting == 0, "the worker to be idle")


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and why_no_namespaces():
        pytest.skip(why_no_namespaces())


@pytest.fixture(autouse=True)
def time_limit():
    """Fails a test that hangs, such as on reading from a command that never writes."""
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(3 * PATIENCE_S)
    yield
    signal.alarm(0)


@pytest.fixture(scope="session")
def binary():
    source = Path(os.environ.get("GRID_BINARY", Path(__file__).parents[2] / "build/grid"))
    if not source.is_file():
        pytest.exit(f"there is no {source}; build it, or set GRID_BINARY", 2)
    # Not under /tmp, which jobs cannot see: they watch gates here, and must find the node's folder hidden.
    with tempfile.TemporaryDirectory(prefix="grid-e2e-", dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        copy = Path(shutil.copy(source, folder)).resolve()
        copy.chmod(0o755)
        yield copy


@pytest.fixture
def new_pool(binary):
    """Makes empty pools that the test may harm. What they print is shown if it fails."""
    with ExitStack() as stack:
        def make(isolated=not why_no_namespaces(), uid=None):
            pool = stack.enter_context(closing(Pool(binary, isolated, uid)))
            stack.callback(pool.print_logs)
            return pool
        yield make


@pytest.fixture
def pool(new_pool):
    return new_pool()


@pytest.fixture(scope="session")
def shared_lab(binary):
    with closing(Pool(binary, isolated=not why_no_namespaces())) as pool:
        for name, flags in LAB.items():
            pool.add(name, flags)
        pool.settle()
        yield pool


def clear_jobs(pool):
    pool.print_logs()
    admin = pool.nodes[0].admin
    if left := {str(ad["ClusterId"]) for ad in admin.json("jobs --all-users")}:
        admin.grid("rm " + " ".join(left), status=None)
    eventually(lambda: all(row["state"] == "ready" and row["free_cpus"] == row["cpus"]
                           for row in pool.status().values()), "the pool to be idle")


@pytest.fixture
def lab(shared_lab):
    """Five idle nodes, shared by the tests that do them no harm. Each must outlive the test."""
    pids = [node.pid for node in shared_lab.nodes]
    yield shared_lab
    clear_jobs(shared_lab)
    assert [node.pid for node in shared_lab.nodes] == pids


@pytest.fixture
def sh(lab):
    """A shell in an empty folder, on a node of the lab that did not found it."""
    return lab["desk2"].shell()


@pytest.fixture(scope="session")
def shared_trio(binary):
    with closing(Pool(binary, isolated=True)) as pool:
        yield pool.grow_to(3, "--set cpus=2 --set memory=6G --set disk=20G")


@pytest.fixture
def trio(shared_trio):
    """A user's shell on three alike nodes, for the tests that do them no harm. Those need root."""
    yield shared_trio["node2"].shell(ALICE)
    clear_jobs(shared_trio)


@pytest.fixture(scope="session")
def shared_site(binary):
    with closing(Pool(binary, isolated=False)) as pool:
        yield pool.grow_to(3, ON_LOOPBACK)


@pytest.fixture
def site(shared_site):
    """Three idle nodes that serve the web page on loopback, for the tests that do them no harm."""
    if os.geteuid() != 0:
        pytest.skip("needs root, since a node that an ordinary user runs takes only that user's jobs")
    yield shared_site
    clear_jobs(shared_site)


@pytest.fixture(scope="session")
def users_pool(binary):
    with closing(Pool(binary, isolated=False, uid=ALICE if os.geteuid() == 0 else None)) as pool:
        for name in ("one", "two", "three"):
            pool.add(name, "--set cpus=2 --set memory=8G --set disk=10G")
        pool.settle()
        yield pool


@pytest.fixture(params=[pytest.param("root", marks=pytest.mark.root), "ordinary user"])
def either(request):
    """A shell on a pool that root runs, then on one that an ordinary user runs."""
    pool = request.getfixturevalue("lab" if request.param == "root" else "users_pool")
    yield pool.nodes[1].shell()
    if request.param != "root":
        pool.print_logs()


@pytest.fixture
def new_registry():
    with ExitStack() as stack:
        yield lambda *place, **options: stack.enter_context(closing(Registry(*place, **options)))


@pytest.fixture(scope="session")
def library(binary):
    """A folder into which pip has installed the Python client."""
    source = shutil.copytree(Path(__file__).parents[2] / "cli/python", binary.parent / "source")
    target = binary.parent / "library"
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps",
                    "--no-build-isolation", "--target", target, source], check=True, umask=0o022)
    return target
