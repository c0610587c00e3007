"""Giving a new checkout its dependencies: the user's set-up command, or else what Blitz works out."""

import asyncio
import filecmp
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from blitz.errors import BlitzError
from blitz.paths import Home
from blitz.text import one_line, sendable
from blitz.v1.events_pb2 import CommandFinished
from blitz.words import Access
from blitzd.policy.run_policy import RunPolicy
from blitzd.process.git import Git
from blitzd.sandbox.caches import USES_PNPM, seed_pre_commit
from blitzd.settings.schema import Settings
from blitzd.settings.trust import TrustFile
from blitzd.worktrees import folders, making
from blitzd.worktrees.agent_repository import AgentRepository
from blitzd.worktrees.checks import failure_summary, is_missing_program
from blitzd.worktrees.dependencies.commands import find_test_command, in_folder
from blitzd.worktrees.dependencies.copying import copy_installed
from blitzd.worktrees.dependencies.installed import Installed, installed_in
from blitzd.worktrees.dependencies.planning import Planner, Step
from blitzd.worktrees.dependencies.projects import Ecosystem, Project, find_projects, manifests_of
from blitzd.worktrees.environment import Activation

RunSetup = Callable[[str, Access], Awaitable[CommandFinished]]
MayInstall = Callable[[Access, str, bool], Awaitable[bool]]
"""Whether an install may run, given its access, its command, and whether it is worth asking the user."""

_FOLDER_NAMES = ("node_modules", ".venv")
_MAX_NAMED = 4


