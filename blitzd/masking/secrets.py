"""The secrets that one run may come across, and text with markers in their place."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from blitzd.core.errors import ToolError
from blitzd.fs.paths import inside, inside_any, real
from blitzd.masking.detection import (
    Secret,
    looks_secret,
    obvious_secrets,
    secrets_in_file,
    secrets_in_setting,
    secrets_in_text,
)
from blitzd.masking.files import SecretFiles, login_folders, may_hold_secrets
from blitzd.masking.logins import PrintedLogins
from blitzd.masking.open_folders import OpenFolders, Reach

MARKER = re.compile(r"\[masked:[\w.#-]+\]")

# Values like these turn up in code by chance, so they are masked only beside their names.
_ORDINARY = re.compile(r".{,7}|\d{,11}|(?=.{,19}$)([A-Z]?[a-z]+[ _.-]?|[A-Z]+[_-]?){1,19}+")
# The prefix that all keys of a kind share. Code that checks keys holds it too, so it isn't secret.
_COMMON_START = re.compile(r"eyJ[\w-]+\.|([a-z]+\d{,2}[_-])*")
_MIN_PART = 12
_BLOCK = _MIN_PART // 2
_LONG_WORD = re.compile(rf"\S{{{_MIN_PART},}}")
_MIN_CLIPPED = 4

_HEADER = re.compile(
    r"""^diff\ (?: --git\ "?\w/(.+?)"?\ "?\w/(.+?)"?
    | --git\ "?(.+?)"?\ "?\3"?  # With --no-prefix.
    | --(?:cc|combined)\ "?(.+?)"?  # Of a merge.
    )\n""",
    re.MULTILINE | re.VERBOSE,
)
# The lines of a diff by words have no signs, so only the next file or commit ends it.
_BODY_BY_WORDS = re.compile(r"(?:(?!diff --|commit [0-9a-f]{7}).*\n|(?!diff --).+$)*+")
_BY_WORDS = re.compile(r"--word-diff|--color-words")
_GIT_GREP = re.compile(r"\bgit\b[^|;&\n]*\sgrep\s")
_WITH_CONTEXT = re.compile(r"\s-[A-Za-z]*[ABCWp\d]|--\S*context|--show-function")
_GIT_BLOB = re.compile(r"""\bgit\b[^|;&\n]*?\s(?:show|cat-file)\s[^|;&\n]*:([^\s|;&'")]+)""")
_LEFT_OUT = "[Left out: a rule denies reading this file.]\n"
_MAX_PATH = 300
_BODY = re.compile(r"(?:(?:[-+@\\ ]|index |new |old |deleted |(?:dis)?similarity |rename |copy ).*\n?|\n)*+")

_REMEMBERED_WORKSPACES = 64
_REMEMBERED_PATHS = 1024
_VARIABLE = re.compile(r"^(?:export )?[A-Z][A-Z\d_]*=.*", re.MULTILINE)


class Mask:
    def __init__(self) -> None:
        self._markers: dict[str, str] = {}
        """Value -> marker, for the values that are masked wherever they appear."""
        self._named: dict[Secret, str] = {}
        """Secret -> marker, for ordinary-looking values, which are masked only beside their names."""
        self._blocks: dict[str, list[tuple[str, int]]] = {}
        """A few characters -> (value, offset) wherever they occur. Any long part of a value holds a block."""
        self._uses: Counter[str] = Counter()

    def add(self, secret: Secret) -> None:
        value = secret.value
        if value in self._markers or secret in self._named or MARKER.search(value):
            return
        name = re.sub(r"[^\w.-]", "_", secret.name)
        self._uses[name] += 1
        marker = f"[masked:{name}#{self._uses[name]}]" if self._uses[name] > 1 else f"[masked:{name}]"
        if _ORDINARY.fullmatch(value):
            self._named[secret] = marker
            return
        self._markers[value] = marker
        if re.search(r"\d|[a-z][A-Z]", value):
            for at in range(_own_start(value), len(value) - _BLOCK + 1, _BLOCK):
                self._blocks.setdefault(value[at : at + _BLOCK], []).append((value, at))

    def whole(self, text: str) -> tuple[str, dict[str, str]]:
        """`text` with whole values masked, and the value of each marker that was put in. Lines stay lines."""
        values: dict[str, str] = {}

        def hide(found: re.Match[str]) -> str:
            if marker := self._markers.get(found[0]):
                values[marker] = found[0]
            return marker or found[0]

        if present := sorted((value for value in self._markers if value in text), key=len, reverse=True):
            text = re.sub("|".join([MARKER.pattern, *map(re.escape, present)]), hide, text)
        for secret, marker in self._named.items():
            if secret.value in text:
                text, count = _beside_name(secret).subn(rf"\1{marker}", text)
                values |= {marker: secret.value} if count else {}
        return text, values

    def parts(self, text: str) -> str:
        """`text` with the fragments of values masked, as are left by cutting, wrapping or escaping."""
        pieces, done = [], 0
        # The name in a marker may be part of another value.
        bare = MARKER.sub(lambda found: " " * len(found[0]), text)
        for start, end, value in sorted([*self._long_parts(bare), *self._clipped(bare)]):
            if start >= done:
                pieces += [text[done:start], self._markers[value].replace(":", ":part-of-", 1)]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _long_parts(self, text: str) -> Iterator[tuple[int, int, str]]:
        done = 0
        for word in _LONG_WORD.finditer(text) if self._blocks else ():
            for at in range(word.start(), word.end() - _BLOCK + 1):
                for value, offset in self._blocks.get(text[at : at + _BLOCK], ()) if at >= done else ():
                    own = _own_start(value)
                    before = _common_prefix(
                        text[max(at - offset + own, 0) : at][::-1], value[own:offset][::-1]
                    )
                    after = _common_prefix(text[at : at + len(value) - offset], value[offset:])
                    if before + after >= _MIN_PART:
                        done = at + after
                        yield at - before, done, value

    def _clipped(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Starts of values just before an ellipsis. Tools cut lines there, so even a short start counts."""
        for cut in re.finditer("…", text) if self._markers else ():
            end = cut.start()
            for value in self._markers:
                start = text.rfind(value[:_MIN_CLIPPED], max(end - len(value), 0), end)
                if start >= 0 and value.startswith(text[start:end]):
                    yield start, end, value


def _beside_name(secret: Secret) -> re.Pattern[str]:
    name, value = re.escape(secret.name), re.escape(secret.value)
    setting = rf"""(?<![A-Za-z0-9]){name}["']?[ \t]*(?:=>|[:?]?=|:)[ \t]*["'`]?(?={value}(?![\w(\[]|\.\w))"""
    login = rf"://[^/\s:@]*:(?={value}@)"
    netrc = rf"\blogin\s+\S+\s+password\s+(?={value}(?!\S))"
    return re.compile(f"({setting}|{login}|{netrc}){value}")


def _own_start(value: str) -> int:
    start = _COMMON_START.match(value)
    return start.end() if start else 0


def _common_prefix(one: str, other: str) -> int:
    """The length of the common prefix."""
    pairs = zip(one, other, strict=False)
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))


class DeniedDiffFilter:
    """Leaves out the diffs of denied files, which git prints from copies that no sandbox hides."""

    def __init__(self, is_denied: Callable[[str], bool], command: str = "") -> None:
        self._is_denied = is_denied
        self._body = _BODY_BY_WORDS if _BY_WORDS.search(command) else _BODY
        self._is_inside = False

    def feed(self, text: str) -> str:
        pieces, done = [], self._skip_body(text, 0) if self._is_inside else 0
        for header in _HEADER.finditer(text, done):
            if any(self._is_denied(path) for path in header.groups() if path):
                pieces += [text[done : header.end()], _LEFT_OUT]
                done = self._skip_body(text, header.end())
                if text.startswith(_LEFT_OUT, done):
                    done += len(_LEFT_OUT)  # It has been through a filter already.
        return "".join([*pieces, text[done:]])

    def _skip_body(self, text: str, start: int) -> int:
        end = _end_of_body(text, start, self._body)
        self._is_inside = end == len(text)
        return end


def diffed_files(text: str) -> Iterator[tuple[str, str]]:
    """For each file in a diff: its path, and its old and new lines without their signs."""
    for header in _HEADER.finditer(text):
        hunks = text[header.end() : _end_of_body(text, header.end())].partition("\n@@")[2]
        yield header[header.lastindex or 0], "\n".join(line[1:] for line in hunks.split("\n")[1:])


def shown_files(command: str) -> list[str]:
    """The paths that a command such as `git show HEAD~:.env` prints."""
    return _GIT_BLOB.findall(command)


class GrepOutput:
    """Reads the output of a command line, if that runs `git grep`."""

    def __init__(self, command: str) -> None:
        self._is_grep = bool(_GIT_GREP.search(command))
        # After the path, a line of context has `-` or `=` in place of `:`. A file's name may hold those too.
        self._sign = re.compile(r"(?<=.)[:=-]" if _WITH_CONTEXT.search(command) else r"(?<=.):")

    def without_denied(self, text: str, is_denied: Callable[[str], bool]) -> str:
        def shown(found: re.Match[str]) -> str:
            heads = (head for head, path in self._starts(found[0]) if is_denied(path))
            head = None if found[0].endswith(": Permission denied\n") else next(heads, None)
            return f"{head} {_LEFT_OUT}" if head else found[0]

        return re.sub(r".+\n?", shown, text) if self._is_grep else text

    def matched_files(self, text: str) -> Iterator[tuple[str, str]]:
        """For each line of output: every path that it may start with, and the matched text after that."""
        for line in text.splitlines() if self._is_grep else ():
            for head, path in self._starts(line):
                yield path, re.sub(r"^\d+[:=-]", "", line[len(head) :])

    def _starts(self, line: str) -> Iterator[tuple[str, str]]:
        """Each way to read the line's start as `PATH:` or `REVISION:PATH:`, as (that start, the path)."""
        first, colon, rest = line[:_MAX_PATH].partition(":")
        for before, field in (("", first + colon), (first + colon, "".join(rest.partition(":")[:2]))):
            for end in self._sign.finditer(field):
                yield before + field[: end.end()], field[: end.start()].strip('"')


def _end_of_body(text: str, start: int, form: re.Pattern[str] = _BODY) -> int:
    body = form.match(text, start)
    return body.end() if body else start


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
        self._programs: list[Path] = []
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
            self._programs = _with_spellings(reach.programs, Path(self._home))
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
        logins = PrintedLogins(command, self._home, self._is_searched, self._programs)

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


def _with_spellings(folders: Sequence[Path], home: Path) -> list[Path]:
    """The real `folders`, also as a command spells them if the home is reached through a link."""
    real_home = real(home) if folders else home
    return [*folders, *(home / each.relative_to(real_home) for each in folders if inside(each, real_home))]


def refuse_markers(arguments: str) -> None:
    """Raise ToolError if a program's arguments hold a marker, which it might store as the real value."""
    if marker := MARKER.search(arguments):
        raise ToolError(
            f"{marker[0]} stands for a secret and is not its value, so nothing was run. Have the program "
            'read the real one, as in `set -a; . ./.env; program "$NAME"`. '
            "To edit its file, use the file tools."
        )
