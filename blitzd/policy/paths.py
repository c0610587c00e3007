"""Which paths a run may read and write, whatever its mode, and the paths that rules name."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

from blitz.words import Verdict
from blitzd.core.caller import Caller
from blitzd.core.rules import Rule
from blitzd.fs.globs import GlobPattern
from blitzd.fs.paths import real, real_paths
from blitzd.masking.files import is_template
from blitzd.policy.added_folders import repositories_in
from blitzd.sandbox.policy import SandboxPolicy, credential_paths
from blitzd.sandbox.private import PrivateFolders, find_private
from blitzd.settings.claude_code import PROJECT_FILES, config_folder
from blitzd.settings.schema import Sandbox

_WILDCARDS = set("*?[{")

Listing = tuple[list[str], list[str]]
"""The names in a folder, and the subset that are folders."""

HOOK_SCRIPTS = ".claude/hooks"
PROTECTED = (
    HOOK_SCRIPTS,
    ".blitz",
    ".agents/agents",
    ".agents/workers",
    ".claude/agents",
    ".polyglot/agents",
    ".mcp.json",
    *PROJECT_FILES,
)
"""The paths in a project that give agents their rights. Writing them always needs a person's approval."""

# Each path costs a mount. A rule that covers more, or is slower to list, is left to the gate, which asks.
_MAX_PATHS_PER_RULE = 200
_MAX_WALK_SECONDS = 3
_BUILD_FILE = re.compile(
    r"node_modules|\.?venv|vendor|__pycache__|\.(next|nuxt|turbo|gradle|cache)|target|build|dist|coverage"
    r"|.+[.-]lock(b|\.json|\.yaml)?|go\.sum"
)


@dataclass(frozen=True)
class PathPattern:
    """As in .gitignore: with no slash it matches at any depth, and a folder stands for all that is in it.

    It is relative to the workspace unless it starts with `/` or `~/`.
    """

    text: str
    workspace: Path
    user_home: Path

    def covers(self, path: Path, *, any_case: bool = False) -> bool:
        root, glob = self._folded if any_case else self._exact
        path = Path(str(path).casefold()) if any_case else path
        if not path.is_relative_to(root):
            return False
        names = path.relative_to(root).parts
        return glob is None or any(glob.matches("/".join(names[:n])) for n in range(1, len(names) + 1))

    def existing(self, deadline: float, listing: Callable[[str], Listing]) -> Iterator[Path]:
        """The outermost paths that the pattern covers now, with links resolved. May raise TimeoutError.

        `listing` is `list_folder`, with a cache where many patterns search one tree.
        """
        root, glob = self._exact
        if glob is None:
            yield root
            return
        pending = [""]
        while pending:
            if time.monotonic() > deadline:
                raise TimeoutError
            prefix = pending.pop()
            names, folders = listing(f"{root}/{prefix}")
            found = [name for name in filter(glob.last_names.match, names) if glob.matches(prefix + name)]
            yield from (real(root / prefix / name) for name in found)
            below = (f"{prefix}{name}/" for name in folders if name not in found)
            pending += filter(glob.may_match_under, below)

    @cached_property
    def _anchored(self) -> tuple[Path, str]:
        """The pattern's leading folder with no wildcards, and the rest of the pattern."""
        text = self.text.removesuffix("/**").rstrip("/") or "/"
        if "/" not in text and text not in ("~", ".") and not self.text.endswith("/**"):
            return self.workspace, text
        start = self.user_home if text.partition("/")[0] == "~" else self.workspace
        parts = Path(text.removeprefix("~").lstrip("/") if start is self.user_home else text).parts
        fixed = next((n for n, part in enumerate(parts) if _WILDCARDS & set(part)), len(parts))
        rest = "/".join([".", *parts[fixed:]]) if parts[fixed:] else ""
        return real(start.joinpath(*parts[:fixed])), rest

    @cached_property
    def _exact(self) -> tuple[Path, GlobPattern | None]:
        root, rest = self._anchored
        return root, GlobPattern(rest) if rest else None

    @cached_property
    def _folded(self) -> tuple[Path, GlobPattern | None]:
        root, rest = self._anchored
        return Path(str(root).casefold()), GlobPattern(rest.casefold()) if rest else None


