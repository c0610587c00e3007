"""`list_or_search_skills`, `activate_skill`, `run_skill_script`, and a `read_file` for skills alone."""

import asyncio
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from blitz.text import count, one_line
from blitzd.core.effects import Effect, Read, UseSkill
from blitzd.core.errors import ToolError
from blitzd.core.interfaces import Preview
from blitzd.fs.files import open_regular
from blitzd.fs.paths import real
from blitzd.library.names import meanings, nearest
from blitzd.library.skills import Skill, files_of, heading, instructions, typed_skill_name
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import Result, Tool, ToolConfig, ToolContext, best_first, page
from blitzd.tools.read_file import ReadFile
from blitzd.tools.shell import RunShellCommand

_NO_SKILLS = "it has no skill. Put one in .agents/skills/NAME/SKILL.md"
_MAX_LISTED = 40
_INTERPRETERS = {
    ".py": "python3",
    ".sh": "bash",
    ".bash": "bash",
    ".js": "node",
    ".mjs": "node",
    ".cjs": "node",
    ".ts": "node",
    ".rb": "ruby",
    ".pl": "perl",
}


class _OfferingTool(Tool):
    read_only = True

    @classmethod
    def lacks(cls, config: ToolConfig) -> str | None:
        return None if config.catalogue.skills.offered_to(config.agent) else _NO_SKILLS


class ListOrSearchSkills(_OfferingTool):
    """List skills, or find them by words in their names and descriptions."""

    name = "list_or_search_skills"

    query: str = ""

    def summary(self) -> str:
        return self.query

    def effects(self, context: ToolContext) -> list[Effect]:
        return []

    async def run(self, context: ToolContext) -> Result:
        offered = ((skill.name, skill.description) for skill in _agent_skills(context) if skill.for_model)
        found = best_first(self.query, offered)
        lines = page(f"{name}: {description}" for name, description in found[:_MAX_LISTED])
        if len(lines) < len(found):
            lines.append(f"[{len(found) - len(lines)} more. Narrow the query.]")
        return Result("\n".join(lines) or "No skill matches. Try other words.", count(len(found), "skill"))


class ActivateSkill(_OfferingTool):
    """Load a skill's instructions, and the names of its files."""

    name = "activate_skill"

    skill: str = Field(alias="name")

    def summary(self) -> str:
        return self.skill

    def effects(self, context: ToolContext) -> list[Effect]:
        skill = self._chosen(context)
        return [Read(real(_folder(skill, context.workdir) / skill.path.name)), UseSkill(skill.name)]

    async def run(self, context: ToolContext) -> Result:
        skill = self._chosen(context)
        folder = _folder(skill, context.workdir)
        top = await asyncio.to_thread(heading, skill, folder)
        body = instructions(skill, folder).split("\n")
        shown = page([f"{top}\n", *body])
        if len(shown) <= len(body):
            offset = skill.body_line + len(shown) - 1
            shown.append(f"[Read the rest with read_file: {folder / skill.path.name}, offset={offset}.]")
        return Result("\n".join(shown), count(len(body), "line"))

    def _chosen(self, context: ToolContext) -> Skill:
        return _named(self.skill, [skill for skill in _agent_skills(context) if skill.for_model])


class RunSkillScript(Tool):
    """Run a script of a skill, as a command in the workspace."""

    name = "run_skill_script"
    in_plan_mode = "no"

    skill: str = Field(alias="name", description="The skill")
    script: str = Field(description="Relative to the skill's folder")
    args: list[str] = Field(default_factory=list)
    timeout_seconds: float | None = Field(default=None, gt=0)
    access: Literal["sandbox", "network"] = "sandbox"

    @classmethod
    def lacks(cls, config: ToolConfig) -> str | None:
        return None if config.catalogue.skills.of(config.agent) else _NO_SKILLS

    def summary(self) -> str:
        return f"{self.skill}: {shlex.join([self.script, *self.args])}"

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Read(self._file(context)), *self._command(context).effects(context)]

    async def preview(self, context: ToolContext) -> Preview:
        return await (await asyncio.to_thread(self._command, context)).preview(context)

    async def run(self, context: ToolContext) -> Result:
        return await (await asyncio.to_thread(self._command, context)).run(context)

    def _file(self, context: ToolContext) -> Path:
        skill = _named(self.skill, _agent_skills(context))
        folder = _folder(skill, context.workdir)
        file = context.workdir.resolve(str(folder / self.script))
        if not (file.is_relative_to(skill.plugin_root or folder) and file.is_file()):
            files = ", ".join(files_of(folder)[0]) or "none"
            raise ToolError(f"{skill.name} has no file {one_line(self.script, 200)}. Its files: {files}.")
        return file

    def _command(self, context: ToolContext) -> RunShellCommand:
        file = self._file(context)
        path = (
            f"./{context.workdir.relative(file)}" if file.is_relative_to(context.workdir.root) else str(file)
        )
        line = shlex.join([*_interpreter(file), path, *self.args])
        return RunShellCommand(command=line, timeout_seconds=self.timeout_seconds, access=self.access)


class ReadSkillFile(ReadFile):
    """Read a file of one of your skills, by its absolute path. It reads nothing else. Each line comes after
    its number and a tab."""

    is_delegable = False

    def effects(self, context: ToolContext) -> list[Effect]:
        target = context.workdir.resolve(self.path)
        folders = (_folder(skill, context.workdir) for skill in _agent_skills(context) if skill.opens)
        if not any(map(target.is_relative_to, folders)):
            raise ToolError(
                f"{self.path} is in none of your skills. Begin with the folder that activate_skill names."
            )
        return [Read(target)]


def _agent_skills(context: ToolContext) -> list[Skill]:
    config = context.services.config
    return config.catalogue.skills.of(config.agent)


def _named(name: str, skills: Sequence[Skill]) -> Skill:
    by_name, wanted = {skill.name: skill for skill in skills}, typed_skill_name(name)
    found = meanings(wanted, by_name)
    if len(found) > 1:
        raise ToolError(f"Several skills have that name. Choose from: {', '.join(found)}.")
    if not found:
        advice = nearest(wanted, [skill.name for skill in skills if skill.for_model])
        raise ToolError(f"You have no skill {one_line(name, 80)}. {advice}".strip())
    return by_name[found[0]]


def _folder(skill: Skill, workdir: Workdir) -> Path:
    """The skill's folder, preferring a worktree's copy: a script may find the project from its own path."""
    if workdir.origin and workdir.origin != workdir.root and skill.folder.is_relative_to(workdir.origin):
        copy = workdir.root / skill.folder.relative_to(workdir.origin)
        if real(copy) == copy and (copy / skill.path.name).is_file():
            return copy
    return skill.folder


def _interpreter(script: Path) -> list[str]:
    """The command to put before the script's path. Archives and editors often lose the executable bit."""
    with open_regular(script) as file:
        first = file.readline(256)
    shebang = first.decode("utf-8-sig", errors="replace")
    runs_itself = os.access(script, os.X_OK)
    if shebang.startswith("#!") and (words := shebang[2:].split()):
        if runs_itself and first.startswith(b"#!") and b"\r" not in first:
            return []
        return words[1:] if words[0].endswith("/env") and len(words) == 2 else words
    if program := _INTERPRETERS.get(script.suffix.lower()):
        return [program]
    if runs_itself:
        return []
    raise ToolError(f"{script.name} has no #! line or known extension, so it is no script. Read it instead.")
