"""The `*** Begin Patch` format."""

import re

from blitz.text import one_line
from blitzd.core.errors import ToolError
from blitzd.tools.editing.patches.model import FilePatch, Hunk

_FILE = re.compile(r"\*\*\* (Add|Update|Delete) File: *(\S.*)")
_MOVE = "*** Move to:"
_NUMBERS = re.compile(r"-(\d{1,12})(?:,\d+)? \+\d+(?:,\d+)? @@.*")


def parse_envelope(lines: list[str]) -> list[FilePatch]:
    files: list[FilePatch] = []
    begun = inside = False
    for number, line in enumerate(lines, 1):
        bare = line.rstrip()
        if bare == "*** Begin Patch":
            begun, inside = True, False
        elif bare == "*** End Patch":
            begun = inside = False
        elif header := _FILE.fullmatch(bare):
            action, path = header.groups()
            files.append(FilePatch(None if action == "Add" else path, None if action == "Delete" else path))
            inside = True
        elif (inside and not _add_line(files[-1], line)) or (begun and not inside and bare):
            raise ToolError(
                f"Line {number} of the patch is out of place: `{one_line(line, 80)}`. A file starts with "
                "`*** Add File:`, `*** Update File:` or `*** Delete File:`; "
                "its lines start with +, - or a space."
            )
    if begun:
        raise ToolError("The patch has no `*** End Patch`, so it may have been cut short. Send it whole.")
    return files


def _add_line(file: FilePatch, line: str) -> bool:
    """Add one line of the patch to `file`. False if the line is not valid here."""
    if line.startswith(_MOVE) and file.source and file.target:
        file.target = line.removeprefix(_MOVE).strip()
        return True
    if not file.hunks or (line.startswith("@@") and file.hunks[-1].lines):
        file.hunks.append(Hunk())
    hunk = file.hunks[-1]
    if line.startswith("@@"):
        anchor = line[2:].strip()
        if numbers := _NUMBERS.fullmatch(anchor):
            hunk.stated_row = max(0, int(numbers[1]) - 1)
        elif anchor := anchor.removesuffix("@@").strip():
            hunk.anchors.append(anchor)
    elif line.rstrip() == "*** End of File":
        hunk.at_end = True
    elif line[:1] in ("+", "") or (file.source and line[:1] in " -"):
        hunk.add(line)
    else:
        return False
    return True
