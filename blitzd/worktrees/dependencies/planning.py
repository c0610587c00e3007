"""What a new checkout needs for each of its projects: a copy of what is installed, an install, or both."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from blitzd.fs.git_folders import git_folders
from blitzd.fs.paths import small_text
from blitzd.sandbox.caches import pre_commit_database
from blitzd.worktrees.dependencies.commands import Install, install_command, requirement_files
from blitzd.worktrees.dependencies.installed import Installed, installed_in, is_behind, virtualenv_elsewhere
from blitzd.worktrees.dependencies.projects import Ecosystem, Project

_MAX_INSTALLS = 20


@dataclass(frozen=True)
class Step:
    project: Project
    source: Path
    """The checkout to copy from."""
    copies: Sequence[Installed]
    install: Install | None
    is_needed: bool
    """The work is likely to fail without the install, so it is worth asking the user."""


@dataclass(frozen=True)
class Planner:
    """Plans the `Step`s that give a new checkout its dependencies. Its methods block."""

    tree: Path
    sources: Sequence[Path]
    """The user's checkout, and then any worktree whose work this one has."""
    env: Mapping[str, str]
    check: str
    differs: Callable[[Path, Path], bool]
    """Given a source and a relative path: whether the new checkout's file differs from the source's."""

    def steps(self, projects: Sequence[Project]) -> list[Step]:
        # A folder with no manifest can still have a virtualenv, or packages that were installed by hand.
        at_top = {project.ecosystem for project in projects if not project.folder.parts}
        bare = [Project(Ecosystem.PYTHON, "pip", Path(), None), Project(Ecosystem.NODE, "npm", Path(), None)]
        pythons = [project for project in projects if project.ecosystem is Ecosystem.PYTHON]
        steps = [
            self._step(project, is_main=project in pythons[:1] and not project.is_auxiliary)
            for project in (*(each for each in bare if each.ecosystem not in at_top), *projects)
        ]
        in_use = {step.project.ecosystem for step in steps if step.copies}
        at_top = {step.project.ecosystem for step in steps if step.copies and not step.project.folder.parts}
        chosen = [step for step in steps if step.copies]
        for step in (step for step in steps if step.install and not step.copies):
            project, is_named = step.project, step.project.is_used_by(self.check)
            is_served = project.manager == "pip" and project.ecosystem in at_top
            if not is_served and (is_named or not project.is_auxiliary):
                chosen.append(replace(step, is_needed=is_named or not in_use))
        installs = sorted((step for step in chosen if not step.copies), key=lambda step: not step.is_needed)
        return [*(step for step in chosen if step.copies), *installs[:_MAX_INSTALLS], *self._hook_steps()]

    def _step(self, project: Project, *, is_main: bool) -> Step:
        locks = [project.lock] if project.lock else []
        if project.manager == "pip":
            locks = requirement_files(self.tree / project.folder)
        elif project.ecosystem is Ecosystem.NODE and not locks:
            locks = ["package.json"]
        offers = [
            (source, found) for source in self.sources if (found := self._found(source, project, is_main))
        ]
        if not offers:
            return Step(
                project, self.sources[0], [], install_command(project, self.tree, self.check, over=None), True
            )

        def rank(offer: tuple[Path, list[Installed]]) -> tuple[bool, bool]:
            paths = [project.folder / lock for lock in locks]
            is_other = any(self.differs(offer[0], path) for path in paths)
            return is_other, any(is_behind(offer[1], offer[0] / path) for path in paths)

        source, copies = min(offers, key=rank)
        is_other, may_be_behind = rank((source, copies))
        # uv builds the project again in a new place, and Plug'n'Play's table has relative paths to its cache.
        is_bound = project.manager == "uv" or any(each.name.name == ".pnp.cjs" for each in copies)
        install = install_command(project, self.tree, self.check, over=copies[0].name.name)
        return Step(
            project, source, copies, install if is_other or may_be_behind or is_bound else None, is_other
        )

    def _found(self, source: Path, project: Project, is_main: bool) -> list[Installed]:
        found = installed_in(source, project)
        if not found and source == self.sources[0] and (is_main or project.manager == "poetry"):
            return virtualenv_elsewhere(source, project, self.env)
        return found

    def _hook_steps(self) -> list[Step]:
        """The pre-commit framework fetches each hook on first use, which a commit in the sandbox can't."""
        hook = small_text(git_folders(self.sources[0])[1] / "hooks/pre-commit")
        config = small_text(self.tree / ".pre-commit-config.yaml")
        revisions = re.findall(r"""^[\s-]*rev:\s*['"]?([^\s'"#]+)""", config, re.MULTILINE)
        if "hook-impl" not in hook or not revisions:
            return []
        database = pre_commit_database(self.env)
        fetched = database.read_bytes() if database.is_file() else b""
        if all(revision.encode() in fetched for revision in revisions):
            return []
        project = Project(Ecosystem.HOOKS, "pre-commit", Path(), None)
        return [Step(project, self.sources[0], [], install_command(project, self.tree, "", over=None), True)]
