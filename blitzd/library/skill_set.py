"""The skills that one caller has, by precedence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

from blitz.errors import NotFoundError, UsageError
from blitz.paths import Home
from blitz.text import one_line, sendable
from blitzd.core.caller import Caller
from blitzd.fs.paths import inside, real, real_paths
from blitzd.library.agents.agent import Agent
from blitzd.library.cache import Broken, FileCache
from blitzd.library.discovery import SkillFolder, skill_files
from blitzd.library.skills import SKILL_FILE, Skill, as_skill_name, parse_skill
from blitzd.sandbox.policy import credential_paths


@dataclass
class SkillSet:
    by_name: dict[str, Skill] = field(default_factory=dict)
    """Strongest first."""
    skipped: list[Broken] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        return [f"skipped {each.error}" for each in self.skipped]

    def require(self, name: str) -> Skill:
        wanted = as_skill_name(name[:200])
        if skill := self.by_name.get(wanted):
            return skill
        for each in self.skipped:
            if each.name == wanted:
                raise UsageError(each.error)
        raise NotFoundError(
            f"no skill {one_line(name, 80)}. {nearest(wanted, list(self.by_name))}See `blitz skills list`."
        )

    def of(self, agent: Agent) -> list[Skill]:
        """Those that its `skills` key names, or else all."""
        names = dict.fromkeys(map(as_skill_name, agent.skills)) or self.by_name
        return [self.by_name[name] for name in names if name in self.by_name]

    def offered_to(self, agent: Agent) -> list[Skill]:
        return [skill for skill in self.of(agent) if skill.for_model]

    def warnings_for(self, agent: Agent) -> list[str]:
        problems = []
        for name in agent.skills:
            try:
                if not self.require(name).for_model:
                    problems.append(f"the skill {name} has disable-model-invocation, so it is not offered.")
            except (NotFoundError, UsageError) as error:
                problems.append(str(error))
        return [f"{agent.source}: {problem}" for problem in problems]


def nearest(name: str, names: Sequence[str]) -> str:
    return "".join(f"Did you mean {near}? " for near in get_close_matches(name[:80], names, 1))


def read_skills(
    folders: Sequence[SkillFolder], home: Home, caller: Caller, cache: FileCache[Skill | Broken]
) -> SkillSet:
    """It blocks."""
    found = SkillSet()
    if not folders:
        return found
    guarded, tops = _guarded_paths(home, caller), list(_tops(folders))
    holders: dict[str, tuple[SkillFolder, Path]] = {}
    for folder in folders:
        for path in skill_files(folder):
            if isinstance(path, Broken):
                found.skipped.append(path)
                continue
            parsed = cache.load(path, parse_skill)
            if isinstance(parsed, Broken):
                parsed = replace(parsed, name=as_skill_name(path.parent.name))
            # A broken file holds its name too, or a typo would bring a weaker folder's skill in its place.
            holder, first = holders.setdefault(parsed.name, (folder, path))
            if isinstance(parsed, Broken):
                found.skipped.append(parsed)
            elif first is path:
                own = _own_folder(path)
                root = folder.within if folder.is_plugin else None
                # One of `tops` if it can be, since each folder that is opened may cost every command a mount.
                opens = next((top for top in (*tops, own) if inside(own, top) and top not in guarded), None)
                found.by_name[parsed.name] = replace(parsed, folder=own, opens=opens, plugin_root=root)
            elif holder is folder:
                error = sendable(f"{path}: the name {parsed.name} belongs to {first}. Rename it.")
                found.skipped.append(Broken(parsed.name, path, error))
    return found


def _tops(folders: Sequence[SkillFolder]) -> Iterator[Path]:
    """The real folders that can each be made readable for all the skills in them."""
    for folder in folders:
        top = folder.within if folder.is_plugin and folder.within else real(folder.path)
        # A project's link to someone else's folder must not widen what the skills in that folder open.
        if folder.within is None or inside(top, folder.within):
            yield top


def _guarded_paths(home: Home, caller: Caller) -> set[Path]:
    """What a skill never opens, because it would open the workspace, Blitz's state or a credential too."""
    kept = [caller.workspace, caller.user_home, home.root, home.socket.parent]
    paths = real_paths([*kept, *credential_paths(caller.user_home, caller.env)])
    parents = {path.parent for path in paths}
    return {*paths, *parents, *(above for parent in parents for above in parent.parents)}


def _own_folder(file: Path) -> Path:
    """A manager of dotfiles links each file of a skill, and not its folder."""
    target = real(file)
    return target.parent if target.name.lower() == SKILL_FILE else real(file.parent)
