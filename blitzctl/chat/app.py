"""The chat: its key bindings, and the handling of each line that the person sends."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial

from prompt_toolkit.filters import Condition, has_completions
from prompt_toolkit.key_binding import KeyPressEvent
from prompt_toolkit.keys import Keys

from blitz import __version__
from blitz.errors import BlitzError
from blitz.text import sendable
from blitz.v1.request_service_pb2 import AnswerRequestRequest
from blitz.v1.session_service_pb2 import WatchSessionRequest
from blitz.v1.types_pb2 import Choices
from blitz.words import Mode
from blitzctl.chat.completion import ChatCompleter
from blitzctl.chat.follower import Follower
from blitzctl.chat.leaving import Leaving
from blitzctl.chat.opening import ChatTarget
from blitzctl.chat.requests import RequestPrompt
from blitzctl.chat.screen import Frame, Screen
from blitzctl.chat.status import Status
from blitzctl.chat.transcript import ChatTranscript
from blitzctl.connection.aio import AsyncClient
from blitzctl.connection.caller import new_key
from blitzctl.render.diffs import painted_diff
from blitzctl.render.markdown import painted_markdown
from blitzctl.render.runs import workspace_label
from blitzctl.render.text import error_text, paint, warning
from blitzctl.render.transcript import View
from blitzctl.session import Prompt, SessionHandle
from blitzctl.slash.command import Command, Output
from blitzctl.slash.registry import COMMANDS, command_name, submit, with_help
from blitzctl.slash.shell import run_shell, shell_line

HELP = (
    "Alt+Enter adds a line, @ names a file or an agent, !COMMAND runs a command of yours, "
    "Shift+Tab changes the mode, "
    "Esc stops the run, Ctrl+J goes to the next request, and Ctrl+D leaves."
)
_NEXT_MODE: dict[str, Mode] = {Mode.DEFAULT: Mode.ACCEPT_EDITS, Mode.ACCEPT_EDITS: Mode.PLAN}
_MAX_TODO_ROWS = 6


def _bind_keys(screen: Screen, chat: "Chat") -> None:
    """Keys that are not bound here edit the line as in a shell."""
    line, add, requests, leaving = screen.input, screen.keys.add, chat.requests, chat.leaving
    empty = Condition(lambda: not line.text)
    asking = Condition(lambda: leaving.asking)

    def enter(_: KeyPressEvent) -> None:
        menu = line.complete_state
        if menu and command_name(line.text) and " " not in line.text and len(menu.completions) == 1:
            line.apply_completion(menu.completions[0])
        if menu and menu.current_completion and not command_name(line.text):
            line.complete_state = None
        elif line.document.char_before_cursor == "\\" and line.document.is_cursor_at_the_end_of_line:
            line.delete_before_cursor()
            line.insert_text("\n")
        else:
            chat.submit()

    def paste(event: KeyPressEvent) -> None:
        line.insert_text(sendable(event.data).replace("\r\n", "\n").replace("\r", "\n"))

    add("enter")(enter)
    add(Keys.BracketedPaste)(paste)
    add("escape", "enter")(lambda _: line.insert_text("\n"))
    add("c-j")(lambda _: line.insert_text("\n") if line.text else requests.go_to_next())
    add("tab", filter=empty)(lambda _: requests.ask_for_reason())
    add("s-tab", filter=~has_completions)(lambda _: chat.cycle_mode())
    add("escape")(lambda _: line.cancel_completion() if line.complete_state else chat.escape())
    # Otherwise Alt with an unbound key would read as Esc, and stop the run.
    add("escape", Keys.Any)(lambda _: None)
    add("c-c")(lambda _: chat.interrupt())
    add(Keys.SIGINT)(lambda _: chat.interrupt())
    add("c-d", filter=empty)(lambda _: chat.leave())
    add("c-l")(lambda _: screen.clear())
    add("c-z")(lambda event: event.app.suspend_to_background())
    add(Keys.Any, filter=asking)(lambda event: leaving.choose(event.data.lower()))
    add("enter", filter=asking)(lambda _: leaving.choose("l"))


async def _nothing(*_: object) -> Output:
    return Output()


# For /help and completion. `Chat._act_on` carries them out.
_OWN_COMMANDS = [
    Command("stop", "", "Stop the run", _nothing),
    Command("exit", "", "Leave the chat", _nothing),
]


def run_chat(
    target: ChatTarget,
    screen: Screen,
    transcript: ChatTranscript,
    view: View,
    *,
    owns_run: bool,
    only: WatchSessionRequest | None = None,
) -> Status:
    """Run the chat until the person leaves or, with `only`, until that watch ends.

    `owns_run`: Ctrl+C stops a live run, and does not just leave.
    """

    async def run() -> Status:
        async with AsyncClient.beside(target.client) as client:
            session = SessionHandle(client, target.caller, target.session, target.flags)
            return await Chat(session, screen, transcript, view, owns_run, only).run()

    return asyncio.run(run())


class Chat:
    def __init__(
        self,
        session: SessionHandle,
        screen: Screen,
        transcript: ChatTranscript,
        view: View,
        owns_run: bool,
        only: WatchSessionRequest | None,
    ) -> None:
        self._session = session
        self._screen = screen
        self._transcript = transcript
        self._owns_run = owns_run
        self._only = only
        self._is_leaving = False
        self._in_order = asyncio.Lock()
        self._queued = 0
        self._shell: asyncio.Task[None] | None = None
        commands = [each for each in COMMANDS if not (only and each.switches_session)]
        self._commands = with_help([*commands, *_OWN_COMMANDS], HELP)
        self.requests = RequestPrompt(
            screen, transcript, lambda answer: self._queue(partial(self._answer, answer), is_urgent=True)
        )
        self._follower = Follower(session, screen, transcript, view, self.requests, self._on_change)
        self.leaving = Leaving(lambda: self._status.live_work, self._queue_stop, screen.close)
        session.client.link.warn = lambda text: transcript.tell_wrapped(warning(text))
        screen.input.completer = ChatCompleter(session, self._commands)
        _bind_keys(screen, self)

    @property
    def _status(self) -> Status:
        return self._follower.status

    async def run(self) -> Status:
        await self._screen.run(self._frame, self._start)
        if not self._only:
            await self._session.leave()
        return self._status

    def submit(self) -> None:
        line = sendable(self._screen.input.text).rstrip()
        run_is_live = bool(self._status.live_run)
        if not (command_name(line) or shell_line(line)) and self.requests.take(
            line.strip(), run_is_live=run_is_live
        ):
            self.requests.clear_line()
        elif line:
            self._screen.input.append_to_history()
            self.requests.clear_line()
            self._act_on(line)

    def escape(self) -> None:
        if self.leaving.asking or self.leaving.waiting:
            self.leaving.stay()
        elif self.requests.giving_reason:
            self.requests.giving_reason = False
        elif self._shell:
            self._shell.cancel()
        else:
            self._queue(self._stop_live_run)

    def interrupt(self) -> None:
        if self._screen.input.text and not self._only:
            self.requests.clear_line()
        elif self._shell:
            self._shell.cancel()
        elif not self._owns_run or self.leaving.asking or self.leaving.waiting:
            self._screen.close()
        elif self._only and self._queued:
            self._screen.close(KeyboardInterrupt())
        elif self._only:
            self._queue_stop(self._only.id)
        elif self._status.live_run or self._queued:
            self._queue(self._stop_live_run)
        else:
            self.leave()

    def leave(self) -> None:
        async def offer() -> None:
            self._is_leaving = False
            self.leaving.begin()

        if self._only or self._is_leaving:
            self._screen.close()
        else:
            # A message that is still on its way may start a run.
            self._is_leaving = True
            self._queue(offer)

    def cycle_mode(self) -> None:
        async def choose() -> None:
            mode = self._status.mode or (await self._session.outlook()).permission_mode
            outlook = await self._session.choose(Choices(permission_mode=_NEXT_MODE.get(mode, Mode.DEFAULT)))
            self._status.mode = outlook.permission_mode
            self._follower.follow()

        self._queue(choose)

    def _start(self) -> None:
        if not self._only:
            where = self._session.id or workspace_label(self._session.caller.directory)
            facts = f" {__version__} · {where} · /help lists the commands and keys"
            self._transcript.tell_wrapped(paint("Blitz", "bold") + paint(facts, "dim"))
        self._follower.start(self._only)

    def _frame(self) -> Frame:
        status, width = self._status, self._screen.width()
        asked = [] if self.leaving.asking else self.requests.rows()
        asked += self.leaving.rows(width)
        is_working = bool(status.live_run) and not self.requests.request and not self.leaving.asking
        working = []
        if is_working:
            working = [status.activity(width), *self._transcript.todo_rows(_MAX_TODO_ROWS)]
        elif self._queued and not asked:
            working = [paint("… Esc stops the command" if self._shell else "…", "dim")]
        above = [*self._transcript.tail(), "", *working, *asked]
        return Frame(above, f"  {status.line(width - 2)}", animated=is_working)

    def _on_change(self) -> None:
        self.leaving.check()
        self._screen.refresh()

    def _queue(self, work: Callable[[], Awaitable[object]], *, is_urgent: bool = False) -> None:
        """Run `work` in the background, after all that was queued before. If urgent, not after a !command."""

        async def take_turn() -> None:
            async with nullcontext() if is_urgent and self._shell else self._in_order:
                try:
                    await work()
                except BlitzError as error:
                    self._transcript.tell_wrapped(error_text(str(error)))
            self._queued -= 1
            self._screen.refresh()

        self._queued += 1
        self._screen.app.create_background_task(take_turn())

    def _act_on(self, line: str) -> None:
        name = command_name(line)
        if line.lower() in ("/exit", "/quit"):
            return self.leave()
        if line.lower() == "/stop":
            return self._queue(self._stop_live_run, is_urgent=True)
        if shell_line(line):
            return self._queue(partial(self._run_shell, shell_line(line)))
        is_built_in = any(command.name == name for command in self._commands)
        if is_built_in:
            self._transcript.tell_typed(line)

        async def work() -> None:
            try:
                self._show(await submit(self._session, Prompt(line), self._commands))
            except BlitzError:
                self._follower.follow()
                if name and not is_built_in:
                    # Echo the line. Had the command been found, its message would have shown it.
                    self._transcript.tell_typed(line)
                elif not name and not self._screen.input.text:
                    self._screen.input.insert_text(line)
                raise

        return self._queue(work)

    async def _run_shell(self, line: str) -> None:
        self._shell = running = asyncio.create_task(run_shell(self._session, line))
        try:
            await asyncio.wait([running])
        finally:
            self._shell = None
            running.cancel()
        self._follower.follow()
        if running.cancelled():
            self._transcript.tell(paint("  The command was stopped, and is not in the conversation.", "dim"))
        else:
            running.result()

    def _show(self, output: Output) -> None:
        if output.refill and not self._screen.input.text:
            self._screen.input.insert_text(output.refill)
        if output.markdown:
            self._transcript.tell(painted_markdown(output.markdown, self._screen.width()), "note")
        if output.diff:
            self._transcript.tell(painted_diff(output.diff), "note")
        self._follower.follow()
        if (sent := output.sent) and sent.started and self._status.seq <= sent.after_seq:
            self._status.expect(sent.run.id)

    async def _answer(self, answer: AnswerRequestRequest) -> None:
        client, answer.idempotency_key = self._session.client, new_key()
        try:
            await client.call(client.requests.AnswerRequest, answer)
        except BlitzError:
            self.requests.reopen()
            raise

    def _queue_stop(self, run: str) -> None:
        self._queue(partial(self._session.stop, run))

    async def _stop_live_run(self) -> None:
        if self._status.live_run:
            await self._session.stop(self._status.live_run)
