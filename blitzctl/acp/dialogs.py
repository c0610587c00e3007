"""The editor's dialogs for approvals and questions."""

from dataclasses import dataclass
from typing import Literal

from acp import Client as Editor
from acp import schema

from blitz.text import one_line, sendable
from blitz.v1.request_service_pb2 import AnswerRequestRequest as Answer
from blitz.v1.types_pb2 import Request
from blitz.words import Outcome, Remember, RequestKind

_Kind = Literal["allow_once", "allow_always", "reject_once"]
_Choice = tuple[str, _Kind, Answer]


@dataclass(frozen=True)
class Dialogs:
    editor: Editor
    session: str
    has_forms: bool

    async def ask(self, request: Request, call: schema.ToolCallUpdate) -> Answer | None:
        """None if the dialog was dismissed. An answer with no outcome means that the user will type one."""
        if request.kind != RequestKind.QUESTION:
            return await self._choose(call, _verdicts(request))
        if self.has_forms:
            return await self._fill_in(request, call)
        return await self._choose(call, _suggestions(request)) if request.options else Answer()

    async def _choose(self, call: schema.ToolCallUpdate, choices: dict[str, _Choice]) -> Answer | None:
        options = [
            schema.PermissionOption(option_id=key, name=name, kind=kind)
            for key, (name, kind, _) in choices.items()
        ]
        reply = await self.editor.request_permission(session_id=self.session, tool_call=call, options=options)
        if isinstance(reply.outcome, schema.AllowedOutcome) and reply.outcome.option_id in choices:
            return choices[reply.outcome.option_id][2]
        return None

    async def _fill_in(self, request: Request, call: schema.ToolCallUpdate) -> Answer | None:
        fields = {"answer": schema.ElicitationStringPropertySchema(title="In your own words")}
        if request.options:
            choice = schema.ElicitationStringPropertySchema(title="Choose", enum=list(request.options))
            fields = {"choice": choice, **fields}
        form = schema.ElicitationFormSessionMode(
            session_id=self.session,
            tool_call_id=call.tool_call_id,
            requested_schema=schema.ElicitationSchema(type="object", properties={**fields}),
        )
        message = f"{request.agent} · {request.run} asks: {request.summary}"
        reply = await self.editor.create_elicitation(message=message, mode=form)
        if isinstance(reply, schema.DeclineElicitationResponse):
            return Answer(outcome=Outcome.DENIED)
        if not isinstance(reply, schema.AcceptElicitationResponse):
            return None
        text = "\n".join(str((reply.content or {}).get(name) or "") for name in fields).strip()
        return Answer(outcome=Outcome.ANSWERED, text=sendable(text)) if text else Answer()


def _verdicts(request: Request) -> dict[str, _Choice]:
    choices: dict[str, _Choice] = {"once": ("Allow once", "allow_once", Answer(outcome=Outcome.APPROVED))}
    if rules := ", ".join(request.rules):
        for span, words in ((Remember.SESSION, "Allow for this session"), (Remember.ALWAYS, "Always allow")):
            remembered = Answer(outcome=Outcome.APPROVED, remember=span)
            choices[span.value] = (f"{words}: {rules}", "allow_always", remembered)
    if request.is_edit:
        every = Answer(outcome=Outcome.APPROVED, remember=Remember.EDITS)
        choices["edits"] = ("Allow all edits in this session", "allow_always", every)
    return {**choices, "deny": ("Deny", "reject_once", Answer(outcome=Outcome.DENIED))}


def _suggestions(request: Request) -> dict[str, _Choice]:
    choices: dict[str, _Choice] = {
        str(number): (one_line(option, 200), "allow_once", Answer(outcome=Outcome.ANSWERED, text=option))
        for number, option in enumerate(request.options, start=1)
    }
    choices["deny"] = ("Don't answer", "reject_once", Answer(outcome=Outcome.DENIED))
    choices["type"] = ("Type an answer", "reject_once", Answer())
    return choices
