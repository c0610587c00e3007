"""One session that an editor has open, and what its person does in it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from blitz.errors import BlitzError
from blitz.v1.run_service_pb2 import SendMessageRequest, StartRunRequest, StopRunRequest, Upload
from blitz.v1.types_pb2 import Caller, Choices
from blitzctl.acp.blocks import Prompt, fenced
from blitzctl.acp.daemon import with_daemon
from blitzctl.acp.desk import Desk
from blitzctl.acp.dialogs import Dialogs
from blitzctl.acp.following import Follower
from blitzctl.acp.options import SLASH_COMMANDS, Menu, available_commands, read_menu
from blitzctl.acp.turns import Ending, StopReason, Turns
from blitzctl.acp.view import View
from blitzctl.client import Client
from blitzctl.slash.command import Answer, plain
from blitzctl.slash.registry import perform
from blitzctl.slash.seat import Seat, Sent

Result = TypeVar("Result")


@dataclass
class _Seat(Seat):
    """Adds the prompt's attachments to whatever a /command sends."""

    attached: str = ""
    uploads: Sequence[Upload] = ()

    def say(self, text: str, data: str = "") -> Sent:
        return super().say(text, "\n\n".join(filter(None, [data, self.attached])))

    def start(self, request: StartRunRequest) -> Sent:
        request.input = request.input or self.attached
        request.uploads.extend(self.uploads)
        return super().start(request)

    def send(self, request: SendMessageRequest) -> Sent:
        request.uploads.extend(self.uploads)
        return super().send(request)


class OpenSession:
    def __init__(self, session: str, caller: Caller, view: View, *, has_forms: bool) -> None:
        self.view = view
        self._turns = Turns()
        self._seat = Seat(Client(), caller, session)
        dialogs = Dialogs(view.editor, view.session, has_forms)
        self._desk = Desk(view.story, dialogs, view.say, self._turns.end_all)
        self._follower = Follower(self._seat, view, self._desk, self._turns)
        self._following: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Replay the past now, and follow once the request that is being handled has its response."""
        await self._follower.replay()
        self.view.muted = False
        warnings = []
        try:
            self.view.menu = await asyncio.to_thread(read_menu, self._seat)
        except BlitzError as error:
            # With no model a session can still be read, and /model still works.
            warnings.append(str(error))
        request = asyncio.current_task()
        assert request
        self._following = asyncio.create_task(self._follow(request, warnings))

    def close(self) -> None:
        """Its runs go on."""
        if self._following:
            self._following.cancel()
        self._desk.close_dialogs(every=True)
        self._turns.end_all()
        self._seat.client.close()

    async def prompt(self, prompt: Prompt) -> StopReason:
        async with self._follower.pause:
            turn = await self._send(prompt)
        ending = await turn if turn else "end_turn"
        if isinstance(ending, BlitzError):
            raise ending
        return ending

    async def cancel(self) -> None:
        async with self._follower.pause:
            run = self._turns.cancel() or self.view.story.live_run
        if run is None:
            return
        try:
            await self._do(lambda seat: seat.client.call(seat.client.runs.StopRun, StopRunRequest(id=run)))
        except BlitzError as error:
            await self.view.say(plain(f"{run} may not have stopped: {error}"))
            self._turns.end_all()

    async def choose(self, choices: Choices) -> Menu:
        async with self._follower.pause:
            await self._do(lambda seat: seat.choose(choices))
            await self.view.show_menu(menu := await self._do(read_menu))
        return menu

    async def _follow(self, request: asyncio.Task[object], warnings: Sequence[str]) -> None:
        # Editors drop what they are told of a session before they have its id.
        await asyncio.wait([request])
        with suppress(ConnectionError):
            await self.view.send(await asyncio.to_thread(available_commands, self._seat))
            for warning in warnings:
                await self.view.say(plain(warning, 2000))
            await self._follower.follow()

    async def _send(self, prompt: Prompt) -> asyncio.Future[Ending] | None:
        story = self.view.story
        answer = await self._do(lambda seat: perform(seat, prompt.text, SLASH_COMMANDS), prompt)
        # An answer is only text, so what has media goes as a message.
        if (
            answer is None
            and not prompt.uploads
            and await self._desk.take_typed(f"{prompt.text}\n\n{prompt.data}")
        ):
            return self._turn(story.live_run, story.seq)
        answer = answer or Answer(sent=await self._do(lambda seat: seat.say(prompt.text), prompt))
        for markdown in filter(None, [answer.markdown, answer.diff and fenced(answer.diff, "diff")]):
            await self.view.say(markdown)
        if answer.sent is None:
            # A pin changes the model, and is in no session's log.
            with suppress(BlitzError):
                await self.view.show_menu(await self._do(read_menu))
            return None
        story.own_messages.add(answer.sent.after_seq)
        return self._turn(answer.sent.run.id, answer.sent.after_seq)

    def _turn(self, run: str | None, after_seq: int) -> asyncio.Future[Ending] | None:
        """None if no run is to be waited for, or the person must be free to type an answer."""
        return self._turns.begin(run, after_seq) if run and not self._desk.to_type else None

    async def _do(self, work: Callable[[Seat], Result], prompt: Prompt | None = None) -> Result:
        caller, session = self._seat.caller, self._seat.session
        attached, uploads = (prompt.data, prompt.uploads) if prompt else ("", ())
        return await with_daemon(
            lambda client: work(_Seat(client, caller, session, attached=attached, uploads=uploads))
        )
