"""Telling tests, their data and the runner's settings from code, by each ecosystem's conventions."""

import re

_SOURCE_ENDINGS = (
    r"pyi?|[cm]?[jt]sx?|vue|svelte|go|rs|rb|java|kts?|scala|swift|php|cs|[ch](pp|xx)?|cc|exs?|sh|bash|pl|lua"
)
SOURCE = re.compile(rf"\.({_SOURCE_ENDINGS})$")
_TESTS = re.compile(
    r"""(^|/) (tests?|__tests__|__mocks__|__snapshots__|__fixtures__|cypress|(integration|unit)[_-]?tests?
              |test[_-]?(data|utils?|helpers?|support|lib|kit)) /
    | (^|/) (test[_-][^/]*|tests?\.\w+|tests?[_-]?(utils?|helpers?|support)\.\w+) $
    | [._-] (tests?|unittest) \.\w+$ | \.(spec|cy)\.\w+$
    | (?-i:[a-z\d](Tests?|Spec|IT)) \.(java|kt|scala|cs|swift|php)$
    | \.(snap|golden|feature|bats|expected|ambr)$""",
    re.VERBOSE | re.IGNORECASE,
)
_MAYBE_TESTS = re.compile(
    rf"""(?:^|/) (specs?|fixtures|snapshots|goldens?|e2e|benches|t) /
    | (?:^|/) (expected[^/.]*) [^/]*$ | ([^/]*[_-]spec) \.(?:{_SOURCE_ENDINGS})$""",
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
_JUDGES = re.compile(
    r"""\btesting\.TB?\b | \b(?!fmt\b|log\b|errors\b|status\b)\w+\.(Errorf|Fatalf|FailNow)\(
    | ^[\ \t]*(import|from)\ (pytest|unittest)\b | \b(def|function|fn)\ (assert|expect)\w*\(
    | ["'](node:test|chai|vitest|@jest/globals)["']""",
    re.VERBOSE | re.MULTILINE,
)
_DEFINES_TESTS = re.compile(
    r"""^(async\ )?def\ test\w*\(.*\n(.*\n){0,30}?[\ \t]+assert\b | ^class\ \w+\([\w.]*TestCase\)
    | ^[\ \t]*@Test\b | ^[\ \t]*(it|test|describe)\(["'`]""",
    re.VERBOSE | re.MULTILINE,
)


def is_test(path: str) -> bool:
    """A test or its data, by its name."""
    return bool(_TESTS.search(path) or _MAYBE_TESTS.search(path))


def doubtful_name(path: str) -> str:
    """The word that makes it a test, such as `fixtures`, if a product's own module may have that name too."""
    found = None if _TESTS.search(path) else _MAYBE_TESTS.search(path)
    return next(filter(None, found.groups())) if found else ""


def is_runner_config(path: str) -> bool:
    return bool(_HARNESS.search(path))


def defines_tests(source: str) -> bool:
    return bool(_DEFINES_TESTS.search(source))


def can_fail_a_test(source: str) -> bool:
    """Whether it reports to a test runner, as a helper for assertions does."""
    return bool(_JUDGES.search(source))
