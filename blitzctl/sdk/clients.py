"""The Python API's blocking `Client`, and its `AsyncClient`."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from blitz.paths import Home
from blitz.v1.events_pb2 import Event
from blitz.v1.types_pb2 import Run
from blitzctl.connection import aio, client
from blitzctl.sdk.agents import AgentMethods
from blitzctl.sdk.artifacts import ArtifactMethods
from blitzctl.sdk.base import Folder, as_path
from blitzctl.sdk.messages import LogMethods, watch_request
from blitzctl.sdk.requests import RequestMethods
from blitzctl.sdk.workspace import WorkspaceMethods

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _AllMethods(RequestMethods, LogMethods, AgentMethods, ArtifactMethods, WorkspaceMethods):
    pass


class AsyncClient(_AllMethods):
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
        super().__init__(aio.AsyncClient(_as_home(home), autostart=autostart), directory, env)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connection. Runs go on."""
        await self.api.close()


class _BlockingApi:
    """Stands in for `aio.AsyncClient`. Its coroutines block in place of suspending."""

    def __init__(self, api: client.Client) -> None:
        self._api = api

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    async def call(self, method: Any, request: Any) -> Any:
        return self._api.call(method, request)

    async def stream(self, method: Any, request: Any, *, timeout: float | None = None) -> AsyncGenerator[Any]:
        for response in self._api.stream(method, request, timeout=timeout):
            yield response


def _blocking(
    method: Callable[Concatenate[_AllMethods, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    @wraps(method)
    def blocking(self: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            method(self._methods, *args, **kwargs).send(None)
        except StopIteration as end:
            return cast(Result, end.value)
        raise AssertionError(f"{method.__name__} awaited something other than the API")

    return blocking


class Client:
    """A client of Blitz's daemon, which it starts if need be and reconnects to. Threads may share one.

    with Client() as blitz:
        print(blitz.run("Describe this project").result)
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
        self.api = client.Client(_as_home(home), autostart=autostart)
        """Every RPC, by its service."""
        self._methods = _AllMethods(cast(aio.AsyncClient, _BlockingApi(self.api)), directory, env)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. Runs go on."""
        self.api.close()

    start = _blocking(_AllMethods.start)
    run = _blocking(_AllMethods.run)
    get_run = _blocking(_AllMethods.get_run)
    list_runs = _blocking(_AllMethods.list_runs)
    send = _blocking(_AllMethods.send)
    resume = _blocking(_AllMethods.resume)
    wait = _blocking(_AllMethods.wait)
    stop = _blocking(_AllMethods.stop)

    list_requests = _blocking(_AllMethods.list_requests)
    approve = _blocking(_AllMethods.approve)
    deny = _blocking(_AllMethods.deny)
    answer = _blocking(_AllMethods.answer)

    list_agents = _blocking(_AllMethods.list_agents)
    get_agent = _blocking(_AllMethods.get_agent)
    create_agent = _blocking(_AllMethods.create_agent)
    update_agent = _blocking(_AllMethods.update_agent)

    list_artifacts = _blocking(_AllMethods.list_artifacts)
    read_artifact = _blocking(_AllMethods.read_artifact)
    save_artifact = _blocking(_AllMethods.save_artifact)
    delete_artifact = _blocking(_AllMethods.delete_artifact)

    list_notes = _blocking(_AllMethods.list_notes)
    add_note = _blocking(_AllMethods.add_note)
    delete_note = _blocking(_AllMethods.delete_note)
    search = _blocking(_AllMethods.search)

    messages = _blocking(_AllMethods.messages)

    def events(self, run: Run | str, *, after_seq: int = 0, follow: bool = True) -> Iterator[Event]:
        """The events of the run's session: those stored, then with `follow` new ones until the run ends."""
        for batch in self.api.stream(self.api.sessions.WatchSession, watch_request(run, after_seq, follow)):
            yield from batch.events


def _as_home(home: Home | Folder | None) -> Home | None:
    return home if home is None or isinstance(home, Home) else Home(as_path(home).resolve())
