"""The claims that a command line makes: one for each part, redirect and file that it names."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from blitz.words import Access, Verdict
from blitzd.core.effects import Execute
from blitzd.core.rules import Rule
from blitzd.policy.bounds import Bounds
from blitzd.policy.claims import Claim, Need, read_claim, write_claim
from blitzd.policy.line_paths import LinePaths
from blitzd.policy.shell.model import Part, Redirect
from blitzd.policy.shell.parsing import parse_line
from blitzd.policy.shell.patterns import Match, allows, catches, narrow_pattern
from blitzd.policy.shell.read_only import is_read_only, names_files, reads_beyond_arguments

_GIT_HANDLES_NAMES = {"add", "check-ignore", "commit", "ls-files", "status"}
_HANDLE_NAMES = {"find", "ls", "test", "[", "stat", "rsync"}
# A protected path, or the folder above one when nothing else in that folder is meant.
_PROTECTED_NAME = re.compile(
    r"(?<![\w.~/-])(?:\./)?(\.blitz\b|\.mcp\.json|\.(?:agents|claude|polyglot)(?=/(?:agents|workers|settings)\b|/?(?![\w./-])))",
    re.IGNORECASE,
)


class CommandLine:
    def __init__(self, execute: Execute, bounds: Bounds) -> None:
        self._execute = execute
        self._bounds = bounds
        self._line = parse_line(execute.command)
        self._contained = bounds.sandboxed and execute.access is not Access.HOST
        self._need = Need.CHANGE if bounds.sandboxed else Need.NO_SANDBOX
        self._paths = LinePaths(self._line, bounds)

    def claims(self) -> Iterator[Claim]:
        line, bounds = self._line, self._bounds
        online = self._contained and self._execute.access is Access.NETWORK
        if bounds.sandboxed and not self._contained:
            yield Claim(self._execute.command, Need.PERSON, "it would run outside the sandbox")
        if online and bounds.network == "off":
            yield Claim(self._execute.command, Need.NEVER, "sandbox.network is off")
        need = Need.NETWORK if online and bounds.network == "ask" else self._need
        if line.unclear:
            subject = f"what Blitz can't follow ({line.unclear})"
            yield Claim(subject, need, caught_by=self._might_catch_anything, allowed_by=_covers_any_command)
        harmless = [part.passive or self._is_harmless(part) for part in line.parts]
        if need is Need.NETWORK and all(harmless):
            # Something here wants the network, whatever it looks like.
            harmless = [part.passive for part in line.parts]
        for part, is_harmless in zip(line.parts, harmless, strict=True):
            yield _part_claim(part, Need.NOTHING if is_harmless else need)
            if not part.passive and names_files(part):
                yield from self._named_files(part)
        if line.unclear or line.redirects or not all(harmless):
            yield from self._might_create_protected(harmless)
        for redirect in line.redirects:
            yield from self._redirected(redirect)

    def _is_harmless(self, part: Part) -> bool:
        return is_read_only(part) and (self._bounds.sandboxed or self._paths.stays_in_workspace(part))

    def _named_files(self, part: Part) -> Iterator[Claim]:
        writes = not is_read_only(part)
        unknown = reads_beyond_arguments(part)
        for word in part.words[1:]:
            paths = self._paths.of(word)
            if part.name == "git" and paths is not None and ":" in word.text:
                # As in `git show HEAD:notes/plan.md`, which reads git's own copy.
                paths += self._paths.of(replace(word, text=word.text.rpartition(":")[2])) or ()
            unknown |= paths is None
            # It may well be a pattern or a name to leave out, as in `--exclude=.env`.
            aside = _only_handles_names(part) or word.text.startswith("-")
            for path in paths or ():
                yield self._mention(path, may_write=writes, aside=aside)
        if unknown:
            kinds = ("read", "write") if writes else ("read",)
            yield Claim(
                _spelled(part),
                Need.NOTHING,
                caught_by=lambda rule: self._might_catch(rule, kinds),
                incidental=True,
            )

    def _mention(self, path: Path, *, may_write: bool, aside: bool) -> Claim:
        bounds = self._bounds

        def caught_by(rule: Rule) -> Match:
            strength = {"read": Match.YES, "write": Match.MAYBE if may_write else Match.NO}.get(rule.name)
            if not strength or not rule.pattern or (aside and self._is_enforced(rule)):
                return Match.NO
            return strength if bounds.covers(rule, path, generously=True) else Match.NO

        if may_write and not (aside and self._contained) and bounds.is_protected(path):
            return replace(write_claim(path, bounds), caught_by=caught_by)
        return Claim(bounds.shown(path), Need.NOTHING, caught_by=caught_by, incidental=True)

    def _might_create_protected(self, harmless: Sequence[bool]) -> Iterator[Claim]:
        """The sandbox can't wall what does not exist yet, so any sign of it in the line asks."""
        signs = Counter(_PROTECTED_NAME.findall(self._execute.command))
        for part, is_harmless in zip(self._line.parts, harmless, strict=True):
            if (part.name == "git" and _only_handles_names(part)) or (
                is_harmless and not part.passive and names_files(part)
            ):
                signs -= Counter(name for word in part.words for name in _PROTECTED_NAME.findall(word.text))
        for name in signs:
            paths = [path for path in self._bounds.protected if name.lower() in path.parts]
            if not (self._contained and all(map(os.path.lexists, paths))):
                yield Claim(name, Need.PERSON, f"{name} sets what agents may do")

    def _redirected(self, redirect: Redirect) -> Iterator[Claim]:
        target, bounds = redirect.target, self._bounds
        paths = self._paths.of(target)
        contained_read = not redirect.writes and (bounds.sandboxed or self._paths.are_in_workspace(paths))
        need = Need.NOTHING if contained_read else self._need
        subject = f"{'>' if redirect.writes else '<'} {target.text}"
        if paths is None:
            kinds = ("read", "write") if redirect.writes else ("read",)
            yield Claim(subject, need, "", lambda rule: self._might_catch(rule, kinds), _covers_any_command)
        for path in paths or ():
            claim = write_claim(path, bounds, need) if redirect.writes else read_claim(path, bounds)
            if claim.need is Need.NOTHING:
                claim = replace(claim, need=need)
            yield _also_by_any_command(replace(claim, subject=subject))

    def _might_catch(self, rule: Rule, kinds: tuple[str, ...]) -> Match:
        """For files that the line does not name: only a deny rule that the sandbox can't enforce asks."""
        unenforced = rule.verdict is Verdict.DENY and not self._is_enforced(rule)
        return Match.MAYBE if rule.name in kinds and unenforced else Match.NO

    def _is_enforced(self, rule: Rule) -> bool:
        return self._contained and rule in self._bounds.walled

    def _might_catch_anything(self, rule: Rule) -> Match:
        if rule.name != "shell":
            return self._might_catch(rule, ("read", "write"))
        if rule.pattern is None:
            return Match.YES
        return Match.MAYBE if self._line.hides_commands else Match.NO


