"""A session as a Markdown document."""

from collections.abc import Iterable, Iterator

from blitz.v1.events_pb2 import Event
from blitz.v1.types_pb2 import Session
from blitz.words import Sender
from blitzctl.render.runs import model_label, state_of
from blitzctl.render.text import fenced


def as_markdown(session: Session, events: Iterable[Event]) -> Iterator[str]:
    """The document's blocks."""
    yield f"# {session.name or session.id}"
    yield f"In {session.workspace}, from {session.created_at.ToDatetime():%Y-%m-%d %H:%M} UTC."
    for event in events:
        match event.WhichOneof("body"):
            case "run_configured":
                configured = event.run_configured
                yield f"## {event.run}: {configured.agent} on {model_label(configured.model)}"
            case "message_queued" if event.message_queued.sender == Sender.USER:
                yield "\n".join(f"> {line}" for line in event.message_queued.text.strip().split("\n"))
                if attachments := event.message_queued.attachments:
                    yield fenced("\n".join(f"+ {each.path}" for each in attachments), "")
            case "model_replied" if event.model_replied.text.strip():
                yield event.model_replied.text.strip()
            case "tool_finished":
                call = event.tool_finished
                yield f"**{call.tool}** ({call.status})"
                yield fenced(
                    f"{call.summary}\n\n{call.diff or call.output}".strip(), "diff" if call.diff else ""
                )
            case "run_ended":
                yield f"**{state_of(event.run_ended)[0]}** {event.run_ended.error}".strip()
