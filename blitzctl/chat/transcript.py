"""A session's events as the chat prints them: Markdown, a line for each call, and short diffs."""

import re
from collections.abc import Callable, Sequence

import click
from rich.cells import cell_len
from rich.text import Text

from blitz.text import count, format_duration, one_line
from blitz.v1 import events_pb2 as ev
from blitz.words import CallStatus, Sender, State
from blitzctl.render.diffs import painted_diff
from blitzctl.render.markdown import MarkdownStream, painted_markdown
from blitzctl.render.prose import painted, wrapped
from blitzctl.render.runs import state_of
from blitzctl.render.table import fit
from blitzctl.render.text import Style, Writer, paint, safe
from blitzctl.render.transcript import call_line, event_line

_MAX_DIFF_LINES = 14
_MAX_OUTPUT_LINES = 3
_MAX_MESSAGE_LINES = 20
_SAYS_NOTHING = re.compile(r"\[(exit \d+|No output\.)\]|\W*")
_TODO: dict[str, tuple[str, Style]] = {"done": ("✓", "dim"), "in_progress": ("▸", "bold")}


class ChatTranscript:
    """Prints each event that it is shown, except requests, which the chat shows where it takes the answer."""

    def __init__(
        self, progress: Writer, answers: Writer | None, width: Callable[[], int], *, framed: bool = True
    ) -> None:
        """`answers` and `framed` are as for a Transcript."""
        self._progress = progress
        self._answers = answers
        self._width = width
        self._framed = framed
        self._markdown = MarkdownStream(width)
        self._streamed: list[str] = []
        self.last_kind = ""
        """The `kind` of what was printed last."""
        self._expecting_prompt = False
        self._todo: Sequence[ev.TodoItem] = ()
        self.rows_printed = 0
        """About how many rows have been printed."""
        self.previewed = ""
        """The diff that the person last saw in a request, which need not be shown again."""

    def show(self, event: ev.Event) -> None:
        kind = event.WhichOneof("body")
        match body := getattr(event, kind) if kind else None:
            case ev.Delta():
                self._say(body.text)
            case ev.ModelReplied():
                self._reply(body)
            case ev.RunCreated():
                self._expecting_prompt = True
            case ev.MessageQueued():
                self._message(body)
            case ev.TodoUpdated():
                self._todo = body.items
            case ev.ToolFinished():
                self._call(body)
            case ev.RunEnded():
                self._end(body, event.run)
            case _:
                self._other(body, event.run)

    def tell(self, text: str, kind: str = "step") -> None:
        """Print painted text, after a blank line if its `kind` differs from the last or is a block."""
        self._print(self._progress, f"{self._gap(kind)}{text}\n")

    def tell_wrapped(self, text: str, kind: str = "note") -> None:
        self.tell(self._wrapped(text), kind)

    def forget(self) -> None:
        """Drop the unfinished reply and the todo list, on switching to another session."""
        self._markdown, self._streamed, self._todo = MarkdownStream(self._width), [], ()

    def tell_typed(self, text: str) -> None:
        lines = safe(text.strip()).split("\n")
        rows = [
            painted(row)
            for line in lines[:_MAX_MESSAGE_LINES]
            for row in wrapped(Text(line[:4000].expandtabs(4)), self._width() - 2)
        ]
        more = _more(len(lines) - _MAX_MESSAGE_LINES, "  ")
        said = "\n  ".join(paint(row, "bold") for row in rows)
        self.tell("\n".join([f"{paint('>', 'cyan')} {said}", *more]), "typed")

    def tail(self) -> list[str]:
        """The rows of the reply that may still change."""
        rows = self._markdown.tail()
        return ["", *rows] if rows and self.last_kind not in ("", "reply") else rows

    def todo_rows(self, most: int) -> list[str]:
        current = next((at for at, item in enumerate(self._todo) if item.status != "done"), len(self._todo))
        first = max(min(current - 1, len(self._todo) - most), 0)
        rows = []
        for item in self._todo[first : first + most]:
            mark, style = _TODO.get(item.status, ("○", "plain"))
            rows.append(paint(self._fitted(f"  {mark} {one_line(item.text, 400)}"), style))
        return rows

    def _print(self, writer: Writer, text: str) -> None:
        columns = self._width() + 1
        widths = (cell_len(row.expandtabs()) for row in click.unstyle(text).split("\n")[:-1])
        self.rows_printed += sum(max(width - 1, 0) // columns + 1 for width in widths)
        writer(text)

    def _gap(self, kind: str) -> str:
        last, self.last_kind = self.last_kind, kind
        return "\n" if last and (last != kind or kind not in ("step", "reply")) else ""

    def _wrapped(self, text: str, margin: str = "") -> str:
        """The text wrapped between words, with `margin` before each row but the first."""
        whole = Text.from_ansi(text)
        width = self._width()
        rows = [whole] if whole.cell_len <= width else wrapped(whole, width - len(margin))
        return f"\n{margin}".join(map(painted, rows))

    def _fitted(self, line: str, less: int = 0) -> str:
        return fit(safe(line[:1000]).expandtabs(4), max(self._width() - less, 8))

    def _say(self, text: str) -> None:
        if self._answers and text:
            self._streamed.append(text)
            self._commit(self._markdown.add(text))

    def _commit(self, rows: list[str]) -> None:
        if self._answers and rows:
            self._print(self._answers, self._gap("reply") + "".join(f"{row}\n" for row in rows))

    def _reply(self, reply: ev.ModelReplied) -> None:
        if not reply.text.startswith("".join(self._streamed)):
            self._drop_reply()
        self._say(reply.text[sum(map(len, self._streamed)) :])
        self._commit(self._markdown.finish())
        self._markdown, self._streamed = MarkdownStream(self._width), []
        if self.last_kind == "reply":
            self.last_kind = "replied"
        if not self._answers and reply.calls and reply.text.strip():
            self.tell(painted_markdown(reply.text, self._width()), "replied")

    def _drop_reply(self) -> None:
        if self._streamed and self.last_kind == "reply":
            self.tell(paint("  The reply above broke off, and does not count.", "dim"))
        self._markdown, self._streamed = MarkdownStream(self._width), []

    def _message(self, message: ev.MessageQueued) -> None:
        is_prompt, self._expecting_prompt = self._expecting_prompt, False
        if message.sender == Sender.USER and (self._framed or not is_prompt):
            self.tell_typed(message.text)
        for attached in message.attachments if message.sender == Sender.USER else ():
            self.tell(paint(self._fitted(f"  + {attached.path}"), "dim"))

    def _call(self, call: ev.ToolFinished, who: str = "") -> None:
        if call.tool == "todo" and call.status == CallStatus.OK:
            return
        short = ev.ToolFinished(tool=call.tool, status=call.status, brief=one_line(call.brief, 200))
        taken = cell_len(f"{who}  ✓ {call.tool}  · {short.brief}")
        short.summary = self._fitted(one_line(call.summary, 400), min(taken, self._width() // 2))
        if who:
            self.tell(self._wrapped(f"{paint(who, 'dim')} {call_line(short).lstrip()}", "    "))
        else:
            self.tell("\n".join([self._wrapped(call_line(short), "    "), *self._details(call)]))

    def _details(self, call: ev.ToolFinished) -> list[str]:
        if call.diff:
            if call.diff == self.previewed:
                self.previewed = ""
                return []
            lines = call.diff.rstrip("\n").split("\n")
            if len(call.files) <= 1:
                lines = lines[next((at for at, line in enumerate(lines) if line.startswith("@@")), 0) :]
            rows = painted_diff("\n".join(self._fitted(line, 4) for line in lines[:_MAX_DIFF_LINES]))
            return [*(f"    {row}" for row in rows.split("\n")), *_more(len(lines) - _MAX_DIFF_LINES)]
        if call.tool != "run_shell_command" or call.status not in (CallStatus.OK, CallStatus.ERROR):
            return []
        lines = [line for line in call.output[-4000:].split("\n") if not _SAYS_NOTHING.fullmatch(line)]
        return [paint(f"    {self._fitted(line, 4)}", "dim") for line in lines[-_MAX_OUTPUT_LINES:]]

    def _end(self, end: ev.RunEnded, run: str) -> None:
        self._drop_reply()
        if self._todo:
            self.tell("\n".join(self.todo_rows(len(self._todo))), "todo")
        self._todo = ()
        if self._framed:
            state, style = state_of(end)
            facts = [format_duration(round(end.worked_seconds))]
            if end.error:
                facts.append(end.error)
            if end.unread_messages:
                facts.append(f"{count(end.unread_messages, 'message')} not read")
            ending = paint(state, "dim" if end.state == State.DONE else style)
            self.tell_wrapped(f"{paint(run, 'dim')} {ending}{paint(' · '.join(['', *facts]), 'dim')}", "end")

    def _other(self, body: object, run: str) -> None:
        if isinstance(body, ev.ModelRetried | ev.RunRecovered):
            self._drop_reply()
        if isinstance(body, ev.TaskProgress):
            who = f"  {body.agent} · {body.task}"
            if body.HasField("finished"):
                self._call(body.finished, who)
            else:
                self.tell(paint(self._fitted(f"{who} {one_line(body.text, 400)}"), "dim"))
        elif (self._framed or not isinstance(body, ev.ProofRecorded)) and (line := event_line(body, run)):
            self.tell("\n".join(self._wrapped(row, "    ") for row in line.split("\n")))


def _more(lines: int, indent: str = "    ") -> list[str]:
    return [paint(f"{indent}… {count(lines, 'more line')}", "dim")] if lines > 0 else []
