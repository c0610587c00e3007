"""A sandboxed workspace. When the suite runs as root, each test of it also runs as an ordinary user."""

import concurrent.futures.thread  # noqa: F401  # The ordinary user may be unable to read Python's own files.
import encodings.idna  # noqa: F401
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from blitzd.masking.detection import command_environment
from blitzd.process.command import Processes
from blitzd.process.output import Outputs
from blitzd.process.watchdog import DEFAULT_LIMITS
from blitzd.sandbox.backend import Backend, find_backend
from blitzd.sandbox.policy import SandboxPolicy, credential_paths
from blitzd.sandbox.sandbox import Sandbox, SandboxSession
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import Result, ToolContext
from blitzd.tools.shell import ManageBackgroundProcess, RunShellCommand

NOBODY = 65534
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class Box:
    def __init__(self, folder: Path, backend: Backend) -> None:
        self.folder = folder
        self.home = folder / "home"
        self.root = self.home / "work space"
        self.root.mkdir(parents=True)
        self.blitz_home = self.home / ".blitz"
        self.backend = backend
        self.sandbox_session = SandboxSession(self.blitz_home / "sessions/1/tmp")
        self.outputs = Outputs(self.blitz_home / "sessions/1/outputs")
        self.outputs.folder.mkdir(parents=True)
        self.processes = Processes()
        self.link = None
        self.limits = DEFAULT_LIMITS
        self.env = command_environment({"PATH": SYSTEM_PATH, "HOME": str(self.home)})
        self.sandbox_policy = SandboxPolicy(
            self.root, [], [self.outputs.folder], credential_paths(self.home, {}), [], "ask"
        )
        self.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.com\n")

    def set(self, **sandbox_policy) -> None:
        self.sandbox_policy = replace(self.sandbox_policy, **sandbox_policy)

    def write(self, name: str, text: str = "") -> Path:
        path = Path(os.path.normpath(self.root / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def outside(self, command: str) -> str:
        """What the user does in their own terminal."""
        return subprocess.check_output(
            ["bash", "-ec", command], cwd=self.root, env=self.env, text=True
        ).strip()

    async def run(self, command: str, *, read_only: bool = False, **more) -> Result:
        return await RunShellCommand(command=command, **more).run(self._scope(read_only))

    async def ok(self, command: str, **more) -> str:
        result = await self.run(command, **more)
        assert not result.failed, result.text
        return result.text.removesuffix("\n[exit 0]")

    async def fails(self, command: str, **more) -> str:
        result = await self.run(command, **more)
        assert result.failed, f"{command}: {result.text}"
        return result.text

    async def start(self, command: str, until: str) -> str:
        text = await self.ok(command, background=True)
        read = ManageBackgroundProcess(action="read", id=list(self.processes.by_id)[-1], wait_seconds=60)
        while until not in text:
            assert text.endswith("running]"), text
            text += (await read.run(self._scope(False))).text
        return text

    def _scope(self, read_only: bool) -> ToolContext:
        sandbox = Sandbox(self.backend, self.sandbox_policy, self.sandbox_session)
        workdir = Workdir(
            self.sandbox_policy.workspace,
            self.env,
            self.outputs,
            self.processes,
            {},
            120,
            sandbox,
            worktree=self.link,
            limits=self.limits,
        )
        return ToolContext(workdir, Mock(), Mock(), read_only=read_only)


@pytest.fixture(params=["root", "ordinary user"] if os.getuid() == 0 else ["ordinary user"])
def user(request, monkeypatch):
    if os.getuid() != 0 or request.param == "root":
        yield
        return
    monkeypatch.setattr(sys, "executable", shutil.which("python3", path=SYSTEM_PATH))
    groups = os.getgroups()
    os.setgroups([])
    # The saved id is the way back. No program that is started inherits it.
    os.setresgid(NOBODY, NOBODY, 0)
    os.setresuid(NOBODY, NOBODY, 0)
    yield
    os.setresuid(0, 0, 0)
    os.setresgid(0, 0, 0)
    os.setgroups(groups)


@pytest.fixture
async def box(user, require):
    require("bwrap")
    with tempfile.TemporaryDirectory(prefix="blitz-test-", dir="/tmp") as folder:
        box = Box(Path(folder), await find_backend(os.environ, Path(folder)))
        yield box
        await box.processes.close()
        await box.sandbox_session.close()
