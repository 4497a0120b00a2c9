"""Users who submit all the while, by the CLI and by the API, and remember what they were promised."""

import errno
import functools
import hashlib
import json
import time
from collections import Counter
from dataclasses import dataclass, field

from run import PATIENCE_S, POLL_S

# Every file that a job returns begins with the same line, which no other attempt can have written.
SCRIPT = """\
#!/bin/sh -e
read -r token < /proc/sys/kernel/random/uuid
stamp="$GRID_JOB_ID $GRID_ATTEMPT $GRID_NODE $token"
echo "$stamp"
echo "$stamp" >&2
sleep "$2"
sha1sum < input
tail -c "$(($1 / 16))" input
echo "$stamp" > "result.$GRID_JOB_ID"
head -c "$1" input >> "result.$GRID_JOB_ID"
"""

DESCRIPTION = """\
executable = job.sh
arguments = $(size) $(nap)
transfer_input_files = input
output = out.$(ClusterId).$(ProcId)
error = streams/err.$(ClusterId).$(ProcId)
log = log
+Tag = "{tag}"
{outputs}
queue size, nap in (
{rows})
"""

# With their weights. The first rides in the log, and the last is several chunks.
INPUT_BYTES = {500: 4, 30_000: 10, 300_000: 4, 2_500_000: 1}
RESULT_BYTES = {100: 240, 6000: 50, 150_000: 10, 2_500_000: 1}
NAP_S = {0: 12, 0.5: 5, 3: 2, 12: 1}
RETRIED_CODES = ("unavailable", "busy", "system")


def weighted(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]


@dataclass(eq=False)
class Submission:
    tag: str
    input_bytes: int
    rows: list             # each job's size of result, and nap
    homes: list = field(default_factory=list)  # the hosts that it was given to
    folder: object = None  # of a submit file; the API has none
    batch: int = None      # once it is known to be accepted
    began: float = field(default_factory=time.monotonic)

    def input(self):
        return hashlib.shake_128(self.tag.encode()).digest(self.input_bytes)

    def request(self):
        return {"key": self.tag, "command": ["/bin/sh", "-e", "job.sh", *map(str, self.rows[0])],
                "count": len(self.rows), "files": {"job.sh": SCRIPT.encode(), "input": self.input()},
                "attributes": {"Tag": f'"{self.tag}"'}}

    def bodies(self):
        """For each job, what follows the first line of each of its files."""
        data = self.input()
        digest = f"{hashlib.sha1(data).hexdigest()}  -\n".encode()
        for size, _ in self.rows:
            yield {"out": digest + data[-(size // 16):], "err": b"", "result": data[:size]}


class Clients:
    def __init__(self, run, lab, jobs):
        self._run, self._lab, self._jobs = run, lab, jobs
        self.submissions = []
        self.users = [functools.partial(self._use, submit, number) for number, submit in
                      enumerate([self._submit_file] * 3 + [self._submit_by_key] * 2)]
        self._retries = 0

    def accepted_jobs(self):
        return sum(len(each.rows) for each in self.submissions if each.batch)

    def counts(self):
        counts = Counter()
        for each in self.submissions:
            if each.batch:
                counts["jobs by submit file" if each.folder else "jobs by the API"] += len(each.rows)
            counts["batches" if each.batch else "submits that failed"] += 1
        return counts + Counter({"API submits sent again": self._retries})

    def _use(self, submit, user):
        number = 0
        while not self._run.calm.is_set():
            chance = self._run.chance(f"user {user} {number}")
            host = self._lab.any_up()
            if host and self.accepted_jobs() < self._jobs * self._run.progress() * 1.05:
                rows = [(weighted(chance, RESULT_BYTES), weighted(chance, NAP_S))
                        for _ in range(chance.choice([1, 3, 10, 30]))]
                submit(Submission(f"{user}-{number}", weighted(chance, INPUT_BYTES), rows), host, chance)
                number += 1
            self._run.sleep(chance.uniform(0.2, 1.5))

    def _submit_file(self, submission, host, chance):
        """Tries once. After a failure the batch may or may not exist, and the audit allows both."""
        submission.folder, submission.homes = host.desk.path / submission.tag, [host]
        shell = host.shell(submission.folder)
        outputs = chance.choice(["", "transfer_output_files = result.$(ClusterId).$(ProcId)"])
        try:
            shell.write("input", submission.input())
            shell.write("job.sh", SCRIPT, 0o755)
            shell.write("job.sub", DESCRIPTION.format(
                tag=submission.tag, outputs=outputs,
                rows="".join(f"{size} {nap}\n" for size, nap in submission.rows)))
        except OSError as error:
            if error.errno == errno.ENOSPC:
                return
            raise
        self.submissions.append(submission)
        command = shell.start("submit --json job.sub", start_new_session=True)
        self._run.eventually(lambda: command.poll() is not None, f"grid submit on {host.name} to end")
        out, err = command.communicate()
        if command.returncode == 0:
            submission.batch = json.loads(out)["cluster"]
        elif command.returncode not in (1, 3):
            self._run.fail(f"grid submit on {host.name} ended with status {command.returncode}: {err}")
        self._run.say(f"{submission.tag} through {host.name}: {submission.batch} {err!r}", aloud=False)

    def _submit_by_key(self, submission, host, chance):
        """Sends the same request to any node until one accepts it, and sometimes once more."""
        # Results that nobody fetches stay in the pool, so these are small.
        submission.rows = [(min(submission.rows[0][0], 6000), min(submission.rows[0][1], 3))] * len(
            submission.rows)
        submission.input_bytes = min(submission.input_bytes, 300_000)
        self.submissions.append(submission)
        answers_wanted, calm_at = chance.choice([1, 2]), None
        while answers_wanted:
            if host:
                submission.homes.append(host)
                reply = host.ask("submit", **submission.request())
                self._run.say(f"{submission.tag} through {host.name}: {reply}", aloud=False)
                if reply and reply["ok"]:
                    if submission.batch not in (None, reply["cluster"]):
                        self._run.fail(f"the key {submission.tag} gave {submission.batch}, then {reply}")
                    submission.batch = reply["cluster"]
                    answers_wanted -= 1
                elif reply and reply["error"]["code"] not in RETRIED_CODES:
                    return self._run.fail(f"{host.name} refused the key {submission.tag}: {reply['error']}")
                self._retries += answers_wanted > 0
            calm_at = calm_at or (self._run.calm.is_set() and time.monotonic())
            if calm_at and time.monotonic() - calm_at > PATIENCE_S:
                return self._run.fail(f"the key {submission.tag} is not accepted, long after the last fault")
            self._run.sleep(POLL_S)
            host = self._lab.any_up()
