"""Opens and closes the editor's dialogs to match the pending requests in the session's log."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from acp import RequestError

from blitz.errors import BlitzError, ConflictError
from blitz.v1.request_service_pb2 import AnswerRequestRequest
from blitz.v1.run_service_pb2 import GetRunRequest
from blitz.v1.types_pb2 import Request
from blitz.words import Outcome, RequestKind
from blitzctl.acp.calls import for_dialog
from blitzctl.acp.dialogs import Dialogs
from blitzctl.acp.updates import Pending
from blitzctl.acp.view import View
from blitzctl.connection.aio import AsyncClient
from blitzctl.connection.caller import new_key
from blitzctl.render.text import fenced
from blitzctl.slash.command import escaped

# An editor that cancels a turn dismisses its dialogs too, in either order.
_CANCEL_SECONDS = 1


@dataclass
class PendingRequests:
    view: View
    dialogs: Dialogs
    end_turn: Callable[[], None]
    """Ends the editor's turn, since most editors let a person type only between turns."""
    to_type: list[str] = field(default_factory=list)
    """Ids of the questions that the person's next messages answer."""
    _asking: dict[str, asyncio.Task[None]] = field(default_factory=dict)

    def open_dialogs(self) -> None:
        for name, waiting in self.view.translator.requests.items():
            if name not in self._asking:
                self._asking[name] = asyncio.create_task(self._ask(waiting))

    def close_dialogs(self, *, every: bool = False) -> None:
        for name in [name for name in self._asking if every or name not in self.view.translator.requests]:
            # The SDK then sends $/cancel_request, and drops an answer that still comes.
            self._asking.pop(name).cancel()
        self.to_type = [name for name in self.to_type if name in self._asking]

    async def take_typed(self, text: str) -> bool:
        """Answer the next pending question with `text`. False if there is none, or it was already closed."""
        pending = (each.request for each in self.view.translator.requests.values())
        questions = [request.id for request in pending if request.kind == RequestKind.QUESTION]
        if (name := next(iter(self.to_type or questions), None)) is None:
            return False
        if taken := await _answer(name, AnswerRequestRequest(outcome=Outcome.ANSWERED, text=text)):
            self.view.translator.own_messages.add(name)
        self.to_type = [other for other in self.to_type if other != name]
        return taken

    async def _ask(self, waiting: Pending) -> None:
        request = waiting.request
        with suppress(ConnectionError):
            try:
                answer = await self._open_dialog(waiting)
                if answer and answer.outcome:
                    await _answer(request.id, answer)
                    return
                if answer is None:
                    await asyncio.sleep(_CANCEL_SECONDS)
            except BlitzError as error:
                await self.view.say(escaped(str(error)))
            await self._leave_open(request)

    async def _open_dialog(self, waiting: Pending) -> AnswerRequestRequest | None:
        request, root = waiting.request, self.view.translator.root
        if not waiting.is_own:
            async with AsyncClient() as client:
                task = (await client.call(client.runs.GetRun, GetRunRequest(id=request.run))).run
            root = Path(task.worktree or task.workspace)
        call = for_dialog(request, waiting.call_id, root, is_own=waiting.is_own)
        try:
            return await self.dialogs.ask(request, call)
        except (RequestError, ValueError):
            return None

    async def _leave_open(self, request: Request) -> None:
        if request.kind != RequestKind.QUESTION:
            how = f"`blitz approve {request.id}` or `blitz deny {request.id}`"
            await self.view.say(f"{request.id} still waits. Stop the turn, or use {how}.")
            return
        # A question with no tool call is the model's last reply, which the editor has just shown.
        is_shown = not request.call and request.run == self.view.translator.live_run
        asked = (
            "" if is_shown else f"{escaped(request.agent)} · {request.run} asks:\n\n{fenced(request.summary)}"
        )
        options = "\n".join(f"{n}. {escaped(option)}" for n, option in enumerate(request.options, start=1))
        await self.view.say("\n\n".join(filter(None, [asked, options, "Your next message is the answer."])))
        self.to_type.append(request.id)
        self.end_turn()


async def _answer(request: str, answer: AnswerRequestRequest) -> bool:
    """False if another answer came first."""
    answer.id, answer.idempotency_key = request, new_key()
    try:
        async with AsyncClient() as client:
            await client.call(client.requests.AnswerRequest, answer)
    except ConflictError:
        return False
    return True
