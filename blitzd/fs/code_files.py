"""Telling a program's code from its data, by the file's name."""

import re

_CODE = re.compile(
    r"""
    .+\.( [cm]?[jt]sx? | py[ci]? | rb | p[lm] | lua | el | vim | php | (ba|z|fi)?sh | ps1 | bat | go | rs
        | java | class | kt | swift | cs | [ch](pp|c)? | tcl | so(\.\d+)* | [ao] | dylib | dll | exe | jar
        | wasm | node | pak )
    | package\.json | pyvenv\.cfg | pyproject\.toml
    """,
    re.VERBOSE | re.IGNORECASE,
)


def is_code(name: str) -> bool:
    """Source, binaries, and the manifests that an interpreter reads to load them."""
    return bool(_CODE.fullmatch(name))
