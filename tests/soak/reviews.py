"""Merges and undos of a run's work, for the soak to kill. Each must be whole or absent afterwards."""

import asyncio
import subprocess
from contextlib import suppress

from blitz.errors import BlitzError
from blitz.v1.run_service_pb2 import ListRunsRequest, NewWorktree
from blitz.v1.types_pb2 import Caller
from blitz.v1.undo_service_pb2 import UndoRunRequest
from blitz.v1.worktree_service_pb2 import ListWorktreesRequest, MergeWorktreeRequest
from tests.support.model_server import call, say

_FIRST = 1000
_FILL = "for n in $(seq {} {}); do echo {} $n > $n; done"
_REPOSITORY = """git init -q; git config user.name Soak; git config user.email soak@example.invalid
    echo notes > notes; {}; git add .; git commit -qm first; echo mine >> notes"""


class Review:
    """A run changes every file, and adds as many. Then its work is merged, or else undone."""

    def __init__(self, blitz, folder, *, merges, files):
        self._blitz, self.folder, self.merges, self._files = blitz, folder, merges, files
        self._caller = Caller(directory=str(folder), env=blitz.env)
        self.was_cut = False

    async def prepare(self, scripts):
        self.folder.mkdir()
        self._sh(_REPOSITORY.format(_FILL.format(_FIRST, _FIRST + self._files // 2, "old")))
        untouched, work = self._state(), _FILL.format(_FIRST, _FIRST + self._files - 1, "new")
        replies = [call("run_shell_command", command=work), say("Done.")]
        self.run = await self._blitz.run(
            "Rewrite the files",
            model=scripts.playing(self.folder.name, replies),
            caller=self._caller,
            **({"worktree": NewWorktree()} if self.merges else {}),
        )
        self._before = self._state()
        worked = {"notes": untouched["notes"]} | {str(n): f"new {n}\n" for n in self._numbers}
        self._after = worked if self.merges else untouched

    async def begin(self, share):
        """Returns once it has got through about that share of the files, or has ended."""
        self._asking = asyncio.create_task(self._ask())
        file = self.folder / str(self._numbers[int(share * self._files)])
        while not self._asking.done() and _text(file) == self._before.get(file.name):
            await asyncio.sleep(0.001)

    async def faults(self):
        """Once a daemon serves again. What turns out to be absent is asked for again."""
        with suppress(BlitzError):
            await self._asking
        self.was_cut, client = self._asking.exception() is not None, self._blitz.client
        # One that was cut before it wrote any file goes on in the next daemon.
        for part in await asyncio.to_thread(list, client.stream(client.runs.ListRuns, ListRunsRequest())):
            for run in part.runs:
                if run.kind == "merge":
                    await self._blitz.end(run.id)
        what = f"the {'merge' if self.merges else 'undo'} of {self.run.id}"
        if self._state() == self._before:
            if await self._is_on_record():
                return [f"{what} is on record, and changed no file"]
            await self._ask()
        if (state := self._state()) != self._after:
            odd = {name for name in {*state, *self._after} if state.get(name) != self._after.get(name)}
            return [f"{what} is half done: {len(odd)} files differ in {self.folder}, such as {min(odd)}"]
        if (left := self._sh("git status -s; find .git -name '*.lock'")) != " M notes\n":
            return [f"{what} left {left[:200]} in {self.folder}"]
        return [] if await self._is_on_record() else [f"{what} changed the files, and is not on record"]

    async def _ask(self):
        client = self._blitz.client
        if self.merges:
            request = MergeWorktreeRequest(caller=self._caller, name=self.run.id, message="Rewrite")
            await self._blitz.call(client.worktrees.MergeWorktree, request)
        else:
            await self._blitz.call(client.undo.UndoRun, UndoRunRequest(caller=self._caller, id=self.run.id))

    async def _is_on_record(self):
        if not self.merges:
            return (await self._blitz.get(self.run.id)).undone
        request = ListWorktreesRequest(caller=self._caller)
        return (
            (await self._blitz.call(self._blitz.client.worktrees.ListWorktrees, request)).worktrees[0].merged
        )

    @property
    def _numbers(self):
        return range(_FIRST, _FIRST + self._files)

    def _state(self):
        return {path.name: _text(path) for path in self.folder.iterdir() if path.name != ".git"}

    def _sh(self, command):
        return subprocess.check_output(
            ["sh", "-ec", command], cwd=self.folder, env=self._blitz.env, text=True
        )


def _text(file):
    with suppress(FileNotFoundError):
        return file.read_text()
    return None
