"""The `Tool` base class, a call's context and result, and helpers that several tools share."""

import asyncio
import difflib
import inspect
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from blitz.v1.events_pb2 import FileVersion, Media, ToolSpec
from blitz.v1.types_pb2 import Run
from blitz.words import Verdict
from blitzd.core.concurrency import uncancellable
from blitzd.core.effects import Effect, SiteVerdict, Visit
from blitzd.core.errors import Extra, ToolError, missing_extra
from blitzd.core.events import Body
from blitzd.core.interfaces import Person, Preview, TaskManager, ToolBudget
from blitzd.core.model import ModelInfo
from blitzd.library.agents.agent import Agent
from blitzd.library.catalogue import Catalogue
from blitzd.lsp.pool import LspPool
from blitzd.models.registry import Models
from blitzd.process.output import RESULT_BYTES
from blitzd.sandbox.workdir import Workdir
from blitzd.search.searcher import Searcher
from blitzd.settings.schema import Settings
from blitzd.store.artifacts import Publisher
from blitzd.store.notes import Notes
from blitzd.web.browser.pool import BrowserPool

_MAX_NUMBERS_SHOWN = 10

_MAX_QUERY_CHARACTERS = 1000


@dataclass(frozen=True)
class ToolConfig:
    """The settings, catalogue and agent that decide whether a tool is available."""

    settings: Settings
    catalogue: Catalogue
    agent: Agent


@dataclass(frozen=True)
class ToolServices:
    """The run that a tool works for, and the parts of the daemon that tools use."""

    run: Run
    config: ToolConfig
    model: ModelInfo
    tasks: TaskManager
    budget: ToolBudget
    notes: Notes
    publisher: Publisher
    models: Models
    lsp: LspPool
    browsers: BrowserPool
    searcher: Searcher
    is_reserved: Callable[[str], bool]
    """Whether a name belongs to a built-in tool."""


@dataclass(frozen=True)
class ToolContext:
    """All that one tool call can reach. The fields with defaults are set once the gate allows the call."""

    workdir: Workdir
    services: ToolServices
    person: Person
    call: str = ""
    read_only: bool = False
    """The gate found that the call changes nothing, so the sandbox enforces that."""
    is_private: Callable[[Path], bool] = lambda _: False
    """Whether a search of a folder must leave this file out."""
    approved: Preview | None = None
    """The preview that the call was approved on, if it needed approval."""
    passage: Callable[[Visit], SiteVerdict] = lambda _: SiteVerdict(Verdict.DENY, "no gate has judged it")
    """Judges a further site that the call reaches, as after a redirect. Never asks a person."""


@dataclass(frozen=True)
class Result:
    text: str
    """For the model. The loop cuts it to size and keeps the rest in a file."""
    brief: str = ""
    """A few words for a person: `42 lines`, `+3 -1`, `exit 1`."""
    failed: bool = False
    diff: str = ""
    files: Sequence[FileVersion] = ()
    events: Sequence[Body] = ()
    """Logged together with the result."""
    polled: bool = False
    """The call waited on something that is still running, so repeating the call is not a loop."""
    process: str | None = None
    """The id of the background process that the call started."""
    media: Sequence[Media] = ()
    """Shown to the model with the text, if the model accepts that kind of media."""


class Interrupted(asyncio.CancelledError):
    """A cancellation that came when the call already had something to report."""

    def __init__(self, result: Result, *, completed: bool) -> None:
        self.result = result
        self.completed = completed


async def finish_write(write: Callable[[], Result]) -> Result:
    """Run `write` in a thread. If cancelled, wait for it, then raise Interrupted with its result."""
    writing = asyncio.ensure_future(asyncio.to_thread(write))
    try:
        return await uncancellable(writing)
    except asyncio.CancelledError:
        if writing.exception():
            raise
        raise Interrupted(writing.result(), completed=True) from None


