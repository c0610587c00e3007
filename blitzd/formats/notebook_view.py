"""A notebook's cells as text to read."""

import re
from collections.abc import Iterator
from typing import Any

from blitz.text import one_line, sendable
from blitzd.formats.notebook import Cell, joined
from blitzd.fs.files import digest
from blitzd.process.output import PlainText

_OUTPUT_LINES = 40
_OUTPUT_WIDTH = 300
_READABLE = ("text/markdown", "text/plain", "text/latex", "text/html")
_EMBEDDED = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{64,}")


def cell_lines(cell: Cell, number: int | None = None) -> Iterator[str]:
    about = [f"cell {number}" if number else "cell", cell["cell_type"]]
    if "id" in cell:
        about.append(f"id={cell['id']}")
    if cell.get("execution_count"):
        about.append(f"execution {cell['execution_count']}")
    yield sendable(f"[{one_line(', '.join(about), 200)}]")
    if source := _folded(joined(cell["source"])):
        yield from sendable(source).split("\n")
    if isinstance(attached := cell.get("attachments"), dict) and attached:
        yield sendable(f"[attached: {one_line(', '.join(attached), _OUTPUT_WIDTH)}]")
    if isinstance(outputs := cell.get("outputs"), list) and outputs:
        yield "[output]"
        yield from _truncated([line for output in outputs for line in _output_lines(output)])


def unfolded(source: str, old: Cell) -> str:
    """Put back the embedded pictures of the cell `old` wherever `source` repeats their placeholders."""
    for data in _EMBEDDED.findall(joined(old["source"])):
        source = source.replace(_placeholder(data), data)
    return source


def _folded(text: str) -> str:
    return _EMBEDDED.sub(lambda found: _placeholder(found[0]), text)


def _placeholder(data: str) -> str:
    return f"[data {digest(data.encode())[:8]}]"


def _output_lines(output: object) -> list[str]:
    match output:
        case {"output_type": "stream", "text": text}:
            shown = joined(text)
        case {"output_type": "error", "ename": name, "evalue": value, "traceback": list(frames)}:
            shown = "\n".join([*map(str, frames), f"[error: {name}: {value}]"])
        case {"data": dict(data)}:
            shown = _display(data)
        case _:
            shown = "[an output of an unknown kind]"
    terminal = PlainText()
    return (terminal.feed(sendable(_folded(shown)).encode()) + terminal.flush()).splitlines()


def _display(data: dict[str, Any]) -> str:
    """A result comes in several media types. Shows the best text type, and names the non-text types."""
    texts = [joined(data[kind]) for kind in _READABLE if kind in data]
    others = [
        f"[{'picture' if kind.startswith('image/') else 'not shown'}: {kind}]"
        for kind in data
        if kind not in _READABLE
    ]
    return "\n".join([*texts[:1], *others])


def _truncated(lines: list[str]) -> Iterator[str]:
    """Shorten long output. Both ends are kept, since an error comes last."""
    if (extra := len(lines) - _OUTPUT_LINES) > 1:
        lines = [*lines[: _OUTPUT_LINES // 2], f"[{extra:,} lines left out]", *lines[-_OUTPUT_LINES // 2 :]]
    return (line if len(line) <= _OUTPUT_WIDTH else f"{line[:_OUTPUT_WIDTH]}…" for line in lines)
