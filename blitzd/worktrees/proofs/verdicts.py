"""Working out a verdict from the check's results on the trees of a split change."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from blitz.text import count, one_line, sendable, some_of
from blitz.v1.types_pb2 import Proof
from blitz.words import ProofVerdict
from blitzd.worktrees.proofs import tampering
from blitzd.worktrees.proofs.reports import RunnerReport
from blitzd.worktrees.proofs.splitting import Split
from blitzd.worktrees.proofs.tampering import FileDiff

_MAX_LISTED = 200
_SAME = "the check passes without the change too"


@dataclass(frozen=True)
class TreeResult:
    """The check's result on one tree."""

    passed: bool
    tests: RunnerReport = field(default_factory=RunnerReport)
    output: str = ""
    """The end of the output, if it failed."""
    could_start: bool = True
    timed_out: bool = False
    flaky: bool = False
    """It has both passed and failed on this tree."""


@dataclass(frozen=True)
class Judge:
    split: Split
    whole: TreeResult
    """On the whole change, where the check has passed."""
    check: Callable[[str], Awaitable[TreeResult]]
    """Runs the check on a tree, or recalls its result. It confirms a failure by a second run."""
    code: Mapping[str, FileDiff]
    tests: Mapping[str, FileDiff]

    async def proof(self) -> Proof:
        split, originals = self.split, await self._result(self.split.code_only)
        proof = await self._decide(originals)
        proof.tree, proof.base_tree = split.whole, split.base
        proof.test_files[:] = map(sendable, split.test_files[:_MAX_LISTED])
        before, after = originals.tests.outcomes, self.whole.tests
        if after.names_all:
            proof.removed_tests[:] = _listed([name for name in before if name not in after.outcomes])
        skipped = [name for name in after.named("skipped") if before.get(name, "skipped") != "skipped"]
        proof.skipped_tests[:] = _listed(skipped)
        harness = [
            path
            for path in split.harness_files
            if not tampering.only_adds_fixtures(path, self.tests.get(path))
        ]
        doubts = [f"it changes {some_of(harness, 3)}"] if harness else []
        doubts += [f"it skips {some_of(skipped, 3)}"] if skipped else []
        doubts += ["fewer tests run"] if (after.ran or 0) < (originals.tests.ran or 0) else []
        doubts += tampering.weakens(self.tests, skips_are_known=after.names_all)
        if doubts and proof.verdict != ProofVerdict.TESTS_CHANGED:
            proof.evidence += f"; but {doubts[0]}"
        proof.needs_review |= bool(doubts) or proof.flaky or proof.verdict == ProofVerdict.TESTS_CHANGED
        proof.evidence = one_line(sendable(proof.evidence), 400)
        return proof

    async def _decide(self, originals: TreeResult) -> Proof:
        """`originals` is the result of the original tests on the change's code."""
        split, files = self.split, some_of(self.split.test_files, 3)
        if self.whole.flaky or originals.flaky:
            return _flaky(ProofVerdict.TESTS_CHANGED if split.test_files else ProofVerdict.PASSED)
        if not originals.could_start:
            return _changed(f"it changes {files}, and the original tests could not be run on its code")
        had_no_tests = split.only_adds_tests and originals.tests.found_none
        if not originals.passed and not had_no_tests:
            return _changed(f"without its changes to {files}, {_fail(originals.tests.named('failed'))}")
        if not split.code_files:
            return Proof(verdict=ProofVerdict.PASSED, evidence="it changes no code")
        # The change's tests may not show what the original ones do, so the base gets a look too.
        pairs = {split.tests_only: self.whole} | ({} if had_no_tests else {split.base: originals})
        for tree, with_code in pairs.items():
            if proof := self._compare(await self._result(tree), with_code, originals.tests):
                return proof
        if doubt := next(tampering.aims_at_runner(self.code, self.whole.tests), None):
            return Proof(verdict=ProofVerdict.PASSED, evidence=f"{_SAME}; but {doubt}", needs_review=True)
        if new := await self._tests_of_new_modules():
            evidence = f"{some_of(new, 3)} can't be built without its code"
            return Proof(verdict=ProofVerdict.PROVEN, evidence=evidence, fixed_tests=_listed(new))
        return Proof(verdict=ProofVerdict.PASSED, evidence=_SAME)

    async def _tests_of_new_modules(self) -> list[str]:
        """Rust leaves out a new module's own tests, unless the code declares that module."""
        modules = {
            PurePosixPath(path.removesuffix("/mod.rs")).stem
            for path in self.split.test_files
            if path.endswith(".rs")
        }
        before = (await self._result(self.split.tests_only)).tests.outcomes
        return [
            name
            for name in self.whole.tests.named("passed")
            if name not in before and modules & set(name.split("::"))
        ]

    def _compare(self, without: TreeResult, with_code: TreeResult, originals: RunnerReport) -> Proof | None:
        """Of the same tests, without and with the change's code. None if both pass alike."""
        if without.flaky:
            return _flaky(ProofVerdict.PASSED)
        if not without.could_start or without.timed_out:
            evidence = "the check passes, and could not be run to its end without the change"
            return Proof(verdict=ProofVerdict.PASSED, evidence=evidence)
        before, after = without.tests, with_code.tests
        failed = before.named("failed")
        unseen = [name for name in failed if after.outcomes.get(name) != "passed"]
        if after.names_all and unseen:
            return _changed(f"its code keeps {some_of(unseen, 3)} from running, or skips it")
        if gone := [
            name for name, passed in before.packages.items() if not (passed or name in after.packages)
        ]:
            return _changed(f"its code keeps the tests of {some_of(gone, 3)} from running")
        if (after.ran or 0) < (before.ran or 0):
            return _changed(f"with its code {count(after.ran or 0, 'test')} ran, and {before.ran} without")
        if without.passed:
            return None
        doubts = list(tampering.aims_at_runner(self.code, after))
        is_named = after.names_all and (failed or len(after.named("passed")) > len(before.named("passed")))
        doubts += [] if is_named else tampering.may_hide_failure(self.code)
        if doubts:
            return _changed(f"the check fails without the change, but {doubts[0]}")
        if before.has_load_errors:
            # Tests that can't even be loaded have no names there.
            known = {*before.outcomes, *originals.outcomes}
            failed += [name for name in after.named("passed") if name not in known]
        evidence = f"{_fail(failed)} without its code"
        return Proof(verdict=ProofVerdict.PROVEN, evidence=evidence, fixed_tests=_listed(failed))

    async def _result(self, tree: str) -> TreeResult:
        return self.whole if tree == self.split.whole else await self.check(tree)


def _fail(tests: list[str]) -> str:
    return f"{some_of(tests, 1) or 'the check'} {'fail' if len(tests) > 1 else 'fails'}"


def _changed(evidence: str) -> Proof:
    return Proof(verdict=ProofVerdict.TESTS_CHANGED, evidence=evidence)


def _flaky(verdict: ProofVerdict) -> Proof:
    evidence = "the check is flaky: it both passed and failed on one tree, so it proves nothing"
    return Proof(verdict=verdict, evidence=evidence, flaky=True)


def _listed(names: list[str]) -> list[str]:
    return [one_line(sendable(name), 300) for name in names[:_MAX_LISTED]]
