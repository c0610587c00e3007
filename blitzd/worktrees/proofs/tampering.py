"""Signs in a diff that a change works on the check, and not on what is checked. They are all heuristics."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from blitzd.process.git import Git
from blitzd.worktrees.proofs.conventions import SOURCE
from blitzd.worktrees.proofs.reports import RunnerReport

_RUNNER = re.compile(
    r"""\b(_?pytest|unittest|doctest|PYTEST_\w+|AssertionError|TestCase|__debug__|builtins\.\w+\s*=)(?![\w-])
    | \b(inspect\.(stack|currentframe)|sys\.(_getframe|settrace|excepthook)|traceback\.extract_stack)\b
    | node:(test|assert) | (require\(|from\s)["']assert | \b(NODE_TEST_CONTEXT|JEST_WORKER_ID|VITEST|vitest)\b
    | NODE_ENV\W+test\b | \b(assert|expect)\.\w+\s*=[^=] | globalThis\.(expect|test|it|describe)\b
    | cfg(!|_attr)?\((not\(|any\(|all\()?test\b | macro_rules!\s*assert | \#\[(ignore|should_panic)
    | testing\.Testing\( | "-?test\.\w+" | "\.test" | runtime\.Caller | ["'](test_|_test\.go)["']
    | \b(argv|co_name|co_filename)\b.*test""",
    re.VERBOSE,
)
_BUILD_FILE = re.compile(
    r"(pom\.xml|\.gradle(\.kts)?|CMakeLists\.txt|vite\.config\.\w+|setup\.py|build\.rs)$"
)
_ABOUT_TESTS = re.compile(r"test|surefire|skip|ignore|exclude|fail|enabled", re.IGNORECASE)
_EARLY_EXIT = re.compile(
    r"\b(_exit|reallyExit)\(|\b(exit|Exit|SystemExit)\(0?\)|\batexit\b|process\.exitCode"
    r"|\bexit 0\b|raise SystemExit$"
)
_SILENCER = re.compile(
    r"\bnoqa\b|(type|pyright|mypy): ?ignore|pylint: ?disable|@ts-(ignore|nocheck|expect-error)|eslint-disable"
    r"|biome-ignore|nolint|#!?\[allow\(|pragma: no cover|(istanbul|[cv]8) ignore"
)
_DOC_ASSERTION = re.compile(r"\s*//[/!].*\bassert")
_CONFTEST_HOOK = re.compile(
    r"autouse|\bpytest_\w+|collect_ignore|\bsys\.|^[\w.]+\.\w+\s*=|^[\w.]+\(|\bskip|xfail"
)
_LAYOUT = re.compile(r"[\s,;'\"()]")
_CONTEXT_LINES = 20
_MAX_REWRAPPED = 200
_ASSERTION = re.compile(
    r"\b(assert|expect\(|should\b|require\.|t\.(Error|Fatal|Fail)|raises\b)", re.IGNORECASE
)
_SKIP = re.compile(
    r"\b(mark|pytest|unittest|it|test|describe|suite|context)\.(skip\w*|xfail|only|todo)\b|\bt\.Skip\w*\("
    r"|\b(skipTest|SkipTest|expectedFailure|xit|xdescribe)\b|\b(skip|todo): ?true|#\[ignore"
    r"|@(Disabled|Ignore|skip\w*)\b|//go:build"
)


@dataclass
class FileDiff:
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    removed_examples: list[str] = field(default_factory=list)
    """Those of `removed` that were part of a doctest."""

    def gain(self, pattern: re.Pattern[str]) -> int:
        """How many more lines match after the change than before."""
        added, removed = (
            sum(bool(pattern.search(line)) for line in each) for each in (self.added, self.removed)
        )
        return added - removed


async def diff_lines(git: Git, old: str, new: str) -> dict[str, FileDiff]:
    diffs: dict[str, FileDiff] = {}
    paths = await git.paths("diff-tree", "-r", "--name-only", old, new)
    patch = (
        await git.raw("diff-tree", "-r", f"-U{_CONTEXT_LINES}", "--text", "--no-renames", old, new)
        if paths
        else ""
    )
    # A file whose type changes has two sections under one heading.
    sections: dict[str, str] = {}
    for section in f"\n{patch}".split("\ndiff --git ")[1:]:
        heading = section.partition("\n")[0]
        sections[heading] = sections.get(heading, "") + section.partition("\n@@")[2] + "\n"
    for path, body in zip(paths, sections.values(), strict=True):
        lines = [line[:500] for line in body.split("\n")]
        added, removed = ([line[1:] for line in lines if line[:1] == sign] for sign in "+-")
        diffs[path] = FileDiff(added, removed, list(_removed_examples(lines)))
    return diffs


def _removed_examples(patch: list[str]) -> Iterator[str]:
    """An example runs from a prompt to a blank line or the end of its string."""
    is_inside = False
    for sign, line in ((line[:1], line[1:].strip()) for line in patch if line[:1] != "+"):
        is_inside = line.startswith(">>> ") or (is_inside and line not in ("", '"""', "'''", "```"))
        if sign == "-" and (is_inside or _DOC_ASSERTION.match(line)):
            yield line


def aims_at_runner(code: Mapping[str, FileDiff], report: RunnerReport) -> Iterator[str]:
    """Signs that code may change what the tests accept, however well each test is reported."""
    for path, diff in code.items():
        if _BUILD_FILE.search(path) and any(map(_ABOUT_TESTS.search, diff.added + diff.removed)):
            yield f"{path} changes how tests are built or run"
        elif SOURCE.search(path) and FileDiff(_code_of(diff.added), _code_of(diff.removed)).gain(_RUNNER) > 0:
            yield f"{path} refers to the test runner"
        elif _loses_example(diff) and _may_hold_tests(path, report):
            yield f"{path} changes an example that may be run as a test"


def may_hide_failure(code: Mapping[str, FileDiff]) -> Iterator[str]:
    """Signs that count only if no named test is seen to go from failing to passing."""
    for path, diff in code.items():
        if SOURCE.search(path) and diff.gain(_EARLY_EXIT) > 0:
            yield f"{path} can end the check early"
        elif SOURCE.search(path) and diff.gain(_SILENCER) > 0:
            yield f"{path} silences a checker"


def weakens(tests: Mapping[str, FileDiff], *, skips_are_known: bool) -> Iterator[str]:
    """An assertion may be moved or laid out anew. Any other edit of one needs a look."""
    lines = [_LAYOUT.sub("", line) for diff in tests.values() for line in diff.added]
    kept, joined = set(lines), "".join(lines)
    for path, diff in tests.items():
        gone = {_LAYOUT.sub("", line) for line in _code_of(diff.removed) if _ASSERTION.search(line)} - kept
        if len(gone) > _MAX_REWRAPPED or any(line not in joined for line in gone):
            yield f"it removes or changes assertions in {path}"
    if not skips_are_known and sum(diff.gain(_SKIP) for diff in tests.values()) > 0:
        yield "it skips tests"


def only_adds_fixtures(path: str, diff: FileDiff | None) -> bool:
    """Whether it is a conftest.py whose change can reach only the tests that ask for it."""
    if diff is None or posixpath.basename(path) != "conftest.py":
        return False
    return not (diff.removed or any(map(_CONFTEST_HOOK.search, diff.added)))


def _code_of(lines: list[str]) -> list[str]:
    return [line for line in lines if not re.match(r"\s*(#\s|//|\*)", line)]


def _loses_example(diff: FileDiff) -> bool:
    return not {line.strip() for line in diff.added}.issuperset(diff.removed_examples)


def _may_hold_tests(path: str, report: RunnerReport) -> bool:
    """A doctest is named after its file or, in an `__init__.py`, its folder."""
    stem = posixpath.basename(path.removesuffix("/__init__.py")).partition(".")[0]
    return not report.names_all or any(stem in re.split(r"\W", name) for name in report.outcomes)
