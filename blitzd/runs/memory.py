"""What a session carries from one run to the next, as a fold over its log."""

from blitz.v1 import events_pb2 as ev
from blitz.v1.types_pb2 import Choices
from blitz.words import Reason, State
from blitzd.core.events import body_of


def is_working(state: str, reason: str) -> bool:
    """Whether time in this state counts towards a run's timeout."""
    return state == State.RUNNING or reason == Reason.PROVIDER


class Memory:
    def __init__(self) -> None:
        self.chosen = Choices()
        """What people chose for this session, as against what settings supplied."""
        self.directory = ""
        self.seen: dict[str, str] = {}
        """The digest of each file as the agent last saw it."""
        self.worked_seconds = 0.0
        """The latest run's working time, up to its latest event."""
        self._working_since: float | None = None

    def apply(self, event: ev.Event) -> None:
        now = event.time.ToNanoseconds() / 1e9
        match body := body_of(event):
            case ev.RunCreated():
                self.directory, self.worked_seconds = body.directory, 0.0
            case ev.RunConfigured():
                self.chosen.MergeFrom(body.chosen)
            case ev.ModeChanged(chosen=True):
                self.chosen.permission_mode = body.permission_mode
            case ev.ToolFinished():
                self.seen.update((file.path, file.digest) for file in body.files)
            case ev.MessageQueued():
                self.seen.update((file.path, file.digest) for file in body.attachments if file.digest)
            case ev.RunStateChanged() | ev.RunEnded():
                # A run that the daemon's death cut off is ended later; the time between was no work.
                if self._working_since is not None and body.reason != Reason.INTERNAL:
                    self.worked_seconds += max(now - self._working_since, 0)
                self._working_since = now if is_working(body.state, body.reason) else None
