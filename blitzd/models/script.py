"""`script/FILE`: a model that plays a file of replies."""

import asyncio
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from blitz.errors import UsageError
from blitz.text import sendable
from blitz.v1.events_pb2 import Delta, ToolCall
from blitzd.core.model import Failure, Finish, ModelError, ModelInfo, Prompt, Reply
from blitzd.models.table import Listing
from blitzd.models.target import FREE, model_info
from blitzd.settings.schema import Settings

_MAX_BYTES = 8 * 2**20


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Call(_Strict):
    tool: str = Field(min_length=1)
    arguments: dict[str, JsonValue] | None = None


class _Entry(_Strict):
    text: str | None = None
    calls: list[_Call] | None = None
    delay: float | None = Field(default=None, ge=0)


class _Loader(yaml.SafeLoader):
    """Leaves dates as strings, since arguments must be JSON."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@dataclass(frozen=True)
class ScriptedModel:
    info: ModelInfo
    path: Path
    entries: Sequence[_Entry]

    async def complete(self, prompt: Prompt, on_delta: Callable[[Delta], None]) -> Reply:
        if prompt.turn >= len(self.entries):
            raise ModelError(
                Failure.FATAL,
                f"the script {self.path} ends after reply {len(self.entries)}, and the session asked for "
                f"reply {prompt.turn + 1}. Add one, or start a new session.",
            )
        entry = self.entries[prompt.turn]
        await asyncio.sleep(entry.delay or 0)
        text = sendable(entry.text or "")
        for word in re.findall(r"\S+\s*|\s+", text):
            on_delta(Delta(text=word))
            await asyncio.sleep(0)
        calls = [
            ToolCall(tool=call.tool, arguments=sendable(json.dumps(call.arguments or {}, ensure_ascii=False)))
            for call in entry.calls or []
        ]
        return Reply(text, Finish.TOOL_CALLS if calls else Finish.STOP, calls)

    def constrain(self) -> None:
        """A script says what it says."""


def load_script(file: str, directory: Path, settings: Settings) -> ScriptedModel:
    path = (directory / file).resolve()
    info = model_info(f"script/{path}", Listing(price=FREE), settings)
    return ScriptedModel(replace(info, scripted=True), path, _entries(_read(path), path))


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES or not path.is_file():
            raise UsageError(f"the script {path} must be a plain file of at most 8 MiB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(
            f"can't read the script {path}: {error.strerror}. Check the path after script/."
        ) from error
    except UnicodeDecodeError as error:
        raise UsageError(f"the script {path} is not UTF-8 text. Save it as UTF-8.") from error


def _entries(text: str, path: Path) -> list[_Entry]:
    try:
        # YAML is meant to cover JSON, but PyYAML refuses its tabs and misreads its surrogate pairs.
        document = json.loads(text)
        found = [("", value) for value in document] if isinstance(document, list) else []
    except ValueError:
        found = _yaml_items(text, path)
    if not found:
        raise UsageError(f"the script {path} must be a list of replies. Start each with `- `.")
    return [_entry(value, f"{path}, {line}reply {number}") for number, (line, value) in enumerate(found, 1)]


def _yaml_items(text: str, path: Path) -> list[tuple[str, Any]]:
    """The list's items, each with a "line N, " label. A scalar stays text, even `No` or `42`."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        return [
            (
                f"line {node.start_mark.line + 1}, ",
                node.value if isinstance(node, yaml.ScalarNode) else loader.construct_document(node),
            )
            for node in (root.value if isinstance(root, yaml.SequenceNode) else [])
        ]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(
            f"{path}, line {line}, is not valid YAML: {error.problem}. Mend that line."
        ) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UsageError(f"{path}, line {line}, holds a control character. Remove it.") from error


def _entry(value: Any, location: str) -> _Entry:
    try:
        return _Entry.model_validate({"text": value} if isinstance(value, str) else value)
    except ValidationError as error:
        first = error.errors()[0]
        part = ".".join(str(name + 1 if isinstance(name, int) else name) for name in first["loc"]) or "it"
        why = {
            "extra_forbidden": "is not a known key",
            "missing": "is missing",
            "model_type": "should be a mapping",
        }.get(first["type"], first["msg"].removeprefix("Input ").removeprefix("String "))
        raise UsageError(
            f"{location}: {part} {why}. A reply is a string (quote it if it holds a colon), or "
            "{text: TEXT, calls: [{tool: NAME, arguments: {...}}], delay: SECONDS}."
        ) from error
