"""The agents, skills, commands, personas and pinned models that one caller has."""

import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from blitz.errors import BlitzError, NotFoundError, UsageError
from blitz.paths import Home
from blitz.text import one_line, sendable
from blitz.v1.permission_service_pb2 import Grant
from blitzd.core.caller import Caller
from blitzd.core.unused import Unused
from blitzd.fs.files import write_atomically
from blitzd.fs.paths import inside, real, real_paths
from blitzd.library.agents.agent import BUILT_IN, Agent, CustomTool
from blitzd.library.agents.grants import grants_of, held_back
from blitzd.library.agents.parsing import parse_agent, parse_foreign, parse_own
from blitzd.library.cache import BrokenFile, FileCache
from blitzd.library.commands import Command, CommandSet, read_commands
from blitzd.library.discovery import (
    BUILT_INS,
    Folder,
    SkillFolder,
    agent_folders,
    links_to_other_data,
    markdown_files,
    skill_files,
    skill_folders,
)
from blitzd.library.front_matter import decode, front_and_body, read_bytes
from blitzd.library.installed_plugins import Plugin, enabled_plugins, read_plugins
from blitzd.library.names import meanings, nearest, prefixed, resolve, short
from blitzd.library.saved_tools import read_saved
from blitzd.library.skills import SKILL_FILE, Skill, as_skill_name, parse_skill, typed_skill_name
from blitzd.sandbox.policy import credential_paths
from blitzd.settings.trust import TrustFile

_BUILT_IN_FOLDER = Folder(BUILT_INS)
_pins_lock = threading.Lock()


@dataclass
class SkillSet:
    by_name: dict[str, Skill] = field(default_factory=dict)
    """In order of precedence, highest first."""
    skipped: list[BrokenFile] = field(default_factory=list)
    hidden: list[Unused] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        return [f"skipped {each.error}" for each in self.skipped]

    def require(self, name: str) -> Skill:
        wanted = resolve(typed_skill_name(name), {*self.by_name, *(each.name for each in self.skipped)})
        if skill := self.by_name.get(wanted):
            return skill
        for each in self.skipped:
            if each.name == wanted:
                raise UsageError(each.error)
        raise NotFoundError(
            f"no skill {one_line(name, 80)}. {nearest(wanted, list(self.by_name))}See `blitz skills list`."
        )

    def of(self, agent: Agent) -> list[Skill]:
        """The skills that the agent's `skills` key names, or all skills if it names none."""
        names = dict.fromkeys(self._meant_by(agent, name) for name in agent.skills) or self.by_name
        return [self.by_name[name] for name in names if name in self.by_name]

    def _meant_by(self, agent: Agent, written: str) -> str:
        """A plugin's agent means its own plugin's skill, if that has one of the name."""
        name = typed_skill_name(written)
        if (own := prefixed(agent.name.rpartition(":")[0], name)) in self.by_name:
            return own
        found = meanings(name, self.by_name)
        return found[0] if len(found) == 1 else name

    def offered_to(self, agent: Agent) -> list[Skill]:
        return [skill for skill in self.of(agent) if skill.for_model]

    def warnings_for(self, agent: Agent) -> list[str]:
        problems = []
        for name in agent.skills:
            try:
                if not self.require(self._meant_by(agent, name)).for_model:
                    problems.append(f"the skill {name} has disable-model-invocation, so it is not offered.")
            except (NotFoundError, UsageError) as error:
                problems.append(str(error))
        return [f"{agent.source}: {problem}" for problem in problems]


def read_skills(
    folders: Sequence[SkillFolder], home: Home, caller: Caller, cache: FileCache[Skill | BrokenFile]
) -> SkillSet:
    """Reads the skills in `folders` from disk. Call it in a thread."""
    found = SkillSet()
    if not folders:
        return found
    guarded, tops = _guarded_paths(home, caller), list(_shared_folders(folders))
    holders: dict[str, tuple[SkillFolder, Path]] = {}
    for folder in folders:
        for path in skill_files(folder):
            if isinstance(path, BrokenFile):
                found.skipped.append(path)
                continue
            parsed = cache.load(path, parse_skill)
            if isinstance(parsed, BrokenFile):
                parsed = replace(parsed, name=as_skill_name(path.parent.name))
            parsed = replace(parsed, name=prefixed(folder.plugin, parsed.name))
            # A broken file keeps its name too, or a typo would bring in a lower folder's skill instead.
            holder, first = holders.setdefault(parsed.name, (folder, path))
            if isinstance(parsed, BrokenFile):
                found.skipped.append(parsed)
            elif first is path:
                own = _own_folder(path)
                root = folder.within if folder.plugin else None
                # Prefer a shared folder, since each readable folder may cost every command a mount.
                opens = next((top for top in (*tops, own) if inside(own, top) and top not in guarded), None)
                found.by_name[parsed.name] = replace(parsed, folder=own, opens=opens, plugin_root=root)
            elif holder is folder:
                error = sendable(f"{path}: the name {parsed.name} belongs to {first}. Rename it.")
                found.skipped.append(BrokenFile(parsed.name, path, error))
            elif real(first) != real(path):
                found.hidden.append(Unused("skill", parsed.name, str(path), f"{first} has that name"))
    return found


