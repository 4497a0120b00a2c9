"""Container images made from this machine's programs, and Debian's docker-registry to serve them."""

import functools
import gzip
import hashlib
import io
import json
import os
import re
import subprocess
import sysconfig
import tarfile
from collections import Counter
from pathlib import Path

from pool import make_folder
from processes import eventually

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
OCI = "application/vnd.oci.image"


def entry(name, content=b"", mode=0o644, **fields):
    """A member of a layer; the fields are TarInfo's."""
    info = tarfile.TarInfo(name)
    info.size, info.mode = len(content), mode
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def folder(name, mode=0o755):
    return entry(name, mode=mode, type=tarfile.DIRTYPE)


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, type=kind, linkname=str(target))


def layer(*entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def program(name, source):
    return entry(name, Path(source).read_bytes(), 0o755)


@functools.cache
def busybox_layer():
    tools = "sh cat cp dd df echo env head id ls mkdir pwd readlink sleep stat test touch true".split()
    return layer(folder("bin"), program("bin/busybox", "/bin/busybox"),
                 *(link(f"bin/{tool}", "busybox") for tool in tools))


@functools.cache
def python_layers():
    """Its libraries, and a Python that is under /usr/local, as in the official images."""
    needed = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", "/usr/bin/python3"], text=True))
    library = Path(sysconfig.get_path("stdlib"))
    modules = [library / "os.py", *sorted(library.glob("encodings/*.py"))]
    return [layer(*(program(path[1:], path) for path in needed)),
            layer(program("usr/local/bin/python3", "/usr/bin/python3"),
                  folder(f"usr/local/lib/{library.name}/lib-dynload"),
                  *(entry(f"usr/local/lib/{path.relative_to(library.parent)}", path.read_bytes())
                    for path in modules))]


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Image:
    """An OCI layout in a new folder. The keywords are those of its config, such as Env."""

    def __init__(self, parent, layers, architecture=ARCHITECTURE, **config):
        self.folder = make_folder(parent, mode=0o755)
        (self.folder / "blobs/sha256").mkdir(parents=True)
        packed = [self._add(gzip.compress(each, 1, mtime=0), "layer.v1.tar+gzip") for each in layers]
        self.layers = [each["digest"] for each in packed]
        described = {"architecture": architecture, "os": "linux", "config": config,
                     "rootfs": {"type": "layers", "diff_ids": [digest_of(each) for each in layers]}}
        manifest = self._add_json({"schemaVersion": 2, "layers": packed,
                                   "config": self._add_json(described, "config.v1+json")}, "manifest.v1+json")
        self.digest, self._manifest = manifest["digest"], manifest
        self._index(manifest)
        (self.folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def _add(self, data, kind):
        (self.folder / "blobs" / digest_of(data).replace(":", "/")).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest_of(data), "size": len(data)}

    def _add_json(self, document, kind):
        return self._add(json.dumps(document).encode(), kind)

    def _index(self, top):
        (self.folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [top]}))

    def for_platforms(self, *architectures):
        """Makes it a list of builds."""
        builds = [self._manifest | {"platform": {"os": "linux", "architecture": each}}
                  for each in architectures]
        self._index(self._add_json({"schemaVersion": 2, "manifests": builds}, "index.v1+json"))
        return self

    def copy_to(self, destination, *options, prefix=()):
        subprocess.run([*prefix, "skopeo", "--insecure-policy", "copy", "--quiet", *options,
                        f"oci:{self.folder}", destination], check=True)


class Registry:
    """Plain HTTP, on a machine of the pool's network or else on loopback."""

    def __init__(self, pool, machine=None, login=None):
        self.folder, self._login = make_folder(pool.folder), login
        self._prefix = machine.prefix if machine else []
        self.address = f"{machine.ip}:5000" if machine else "127.0.0.1:0"
        self._log = self.folder / "log"
        self.start()

    def start(self):
        settings = {"version": "0.1", "http": {"addr": self.address},
                    "storage": {"filesystem": {"rootdirectory": str(self.folder / "data")}}}
        if self._login:
            subprocess.run(["htpasswd", "-Bbc", self.folder / "users", *self._login.split(":")],
                           check=True, capture_output=True)
            settings["auth"] = {"htpasswd": {"realm": "lab", "path": str(self.folder / "users")}}
        (self.folder / "settings.yml").write_text(json.dumps(settings))
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*self._prefix, "docker-registry", "serve", self.folder / "settings.yml"],
                stdout=log, stderr=log)
        self.address = eventually(lambda: re.search(r"listening on ([\d.:]+)", self._log.read_text()),
                                  "the registry to listen")[1]

    def close(self):
        self._process.kill()
        self._process.wait()

    def push(self, image, name, *options):
        """Returns the image's whole name."""
        login = [f"--dest-creds={self._login}"] if self._login else []
        image.copy_to(f"docker://{self.address}/{name}", "--dest-tls-verify=false", *login, *options,
                      prefix=self._prefix)
        return f"{self.address}/{name}"

    def downloads(self):
        """How often each blob has been sent since it started."""
        return Counter(re.findall(r'"GET /v2/\S+/blobs/(sha256:\w+) HTTP/1.1" 200', self._log.read_text()))
