"""The lab's typical batch: 100 Python jobs that share inputs and return a result each."""

import json

JOBS = 100

PROGRAM = """
    import json, os, sys, time

    seed = int(sys.argv[1])
    with open("model.json") as file:
        model = json.load(file)
    while seed >= model["gated_from"] and not os.path.exists(model["gate"]):
        time.sleep(0.05)
    # Odd seeds return more than fits into the pool's log, so both ways home are used.
    samples = [seed * model["scale"]] * (3000 if seed % 2 else 1)
    with open(f"score_{seed}.json", "w") as file:
        json.dump({"samples": samples, "attempt": os.environ["GRID_ATTEMPT"]}, file)
    print("seed", seed, "attempt", os.environ["GRID_ATTEMPT"])
    print("note", seed, file=sys.stderr)
"""


def submit(sh, gate=None):
    """With a gate, the last few jobs cannot end until it opens."""
    sh.write("score.py", PROGRAM)
    sh.write("model.json", json.dumps({"scale": 7, "gated_from": JOBS - 3 if gate else JOBS,
                                       "gate": gate and str(gate.path)}))
    return sh.submit(f"""
        universe   = vanilla
        executable = /usr/bin/python3
        arguments  = score.py $(ProcId)
        input      = /dev/null
        output     = streams/$(ClusterId).$(ProcId).out
        error      = streams/$(ClusterId).$(ProcId).err
        log        = score.log

        should_transfer_files   = YES
        when_to_transfer_output = ON_EXIT
        transfer_input_files    = score.py, model.json
        transfer_output_files   = score_$(ProcId).json

        request_cpus   = 1
        request_memory = 2G
        request_disk   = 500M
        queue {JOBS}
    """)


def results_so_far(sh):
    return len(list(sh.folder.glob("score_*.json")))


def check(sh, batch):
    """Waits, then checks that each job delivered one attempt's files and one terminate event."""
    ads = sh.finish(batch)
    assert [(ad["ProcId"], ad["ExitCode"]) for ad in ads] == [(seed, 0) for seed in range(JOBS)]
    expected = {"job.sub", "score.py", "model.json", "score.log"}
    events = sh.log_events("score.log")
    for seed in range(JOBS):
        name, streams = f"score_{seed}.json", f"streams/{batch}.{seed}"
        expected |= {name, streams + ".out", streams + ".err"}
        result = json.loads(sh.read(name))
        assert result["samples"] == [seed * 7] * (3000 if seed % 2 else 1)
        assert sh.read(streams + ".out") == f"seed {seed} attempt {result['attempt']}\n"
        assert sh.read(streams + ".err") == f"note {seed}\n"
        assert [code for code in events[seed] if code not in ("001", "004")] == ["000", "005"]
        assert events[seed][-2:] == ["001", "005"]
    assert sh.files() == expected
    return ads
