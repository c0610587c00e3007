"""Telling a program's code and media from its data. Call whatever reads a file in a thread."""

import re

from blitzd.fs.files import is_binary, open_regular

_COMPILED = re.compile(r"(?i).+\.(so(\.\d+)*|[ao]|dylib|dll|exe|class|jar|wasm|node|pak)")
_SOURCE = re.compile(
    r"""
    .+\.( [cm]?[jt]sx? | py[ci]? | rb | p[lm] | lua | el | vim | php | (ba|z|fi)?sh | ps1 | bat | go | rs
        | java | kt | swift | cs | [ch](pp|c)? | tcl )
    | package\.json | pyvenv\.cfg | pyproject\.toml | Gemfile
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Manuals, media, archives, source maps and certificates.
_NOT_DATA = re.compile(
    r"""
    .*\.( map | md | rst | html? | s?css | [mp]o | png | jpe?g | gif | svg | ico | webp | [ot]tf | woff2?
        | mp[34] | pdf | zip | t?gz | xz | zst | sum | crt | cer | pub )
    | package-lock\.json | licen[cs]e(\.txt)?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_DATABASE = re.compile(r"(?i).*\.([lm]?db|sqlite3?|bolt|vscdb|realm|log|sst|wal)(-wal|-journal)?")
# SQLite, a property list, and the two byte orders of UTF-16.
_DATA_STARTS = (b"SQLite format", b"bplist", b"\xff\xfe", b"\xfe\xff")
_SNIFFED_BYTES = 8000


def is_compiled(name: str) -> bool:
    return bool(_COMPILED.fullmatch(name))


def is_code(name: str) -> bool:
    """Source, binaries, and the manifests that an interpreter reads to load them."""
    return is_compiled(name) or bool(_SOURCE.fullmatch(name))


def is_data(name: str) -> bool:
    return not (is_code(name) or _NOT_DATA.fullmatch(name))


def is_text_or_database(path: str) -> bool:
    """Unlike an executable, an archive or a model's weights."""
    try:
        with open_regular(path) as file:
            start = file.read(_SNIFFED_BYTES)
    except OSError:
        return False
    return not is_binary(start) or start.startswith(_DATA_STARTS) or bool(_DATABASE.fullmatch(path))
