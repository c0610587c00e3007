"""Claims, the smallest things that the gate judges: one for each file, command and redirect of a call."""

import glob
import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from fnmatch import fnmatchcase
from pathlib import Path

from blitz.words import Access, Verdict
from blitzd.core.effects import Execute, UseServer
from blitzd.core.rules import Rule
from blitzd.fs.paths import real
from blitzd.library.names import short
from blitzd.policy.paths import PathPolicy
from blitzd.policy.shell.model import Line, Part, Redirect, Word
from blitzd.policy.shell.parser import parse_line
from blitzd.policy.shell.patterns import Match, allows, catches, narrow_pattern
from blitzd.policy.shell.read_only import is_read_only, names_files, reads_beyond_arguments

_PLAIN_NAME = re.compile(r"[!-~]([ -~]*[!-~])?")

# Past these limits, the file that a word names counts as unknown. They keep the work linear in line length.
_MAX_FOLDERS = 8
_MAX_WORDS = 1000
_MAX_PATH = 1024

_GIT_HANDLES_NAMES = {"add", "check-ignore", "commit", "ls-files", "status"}
_HANDLE_NAMES = {"find", "ls", "test", "[", "stat", "rsync"}
# A protected path, or the folder above one when nothing else in that folder is meant.
_PROTECTED_NAME = re.compile(
    r"(?<![\w.~/-])(?:\./)?(\.blitz\b|\.mcp\.json|\.(?:agents|claude|polyglot)(?=/(?:agents|workers|settings|hooks)\b|/?(?![\w./-])))",
    re.IGNORECASE,
)


class Need(Enum):
    """The permission that a claim needs. The gate's `_PASSES_IN` says which modes grant it unasked."""

    NOTHING = auto()
    CHANGE = auto()
    """An edit in the workspace, or a command in the sandbox."""
    NETWORK = auto()
    OPEN_NETWORK = auto()
    """A site that the network setting opens."""
    SERVER = auto()
    """A call to an MCP server."""
    NO_SANDBOX = auto()
    """A command where there is no sandbox."""
    INSTALL = auto()
    """Saving code that runs in other workspaces could execute."""
    PERSON = auto()
    NEVER = auto()


@dataclass(frozen=True)
class Claim:
    subject: str
    need: Need
    why: str = ""
    """The reason to show, if the claim needs a person or can never be granted."""
    caught_by: Callable[[Rule], Match] = lambda _: Match.NO
    allowed_by: Callable[[Rule], bool] = lambda _: False
    narrow_rule: str | None = None
    """The narrowest allow rule that would grant the claim."""
    incidental: bool = False
    """The claim is only for a word that may name a file, and exists so that rules can catch it."""
    reads: bool = False
    """Plan mode treats the claim as the default mode does, and does not refuse it."""
    path: Path | None = None
    """The file or folder that it is about, if any."""


def read_claim(path: Path, path_policy: PathPolicy) -> Claim:
    if path_policy.is_hidden(path):
        return _off_limits(path, path_policy)
    return Claim(
        path_policy.shown(path), Need.NOTHING, caught_by=_catching(("read",), path, path_policy), path=path
    )


def write_claim(path: Path, path_policy: PathPolicy, need: Need = Need.CHANGE) -> Claim:
    if path_policy.is_hidden(path):
        return _off_limits(path, path_policy)
    shown = path_policy.shown(path)
    # An edit shows what is in the file, and a move takes it out from under the rule.
    caught_by = _catching(("read", "write"), path, path_policy)
    if path_policy.is_protected(path):
        return Claim(shown, Need.PERSON, f"{shown} sets what agents may do", caught_by)
    in_git = ".git" in str(path).casefold().split("/")

    def allowed_by(rule: Rule) -> bool:
        within_reach = path_policy.holds(path) or rule.pattern is not None
        return (
            rule.name == "write"
            and within_reach
            and not in_git
            and path_policy.covers(rule, path, generously=False)
        )

    exact = glob.escape(shown if path.is_absolute() and shown.startswith("/") else f"./{shown}")
    narrow = None if in_git or "{" in shown or not shown.isprintable() else f"write({exact})"
    return Claim(shown, need, "", caught_by, allowed_by, narrow, path=path)


def name_claim(kind: str, name: str) -> Claim:
    """To use an agent or a skill, which only a rule can object to."""

    def caught_by(rule: Rule) -> Match:
        # Claude Code writes `NAME *` for "with any arguments".
        pattern = (rule.pattern or "*").lower().removesuffix(" *")
        return Match.of(rule.name == kind and any(fnmatchcase(each, pattern) for each in (name, short(name))))

    return Claim(name, Need.NOTHING, caught_by=caught_by)


