"""Each event of the user log comes once and in order, whatever happens to the machines."""

from desk import Desk
from pool import HELD, RUNNING
from processes import eventually


def test_a_desktops_owner_suspends_and_resumes(pool):
    sh, gate = pool.add("rack").shell(), pool.gate()
    desk = Desk(pool)
    batch = sh.submit_script(gate.wait, desk.node.only_here, "log = log")
    sh.await_status(batch, RUNNING)
    with desk.typing():
        eventually(lambda: sh.log_events("log")[0][-1] == "010", "the suspension")
        assert sh.type(f"condor_q {batch} -af JobStatus").stdout == "7\n"
    sh.await_status(batch, RUNNING)
    gate.open()
    sh.type("condor_wait log")
    submitted, started, *pauses, ended = sh.log_events("log")[0]
    assert (submitted, started, ended) == ("000", "001", "005")
    assert pauses == ["010", "011"] * (len(pauses) // 2)


def test_across_a_failover_and_a_restart_of_the_home(pool):
    first = pool.grow_to(3).coordinator()
    home, worker = pool.others(first)
    sh, gate = home.shell(), pool.gate()
    batch = sh.submit_script(gate.wait, worker.only_here, "log = log", "hold = true", count=20)
    sh.await_status(batch, HELD)
    sh.type(f"condor_release {batch}")
    sh.await_status(f"{batch}.1", RUNNING)
    first.kill()
    sh.grid(f"rm {batch}.19")
    first.restart()
    home.kill()
    gate.open()
    sh.on(worker).await_status(f"{batch}.9", 4)
    home.restart()
    sh.type("condor_wait log")
    ran = ["000", "013", "001", "005"]
    assert sh.log_events("log") == {**dict.fromkeys(range(19), ran), 19: ["000", "013", "009"]}
