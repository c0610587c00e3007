"""Files that hold both code and tests: manifests with the runner's settings, and Rust source."""

import configparser
import io
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import zip_longest
from typing import Any

import tomlkit

_Table = dict[str, Any]
_CHECKERS = "pytest coverage tox nox ruff mypy pyright pylint poe taskipy hatch.envs pdm.scripts"
_TEST_KEYS = {
    "pyproject.toml": [
        *(f"tool.{name}" for name in _CHECKERS.split()),
        "project.entry-points.pytest11",
        "tool.poetry.plugins.pytest11",
    ],
    "Cargo.toml": [
        *("test", "lints", "workspace.lints", "workspace.default-members", "workspace.exclude"),
        *("package.autotests", "lib.test", "lib.doctest", "lib.harness"),
    ],
    "package.json": [
        "scripts",
        "jest",
        "mocha",
        "ava",
        "vitest",
        "tap",
        "c8",
        "nyc",
        "eslintConfig",
        "config",
    ],
    "setup.cfg": ["tool:pytest", "pytest", "tox:tox", "testenv", "flake8", "mypy", "coverage:report"],
}
_RUST_TEST = re.compile(r"^[ \t]*#\[(cfg\((all\(|any\()?test\b|(\w+::)*test\b|rstest\b)", re.MULTILINE)
_RUST_ATTRIBUTES = re.compile(r"(^[ \t]*(#\[|///).*\n)*\Z", re.MULTILINE)
_RUST_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|b?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\[^']+|\\'|[^'\\])'|[{};\[\]]""", re.DOTALL
)


def is_mixed(path: str) -> bool:
    return path.endswith(".rs") or posixpath.basename(path) in _TEST_KEYS


def with_tests_of(path: str, code: str, tests: str) -> str:
    """A file with the code of one version and the tests of another. `code` itself, if their tests agree.

    Raises ValueError if a version can't be read.
    """
    if path.endswith(".rs"):
        (own_code, own_tests), (other_code, other_tests) = _split_rust(code), _split_rust(tests)
        if " ".join(own_tests).split() == " ".join(other_tests).split():
            return code
        if " ".join(own_code).split() == " ".join(other_code).split():
            return tests
        # Each test goes where one was, since it may be inside a module. Any more go at the end.
        return "".join(
            map("".join, zip_longest(own_code, [f"{test}\n" for test in other_tests], fillvalue=""))
        )
    load, dump = _FORMATS[posixpath.splitext(path)[1]]
    ours, theirs = load(code.removeprefix("\ufeff")), load(tests.removeprefix("\ufeff"))
    mixed = deepcopy(ours)
    for key in _TEST_KEYS[posixpath.basename(path)]:
        _copy_key(key.split("."), theirs, mixed)
    if _pruned(mixed) == _pruned(ours):
        return code
    return tests if _pruned(mixed) == _pruned(theirs) else dump(mixed)


def _copy_key(key: list[str], source: Any, target: Any) -> None:
    if not isinstance(source, dict) or not isinstance(target, dict):
        raise ValueError(f"{key[0]} is in no table")
    first, *rest = key
    if rest and (first in source or first in target):
        _copy_key(rest, source.get(first, {}), target.setdefault(first, {}))
    elif first in source:
        target[first] = source[first]
    else:
        target.pop(first, None)


def _pruned(value: Any) -> Any:
    """Without empty tables."""
    if not isinstance(value, dict):
        return value
    return {name: pruned for name, each in value.items() if (pruned := _pruned(each)) != {}}


def _split_rust(text: str) -> tuple[list[str], list[str]]:
    """The items that are tests, second, and the code before, between and after them."""
    code, tests, done = [], [], 0
    for start, end in _rust_tests(text):
        code.append(text[done:start])
        tests.append(text[start:end])
        done = end
    return [*code, text[done:]], tests


def _rust_tests(text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while found := _RUST_TEST.search(text, end):
        attributes = _RUST_ATTRIBUTES.search(text, max(end, found.start() - 2000), found.start())
        depth = 0
        for token in _RUST_TOKEN.finditer(text, found.start()):
            depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(token[0], 0)
            if depth == 0 and token[0] in ("}", ";"):
                break
        else:
            raise ValueError("a test has no end")
        end = token.end()
        yield attributes.start() if attributes else found.start(), end


def _load_ini(text: str) -> _Table:
    parser = configparser.RawConfigParser()
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError(error) from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _dump_ini(table: _Table) -> str:
    parser, text = configparser.RawConfigParser(), io.StringIO()
    parser.read_dict(table)
    parser.write(text)
    return text.getvalue()


_FORMATS: dict[str, tuple[Callable[[str], _Table], Callable[[_Table], str]]] = {
    ".toml": (tomllib.loads, tomlkit.dumps),
    ".json": (lambda text: json.loads(text or "{}"), lambda table: json.dumps(table, indent=2) + "\n"),
    ".cfg": (_load_ini, _dump_ini),
}
