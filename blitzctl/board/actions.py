"""The board's calls to the daemon. They run in the background, and a failure shows as a notice."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Sequence
from pathlib import Path

from prompt_toolkit.application import get_app, in_terminal

from blitz.errors import BlitzError
from blitz.text import one_line, sendable, some_of
from blitz.v1.landing_service_pb2 import StartLandingsRequest
from blitz.v1.request_service_pb2 import AnswerRequestRequest
from blitz.v1.run_service_pb2 import StopRunRequest
from blitz.v1.types_pb2 import Request, Run
from blitz.v1.undo_service_pb2 import DiffWorkRequest
from blitz.v1.worktree_service_pb2 import DiffWorktreeRequest, Seen
from blitz.words import Remember
from blitzctl.board.pager import Pager
from blitzctl.board.state import Board, Diffing
from blitzctl.connection.aio import AsyncClient
from blitzctl.connection.caller import new_key, this_caller
from blitzctl.render.diffs import painted_diff
from blitzctl.render.runs import summary_of
from blitzctl.render.text import error_text, paint


class Actions:
    def __init__(self, client: AsyncClient, board: Board) -> None:
        self._client = client
        self._board = board

    def answer(self, request: Request, outcome: str, text: str = "", remember: str | None = None) -> None:
        answer = AnswerRequestRequest(
            id=request.id, outcome=outcome, text=sendable(text), remember=remember, idempotency_key=new_key()
        )
        self._board.answering.add(request.id)

        async def send() -> None:
            try:
                await self._client.call(self._client.requests.AnswerRequest, answer)
            except BlitzError:
                self._board.answering.discard(request.id)
                raise
            what = "all edits" if remember == Remember.EDITS else f"{', '.join(request.rules)} ({remember})"
            rules = f" Allowing {what}." if remember else ""
            self._board.notice = paint(f"{request.id} {outcome}.{rules}", "dim")

        self._start(send())

    def stop(self, run: str) -> None:
        self._board.notice = paint(f"Stopping {run}…", "dim")

        async def send() -> None:
            ended = await self._client.call(self._client.runs.StopRun, StopRunRequest(id=run))
            self._board.notice = summary_of(ended.run)

        self._start(send())

    def land(self, runs: Sequence[Run]) -> None:
        async def send() -> None:
            queued, left = [], []
            for workspace in dict.fromkeys(run.workspace for run in runs):
                seen = {
                    run.id: Seen(tree=self._board.read.pop(run.id, run.proof.tree))
                    for run in runs
                    if run.workspace == workspace
                }
                request = StartLandingsRequest(caller=this_caller(Path(workspace)), names=seen, seen=seen)
                started = await self._client.call(self._client.landings.StartLandings, request)
                queued += [f"{each.name} on {each.landing.target}" for each in started.queued]
                left += [f"{each.name} is left: {each.reason}" for each in started.left]
            said = [f"Queued to land: {some_of(queued)}."] * bool(queued) + left
            self._board.notice = paint(one_line(" ".join(said), 400), "yellow" if left else "dim")

        self._start(send())

    def diff(self, run: str) -> None:
        board, client, found = self._board, self._client, self._board.overview.runs[run]
        board.mode = waiting = Diffing(run, Pager(paint("Reading…", "dim")))

        async def read() -> str:
            is_there = await asyncio.to_thread(os.path.isdir, found.worktree)
            if is_there:
                request = DiffWorktreeRequest(caller=this_caller(Path(found.workspace)), name=run)
                parts = [part async for part in client.stream(client.worktrees.DiffWorktree, request)]
                board.read[run], text = parts[0].tree, "".join(part.text for part in parts)
            else:
                work = client.stream(client.undo.DiffWork, DiffWorkRequest(caller=this_caller(), id=run))
                text = "".join([part.text async for part in work])
            if not text:
                return paint(f"{run} has no changes to review.", "dim")
            return await asyncio.to_thread(painted_diff, text)

        async def show() -> None:
            shown = None
            try:
                shown = Diffing(run, Pager(await read()))
            finally:
                if board.mode is waiting:
                    board.mode = shown

        self._start(show())

    def attach(self, run: str) -> None:
        async def visit() -> None:
            async with in_terminal():
                # Without -P, a blitzctl folder in the current directory would be run.
                command = ["-P", "-m", "blitzctl", "attach", run]
                await (await asyncio.create_subprocess_exec(sys.executable, *command)).wait()
                self._board.note_drawn(None)

        self._start(visit())

    def _start(self, work: Awaitable[None]) -> None:
        async def guarded() -> None:
            try:
                await work
            except (BlitzError, OSError) as error:
                self._board.notice = error_text(one_line(str(error), 400))
            get_app().invalidate()

        get_app().create_background_task(guarded())
