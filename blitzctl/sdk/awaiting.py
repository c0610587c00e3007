"""The client whose methods are awaited."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from contextlib import aclosing
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self

from blitz.paths import Home
from blitz.v1.events_pb2 import Event
from blitz.v1.types_pb2 import Run
from blitzctl import aio
from blitzctl.sdk import agents as agent_plans
from blitzctl.sdk import artifacts as artifact_plans
from blitzctl.sdk import messages as log_plans
from blitzctl.sdk import notes as note_plans
from blitzctl.sdk import requests as request_plans
from blitzctl.sdk import runs as run_plans
from blitzctl.sdk import search as search_plans
from blitzctl.sdk.plans import Call, Folder, Origin, Plan, Read, Result, as_home, settle, signature_of

Arguments = ParamSpec("Arguments")


def _method(
    planner: Callable[Concatenate[Origin, Arguments], Plan[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    @wraps(planner)
    async def method(self: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        plan = planner(self._origin, *args, **kwargs)
        try:
            step = next(plan)
            while True:
                try:
                    response = await self._take(step)
                except BaseException as error:
                    step = plan.throw(error)
                else:
                    step = plan.send(response)
        except StopIteration as end:
            result: Result = end.value
            return result

    vars(method).update(__signature__=signature_of(planner))
    return method


class AsyncClient:
    """`Client` for asyncio. It belongs to the event loop that it is made in.

    async with AsyncClient() as blitz:
        print((await blitz.run("Describe this project")).result)
    """

    def __init__(
        self,
        *,
        home: Home | Folder | None = None,
        directory: Folder | None = None,
        env: Mapping[str, str] | None = None,
        autostart: bool = True,
    ) -> None:
        """`home` stands for $BLITZ_HOME, and `directory` for the current folder. `env` adds to os.environ."""
        self.api = aio.AsyncClient(as_home(home), autostart=autostart)
        """Every RPC, by its service."""
        self._origin = settle(self.api, directory, env)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Runs go on."""
        await self.api.close()

    start = _method(run_plans.start)
    run = _method(run_plans.run)
    get_run = _method(run_plans.get_run)
    list_runs = _method(run_plans.list_runs)
    send = _method(run_plans.send)
    resume = _method(run_plans.resume)
    wait = _method(run_plans.wait)
    stop = _method(run_plans.stop)

    list_requests = _method(request_plans.list_requests)
    approve = _method(request_plans.approve)
    deny = _method(request_plans.deny)
    answer = _method(request_plans.answer)

    list_agents = _method(agent_plans.list_agents)
    get_agent = _method(agent_plans.get_agent)
    create_agent = _method(agent_plans.create_agent)
    update_agent = _method(agent_plans.update_agent)

    list_artifacts = _method(artifact_plans.list_artifacts)
    read_artifact = _method(artifact_plans.read_artifact)
    save_artifact = _method(artifact_plans.save_artifact)
    delete_artifact = _method(artifact_plans.delete_artifact)

    list_notes = _method(note_plans.list_notes)
    add_note = _method(note_plans.add_note)
    delete_note = _method(note_plans.delete_note)

    search = _method(search_plans.search)

    messages = _method(log_plans.messages)

    async def events(
        self, run: Run | str, *, after_seq: int = 0, follow: bool = True
    ) -> AsyncGenerator[Event, None]:
        """The events of the run's session: those stored, then with `follow` new ones until the run ends."""
        request = log_plans.watch_request(run, after_seq, follow)
        async with aclosing(self.api.stream(self.api.sessions.WatchSession, request)) as batches:
            async for batch in batches:
                for event in batch.events:
                    yield event

    async def _take(self, step: Call | Read) -> Any:
        if isinstance(step, Call):
            return await self.api.call(step.method, step.request)
        async with (
            asyncio.timeout(step.timeout),
            aclosing(self.api.stream(step.method, step.request)) as responses,
        ):
            async for response in responses:
                if step.take(response):
                    break
        return None
