"""The promise, checked from outside: an accepted job is never lost, and one attempt's result is delivered."""

import hashlib
import re
import time
from collections import Counter, defaultdict

from pool import COMPLETED, HELD, make_folder
from run import PATIENCE_S

RESULT_NAME = re.compile(r"(out|err|result)\.(\d+\.\d+)")
SUBMIT_OR_TERMINATE = re.compile(r"^(00[05]) \(0*(\d+)\.0*(\d+)\.000\)", re.MULTILINE)
OWN_FILES = {"input", "job.sh", "job.sub", "log"}


def results_in(folder):
    return [path for path in folder.rglob("*") if RESULT_NAME.fullmatch(path.name)]


class Witness:
    """Notes each delivered file as it appears. It must never be seen to differ afterwards."""

    def __init__(self, run, clients):
        self._run, self._clients = run, clients
        self._digests = {}
        self._counts = Counter()

    def look(self):
        for each in list(self._clients.submissions):
            recent = each.batch or time.monotonic() - each.began < PATIENCE_S
            if each.folder and recent and self._counts[each] < 3 * len(each.rows):
                paths = results_in(each.folder)
                self._counts[each] = len(paths)
                for path in paths:
                    if path not in self._digests:
                        self.read(path)

    def read(self, path):
        content = path.read_bytes()
        digest = hashlib.sha1(content).digest()
        if self._digests.setdefault(path, digest) != digest:
            self._run.fail(f"{path} changed after it was delivered")
        return content


