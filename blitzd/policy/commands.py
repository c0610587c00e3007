"""The claims that a command line makes: one for each part, redirect and file that it names."""

import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from blitz.words import Access
from blitzd.core.effects import Execute
from blitzd.core.rules import Rule
from blitzd.policy.bounds import Bounds
from blitzd.policy.claims import Claim, Need, read_claim, write_claim
from blitzd.policy.shell.model import Part, Redirect, Word
from blitzd.policy.shell.parsing import parse_line
from blitzd.policy.shell.patterns import Match, allows, catches, narrow_pattern
from blitzd.policy.shell.read_only import is_read_only, names_files, reads_beyond_arguments
from blitzd.system.sandbox.paths import real

# Past these, which file a word names counts as unknown. They keep the work linear in the line's length.
_MOST_FOLDERS = 8
_MOST_PATHS = 1000
_LONGEST_PATH = 1024


class CommandLine:
    def __init__(self, execute: Execute, bounds: Bounds) -> None:
        self._execute = execute
        self._bounds = bounds
        self._line = parse_line(execute.command)
        self._contained = bounds.sandboxed and execute.access is not Access.HOST
        self._need = Need.CHANGE if bounds.sandboxed else Need.NO_SANDBOX
        self._folders = self._possible_folders()
        self._paths_left = _MOST_PATHS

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
        for redirect in line.redirects:
            yield from self._redirected(redirect)

    def _possible_folders(self) -> list[Path] | None:
        """Each folder that some part may run in, since any `cd` may fail or be skipped. None if unknown."""
        folders = [self._bounds.workspace]
        for target in self._line.folders:
            folders = list(dict.fromkeys([*folders, *(real(folder / target.text) for folder in folders)]))
            if not target.literal or len(folders) > _MOST_FOLDERS:
                return None
        return folders

    def _paths(self, word: Word) -> list[Path] | None:
        """What a word would name if it were a path. None if unknown."""
        text = word.text
        if not word.literal or (self._folders is None and not text.startswith("/")) or self._paths_left <= 0:
            return None
        spellings = {text, text.partition("=")[2], text[2:] if text.startswith("-") else ""}
        names = [name for name in spellings if 0 < len(name) <= _LONGEST_PATH]
        self._paths_left -= 1
        return [real(folder / name) for name in sorted(names) for folder in self._folders or [Path("/")]]

    def _is_harmless(self, part: Part) -> bool:
        return is_read_only(part) and (self._bounds.sandboxed or self._stays_in_workspace(part))

    def _stays_in_workspace(self, part: Part) -> bool:
        """With no sandbox, this is all that keeps a reading command from the user's other files."""
        bounds, program = self._bounds, part.words[0].text
        if (found := shutil.which(program, path=bounds.path_variable)) and _is_agents(Path(found), bounds):
            return False
        if program == "git":
            # Git runs what a repository's config says, and an agent can write one in any other folder.
            elsewhere = self._line.folders or any(word.text.startswith("-") for word in part.words[1:2])
            if elsewhere or not (bounds.workspace / ".git").exists():
                return False
        elif reads_beyond_arguments(part):
            return False
        words = part.words[1:] if names_files(part) else ()
        return self._are_in_workspace(self._folders) and all(
            self._are_in_workspace(self._paths(w)) for w in words
        )

    def _are_in_workspace(self, paths: list[Path] | None) -> bool:
        bounds = self._bounds
        return paths is not None and all(
            p.is_relative_to(bounds.workspace) and not bounds.is_hidden(p) for p in paths
        )

    def _named_files(self, part: Part) -> Iterator[Claim]:
        writes = not is_read_only(part)
        unknown = reads_beyond_arguments(part)
        for word in part.words[1:]:
            paths = self._paths(word)
            unknown |= paths is None
            for path in paths or ():
                yield self._mention(path, writes)
        if unknown:
            kinds = ("read", "write") if writes else ("read",)
            yield Claim(
                _spelled(part),
                Need.NOTHING,
                caught_by=lambda rule: self._might_catch(rule, kinds),
                incidental=True,
            )

    def _mention(self, path: Path, may_write: bool) -> Claim:
        bounds = self._bounds

        def caught_by(rule: Rule) -> Match:
            strength = {"read": Match.YES, "write": Match.MAYBE if may_write else Match.NO}.get(rule.name)
            return (
                strength
                if strength and rule.pattern and bounds.covers(rule, path, generously=True)
                else Match.NO
            )

        if may_write and bounds.is_protected(path):
            return replace(write_claim(path, bounds), caught_by=caught_by)
        return Claim(bounds.shown(path), Need.NOTHING, caught_by=caught_by, incidental=True)

    def _redirected(self, redirect: Redirect) -> Iterator[Claim]:
        target, bounds = redirect.target, self._bounds
        paths = self._paths(target)
        contained_read = not redirect.writes and (bounds.sandboxed or self._are_in_workspace(paths))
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
        """For files that the line does not name. A rule that the sandbox enforces need not ask."""
        enforced = self._contained and rule in self._bounds.walled
        return Match.MAYBE if rule.name in kinds and not enforced else Match.NO

    def _might_catch_anything(self, rule: Rule) -> Match:
        if rule.name == "shell":
            return Match.MAYBE if rule.pattern else Match.YES
        return self._might_catch(rule, ("read", "write"))


def _part_claim(part: Part, need: Need) -> Claim:
    def caught_by(rule: Rule) -> Match:
        return catches(rule.pattern or "*", part) if rule.name == "shell" else Match.NO

    def allowed_by(rule: Rule) -> bool:
        return rule.name == "shell" and (rule.pattern is None or allows(rule.pattern, part))

    pattern = None if need is Need.NOTHING else narrow_pattern(part)
    return Claim(_spelled(part), need, "", caught_by, allowed_by, pattern and f"shell({pattern})")


def _covers_any_command(rule: Rule) -> bool:
    return rule.name == "shell" and rule.pattern is None


def _also_by_any_command(claim: Claim) -> Claim:
    return replace(claim, allowed_by=lambda rule: _covers_any_command(rule) or claim.allowed_by(rule))


def _is_agents(program: Path, bounds: Bounds) -> bool:
    return not program.is_absolute() or any(
        p.is_relative_to(bounds.workspace) for p in (program, real(program))
    )


def _spelled(part: Part) -> str:
    words = (shlex.quote(word.text) if word.literal else word.text for word in part.words)
    return " ".join([*part.assignments, *words])
