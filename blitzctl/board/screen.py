"""The board as painted lines."""

import click

from blitz.text import count, one_line
from blitz.v1.types_pb2 import Request, Run
from blitz.words import ENDED, Outcome, Reason, RequestKind
from blitzctl.board.pager import wrapped
from blitzctl.board.state import Board, Diffing, Stopping, Typing
from blitzctl.render.cells import cell_len
from blitzctl.render.runs import NO_RUNS, key_hint, requests_wait, runs_table, summary_of
from blitzctl.render.table import fit
from blitzctl.render.text import paint

_POINTER = "> "
_MIN_ROWS = 5


def body(board: Board, width: int, height: int) -> list[str]:
    """All but the last line of the screen."""
    if board.mode or not board.rows:
        board.note_drawn(None)
    notice = _notice(board, width)
    height -= len(notice)
    if isinstance(board.mode, Diffing):
        view = board.mode.pager.view(width, height - 1)
        lines = [_rule(width, f"diff of {board.mode.run}", board.mode.pager.position), *view]
    elif board.rows:
        pane = _pane(board, width, height - 2 - min(len(board.rows), _MIN_ROWS, max(height // 4, 1)))
        lines = _filled(_list(board, width, height - len(pane)), height - len(pane)) + pane
    else:
        lines = [NO_RUNS, paint("Or try `blitz demo`. Runs from any terminal show here at once.", "dim")]
    return _filled(lines, height) + notice


def last_line(board: Board, width: int) -> str:
    match board.mode:
        case Stopping(run):
            return paint(f"Stop {run} and all that it started? ", "yellow") + _keys(width, "y stop", "n keep")
        case Typing(pinned, outcome):
            asked = "Answer {}: " if outcome == Outcome.ANSWERED else "Deny {}, because: "
            return paint(asked.format(pinned.id), "yellow")
        case Diffing():
            return _keys(width, "↑↓ scroll", "PgUp/PgDn page", "Home/End jump", "q back")
    if board.run is None:
        return _keys(width, "↑↓ select", "q quit") if board.rows else _keys(width, "q quit")
    keys = _answer_keys(board.request) if board.request and not board.reading_time_left else []
    keys += ["Enter attach", "d diff"]
    if board.run.state not in ENDED:
        keys.append("x stop")
    keys += ["q quit", "↑↓ select"]
    if len(board.overview.requests) > len(board.requests):
        keys.append("Tab next request")
    return _keys(width, *keys)


def _answer_keys(request: Request) -> list[str]:
    if request.kind == RequestKind.QUESTION:
        return ["r answer", "n decline"]
    return ["y approve", "s session", "a always", "n deny"] if request.rules else ["y approve", "n deny"]


def _list(board: Board, width: int, height: int) -> list[str]:
    rows = board.rows
    board.page = room = max(height - 2, 1)
    board.top = max(min(board.top, board.index, len(rows) - room), board.index - room + 1, 0)
    shown = rows[board.top : board.top + room]
    heading, *lines = runs_table(shown, width - len(_POINTER)).split("\n")
    lines = [
        _selected(line, width) if row.run.id == board.selected else " " * len(_POINTER) + line
        for row, line in zip(shown, lines, strict=True)
    ]
    live = sum(row.run.state not in ENDED for row in rows)
    tasks = sum(bool(row.run.parent) for row in rows)
    facts = [count(len(rows) - tasks, "run")]
    if tasks:
        facts.append(count(tasks, "task"))
    facts.append(f"{live} live")
    if len(shown) < len(rows):
        facts.append(f"rows {board.top + 1}-{board.top + len(shown)}")
    title = paint("Blitz", "bold") + paint(" · ".join(["", *facts]), "dim")
    if waiting := len(board.overview.requests):
        title += paint(" · ", "dim") + paint(requests_wait(waiting), "yellow")
    return [title, " " * len(_POINTER) + heading, *lines]


def _selected(line: str, width: int) -> str:
    plain = _POINTER + click.unstyle(line)
    return click.style(plain + " " * (width - cell_len(plain)), reverse=True)


def _pane(board: Board, width: int, most: int) -> list[str]:
    request, pager = board.request, board.pager
    # With room for less than its first two lines, a request has not been seen.
    if request is None or pager is None or most < 3:
        board.note_drawn(None)
        return [_rule(width), *_about(board.run, width)][:most] if board.run and most >= 3 else []
    board.note_drawn(None if board.mode else request)
    view = pager.view(width, min(pager.length(width), most - 1))
    more = f"first of {len(board.requests)} requests" if len(board.requests) > 1 else ""
    return [_rule(width, more, pager.position and f"{pager.position}, PgUp/PgDn"), *view]


def _about(run: Run, width: int) -> list[str]:
    trouble = key_hint(run) if run.reason == Reason.CREDENTIALS else run.error
    if trouble:
        return [summary_of(run), *wrapped(paint(one_line(trouble, 400), "yellow"), width)]
    return [summary_of(run), fit(paint(run.prompt), width)]


def _notice(board: Board, width: int) -> list[str]:
    """The notice, wrapped to at most three rows, because an error's remedy comes at its end."""
    rows = [""]
    for word in board.notice.split(" "):
        longer = f"{rows[-1]} {word}".lstrip(" ")
        if cell_len(click.unstyle(longer)) <= width:
            rows[-1] = longer
        else:
            rows.append(word)
    return rows[:3]


def _rule(width: int, *labels: str) -> str:
    label = " · ".join(filter(None, labels))
    return paint((f"── {label} " if label else "").ljust(width, "─"), "dim")


def _keys(width: int, *keys: str) -> str:
    """A line with as many of the key hints as fit."""
    line = ""
    for key, _, meaning in (each.partition(" ") for each in keys):
        more = f"{line}{'  ' if line else ''}{paint(key, 'bold')} {paint(meaning, 'dim')}"
        if cell_len(click.unstyle(more)) > width:
            break
        line = more
    return line


def _filled(lines: list[str], height: int) -> list[str]:
    return (lines + [""] * height)[: max(height, 0)]
