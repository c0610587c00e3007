"""Running one hook's command: the user's own as it is, and any other in the sandbox."""

import asyncio
import os
import re
import shlex
import socket
import stat
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from blitz.text import format_duration
from blitz.words import Access
from blitzd.fs.paths import entries, kind, real
from blitzd.policy.paths import HOOK_SCRIPTS
from blitzd.process.command import Command
from blitzd.sandbox.workdir import Workdir, start_command
from blitzd.settings.claude_code import config_folder
from blitzd.settings.hooks import Hook

_MAX_STDOUT_BYTES = 2**20
_LAST_OUTPUT_SECONDS = 0.2
_MAX_SCRIPTS = 200
_SCRIPT_FOLDERS = ("hooks", "scripts")
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_PLACEHOLDER = re.compile(r"\$\{(CLAUDE_\w+|BLITZ_CHECKOUT)\}")
_PROJECT_PATH = re.compile(
    r"""(?P<root>\$\{?CLAUDE_PROJECT_DIR\}?"?/|(?<!\S)(?:\./)?(?=\.(?:claude|blitz)/))(?P<path>[\w./-]+)"""
)

_lingering: set[asyncio.Task[None]] = set()


@dataclass(frozen=True)
class HookResult:
    code: int | None
    """None if it did not end by itself."""
    brief: str
    stdout: str = ""
    stderr: str = ""
    hints: str = ""
    """How the sandbox may have got in its way."""


@dataclass(frozen=True)
class HookSite:
    workdir: Workdir
    caller_env: Mapping[str, str]
    state: Path
    """A folder for what the hooks of this workspace keep between calls."""

    @staticmethod
    def access(hook: Hook) -> Access:
        return Access.HOST if hook.owner == "user" else Access.SANDBOX

    async def run(self, hook: Hook, payload: bytes) -> HookResult:
        """Raises OSError or ToolError if it can't start."""
        workdir, line = await asyncio.to_thread(self._arrange, hook)
        with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile("a+b") as stdout:
            stdin.write(payload)
            stdin.seek(0)
            keep = given, taken = stdin.fileno(), stdout.fileno()
            line = f"exec <&{given} >&{taken} {given}<&- {taken}>&-; {line}"
            command, code = await (_run_on_host if hook.owner == "user" else _run)(
                workdir, line, keep, hook.seconds
            )
            printed = os.pread(taken, _MAX_STDOUT_BYTES, 0).decode("utf-8-sig", "replace")
        stderr = await command.output.take()
        if command.breach:
            return HookResult(None, command.breach.brief, stderr=stderr)
        if command.stopped:
            return HookResult(None, f"timed out after {format_duration(hook.seconds)}", stderr=stderr)
        hints = await asyncio.to_thread(command.launch.explain, stderr, failed=True) if code else []
        return HookResult(code, f"exit {code}", printed, stderr, "\n".join(hints))

    def _arrange(self, hook: Hook) -> tuple[Workdir, str]:
        workdir = self.workdir
        variables = {"CLAUDE_PROJECT_DIR": str(workdir.root), "BLITZ_CHECKOUT": str(workdir.origin)}
        writable, readable = [], []
        if hook.plugin_root:
            writable.append(data := self.state / "data" / Path(hook.plugin_root).name)
            readable.append(real(Path(hook.plugin_root)))
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            variables |= {"CLAUDE_PLUGIN_ROOT": hook.plugin_root, "CLAUDE_PLUGIN_DATA": str(data)}
        line, sandbox = self._line(hook, variables), workdir.sandbox
        if hook.owner == "user":
            return replace(workdir, env={**self.caller_env, **workdir.env, **variables}), line
        if sandbox:
            writable.append(home := self._own_home())
            # Only the hook is told. The sandbox finds the package caches by the real home.
            line = f"export HOME={shlex.quote(str(home))}; {line}"
            readable += [real(link) for name in _SCRIPT_FOLDERS if (link := home / ".claude" / name).exists()]
            frozen = list(sandbox.policy.frozen)
            # A project's hooks keep logs beside their scripts. A deny rule's entry for the folder stays.
            if not hook.plugin_root and (scripts := workdir.root / HOOK_SCRIPTS) in frozen:
                frozen.remove(scripts)
                frozen += islice(filter(_is_script, scripts.rglob("*")), _MAX_SCRIPTS)
            policy = replace(
                sandbox.policy,
                writable=[*sandbox.policy.writable, *writable],
                readable=[*sandbox.policy.readable, *readable],
                frozen=frozen,
            )
            sandbox = replace(sandbox, policy=policy)
        return replace(workdir, env={**workdir.env, **variables}, sandbox=sandbox), line

    def _line(self, hook: Hook, variables: Mapping[str, str]) -> str:
        def value(found: re.Match[str]) -> str:
            return variables.get(found[1], found[0])

        if hook.args is not None:
            words = (
                self._with_checkouts_scripts(word, "${BLITZ_CHECKOUT}/")
                for word in (hook.command, *hook.args)
            )
            return shlex.join(_PLACEHOLDER.sub(value, word) for word in words)
        # Claude Code fills these in even between single quotes. Any other value is left to the shell.
        return _PLACEHOLDER.sub(
            lambda found: value(found) if shlex.quote(value(found)) == value(found) else found[0],
            self._with_checkouts_scripts(hook.command, '"${BLITZ_CHECKOUT}"/'),
        )

    def _with_checkouts_scripts(self, text: str, checkout: str) -> str:
        """A worktree lacks the scripts that are not committed, so those are run from the user's checkout."""
        root, origin = self.workdir.root, self.workdir.origin

        def relocated(found: re.Match[str]) -> str:
            if not origin or kind(root / found["path"]) or kind(real(origin / found["path"])) != stat.S_IFREG:
                return found[0]
            if "$" in found["root"]:
                return found[0].replace("CLAUDE_PROJECT_DIR", "BLITZ_CHECKOUT")
            return checkout + found["path"]

        return _PROJECT_PATH.sub(relocated, text)

    def _own_home(self) -> Path:
        """A home of links to the real one's entries, but with its own `.claude`, where hooks keep notes."""
        home = self.state / "home"
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (home / ".claude").mkdir()
        links = {
            home / each.name: each for each in entries(Path(self.workdir.env.get("HOME") or Path.home()))
        }
        for each in entries(config_folder(self.caller_env)):
            if each.name in _SCRIPT_FOLDERS:
                links[home / ".claude" / each.name] = each
        for link, entry in links.items():
            with suppress(FileExistsError):
                link.symlink_to(entry)
        return home