class Audit:
    def __init__(self, run, lab, clients, witness):
        self._run, self._lab, self._clients, self._witness = run, lab, clients, witness
        self.counts = Counter()

    def everything(self):
        self._lab.await_whole()
        self._await_empty_queue()
        history = self._listing(self._lab.hosts[0], "history")
        batches = defaultdict(lambda: defaultdict(list))
        for ad in history + self._listing(self._lab.hosts[0], "jobs"):
            batches[ad["Tag"]][ad["ClusterId"]].append(ad)
        for submission in self._clients.submissions:
            self._check_submission(submission, batches.pop(submission.tag, {}))
        if batches:
            self._run.fail(f"nobody submitted {list(batches)}")

        self._lab.await_whole()
        for host in self._lab.hosts:
            attempts = host.node.folder / "state/attempts"
            self._run.eventually(lambda: not any(attempts.iterdir()), f"{host.name} to clear {attempts}")
            if self._ids(self._listing(host, "history", limit=500)) != self._ids(history[:500]):
                self._run.fail(f"{host.name} tells another history")
        self._lab.watch()
        for line in self._lab.bad_news():
            self._run.fail(line)

    @staticmethod
    def _ids(ads):
        return [(ad["ClusterId"], ad["ProcId"]) for ad in ads]

    def _ask(self, host, op, **fields):
        def answer():
            reply = host.ask(op, **fields)
            return reply and reply.get("error", {}).get("code") not in ("unavailable", "busy") and reply
        return self._run.eventually(answer, f"{host.name} to answer {op} {fields}")

    def _listing(self, host, op, **fields):
        pages = [self._ask(host, op, all_users=True, **fields)]
        while pages[-1]["next"] and not fields:
            pages.append(self._ask(host, op, all_users=True, after=pages[-1]["next"]))
        return [ad for page in pages for ad in page["jobs"]]

    def _await_empty_queue(self):
        """However long it takes, as long as it keeps moving."""
        def left():
            self._run.sleep(1)
            return [ad for ad in self._listing(self._lab.hosts[0], "jobs") if ad["JobStatus"] != HELD]
        while ads := left():
            self._run.eventually(lambda: len(left()) < len(ads), f"one of {len(ads)} jobs to end: {ads[0]}")

    def _check_submission(self, submission, batches):
        fail, tag = self._run.fail, submission.tag
        if len(batches) > 1:
            return fail(f"{tag} was accepted more than once, as {list(batches)}")
        if submission.batch and submission.batch not in batches:
            return fail(f"{tag} was accepted as {submission.batch}, and is lost")
        if not batches:
            if submission.folder and results_in(submission.folder):
                fail(f"{tag} has results, but no batch")
            return
        ((batch, ads),) = batches.items()
        self.counts["batches accepted though the submit failed"] += not submission.batch
        ads.sort(key=lambda ad: ad["ProcId"])
        if [ad["ProcId"] for ad in ads] != list(range(len(submission.rows))):
            return fail(f"batch {batch} should have {len(submission.rows)} jobs, but has {self._ids(ads)}")
        if unsuccessful := [ad for ad in ads if (ad["JobStatus"], ad.get("ExitCode")) != (COMPLETED, 0)]:
            return fail(f"{len(unsuccessful)} jobs of batch {batch} did not succeed: {unsuccessful[0]}")
        self._check_results(submission, batch, ads)

    def _check_results(self, submission, batch, ads):
        home, files = submission.homes[0], defaultdict(list)
        wiped = any(time > submission.began for time in home.wipes)
        reader = self._lab.hosts[batch % len(self._lab.hosts)]
        if submission.folder:
            if not wiped:
                wait = {"ids": [str(batch)], "ads": False, "timeout": 10}
                self._run.eventually(lambda: self._ask(home, "wait", **wait)["ok"], f"the files of {batch}")
            for path in results_in(submission.folder):
                files[path.name].append(self._witness.read(path))
            self._check_folder(submission, batch, wiped)
        if len(files) < 3 * len(ads) and (wiped or not submission.folder):
            self.counts["batches fetched after their home was wiped"] += bool(submission.folder)
            for path in self._fetch(reader, batch):
                files[path.name].append(path.read_bytes())

        for ad, bodies in zip(ads, submission.bodies()):
            job = f"{batch}.{ad['ProcId']}"
            copies = {kind: files.pop(f"{kind}.{job}", []) for kind in bodies}
            needed = bodies if submission.folder and not wiped else ["result"]
            if missing := [kind for kind in needed if not copies[kind]]:
                self._run.fail(f"job {job} from {home.name} did not return {missing}")
            committed = None
            for kind in ("out", "err"):
                page = self._logs(reader, job, "std" + kind)
                if page["ok"]:
                    copies[kind].append(page["data"])
                    committed = page["attempt"]
                elif page["error"]["code"] == "lost" and submission.folder and any(
                        submission.folder.rglob(f"{kind}.{job}")):
                    # Once a stream is delivered, the pool's copies give way on a full disk, unrepaired.
                    self.counts["delivered streams that `grid logs` no longer has"] += 1
                else:
                    self._run.fail(f"there is no std{kind} of job {job}: {page['error']}")
            self._check_job(job, ad, committed, bodies, copies)
        if files:
            self._run.fail(f"batch {batch} also returned {list(files)}")

    def _check_job(self, job, ad, committed, bodies, copies):
        stamps = set()
        for kind, contents in copies.items():
            for content in contents:
                stamp, _, body = content.partition(b"\n")
                stamps.add(stamp.decode(errors="replace"))
                if body != bodies[kind]:
                    self._run.fail(f"{kind} of job {job} is wrong: {len(body)} bytes after {stamp[:200]}")
        if len(stamps) != 1:
            return self._run.fail(f"the files of job {job} come from {len(stamps)} attempts: {stamps}")
        # The pool no longer has a name for a node that was wiped.
        nodes = [ad["LastRemoteHost"], *(host.name for host in self._lab.hosts if host.wipes)]
        stamp = stamps.pop()
        committed = committed or stamp.split()[1]
        if not stamp.startswith(tuple(f"{job} {committed} {node} " for node in nodes)):
            self._run.fail(f"job {job} ended as attempt {committed} on {nodes[0]}, but returned {stamp}")
        self.counts["jobs checked"] += 1
        self.counts["jobs that started more than once"] += ad["NumJobStarts"] > 1

    def _check_folder(self, submission, batch, wiped):
        """A wiped home leaves off wherever it was. One with a corrupt database may repeat itself."""
        home = submission.homes[0]
        forgetful = any(time > submission.began for time in home.corruptions)
        strays = [path.name for path in submission.folder.rglob("*") if not path.is_dir()
                  and path.name not in OWN_FILES and not RESULT_NAME.fullmatch(path.name)]
        if strays and not wiped:
            self._run.fail(f"batch {batch} left {strays} in {submission.folder}")
        log = submission.folder / "log"
        events = Counter(SUBMIT_OR_TERMINATE.findall(log.read_text() if log.exists() else ""))
        for proc in range(len(submission.rows)):
            counts = [events.pop((code, str(batch), str(proc)), 0) for code in ("000", "005")]
            self.counts["jobs with repeated user log entries"] += max(counts) > 1
            if (min(counts) < 1 and not wiped) or (max(counts) > 1 and not forgetful):
                self._run.fail(f"job {batch}.{proc} from {home.name} has {counts} events 000 and 005")
        if events:
            self._run.fail(f"the log of batch {batch} also has {list(events)}")

    def _logs(self, host, job, stream):
        """The last page, with the data of all; or an error."""
        data = b""
        while (page := self._ask(host, "logs", id=job, stream=stream, offset=len(data)))["ok"]:
            data += page["data"]
            if page["end"]:
                return page | {"data": data}
        return page

    def _fetch(self, host, batch):
        shell = host.node.admin
        folder = make_folder(shell.folder)
        fetch = shell.grid(f"fetch {batch} {folder}", status=None)
        self._run.say(f"fetch {batch} on {host.name}: {fetch.returncode} {fetch.stderr!r}", aloud=False)
        return results_in(folder)
