"""What snapshots and worktrees cost beside git's own commands."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from blitz.paths import Home
from blitz.v1.run_service_pb2 import NewWorktree
from blitzd.core.caller import Caller
from blitzd.process.command import spawn
from blitzd.sandbox.traps import Traps
from blitzd.store.store import Store
from blitzd.undo.recorder import Snapshots
from blitzd.worktrees.manager import Worktrees

ROUNDS = 7
WORKTREE_ROUNDS = 5
COMMANDS = {
    "edit a file": "echo $$ >> package0/module0/file0.py",
    "make and clean 1000": "mkdir build; (cd build; seq 1000 | xargs touch); rm -r build",
}


class Repository:
    def __init__(self, folder, files):
        self.root, self.home = folder / f"files-{files}", Home(folder / "blitz")
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
        for number in range(files):
            path = self.root / f"package{number // 1000}/module{number // 25}/file{number}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"value = {number}\n" * 60)
        self.git("init", "-q")
        # One pack, as in a clone.
        self.git("-c", "core.bigFileThreshold=1", "add", ".")
        self.git("-c", "user.name=A", "-c", "user.email=a@b.c", "-c", "gc.auto=0", "commit", "-qm", "First")
        # Git rereads the files that are as new as its index.
        time.sleep(1.1)
        self.git("status")

    def git(self, *args):
        subprocess.run(["git", *args], cwd=self.root, env=self.env, check=True, capture_output=True)


def timed(work, *args):
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def report(name, ours, gits):
    median = statistics.median(ours)
    print(f"  {name:<36}{median * 1000:9.1f} ms {median / statistics.median(gits):6.2f}x", flush=True)


async def time_snapshots(repository):
    recorder = Snapshots(repository.home).recorder(repository.root, repository.env)

    async def plain(argv):
        await (await spawn(argv, repository.root, repository.env, 1, 2, ())).wait()

    async def trapped(argv):
        await (await Traps(recorder).spawn(argv, repository.root, repository.env, 1, 2, ())).wait()

    async def scanned(argv):
        recorder.scan(is_approved=False)
        await plain(argv)

    async def timed_call(way, line):
        start = time.perf_counter()
        await way(["sh", "-c", line])
        recorded = recorder.record()
        recorded.confirm()
        assert not recorded.warning, recorded.warning
        return time.perf_counter() - start

    status = [timed(repository.git, "status") for _ in range(ROUNDS)]
    report("git status", status, status)
    report("the first scan", [await timed_call(scanned, ":")], status)
    recorder.end_run()
    report("a later run's first scan", [await timed_call(scanned, ":")], status)
    for name, line in COMMANDS.items():
        for way in (plain, scanned, *([trapped] if sys.platform == "linux" else [])):
            report(f"{name}, {way.__name__}", [await timed_call(way, line) for _ in range(ROUNDS)], status)


async def time_worktrees(repository):
    repository.git("checkout", ".")
    store = await Store.open(repository.home.database)
    worktrees, shell = (
        Worktrees(repository.home, store),
        Caller(repository.root, repository.root, repository.env),
    )
    gits, ours = [], []
    for number in range(WORKTREE_ROUNDS):
        # Or each would pay for writing out the one before it.
        os.sync()
        gits.append(timed(repository.git, "worktree", "add", "-q", f"../plain-{number}"))
        os.sync()
        start = time.perf_counter()
        checkout, _ = await worktrees.plan(shell, NewWorktree(), "timed")
        await worktrees.ensure(checkout, shell, run=f"run-{number}")
        ours.append(time.perf_counter() - start)
    await store.database.close()
    report("git worktree add", gits, gits)
    report("a run's worktree", ours, gits)


def main():
    for files in (100, 50_000):
        with tempfile.TemporaryDirectory() as folder:
            repository = Repository(Path(folder).resolve(), files)
            print(f"{files} files: medians, and their ratio to git's")
            asyncio.run(time_snapshots(repository))
            asyncio.run(time_worktrees(repository))
