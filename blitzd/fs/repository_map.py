"""A short map of a repository: its files as deep as fits, and in a small one what each defines."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from blitz.text import one_line, sendable
from blitzd.fs.files import open_regular
from blitzd.fs.walking import walk

# These keep the cost the same however large the repository is.
_MAX_ENTRIES = 2000
_MAX_DEPTH = 8
_MAX_OUTLINED_FILES = 40
_OUTLINED_BYTES = 32 * 1024
_MAX_NAMES = 8
_CODE = (
    ".py",
    ".js",
    ".jsx",
    ".mjs",
    ".ts",
    ".tsx",
    ".go",
    ".rs",
    ".rb",
    ".java",
    ".kt",
    ".swift",
    ".php",
    ".cs",
)
_DEFINITION = re.compile(
    r"^(?:(?:export|default|pub|public|async|abstract|final) )*"
    r"(?:def|class|function|func|fn|struct|enum|trait|interface|type) ([A-Za-z]\w{0,60})"
    r"|^(?:export )?(?:const )?([A-Z][A-Z\d_]{2,60}) ?[=:]",
    re.MULTILINE,
)


def list_shallowest(root: Path, is_hidden: Callable[[str], bool]) -> list[str]:
    """The paths nearest to the root, level by level, without links. A folder's ends with a slash."""
    paths: list[str] = []
    folders = [""]
    for folder in folders:
        if len(paths) >= _MAX_ENTRIES or folder.count("/") >= _MAX_DEPTH:
            break
        with suppress(OSError):
            entries = islice(walk(root, root / folder, lambda _: False), _MAX_ENTRIES - len(paths))
            found = [each.path for each in entries if not each.is_link and not is_hidden(each.path)]
            paths += found
            folders += [path for path in found if path.endswith("/")]
    return paths


def draw_map(root: Path, paths: Sequence[str], max_bytes: int) -> str:
    files = sorted(path for path in paths if not path.endswith("/"))
    if len(files) <= _MAX_OUTLINED_FILES:
        outline = "\n".join(_outline(root, file) for file in files)
        if len(outline.encode()) <= max_bytes:
            return outline
    return "\n".join(_by_folder(paths, max_bytes))


def _outline(root: Path, file: str) -> str:
    names: list[str] = []
    if file.endswith(_CODE):
        with suppress(OSError), open_regular(root / file) as opened:
            text = opened.read(_OUTLINED_BYTES).decode("utf-8-sig", "replace")
            names = list(dict.fromkeys(name or constant for name, constant in _DEFINITION.findall(text)))
    more = ", …" if len(names) > _MAX_NAMES else ""
    return one_line(sendable(file), 200) + (
        f" (defines {', '.join(names[:_MAX_NAMES])}{more})" if names else ""
    )


def _by_folder(paths: Sequence[str], max_bytes: int) -> Iterator[str]:
    """A line for each folder that fits, the shallowest first. No folder takes more than its share."""
    folders: dict[str, list[str]] = {}
    for path in paths:
        folder, _, name = path.removesuffix("/").rpartition("/")
        folders.setdefault(folder, []).append(name + "/" * path.endswith("/"))
    room = max_bytes
    for folder, names in folders.items():
        if folder.startswith("."):
            continue
        names.sort(key=lambda name: (name.startswith("."), not name.endswith("/")))
        line = one_line(sendable(f"{folder or '.'}/: {' '.join(names)}"), max_bytes // (6 if folder else 3))
        if (room := room - len(line.encode()) - 1) < 0:
            return
        yield line
