"""One session that an editor has open: its prompts, cancels and option changes."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from acp.schema import StopReason

from blitz.errors import BlitzError
from blitz.v1.types_pb2 import Caller, Choices
from blitzctl.acp.dialogs import Dialogs
from blitzctl.acp.follower import Follower
from blitzctl.acp.options import SLASH_COMMANDS, Options, available_commands, read_options
from blitzctl.acp.requests import PendingRequests
from blitzctl.acp.turns import Turn, Turns
from blitzctl.acp.view import View
from blitzctl.connection.aio import AsyncClient
from blitzctl.render.text import fenced
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.command import escaped
from blitzctl.slash.registry import command_name, submit


class OpenSession:
    def __init__(self, session: str, caller: Caller, view: View, *, has_forms: bool) -> None:
        self._view = view
        self._turns = Turns()
        self._cancels = 0
        self._session = SessionHandle(AsyncClient(), caller, session)
        dialogs = Dialogs(view.editor, view.session, has_forms)
        self._requests = PendingRequests(view, dialogs, self._turns.end_all)
        self._follower = Follower(self._session, view, self._requests, self._turns)
        self._following: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Replay the log now, and follow it once the editor's current request has been answered."""
        await self._follower.replay()
        self._view.muted = False
        warnings = []
        try:
            self._view.options = await read_options(self._session)
        except BlitzError as error:
            # With no model a session can still be read, and /model still works.
            warnings.append(str(error))
        request = asyncio.current_task()
        assert request
        self._following = asyncio.create_task(self._follow(request, warnings))

    async def close(self) -> None:
        """Stop following the session. Its runs go on."""
        if self._following:
            self._following.cancel()
        self._requests.close_dialogs(every=True)
        self._turns.end_all()
        await self._session.client.close()

    async def prompt(self, prompt: Prompt) -> StopReason:
        cancels = self._cancels
        try:
            async with self._follower.pause, self._connected() as session:
                turn = await self._send(session, prompt)
            ending = await turn if turn else "end_turn"
        except BlitzError as error:
            ending = error
        # The protocol allows no other answer after a cancel, however the turn ended.
        if self._cancels > cancels:
            return "cancelled"
        if isinstance(ending, BlitzError):
            raise ending
        return ending

    async def cancel(self) -> None:
        self._cancels += 1
        async with self._follower.pause:
            run = self._turns.latest_run or self._view.translator.live_run
        if run is None:
            return
        try:
            async with self._connected() as session:
                await session.stop(run)
        except BlitzError as error:
            await self._view.say(escaped(f"{run} may not have stopped: {error}"))
            self._turns.end_all()

    async def choose(self, choices: Choices) -> Options:
        async with self._follower.pause, self._connected() as session:
            await session.choose(choices)
            options = await read_options(session)
            await self._view.show_options(options)
        return options

    async def _follow(self, request: asyncio.Task[object], warnings: Sequence[str]) -> None:
        # Editors drop updates for a session whose id they have not yet been sent.
        await asyncio.wait([request])
        with suppress(ConnectionError):
            await self._view.send(await available_commands(self._session))
            for warning in warnings:
                await self._view.say(escaped(warning, 2000))
            await self._follower.follow()

    async def _send(self, session: SessionHandle, prompt: Prompt) -> Turn | None:
        view, translator = self._view, self._view.translator
        # An answer can hold only text, so a prompt with media is sent as a message.
        may_answer = not command_name(prompt.text) and not prompt.uploads
        if may_answer and await self._requests.take_typed(f"{prompt.text}\n\n{prompt.input}"):
            return self._turn(translator.live_run, translator.seq)
        output = await submit(session, prompt, SLASH_COMMANDS)
        if output.markdown:
            await view.say(output.markdown)
        if output.diff:
            await view.say(fenced(output.diff, "diff"))
        if output.sent is None:
            # Reread the options: /pin_model changes the model, but logs no event.
            with suppress(BlitzError):
                await view.show_options(await read_options(session))
            return None
        translator.own_messages.add(output.sent.after_seq)
        return self._turn(output.sent.run.id, output.sent.after_seq)

    def _turn(self, run: str | None, after_seq: int) -> Turn | None:
        """None if no run is to be waited for, or the person must be free to type an answer."""
        return self._turns.begin(run, after_seq) if run and not self._requests.to_type else None

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[SessionHandle]:
        """A handle for one user action. Its client is new, so like a command it starts a stopped daemon."""
        async with AsyncClient() as client:
            yield SessionHandle(client, self._session.caller, self._session.id)
