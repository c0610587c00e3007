"""The hooks around one tool call."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from blitz.v1.events_pb2 import ToolFinished
from blitz.words import CallStatus, Verdict
from blitzd.core.rules import Rule
from blitzd.hooks.answers import Answer, combined
from blitzd.hooks.runner import Hooks, require_no_halt
from blitzd.hooks.views import CallView
from blitzd.settings.hooks import HookEvent


@dataclass(frozen=True)
class CallHooks:
    hooks: Hooks
    call: str
    views: Sequence[CallView]
    """Empty if the run has no hook for any call."""
    fits: Callable[[Rule], bool]

    async def decide(self, event: HookEvent) -> Answer:
        """Fire PreToolUse or PermissionRequest. Raises RunEndError if a hook ends the run."""
        answers = [await self._fire(event, view, {}) for view in self.views]
        answer = combined(answers)
        require_no_halt(answer)
        self.hooks.tell_model(event, answer.context)
        if len(answers) > 1 and answer.tool_input:
            return Answer(Verdict.DENY, "it would rewrite the call, so change one file at a time")
        # To allow one file of a patch is not to allow the others.
        is_partial = answer.verdict is Verdict.ALLOW and not all(each.verdict for each in answers)
        return replace(answer, verdict=None) if is_partial else answer

    async def after(self, finished: ToolFinished) -> Answer:
        """Fire PostToolUse or PostToolUseFailure."""
        has_failed, answers = finished.status != CallStatus.OK, []
        event = HookEvent.TOOL_FAILURE if has_failed else HookEvent.POST_TOOL
        for view in self.views:
            if has_failed:
                answers.append(
                    await self._fire(event, view, {"error": finished.output, "is_interrupt": False})
                )
            # A formatter has nothing to do for a file that was deleted.
            elif not view.file or os.path.lexists(view.file):
                answers.append(await self._fire(event, view, {"tool_response": _response(view, finished)}))
        answer = combined(answers)
        self.hooks.tell_model(event, answer.reason if answer.blocks else "", answer.context)
        return answer

    async def _fire(self, event: HookEvent, view: CallView, more: Mapping[str, object]) -> Answer:
        fields = {"tool_name": view.name, "tool_input": view.input, "tool_use_id": self.call, **more}
        return await self.hooks.fire(event, fields, view.names, self.fits)


def _response(view: CallView, finished: ToolFinished) -> dict[str, object]:
    if view.name == "Bash":
        return {"stdout": finished.output.removesuffix("\n[exit 0]"), "stderr": "", "interrupted": False}
    return {"success": True, "content": finished.output} | ({"filePath": view.file} if view.file else {})
