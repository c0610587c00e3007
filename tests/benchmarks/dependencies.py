"""How soon a worktree has a large `node_modules`, against the package manager's own offline install."""

import json
import shutil
import subprocess
import sys
import time
from statistics import median

from tests.benchmarks.model import Plan
from tests.benchmarks.rig import rig
from tests.benchmarks.table import row
from tests.ecosystems.registry import Registry

_PACKAGES, _FILES_EACH, _ROUNDS = 600, 50, 3


def _files(name):
    files = {f"lib/part{n // 10}/file{n}.js": f"exports.{name} = {n}\n" * 200 for n in range(_FILES_EACH - 1)}
    return {**files, "package.json": json.dumps({"name": name, "version": "1.0.0"})}


def _seconds(work):
    # Or each would pay for writing out the one before it.
    subprocess.run(["sync"], check=True)
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def install_packages(blitz, count, *, test=None):
    """Publish them on loopback, let npm install them in the workspace, and commit. Returns npm's options."""
    if not shutil.which("npm"):
        sys.exit("error: these figures need npm. Install it, or name other sections.")
    names, root = [f"package{number}" for number in range(count)], blitz.workspace
    (root / ".gitignore").write_text("node_modules/\n")
    manifest = {"dependencies": dict.fromkeys(names, "1.0.0"), "scripts": {"test": test} if test else {}}
    (root / "package.json").write_text(json.dumps(manifest))
    with Registry() as registry:
        for name in names:
            registry.publish_to_npm(name, [_files(name)])
        options = ("--no-audit", "--no-fund", "--no-update-notifier", f"--registry={registry.url}/npm/")
        blitz.program("npm", "install", *options)
        registry.shutdown()
    blitz.program("git", "add", ".")
    blitz.program("git", "-c", "user.name=A", "-c", "user.email=a@example.invalid", "commit", "-m", "More")
    return options


def dependencies():
    if not shutil.which("npm"):
        print("dependencies: not measured, since npm is not installed.")
        return
    with rig() as blitz:
        root, quietly = blitz.workspace, install_packages(blitz, _PACKAGES)
        installs, readies, disk = [], [], []
        for number in range(_ROUNDS):
            (root / "node_modules").rename(blitz.folder / f"old-{number}")
            installs.append(_seconds(lambda: blitz.program("npm", "ci", "--offline", *quietly)))
            used, prompt = shutil.disk_usage(root).used, Plan(f"ready{number}", steps=0).prompt
            readies.append(_seconds(lambda prompt=prompt: blitz.cli("--worktree", prompt)))
            disk.append(shutil.disk_usage(root).used - used)
        copies = list(blitz.home.root.glob("worktrees/*/*/node_modules"))
        assert [sum(1 for _ in copy.glob("*/**/*.js*")) for copy in copies] == [
            _PACKAGES * _FILES_EACH
        ] * _ROUNDS
    row("npm ci --offline, 30,000 files", median(installs), "s")
    row("A whole run in a worktree with them", median(readies), "s", against=median(installs), at_most=0.5)
    row("Disk that such a worktree takes", median(disk) / 2**20, "MiB")
