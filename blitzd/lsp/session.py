"""The conversation with one server process."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from blitzd.lsp.launching import Recipe
from blitzd.lsp.mirror import Mirror, Opened, stamps
from blitzd.lsp.shapes import Diagnostic, path_of

_PULL = "textDocument/diagnostic"
_LOADING = "loading"
# A server that pushes diagnostics may send them in parts, and may send nothing if there still are none.
_PARTS_SECONDS = 0.3
_SILENCE_SECONDS = 1.5
# Servers look for new files a moment after they hear of them, and don't say when they have.
_RESCAN_SECONDS = 0.5
# Some work never ends: gopls shows a broken go.mod as work in progress.
_WORK_SECONDS = 10
_CAPABILITIES = {
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "symbol": {},
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {
        "hover": {"contentFormat": ["plaintext", "markdown"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {"dynamicRegistration": True},
    },
    "window": {"workDoneProgress": True},
    "experimental": {"serverStatusNotification": True},
}


class Session:
    """Making one blocks. Its waits have no limit but the caller's."""

    def __init__(self, recipe: Recipe) -> None:
        from blitzd.lsp.wire import Wire

        self._recipe = recipe
        self._options = recipe.language.options(recipe.program)
        self._folders = [{"uri": recipe.root.as_uri(), "name": recipe.root.name}]
        self._pulls = self._has_versions = False
        self._working: dict[object, float] = {}
        """What the server is busy with, and until when that is waited for."""
        self._news = asyncio.Event()
        self.wire = Wire(
            {
                "workspace/configuration": lambda asked: list(map(self._setting, asked["items"])),
                "workspace/workspaceFolders": lambda _: self._folders,
                "workspace/applyEdit": lambda _: {"applied": False},
                "workspace/diagnostic/refresh": lambda _: None,
                "window/showMessageRequest": lambda _: None,
                "window/workDoneProgress/create": lambda _: None,
                "client/registerCapability": self._register,
                "client/unregisterCapability": lambda _: None,
                "$/progress": lambda note: self._work(note["token"], note["value"]["kind"] != "end"),
                "experimental/serverStatus": lambda note: self._work(_LOADING, not note["quiescent"]),
                "textDocument/publishDiagnostics": self._publish,
            }
        )
        self.mirror = Mirror(
            recipe.root, recipe.language, self.wire.tell, stamps(recipe.root, recipe.language)
        )

    @property
    def is_busy(self) -> bool:
        return bool(self._working)

    async def greet(self) -> None:
        hello = {
            # In the sandbox ours means nothing, and a server leaves if it can't see that process.
            "processId": None,
            "clientInfo": {"name": "Blitz"},
            "rootUri": self._folders[0]["uri"],
            "workspaceFolders": self._folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._options,
        }
        answer = await self.wire.ask("initialize", hello)
        self._pulls |= bool(answer["capabilities"].get("diagnosticProvider"))
        # Until it has loaded the project it answers every question with nothing.
        self._work(_LOADING, (answer.get("serverInfo") or {}).get("name") == "rust-analyzer")
        self.wire.tell("initialized", {})
        await asyncio.sleep(_RESCAN_SECONDS)

    async def catch_up(self, texts: Mapping[Path, str]) -> None:
        """Return when the server knows the files as they are, has these open, and is ready."""
        if await self.mirror.catch_up(texts):
            await asyncio.sleep(_RESCAN_SECONDS)
        await self._until(lambda: _LOADING not in self._working)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(max(self._working.values(), default=0)):
                await self._until(lambda: not self._working)

    async def diagnose(self, paths: Sequence[Path]) -> dict[Path, list[Diagnostic]]:
        """The files must be open."""
        return dict(zip(paths, await asyncio.gather(*map(self._diagnose, paths)), strict=True))

    async def _diagnose(self, path: Path) -> list[Diagnostic]:
        if self._pulls:
            report = await self.wire.ask(_PULL, {"textDocument": {"uri": path.as_uri()}})
            return list(map(Diagnostic.model_validate, (report or {}).get("items", [])))
        opened = self.mirror.opened[path]
        if not opened.is_checked:
            if not opened.has_changed:
                self.mirror.send_again(path)
            await self._until_published(opened)
        return await self._diagnose(path) if self._pulls else opened.published or []

    async def _until_published(self, opened: Opened) -> None:
        may_be_silent = opened.published == [] and not self._has_versions
        with suppress(TimeoutError):
            async with asyncio.timeout(_SILENCE_SECONDS if may_be_silent else None):
                await self._until(lambda: self._pulls or not opened.has_changed)
        while True:
            latest = opened.published
            await asyncio.sleep(_PARTS_SECONDS)
            if opened.published is latest:
                opened.is_checked, opened.has_changed = True, False
                return

    async def _until(self, is_so: Callable[[], bool]) -> None:
        while not is_so():
            self._news.clear()
            await self._news.wait()

    def _setting(self, item: dict[str, Any]) -> Any:
        value = self._options
        for name in filter(None, (item.get("section") or "").split(".")):
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def _register(self, asked: dict[str, Any]) -> None:
        self._pulls |= any(each["method"] == _PULL for each in asked["registrations"])
        self._news.set()

    def _work(self, token: object, is_going: bool) -> None:
        if is_going:
            self._working.setdefault(token, asyncio.get_running_loop().time() + _WORK_SECONDS)
        else:
            self._working.pop(token, None)
        self._news.set()

    def _publish(self, note: dict[str, Any]) -> None:
        path, version = path_of(note["uri"]), note.get("version")
        if path and (opened := self.mirror.opened.get(path)) and version in (None, opened.version):
            self._has_versions |= version is not None
            opened.published = list(map(Diagnostic.model_validate, note["diagnostics"]))
            opened.has_changed = False
            self._news.set()
