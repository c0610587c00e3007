"""The fields that Blitz reads of LSP responses. Other fields are ignored, so they can't fail validation."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic import AliasChoices, AliasPath, BaseModel, Field

_SEVERITIES = {1: "error", 2: "warning", 3: "note"}
_KINDS = """
    symbol file module namespace package class method property field constructor enum interface function
    variable constant string number boolean array object key null member struct event operator type
""".split()  # noqa: SIM905


def _line_of(*ranges: str) -> Any:
    paths = (AliasPath(*each.split("."), "start", "line") for each in ranges)
    return Field(0, validation_alias=AliasChoices(*paths), ge=0)


def path_of(uri: str) -> Path | None:
    parts = urlsplit(uri)
    return Path(os.fsdecode(unquote_to_bytes(parts.path))) if parts.scheme == "file" else None


class Location(BaseModel, frozen=True):
    uri: str = Field(validation_alias=AliasChoices("uri", "targetUri"))
    line: int = _line_of("range", "targetSelectionRange")
    """Zero-based, like every `line` in this module."""


class Symbol(BaseModel):
    name: str
    kind: int = 0
    uri: str = Field("", validation_alias=AliasPath("location", "uri"))
    line: int = _line_of("selectionRange", "location.range")
    children: list["Symbol"] | None = None

    @property
    def noun(self) -> str:
        return _KINDS[self.kind if 0 <= self.kind < len(_KINDS) else 0]


class Diagnostic(BaseModel):
    message: str
    severity: int | None = None
    line: int = _line_of("range")

    @property
    def level(self) -> str | None:
        """None for a hint, which an editor would only grey out."""
        return _SEVERITIES.get(self.severity or 1)


def hover_text(contents: Any) -> str:
    if isinstance(contents, list):
        return "\n\n".join(filter(None, map(hover_text, contents)))
    return str((contents.get("value") if isinstance(contents, dict) else contents) or "").strip()
