"""The secrets that one run may come across, and text as its model may see it."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from blitzd.core.errors import ToolError
from blitzd.system.environment import looks_secret
from blitzd.system.masking import git_output
from blitzd.system.masking.files import SecretFiles, may_hold_secrets
from blitzd.system.masking.mask import MARKER, Mask
from blitzd.system.masking.values import (
    Secret,
    plain_secrets,
    secrets_in_file,
    secrets_in_setting,
    secrets_in_text,
)

_REMEMBERED_WORKSPACES = 64
_REMEMBERED_PATHS = 1024
_VARIABLE = re.compile(r"^(?:export )?[A-Z][A-Z\d_]*=.*", re.MULTILINE)


@lru_cache(_REMEMBERED_WORKSPACES)
def _mask_of(workspace: Path) -> tuple[Mask, threading.Lock]:
    """In memory only. A copy of a key may outlive its file, and a marker must keep its meaning."""
    return Mask(), threading.Lock()


class Secrets:
    """A value stays masked once it has been seen, even if its file is gone. Every method blocks."""

    def __init__(
        self,
        trees: Sequence[Path] = (),
        env: Mapping[str, str] | None = None,
        *,
        workspace: Path | None = None,
        folders: Sequence[Path] = (),
        is_denied: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """`trees` are searched at any depth, and `folders` at the top. `is_denied` takes a path in a diff.

        All that are made for one `workspace` share the values that they have met.
        """
        self._files, self._looking = SecretFiles(), threading.Lock()
        self._mask, self._lock = _mask_of(workspace) if workspace else (Mask(), threading.Lock())
        self._folders, self._env, self._is_denied = folders, env or {}, is_denied
        for tree in trees:
            self._files.add_tree(tree)

    def refresh(self, named: Iterable[Path] = ()) -> None:
        """Read the secret files that are new or changed, with any of `named`, wherever those are."""
        with self._looking:
            for folder in self._folders:
                self._files.add_folder(folder)
            for path in named:
                self._files.add_file(path)
            found = [secret for path in self._files.changed() for secret in secrets_in_file(path)]
            for name, value in sorted(self._env.items()):
                found += secrets_in_setting(name, value) if looks_secret(name, value) else ()
            self._folders, self._env = (), {}
            self._learn(found)

    def for_model(self, text: str) -> str:
        """All that a model is given of files and of what programs print goes through here."""
        self.refresh()
        text = self.stream_filter()(text)
        with self._lock:
            return self._mask.parts(text)

    def stream_filter(self, command: str = "") -> Callable[[str], str]:
        """For each piece of one program's output, before any of it is cut or saved."""
        is_denied = lru_cache(_REMEMBERED_PATHS)(self._is_denied)
        diffs, grep = git_output.DeniedDiffFilter(is_denied, command), git_output.GrepOutput(command)
        shows_secrets = any(map(may_hold_secrets, git_output.shown_files(command)))

        def feed(text: str) -> str:
            text = grep.without_denied(diffs.feed(text), is_denied)
            # A key that was committed once is often still live.
            copies = [*git_output.diffed_files(text), *grep.matched_files(text)]
            old = [(path, lines) for path, lines in copies if may_hold_secrets(path)]
            if shows_secrets:
                # The command may print other things too, such as code.
                old.append((".env", "\n".join(_VARIABLE.findall(text))))
                self._learn(list(plain_secrets(text)))
            self._learn([each for path, lines in old for each in secrets_in_text(path, lines)])
            return self.masked(text)

        return feed

    def masked(self, text: str) -> str:
        """Only whole values that are known by now."""
        with self._lock:
            return self._mask.whole(text)[0]

    def masked_content(self, content: bytes) -> bytes:
        """A file as edits quote it. `unmasked_content` is the way back."""
        return self.masked(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def unmasked_content(self, edited: bytes, original: bytes, name: str) -> bytes:
        """With the values that `original` holds for its markers. Raises ToolError for any other marker."""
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

    def _learn(self, found: Sequence[Secret]) -> None:
        with self._lock:
            for secret in found:
                self._mask.add(secret)


def refuse_markers(arguments: str) -> None:
    """For a program, which would take a marker for the value and might store it. Raises ToolError."""
    if marker := MARKER.search(arguments):
        raise ToolError(
            f"{marker[0]} stands for a secret and is not its value, so nothing was run. Have the program "
            'read the real one, as in `set -a; . ./.env; program "$NAME"`. '
            "To edit its file, use the file tools."
        )
