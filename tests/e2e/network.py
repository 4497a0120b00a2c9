"""Machines for nodes to run on: anonymous namespaces, each held by a process, joined by a bridge."""

import itertools
import subprocess
from contextlib import contextmanager
from pathlib import Path


class Namespaces:
    """Network, UTS and mount namespaces that last as long as a pipe from this process is open."""

    def __init__(self):
        self._holder = subprocess.Popen(["unshare", "--net", "--uts", "--mount", "cat"], bufsize=0,
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        # Until the echo, the holder may still be in the host's namespaces, which must not be changed.
        self._holder.stdin.write(b"\n")
        if self._holder.stdout.read(1) != b"\n":
            self.close()
            raise OSError("unshare cannot make namespaces here")
        self.pid = self._holder.pid
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount"]

    def sh(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", script], check=True)

    def close(self):
        self._holder.kill()
        self._holder.communicate()


class Machine(Namespaces):
    def __init__(self, switch, host_name, number):
        super().__init__()
        self.ip = f"10.76.18.{number}"
        self._switch, self._port = switch, f"port{number}"
        switch.sh(f"ip link add {self._port} type veth peer name eth0 netns {self.pid}\n"
                  f"ip link set {self._port} master lan up")
        self.sh(f"hostname {host_name}\nip link set lo up\n"
                f"ip address add {self.ip}/24 dev eth0\nip link set eth0 up")

    def renumber(self, network):
        """Moves it to another subnet, such as "10.76.19"."""
        self.ip = f"{network}.{self.ip.rpartition('.')[2]}"
        self.sh(f"ip address flush dev eth0\nip address add {self.ip}/24 dev eth0")

    def unplug(self):
        self._switch.sh(f"ip link set {self._port} nomaster")

    def plug_in(self):
        self._switch.sh(f"ip link set {self._port} master lan")

    def bytes_received(self):
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        return next(int(line.split(":")[1].split()[0]) for line in lines if "eth0:" in line)


class Network:
    """One subnet, with no route to anything else."""

    def __init__(self):
        self._switch = Namespaces()
        self._switch.sh("ip link add lan up type bridge")
        self._machines = []
        self._tables = itertools.count()

    def add_machine(self, host_name):
        self._machines.append(Machine(self._switch, host_name, len(self._machines) + 1))
        return self._machines[-1]

    @contextmanager
    def dropping(self, rules):
        """Meanwhile the bridge drops the packets that match any of these nftables expressions."""
        table = f"table bridge faults{next(self._tables)}"
        drops = "".join(f"{rule} drop; " for rule in rules)
        self._switch.sh(f"nft '{table} {{ chain lan {{ type filter hook forward priority 0; {drops}}}; }}'")
        try:
            yield
        finally:
            self._switch.sh(f"nft delete {table}")

    def close(self):
        for each in [*self._machines, self._switch]:
            each.close()