def server_claim(use: UseServer) -> Claim:
    def fits(rule: Rule, name: str = use.tool) -> bool:
        server, _, tool = (rule.pattern or "*").lower().partition("/")
        is_covered = fnmatchcase(use.server.lower(), server) and fnmatchcase(name.lower(), tool or "*")
        return is_covered if rule.name == "mcp" else rule.name == f"mcp__{use.server}__{name}".lower()

    return Claim(
        f"{use.server}/{use.tool}",
        Need.NOTHING if use.only_lists else Need.SERVER,
        caught_by=lambda rule: Match.of(fits(rule) or fits(rule, use.shown_as or use.tool)),
        allowed_by=fits,
        narrow_rule=f"mcp({use.server}/{glob.escape(use.tool)})" if _PLAIN_NAME.fullmatch(use.tool) else None,
        reads=use.reads,
    )


def _off_limits(path: Path, path_policy: PathPolicy) -> Claim:
    shown = path_policy.shown(path)
    return Claim(shown, Need.NEVER, f"{shown} holds credentials or Blitz's own state")


def _catching(kinds: tuple[str, ...], path: Path, path_policy: PathPolicy) -> Callable[[Rule], Match]:
    return lambda rule: Match.of(rule.name in kinds and path_policy.covers(rule, path, generously=True))


class LinePaths:
    """Works out which files the words of a command line may name."""

    def __init__(self, line: Line, path_policy: PathPolicy) -> None:
        self._line = line
        self._path_policy = path_policy
        self._folders = self._possible_folders()
        self._words_left = _MAX_WORDS

    def of(self, word: Word) -> list[Path] | None:
        """What a word would name if it were a path. None if unknown."""
        text = word.text
        if not word.literal or (self._folders is None and not text.startswith("/")) or self._words_left <= 0:
            return None
        spellings = {text, text.partition("=")[2], text[2:] if text.startswith("-") else ""}
        names = [name for name in spellings if 0 < len(name) <= _MAX_PATH]
        self._words_left -= 1
        return [real(folder / name) for name in sorted(names) for folder in self._folders or [Path("/")]]

    def are_in_workspace(self, paths: list[Path] | None) -> bool:
        path_policy = self._path_policy
        return paths is not None and all(path_policy.holds(p) and not path_policy.is_hidden(p) for p in paths)

    def stays_in_workspace(self, part: Part) -> bool:
        """With no sandbox, this is all that keeps a reading command from the user's other files."""
        if self._is_agents_program(part.program):
            return False
        if part.program == "git":
            # Git runs what a repository's config says, and an agent can write one in any other folder.
            elsewhere = self._line.folders or any(word.text.startswith("-") for word in part.words[1:2])
            if elsewhere or not (self._path_policy.workspace / ".git").exists():
                return False
        elif reads_beyond_arguments(part):
            return False
        words = part.arguments if names_files(part) else ()
        return all(map(self.are_in_workspace, [self._folders, *map(self.of, words)]))

    def _is_agents_program(self, name: str) -> bool:
        found = shutil.which(name, path=self._path_policy.path_variable)
        forms = (Path(found), real(Path(found))) if found else ()
        return any(not form.is_absolute() or self._path_policy.holds(form) for form in forms)

    def _possible_folders(self) -> list[Path] | None:
        """Each folder that some part may run in, since any `cd` may fail or be skipped. None if unknown."""
        folders = [self._path_policy.workspace]
        for target in self._line.folders:
            if not target.literal or len(folders) > _MAX_FOLDERS:
                return None
            folders = list(dict.fromkeys([*folders, *(real(folder / target.text) for folder in folders)]))
        return folders


