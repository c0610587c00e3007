"""The board as painted lines."""

import click

from blitz.text import count, one_line, some_of
from blitz.v1.types_pb2 import Request, Run
from blitz.words import ENDED, Outcome, Reason, RequestKind
from blitzctl.board.pager import wrapped
from blitzctl.board.state import Board, Diffing, Landing, Searching, Stopping, Typing
from blitzctl.render.cells import cell_len
from blitzctl.render.runs import NO_RUNS, key_hint, requests_wait, runs_table, summary_of
from blitzctl.render.table import fit
from blitzctl.render.text import Style, paint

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
    elif board.filter.label:
        lines = [_title(board), paint("No run fits. Esc shows all.", "dim")]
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
        case Landing(runs):
            asked = fit(f"Land {some_of([run.id for run in runs], 6)}?", max(width - 18, 8))
            return paint(f"{asked} ", "yellow") + _keys(width, "y land", "n keep")
        case Searching():
            return paint("Find: ", "yellow")
        case Diffing():
            return _keys(width, "↑↓ scroll", "PgUp/PgDn page", "Home/End jump", "q back")
    return _keys(width, *_list_keys(board))


def _list_keys(board: Board) -> list[str]:
    """The most useful first."""
    filtering = ["/ find", "f state", "w workspace", *["Esc all"] * bool(board.filter.label)]
    if board.run is None:
        return [*["↑↓ select"] * bool(board.rows), "q quit", *(filtering if board.overview.runs else [])]
    keys = _answer_keys(board.request) if board.request and not board.reading_time_left else []
    keys += ["Enter attach", "d diff"]
    if board.run.state not in ENDED:
        keys.append("x stop")
    if board.marked or board.run.id in board.overview.to_review:
        keys += ["l land", "m mark"]
    keys += ["q quit"]
    if len(board.overview.requests) > len(board.requests):
        keys.append("Tab next request")
    return [*keys, *filtering, "↑↓ select", *["M mark all"] * bool(board.overview.to_review)]


def _answer_keys(request: Request) -> list[str]:
    if request.kind == RequestKind.QUESTION:
        return ["r answer", "n decline"]
    remembering = ["s session", "a always"] * bool(request.rules)
    return ["y approve", *remembering, "n deny", *["e all edits"] * request.is_edit]


def _list(board: Board, width: int, height: int) -> list[str]:
    rows = board.rows
    queue = [fit(_queue(board), width)] if board.overview.landing and height > _MIN_ROWS else []
    board.page = room = max(height - 2 - len(queue), 1)
    board.top = max(min(board.top, board.index, len(rows) - room), board.index - room + 1, 0)
    shown = rows[board.top : board.top + room]
    heading, *lines = runs_table(shown, width - len(_POINTER)).split("\n")
    for at, (run, _) in enumerate(shown):
        mark = "*" if run.id in board.marked else " "
        lines[at] = (
            _selected(f">{mark}{lines[at]}", width) if run.id == board.selected else f" {mark}{lines[at]}"
        )
    part = f"rows {board.top + 1}-{board.top + len(shown)}" if len(shown) < len(rows) else ""
    return [_title(board, part), *queue, " " * len(_POINTER) + heading, *lines]


def _title(board: Board, part: str = "") -> str:
    rows, overview = board.rows, board.overview
    live, tasks = sum(row.run.state not in ENDED for row in rows), sum(bool(row.run.parent) for row in rows)
    facts: list[tuple[object, str, Style]] = [
        (True, count(len(rows) - tasks, "run"), "dim"),
        (tasks, count(tasks, "task"), "dim"),
        (True, f"{live} live", "dim"),
        (part, part, "dim"),
        (overview.requests, requests_wait(len(overview.requests)), "yellow"),
        (board.filter.label, f"only {board.filter.label}", "cyan"),
        (overview.failed, f"{len(overview.failed)} failed", "red"),
        (overview.to_review, f"{len(overview.to_review)} to review", "yellow"),
    ]
    shown = (paint(text, style) for is_shown, text, style in facts if is_shown)
    return paint(" · ", "dim").join([paint("Blitz", "bold"), *shown])


def _queue(board: Board) -> str:
    places = (f"{run.id} ({run.landing.state})" for run in board.overview.landing)
    return paint(f"Landing queue: {', '.join(places)}", "cyan")


def _selected(line: str, width: int) -> str:
    plain = click.unstyle(line)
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
