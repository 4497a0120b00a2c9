"""Programs that drive HTCondor, unmodified. GRID_CLIENTS names a Python that has those from conda-forge."""

import os
import pwd
from pathlib import Path

import pytest

pytestmark = pytest.mark.root  # their sockets stay in the test's namespaces

PYTHON = Path(os.environ.get("GRID_CLIENTS", "/nonexistent"))
from_conda = pytest.mark.skipif(not PYTHON.exists(), reason="needs micromamba, for scripts/test to get it")


@pytest.fixture
def sh(pool):
    for name in ("one", "two", "three"):
        pool.add(name, "--set cpus=2 --set memory=8G --set disk=20G")
    pool.settle()
    return pool["two"].shell(pwd.getpwnam("nobody").pw_uid)


def run(sh, program):
    """Its argument is the address that workers dial back to."""
    sh.write("work.py", program)
    return sh.type(f"{PYTHON} work.py {sh.node.machine.ip}").stdout


def assert_used_and_left_the_queue(sh):
    assert sh.type("condor_q -af ClusterId").stdout == ""
    assert sh.type("condor_history -af NumJobStarts").stdout.split()[0] == "1"


def test_makeflow(sh):
    sh.write("work.mf", "".join(f"part{i}:\n\texpr {i} '*' {i} > part{i}\n\n" for i in range(1, 5)).encode()
             + b"all: part1 part2 part3 part4\n\tcat part1 part2 part3 part4 > all\n")
    # Debian's build starts MPI, which would look for its daemon.
    sh.type("OMPI_MCA_ess_singleton_isolated=1 makeflow -T condor work.mf")
    assert sh.read("all").split() == ["1", "4", "9", "16"]
    assert_used_and_left_the_queue(sh)


@from_conda
def test_dask_jobqueue(sh):
    assert run(sh, """
        import os, sys
        from dask_jobqueue import HTCondorCluster
        from distributed import Client

        with HTCondorCluster(cores=1, memory="1GB", disk="100MB", log_directory="logs",
                             scheduler_options={"host": sys.argv[1], "dashboard_address": None},
                             worker_extra_args=["--interface", "eth0", "--no-dashboard"]) as cluster:
            cluster.scale(jobs=2)
            with Client(cluster) as client:
                client.wait_for_workers(2)
                print(sum(client.gather(client.map(lambda n: n * n, range(100)))))
                print(client.submit(lambda: os.environ["BATCH_SYSTEM"]).result())
        """) == "328350\nHTCondor\n"
    assert_used_and_left_the_queue(sh)


@from_conda
def test_parsl(sh):
    assert run(sh, f"""
        import os, sys
        import parsl
        from parsl.providers import CondorProvider

        os.environ["PATH"] += ":{PYTHON.parent}"

        @parsl.python_app
        def square(n):
            import os
            return n * n if "GRID_NODE" in os.environ else 0

        provider = CondorProvider(init_blocks=2, max_blocks=2, worker_init="PATH=$PATH:{PYTHON.parent}")
        executor = parsl.HighThroughputExecutor(address=sys.argv[1], max_workers_per_node=1,
                                                provider=provider, worker_logdir_root="logs", encrypted=False)
        with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
            print(sum(future.result() for future in [square(n) for n in range(100)]))
        """) == "328350\n"
    assert_used_and_left_the_queue(sh)


@from_conda
def test_pycondor_with_a_dag(sh):
    sh.write("square.sh", "#!/bin/sh\nexpr $1 '*' $1 > square$1\n", 0o755)
    sh.write("add.sh", "#!/bin/sh\ncat square* > all\n", 0o755)
    run(sh, """
        from pycondor import Dagman, Job

        dag = Dagman("sums", submit=".")
        squares = Job("squares", "square.sh", submit=".", arguments=["2", "3", "4"], retry=1, dag=dag)
        add = Job("add", "add.sh", submit=".", dag=dag,
                  extra_lines=["transfer_input_files = square2, square3, square4"])
        add.add_parent(squares)
        dag.build_submit(fancyname=False)
        """)
    sh.type("condor_wait sums.submit.dagman.log")
    assert sh.read("all").split() == ["4", "9", "16"]
    assert_used_and_left_the_queue(sh)