class CommandLine:
    """Makes a command line's claims: one for each part, each redirect and each file that it names."""

    def __init__(self, execute: Execute, path_policy: PathPolicy) -> None:
        self._execute = execute
        self._path_policy = path_policy
        self._line = parse_line(execute.command)
        self._contained = path_policy.sandboxed and execute.access is not Access.HOST
        self._need = Need.CHANGE if path_policy.sandboxed else Need.NO_SANDBOX
        self._paths = LinePaths(self._line, path_policy)

    def claims(self) -> Iterator[Claim]:
        line, path_policy = self._line, self._path_policy
        online = self._contained and self._execute.access is Access.NETWORK
        if path_policy.sandboxed and not self._contained:
            yield Claim(self._execute.command, Need.PERSON, "it would run outside the sandbox")
        if online and path_policy.network == "off":
            yield Claim(self._execute.command, Need.NEVER, "sandbox.network is off")
        need = Need.NETWORK if online and path_policy.network == "ask" else self._need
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
        return is_read_only(part) and (self._path_policy.sandboxed or self._paths.stays_in_workspace(part))

    def _named_files(self, part: Part) -> Iterator[Claim]:
        writes = not is_read_only(part)
        unknown = reads_beyond_arguments(part)
        for word in part.words[1:]:
            paths = self._paths.of(word)
            if part.name == "git" and paths is not None and ":" in word.text:
                # As in `git show HEAD:notes/plan.md`, which reads git's own copy.
                paths += self._paths.of(replace(word, text=word.text.rpartition(":")[2])) or ()
            unknown |= paths is None
            # The word may well be a pattern or a name to leave out, as in `--exclude=.env`.
            name_only = _only_handles_names(part) or word.text.startswith("-")
            for path in paths or ():
                yield self._mention(path, may_write=writes, name_only=name_only)
        if unknown:
            kinds = ("read", "write") if writes else ("read",)
            yield Claim(
                _command_text(part),
                Need.NOTHING,
                caught_by=lambda rule: self._might_catch(rule, kinds),
                incidental=True,
            )

    def _mention(self, path: Path, *, may_write: bool, name_only: bool) -> Claim:
        path_policy = self._path_policy

        def caught_by(rule: Rule) -> Match:
            strength = {"read": Match.YES, "write": Match.MAYBE if may_write else Match.NO}.get(rule.name)
            if not strength or not rule.pattern or (name_only and self._is_enforced(rule)):
                return Match.NO
            return strength if path_policy.covers(rule, path, generously=True) else Match.NO

        if may_write and not (name_only and self._contained) and path_policy.is_protected(path):
            return replace(write_claim(path, path_policy), caught_by=caught_by)
        return Claim(path_policy.shown(path), Need.NOTHING, caught_by=caught_by, incidental=True, path=path)

    def _might_create_protected(self, harmless: Sequence[bool]) -> Iterator[Claim]:
        """The sandbox can't protect a path that does not exist yet, so a line that mentions one must ask."""
        signs = Counter(_PROTECTED_NAME.findall(self._execute.command))
        for part, is_harmless in zip(self._line.parts, harmless, strict=True):
            if (part.name == "git" and _only_handles_names(part)) or (
                is_harmless and not part.passive and names_files(part)
            ):
                signs -= Counter(name for word in part.words for name in _PROTECTED_NAME.findall(word.text))
        for name in signs:
            paths = [path for path in self._path_policy.protected if name.lower() in path.parts]
            if not (self._contained and all(map(os.path.lexists, paths))):
                yield Claim(name, Need.PERSON, f"{name} sets what agents may do")

    def _redirected(self, redirect: Redirect) -> Iterator[Claim]:
        target, path_policy = redirect.target, self._path_policy
        paths = self._paths.of(target)
        contained_read = not redirect.writes and (
            path_policy.sandboxed or self._paths.are_in_workspace(paths)
        )
        need = Need.NOTHING if contained_read else self._need
        subject = f"{'>' if redirect.writes else '<'} {target.text}"
        if paths is None:
            kinds = ("read", "write") if redirect.writes else ("read",)
            yield Claim(subject, need, "", lambda rule: self._might_catch(rule, kinds), _covers_any_command)
        for path in paths or ():
            claim = write_claim(path, path_policy, need) if redirect.writes else read_claim(path, path_policy)
            if claim.need is Need.NOTHING:
                claim = replace(claim, need=need)
            yield _also_by_any_command(replace(claim, subject=subject))

    def _might_catch(self, rule: Rule, kinds: tuple[str, ...]) -> Match:
        """For files that the line does not name: only a deny rule that the sandbox can't enforce asks."""
        unenforced = rule.verdict is Verdict.DENY and not self._is_enforced(rule)
        return Match.MAYBE if rule.name in kinds and unenforced else Match.NO

    def _is_enforced(self, rule: Rule) -> bool:
        return self._contained and rule in self._path_policy.enforced_denials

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
    return Claim(_command_text(part), need, "", caught_by, allowed_by, narrow_rule)


def _only_handles_names(part: Part) -> bool:
    subcommand = part.arguments[0].text if part.arguments else ""
    return subcommand in _GIT_HANDLES_NAMES if part.name == "git" else part.name in _HANDLE_NAMES


def _covers_any_command(rule: Rule) -> bool:
    return rule.name == "shell" and rule.pattern is None


def _also_by_any_command(claim: Claim) -> Claim:
    return replace(claim, allowed_by=lambda rule: _covers_any_command(rule) or claim.allowed_by(rule))


def _command_text(part: Part) -> str:
    words = (shlex.quote(word.text) if word.literal else word.text for word in part.words)
    return " ".join([*part.assignments, *words])
