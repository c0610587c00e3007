"""The JSON Schema for a weak model's next step.

Such a model takes whatever it is offered, repeats itself, and reports work that it has not done. So a step's
schema offers only what is of use at that step. It is no part of the prompt, so the server's cache still hits.
"""

import json
from collections.abc import Sequence
from itertools import combinations_with_replacement, takewhile

from blitz.v1.events_pb2 import ToolSpec
from blitzd.core.model import APPEND, AssistantMessage, Prompt
from blitzd.models.constrained.progress import (
    CREATE,
    NUMBERED_LINE,
    READ,
    REPLACE,
    WRITE_FUNCTION,
    Progress,
    Step,
    is_test,
    words_in,
)
from blitzd.models.route import Json

_TEXT: Json = {"type": "string"}
_DEFINITIONS = ("$defs", "definitions")
_MAX_CHOICES = 50
_MAX_IDLE_STEPS = 4
_MAX_THOUGHT_CHARS = 500
_MAX_QUOTED_LINES = 10


def arguments_of(tool: ToolSpec, named: set[str]) -> Json:
    """A core tool has only those optional arguments that a result or a message has named."""
    schema: Json = json.loads(tool.parameters)
    if tool.deferrable or "properties" not in schema:
        return schema
    kept = {*schema.get("required", ()), "path"}
    fields = {name: each for name, each in schema["properties"].items() if name in kept or name in named}
    return schema | {"properties": fields, "additionalProperties": False}


def step_schema(prompt: Prompt, tools: Sequence[ToolSpec]) -> Json:
    told = (message.text for message in prompt.messages if not isinstance(message, AssistantMessage))
    named = {word for text in told for word in words_in(text)}
    progress = Progress.of(prompt.messages)
    asked = set(words_in(progress.request.lower()))
    usable = [*tools, *(t for t in prompt.deferred if t.name in named or asked.issuperset(t.name.split("_")))]
    choices = {tool.name: arguments_of(tool, named) for tool in usable}
    if can_edit := REPLACE in choices:
        choices[REPLACE]["properties"]["old_text"]["minLength"] = 1
    _steer(choices, progress)

    answer = json.loads(prompt.answer_schema) if prompt.answer_schema else dict(_TEXT)
    # A `$ref` counts from the root.
    root: Json = {}
    for schema in (*choices.values(), answer):
        for key in schema.keys() & _DEFINITIONS:
            root.setdefault(key, {}).update(schema.pop(key))
    replies = [_reply(False, tool={"const": name}, arguments=schema) for name, schema in choices.items()]
    if progress.may_finish or not can_edit or not replies:
        replies.append(_reply(True, answer=answer))
    return root | {"anyOf": replies}


def _reply(done: bool, **more: Json) -> Json:
    return _object({"thought": _TEXT | {"maxLength": _MAX_THOUGHT_CHARS}, "done": {"const": done}, **more})


def _object(fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _steer(choices: dict[str, Json], progress: Progress) -> None:
    offered, steps = dict(choices), progress.steps
    idle = list(takewhile(lambda step: step.is_repeat or not step.is_edit, reversed(steps)))
    if progress.has_edited and len(idle) >= _MAX_IDLE_STEPS and not any(s.has_acted for s in idle):
        # It would look at its work for ever.
        choices.clear()
        return
    if not progress.unchanged and any(
        each.is_edit and each.arguments == steps[-1].arguments for each in steps[:-1]
    ):
        # It has just made an edit for the second time, so it has no other in mind.
        choices.clear()
        return
    # What has been repeated to no purpose stays out until a file has changed.
    for tool in {step.tool for step in idle if step.is_repeat}:
        choices.pop(tool, None)
    if progress.has_every_name:
        choices.pop("list_files", None)
    if READ in offered and READ not in choices:
        choices.pop("list_files", None)
        unread = [
            file for file in progress.mentioned if not any(path.endswith(file) for path in progress.read)
        ]
        if unread and steps[-1].is_repeat and not progress.attached and not progress.has_edited:
            choices[READ] = _held_to(offered[READ], path=unread[:_MAX_CHOICES])
    if READ in offered and REPLACE in offered:
        _steer_edits(choices, offered[REPLACE], progress)


def _steer_edits(choices: dict[str, Json], replace: Json, progress: Progress) -> None:
    steps = progress.steps
    created = [step.path for step in steps if step.tool == CREATE and step.has_acted]
    known = list(dict.fromkeys(filter(None, [*progress.read, *created])))[-_MAX_CHOICES:]
    if progress.is_about_failing_tests:
        # It would change a test to make that pass.
        known = [path for path in known if not is_test(path)]
    # It would make up the text of a file that it has not read.
    for tool in choices.keys() & {REPLACE, APPEND, WRITE_FUNCTION}:
        choices[tool] = _held_to(choices[tool], path=known)
        if not known:
            del choices[tool]
    if not progress.wants_addition:
        choices.pop(APPEND, None)
    has_missed = any(step.tool == REPLACE and step.result.failed for step in steps)
    has_tried = any(step.tool == WRITE_FUNCTION for step in steps)
    if WRITE_FUNCTION in choices and progress.is_about_a_function and not has_tried:
        # It writes a whole function far better than it splices a part of one.
        choices.pop(REPLACE, None)
        choices.pop(APPEND, None)
    if REPLACE in choices and (names := progress.renaming) and progress.unchanged and not has_missed:
        # It would miss a use.
        fixed = {
            "old_text": {"const": names[0]},
            "new_text": {"const": names[1]},
            "replace_all": {"const": True},
        }
        choices[REPLACE] = _object({"path": {"enum": progress.unchanged}, **fixed})
        choices.pop(WRITE_FUNCTION, None)
    if progress.read and not progress.wants_new_file:
        # It would overwrite a file with only the part that it means to change.
        choices.pop(CREATE, None)
    if steps and steps[-1].path:
        _steer_mending(choices, replace, steps[-1])


def _steer_mending(choices: dict[str, Json], replace: Json, last: Step) -> None:
    """After an edit that missed or broke the syntax, the next must quote the lines that its result showed."""
    if not (last.has_broken_syntax or (last.tool == REPLACE and last.result.failed)):
        return
    lines = NUMBERED_LINE.findall(last.result.text)[:_MAX_QUOTED_LINES]
    filled = [number for number, line in enumerate(lines) if line.strip()]
    spans = ["\n".join(lines[a : b + 1]).strip() for a, b in combinations_with_replacement(filled, 2)]
    if spans:
        choices[REPLACE] = _held_to(replace, path=[last.path], old_text=spans)
    elif "replace_all" in last.result.text:
        choices[REPLACE] = _held_to(replace, path=[last.path])
    elif APPEND in choices:
        choices.pop(REPLACE, None)


def _held_to(schema: Json, **values: Sequence[str]) -> Json:
    return schema | {
        "properties": schema["properties"] | {name: {"enum": each} for name, each in values.items()}
    }
