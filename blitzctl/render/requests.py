"""Approvals and questions."""

from blitz.v1.types_pb2 import Request
from blitz.words import RequestKind
from blitzctl.render.diffs import painted_diff
from blitzctl.render.text import paint


def request_text(request: Request, max_lines: int | None = None, *, painted_detail: str = "") -> str:
    """The request in painted lines: who asks, and what."""
    asker = "the landing queue asks to" if request.tool == "land" else f"{request.agent} · {request.run} asks"
    head = paint(f"{request.id} · {asker}", "yellow")
    if request.kind == RequestKind.QUESTION:
        lines = [paint(line, "bold") for line in request.summary.split("\n")]
        lines += [paint(f"{number}. {option}") for number, option in enumerate(request.options, start=1)]
    else:
        subject = "" if request.detail_format == "command" else request.summary
        head += f" {paint(f'{request.tool} {subject}'.strip(), 'bold')}"
        lines = painted_detail.split("\n") if painted_detail else _detail(request)
    if max_lines and len(lines) > max_lines:
        lines[max_lines:] = [paint(f"… {len(lines) - max_lines} more lines: blitz inbox {request.id}", "dim")]
    notes = [f"It asks because {request.reason}."] if request.reason else []
    notes += [f"For the session or always: {', '.join(request.rules)}"] if request.rules else []
    quoted = (f"  {paint('│', 'yellow')} {line}" for line in lines)
    return "\n".join([head, *quoted, *(paint(f"  {note}", "dim") for note in notes)])


def how_to_answer(request: Request) -> str:
    if request.kind == RequestKind.QUESTION:
        return f'blitz answer {request.id} "TEXT"'
    remember = f" [--session|--always{'|--edits' * request.is_edit}]" if request.rules else ""
    return f"blitz approve {request.id}{remember}, or blitz deny {request.id}"


def _detail(request: Request) -> list[str]:
    lines = request.detail.rstrip("\n").split("\n")
    match request.detail_format:
        case "diff":
            return painted_diff(request.detail).split("\n")
        case "command":
            return [paint(f"$ {lines[0]}", "bold"), *(paint(f"  {line}", "bold") for line in lines[1:])]
    return [paint(line) for line in lines]