def _shared_folders(folders: Sequence[SkillFolder]) -> Iterator[Path]:
    """The real folders that can each be made readable once, for all the skills inside."""
    for folder in folders:
        top = folder.within if folder.plugin and folder.within else real(folder.path)
        # A project's link to an outside folder must not make that whole folder readable.
        if folder.within is None or inside(top, folder.within):
            yield top


def _guarded_paths(home: Home, caller: Caller) -> set[Path]:
    """Folders never made readable for a skill: they hold the workspace, Blitz's state or a credential."""
    kept = [caller.workspace, caller.user_home, home.root, home.socket.parent]
    paths = real_paths([*kept, *credential_paths(caller.user_home, caller.env)])
    parents = {path.parent for path in paths}
    return {*paths, *parents, *(above for parent in parents for above in parent.parents)}


def _own_folder(file: Path) -> Path:
    """The skill's real folder. Dotfile managers link each file of a skill, and not its folder."""
    target = real(file)
    return target.parent if target.name.lower() == SKILL_FILE else real(file.parent)


def read_pins(home: Home, workspace: Path) -> dict[str, str]:
    path = _pins_path(home, workspace)
    try:
        return {name: str(model) for name, model in json.loads(path.read_bytes()).items()}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, AttributeError) as error:
        raise UsageError(f"can't read the pins in {path}. Remove that file, and pin again.") from error


def set_pin(home: Home, workspace: Path, agent: str, model: str | None) -> str | None:
    """Pin the agent to a model in this workspace, or with None unpin it. Returns the earlier pin."""
    path = _pins_path(home, workspace)
    with _pins_lock:
        pins = read_pins(home, workspace)
        earlier = pins.pop(agent, None)
        if model:
            pins[agent] = model
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(pins, indent=2).encode())
        except OSError as error:
            raise BlitzError(f"can't write {path}: {error.strerror}.") from error
    return earlier


def _pins_path(home: Home, workspace: Path) -> Path:
    return home.workspace(workspace) / "pins.json"


def read_persona(name: str, home: Home, caller: Caller) -> str:
    """The text of `personas/NAME.md`, which sets an agent's tone."""
    files = {
        path.stem.lower(): path
        for root in (BUILT_INS, home.root, caller.workspace / ".agents")
        for path in reversed(markdown_files(root / "personas")[0])
        if not links_to_other_data(path, caller.workspace)
    }
    if not (path := files.get(name.strip().lower())):
        raise UsageError(f"no persona {one_line(name, 80)}. Choose from: {', '.join(sorted(files))}.")
    return front_and_body(decode(read_bytes(path), str(path)), str(path))[1]


@dataclass(frozen=True)
class AgentFile:
    path: Path
    folder: Folder


@dataclass
class Catalogue:
    home: Home
    caller: Caller
    agents: dict[str, Agent] = field(default_factory=dict)
    """In the order in which to name them to a model."""
    skipped: list[BrokenFile] = field(default_factory=list)
    search_warnings: list[str] = field(default_factory=list)
    """A warning for each folder or plugin that could not be read."""
    files: dict[str, AgentFile] = field(default_factory=dict)
    """Agent name -> the file of highest precedence, whether or not it loads."""
    grants: list[Grant] = field(default_factory=list)
    pins: dict[str, str] = field(default_factory=dict)
    plugins: Sequence[Plugin] = ()
    skills: SkillSet = field(default_factory=SkillSet)
    commands: CommandSet = field(default_factory=CommandSet)
    saved: dict[str, CustomTool | BrokenFile] = field(default_factory=dict)
    hidden: list[Unused] = field(default_factory=list)
    """The agents whose names others have."""

    @property
    def warnings(self) -> list[str]:
        return [*(f"skipped {each.error}" for each in self.skipped), *map(sendable, self.search_warnings)]

    def agent_name(self, typed: str) -> str:
        """The full name that `typed` stands for. Raises UsageError if several plugins have such an agent."""
        return resolve(typed.strip().lower(), self.files)

    def require(self, name: str) -> Agent:
        wanted = self.agent_name(name)
        if agent := self.agents.get(wanted):
            return agent
        if skipped := self.skipped_as(wanted):
            raise UsageError(skipped[0].error)
        by_file = [key for key, file in self.files.items() if file.path.stem.lower() == wanted]
        advice = f"Did you mean {by_file[0]}? " if by_file else nearest(wanted, self.agents)
        raise UsageError(f"no agent {one_line(name, 80)}. {advice}See `blitz agent list`.")

    def pin_of(self, agent: str) -> str:
        """The name that an agent's pin is kept under. Up to format 4, that had no plugin's prefix."""
        is_short = (
            agent not in self.pins
            and short(agent) in self.pins
            and meanings(short(agent), self.files) == [agent]
        )
        return short(agent) if is_short else agent

    def skipped_as(self, name: str) -> list[BrokenFile]:
        return [each for each in self.skipped if name in (each.name, each.path.stem.lower())]

    def completed(self, agent: Agent) -> Agent:
        """The agent with the saved tools that it lists, and a warning for each tool or skill that fails."""
        own = {tool.name.lower() for tool in agent.custom_tools}
        listed = dict.fromkeys(name.lower() for name in agent.tools or ())
        saved = [self.saved[name] for name in listed if name in self.saved and name not in own]
        if not (saved or agent.skills):
            return agent
        warnings = [*self.skills.warnings_for(agent), *(s.error for s in saved if isinstance(s, BrokenFile))]
        return replace(
            agent,
            custom_tools=(*agent.custom_tools, *(each for each in saved if isinstance(each, CustomTool))),
            warnings=tuple(dict.fromkeys([*agent.warnings, *warnings])),
        )

    def persona(self, name: str) -> str:
        return read_persona(name, self.home, self.caller)


