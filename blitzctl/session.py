"""The operations on a session that the chat and editors share."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass

from blitz.errors import BlitzError
from blitz.v1 import run_service_pb2 as runs
from blitz.v1 import session_service_pb2 as sessions
from blitz.v1.agent_service_pb2 import Agent, ListAgentsRequest
from blitz.v1.events_pb2 import Event
from blitz.v1.model_service_pb2 import ListModelsRequest
from blitz.v1.types_pb2 import Caller, Choices, Run, Session
from blitzctl.connection.aio import AsyncClient
from blitzctl.connection.caller import new_key

_RUN_FLAGS = {"worktree", "check", "after", "best_of"}


@dataclass(frozen=True)
class Prompt:
    text: str
    input: str = ""
    """Appended as data: an @ in it attaches nothing."""
    uploads: Sequence[runs.Upload] = ()
    may_steer: bool = True
    """If False, the prompt needs a run of its own, and is refused while one is live."""


@dataclass(frozen=True)
class Sent:
    run: Run
    started: bool
    """True if the message started the run, False if it steered a live one."""
    after_seq: int
    """The seq of the session's last event before the message was logged."""


class SessionHandle:
    """A client's current session. With no `id`, one is created once there is something to keep in it."""

    def __init__(
        self,
        client: AsyncClient,
        caller: Caller,
        id: str | None = None,
        flags: runs.StartRunRequest | None = None,
    ) -> None:
        """`flags`, from the command line, apply to the first run and to each new session's first run."""
        self.client = client
        self.caller = caller
        self.id = id
        self.flags = deepcopy(flags) if flags else runs.StartRunRequest()
        given = {field.name for field, _ in self.flags.ListFields()}
        self._flags_await_run = bool(given & _RUN_FLAGS or self.flags.limits.ListFields())

    async def send(self, prompt: Prompt) -> Sent:
        """Steer the live run, or start the next."""
        request = runs.StartRunRequest()
        if self._flags_await_run or not (await self.get()).runs:
            request.CopyFrom(self.flags)
        elif prompt.may_steer:
            return await self._send_message(prompt)
        request.prompt, request.input = prompt.text, prompt.input
        request.uploads.extend(prompt.uploads)
        sent = await self._start(request)
        self._flags_await_run = False
        for only_once in ("after", "best_of", "models"):
            self.flags.ClearField(only_once)
        return sent

    async def compact(self, keep: str) -> Sent:
        return await self._start(runs.StartRunRequest(prompt=keep, compact=True))

    async def leave(self) -> None:
        """Let the session's SessionEnd hooks run. A daemon that has gone has run them."""
        if self.id and self.client.is_up():
            with suppress(BlitzError):
                await self.client.call(
                    self.client.sessions.LeaveSession, sessions.LeaveSessionRequest(id=self.id)
                )

    async def stop(self, run: str) -> Run:
        return (await self.client.call(self.client.runs.StopRun, runs.StopRunRequest(id=run))).run

    async def create(self, choices: Choices | None = None, name: str | None = None) -> None:
        """Create a session and switch to it. `choices` override those of the flags."""
        request = sessions.CreateSessionRequest(
            caller=self.caller, name=name, choices=self.flags.choices, idempotency_key=new_key()
        )
        request.choices.MergeFrom(choices or Choices())
        self.id = (await self.client.call(self.client.sessions.CreateSession, request)).session.id

    async def choose(self, choices: Choices) -> sessions.Outlook:
        if self.id is None:
            await self.create(choices)
            return await self.outlook()
        request = sessions.ConfigureSessionRequest(
            caller=self.caller, id=self.id, choices=choices, idempotency_key=new_key()
        )
        return (await self.client.call(self.client.sessions.ConfigureSession, request)).outlook

    async def outlook(self) -> sessions.Outlook:
        choices = None if self.id else self.flags.choices
        request = sessions.GetOutlookRequest(caller=self.caller, id=self.id, choices=choices)
        return (await self.client.call(self.client.sessions.GetOutlook, request)).outlook

    async def get(self) -> Session:
        if self.id is None:
            return Session(cost_usd=0)
        request = sessions.GetSessionRequest(id=self.id)
        return (await self.client.call(self.client.sessions.GetSession, request)).session

    async def own_runs(self) -> list[Run]:
        """The session's runs, newest first."""
        return await self._list(runs.ListRunsRequest(session=self.id))

    async def tasks(self) -> list[Run]:
        return await self._list(runs.ListRunsRequest(tasks_of=self.id))

    async def agents(self) -> Sequence[Agent]:
        """The agents that are available to this caller."""
        return (
            await self.client.call(self.client.agents.ListAgents, ListAgentsRequest(caller=self.caller))
        ).agents

    async def agent_names(self) -> list[str]:
        return [agent.name for agent in await self.agents()]

    async def model_names(self) -> list[str]:
        found = await self.client.call(self.client.models.ListModels, ListModelsRequest(caller=self.caller))
        return [model.name for model in found.models]

    async def _send_message(self, prompt: Prompt) -> Sent:
        request = runs.SendMessageRequest(
            caller=self.caller,
            id=self.id or "",
            text=prompt.text,
            input=prompt.input,
            uploads=prompt.uploads,
            interactive=True,
            idempotency_key=new_key(),
        )
        sent = await self.client.call(self.client.runs.SendMessage, request)
        return Sent(sent.run, sent.started, sent.after_seq)

    async def _start(self, request: runs.StartRunRequest) -> Sent:
        request.MergeFrom(
            runs.StartRunRequest(caller=self.caller, interactive=True, idempotency_key=new_key())
        )
        request.ClearField("target")
        if self.id:
            request.session = self.id
            # The session has these choices already, and the person may have changed them since.
            request.ClearField("choices")
        started = await self.client.call(self.client.runs.StartRun, request)
        self.id = started.run.session
        return Sent(started.run, True, started.after_seq)

    async def _list(self, request: runs.ListRunsRequest) -> list[Run]:
        if self.id is None:
            return []
        return [
            run async for part in self.client.stream(self.client.runs.ListRuns, request) for run in part.runs
        ]


@dataclass
class Usage:
    """What a session has used, from its events."""

    cost_usd: float | None = 0
    """Includes tasks, but not what a fork copied. None once any price is unknown."""
    context_tokens: int = 0
    """The context's size as the provider last counted it. 0 before any reply, and after a compaction."""
    _copied_through: int = 0

    def add(self, event: Event) -> None:
        match event.WhichOneof("body"):
            case "session_created":
                self._copied_through = event.session_created.fork.through_seq
            case "context_compacted" | "session_rewound":
                self.context_tokens = 0
            case "usage_recorded":
                used = event.usage_recorded
                if self.cost_usd is not None and event.seq > self._copied_through:
                    self.cost_usd = self.cost_usd + used.cost_usd if used.HasField("cost_usd") else None
                if used.purpose == "reply" and used.input_tokens and not used.task:
                    self.context_tokens = used.input_tokens + used.output_tokens
