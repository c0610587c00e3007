"""Choosing a run's check: the one given, the default from settings, or the project's own test command."""

import asyncio
from contextlib import suppress
from pathlib import Path

from blitz.errors import UsageError
from blitz.v1.types_pb2 import Check
from blitzd.runs.preparing.options import RunOptions
from blitzd.settings.schema import Settings
from blitzd.system.dependencies.commands import find_test_command
from blitzd.system.dependencies.projects import find_projects, manifests_of
from blitzd.system.workspace import Shell
from blitzd.system.worktrees.git import Git

_AUTO = "auto"
_NONE = "none"


async def choose_check(
    options: RunOptions, settings: Settings, *, only_plans: bool
) -> tuple[Check | None, str]:
    """With a sentence that says which, if the caller did not spell it out."""
    check, origin = options.check, ""
    if check is None and options.takes_default_check and settings.checks.command and not only_plans:
        check, origin = Check(command=settings.checks.command), "from checks.command"
    if check is None or check.command.strip().lower() == _NONE:
        return None, ""
    if check.command.strip().lower() == _AUTO:
        check, origin = Check.FromString(check.SerializeToString()), "the project's test command"
        check.command = await _find(options.shell)
    return check, f"The check is `{check.command}`, {origin}." if origin else ""


async def _find(shell: Shell) -> str:
    root = shell.workspace
    manifests = [Path(path.name) for path in root.iterdir()]
    with suppress(UsageError):
        manifests += await manifests_of(await Git.open(root, shell.env))

    def find() -> str | None:
        return find_test_command(find_projects(manifests, [root]), root, shell.directory.relative_to(root))

    if command := await asyncio.to_thread(find):
        return command
    raise UsageError(f"--check auto found no test command in {root}. Name one, such as --check 'pytest -q'.")
