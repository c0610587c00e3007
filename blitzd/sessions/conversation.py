"""The folds that a rewind takes back: what the model has been told, and which files it has seen."""

from collections.abc import Sequence

from blitz.v1.events_pb2 import Event
from blitzd.agent.transcript import Transcript
from blitzd.core.events import Body
from blitzd.sessions.folds import SeenFiles


class Conversation:
    """It must know of the rewinds before it folds the log, since it passes over what they took back."""

    def __init__(self, rewinds: Sequence[Event] = ()) -> None:
        self.transcript = Transcript()
        self.seen = SeenFiles()
        self.last_mode = ""
        """The permission mode when its last run ended, and so as the model last heard of it."""
        self._mode = ""
        self._hidden = hidden_spans(rewinds)

    def reopen(self) -> None:
        """Hide nothing from now on."""
        self._hidden = []

    def apply(self, body: Body | None, event: Event) -> None:
        self._mode = event.mode_changed.permission_mode or self._mode
        if is_hidden(event.seq, self._hidden):
            return
        if event.HasField("run_ended"):
            self.last_mode = self._mode
        if event.session_rewound.HasField("to_seq"):
            self.transcript.undelivered.clear()
        self.transcript.apply(body, event)
        self.seen.apply(body, event)


def hidden_spans(rewinds: Sequence[Event]) -> list[range]:
    """The seqs that are no part of the conversation. A rewind that lies in such a span has no effect."""
    spans: list[range] = []
    for event in reversed(rewinds):
        if event.session_rewound.HasField("to_seq") and not is_hidden(event.seq, spans):
            spans.append(range(event.session_rewound.to_seq + 1, event.seq))
    return spans


def is_hidden(seq: int, spans: Sequence[range]) -> bool:
    return any(seq in span for span in spans)