class Tool(BaseModel, ABC):
    """One call of a tool. The subclass's docstring and fields are what the model is told."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    name: ClassVar[str]
    read_only: ClassVar[bool] = False
    """No call of this tool changes anything, so its calls may overlap, be repeated, and need no snapshot."""
    extra: ClassVar[Extra | None] = None
    """The optional dependencies that the tool needs."""
    core: ClassVar[bool] = False
    """The tool is always described in full, and never deferred."""
    takes_raw_arguments: ClassVar[bool] = False
    """Its arguments follow someone else's schema, so they are passed on as the model wrote them."""
    in_plan_mode: ClassVar[Literal["yes", "no", "read-only"]] = "yes"
    """Only for listings. The gate decides what runs in plan mode."""
    waits: ClassVar[bool] = False
    """The tool only waits for a person or a task, and a repeated call resumes the same wait."""
    is_delegable: ClassVar[bool] = True
    """False for a stand-in with another tool's name, which gives a parent no right to delegate that tool."""

    @classmethod
    def lacks(cls, config: ToolConfig) -> str | None:
        """Why the tool is unavailable, and how to get it. May look at the disk, but only briefly."""
        return cls.extra and missing_extra(cls.extra)

    @abstractmethod
    def summary(self) -> str:
        """What the call acts on: a path, a pattern, a command."""

    @abstractmethod
    def effects(self, context: ToolContext) -> list[Effect]:
        """What the call would do. Raises ToolError for a path that tools may not reach."""

    async def preview(self, context: ToolContext) -> Preview:
        """What to show the person who must approve the call. Raises ToolError if the call is sure to fail."""
        return Preview(self.summary(), "command")

    def overlaps_if_read_only(self) -> bool:
        """Whether the call may run beside other reads, if the gate finds that it changes nothing."""
        return False

    def is_repeatable(self, context: ToolContext) -> bool:
        """Whether to repeat the call if the daemon dies during it."""
        return self.read_only or self.waits or context.read_only

    @abstractmethod
    async def run(self, context: ToolContext) -> Result:
        """Carry out the call, or raise ToolError. An OSError is reported to the model too."""

    @classmethod
    def spec(cls) -> ToolSpec:
        if cls not in _specs:
            _specs[cls] = cls._describe()
        return _specs[cls]

    @classmethod
    def _describe(cls) -> ToolSpec:
        schema = cls.model_json_schema(schema_generator=_PlainSchema)
        parameters = _inline(schema, schema.get("$defs", {}))
        return ToolSpec(
            name=cls.name,
            description=" ".join(inspect.cleandoc(cls.__doc__ or "").split()),
            parameters=json.dumps(parameters, separators=(",", ":")),
            deferrable=not cls.core,
        )


# Weak, because an agent's custom tools are classes made for one run.
_specs: WeakKeyDictionary[type[Tool], ToolSpec] = WeakKeyDictionary()


class _PlainSchema(GenerateJsonSchema):
    """Leaves out what costs tokens and what some providers reject: titles, nulls and defaults."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: core_schema.ModelSchema) -> dict[str, Any]:
        full = super().model_schema(schema)
        return {key: full[key] for key in ("type", "properties", "required") if key in full}


def _inline(node: Any, definitions: dict[str, Any]) -> Any:
    """Replace each `$ref`, which small models and some servers can't follow."""
    if isinstance(node, list):
        return [_inline(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    referred = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else {}
    merged = {**referred, **node}
    return {key: _inline(value, definitions) for key, value in merged.items() if not key.startswith("$")}


def numbered(number: int, line: str) -> str:
    return f"{number}\t{line}"


def clip(line: str, width: int) -> str:
    return line if len(line) <= width else f"{line[:width]}… [line cut]"


def line_numbers(numbers: Sequence[int]) -> str:
    distinct = list(dict.fromkeys(numbers))
    listed = ", ".join(map(str, distinct[:_MAX_NUMBERS_SHOWN])) + (
        ", …" if len(distinct) > _MAX_NUMBERS_SHOWN else ""
    )
    return f"line {listed}" if len(distinct) == 1 else f"lines {listed}"


def page(lines: Iterable[str]) -> list[str]:
    """As many of the first lines as one result can hold."""
    kept, size = [], 0
    for line in lines:
        size += len(line.encode()) + 1
        if size > RESULT_BYTES:
            break
        kept.append(line)
    return kept


def missing(workdir: Workdir, path: Path) -> ToolError:
    """The error for a path that doesn't exist. Suggests the most similar path that does."""
    near = _closest_path(workdir, path)
    hint = f"Did you mean {workdir.relative(near)}?" if near else "Find it with glob."
    return ToolError(f"{workdir.relative(path)} does not exist. {hint}")


def _closest_path(workdir: Workdir, path: Path) -> Path | None:
    if not path.is_relative_to(workdir.root):
        return None
    near = workdir.root
    for part in path.relative_to(workdir.root).parts:
        if not near.is_dir() or not near.resolve().is_relative_to(workdir.root):
            return None
        names = {entry.name.lower(): entry.name for entry in near.iterdir()}
        close = difflib.get_close_matches(part.lower(), names, n=1, cutoff=0.7)
        if not close:
            return None
        near /= names[close[0]]
    return near


def best_first(query: str, entries: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """The (name, description) pairs that match a word of the query. An empty query matches every pair."""
    words = set(re.findall(r"\w+", query[:_MAX_QUERY_CHARACTERS].casefold()))

    def score(entry: tuple[str, str]) -> int:
        name, description = entry[0], entry[1].casefold()
        return 2 * sum(word in name for word in words) + sum(word in description for word in words)

    return sorted(filter(score, entries), key=score, reverse=True) if words else list(entries)
