"""The secrets that one run may come across, and text with markers in their place."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from blitzd.core.errors import ToolError
from blitzd.fs.paths import inside_any
from blitzd.masking.detection import (
    Secret,
    looks_secret,
    obvious_secrets,
    secrets_in_setting,
    secrets_in_text,
)
from blitzd.masking.files import SecretFiles, login_folders, may_hold_secrets
from blitzd.masking.git_output import DeniedDiffFilter, GrepOutput, diffed_files, shown_files
from blitzd.masking.logins import PrintedLogins
from blitzd.masking.mask import MARKER, Mask
from blitzd.masking.open_folders import OpenFolders, Reach
from blitzd.masking.reading import secrets_in_file

_REMEMBERED_WORKSPACES = 64
_REMEMBERED_PATHS = 1024
_VARIABLE = re.compile(r"^(?:export )?[A-Z][A-Z\d_]*=.*", re.MULTILINE)


@lru_cache(_REMEMBERED_WORKSPACES)
def _mask_of(workspace: Path) -> tuple[Mask, threading.Lock]:
    """One in-memory mask a workspace: a copy of a key may outlive its file, and markers must stay stable."""
    return Mask(), threading.Lock()


class Secrets:
    """A value stays masked once seen, even if its file is gone. Call the methods in a thread."""

    def __init__(
        self,
        trees: Sequence[Path] = (),
        env: Mapping[str, str] | None = None,
        *,
        workspace: Path | None = None,
        reach: Callable[[], Reach] = Reach,
        is_denied: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """`trees` are the project. `reach` is asked at each refresh. The home that `env` names is searched at
        the top. `is_denied` takes a path in a diff.

        Instances for the same `workspace` share the values that they have found.
        """
        self._files, self._scan_lock = SecretFiles(), threading.Lock()
        self._open_folders = OpenFolders()
        self._mask, self._lock = _mask_of(workspace) if workspace else (Mask(), threading.Lock())
        self._reach, self._env, self._is_denied = reach, env or {}, is_denied
        self._trees, self._home = trees, self._env.get("HOME", "")
        for tree in trees:
            self._files.add_tree(tree)
        for folder in login_folders(Path(self._home)) if self._home else ():
            self._files.add_folder(folder)

    def refresh(self, named: Iterable[Path] = ()) -> None:
        """Read the secret files that are new or changed, including any among `named`, wherever they are."""
        with self._scan_lock:
            reach = self._reach()
            for folder in (*reach.toolchains, *reach.own):
                self._files.add_folder(folder)
            for path in named:
                self._files.add_file(path)
            found = [secret for path in self._files.changed() for secret in secrets_in_file(path)]
            for name, value in sorted(self._env.items()):
                found += secrets_in_setting(name, value) if looks_secret(name, value) else ()
            self._env = {}
            found += self._open_folders.new_secrets(reach)
            self._learn(found)

    def for_model(self, text: str) -> str:
        """All that a model is given of files and of what programs print goes through here."""
        self.refresh()
        text = self.stream_filter()(text)
        with self._lock:
            return self._mask.parts(text)

    def stream_filter(self, command: str = "") -> Callable[[str], str]:
        """A filter for each chunk of one program's output, to apply before any of it is cut or saved."""
        is_denied = lru_cache(_REMEMBERED_PATHS)(self._is_denied)
        diffs, grep = DeniedDiffFilter(is_denied, command), GrepOutput(command)
        shows_secrets = any(map(may_hold_secrets, shown_files(command)))
        logins = PrintedLogins(command, self._home, self._is_searched)

        def feed(text: str) -> str:
            text = grep.without_denied(diffs.feed(text), is_denied)
            # A key that was committed once is often still live.
            copies = [*diffed_files(text), *grep.matched_files(text)]
            old = [(path, lines) for path, lines in copies if may_hold_secrets(path)]
            if shows_secrets:
                # The command may print other things too, such as code.
                old.append((".env", "\n".join(_VARIABLE.findall(text))))
                self._learn(list(obvious_secrets(text)))
            self._learn(list(logins.found_in(text)))
            self._learn([each for path, lines in old for each in secrets_in_text(path, lines)])
            return self.masked(text)

        return feed

    def masked(self, text: str) -> str:
        """Mask only whole values that are already known. No file is read."""
        with self._lock:
            return self._mask.whole(text)[0]

    def masked_content(self, content: bytes) -> bytes:
        """A file's content as the model quotes it in edits. `unmasked_content` is the inverse."""
        return self.masked(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def unmasked_content(self, edited: bytes, original: bytes, name: str) -> bytes:
        """`edited` with the values from `original` for its markers. Raises ToolError for other markers."""
        if b"[masked:" not in edited:
            return edited
        before = original.decode(errors="surrogateescape")
        with self._lock:
            values = self._mask.whole(before)[1]

        def value_of(found: re.Match[str]) -> str:
            marker = found[0]
            # If the file has both the value and the marker's own text, there is no telling which is meant.
            if (marker in values) == (marker in before):
                raise ToolError(
                    f"{marker} stands for a secret, and can't be written to {name}, so nothing was written. "
                    "Have the code read the value when it runs, or copy its line with a command: "
                    "`grep ^NAME= .env >> FILE`."
                )
            return values.get(marker, marker)

        return MARKER.sub(value_of, edited.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _is_searched(self, path: str) -> bool:
        return inside_any(Path(path), self._trees) or self._files.watches_top_of(path.rpartition("/")[0])

    def _learn(self, found: Sequence[Secret]) -> None:
        with self._lock:
            for secret in found:
                self._mask.add(secret)


def refuse_markers(arguments: str) -> None:
    """Raise ToolError if a program's arguments hold a marker, which it might store as the real value."""
    if marker := MARKER.search(arguments):
        raise ToolError(
            f"{marker[0]} stands for a secret and is not its value, so nothing was run. Have the program "
            'read the real one, as in `set -a; . ./.env; program "$NAME"`. '
            "To edit its file, use the file tools."
        )
