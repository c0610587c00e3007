"""One client's place in a session, which is made only once something is to be kept in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from blitz.v1 import run_service_pb2 as runs
from blitz.v1 import session_service_pb2 as sessions
from blitz.v1.types_pb2 import Caller, Choices, Run, Session
from blitzctl.caller import new_key
from blitzctl.client import Client


@dataclass(frozen=True)
class Sent:
    run: Run
    started: bool
    """It started that run, and did not steer it."""
    after_seq: int
    """The message is in the first events after this one."""


@dataclass
class Seat:
    """Its methods block, and raise `blitz.errors`."""

    client: Client
    caller: Caller
    session: str | None = None
    flags: runs.StartRunRequest = field(default_factory=runs.StartRunRequest)
    """Choices, limits and a place, for the first prompt of each session that it makes."""

    def say(self, text: str, data: str = "") -> Sent:
        """Steer the live run, or start the next. An @ in `data` attaches nothing."""
        if self.session is None or not self.record().runs:
            request = runs.StartRunRequest(prompt=text, input=data)
            for name in ("limits", "worktree", "check"):
                if self.flags.HasField(name):
                    getattr(request, name).CopyFrom(getattr(self.flags, name))
            if self.session is None:
                request.choices.CopyFrom(self.flags.choices)
            return self.start(request)
        message = runs.SendMessageRequest(
            caller=self.caller,
            id=self.session,
            text=text,
            input=data,
            interactive=True,
            idempotency_key=new_key(),
        )
        return self.send(message)

    def send(self, request: runs.SendMessageRequest) -> Sent:
        sent = self.client.call(self.client.runs.SendMessage, request)
        return Sent(sent.run, sent.started, sent.after_seq)

    def start(self, request: runs.StartRunRequest) -> Sent:
        """Start a run here. Refused while one is live."""
        request.MergeFrom(
            runs.StartRunRequest(caller=self.caller, interactive=True, idempotency_key=new_key())
        )
        if self.session:
            request.session = self.session
        started = self.client.call(self.client.runs.StartRun, request)
        self.session = started.run.session
        return Sent(started.run, True, started.after_seq)

    def choose(self, choices: Choices) -> sessions.Outlook:
        client = self.client
        if self.session is not None:
            request = sessions.ConfigureSessionRequest(
                caller=self.caller, id=self.session, choices=choices, idempotency_key=new_key()
            )
            return client.call(client.sessions.ConfigureSession, request).outlook
        all_told = Choices()
        for each in (self.flags.choices, choices):
            all_told.MergeFrom(each)
        creation = sessions.CreateSessionRequest(
            caller=self.caller, choices=all_told, idempotency_key=new_key()
        )
        self.session = client.call(client.sessions.CreateSession, creation).session.id
        return self.outlook()

    def outlook(self) -> sessions.Outlook:
        choices = None if self.session else self.flags.choices
        request = sessions.GetOutlookRequest(caller=self.caller, id=self.session, choices=choices)
        return self.client.call(self.client.sessions.GetOutlook, request).outlook

    def record(self) -> Session:
        if self.session is None:
            return Session(cost_usd=0)
        request = sessions.GetSessionRequest(id=self.session)
        return self.client.call(self.client.sessions.GetSession, request).session

    def own_runs(self) -> Sequence[Run]:
        """The session's, newest first."""
        return self._list(runs.ListRunsRequest(session=self.session))

    def tasks(self) -> Sequence[Run]:
        return self._list(runs.ListRunsRequest(tasks_of=self.session))

    def _list(self, request: runs.ListRunsRequest) -> Sequence[Run]:
        parts = self.client.stream(self.client.runs.ListRuns, request) if self.session else ()
        return [run for part in parts for run in part.runs]
