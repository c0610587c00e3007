"""`universal_constructor`: trying and saving the user's own tools."""

import asyncio
import json
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from blitz.paths import Home
from blitz.text import count, one_line
from blitzd.core.effects import Effect, WriteUserWide
from blitzd.core.errors import ToolError
from blitzd.core.interfaces import Preview
from blitzd.library import saved_tools
from blitzd.library.agents.parsing import ToolKeys, custom_tool_of
from blitzd.library.agents.tool_lists import canonical_tool_name
from blitzd.library.cache import BrokenFile, FileCache
from blitzd.library.front_matter import cause_of
from blitzd.library.saved_tools import DEFINITION, read_saved
from blitzd.sandbox.workdir import check_line
from blitzd.tools.base import Result, Tool, ToolContext
from blitzd.tools.custom import custom_tool

# Small, because the person who approves a tool is shown all of it.
_MAX_BYTES = 64 * 1024
_MAX_FILES = 20
_FILE_NAME = re.compile(r"\w[\w.-]{0,99}(/\w[\w.-]{0,99}){0,4}", re.ASCII)

# Some providers refuse an object with no fixed keys, so the schema asks for JSON text. A dict works too.
_JsonText = Annotated[str, BeforeValidator(lambda v: json.dumps(v) if isinstance(v, dict) else v)]


class ToolFile(BaseModel):
    path: str
    content: str


class UniversalConstructor(Tool):
    """Try, save, list or delete the user's own tools, which an agent gets by naming them in its `tools`.
    try and save both take the whole definition. try runs it once and keeps nothing; save replaces a tool
    of the same name."""

    name = "universal_constructor"
    core = True
    in_plan_mode = "read-only"

    action: Literal["try", "save", "list", "delete"]
    tool: str = Field(default="", alias="name", description="Lower case, like count_words")
    description: str = ""
    parameters: _JsonText = Field(default="{}", description="A JSON schema, as JSON")
    command: str = Field(
        default="", description='Gets its arguments as JSON on stdin. Like: python3 "$TOOL_DIR/main.py"'
    )
    files: list[ToolFile] = Field(default_factory=list, description="They are put in $TOOL_DIR")
    timeout: str | None = Field(default=None, description="Like 30s")
    arguments: _JsonText = Field(default="{}", description="For try: a JSON object")

    def summary(self) -> str:
        return f"{self.action} {self.tool}".strip()

    def effects(self, context: ToolContext) -> list[Effect]:
        if self.action in ("try", "save") and context.services.is_reserved(self.tool):
            raise ToolError(f"The name {one_line(self.tool, 70)} is reserved. Choose another.")
        match self.action:
            case "try":
                return self._trial(Path()).effects(context)
            case "save":
                self._saved_form()
                return [WriteUserWide(f"the tool {self.tool}", is_code=True)]
            case "delete" if self.tool not in saved_tools.saved_files(_home(context)):
                raise ToolError(f"No tool {one_line(self.tool, 70)} is saved. See the action list.")
            case "delete":
                return [WriteUserWide(f"the tool {self.tool}")]
        return []

    async def preview(self, context: ToolContext) -> Preview:
        if self.action == "try":
            call = await self._trial(Path()).preview(context)
            return Preview("\n\n".join([call.text, *_shown(self._scripts())]), "command")
        folder = saved_tools.tools_folder(_home(context)) / self.tool
        if self.action == "save":
            verb = "Replace" if folder.exists() else "Save"
            return Preview("\n\n".join([f"# {verb} {folder}", *_shown(self._saved_form())]), "command")
        return Preview(f"Delete {folder}" if self.action == "delete" else self.summary(), "command")

    async def run(self, context: ToolContext) -> Result:
        home = _home(context)
        match self.action:
            case "try":
                return await self._try(context)
            case "save":
                await asyncio.to_thread(saved_tools.save_tool, home, self.tool, self._saved_form())
                folder = saved_tools.tools_folder(home) / self.tool
                return Result(f"Saved {folder}. Agents that list {self.tool} in `tools` get it.", "saved")
            case "delete":
                await asyncio.to_thread(saved_tools.delete_tool, home, self.tool)
                return Result(f"Deleted {self.tool}.", "deleted")
        return await asyncio.to_thread(_listing, context)

    async def _try(self, context: ToolContext) -> Result:
        # Commands can read the session's outputs and not write them, just as with a saved tool's folder.
        context.workdir.outputs.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="tool-", dir=context.workdir.outputs.folder) as folder:
            await asyncio.to_thread(saved_tools.write_files, Path(folder), self._scripts())
            return await self._trial(Path(folder)).run(context)

    def _trial(self, folder: Path) -> Tool:
        self._scripts()
        tool = replace(custom_tool_of(self._checked()[0]), folder=str(folder))
        return custom_tool(tool).model_validate(_object("arguments", self.arguments))

    def _saved_form(self) -> dict[str, str]:
        if not self.description.strip():
            raise ToolError("Give a description, which is how a model knows when to call the tool.")
        return {DEFINITION: self._checked()[1], **self._scripts()}

    def _checked(self) -> tuple[ToolKeys, str]:
        """The validated definition, and the text of its file."""
        name = self.tool
        if not saved_tools.is_tool_name(name):
            raise ToolError("Give a name of up to 64 lower-case letters, digits, _ and -, a letter first.")
        if canonical_tool_name(name) != name or name in ("all", "inherit"):
            raise ToolError(f"The name {name} is reserved. Choose another.")
        check_line(self.command)
        keys = {
            "name": name,
            "description": self.description,
            "parameters": _object("parameters", self.parameters),
            "command": self.command,
            **({"timeout": self.timeout} if self.timeout else {}),
        }
        try:
            return ToolKeys.model_validate(keys), _bounded(saved_tools.definition_text(keys))
        except ValidationError as error:
            raise ToolError(f"Nothing was done: {one_line(cause_of(error), 300)}.") from error

    def _scripts(self) -> dict[str, str]:
        if len(self.files) > _MAX_FILES:
            raise ToolError(f"A tool has at most {_MAX_FILES} files. Join some.")
        _bounded("".join(file.content for file in self.files))
        taken = [DEFINITION]
        for file in self.files:
            path = file.path.removeprefix("./").lower()
            if not _FILE_NAME.fullmatch(path):
                raise ToolError(f"Bad path {one_line(file.path, 80)!r}. Give a plain one, like main.py.")
            if any(Path(path).is_relative_to(other) or Path(other).is_relative_to(path) for other in taken):
                raise ToolError(f"The path {file.path} is taken. Choose another.")
            taken.append(path)
        return {file.path: file.content for file in self.files}


def _home(context: ToolContext) -> Home:
    return context.services.config.catalogue.home


def _bounded(text: str) -> str:
    if len(text.encode()) > _MAX_BYTES:
        raise ToolError("A tool's definition, and its files together, may each be 64 KiB. Shorten them.")
    return text


def _object(what: str, text: str) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise ToolError(f"{what} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise ToolError(f"{what} must be a JSON object.")
    return value


def _shown(files: dict[str, str]) -> list[str]:
    return [f"# --- {name} ---\n{content.rstrip()}" for name, content in files.items()]


def _listing(context: ToolContext) -> Result:
    # Read afresh, since this run may have saved a tool.
    tools = read_saved(_home(context), FileCache()).values()
    lines = [
        t.error if isinstance(t, BrokenFile) else f"{t.name} ({t.folder}): {t.description}" for t in tools
    ]
    return Result("\n".join(lines) or "No tool is saved.", count(len(lines), "tool"))
