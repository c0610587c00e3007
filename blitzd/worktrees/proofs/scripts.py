"""The files that a check's command runs, followed through shell scripts, make and a package's scripts."""

import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import pairwise

from blitzd.policy.shell.parser import parse_line
from blitzd.worktrees.proofs.conventions import SOURCE

_INTERPRETER = re.compile(r"(ba|z|da)?sh|source|\.|python[\d.]*|node|deno|bun|tsx|ts-node|ruby|perl|php|run")
_INTERPRETER_VARIABLE = re.compile(r""""?\$[({]?\w*(PY|PYTHON\d?|NODE|SHELL|BASH|RUBY|PERL)\b[)}]?"?""")
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile")
_TASK_FILES = {
    "make": _MAKEFILES,
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile",),
    "tsc": ("tsconfig.json",),
    **dict.fromkeys(["npm", "pnpm", "yarn", "bun", "npm-run-all", "run-s", "run-p"], ("package.json",)),
}
_NAMES_SETTINGS = {"-c", "-f", "-r", "--config", "--config-file", "--rcfile", "--require", "--import"}
_NAMES_FOLDER = {"-C", "--directory", "--prefix", "--cwd", "--dir"}
_RULE = re.compile(
    r"^([^\s:=#][^:=\n]*)::?(?!=)([^\n]*)((?:\n(?:\t.*|#.*|if.*|else.*|endif.*|$))*)", re.MULTILINE
)
_ASSIGNMENT = re.compile(r"^(?:export +)?(\w+) *[:?]*= *(.*)", re.MULTILINE)
_MAX_READS = 60
_MAX_LINES = 300


async def scripts_of(command: str, files: Collection[str], read: Callable[[str], Awaitable[str]]) -> set[str]:
    """The files among `files` that the command runs or takes settings from, and those that they run."""
    found: set[tuple[str, tuple[str, ...]]] = set()
    lines, folders = [command], {""}
    while lines and len(found) < _MAX_READS:
        line = parse_line(_INTERPRETER_VARIABLE.sub("run", lines.pop()))
        folders |= {word.text for word in line.folders}
        for words in (tuple(word.text for word in part.words) for part in line.parts):
            named = {word for before, word in pairwise(words) if before in _NAMES_FOLDER}
            places = {posixpath.join(folder, each) for folder in folders for each in named} or folders
            paths = {
                posixpath.normpath(posixpath.join(folder, name))
                for folder in places
                for name in _run_by(words)
            }
            for path in sorted(path for path in paths if path in files and (path, words) not in found):
                found.add((path, words))
                folders.add(posixpath.dirname(path))
                lines += _commands_in(path, await read(path), words)[:_MAX_LINES]
    return {path for path, _ in found}


def _run_by(words: Sequence[str]) -> Iterator[str]:
    """Names of files that a command may run. A file that it is only given to look at is not among them."""
    if words and "/" in words[0]:
        yield words[0]
    runs_next = False
    for before, word in pairwise(["", *words]):
        name = posixpath.basename(word)
        yield from _TASK_FILES.get(name, ())
        if before == "-m":
            yield from (word.replace(".", "/") + ending for ending in (".py", "/__main__.py"))
        elif before in _NAMES_SETTINGS or (runs_next and not word.startswith("-")):
            # `$(dirname "$0")/lib.sh` is beside the script.
            yield from (word, name) if "$" in word else (word,)
        if word.partition("=")[0] in _NAMES_SETTINGS:
            yield word.partition("=")[2]
        runs_next = bool(_INTERPRETER.fullmatch(name)) or (runs_next and word.startswith("-"))


def _commands_in(path: str, text: str, words: Sequence[str]) -> list[str]:
    """`words` are those of the command that reads the file, and so name its targets."""
    if path.endswith("package.json"):
        with suppress(ValueError, AttributeError, TypeError):
            wanted = [
                f"{hook}{'test' if word == 't' else word}" for word in words for hook in ("pre", "", "post")
            ]
            scripts = json.loads(text.removeprefix("\ufeff")).get("scripts", {})
            return [
                str(line) for name, line in scripts.items() if any(fnmatchcase(name, each) for each in wanted)
            ]
        return []
    if SOURCE.search(path) and not path.endswith("sh"):
        return []
    includes = [
        f"make -f {name} {' '.join(words[1:])}" for name in re.findall(r"(?m)^-?include\s+(\S+)", text)
    ]
    if posixpath.basename(path) in _MAKEFILES or path.endswith(".mk"):
        text = _recipes(text.replace("\r\n", "\n").replace("\\\n", " "), words)
    return [*includes, *(line for each in text.splitlines() if (line := each.strip().lstrip("@-+ ")))]


def _recipes(makefile: str, words: Sequence[str]) -> str:
    """Those of the targets that the words name, or else of the first, and of their prerequisites."""
    variables = {"MAKE": "make", **dict(_ASSIGNMENT.findall(makefile))}

    def expanded(text: str) -> str:
        return re.sub(r"\$[({](\w+)[)}]", lambda found: variables.get(found[1], f"${found[1]}"), text)

    rules = [[expanded(expanded(part)) for part in rule] for rule in _RULE.findall(makefile)]
    targets = [name for names, _, _ in rules for name in names.split() if not name.startswith(".")]
    wanted, recipes = [word for word in words if word in targets] or targets[:1], []
    for target in wanted:
        for names, needs, recipe in rules:
            if target in names.split():
                wanted += [name for name in needs.partition(";")[0].split() if name not in wanted]
                recipes += [needs.partition(";")[2], recipe]
    return "\n".join(recipes)