def list_folder(folder: str) -> Listing:
    try:
        with os.scandir(folder) as scan:
            found = {each.name: each.is_dir(follow_symlinks=False) for each in scan if each.name != ".git"}
    except OSError:
        return [], []
    return sorted(found), sorted(name for name, is_folder in found.items() if is_folder)


def is_within(path: Path, roots: Iterable[Path]) -> bool:
    """Whether `path` is or lies under one of `roots`. Ignores case, as macOS does."""
    return _as_prefix(path).startswith(tuple(map(_as_prefix, roots)))


def _as_prefix(path: Path) -> str:
    return f"{path}/".casefold()


@dataclass(frozen=True)
class PathPolicy:
    """The paths and network that a run may reach, whatever its mode."""

    workspace: Path
    user_home: Path
    path_variable: str
    hidden: Sequence[Path]
    """Blitz's own state, and the user's credentials."""
    readable: Sequence[Path]
    """What may be read even though it is under something hidden."""
    writable: Sequence[Path]
    """What commands may write besides the workspace."""
    protected: Sequence[Path]
    sandboxed: bool
    network: Literal["ask", "on", "off"] | Sequence[str]
    enforced_denials: Mapping[Rule, Sequence[Path]]
    """The deny rules that the sandbox enforces, each with the paths that it covered when the run began."""
    ports: Sequence[int] = ()
    private: PrivateFolders = field(default_factory=PrivateFolders)
    added: Sequence[Path] = ()
    """The folders that the run works in besides the workspace."""
    frozen: Sequence[Path] = ()
    """What commands can't write in those folders."""
    _patterns: dict[tuple[str, Path], PathPattern] = field(default_factory=dict)

    @property
    def sandbox_policy(self) -> SandboxPolicy:
        """The same limits, in the form that the sandbox enforces."""

        def denied(kind: str) -> list[Path]:
            return [
                path for rule, paths in self.enforced_denials.items() if rule.name == kind for path in paths
            ]

        return SandboxPolicy(
            workspace=self.workspace,
            writable=[*self.writable, *self.added],
            readable=[path for path in self.readable if not is_within(path, denied("read"))],
            hidden=[*self.hidden, *denied("read")],
            frozen=[*self.protected, *self.frozen, *denied("write")],
            network=self.network,
            ports=self.ports,
            private=self.private,
        )

    def is_hidden(self, path: Path) -> bool:
        inner = _as_prefix(path)
        if not inner.startswith(self._hidden_prefixes):
            return False
        # A workspace can itself lie in a hidden folder.
        is_near = path.is_relative_to(self.workspace)
        return (not is_near or inner.startswith(self._near_prefixes)) and not is_within(path, self.readable)

    @cached_property
    def _hidden_prefixes(self) -> tuple[str, ...]:
        return tuple(map(_as_prefix, self.hidden))

    @cached_property
    def _near_prefixes(self) -> tuple[str, ...]:
        near = (
            root for root in self.hidden if not is_within(self.workspace, [root]) or root == self.workspace
        )
        return tuple(map(_as_prefix, near))

    def holds(self, path: Path) -> bool:
        return any(map(path.is_relative_to, (self.workspace, *self.added)))

    def is_protected(self, path: Path) -> bool:
        return is_within(path, self.protected)

    def covers(self, rule: Rule, path: Path, *, generously: bool) -> bool:
        if rule.pattern is None:
            return True
        # A rule that tightens starts from each added folder too.
        for root in (self.workspace, *(self.added if generously else ())):
            if (rule.pattern, root) not in self._patterns:
                self._patterns[rule.pattern, root] = PathPattern(rule.pattern, root, self.user_home)
            if self._patterns[rule.pattern, root].covers(path, any_case=generously):
                return True
        # What a covered link leads to is covered too.
        return generously and is_within(path, self.enforced_denials.get(rule, ()))

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.workspace) if path.is_relative_to(self.workspace) else path)


