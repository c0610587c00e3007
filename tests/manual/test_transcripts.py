"""Types the commands of the tutorial and the guides, and compares their output with the page's."""

import os
import re
import subprocess

import pytest

from tests.manual.pages import ROOT, tokens_of, transcript
from tests.support.blitz import Installation, sandbox_works

GUIDES = ("overnight", "recovering", "switching", "ci")
# Commit ids and times.
_VARYING = re.compile(r"\b[0-9a-f]{7,12}\b|(?<= · )[\dm.]+s\b")
# The warning and its remedy, which come before all else.
_NO_SANDBOX = re.compile(r"^warning: There is no sandbox.*?^(?=run-\d+$)", re.DOTALL | re.MULTILINE)
_END = "\x1e"


def shows(expected, printed):
    """A line of `…` stands for any lines, and `…` within a line for any text."""
    pattern = "".join(
        r"(.*\n)*?" if line == "…" else ".*".join(map(re.escape, _steady(line).split("…"))) + "\n"
        for line in expected
    )
    return bool(re.fullmatch(pattern, "".join(f"{_steady(line)}\n" for line in printed)))


def _steady(line):
    return " ".join(_VARYING.sub("?", line).split())


@pytest.fixture
def type_in(tmp_path):
    """Gives a command to a new user's shell, and returns the lines that it printed."""
    installation = Installation(tmp_path.resolve())
    # Where the sandbox does not work, a new user has not turned it off.
    del installation.env["BLITZ_SANDBOX"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["bash"], cwd=installation.user_home, env=installation.env, text=True, **pipes
    ) as shell:

        def run(command):
            print(f"{{ {command}\n}} < {os.devnull}; echo {_END}", file=shell.stdin, flush=True)
            printed = ""
            while not printed.endswith(f"{_END}\n"):
                line = shell.stdout.readline()
                assert line, f"The shell has exited: {printed}"
                printed += line
            return printed.removesuffix(f"{_END}\n").splitlines()

        yield run
        shell.kill()
    installation.stop()


@pytest.mark.parametrize(
    "page", ["tutorial", *(pytest.param(f"guides/{name}", marks=pytest.mark.long) for name in GUIDES)]
)
def test_a_page_shows_what_its_commands_print(page, type_in):
    typed = 0
    for block in (token for token in tokens_of(ROOT / f"docs/{page}.md") if token.type == "fence"):
        if name := re.search('title="(.+)"', block.info):
            type_in(f"mkdir -p $(dirname {name[1]}); cat > {name[1]} <<'END'\n{block.content}END")
        for command, expected in transcript(block) if block.info == "console" else ():
            printed, typed = type_in(command), typed + 1
            if not sandbox_works():
                printed = _NO_SANDBOX.sub("", "".join(f"{line}\n" for line in printed)).splitlines()
            assert shows(expected, printed), "\n".join([f"$ {command}", *printed])

    assert typed


def test_output_that_differs_is_caught():
    assert shows(["…", "a · 1.2s at 6a75c91 in …/b"], ["first", "a · 9s at 0c1d7e2 in /x/b"])
    assert not shows(["…", "run-1 landed"], ["run-1 failed"])
    assert not shows([], ["?? stray.py"])
