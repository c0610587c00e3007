"""Telling a program's code from its data, by the file's name."""

import re

_COMPILED = re.compile(r"(?i).+\.(so(\.\d+)*|[ao]|dylib|dll|exe|class|jar|wasm|node|pak)")
_SOURCE = re.compile(
    r"""
    .+\.( [cm]?[jt]sx? | py[ci]? | rb | p[lm] | lua | el | vim | php | (ba|z|fi)?sh | ps1 | bat | go | rs
        | java | kt | swift | cs | [ch](pp|c)? | tcl )
    | package\.json | pyvenv\.cfg | pyproject\.toml | Gemfile
    """,
    re.VERBOSE | re.IGNORECASE,
)


def is_compiled(name: str) -> bool:
    return bool(_COMPILED.fullmatch(name))


def is_code(name: str) -> bool:
    """Source, binaries, and the manifests that an interpreter reads to load them."""
    return is_compiled(name) or bool(_SOURCE.fullmatch(name))
