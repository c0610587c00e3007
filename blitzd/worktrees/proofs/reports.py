"""What a check says of each test: from JUnit XML, `go test`, TAP, and the usual runners' own output."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal
from xml.etree import ElementTree

Outcome = Literal["passed", "failed", "skipped"]

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_OUTCOMES: dict[str, Outcome] = {
    **dict.fromkeys(["ok", "pass"], "passed"),
    **dict.fromkeys(["not ok", "fail", "failed", "error"], "failed"),
    **dict.fromkeys(["skip", "skipped", "ignored", "todo", "expected failure"], "skipped"),
}
_TAP = re.compile(r"\s*(ok|not ok) \d+ (?:- )?(.*?)(?:\s+# (?i:(skip|todo)).*|\s+# time=.*)?")
_NAMED = [
    re.compile(r"\s*--- (?P<outcome>PASS|FAIL|SKIP): (?P<name>\S+).*"),
    re.compile(
        r"test (?P<name>.+?)(?: \(line \d+\))?(?: - should panic)? \.\.\. (?P<outcome>ok|FAILED|ignored).*"
    ),
    re.compile(r"\w+ \((?P<name>[\w.]+)\) \.\.\. (?P<outcome>ok|FAIL|ERROR|skipped|expected failure).*"),
    re.compile(r"(?P<outcome>FAIL|ERROR): \w+ \((?P<name>[\w.]+)\).*"),
]
_GO_PACKAGE = re.compile(r"(ok|FAIL) *\t(\S+)\s+(?!.*\[no tests to run\]).*")
# The closing lines of cargo, Jest and Vitest, pytest, and Mocha.
_SUMMARY = re.compile(r"test result: .*|\s*Tests:? .*|=* ?\d+ \w+.* in [\d.]+s.*|\s*\d+ (passing|failing).*")
_COUNT = re.compile(r"(\d+) (?:passed|failed|passing|failing)\b")
# Those of node and unittest.
_NODE_COUNT = re.compile(r"[#\u2139] (?:pass|fail) (\d+)")
_UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\n\n(?:OK|FAILED|NO TESTS RAN)(.*)", re.MULTILINE)
_UNITTEST_UNRUN = re.compile(r"(?:skipped|expected failures)=(\d+)")
# A module that could not be loaded is reported as a test, and is none.
_NO_TEST = re.compile(r"|unittest\.loader\..*|\S+\.[cm]?[jt]sx?")


@dataclass(frozen=True)
class RunnerReport:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """By the test's name. Some runners name only those that fail."""
    ran: int | None = None
    """How many tests passed or failed, if the runner says."""
    has_load_errors: bool = False
    """Some module of tests could not be loaded."""
    packages: dict[str, bool] = field(default_factory=dict)
    """Each Go package that ran tests -> whether it passed. Plain `go test` names no test that passes."""

    def named(self, outcome: Outcome) -> list[str]:
        return [name for name, each in self.outcomes.items() if each == outcome]

    @property
    def found_none(self) -> bool:
        return self.ran == 0 and not (self.outcomes or self.has_load_errors)

    @property
    def names_all(self) -> bool:
        """Whether a test that it does not name did not run."""
        return bool(self.named("passed")) and len(self.named("passed") + self.named("failed")) >= (
            self.ran or 0
        )


def read_report(output: str, report: bytes = b"", root: str = "") -> RunnerReport:
    """`report` is the content of a file that the runner wrote: JUnit XML, or any of the forms of output.

    `root` is the checkout's path. It is cut from names, which must be the same in every checkout.
    """
    is_xml = report.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
    text = output if is_xml or not report else report.decode("utf-8-sig", "replace")
    text = _COLOURS.sub("", text).replace("\r\n", "\n")
    lines = [line[:1000] for line in text.split("\n")]
    outcomes: dict[str, Outcome] = {}
    has_load_errors = False
    for name, outcome in _junit(report) if is_xml else _named_in(lines):
        if _NO_TEST.fullmatch(name):
            has_load_errors |= outcome == "failed"
        # Several tests may share a name, and then a failure counts.
        elif outcomes.get(name := name.replace(f"{root}/", "") if root else name) != "failed":
            outcomes[name] = outcome
    counts = list(_counts(text, lines))
    packages = {each[2]: each[1] == "ok" for line in lines if (each := _GO_PACKAGE.fullmatch(line))}
    found = RunnerReport(outcomes, sum(counts) if counts else None, has_load_errors, packages)
    if found.ran is None and (is_xml or found.named("passed")):
        return replace(found, ran=len(outcomes) - len(found.named("skipped")))
    return found


def _junit(report: bytes) -> Iterator[tuple[str, Outcome]]:
    with suppress(ElementTree.ParseError, ValueError, LookupError):
        for case in ElementTree.fromstring(report).iter("testcase"):
            tags, group, name = {child.tag for child in case}, case.get("classname"), case.get("name", "")
            outcome: Outcome = (
                "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
            )
            # Pytest gives a module that it could not collect an empty class.
            yield (
                f"{group}::{name}" if group else "" if group == "" and outcome != "passed" else name,
                outcome,
            )


def _named_in(lines: list[str]) -> Iterator[tuple[str, Outcome]]:
    for line in lines:
        if line.startswith("{"):
            with suppress(ValueError, KeyError, TypeError):
                event = json.loads(line)
                yield f"{event['Package']}::{event['Test']}", _OUTCOMES[event["Action"]]
        elif tap := _TAP.fullmatch(line):
            yield tap[2], _OUTCOMES[(tap[3] or tap[1]).lower()]
        elif found := next(filter(None, (form.fullmatch(line) for form in _NAMED)), None):
            yield found["name"], _OUTCOMES[found["outcome"].lower()]


def _counts(text: str, lines: list[str]) -> Iterator[int]:
    for total, details in _UNITTEST.findall(text):
        yield int(total) - sum(map(int, _UNITTEST_UNRUN.findall(details)))
    for line in lines:
        if node := _NODE_COUNT.fullmatch(line):
            yield int(node[1])
        elif _SUMMARY.fullmatch(line) and (counts := _COUNT.findall(line)):
            yield sum(map(int, counts))
