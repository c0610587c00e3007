"""A tiny repository with one dependency and one failing test."""

import shutil
import subprocess
import venv
from importlib.resources import files
from pathlib import Path

from blitz.errors import BlitzError

TEST_COMMAND = [".venv/bin/python", "-m", "unittest"]

_REPLIES = ("fix.yaml", "discount.yaml", "shipping.yaml", "rounding.yaml")
_FILES = {
    ".gitignore": ".venv/\n__pycache__/\n",
    "requirements.txt": "demo-money==1.0\n",
    "cart.py": '''\
def total(items):
    """The price in cents of a cart of (price, quantity) pairs."""
    return sum(price for price, quantity in items)
''',
    "test_cart.py": """\
import unittest

from demo_money import dollars

from cart import total


class TotalTest(unittest.TestCase):
    def test_empty_cart(self):
        self.assertEqual(total([]), 0)

    def test_quantities_count(self):
        self.assertEqual(total([(250, 2), (100, 3)]), dollars(8))
""",
}


def create_project(folder: Path, env: dict[str, str], *, with_replies: bool = False) -> None:
    """`with_replies` adds the files of scripted models, for the tutorial."""
    if not shutil.which("git", path=env.get("PATH")):
        raise BlitzError("the demo needs git. Install it, and try again.")
    folder.mkdir(parents=True)
    for name, text in _FILES.items():
        (folder / name).write_text(text)
    if with_replies:
        (folder / "replies").mkdir()
        for name in _REPLIES:
            (folder / "replies" / name).write_text((files(__package__) / name).read_text())
    _install_dependency(folder / ".venv")
    settings = {"user.name": "Blitz demo", "user.email": "demo@example.invalid", "commit.gpgSign": "false"}
    configure = [["config", key, value] for key, value in settings.items()]
    for command in (["init", "-b", "main"], *configure, ["add", "."], ["commit", "-m", "Add the cart"]):
        subprocess.run(["git", *command], cwd=folder, env=env, check=True, capture_output=True)


def _install_dependency(virtualenv: Path) -> None:
    """Write the package's file directly, since pip would need the network."""
    venv.create(virtualenv, symlinks=True)
    site = next(virtualenv.glob("lib/*/site-packages"))
    (site / "demo_money.py").write_text("def dollars(amount):\n    return amount * 100\n")


def tests_pass(folder: Path, env: dict[str, str]) -> bool:
    """Restore the original tests, which the agent may have edited, and return whether they pass."""
    (folder / "test_cart.py").write_text(_FILES["test_cart.py"])
    return subprocess.run(TEST_COMMAND, cwd=folder, env=env, capture_output=True).returncode == 0
