"""condor_submit_dag."""

import codecs
import re

import pytest

from processes import eventually

DIAMOND = """
JOB A step.sub
JOB B step.sub
JOB C step.sub
JOB D step.sub
VARS B inputs="A.txt"
VARS C inputs="A.txt"
VARS D inputs="B.txt, C.txt"
PARENT A CHILD B C
Parent B C Child D
"""


def prepare(sh, dag, script="", *commands):
    """Each node writes what its inputs hold, and then its name."""
    sh.write("step.sh", f"""
        #!/bin/sh -e
        node=$1; shift
        {script}
        (cat $(echo $* | tr -d ,); printf $node) >$node.txt
        """, 0o755)
    sh.write("step.sub", "\n".join(["executable = step.sh", "arguments = $(JOB) $(inputs)", "log = nodes.log",
                                    "transfer_input_files = $(inputs)", *commands, "queue\n"]))
    sh.write("work.dag", dag)


def start(sh, flags=""):
    said = sh.type(f"condor_submit_dag {flags} work.dag").stdout
    return int(re.search(r"submitted to cluster (\d+)\.", said)[1])


def exit_code(sh, cluster):
    sh.type(f"condor_wait work.dag.dagman.log {cluster}")
    print(sh.read("work.dag.dagman.out"))
    return sh.job(cluster).get("ExitCode")


def submitted(sh):
    """The names of the nodes, once for each of their submits."""
    return "".join(sorted(re.findall(r"DAG Node: (\S+)", sh.read("nodes.log"))))


def test_children_read_what_their_parents_delivered(either):
    prepare(either, DIAMOND)
    assert exit_code(either, start(either)) == 0
    assert either.read("D.txt") == "ABACD"
    assert "-force" in either.type("condor_submit_dag work.dag", 1).stderr
    assert exit_code(either, start(either, "-f")) == 0
    assert submitted(either) == "AABBCCDD"


def test_a_parent_may_write_its_childs_submit_file(sh):
    prepare(sh, "JOB A step.sub\nJOB B later.sub\nPARENT A CHILD B\n",
            r"printf 'executable = /bin/echo\narguments = late\noutput = out\nqueue\n' >later.sub")
    assert exit_code(sh, start(sh)) == 0
    assert sh.read("out") == "late\n"


def test_a_second_run_skips_what_succeeded(sh):
    prepare(sh, DIAMOND + "RETRY B 2\n", "test $node != B")
    assert exit_code(sh, start(sh)) == 1
    assert submitted(sh) == "ABBBC"
    prepare(sh, DIAMOND)
    assert exit_code(sh, start(sh)) == 0
    assert (submitted(sh), sh.read("D.txt")) == ("ABBBBCD", "ABACD")


def test_scripts_decide(sh):
    sh.write("note.sh", '#!/bin/sh\necho "$@" >>notes\ntest "$2" != 0\n', 0o755)
    prepare(sh, """
        JOB A step.sub
        SCRIPT PRE A note.sh pre $RETRY $JOB
        SCRIPT POST A note.sh post $RETURN #1
        RETRY A 1
        """, "exit 7")
    assert exit_code(sh, start(sh)) == 0
    assert (sh.read("notes"), submitted(sh)) == ("pre 0 A\npre 1 A\npost 7 #1\n", "A")


def test_a_sub_dag_is_one_node(sh):
    sh.write("inner.dag", DIAMOND)
    prepare(sh, 'SUBDAG EXTERNAL I inner.dag\nJOB E step.sub\nVARS E inputs="D.txt"\nPARENT I CHILD E')
    assert exit_code(sh, start(sh)) == 0
    assert sh.read("E.txt") == "ABACDE"


def test_a_sub_dag_runs_whole_at_each_try(sh):
    sh.write("inner.dag", "JOB A step.sub")
    prepare(sh, "SUBDAG EXTERNAL I inner.dag\nSCRIPT POST I /usr/bin/test $RETRY = 2\nRETRY I 5")
    assert exit_code(sh, start(sh)) == 0
    assert submitted(sh) == "AAA"


def test_maxjobs_queues_one_node_at_a_time_with_the_submitters_environment(sh):
    prepare(sh, DIAMOND, 'test "$COLOUR" = red', "getenv = COLOUR")
    sh.type("COLOUR=red condor_submit_dag -maxjobs 1 work.dag; condor_wait work.dag.dagman.log")
    assert sh.log_events("nodes.log") == {0: ["000", "001", "005"] * 4}
    assert sh.read("D.txt") == "ABACD"


def test_removing_a_dag_removes_its_jobs(lab, sh):
    prepare(sh, DIAMOND, f"test $node = A || {lab.gate().wait}")
    cluster = start(sh)
    eventually(lambda: "nodes.log" in sh.files() and submitted(sh) == "ABC", "B and C")
    assert "running already" in sh.type("condor_submit_dag work.dag", 1).stderr
    assert f"work.dag+{cluster}" in sh.type("condor_q").stdout
    sh.type(f"condor_rm {cluster}; condor_wait nodes.log")
    eventually(lambda: "work.dag.rescue001" in sh.files(), "the rescue file")
    assert re.findall(r"DONE (\w+)", sh.read("work.dag.rescue001")) == ["A"]
    assert sh.type("condor_q -af ClusterId").stdout == ""


@pytest.mark.parametrize("harm", ["kill", "lose_power"])
def test_a_dag_survives_restarts_of_every_machine(pool, harm):
    sh, gate = pool.grow_to(3).nodes[1].shell(), pool.gate()
    prepare(sh, DIAMOND, f"test $node = A || {gate.wait}")
    cluster = start(sh)
    eventually(lambda: "nodes.log" in sh.files() and submitted(sh) == "ABC", "B and C")
    for node in pool.nodes:
        getattr(node, harm)()
    gate.open()
    for node in pool.nodes:
        node.restart()
    assert exit_code(sh, cluster) == 0
    assert (submitted(sh), sh.read("D.txt")) == ("ABCD", "ABACD")


def test_a_dag_as_editors_save_it(sh):
    prepare(sh, DIAMOND.encode("utf-16"))
    assert "save it as UTF-8" in sh.type("condor_submit_dag work.dag", 1).stderr
    prepare(sh, codecs.BOM_UTF8 + DIAMOND.replace("\n", " \r\n\r\n").replace(" step", "\tstep").encode())
    assert exit_code(sh, start(sh)) == 0
    assert sh.read("D.txt") == "ABACD"


def test_an_unsupported_keyword_is_refused_before_anything_runs(sh):
    prepare(sh, DIAMOND + "FINAL end step.sub\n")
    assert re.search("work.dag.*10.*FINAL", sh.type("condor_submit_dag work.dag", 1).stderr)
    assert sh.files() == {"work.dag", "step.sub", "step.sh"}
