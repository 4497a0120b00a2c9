"""Harms a pool of real nodes while clients submit, heals it, and checks that every accepted job delivered
exactly one attempt's result. It goes on past --minutes, for a while, until it has the jobs and faults."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from checks import Audit, Witness
from clients import Clients
from lab import Lab
from run import Run
from storm import Storm


def parse_options():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--minutes", type=float, default=5, help="of faults (5)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9),
                        help="picks the faults and the jobs, but not the processes' timing")
    parser.add_argument("--jobs", type=int, help="to have accepted, at least (350 a minute)")
    parser.add_argument("--faults", type=int, help="to cause, at least (4 a minute)")
    parser.add_argument("--grid", type=Path, default=Path(__file__).parents[2] / "build/grid",
                        help="a program to test, instead of building build/grid")
    parser.add_argument("--keep-logs", action="store_true", help="even if the run passes")
    options = parser.parse_args()
    options.jobs = round(350 * options.minutes) if options.jobs is None else options.jobs
    options.faults = round(4 * options.minutes) if options.faults is None else options.faults
    if not (options.minutes > 0 and options.jobs > 0 and options.faults >= 0):
        parser.error("--minutes and --jobs must be above 0, and --faults at least 0")
    if not options.grid.is_file():
        parser.error(f"there is no {options.grid}")
    return options


def shortfalls(options, storm, clients):
    counts = [("faults", storm.counts.total(), options.faults),
              ("jobs", clients.accepted_jobs(), options.jobs)]
    return [f"there were only {have} {what} of {wanted}" for what, have, wanted in counts if have < wanted]


def report(run, lab, storm, clients, audit):
    print(f"\n{storm.counts.total()} faults in {run.storm_s / 60:.1f} minutes")
    for kind, count in sorted(storm.counts.items()):
        print(f"{count:>8}  {kind}")
    print("In the nodes' logs")
    for what, count in lab.noticed().items():
        print(f"{count:>8}  {what}")
    print(f"{clients.accepted_jobs()} jobs accepted")
    for what, count in (clients.counts() + audit.counts).items():
        print(f"{count:>8}  {what}")
    print("node    starts   peak memory   peak disk   disk at the end")
    for host in lab.hosts:
        print(f"{host.name:<8}{host.starts:>6}{host.peak_memory >> 20:>10} MiB{host.peak_disk >> 20:>8} MiB"
              f"{host.disk.used() >> 20:>14} MiB")


def rage_and_check(run, options, scratch):
    with ExitStack() as stack:
        lab = stack.enter_context(closing(Lab(run, Path(shutil.copy(options.grid, scratch)), options.jobs)))
        stack.callback(run.abandon)
        storm, clients = Storm(run, lab, options.faults), Clients(run, lab, options.jobs)
        witness = Witness(run, clients)
        audit = Audit(run, lab, clients, witness)
        try:
            lab.found()
            run.repeat(lab.watch, every_s=1)
            run.repeat(witness.look, every_s=1)
            run.rage([storm.blow, *clients.users], enough=lambda: not shortfalls(options, storm, clients))
            for shortfall in shortfalls(options, storm, clients):
                run.fail(shortfall)
            # A node that has failed stays down, and an audit would only wait for it.
            if not run.failures or all(host.is_up() for host in lab.hosts):
                run.say("healed; waiting for every job to end")
                audit.everything()
        except Exception:
            run.fail(traceback.format_exc())
        report(run, lab, storm, clients, audit)
        if run.failures:
            lab.keep_evidence()


def main():
    options = parse_options()
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.default_int_handler)
    run = Run(options.seed, options.minutes * 60, Path(tempfile.mkdtemp(prefix="grid-chaos-logs-")))
    run.say(f"seed {options.seed}; the logs are in {run.logs}")
    try:
        with tempfile.TemporaryDirectory(prefix="grid-chaos-", dir="/var/tmp") as scratch:
            Path(scratch).chmod(0o755)
            rage_and_check(run, options, scratch)
    except KeyboardInterrupt:
        run.fail("interrupted")
    if run.failures:
        print(f"\nchaos: FAILED {len(run.failures)} times; the logs are in {run.logs}")
        for failure, count in list(Counter(run.failures).items())[:20]:
            print(f"{count:>8}  {failure}")
        sys.exit(f"To try again: scripts/chaos --seed {options.seed} --minutes {options.minutes:g} "
                 f"--jobs {options.jobs} --faults {options.faults}")
    if not options.keep_logs:
        shutil.rmtree(run.logs)
    print("chaos: passed")


main()
