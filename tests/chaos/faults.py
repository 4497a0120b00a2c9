"""The kinds of harm. Each lasts for a `with` block, and then mends what an administrator would."""

import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

PORT = 7618


@dataclass(frozen=True)
class Kind:
    name: str
    harm: Callable  # of a Fault; a context manager, which may yield something to do again and again
    victims: str    # "network" (it needs no host to itself), "host", "coordinator", "room" or "all"
    weight: int = 1
    destroys: bool = False  # a copy of some data, of which the pool promises to survive one at a time
    least_s: float = 0      # for the node to come across it


@dataclass
class Fault:
    run: object
    lab: object
    chance: object
    hosts: list

    @property
    def host(self):
        return self.hosts[0]


class NothingToHarm(Exception):
    pass


@contextmanager
def kill(fault):
    fault.host.kill()
    yield
    fault.host.restart()


@contextmanager
def power_off(fault):
    for host in fault.hosts:
        host.node.machine.unplug()
    for host in fault.hosts:
        host.lose_power()
    yield
    for host in fault.chance.sample(fault.hosts, len(fault.hosts)):
        host.node.machine.plug_in()
        host.restart()


@contextmanager
def kill_with_launcher(fault):
    fault.host.lose_power()
    yield
    fault.host.restart()


@contextmanager
def pause(fault):
    fault.host.paused = True
    fault.host.process.send_signal(signal.SIGSTOP)
    yield
    fault.host.process.send_signal(signal.SIGCONT)
    fault.host.paused = False


@contextmanager
def stop(fault):
    fault.host.stop()
    yield
    fault.host.restart()


def sides(fault, count):
    """That many groups of hosts. Half of the time, the coordinator is in the first, which is a minority."""
    hosts = fault.chance.sample(fault.lab.hosts, len(fault.lab.hosts))
    cuts = [fault.chance.randint(1, 3), len(hosts) - fault.chance.randint(1, 2)][:count - 1]
    if fault.chance.random() < 0.5:
        coordinator = fault.lab.coordinator()
        hosts.sort(key=lambda host: host is not coordinator)
    groups = [hosts[start:end] for start, end in zip([0, *cuts], [*cuts, None])]
    fault.run.say("  sides: " + " | ".join(" ".join(host.name for host in group) for group in groups), False)
    return groups


def packets(senders, receivers):
    source, target = (", ".join(host.ip for host in side) for side in (senders, receivers))
    return f"ip saddr {{ {source} }} ip daddr {{ {target} }}"


def partition(fault):
    few, many = sides(fault, 2)
    return fault.lab.pool.network.dropping([packets(few, many), packets(many, few)])


def partition_one_way(fault):
    # Only the connections that one side opens. To drop all its packets would stall TCP both ways.
    mute, deaf = fault.chance.sample(sides(fault, 2), 2)
    return fault.lab.pool.network.dropping([f"{packets(mute, deaf)} tcp dport {PORT}"])


def partition_partly(fault):
    left, right, _seen_by_both = sides(fault, 3)
    return fault.lab.pool.network.dropping([packets(left, right), packets(right, left)])


def lose_packets(fault):
    percent = fault.chance.choice([5, 15, 30])
    return fault.lab.pool.network.dropping([f"meta protocol ip numgen random mod 100 < {percent}"])


def fill_disk(fault):
    return fault.host.disk.filler()


def fill_desk(fault):
    return fault.host.desk.filler()


def flip(file, offset):
    os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 0x55]), offset)


@contextmanager
def corrupt_blobs(fault):
    """Flips a byte in the newest blobs, which are the likeliest to be needed."""
    with ExitStack() as stack:
        # A file that is still being written may be the only copy.
        settled_by, blobs = time.time() - 2, []
        for entry in os.scandir(fault.host.node.folder / "state/blobs"):
            with suppress(FileNotFoundError):
                if entry.stat().st_mtime < settled_by and entry.stat().st_size > 0:
                    blobs.append(entry)
        flipped = []
        for entry in sorted(blobs, key=lambda entry: -entry.stat().st_mtime)[:50]:
            try:
                file = stack.enter_context(open(entry, "r+b"))
            except OSError:  # it has gone, or is a running program
                continue
            flipped.append((file, fault.chance.randrange(entry.stat().st_size)))
            flip(*flipped[-1])
        if not flipped:
            raise NothingToHarm
        yield
        # Damage that nothing has read may go unseen for a day, and must not add up with the next loss.
        for file, offset in flipped:
            flip(file, offset)


@contextmanager
def corrupt_database(fault):
    host = fault.host
    host.kill()
    files = [path for path in sorted((host.node.folder / "state/db").iterdir())
             if (path.suffix in (".log", ".sst") or path.name.startswith("MANIFEST")) and path.stat().st_size]
    path = fault.chance.choice(files)
    with open(path, "r+b") as file:
        offset = fault.chance.randrange(path.stat().st_size)
        flip(file, offset)
    fault.run.say(f"  flipped byte {offset} of {path.stat().st_size} in {path.name}", aloud=False)
    yield
    host.restart()
    host.corruptions.append(time.monotonic())


@contextmanager
def wipe(fault):
    host = fault.host
    host.lose_power()
    shutil.rmtree(host.node.folder)
    yield
    host.wipes.append(time.monotonic())
    # A join fails while other faults keep the pool from answering.
    fault.run.eventually(lambda: host.enter(fault.lab.invite()), f"the wiped {host.name} to join again")


KINDS = [
    Kind("SIGKILL of the coordinator", kill, "coordinator", weight=3),
    Kind("SIGKILL of a node", kill, "host", weight=2),
    Kind("SIGKILL of a node and its launcher", kill_with_launcher, "host", weight=2),
    Kind("SIGSTOP of the coordinator", pause, "coordinator"),
    Kind("SIGSTOP of a node", pause, "host"),
    Kind("grid down", stop, "host", weight=2),
    Kind("partition", partition, "network", weight=2),
    Kind("one-way partition", partition_one_way, "network"),
    Kind("partial partition", partition_partly, "network"),
    Kind("packet loss", lose_packets, "network"),
    Kind("full disk under a node", fill_disk, "host", weight=2),
    Kind("full disk under a user", fill_desk, "host"),
    Kind("corrupt blobs", corrupt_blobs, "host", destroys=True, least_s=12),
    Kind("corrupt database", corrupt_database, "host", destroys=True),
    Kind("wiped node", wipe, "host", destroys=True),
    Kind("a room switched off", power_off, "room"),
    Kind("everything switched off", power_off, "all"),
]
