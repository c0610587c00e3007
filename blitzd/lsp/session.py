"""The conversation with one server process."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from blitzd.lsp.documents import Document, OpenDocuments, stamps
from blitzd.lsp.launching import ServerSpec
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
    """The constructor walks the workspace, so call it in a thread. Callers must set their own timeout."""

    def __init__(self, spec: ServerSpec) -> None:
        # pygls is an extra, and slow to import.
        from blitzd.lsp.rpc import JsonRpc

        self._spec = spec
        self._options = spec.language.options(spec.program)
        self._folders = [{"uri": spec.root.as_uri(), "name": spec.root.name}]
        self._can_pull = False
        """Whether diagnostics can be asked for. Otherwise the server publishes them when it likes."""
        self._has_versions = False
        self._working: dict[object, float] = {}
        """Progress token -> the loop time at which to stop waiting for that work."""
        self._changed = asyncio.Event()
        self.rpc = JsonRpc(
            {
                "workspace/configuration": lambda params: list(map(self._setting, params["items"])),
                "workspace/workspaceFolders": lambda _: self._folders,
                "workspace/applyEdit": lambda _: {"applied": False},
                "workspace/diagnostic/refresh": lambda _: None,
                "window/showMessageRequest": lambda _: None,
                "window/workDoneProgress/create": lambda _: None,
                "client/registerCapability": self._register,
                "client/unregisterCapability": lambda _: None,
                "$/progress": lambda params: self._set_working(
                    params["token"], params["value"]["kind"] != "end"
                ),
                "experimental/serverStatus": lambda params: self._set_working(
                    _LOADING, not params["quiescent"]
                ),
                "textDocument/publishDiagnostics": self._note_diagnostics,
            }
        )
        self.documents = OpenDocuments(
            spec.root, spec.language, self.rpc.notify, stamps(spec.root, spec.language)
        )

    @property
    def is_busy(self) -> bool:
        return bool(self._working)

    async def initialize(self) -> None:
        params = {
            # The daemon's pid is not visible in the sandbox, and a server exits if it can't see it.
            "processId": None,
            "clientInfo": {"name": "Blitz"},
            "rootUri": self._folders[0]["uri"],
            "workspaceFolders": self._folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._options,
        }
        answer = await self.rpc.ask("initialize", params)
        self._can_pull |= bool(answer["capabilities"].get("diagnosticProvider"))
        # rust-analyzer gives empty answers until it has loaded the project.
        self._set_working(_LOADING, (answer.get("serverInfo") or {}).get("name") == "rust-analyzer")
        self.rpc.notify("initialized", {})
        await asyncio.sleep(_RESCAN_SECONDS)

    async def catch_up(self, texts: Mapping[Path, str]) -> None:
        """Wait until the server has heard of changes on disk, has `texts` open, and is ready."""
        if await self.documents.catch_up(texts):
            await asyncio.sleep(_RESCAN_SECONDS)
        await self._until(lambda: _LOADING not in self._working)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(max(self._working.values(), default=0)):
                await self._until(lambda: not self._working)

    async def diagnose(self, paths: Sequence[Path]) -> dict[Path, list[Diagnostic]]:
        """The files must be open."""
        return dict(zip(paths, await asyncio.gather(*map(self._diagnose, paths)), strict=True))

    async def _diagnose(self, path: Path) -> list[Diagnostic]:
        if self._can_pull:
            report = await self.rpc.ask(_PULL, {"textDocument": {"uri": path.as_uri()}})
            return list(map(Diagnostic.model_validate, (report or {}).get("items", [])))
        document = self.documents.opened[path]
        if not document.is_current:
            if not document.awaits_diagnostics:
                self.documents.send_again(path)
            await self._until_published(document)
        # The server may have registered for pull diagnostics meanwhile.
        return await self._diagnose(path) if self._can_pull else document.published or []

    async def _until_published(self, document: Document) -> None:
        may_be_silent = document.published == [] and not self._has_versions
        with suppress(TimeoutError):
            async with asyncio.timeout(_SILENCE_SECONDS if may_be_silent else None):
                await self._until(lambda: self._can_pull or not document.awaits_diagnostics)
        while True:
            latest = document.published
            await asyncio.sleep(_PARTS_SECONDS)
            if document.published is latest:
                document.is_current, document.awaits_diagnostics = True, False
                return

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def _setting(self, item: dict[str, Any]) -> Any:
        value = self._options
        for name in filter(None, (item.get("section") or "").split(".")):
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def _register(self, params: dict[str, Any]) -> None:
        self._can_pull |= any(each["method"] == _PULL for each in params["registrations"])
        self._changed.set()

    def _set_working(self, token: object, is_working: bool) -> None:
        if is_working:
            self._working.setdefault(token, asyncio.get_running_loop().time() + _WORK_SECONDS)
        else:
            self._working.pop(token, None)
        self._changed.set()

    def _note_diagnostics(self, params: dict[str, Any]) -> None:
        path, version = path_of(params["uri"]), params.get("version")
        document = self.documents.opened.get(path) if path else None
        if document and version in (None, document.version):
            self._has_versions |= version is not None
            document.published = list(map(Diagnostic.model_validate, params["diagnostics"]))
            document.awaits_diagnostics = False
            self._changed.set()
