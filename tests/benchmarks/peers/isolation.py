"""Installing the peers, and running anything of theirs where it can reach only the loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.blitz import BIN, sandbox_works

_PROJECT = Path(__file__).parents[3]
_INSTALLED = BIN.parent / "peers"
_PACKAGES = ("@anthropic-ai/claude-code", "@openai/codex", "@mariozechner/pi-coding-agent")
# The shell stays as the first process, to reap orphans. All that is left ends with it.
_INSIDE = 'ip link set lo up; [[ $PWD = /tmp/* ]] || mount -t tmpfs tmpfs /tmp; "$@"; exit'


def peers():
    if not (
        sys.platform == "linux"
        and sandbox_works()
        and shutil.which("npm")
        and shutil.which("ip", path="/usr/bin:/usr/sbin:/sbin")
    ):
        sys.exit("error: the comparison needs Linux, a working sandbox, npm and iproute2.")
    if not (_INSTALLED / "ready").exists():
        print(f"Installing the peers into {_INSTALLED}. To get newer ones, delete that.", file=sys.stderr)
        # With the network at hand, none of their scripts is run.
        subprocess.run(
            ["npm", "install", "--silent", "--ignore-scripts", "--prefix", _INSTALLED, *_PACKAGES], check=True
        )
        _isolated("node", _INSTALLED / "node_modules/@anthropic-ai/claude-code/install.cjs")
        (_INSTALLED / "ready").touch()
    _isolated(sys.executable, "-m", "tests.benchmarks.peers.comparison")


def _isolated(*command):
    """With a network, processes and /tmp of its own, a scratch home, and none of the caller's variables."""
    # Not in /tmp, which is often in memory, where a synced write would cost nothing.
    with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp") as scratch:
        programs = (Path(shutil.which(name)).parent for name in ("node", "git", "bwrap"))
        path = [BIN, _INSTALLED / "node_modules/.bin", *programs, "/usr/bin", "/bin", "/usr/sbin", "/sbin"]
        env = {"HOME": scratch, "PATH": ":".join(map(str, path)), "LANG": "C.UTF-8", "SHELL": "/bin/bash"}
        walls = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        walls += ["--map-root-user"] * bool(os.geteuid())
        inside = ["bash", "-ec", _INSIDE, "-", *command]
        if code := subprocess.run([*walls, *inside], cwd=_PROJECT, env=env).returncode:
            sys.exit(code)
