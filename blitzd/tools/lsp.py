"""`lsp`: asking a language server, by way of `blitzd.lsp`."""

import asyncio
import itertools
import shlex
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field

from blitz.text import count, one_line, sendable
from blitzd.core.effects import Effect, Execute, Read
from blitzd.core.errors import ToolError, missing_extra
from blitzd.core.interfaces import Preview
from blitzd.fs.paths import real
from blitzd.fs.walking import walk
from blitzd.lsp.languages import languages
from blitzd.lsp.launching import ServerSpec
from blitzd.lsp.session import Session
from blitzd.lsp.shapes import Diagnostic, Location, Symbol, hover_text, path_of
from blitzd.lsp.text import MAX_BYTES, position, read_text
from blitzd.tools.base import Result, Tool, ToolConfig, ToolContext, clip, missing, page

_MAX_SHOWN = 200
_WIDTH = 200
_FUNCTION_KINDS = ("function", "method", "constructor")
_HOVER_CHARACTERS = 4000
_ENTRIES_SAMPLED = 5000
_UNFINISHED = "\n[The server has not finished loading the project, so this may be incomplete.]"

_T = TypeVar("_T")


class LspResults:
    """Formats a language server's answers for the model. Every method may block on the disk."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._lines = cache(lambda path: dict(enumerate((read_text(path) or "").split("\n"))))

    def is_private(self, uri: str) -> bool:
        path = path_of(uri)
        return bool(path and any(map(self._context.is_private, {path, real(path)})))

    def locations(self, found: Iterable[Location]) -> Result:
        ordered = sorted(set(found), key=lambda each: (each.uri, each.line))
        return _listed((self._located(each.uri, each.line) for each in ordered), len(ordered), "location")

    def symbols(self, folder: Path, found: Iterable[Symbol], query: str) -> Result:
        # A symbol's name is part of its file's content.
        shown = [each for each in found if _is_inside(each.uri, folder) and not self.is_private(each.uri)]
        shown.sort(key=lambda each: (each.name != query, query.lower() not in each.name.lower()))
        return _listed((self._located(each.uri, each.line) for each in shown), len(shown), "symbol")

    def outline(self, path: Path, found: Iterable[Symbol], query: str) -> Result:
        name = self._context.workdir.relative(path)
        lines = [
            f"{name}:{each.line + 1}: {'  ' * depth}{each.noun} {one_line(each.name, _WIDTH)}"
            for depth, each in _nested(found, 0)
            if query.lower() in each.name.lower()
        ]
        return _listed(lines, len(lines), "symbol")

    def diagnostics(self, path: Path, found: Sequence[Diagnostic]) -> Result:
        shown = sorted(
            (each for each in found if each.level), key=lambda each: (each.severity or 1, each.line)
        )
        return _listed((self.problem(path, each) for each in shown), len(shown), "problem")

    def problem(self, path: Path, found: Diagnostic) -> str:
        said = one_line(sendable(found.message), 2 * _WIDTH)
        where = f"{self._context.workdir.relative(path)}:{found.line + 1}"
        return f"{where}: {found.level}: {said}\n    {self._source(path, found.line)}".rstrip()

    def _located(self, uri: str, line: int) -> str:
        path = path_of(uri)
        where = f"{self._context.workdir.relative(path) if path else one_line(uri, _WIDTH)}:{line + 1}"
        if not path or not _is_inside(uri, self._context.workdir.root):
            return f"{where} (outside the workspace)"
        if self.is_private(uri):
            return f"{where} (a rule covers it)"
        return f"{where}: {self._source(path, line)}"

    def _source(self, path: Path, line: int) -> str:
        return clip(self._lines(path).get(line, "").strip(), _WIDTH)


def _is_inside(uri: str, folder: Path) -> bool:
    path = path_of(uri)
    return bool(path and real(path).is_relative_to(folder))


def _nested(symbols: Iterable[Symbol], depth: int) -> Iterator[tuple[int, Symbol]]:
    for each in sorted(symbols, key=lambda each: each.line):
        yield depth, each
        hides_variables = each.noun in _FUNCTION_KINDS
        inner = (child for child in each.children or [] if not (hides_variables and child.noun == "variable"))
        yield from _nested(inner, depth + 1)


def _listed(lines: Iterable[str], total: int, noun: str) -> Result:
    shown = page(map(sendable, islice(lines, _MAX_SHOWN)))
    if len(shown) < total:
        shown.append(f"[{total - len(shown):,} more.]")
    return Result("\n".join(shown) or f"No {noun}s found.", count(total, noun))


class Lsp(Tool):
    """Ask a language server. definition, references and hover take path, line and symbol. symbols outlines
    path, or with only symbol searches the workspace. diagnostics lists path's errors. Once it is used, edits
    report the errors that they introduce."""

    name = "lsp"
    read_only = True

    action: Literal["definition", "references", "hover", "symbols", "diagnostics"]
    path: str = ""
    line: int | None = Field(default=None, ge=1)
    symbol: str = Field(default="", description="A name on that line")
    column: int | None = Field(default=None, ge=1, description="Only if the name is there twice")

    @classmethod
    def lacks(cls, config: ToolConfig) -> str | None:
        caller = config.catalogue.caller
        if any(each.command(caller.env, caller.workspace) for each in languages(config.settings.lsp)):
            return missing_extra("lsp")
        return "no language server is on PATH. Install one, such as basedpyright, or set lsp.LANGUAGE.command"

    def summary(self) -> str:
        where = f"{self.path}:{self.line}" if self.line else self.path
        return " ".join(filter(None, [self.action, self.symbol, where]))

    def effects(self, context: ToolContext) -> list[Effect]:
        target = context.workdir.resolve(self.path)
        try:
            starts = self._start_commands(context, target)
        except ToolError:
            # `run` says what is wrong, once the gate has allowed a look at the path.
            starts = []
        return [Read(target), *map(Execute, starts)]

    async def preview(self, context: ToolContext) -> Preview:
        starts = await asyncio.to_thread(self._start_commands, context, context.workdir.resolve(self.path))
        return Preview("\n".join(starts) or self.summary(), "command")

    async def run(self, context: ToolContext) -> Result:
        target, results = context.workdir.resolve(self.path), LspResults(context)
        servers = await asyncio.to_thread(self._servers, context, target)
        if target.is_dir():
            searches = [_use(context, spec, partial(self._search, context, file)) for spec, file in servers]
            return await self._gathered(searches, results, target)
        if (text := await asyncio.to_thread(read_text, target)) is None:
            raise ToolError(f"{self.path} is not readable text of at most {MAX_BYTES >> 20} MiB. Use grep.")
        params: dict[str, Any] = {"textDocument": {"uri": target.as_uri()}}
        if self.action not in ("symbols", "diagnostics"):
            if not (self.line and (self.symbol.strip() or self.column)):
                raise ToolError(f"{self.action} needs a place. Give line and symbol.")
            params["position"] = position(text, self.line, self.symbol.strip(), self.column)

        async def ask(session: Session) -> Result:
            await session.catch_up({target: text})
            note = _UNFINISHED if session.is_busy else ""
            result = await self._ask(results, target, params, session)
            return Result(result.text + note, result.brief)

        return await _use(context, servers[0][0], ask)

    def _start_commands(self, context: ToolContext, target: Path) -> list[str]:
        """The command lines of the servers that this call would start and that the gate must allow."""
        specs = [spec for spec, _ in self._servers(context, target) if not spec.starts_freely]
        return [shlex.join(each.argv) for each in specs if not context.services.lsp.is_running(each)]

    def _servers(self, context: ToolContext, target: Path) -> list[tuple[ServerSpec, Path]]:
        """The servers for `target`, each paired with a file in its language."""
        known = list(languages(context.services.config.settings.lsp))
        if not target.exists():
            raise missing(context.workdir, target)
        if not target.is_dir():
            if not (language := next((each for each in known if each.covers(target)), None)):
                raise ToolError(f"No language server is set for files like {target.name}. Use grep.")
            if not (spec := ServerSpec.of(language, context.workdir)):
                raise ToolError(
                    f"No server for {language.name} is installed. {language.remedy}; or use grep."
                )
            return [(spec, target)]
        if self.action != "symbols" or not self.symbol.strip():
            raise ToolError(
                "Give a file as path. Only symbols, with a symbol to look for, works without one."
            )
        entries = itertools.islice(walk(context.workdir.top(target), target), _ENTRIES_SAMPLED)
        files = {
            Path(each.path).suffix: each.path for each in entries if not (each.is_link or each.is_folder)
        }
        found: dict[str, tuple[ServerSpec, Path]] = {}
        for file in files.values():
            language = next((each for each in known if each.covers(file)), None)
            if language and (spec := ServerSpec.of(language, context.workdir)):
                found.setdefault(language.name, (spec, context.workdir.top(target) / file))
        if not found:
            raise ToolError("No language server is installed for the files here. Use grep.")
        return list(found.values())

    async def _search(self, context: ToolContext, sample: Path, session: Session) -> list[Symbol]:
        # Some servers load a project only once a file of it is open.
        is_needed = not session.documents.opened and not context.is_private(sample)
        text = await asyncio.to_thread(read_text, sample) if is_needed else None
        await session.catch_up({} if text is None else {sample: text})
        found = await session.rpc.ask("workspace/symbol", {"query": self.symbol.strip()})
        return list(map(Symbol.model_validate, found or []))

    async def _gathered(
        self, searches: Sequence[Awaitable[list[Symbol]]], results: LspResults, folder: Path
    ) -> Result:
        """One language's broken server does not hide what the others found."""
        found: list[Symbol] = []
        failures = []
        for answer in await asyncio.gather(*searches, return_exceptions=True):
            if isinstance(answer, ToolError):
                failures.append(str(answer))
            elif isinstance(answer, BaseException):
                raise answer
            else:
                found += answer
        if len(failures) == len(searches):
            raise ToolError("\n".join(failures))
        result = await asyncio.to_thread(results.symbols, folder, found, self.symbol.strip())
        return Result("\n".join([result.text, *(f"[{each}]" for each in failures)]), result.brief)

    async def _ask(self, results: LspResults, path: Path, params: dict[str, Any], session: Session) -> Result:
        match self.action:
            case "diagnostics":
                problems = await session.diagnose([path])
                return await asyncio.to_thread(results.diagnostics, path, problems[path])
            case "symbols":
                symbols = await session.rpc.ask("textDocument/documentSymbol", params)
                return results.outline(path, map(Symbol.model_validate, symbols or []), self.symbol.strip())
            case "references":
                asked = params | {"context": {"includeDeclaration": True}}
                return await asyncio.to_thread(results.locations, await _locate(session, self.action, asked))
            case "definition":
                return await asyncio.to_thread(results.locations, await _locate(session, self.action, params))
            case "hover":
                definitions = await _locate(session, "definition", params)
                if any(results.is_private(each.uri) for each in definitions):
                    raise ToolError("It is defined in a file that a rule covers, so it is not shown.")
                answer = await session.rpc.ask("textDocument/hover", params)
                said = clip(sendable(hover_text((answer or {}).get("contents"))), _HOVER_CHARACTERS)
                return Result(
                    said or "The server knows nothing of it.", count(len(said.splitlines()), "line")
                )


async def _locate(session: Session, what: str, params: dict[str, Any]) -> list[Location]:
    found = await session.rpc.ask(f"textDocument/{what}", params) or []
    return list(map(Location.model_validate, found if isinstance(found, list) else [found]))


async def _use(context: ToolContext, spec: ServerSpec, work: Callable[[Session], Awaitable[_T]]) -> _T:
    workdir, language = context.workdir, spec.language
    # A read-only call was judged while the server ran, so the gate never allowed starting the server.
    may_start = spec.starts_freely or not context.read_only
    with context.services.lsp.lend(spec, workdir.origin or workdir.root) as server:
        try:
            return await server.use(work, language.entry.timeout, may_start=may_start)
        except TimeoutError:
            raise ToolError(
                f"{spec.program} did not answer within {language.entry.timeout:g} s "
                f"(lsp.{language.name}.timeout). It may still be loading: try later, or use grep."
            ) from None
