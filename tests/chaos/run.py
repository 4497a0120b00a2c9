"""One run's clock, threads, diary and failures."""

import random
import signal
import threading
import time
import traceback

# For what must happen once nothing prevents it. Only a failing run waits this long.
PATIENCE_S = 300
POLL_S = 0.25
PRINTED_FAILURES = 20


class Abandoned(BaseException):
    """Unwinds a thread when the run is being torn down."""


class Run:
    def __init__(self, seed, planned_s, logs):
        self.seed, self.planned_s, self.logs = seed, planned_s, logs
        self.failures = []
        self.storm_s = 0
        self.calm = threading.Event()  # no new faults or jobs
        self._abandoned = threading.Event()
        self._began = time.monotonic()
        self._threads = []

    def chance(self, purpose):
        return random.Random(f"{self.seed} {purpose}")

    def progress(self):
        """The part of the planned time that has passed."""
        return (time.monotonic() - self._began) / self.planned_s

    def say(self, text, aloud=True):
        line = f"{time.strftime('%T')} {text}\n"
        with open(self.logs / "chaos.log", "a") as diary:
            diary.write(line)
        if aloud:
            print(line, end="")

    def fail(self, text):
        self.failures.append(text)
        self.say("FAILURE: " + text, aloud=len(self.failures) <= PRINTED_FAILURES)

    def sleep(self, seconds):
        if self._abandoned.wait(seconds):
            raise Abandoned

    def eventually(self, condition, what):
        """Returns the first true value of condition()."""
        deadline = time.monotonic() + PATIENCE_S
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {PATIENCE_S} s in vain for {what() if callable(what) else what}")
            self.sleep(POLL_S)
        return value

    def spawn(self, work):
        def guarded():
            try:
                work()
            except Abandoned:
                pass
            except Exception:
                if not self._abandoned.is_set():
                    self.fail(traceback.format_exc())
        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        self._threads.append(thread)
        return thread

    def repeat(self, work, every_s):
        def loop():
            while True:
                work()
                self.sleep(every_s)
        self.spawn(loop)

    def rage(self, workers, enough):
        """Runs the workers for the planned time, and on until enough(), but no further than a failure."""
        self._began = time.monotonic()
        overtime = 1.5 + PATIENCE_S / self.planned_s
        threads = [self.spawn(work) for work in workers]
        while not self.failures and self.progress() < (1 if enough() else overtime):
            self.sleep(POLL_S)
        self.storm_s = time.monotonic() - self._began
        self.calm.set()
        for thread in threads:
            thread.join()

    def abandon(self):
        """Ends the threads, so that none starts a process behind the back of the clean-up."""
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(each, signal.SIG_IGN)
        self.calm.set()
        self._abandoned.set()
        for thread in self._threads:
            thread.join()
