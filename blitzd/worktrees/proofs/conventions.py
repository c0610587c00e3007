"""Which files decide what a check runs and accepts: tests, their data, the runner's settings, and scripts."""

import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import suppress

from blitzd.policy.shell.parser import parse_line

_TESTS = re.compile(
    r"""(^|/) (tests?|specs?|__tests__|__mocks__|__snapshots__|__fixtures__|testdata|test[_-]data|fixtures
              |snapshots|goldens?|e2e|cypress|benches|integration[_-]tests?|unit[_-]?tests?|t
              |test[_-]?(utils?|helpers?|support|lib|kit)) /
    | (^|/) (test[_-][^/]*|tests?\.\w+|tests?[_-]?(utils?|helpers?|support)\.\w+|expected[^/]*) $
    | [._-] (tests?|specs?|unittest) \.\w+$ | (?-i:[a-z\d](Tests?|Spec|IT)) \.(java|kt|scala|cs|swift|php)$
    | \.(snap|golden|feature|bats|expected|ambr)$""",
    re.VERBOSE | re.IGNORECASE,
)
_HARNESS = re.compile(
    r"""(^|/) (conftest\.py | \.?pytest\.(ini|toml) | tox\.(ini|toml) | noxfile\.py | \.coveragerc
    | (site|user)customize\.py | [^/]*\.pth | (_?pytest|unittest|pluggy)(\.py|/.*)
    | (jest|vitest|karma|playwright|cypress|ava)[.-](config|setup|workspace|conf)\.[\w.]+ | setupTests\.\w+
    | \.(mocharc|nycrc|c8rc|taprc)[\w.]* | \.npmrc | \.yarnrc[\w.]* | bunfig\.toml | \.env\.test[\w.]*
    | node_modules/.* | \.venv/.* | \.cargo/config(\.toml)? | nextest\.toml | go\.work
    | \.rspec | phpunit\.xml[\w.]* | \.?ruff\.toml | \.?mypy\.ini | \.flake8 | \.?pylintrc
    | pyrightconfig\.json | \.eslint(rc|ignore)[\w.]* | eslint\.config\.\w+ | biome\.jsonc?
    | \.golangci\.\w+ | \.?clippy\.toml | \.pre-commit-config\.yaml )$""",
    re.VERBOSE,
)
SOURCE = re.compile(
    r"\.(pyi?|[cm]?[jt]sx?|vue|svelte|go|rs|rb|java|kts?|scala|swift|php|cs|[ch](pp|xx)?|cc|exs?|sh|bash|pl|lua)$"
)
_JUDGES = re.compile(
    r"""\btesting\.TB?\b | \b(?!fmt\b|log\b|errors\b|status\b)\w+\.(Errorf|Fatalf|FailNow)\(
    | ^\s*(import|from)\ (pytest|unittest)\b | \b(def|function|fn)\ (assert|expect)\w*\(
    | ["'](node:test|chai|vitest|@jest/globals)["']""",
    re.VERBOSE | re.MULTILINE,
)
_INTERPRETER = re.compile(r"(ba|z|da)?sh|source|\.|python[\d.]*|node|deno|bun|tsx|ts-node|ruby|perl|php|run")
_TASK_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile",),
    "tsc": ("tsconfig.json",),
}
_NAMES_SETTINGS = {"-c", "-f", "-r", "--config", "--config-file", "--rcfile", "--require", "--import"}
_RUNS_PACKAGE_SCRIPTS = {"npm", "pnpm", "yarn", "bun"}
_MAX_SCRIPTS = 30
_MAX_LINES = 300


def is_test(path: str) -> bool:
    """A test or its data, by the conventions of any ecosystem."""
    return bool(_TESTS.search(path))


def is_runner_config(path: str) -> bool:
    return bool(_HARNESS.search(path))


def can_fail_a_test(source: str) -> bool:
    """Whether it reports to a test runner, as a helper for assertions does."""
    return bool(_JUDGES.search(source))


async def scripts_of(command: str, files: Collection[str], read: Callable[[str], Awaitable[str]]) -> set[str]:
    """The files among `files` that the command runs or takes settings from, and those that they run."""
    found: set[str] = set()
    lines, folders = [command], {""}
    while lines and len(found) < _MAX_SCRIPTS:
        line = parse_line(lines.pop())
        folders |= {word.text for word in line.folders}
        names = [name for part in line.parts for name in _run_by([word.text for word in part.words])]
        paths = {posixpath.normpath(posixpath.join(folder, name)) for folder in folders for name in names}
        for path in sorted(paths.intersection(files) - found):
            found.add(path)
            folders.add(posixpath.dirname(path))
            lines += _commands_in(path, await read(path))[:_MAX_LINES]
    return found


def _run_by(words: Sequence[str]) -> Iterator[str]:
    """Names of files that a command may run. A file that it is only given to look at is not among them."""
    if "/" in words[0]:
        yield words[0]
    runs_next = False
    for before, word in zip(["", *words], words, strict=False):
        name = posixpath.basename(word)
        yield from _TASK_FILES.get(name, ())
        if name in _RUNS_PACKAGE_SCRIPTS:
            yield "package.json"
        if before == "-m":
            yield from (word.replace(".", "/") + ending for ending in (".py", "/__main__.py"))
        elif before in _NAMES_SETTINGS or (runs_next and not word.startswith("-")):
            # `$(dirname "$0")/lib.sh` is beside the script.
            yield from (word, name) if "$" in word else (word,)
        if word.partition("=")[0] in _NAMES_SETTINGS:
            yield word.partition("=")[2]
        runs_next = bool(_INTERPRETER.fullmatch(name)) or (runs_next and word.startswith("-"))


def _commands_in(path: str, text: str) -> list[str]:
    if path.endswith("package.json"):
        with suppress(ValueError, AttributeError, TypeError):
            scripts = json.loads(text).get("scripts", {})
            return [str(line) for name, line in scripts.items() if re.search("test|check|lint|^ci", name)]
        return []
    if SOURCE.search(path) and not path.endswith("sh"):
        return []
    includes = [f". {name}" for name in re.findall(r"(?m)^-?include\s+(\S+)", text)]
    return [*includes, *(line for each in text.splitlines() if (line := each.strip().lstrip("@-+ ")))]
