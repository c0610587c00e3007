import os
import subprocess
from contextlib import contextmanager

import pytest

from blitz.paths import Home
from blitzd.core.effects import Execute, Write
from blitzd.settings.schema import Undo
from blitzd.system.snapshots.recorder import Snapshot
from blitzd.system.snapshots.reversal import Reversal
from blitzd.system.snapshots.store import Snapshots
from blitzd.system.snapshots.tree import Tree


class Checkout:
    """A real repository, with a person and an agent at work in it."""

    def __init__(self, folder):
        self.root, self.home = folder / "shop", Home(folder / "blitz")
        self.root.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
        self.snapshots = Snapshots(self.home)
        self.configure()
        self.user("git init -q; git config --global user.name A; git config --global user.email a@b.c")

    def configure(self, **settings):
        self.recorder = self.snapshots.of(self.root, self.env, Undo(**settings))

    def user(self, line):
        subprocess.run(["bash", "-ec", line], cwd=self.root, env=self.env, check=True, capture_output=True)

    @contextmanager
    def call(self, effect):
        snapshot = Snapshot()
        self.recorder.begin(snapshot, [effect])
        yield snapshot
        self.recorder.end(snapshot)

    def command(self, line):
        with self.call(Execute(line)) as snapshot:
            self.user(line)
        return snapshot

    def file_tool(self, name, text):
        with self.call(Write(self.root / name)) as snapshot:
            (self.root / name).write_text(text)
        return snapshot

    def undo(self, *snapshots):
        archive = self.snapshots.archive
        reversal = Reversal(Tree(self.root), archive, self.env)
        steps = reversal.plan(c for each in snapshots if each.id for c in archive.read_changes(each.id))
        return Snapshot(reversal.apply(steps), steps)

    def files(self, *, git=False):
        """The mode and content of each file: of the checkout, or else of its .git."""
        return {
            str(path.relative_to(self.root)): (
                path.lstat().st_mode,
                bytes(path.readlink()) if path.is_symlink() else path.read_bytes(),
            )
            for path in self.root.rglob("*")
            if (path.is_symlink() or path.is_file()) and (".git" in path.parts) == git
        }


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path.resolve())
