import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from blitzd.core.errors import ToolError
from blitzd.system.environment import command_environment
from blitzd.system.outputs import Outputs
from blitzd.system.place import Place
from blitzd.system.processes import Processes
from blitzd.tools.base import Result, Scope, Tool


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
        self.place = Place(self.root, self.env, Outputs(folder / "outputs"), Processes(), self.seen, 120)

    async def call(self, tool: Tool) -> Result:
        tool.effects(self.place)
        result = await tool.run(Scope(self.place, Mock()))
        self.seen.update((file.path, file.digest) for file in result.files if not file.unseen)
        assert await self.place.outputs.fit(result.text) == result.text, "tools cut their own output to size"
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
    await bench.place.processes.close()
