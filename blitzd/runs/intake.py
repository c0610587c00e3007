"""A person's message before the model reads it: its hooks, and its /command's inline shell."""

import asyncio
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from blitz.text import one_line, sendable, slash_command
from blitz.v1 import events_pb2 as ev
from blitz.words import Access, Reason, Sender, State, Verdict
from blitzd.agent.approval import Approver
from blitzd.core.caller import Caller
from blitzd.core.errors import RefusedError, RunEndError, ToolError
from blitzd.fs.paths import inside, real
from blitzd.hooks.answers import Answer, combined
from blitzd.hooks.runner import require_no_halt
from blitzd.library.names import short
from blitzd.masking.files import is_secret_file
from blitzd.runs.first_events import notices
from blitzd.runs.lifecycle import LiveRun
from blitzd.runs.messages import attach_mentions, attached, fit_media
from blitzd.runs.session_hooks import is_subagent
from blitzd.settings.hooks import HookEvent
from blitzd.tools.shell import RunShellCommand
from blitzd.undo.calls import recording
from blitzd.worktrees.checks import run_command, run_logged

_BARE_WORD = re.compile(r"@[\w-]+\W* .*no such file")


@dataclass(frozen=True)
class Intake:
    """A `Preparation`."""

    run: LiveRun
    approver: Approver

    @property
    def is_due(self) -> bool:
        return self._next() is not None

    async def prepare(self) -> None:
        seq = self._next()
        assert seq
        message, hooks = self.run.session.transcript.undelivered[seq], self.approver.hooks
        context = ""
        if self._has_hooks:
            answer = await self._ask_hooks(message)
            if answer.blocks or answer.halt:
                self.run.log.append(ev.MessagesWithdrawn(messages=[seq]))
                require_no_halt(answer)
                return self._require_other_work(answer.reason)
            context = answer.context
        prepared, warnings = await self._expand(seq, message.invocation)
        self.run.log.append(prepared, *notices(warnings))
        return hooks.tell_model(HookEvent.PROMPT, context)

    @property
    def _has_hooks(self) -> bool:
        return self.approver.hooks.has(HookEvent.PROMPT, HookEvent.EXPANSION) and not is_subagent(self.run)

    async def _ask_hooks(self, message: ev.MessageQueued) -> Answer:
        hooks, name = self.approver.hooks, message.invocation.name
        answer = await hooks.fire(HookEvent.PROMPT, {"prompt": message.text})
        if answer.blocks or not (name and (typed := slash_command(message.text))):
            return answer
        fields = {
            "prompt": message.text,
            "expansion_type": "slash_command",
            "command_name": name,
            "command_args": typed[1],
        }
        return combined([answer, await hooks.fire(HookEvent.EXPANSION, fields, [name, short(name)])])

    def _next(self) -> int | None:
        transcript = self.run.session.transcript
        for seq, message in transcript.undelivered.items():
            is_new = message.sender == Sender.USER and seq not in transcript.prepared
            if is_new and (message.HasField("invocation") or self._has_hooks):
                return seq
        return None

    def _require_other_work(self, reason: str) -> None:
        transcript = self.run.session.transcript
        has_begun = any(entry.task_of == self.run.id for entry in transcript.context.entries)
        if not has_begun and not any(each.sender == Sender.USER for each in transcript.undelivered.values()):
            raise RunEndError(
                State.FAILED, Reason.HOOK, f"a hook blocked the prompt: {reason or 'it gave no reason.'}"
            )

    async def _expand(self, seq: int, invocation: ev.Invocation) -> tuple[ev.PromptPrepared, list[str]]:
        if not invocation.parts:
            return ev.PromptPrepared(message=seq), []
        workdir, pieces, warnings = self.approver.workdir, [], []
        earlier = await self._before_restart()
        for number, part in enumerate(invocation.parts):
            text = self._filled(part.text)
            if part.shell:
                line = self._filled(part.shell)
                text, warning = await self._output_of(line, f"inline_{seq}_{number}", earlier[line])
                warnings += [f"/{invocation.name}: {warning}"] if warning else []
            pieces.append(text)
        # An @ in a command's output names nothing.
        written = "\n".join(self._filled(part.text) for part in invocation.parts)
        caller, reader = Caller(workdir.root, workdir.root, self.run.caller.env), self.run.config.model.info
        files, missed = await asyncio.to_thread(
            attach_mentions, written, caller, partial(self._may_attach, invocation)
        )
        # In a file that someone else wrote, a bare @word is more likely a handle than a mistake to tell of.
        warnings += [f"/{invocation.name}: {each}" for each in missed if not _BARE_WORD.match(each)]
        attachments, cuts = await attached(files, reader)
        given = {each.path for each in self.run.session.transcript.undelivered[seq].attachments}
        attachments, lost = fit_media([each for each in attachments if each.path not in given], reader)
        prepared = ev.PromptPrepared(message=seq, text=sendable("".join(pieces)), attachments=attachments)
        return prepared, [*warnings, *cuts, *lost]

    def _filled(self, text: str) -> str:
        root = str(self.approver.workdir.root)
        return text.replace("${CLAUDE_PROJECT_DIR}", root).replace(
            "${CLAUDE_SESSION_ID}", self.run.session.id
        )

    def _may_attach(self, invocation: ev.Invocation, path: Path) -> bool:
        """A file's author is not the user, so it gets only what the model could have read."""
        workdir, gate = self.approver.workdir, self.approver.gate
        if workdir.holds(path):
            return not gate.is_private(path)
        if not (invocation.reach and inside(path, real(Path(invocation.reach)))) or is_secret_file(str(path)):
            return False
        # A plugin's files are in Blitz's own folder, which the gate hides.
        return invocation.reach != "/" or not gate.is_private(path)

    async def _output_of(self, line: str, call: str, earlier: list[ev.CommandFinished]) -> tuple[str, str]:
        """What takes the command's place in the text, and a warning if it did not succeed."""
        try:
            ran = earlier.pop(0) if earlier else await self._run(line, call)
        except (RefusedError, ToolError) as error:
            why = f"`{one_line(line, 80)}` was not run: {str(error).rstrip('.')}."
            return f"[{why}]", why
        if ran.passed:
            return ran.output.removesuffix("\n[exit 0]"), ""
        return ran.output, f"`{one_line(line, 80)}` failed ({ran.brief})."

    async def _before_restart(self) -> defaultdict[str, list[ev.CommandFinished]]:
        """Line -> its results, for those that were begun for this message already. None is run twice."""
        found = defaultdict[str, list[ev.CommandFinished]](list)
        for body in await self.run.history():
            match body:
                case ev.PromptPrepared():
                    found.clear()
                case ev.CommandStarted(purpose="inline"):
                    found[body.command].append(
                        ev.CommandFinished(brief="interrupted", output="[It was interrupted.]")
                    )
                case ev.CommandFinished(purpose="inline"):
                    found[body.command][-1:] = [body]
        return found

    async def _run(self, line: str, call: str) -> ev.CommandFinished:
        """It has the network only if a rule or the mode gives that unasked."""
        tool, online = RunShellCommand(command=line), RunShellCommand(command=line, access="network")
        if not (await self.approver.judge(tool)).is_read_only:
            tool = online if (await self.approver.judge(online)).decision.verdict == Verdict.ALLOW else tool
        approved = await self.approver.clear(ev.ToolStarted(call=call), tool)
        assert isinstance(approved.tool, RunShellCommand)
        tool = approved.tool
        run, workdir, access = self.run, self.approver.workdir, Access(tool.access)

        async def work() -> ev.CommandFinished:
            async with recording(run.session.recorder, workdir, run.log, access):
                return await run_command(
                    workdir,
                    "inline",
                    tool.command,
                    workdir.shell_timeout,
                    access,
                    read_only=approved.context.read_only,
                )

        return await run_logged(run.log, run.activity, "inline", line, work)