def build_path_policy(
    caller: Caller,
    settings: Sandbox,
    rules: Sequence[Rule],
    own: Sequence[Path],
    *,
    sandboxed: bool,
    origin: Path | None = None,
    added: Sequence[Path] = (),
) -> PathPolicy:
    """Build a PathPolicy from the settings and the disk. `own` are the folders of Blitz's own state.

    `origin` is the user's checkout, which commands in a worktree of it can read.
    """
    checkouts = list(dict.fromkeys([caller.workspace, origin or caller.workspace]))

    def paths(typed: Sequence[str]) -> list[Path]:
        # Links stay unresolved: a link that a command made must not grant access to its target.
        full = (caller.path(each) if each.startswith("~") else caller.workspace / each for each in typed)
        return [Path(os.path.normpath(path)) for path in full]

    protected = [*paths(PROTECTED), *(folder / name for folder in added for name in PROTECTED)]
    writable = [*added, caller.workspace, *paths(settings.writable)]
    # The user's own hooks run outside the sandbox.
    users = [config_folder(caller.env) / name for name in ("settings.json", "hooks", "commands")]
    protected += [path for path in users if is_within(real(path), writable)]
    frozen = (
        [*checkouts[1:], *(each for folder in added for each in repositories_in(folder))] if added else []
    )
    return PathPolicy(
        workspace=caller.workspace,
        user_home=caller.user_home,
        path_variable=caller.env.get("PATH", ""),
        hidden=real_paths([*own, *credential_paths(caller.user_home, caller.env)]),
        readable=paths(settings.readable),
        writable=paths(settings.writable),
        protected=list({form: None for path in protected for form in (path, real(path))}),
        sandboxed=sandboxed,
        network=settings.network,
        enforced_denials=_covered_paths(rules, checkouts, added, caller.user_home),
        ports=sorted(set(settings.ports)),
        private=find_private(checkouts, caller.user_home, caller.env, writable)
        if sandboxed
        else PrivateFolders(),
        added=added,
        frozen=[path for path in frozen if not path.is_relative_to(caller.workspace)],
    )


def _covered_paths(
    rules: Sequence[Rule], checkouts: Sequence[Path], added: Sequence[Path], user_home: Path
) -> dict[Rule, list[Path]]:
    covered, deadline = {}, time.monotonic() + _MAX_WALK_SECONDS
    listing = cache(list_folder)
    for rule in rules:
        if rule.verdict is Verdict.DENY and rule.name in ("read", "write"):
            text = rule.pattern or "."
            # The user's checkout is already read-only to a worktree's commands.
            roots = [*(checkouts if rule.name == "read" else checkouts[:1]), *added]
            roots = roots[:1] if text.startswith(("/", "~/")) else roots
            with suppress(TimeoutError):
                found = [
                    list(
                        islice(
                            PathPattern(text, root, user_home).existing(deadline, listing),
                            _MAX_PATHS_PER_RULE + 1,
                        )
                    )
                    for root in roots
                ]
                if all(len(paths) <= _MAX_PATHS_PER_RULE for paths in found):
                    covered[rule] = [
                        path for paths in found for path in paths if _sandbox_enforces(rule, path)
                    ]
    return covered


def _sandbox_enforces(rule: Rule, path: Path) -> bool:
    """Claude Code's users deny reading build files and templates to save tokens, but builds need them."""
    if rule.name != "read" or not rule.source.endswith(".json"):
        return True
    return not (_BUILD_FILE.fullmatch(path.name) or (is_template(path.name) and path.is_file()))
