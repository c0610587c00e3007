import os
import subprocess
import sys
from pathlib import Path

import pytest

from blitzd.core.errors import ToolError
from blitzd.masking.detection import command_environment
from blitzd.process.command import Processes
from blitzd.process.output import Outputs
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import Result, Tool, ToolContext
from tests.support.tools import tool_context


class Bench:
    """A workspace, and calls made on it as the loop makes them."""

    def __init__(self, folder: Path) -> None:
        self.root = folder.resolve() / "work space"
        self.root.mkdir()
        self.seen: dict[str, str] = {}
        self.env = command_environment(
            {
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
                "HOME": str(folder),
                "GIT_CONFIG_NOSYSTEM": "1",
            }
        )
        self.workdir = Workdir(self.root, self.env, Outputs(folder / "outputs"), Processes(), self.seen, 120)

    @property
    def context(self) -> ToolContext:
        return tool_context(self.workdir)

    async def call(self, tool: Tool) -> Result:
        tool.effects(self.context)
        result = await tool.run(self.context)
        self.seen.update((file.path, file.digest) for file in result.files if not file.unseen)
        assert await self.workdir.outputs.fit(result.text) == result.text, (
            "tools cut their own output to size"
        )
        return result

    async def text(self, tool: Tool) -> str:
        return (await self.call(tool)).text

    async def error(self, tool: Tool) -> str:
        with pytest.raises((ToolError, OSError)) as caught:
            await self.call(tool)
        return str(caught.value)

    def write(self, name: str, content: str | bytes = "") -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def files(self) -> dict[str, bytes]:
        paths = {str(path.relative_to(self.root)): path for path in self.root.rglob("*") if path.is_file()}
        return {name: path.read_bytes() for name, path in paths.items() if not name.startswith(".git/")}

    def git(self, *arguments: str) -> str:
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.run(
            command, cwd=self.root, env=self.env, check=True, capture_output=True
        ).stdout.decode()


@pytest.fixture
async def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    await bench.workdir.processes.close()