def _part_claim(part: Part, need: Need) -> Claim:
    def caught_by(rule: Rule) -> Match:
        return catches(rule.pattern or "*", part) if rule.name == "shell" else Match.NO

    def allowed_by(rule: Rule) -> bool:
        if rule.name != "shell" or (rule.offline and need not in (Need.NOTHING, Need.CHANGE)):
            return False
        return rule.pattern is None or allows(rule.pattern, part)

    narrow_rule = None
    if need is not Need.NOTHING and (pattern := narrow_pattern(part)):
        narrow_rule = f"shell({pattern}) offline" if need is Need.CHANGE else f"shell({pattern})"
    return Claim(_spelled(part), need, "", caught_by, allowed_by, narrow_rule)


def _only_handles_names(part: Part) -> bool:
    subcommand = part.arguments[0].text if part.arguments else ""
    return subcommand in _GIT_HANDLES_NAMES if part.name == "git" else part.name in _HANDLE_NAMES


def _covers_any_command(rule: Rule) -> bool:
    return rule.name == "shell" and rule.pattern is None


def _also_by_any_command(claim: Claim) -> Claim:
    return replace(claim, allowed_by=lambda rule: _covers_any_command(rule) or claim.allowed_by(rule))


def _spelled(part: Part) -> str:
    words = (shlex.quote(word.text) if word.literal else word.text for word in part.words)
    return " ".join([*part.assignments, *words])
