"""Running one hook's command: the user's own as it is, and any other in the sandbox."""

import asyncio
import os
import re
import shlex
import stat
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from blitz.text import format_duration
from blitz.words import Access
from blitzd.fs.paths import kind, real
from blitzd.policy.paths import HOOK_SCRIPTS
from blitzd.sandbox.private import entries
from blitzd.sandbox.workdir import Workdir, start_command
from blitzd.settings.hooks import Hook

_MAX_STDOUT_BYTES = 2**20
_PLACEHOLDER = re.compile(r"\$\{(CLAUDE_\w+|BLITZ_CHECKOUT)\}")
_PROJECT_PATH = re.compile(
    r"""(?P<root>\$\{?CLAUDE_PROJECT_DIR\}?"?/|(?<!\S)(?:\./)?(?=\.(?:claude|blitz)/))(?P<path>[\w./-]+)"""
)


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
            command = start_command(workdir, line, workdir.limits, access=self.access(hook), keep=keep)
            try:
                await command.wait(hook.seconds)
            finally:
                await command.stop()
            printed = os.pread(taken, _MAX_STDOUT_BYTES, 0).decode("utf-8-sig", "replace")
        stderr, code = await command.output.take(), command.exit_code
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
            policy = replace(
                sandbox.policy,
                writable=[*sandbox.policy.writable, *writable],
                readable=[*sandbox.policy.readable, *readable],
                frozen=[path for path in sandbox.policy.frozen if path != workdir.root / HOOK_SCRIPTS],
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
        for entry in entries(Path(self.workdir.env.get("HOME") or Path.home())):
            with suppress(FileExistsError):
                (home / entry.name).symlink_to(entry)
        return home
