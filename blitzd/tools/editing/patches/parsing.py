"""Telling the two formats of patch apart."""

import re

from blitzd.core.errors import ToolError
from blitzd.tools.editing.draft import storable
from blitzd.tools.editing.patches.envelope import parse_envelope
from blitzd.tools.editing.patches.model import FilePatch
from blitzd.tools.editing.patches.unified import parse_unified

_ENVELOPE = re.compile(r"^\*\*\* (Begin Patch|(Add|Update|Delete) File:)", re.MULTILINE)


def parse_patch(text: str) -> list[FilePatch]:
    text = storable(text)
    if text.count("\r\n") == text.count("\n"):
        # The headers end in CRLF too, so these line ends are the patch's own and not a file's.
        text = text.replace("\r\n", "\n")
    lines = text.removesuffix("\n").split("\n")
    files = parse_envelope(lines) if _ENVELOPE.search(text) else parse_unified(lines)
    if not files:
        raise ToolError(
            "The patch names no file. Start each with `--- a/PATH` and `+++ b/PATH`, "
            "or with `*** Update File: PATH` after `*** Begin Patch`."
        )
    for file in files:
        if file.source is None and file.target is None:
            raise ToolError("The patch has /dev/null on both sides of a file. Name the file on one.")
        for hunk in file.hunks:
            hunk.drop_spacing()
        file.hunks = [hunk for hunk in file.hunks if hunk.lines]
    return files
