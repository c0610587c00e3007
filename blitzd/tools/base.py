"""What every tool has in common."""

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
from blitzd.core.effects import Effect, Passage, Visit
from blitzd.core.errors import Extra, ToolError, lack_of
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

_NUMBERS_SHOWN = 10


_QUERY_CHARACTERS = 1000


@dataclass(frozen=True)
class ToolConfig:
    """What decides whether a tool's feature is on."""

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
    """All that one call of a tool can reach. The fields with defaults are set once the gate has passed it."""

    workdir: Workdir
    services: ToolServices
    person: Person
    call: str = ""
    read_only: bool = False
    """The gate passed the call only because it changes nothing, so the sandbox holds it to that."""
    is_private: Callable[[Path], bool] = lambda _: False
    """Whether a search of a folder must leave this file out."""
    approved: Preview | None = None
    """What a person was shown, if one approved the call."""
    passage: Callable[[Visit], Passage] = lambda _: Passage(Verdict.DENY, "no gate has judged it")
    """Whether the call may go on to a site, as after a redirect. Nobody is asked."""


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
    """It waited on something that is still going, so making it again is no loop."""
    process: str | None = None
    """The background process that it started."""
    media: Sequence[Media] = ()
    """Shown to the model with the text, if it takes that kind."""


class Interrupted(asyncio.CancelledError):
    """A cancellation that came when the call already had something to report."""

    def __init__(self, result: Result, *, completed: bool) -> None:
        self.result = result
        self.completed = completed


async def finish_write(write: Callable[[], Result]) -> Result:
    """Run it in a thread. A cancellation waits for its end, and then still tells what was written."""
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
    """No call of it changes anything. So its calls may overlap, be repeated, and need no snapshot."""
    extra: ClassVar[Extra | None] = None
    """The optional part of the distribution that it needs."""
    core: ClassVar[bool] = False
    """It is offered even to a model with a small window."""
    in_plan_mode: ClassVar[Literal["yes", "no", "read-only"]] = "yes"
    """For listings. It is the gate that decides."""
    waits: ClassVar[bool] = False
    """It only waits for a person or a task, and made again it takes up the same wait."""
    is_handed_down: ClassVar[bool] = True
    """False for a stand-in with another tool's name, which gives a parent no right to delegate that tool."""

    @classmethod
    def lacks(cls, config: ToolConfig) -> str | None:
        """Why it can't be offered, and how to get it. It may look at the disk, but only briefly."""
        return cls.extra and lack_of(cls.extra)

    @abstractmethod
    def summary(self) -> str:
        """What the call acts on: a path, a pattern, a command."""

    @abstractmethod
    def effects(self, context: ToolContext) -> list[Effect]:
        """What the call would do. Raises ToolError for a path that is out of bounds."""

    async def preview(self, context: ToolContext) -> Preview:
        """What to show a person who must approve it. Raises ToolError if the call is bound to fail."""
        return Preview(self.summary(), "command")

    def overlaps_if_read_only(self) -> bool:
        """Whether it may run beside other reads, if the gate finds that it changes nothing."""
        return False

    def is_repeatable(self, context: ToolContext) -> bool:
        """Whether to make it again if the daemon dies during it."""
        return self.read_only or self.waits or context.read_only

    @abstractmethod
    async def run(self, context: ToolContext) -> Result:
        """Do it, or raise ToolError. An OSError is reported to the model too."""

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


# JOINED: Phrases that several tools share.


def numbered(number: int, line: str) -> str:
    return f"{number}\t{line}"


def clip(line: str, width: int) -> str:
    return line if len(line) <= width else f"{line[:width]}… [line cut]"


def line_numbers(numbers: Sequence[int]) -> str:
    distinct = list(dict.fromkeys(numbers))
    listed = ", ".join(map(str, distinct[:_NUMBERS_SHOWN])) + (
        ", …" if len(distinct) > _NUMBERS_SHOWN else ""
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
    """The error for a path that doesn't exist, with the nearest one that does."""
    near = _near(workdir, path)
    hint = f"Did you mean {workdir.relative(near)}?" if near else "Find it with glob."
    return ToolError(f"{workdir.relative(path)} does not exist. {hint}")


def _near(workdir: Workdir, path: Path) -> Path | None:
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


# JOINED: Finding agents or skills by words.


def best_first(query: str, entries: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Of these names and descriptions, those that hold a word of the query. With no word, all of them."""
    words = set(re.findall(r"\w+", query[:_QUERY_CHARACTERS].casefold()))

    def score(entry: tuple[str, str]) -> int:
        name, description = entry[0], entry[1].casefold()
        return 2 * sum(word in name for word in words) + sum(word in description for word in words)

    return sorted(filter(score, entries), key=score, reverse=True) if words else list(entries)