def _is_script(path: Path) -> bool:
    return path.is_file() and (path.suffix in _SCRIPT_SUFFIXES or os.access(path, os.X_OK))


async def _run(
    workdir: Workdir, line: str, keep: Sequence[int], seconds: float
) -> tuple[Command, int | None]:
    command = start_command(workdir, line, workdir.limits, access=Access.SANDBOX, keep=keep)
    await _see_out(command, seconds)
    return command, command.exit_code


async def _run_on_host(
    workdir: Workdir, line: str, keep: Sequence[int], seconds: float
) -> tuple[Command, int | None]:
    """Returns once the hook's shell has ended. What it left running has the rest of the time."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        line = f"( {line}\n) {theirs.fileno()}>&-; echo $? >&{theirs.fileno()}"
        command = start_command(
            workdir, line, workdir.limits, access=Access.HOST, keep=[*keep, theirs.fileno()], background=True
        )
        ending = asyncio.create_task(_see_out(command, seconds))
        status = asyncio.ensure_future(asyncio.get_running_loop().sock_recv(ours, 16))
        _lingering.add(ending)
        ending.add_done_callback(_lingering.discard)
        try:
            await asyncio.wait([ending, status], return_when=asyncio.FIRST_COMPLETED)
            # With nothing left behind it ends at once, and then all of its output has been read.
            await asyncio.wait([ending], timeout=_LAST_OUTPUT_SECONDS)
        except asyncio.CancelledError:
            await command.stop()
            raise
        finally:
            status.cancel()
        if ending.done():
            ending.result()
        return command, int(status.result()) if status.done() else command.exit_code


async def _see_out(command: Command, seconds: float) -> None:
    try:
        await command.wait(seconds)
    finally:
        await command.stop()