class Library:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._agents: FileCache[Agent | BrokenFile | None] = FileCache()
        self._skills: FileCache[Skill | BrokenFile] = FileCache()
        self._commands: FileCache[Command | BrokenFile] = FileCache()
        self._tools: FileCache[CustomTool | BrokenFile] = FileCache()

    def read(self, caller: Caller) -> Catalogue:
        """Reads the caller's agents, skills and saved tools from disk. Call it in a thread."""
        home = self._home
        plugins, warnings = read_plugins(home)
        found = Catalogue(
            home,
            caller,
            search_warnings=warnings,
            pins=read_pins(home, caller.workspace),
            plugins=plugins,
            skills=read_skills(skill_folders(home, caller, plugins), home, caller, self._skills),
            commands=read_commands(home, caller, plugins, self._commands),
            saved=read_saved(home, self._tools),
        )
        found.grants += found.commands.grants.values()
        for path, agent in _built_ins().items():
            found.files[agent.name], found.agents[agent.name] = AgentFile(path, _BUILT_IN_FOLDER), agent
        for folder in agent_folders(home, caller, plugins):
            for path, parsed in self._parsed(folder, found):
                _add(found, AgentFile(path, folder), parsed)
        order = sorted(found.agents, key=lambda name: (_rank(found.files[name].folder), name))
        found.agents = {name: found.completed(found.agents[name]) for name in order}
        return found

    def skills(self, caller: Caller, only: Sequence[SkillFolder] = ()) -> SkillSet:
        """Reads the caller's skills from disk. Call it in a thread."""
        folders = only or skill_folders(self._home, caller, enabled_plugins(self._home))
        return read_skills(folders, self._home, caller, self._skills)

    def _parsed(self, folder: Folder, found: Catalogue) -> Iterator[tuple[Path, Agent | BrokenFile]]:
        paths, warnings = markdown_files(folder.path)
        found.search_warnings += warnings
        for path in paths:
            if folder.project and links_to_other_data(path, found.caller.workspace):
                error = sendable(f"{path}: it links out of the workspace, to no Markdown file.")
                yield path, BrokenFile(path.stem.lower(), path, error)
            elif parsed := self._agents.load(path, parse_foreign if folder.foreign else parse_own):
                yield path, replace(parsed, name=prefixed(folder.plugin, parsed.name))


@cache
def _built_ins() -> dict[Path, Agent]:
    formats = (BUILT_INS / "shared" / "file-formats.md").read_text("utf-8").strip()
    texts = {
        path: path.read_text("utf-8").replace("{file_formats}", formats) for path in BUILT_INS.glob("*.md")
    }
    return {
        path: replace(parse_agent(text, path, foreign=False), source=BUILT_IN) for path, text in texts.items()
    }


def _add(found: Catalogue, file: AgentFile, parsed: Agent | BrokenFile) -> None:
    # A broken file keeps its name too, or a typo would bring in a lower folder's agent instead.
    holder = found.files.setdefault(parsed.name, file)
    if isinstance(parsed, BrokenFile):
        found.skipped.append(parsed)
    elif holder is file:
        found.agents[parsed.name] = _with_rights(parsed, file.folder, found)
    elif holder.folder in (_BUILT_IN_FOLDER, file.folder):
        owner = "a built-in agent" if holder.folder is _BUILT_IN_FOLDER else holder.path
        error = sendable(f"{file.path}: the name {parsed.name} belongs to {owner}. Rename it.")
        found.skipped.append(BrokenFile(parsed.name, file.path, error))
    elif real(holder.path) != real(file.path):
        found.hidden.append(Unused("agent", parsed.name, str(file.path), f"{holder.path} has that name"))


def _with_rights(agent: Agent, folder: Folder, found: Catalogue) -> Agent:
    if not folder.project:
        return replace(agent, may_loosen=True)
    # An agent with no grants can't have been trusted, so it may loosen nothing.
    if not (grants := grants_of(agent)):
        return agent
    found.grants += grants
    trusted = TrustFile(found.home, found.caller.workspace).mark_trusted(grants)
    return replace(agent, may_loosen=True) if trusted else held_back(agent, grants)


def _rank(folder: Folder) -> tuple[bool, ...]:
    """Sort key: the project's agents, the user's, the built-ins, then other products' agents."""
    return folder.foreign, folder is _BUILT_IN_FOLDER, not folder.project
