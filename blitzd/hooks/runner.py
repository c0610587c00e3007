"""Firing an event: running the hooks that match it, one at a time, and logging each."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import HookFinished, MessageQueued, Notice
from blitz.words import HookOutcome, Level, Mode, Reason, Sender, State, Verdict
from blitzd.core.concurrency import uncancellable
from blitzd.core.errors import RunEndError, ToolError
from blitzd.core.model import ChatMessage
from blitzd.core.rules import Rule
from blitzd.hooks.answers import Answer, combined, read_answer
from blitzd.hooks.process import HookResult, HookSite
from blitzd.hooks.views import as_transcript
from blitzd.settings.claude_code import MODES
from blitzd.settings.hooks import Hook, HookEvent
from blitzd.store.journal import RunLog
from blitzd.undo.calls import recording
from blitzd.undo.recorder import Recorder

_MAX_LOGGED_CHARS = 4000
# These run as the person goes back to their files, whose edits undo could not tell from the hook's.
_CALL_THE_PERSON = (HookEvent.NOTIFICATION, HookEvent.SESSION_END, HookEvent.STOP_FAILURE)


@dataclass(frozen=True)
class Hooks:
    """One run's hooks."""

    defined: Sequence[Hook]
    site: HookSite
    log: RunLog
    recorder: Recorder | None
    identity: Mapping[str, str]
    """The session's id and, for a task, its own and its agent's name, as every hook is told them."""
    messages: Callable[[], Sequence[ChatMessage]]
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def transcript_path(self) -> Path:
        return self.site.workdir.outputs.folder / "transcript.jsonl"

    def has(self, *events: HookEvent) -> bool:
        return any(hook.event in events for hook in self.defined)

    async def fire(
        self,
        event: HookEvent,
        fields: Mapping[str, object],
        names: Sequence[str] = (),
        fits: Callable[[Rule], bool] = lambda _: True,
    ) -> Answer:
        """`names` are what matchers are tried on, and `fits` judges a hook's `if`. It never raises."""
        matching: dict[tuple[str, str], Hook] = {}
        for hook in self.defined:
            if hook.event is event and hook.matches(names) and (not hook.condition or fits(hook.condition)):
                matching.setdefault((hook.line, hook.plugin_root), hook)
        answers: list[Answer] = []
        hooks, outdated = list(matching.values()), 0
        for number, hook in enumerate(hooks):
            answers.append(answer := await self._call(hook, fields))
            if answer.tool_input:
                fields = {**fields, "tool_input": answer.tool_input}
                # What the user's hooks let pass is no longer the call that will be made.
                outdated = outdated if hook.owner == "user" else number
        for number in range(outdated):
            answer = (
                await self._call(hooks[number], fields) if hooks[number].owner == "user" else answers[number]
            )
            is_void = answer.tool_input and answer.verdict is Verdict.ALLOW
            answers[number] = replace(answer, tool_input=None, verdict=None if is_void else answer.verdict)
        return combined(answers)

    def tell_model(self, event: HookEvent, *texts: str) -> None:
        if text := "\n".join(filter(None, texts)):
            self.log.append(MessageQueued(sender=Sender.BLITZ, text=f"A {event} hook says:\n{text}"))

    @asynccontextmanager
    async def notifying(self, kind: str, message: str) -> AsyncIterator[None]:
        """Run the Notification hooks beside the block, in which a person may answer at any moment."""
        task = asyncio.create_task(self.notify([kind, "agent_needs_input"], message))
        try:
            yield
            await asyncio.wait([task])
        finally:
            task.cancel()
            await uncancellable(asyncio.wait([task]))

    async def notify(self, kinds: Sequence[str], message: str) -> None:
        fields = {"title": "Blitz", "message": one_line(message, 200), "notification_type": kinds[0]}
        await self.fire(HookEvent.NOTIFICATION, fields, kinds)

    async def _call(self, hook: Hook, fields: Mapping[str, object]) -> Answer:
        workdir = self.site.workdir
        recorder = None if hook.owner == "user" and hook.event in _CALL_THE_PERSON else self.recorder
        try:
            async with self._turn, recording(recorder, workdir, self.log, self.site.access(hook)):
                payload = await asyncio.to_thread(self._payload, hook, fields, self.messages())
                ran = await self.site.run(hook, payload)
        except (OSError, ToolError) as error:
            ran = HookResult(None, "could not start", stderr=str(error))
        answer, output = await asyncio.to_thread(self._read, hook, ran)
        finished = HookFinished(
            event=hook.event,
            command=sendable(hook.line),
            source=sendable(hook.source),
            outcome=_outcome(answer),
            brief=ran.brief,
            output=sendable(output[-_MAX_LOGGED_CHARS:]),
            call=str(fields.get("tool_use_id", "")) or None,
        )
        answer = answer or Answer()
        if answer.tool_output is not None:
            finished.call_output = await workdir.outputs.fit(answer.tool_output)
        self.log.append(finished, *([Notice(level=Level.INFO, text=answer.notice)] if answer.notice else []))
        return answer

    def _payload(self, hook: Hook, fields: Mapping[str, object], messages: Sequence[ChatMessage]) -> bytes:
        """Also writes the transcript. Call it in a thread."""
        self.transcript_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.transcript_path.write_bytes(as_transcript(messages, self.identity["session_id"]))
        common = {
            "transcript_path": str(self.transcript_path),
            "cwd": str(self.site.workdir.root),
            "permission_mode": MODES[Mode(self.log.run.permission_mode)],
            "hook_event_name": hook.event,
        }
        # Many scripts search the text, and expect it as JavaScript writes it.
        text = json.dumps({**self.identity, **common, **fields}, ensure_ascii=False, separators=(",", ":"))
        return f"{sendable(text)}\n".encode()

    def _read(self, hook: Hook, ran: HookResult) -> tuple[Answer | None, str]:
        """The answer and what to log of it, with secrets masked. Call it in a thread."""
        masked = self.site.workdir.secrets.for_model
        answer = None if ran.code is None else read_answer(hook.event, ran.code, ran.stdout, ran.stderr)
        if answer is None:
            return None, masked(f"{ran.stderr.strip() or ran.stdout.strip()}\n{ran.hints}".strip())
        answer = answer if hook.decides else answer.as_advice()
        texts = {name: masked(getattr(answer, name)) for name in ("reason", "context", "notice", "halt")}
        answer = replace(answer, is_users=hook.owner == "user", **texts)  # type: ignore[arg-type]
        return answer, answer.halt or answer.reason or answer.context or masked(ran.stdout.strip())


def require_no_halt(answer: Answer) -> None:
    if answer.halt:
        raise RunEndError(State.FAILED, Reason.HOOK, f"a hook ended it: {answer.halt}")


def _outcome(answer: Answer | None) -> HookOutcome:
    if answer is None:
        return HookOutcome.FAILED
    return HookOutcome.BLOCKED if answer.blocks or answer.halt else HookOutcome.PASSED