class SetupError(BlitzError):
    """What the work needs could not be installed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class MissingPackagesError(SetupError):
    """A package manager could not install the packages that the check needs."""


@dataclass
class Provisioner:
    agents: AgentRepository
    settings: Settings
    env: Mapping[str, str]
    """The caller's environment, not yet relocated to the worktree."""
    check: str
    run: RunSetup
    may_install: MayInstall
    withheld: Path | None = None
    """A worktree whose packages are not to be copied. Whatever it has installed must be installed here."""
    _done: list[str] = field(default_factory=list)
    _lacks: list[str] = field(default_factory=list)
    _activation: Activation = field(default_factory=Activation)

    @property
    def _tree(self) -> Path:
        return self.agents.git.tree

    async def provide(self, other_sources: Sequence[Path] = ()) -> str:
        """Returns a note of what was prepared, what is lacking, and how to test. Raises SetupError."""
        git, sources = self.agents.git, [self.agents.repository.tree, *other_sources]
        projects = await asyncio.to_thread(find_projects, await manifests_of(git), [self._tree, sources[0]])
        await self._keep_out_of_git(projects)
        if line := self.settings.worktrees.setup:
            if not (ran := await self.run(line, Access.NETWORK)).passed:
                raise SetupError(f"the set-up command failed {failure_summary(ran)}", ran.output)
            self._done.append(f"ran `{one_line(line, 80)}`")
        else:
            planner = Planner(self._tree, sources, self.env, self.check, self._differs)
            for step in await asyncio.to_thread(planner.steps, projects):
                await self._take(step)
        if (self._tree / ".gitmodules").exists() and (empty := await making.empty_submodules(git)):
            self._lacks.append(f"the submodules {_listed(empty)}, which the user's checkout lacks too")
        await asyncio.to_thread(making.mark_prepared, self.agents)
        return await asyncio.to_thread(self._summary, projects)

    def _summary(self, projects: Sequence[Project]) -> str:
        sentences = [f"Blitz {_listed(self._done, '; ')}."] if self._done else []
        sentences += [f"Missing: {_listed(self._lacks, '; ')}."] if self._lacks else []
        # The system prompt names the check.
        if (sentences or not self.check) and (tests := self.check or find_test_command(projects, self._tree)):
            sentences.append(f"The tests run with `{tests}`.")
        return sendable(" ".join(sentences))

    def _differs(self, source: Path, name: Path) -> bool:
        """Whether the worktree's file differs from the source's. False if missing: it will be copied."""
        ours, theirs = self._tree / name, source / name
        return ours.is_file() and not (theirs.is_file() and filecmp.cmp(ours, theirs, shallow=False))

    async def _keep_out_of_git(self, projects: Sequence[Project]) -> None:
        """Have git ignore untracked package folders. With no final slash, a pattern covers a link too."""
        packages = [folder for project in projects for folder in (project.folder, *project.members)]
        for name in _FOLDER_NAMES:
            tracked = await self.agents.git.paths(
                "ls-files", "--", f":(glob)**/{name}/**", f":(glob)**/{name}"
            )
            if not tracked:
                self.agents.exclude([name])
            else:
                self._exclude(
                    [folder / name for folder in packages if not (self._tree / folder / name).exists()]
                )

    async def _take(self, step: Step) -> None:
        project = step.project
        lock = project.folder / project.lock if project.lock else None
        locks = [
            project.folder / name for name in ("Cargo.lock", "uv.lock", "poetry.lock", "yarn.lock", "go.work")
        ]
        untracked = [name for name in (lock, *locks) if name and not os.path.lexists(self._tree / name)]
        await asyncio.to_thread(folders.copy_files, map(str, untracked), step.source, self._tree)
        copied = await self._copy(step)
        if project.ecosystem is Ecosystem.HOOKS:
            self._activate(PRE_COMMIT_HOME=str(self.agents.folder / "pre-commit"))
            seed_pre_commit(self.env, self.agents.folder / "pre-commit")
        if project.manager == "pnpm":
            self._activate(**{USES_PNPM: "clone-or-copy"})
        if step.install:
            await self._install(step, has_copy=bool(copied))
        made = [each.name for each in installed_in(self._tree, project) if each.is_virtualenv]
        if project.ecosystem is Ecosystem.RUST and not (self._tree / project.folder / "target").exists():
            made.append(project.folder / "target")
        self._exclude([*made, *(name for name in untracked if (self._tree / name).exists())])
        if project.ecosystem is Ecosystem.PYTHON and made:
            self._activate_virtualenv(project, self._tree / made[0], step.copies)

    async def _copy(self, step: Step) -> list[Path]:
        copied = []
        for each in step.copies:
            try:
                if await copy_installed(each, step.source, self._tree):
                    copied.append(each.name)
            except OSError as error:
                raise SetupError(f"can't copy {each.source} into the worktree: {error}.") from error
        if copied:
            self._exclude(copied)
            more = f" and {len(copied) - 1} more" if len(copied) > 1 else ""
            self._done.append(f"copied {copied[0]}{more} ({step.project.manager})")
        if copied and step.project.ecosystem is Ecosystem.PYTHON:
            await self._copy_built_files()
        return copied

    async def _copy_built_files(self) -> None:
        repository = self.agents.repository
        # Whole folders that git ignores, such as `build`, are listed by their names and not entered.
        listed = await repository.paths("ls-files", "-o", "-i", "--exclude-standard", "--directory")
        files = [name for name in listed if Path(name).match("*version*.py") or name.endswith(".so")]
        for folder in (name for name in listed if name.endswith(".egg-info/")):
            files += [folder + path.name for path in (repository.tree / folder).iterdir()]
        wanted = [name for name in files if not os.path.lexists(self._tree / name)]
        await asyncio.to_thread(folders.copy_files, wanted, repository.tree, self._tree)
        self._exclude(list(map(Path, wanted)))

    async def _install(self, step: Step, *, has_copy: bool) -> None:
        """Install from the cache if that will do, and else with the network if that is allowed."""
        assert step.install
        project, ran = step.project, None
        offline, online = (
            in_folder(project.folder, line) for line in (step.install.offline, step.install.online)
        )
        for line, access in ((offline, Access.SANDBOX), (online, Access.NETWORK)):
            if not await self.may_install(access, online, step.is_needed):
                break
            ran = await self.run(line, access)
            if ran.passed or is_missing_program(ran):
                break
        where = f" in {project.folder}" if project.folder.parts else ""
        if ran and ran.passed:
            is_cached = access is Access.SANDBOX and project.ecosystem in (Ecosystem.RUST, Ecosystem.GO)
            if not has_copy or step.is_needed:
                did = "found the cached" if is_cached else "installed the"
                self._done.append(f"{did} packages{where} ({project.manager})")
            return
        if has_copy and project.manager == "uv":
            # Each `uv run` would sync, and fail as this install did.
            self._activate(UV_NO_SYNC="1")
        if has_copy and not step.is_needed:
            return
        if ran and ((ran.command == online and access is Access.NETWORK) or is_missing_program(ran)):
            why = f"`{one_line(ran.command, 80)}` failed {failure_summary(ran)}"
        else:
            why = f"`{one_line(online, 80)}` may not use the network here. To allow it: blitz trust"
        is_withheld = self.withheld and installed_in(self.withheld, project)
        if step.is_needed and (is_withheld or project.is_used_by(self.check)):
            raise MissingPackagesError(
                f"the check needs the packages{where}, and {why}", ran.output if ran else ""
            )
        self._lacks.append(f"the packages{where}, since {why.rstrip('.')}")

    def _activate_virtualenv(self, project: Project, virtualenv: Path, copies: Sequence[Installed]) -> None:
        if project.manager == "poetry":
            self._activate(POETRY_VIRTUALENVS_IN_PROJECT="true")
        if not project.folder.parts and not self._activation.virtualenv:
            self._activation.virtualenv = str(virtualenv)
        for variable in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"):
            for each in copies:
                if self.env.get(variable) and Path(self.env[variable]).resolve() == each.source:
                    self._activation.variables[variable] = self._activation.virtualenv = str(
                        self._tree / each.name
                    )
        self._activate()

    def _activate(self, **variables: str) -> None:
        self._activation.variables |= variables
        self._activation.save(self.agents.record)

    def _exclude(self, names: Sequence[Path]) -> None:
        literal = (f"/{name}".translate({ord(sign): f"\\{sign}" for sign in "\\*?[ "}) for name in names)
        self.agents.exclude([pattern for pattern in literal if "\n" not in pattern])


def install_verdict(home: Home, workspace: Path, policy: RunPolicy, access: Access) -> bool | None:
    """Whether an install may run with this access. None if a person must be asked."""
    network = policy.gate.path_policy.network
    if policy.backend and access is Access.SANDBOX:
        return True
    if policy.backend and network != "ask":
        return network != "off"
    return TrustFile(home, workspace).allows_installs or None


async def may_need_install(git: Git, base: str, env: Mapping[str, str], check: str) -> bool:
    """Whether a worktree cut from this checkout at `base` would want more than a copy."""
    projects = await asyncio.to_thread(find_projects, await manifests_of(git), [git.tree])
    if not projects:
        return False
    locks = ("*.lock*", "*-lock.*", "*requirements*.txt", "*package.json")
    changed = set(map(Path, await git.paths("diff-index", "--name-only", base, "--", *locks)))
    planner = Planner(git.tree, [git.tree], env, check, lambda _, name: name in changed)
    return any(step.install and step.is_needed for step in await asyncio.to_thread(planner.steps, projects))


def _listed(items: Sequence[str], separator: str = ", ") -> str:
    more = f"{separator}and {len(items) - _MAX_NAMED} more" if len(items) > _MAX_NAMED else ""
    return separator.join(items[:_MAX_NAMED]) + more
