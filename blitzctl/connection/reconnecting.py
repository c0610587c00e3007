"""What may be sent again when the daemon goes away, and from where. Nothing here touches a channel."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from google.protobuf.message import Message

from blitz.errors import UnavailableError
from blitz.v1.events_pb2 import Delta
from blitz.v1.run_service_pb2 import WatchRunsRequest, WatchRunsResponse
from blitz.v1.session_service_pb2 import RenameSessionRequest, WatchSessionRequest, WatchSessionResponse
from blitz.v1.types_pb2 import Run, Session
from blitz.words import ENDED

_MAX_WAIT_SECONDS = 60
_PAUSE_SECONDS = 0.05
_HELD_SECONDS = 1
# gRPC treats a deadline that overflows as already passed.
_MAX_SECONDS = 10**8

_REPLY_ENDS = ("model_replied", "model_retried", "run_recovered", "run_ended")

_WHERE_TO_LOOK = {
    "Merge": "`blitz agents` and `git log`",
    "PushWorktree": "the remote's branches",
    "Worktree": "`blitz worktrees list`",
    "Plugin": "`blitz plugins list`",
    "Mcp": "`blitz mcp list`",
    "Note": "`blitz memory list`",
    "Artifact": "`blitz artifacts list`",
    "Worker": "`blitz workers list`",
    "Undo": "`git status` and your files",
    "Session": "`blitz sessions list`",
    "Rule": "`blitz permissions list`",
    "Key": "`blitz auth list`",
    "Agent": "`blitz agent list`",
    "Answer": "`blitz inbox`",
}


def refuse_unless_repeatable(request: Message) -> None:
    """A call may be sent again if it has an idempotency key, or the proto gives it an `idempotency_level`."""
    name = request.DESCRIPTOR.name
    key: str = getattr(request, "idempotency_key", "")
    methods = (
        each for service in request.DESCRIPTOR.file.services_by_name.values() for each in service.methods
    )
    method = next(each for each in methods if each.input_type is request.DESCRIPTOR)
    if not key and not method.GetOptions().idempotency_level:
        where = next((where for word, where in _WHERE_TO_LOOK.items() if word in name), "`blitz agents`")
        raise UnavailableError(
            f"the daemon went away before it answered, so this may or may not be done. "
            f"Check {where} before you try again."
        ) from None


class Outage:
    """How long one call or stream has been without a daemon, and how long it may take in all."""

    def __init__(self, timeout: float | None = None) -> None:
        self._deadline = None if timeout is None else time.monotonic() + min(timeout, _MAX_SECONDS)
        self._since: float | None = None

    @property
    def began(self) -> bool:
        return self._since is not None

    def end(self) -> None:
        self._since = None

    def time_left(self) -> float | None:
        """Seconds until the deadline, if there is one. Raises TimeoutError once it has passed."""
        if self._deadline is None:
            return None
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError from None
        return left

    def pause(self, held: float = 0) -> float:
        """Seconds until the next try. `held`: how long the last try was connected, though silent."""
        self.time_left()
        if self._since is None or held > _HELD_SECONDS:
            self._since = time.monotonic()
        if time.monotonic() - self._since > _MAX_WAIT_SECONDS:
            raise UnavailableError(
                "the daemon has not answered for a minute. See `blitz daemon logs` where it runs."
            ) from None
        return _PAUSE_SECONDS


class Cursor:
    """A resumable position in a stream. This base class buffers a list or a diff until it is whole."""

    def __init__(self, request: Any) -> None:
        self._request = deepcopy(request)
        self._held: list[Any] = []
        self.is_watch: bool = request.DESCRIPTOR.name.startswith("Watch")
        self.last_stall = ""

    def rest(self) -> Any:
        """The request for what is still to come, or None if nothing is."""
        self._held = []
        return self._request

    def take(self, response: Any) -> Sequence[Any]:
        """Record a response, and return the responses to yield now."""
        self._held.append(response)
        return ()

    def finish(self) -> Sequence[Any]:
        return self._held

    def unaccounted_runs(self) -> Sequence[str]:
        """Ids of runs that may have ended while disconnected, which the new stream would not mention."""
        return ()

    def account_for(self, run: Run) -> Sequence[Any]:
        return ()


class _EventCursor(Cursor):
    """For WatchSession. A new stream resends the unfinished reply, so text already yielded is cut."""

    def __init__(self, request: WatchSessionRequest) -> None:
        super().__init__(request)
        self._passed: Counter[str] = Counter()
        """Delta field -> characters of the unfinished reply that have been yielded."""
        self._repeated: Counter[str] = Counter()

    def rest(self) -> Any:
        self._repeated = self._passed.copy()
        return self._request

    def take(self, response: WatchSessionResponse) -> Sequence[Any]:
        for event in response.events:
            self._request.after_seq = max(self._request.after_seq, event.seq)
            kind = event.WhichOneof("body")
            if kind == "delta":
                self._cut_repeated(event.delta)
            elif kind in _REPLY_ENDS:
                self._passed.clear()
                self._repeated.clear()
        if response.events and not (self._request.follow and self._request.until_end):
            # Reconnect by id, since a name can move to another session.
            self._request.id = response.events[-1].session
        if response.HasField("ended"):
            self._request = None
        return (response,)

    def _cut_repeated(self, delta: Delta) -> None:
        for field in ("text", "reasoning"):
            whole = getattr(delta, field)
            fresh = whole[self._repeated[field] :]
            setattr(delta, field, fresh)
            self._repeated[field] -= len(whole) - len(fresh)
            self._passed[field] += len(fresh)


class _RunCursor(Cursor):
    def __init__(self, request: WatchRunsRequest) -> None:
        super().__init__(request)
        self._everything = not request.ids
        self._unseen = list(request.ids)
        self._latest: dict[str, Run] = {}

    def rest(self) -> Any:
        if self._everything:
            return self._request
        # The daemon first sends each run once, in the order of `ids`.
        ids = [*self._unseen, *self._live()]
        return WatchRunsRequest(ids=ids) if ids else None

    def take(self, response: WatchRunsResponse) -> Sequence[Any]:
        del self._unseen[:1]
        before, self._latest[response.run.id] = self._latest.get(response.run.id), response.run
        return () if before == response.run else (response,)

    def unaccounted_runs(self) -> Sequence[str]:
        return self._live() if self._everything else ()

    def account_for(self, run: Run) -> Sequence[Any]:
        return self.take(WatchRunsResponse(run=run)) if run.state in ENDED else ()

    def _live(self) -> list[str]:
        return [run.id for run in self._latest.values() if run.state not in ENDED]


class _StateCursor(Cursor):
    """For watches whose every response is the whole state. An unchanged one after a reconnect is dropped."""

    _last: Any = None
    _first = True

    def rest(self) -> Any:
        self._first = True
        return self._request

    def take(self, response: Any) -> Sequence[Any]:
        repeated = self._first and response == self._last
        self._first, self._last = False, response
        return () if repeated else (response,)


def is_ambiguous(request: Message) -> bool:
    """Whether the request's `id` could change meaning by a reconnect: a latest run, or an old name."""
    if isinstance(request, WatchSessionRequest):
        return request.follow and request.until_end and not re.fullmatch(r"(run|task|merge)-\d+", request.id)
    return isinstance(request, RenameSessionRequest)


def pinned(request: Any, session: Session) -> Any:
    request = deepcopy(request)
    request.id = session.runs[-1] if isinstance(request, WatchSessionRequest) and session.runs else session.id
    return request


def cursor_for(request: Message) -> Cursor:
    if isinstance(request, WatchSessionRequest):
        return _EventCursor(request)
    if isinstance(request, WatchRunsRequest):
        return _RunCursor(request)
    return (
        _StateCursor(request) if request.DESCRIPTOR.name.startswith(("Watch", "Login")) else Cursor(request)
    )
