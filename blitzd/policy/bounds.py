"""Where a run's calls take place, and what holds there whatever the rules and the mode."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Literal

from blitz.words import Verdict
from blitzd.core.rules import Rule
from blitzd.policy.paths import PathPattern, is_within, list_folder
from blitzd.settings.claude_code import PROJECT_FILES
from blitzd.settings.schema import Sandbox
from blitzd.system.masking.files import is_template
from blitzd.system.paths import real, real_paths
from blitzd.system.sandbox.private import PrivateFolders, find_private
from blitzd.system.sandbox.walls import Walls, credential_paths
from blitzd.system.workspace import Shell

PROTECTED = (
    ".blitz",
    ".agents/agents",
    ".agents/workers",
    ".claude/agents",
    ".polyglot/agents",
    ".mcp.json",
    *PROJECT_FILES,
)
"""What in a project gives agents their rights. Writing these always takes a person."""

# Each is a mount. A rule that covers more, or takes longer to survey, is left to the gate, which then asks.
_MOST_WALLS_FOR_RULE = 200
_MOST_WALK_SECONDS = 3
_BUILD_FILE = re.compile(
    r"node_modules|\.?venv|vendor|__pycache__|\.(next|nuxt|turbo|gradle|cache)|target|build|dist|coverage"
    r"|.+[.-]lock(b|\.json|\.yaml)?|go\.sum"
)


@dataclass(frozen=True)
class Bounds:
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
    walled: Mapping[Rule, Sequence[Path]]
    """The deny rules that the sandbox enforces, each with the paths that it covered when the run began."""
    ports: Sequence[int] = ()
    private: PrivateFolders = field(default_factory=PrivateFolders)
    _patterns: dict[str, PathPattern] = field(default_factory=dict)

    @property
    def walls(self) -> Walls:
        """The same bounds, for the sandbox to enforce."""

        def denied(kind: str) -> list[Path]:
            return [path for rule, paths in self.walled.items() if rule.name == kind for path in paths]

        return Walls(
            workspace=self.workspace,
            writable=self.writable,
            readable=[path for path in self.readable if not is_within(path, denied("read"))],
            hidden=[*self.hidden, *denied("read")],
            frozen=[*self.protected, *denied("write")],
            network=self.network,
            ports=self.ports,
            private=self.private,
        )

    def is_hidden(self, path: Path) -> bool:
        # A workspace can itself lie in a hidden folder.
        near = [
            place
            for place in self.hidden
            if not is_within(self.workspace, [place]) or place == self.workspace
        ]
        places = near if path.is_relative_to(self.workspace) else self.hidden
        return is_within(path, places) and not is_within(path, self.readable)

    def is_protected(self, path: Path) -> bool:
        return is_within(path, self.protected)

    def covers(self, rule: Rule, path: Path, *, generously: bool) -> bool:
        if rule.pattern is None:
            return True
        if rule.pattern not in self._patterns:
            self._patterns[rule.pattern] = PathPattern(rule.pattern, self.workspace, self.user_home)
        if self._patterns[rule.pattern].covers(path, any_case=generously):
            return True
        # What a covered link leads to is covered too.
        return generously and is_within(path, self.walled.get(rule, ()))

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.workspace) if path.is_relative_to(self.workspace) else path)


def survey(
    shell: Shell,
    settings: Sandbox,
    rules: Sequence[Rule],
    own: Sequence[Path],
    *,
    sandboxed: bool,
    origin: Path | None = None,
) -> Bounds:
    """Look at the disk and work out the bounds. `own` are the folders of Blitz's own state.

    `origin` is the user's checkout, which commands in a worktree of it can read.
    """
    checkouts = list(dict.fromkeys([shell.workspace, origin or shell.workspace]))

    def paths(typed: Sequence[str]) -> list[Path]:
        # Links stay unresolved: one that a command made must not open what it leads to.
        full = (shell.path(each) if each.startswith("~") else shell.workspace / each for each in typed)
        return [Path(os.path.normpath(path)) for path in full]

    return Bounds(
        workspace=shell.workspace,
        user_home=shell.user_home,
        path_variable=shell.env.get("PATH", ""),
        hidden=real_paths([*own, *credential_paths(shell.user_home, shell.env)]),
        readable=paths(settings.readable),
        writable=paths(settings.writable),
        protected=list({form: None for path in paths(PROTECTED) for form in (path, real(path))}),
        sandboxed=sandboxed,
        network=settings.network,
        walled=_covered_paths(rules, checkouts, shell.user_home),
        ports=sorted(set(settings.ports)),
        private=find_private(checkouts, shell.user_home, shell.env) if sandboxed else PrivateFolders(),
    )


def _covered_paths(
    rules: Sequence[Rule], checkouts: Sequence[Path], user_home: Path
) -> dict[Rule, list[Path]]:
    covered, deadline = {}, time.monotonic() + _MOST_WALK_SECONDS
    listing = cache(list_folder)
    for rule in rules:
        if rule.verdict is Verdict.DENY and rule.name in ("read", "write"):
            text = rule.pattern or "."
            # The user's checkout is read-only to a worktree's commands as it is.
            roots = checkouts if rule.name == "read" and not text.startswith(("/", "~/")) else checkouts[:1]
            with suppress(TimeoutError):
                found = [
                    list(
                        islice(
                            PathPattern(text, root, user_home).existing(deadline, listing),
                            _MOST_WALLS_FOR_RULE + 1,
                        )
                    )
                    for root in roots
                ]
                if all(len(paths) <= _MOST_WALLS_FOR_RULE for paths in found):
                    covered[rule] = [path for paths in found for path in paths if _is_walled(rule, path)]
    return covered


def _is_walled(rule: Rule, path: Path) -> bool:
    """Claude Code's users deny these to save tokens, or by a broad pattern, and their builds still need them."""
    if rule.name != "read" or not rule.source.endswith(".json"):
        return True
    return not (_BUILD_FILE.fullmatch(path.name) or (is_template(path.name) and path.is_file()))
