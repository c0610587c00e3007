import asyncio
import hashlib
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from blitz.paths import Home
from blitzd.sandbox.traps import FileOp, Traps
from blitzd.settings.schema import Undo
from blitzd.undo.recorder import Snapshots
from blitzd.undo.reversal import Reversal


@dataclass
class Undone:
    snapshot: str
    listed: list
    warnings: list


class Checkout:
    """A real repository, with a person and an agent at work in it."""

    def __init__(self, folder, *, traps):
        self.root, self.home, self.traps = folder / "shop", Home(folder / "blitz"), traps
        self.root.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
        self.user("git init -qb main; git config --global user.name A; git config --global user.email a@b.c")
        self.restart()

    def restart(self):
        """What the last daemon had not logged yet."""
        self.snapshots = Snapshots(self.home)
        left = [recorded for _, recorded in self.snapshots.left_unfinished()]
        for recorded in left:
            recorded.confirm()
        self.recorder = self.snapshots.recorder(self.root, self.env)
        return left

    def configure(self, **settings):
        self.snapshots.configure(Undo(**settings))

    def user(self, line):
        done = subprocess.run(["bash", "-ec", line], cwd=self.root, env=self.env, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.decode()

    def unrecorded(self, line):
        """Run an agent's command. Returns what undo refused it."""
        if not self.traps:
            self.recorder.scan(is_approved=False)
            self.user(line)
            return []

        async def trapped():
            with open(os.devnull, "wb") as sink:  # noqa: PTH123
                started = traps.spawn(["bash", "-ec", line], self.root, self.env, sink.fileno(), 2, ())
                return await (await started).wait()

        traps = Traps(self.recorder)
        assert asyncio.run(trapped()) == 0 or traps.refusals
        return traps.refusals

    def command(self, line):
        assert self.unrecorded(line) == []
        return self.record()

    def file_tool(self, name, text):
        self.recorder.before(FileOp.WRITE, str(self.root / name))
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        return self.record()

    def record(self):
        recorded = self.recorder.record()
        recorded.confirm()
        assert recorded.warning == ""
        return recorded

    def undo(self, *calls):
        archive = self.snapshots.archive
        self.recorder.end_run()
        reversal = Reversal(self.root, archive, self.env, "run-1")
        steps = reversal.plan([archive.read_snapshot(each.snapshot) for each in calls if each.snapshot])
        reversal.apply(steps := reversal.prepare(steps))
        redo = archive.keep_snapshot(steps.for_redo())
        return Undone(redo, steps.files, reversal.warnings)

    def files(self):
        """The mode and content of each file outside git's own folders."""
        return {
            str(path.relative_to(self.root)): (path.lstat().st_mode, _content(path))
            for path in self.root.rglob("*")
            if (path.is_symlink() or path.is_file()) and ".git" not in path.parts
        }

    def history(self, folder="."):
        """All that git shows of a repository, which must be sound."""
        return self.user(
            f"""cd {folder}; git fsck --no-dangling --no-reflogs --no-progress
            git for-each-ref; git symbolic-ref -q HEAD || git rev-parse HEAD
            git stash list --format='%H %gs'; git ls-files --stage"""
        )


def _content(path):
    content = bytes(path.readlink()) if path.is_symlink() else path.read_bytes()
    return content if len(content) < 100_000 else hashlib.sha256(content).digest()


@pytest.fixture(params=["traps", "scans"])
def checkout(tmp_path, request):
    if request.param == "traps" and sys.platform != "linux":
        pytest.skip("only Linux has traps")
    return Checkout(tmp_path.resolve(), traps=request.param == "traps")
