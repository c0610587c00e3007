"""Finding out that a check can't start, before a model is paid to make it pass."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from blitz.words import Access
from blitzd.policy.shell.model import Part
from blitzd.policy.shell.parser import parse_line
from blitzd.sandbox.workdir import Workdir
from blitzd.worktrees.checks import run_command
from blitzd.worktrees.dependencies.projects import read_json, table

_SECONDS = 120
_MISSING = 97
_MAX_PROBES = 8
# With these constructs, a program may be optional, or be defined by the line itself.
_BRANCHES = re.compile(r"\|\||\(\)|\bPATH=|(^|[;&|(\n])\s*(if|case|for|while|until|function|alias|eval)\s")
_LEADING_CDS = re.compile(r"""[\s(]*((?:cd\s+(?:'[^']*'|[^\s;&|$`"']+)\s*(?:&&|;)\s*)*)""")
_CHANGES_PROGRAMS = {"source", ".", "export", "install", "sync", "activate", "add"}
_BARE_FLAG = re.compile(
    r"-q|--(frozen|locked|offline|quiet|active|dev|isolated|all-\w+|no-(sync|dev)|[\w-]+=.*)"
)
_PYTHON_RUNNERS = {"pytest", "tox", "nox", "mypy", "ruff", "coverage", "nose2"}


class _Probe(NamedTuple):
    name: str
    command: str
    """Exits with _MISSING if there is no such program."""


async def missing_program(workdir: Workdir, check: str, prompt: str) -> str | None:
    """A program that the check needs and can't find. Only probes run, since the check may be slow.

    A script that the prompt names is not probed, since the agent may be meant to write it.
    """
    for probe in list(_probes(check, workdir.root, prompt))[:_MAX_PROBES]:
        ran = await run_command(workdir, "check", probe.command, _SECONDS, Access.SANDBOX)
        if ran.brief == f"exit {_MISSING}":
            return probe.name
    return None


def _probes(check: str, root: Path, prompt: str) -> Iterator[_Probe]:
    line = parse_line(check)
    parts = [part for part in line.parts if not part.passive and part.program != "cd"]
    if _BRANCHES.search(check) or not parts:
        return
    cds = leading[1] if (leading := _LEADING_CDS.match(check)) else ""
    folder = Path(*(word.text for word in parse_line(f"{cds}:").folders))
    if re.match(r"[\s(]*(cd|pushd)\s", check.lstrip(" (").removeprefix(cds)):
        return
    for probe in _first_probes(parts[0], root / folder, prompt):
        yield _Probe(probe.name, f"cd {shlex.quote(str(folder))} && {probe.command}")
    # The first command may build what the later ones run, but it puts nothing new on PATH.
    for earlier, part in pairwise(parts):
        if _CHANGES_PROGRAMS.intersection(word.text for word in earlier.words):
            return
        if "/" not in part.program:
            yield _lookup(part.program)


def _first_probes(part: Part, folder: Path, prompt: str) -> Iterator[_Probe]:
    words = [word.text for word in part.words]
    is_installed = re.search(r"(env|node_modules)/\.?bin/", part.program)
    if "/" in part.program and not is_installed and Path(part.program).stem.lower() in prompt.lower():
        return
    yield _lookup(part.program)
    if all(word.literal for word in part.words):
        yield from _inner_probes(words, folder)


def _inner_probes(words: Sequence[str], folder: Path) -> Iterator[_Probe]:
    """Probes for the program that a runner, such as `uv run`, would start."""
    match words:
        case ["uv" | "poetry", "run", *rest] | ["pnpm", "exec", *rest]:
            flags = list(takewhile(_BARE_FLAG.fullmatch, rest))
            inner, runner = rest[len(flags) :], [*words[:2], *flags]
            if inner and re.fullmatch(r"\w[\w-]*", inner[0]):
                for probe in (_lookup(inner[0]), *_inner_probes(inner, folder)):
                    yield _Probe(probe.name, shlex.join([*runner, "sh", "-c", probe.command]))
        case [python, "-m", module, *_] if "python" in Path(python).name and module in _PYTHON_RUNNERS:
            code = f"import importlib.util as u, sys; sys.exit(0 if u.find_spec('{module}') else {_MISSING})"
            yield _Probe(f"the module {module}", shlex.join([python, "-c", code]))
        case ["npm" | "pnpm" | "yarn", "test" as name] | ["npm" | "pnpm" | "yarn" | "bun", "run", name]:
            scripts = table(read_json(folder / "package.json"), "scripts")
            first = re.match(r"\s*([\w-]+)(\s|$)", script := str(scripts.get(name, "")))
            if first and not (
                _BRANCHES.search(script) or f"pre{name}" in scripts or (folder / ".pnp.cjs").exists()
            ):
                bins = ":".join(str(above / "node_modules/.bin") for above in (folder, *folder.parents))
                yield _Probe(first[1], f"PATH={shlex.quote(bins)}:$PATH; {_lookup(first[1]).command}")


def _lookup(program: str) -> _Probe:
    return _Probe(program, f"command -v -- {shlex.quote(program)} > /dev/null || exit {_MISSING}")
