import pytest

from blitz.paths import Home
from blitzd.core.caller import Caller
from blitzd.library.catalogue import Library
from blitzd.tools.registry import TOOLS, tools_of_agent


class Disk:
    """A user's folders and a project's, under `user`, `blitz` and `shop`."""

    def __init__(self, root):
        self.root = root
        self.home = Home(root / "blitz")
        self.shell = Caller(root / "shop", root / "shop", {"HOME": str(root / "user")})
        self.library = Library(self.home)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def put(self, front, folder="blitz/agents", name="a"):
        return self.write(f"{folder}/{name}.md", f"---\n{front}\n---\nWork.\n")

    def read(self):
        return self.library.read(self.shell)

    def load(self, front, folder="blitz/agents"):
        self.put(front, folder)
        return self.read().require("a")

    def tools(self, front, folder="blitz/agents"):
        return [tool.name for tool in tools_of_agent(self.load(front, folder), TOOLS)]


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path.resolve())
