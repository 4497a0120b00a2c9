"""What an image adds to a job's start."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from .options import Options
from .pools import CLOCK_JOB, SLOTS, Node, pool, settle, submit_to_start_ms
from .reporting import report

IMAGE_FILES, IMAGE_FILE_BYTES = 5000, 40_000


def clock_image(folder: Path) -> Path:
    """An OCI layout with this machine's /bin/date, and some bulk."""
    tree, layout = folder / "tree", folder / "layout"
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", "/bin/date"], text=True))
    for path in ["/bin/date", *libraries]:
        (tree / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tree / path[1:])
    for number in range(IMAGE_FILES):
        (tree / f"bulk{number}").write_bytes(os.urandom(IMAGE_FILE_BYTES))
    for words in (["init", f"--layout={layout}"], ["new", f"--image={layout}"],
                  ["insert", "--rootless", f"--image={layout}", str(tree), "/"]):
        subprocess.run(["umoci", *words], check=True)
    return layout


def queued_to_start_ms(node: Node, description: str) -> float:
    folder = node.new_folder("hold = true\n" + description)
    batch = node.submit(folder)
    launched = time.time_ns()
    node.grid("release", batch)
    node.grid("wait", batch)
    return (int((folder / "started").read_text()) - launched) / 1e6


def images(options: Options) -> None:
    plain, in_image = CLOCK_JOB, "container_image = clock\n" + CLOCK_JOB
    with pool(options.program, SLOTS) as nodes:
        node = settle(nodes)[1][-1]
        node.grid("image", "import", str(clock_image(node.folder.parent)), "clock")
        for each in nodes:
            submit_to_start_ms(node, f'requirements = Machine == "{each.name}"\n' + in_image)
        print("Three voters, each with the image unpacked. Jobs with and without it take turns:")
        ways: dict[str, Callable[[Node, str], float]] = {"release": queued_to_start_ms,
                                                         "submit": submit_to_start_ms}
        for name, measure in ways.items():
            pairs = [(measure(node, plain), measure(node, in_image)) for _ in range(options.submits)]
            report(f"{name} to start, ms", [without for without, _ in pairs], 1)
            report("  added by the image, ms", [within - without for without, within in pairs], 1)
