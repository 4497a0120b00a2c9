"""When each fault strikes, and whom."""

import itertools
import time
from collections import Counter

from faults import KINDS, Fault, NothingToHarm
from run import POLL_S

AT_ONCE = 3
# The pool replaces a voter or a holder after 30 s, so some faults last longer.
BRIEF_S, LONG_S, LONG_SHARE = (1, 14), (35, 50), 0.15


class Storm:
    def __init__(self, run, lab, faults):
        self._run, self._lab, self._faults = run, lab, faults
        self.counts = Counter()
        self._under_way = {}  # a thread, and the hosts that it has to itself

    def _deck(self):
        """Every kind once, and then by weight."""
        chance, deck = self._run.chance("deck"), list(KINDS)
        while True:
            yield from chance.sample(deck, len(deck))
            deck = [kind for kind in KINDS for _ in range(kind.weight)]

    def _harming(self):
        self._under_way = {thread: hosts for thread, hosts in self._under_way.items() if thread.is_alive()}
        return self._under_way

    def _wait_until(self, condition):
        """Returns the first true value of condition(), or None if the storm ends first."""
        while not self._run.calm.is_set():
            if value := condition():
                return value
            self._run.sleep(POLL_S)
        return None

    def _free_coordinator(self):
        host = self._lab.coordinator()
        return self._is_free([host]) and host

    def _victims(self, kind, chance):
        hosts, pick = self._lab.hosts, chance.choice(self._lab.hosts)
        if kind.victims == "coordinator":
            return [self._wait_until(self._free_coordinator)]
        return {"network": [], "host": [pick], "room": [host for host in hosts if host.zone == pick.zone],
                "all": hosts}[kind.victims]

    def _is_free(self, hosts):
        return not any(host in taken for taken in self._harming().values() for host in hosts)

    def _strike(self, kind, fault, seconds):
        title = f"{kind.name} ({' '.join(host.name for host in fault.hosts)})".removesuffix(" ()")
        try:
            with kind.harm(fault) as keep_up:
                self.counts[kind.name] += 1
                self._run.say(f"fault {self.counts.total()}, for {seconds:.0f} s: {title}")
                end = time.monotonic() + seconds
                while time.monotonic() < end:
                    if keep_up:
                        keep_up()
                    self._run.sleep(POLL_S)
            self._run.say(f"mended: {title}", aloud=False)
        except NothingToHarm:
            self._run.say(f"nothing to harm: {title}", aloud=False)

    def blow(self):
        for number, kind in zip(itertools.count(), self._deck()):
            chance = self._run.chance(f"fault {number}")
            is_long = chance.random() < LONG_SHARE and self._run.planned_s > 3 * LONG_S[1]
            seconds = max(kind.least_s, chance.uniform(*(LONG_S if is_long else BRIEF_S)))
            # A little ahead of the plan, and in bunches, so that faults overlap.
            due = (number + chance.uniform(-2, 1)) / max(1.2 * self._faults, 1e-9)
            if not self._wait_until(lambda: self._faults and self._run.progress() >= due
                                    and len(self._harming()) < (1 if kind.destroys else AT_ONCE)):
                break
            if kind.destroys:
                self._lab.await_whole()
            hosts = self._victims(kind, chance)
            if not self._wait_until(lambda: self._is_free(hosts)):
                break
            fault = Fault(self._run, self._lab, chance, hosts)
            thread = self._run.spawn(lambda args=(kind, fault, seconds): self._strike(*args))
            self._under_way[thread] = hosts
            self._run.sleep(chance.uniform(0.1, 1))
        for thread in list(self._under_way):
            thread.join()
