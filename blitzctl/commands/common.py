"""What the commands share: the connection, stdin, common flags and completion."""

import fcntl
import sys
import termios
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.shell_completion import CompletionItem

from blitz.errors import BlitzError, UsageError
from blitz.paths import Home
from blitz.text import one_line, parse_duration
from blitz.words import Layer
from blitzctl.render.text import safe

if TYPE_CHECKING:
    from blitz.v1.types_pb2 import Caller
    from blitzctl.connection.client import Client

Function = TypeVar("Function", bound=Callable[..., Any])


def _caller_in(context: click.Context, parameter: click.Parameter, directory: Path | None) -> "Caller | None":
    if context.resilient_parsing:
        return None  # Click is only parsing, as for shell completion, and no command will run.
    from blitzctl.connection.caller import this_caller

    return this_caller(directory)


dir_option = click.option(
    "--dir",
    "caller",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    callback=_caller_in,
    help="As if started in that folder.",
)
"""For each command that depends on the workspace. The command gets the `caller` to send."""
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
dry_run_option = click.option("-n", "--dry-run", is_flag=True, help="Only list what would change.")


def connect(home: Home | None = None, *, autostart: bool = True) -> "Client":
    """A client that is closed when the command ends."""
    from blitzctl.connection.client import Client

    return click.get_current_context().with_resource(Client(home, autostart=autostart))


def stdin_has_data() -> bool:
    try:
        return not sys.stdin.isatty() and any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


def read_stdin(max_bytes: int, too_long: str) -> str:
    data = sys.stdin.buffer.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise UsageError(too_long)
    return data.decode("utf-8-sig", "replace")


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def one_of(name: str, flags: dict[str, str]) -> Callable[[Function], Function]:
    """Mutually exclusive flags. The command's parameter `name` gets the given flag's name, or None."""

    def only_one(context: click.Context, parameter: click.Parameter, given: bool) -> None:
        earlier = context.params.setdefault(name, None)
        if given and earlier:
            raise click.UsageError(f"give only one of --{earlier} and {parameter.opts[0]}.")
        if given:
            context.params[name] = parameter.opts[0].removeprefix("--")

    def decorate(command: Function) -> Function:
        for word, about in reversed(flags.items()):
            flag = click.option(f"--{word}", is_flag=True, expose_value=False, callback=only_one, help=about)
            command = flag(command)
        return command

    return decorate


layer_option = one_of(
    "layer",
    {
        Layer.USER: "In config.toml, for every workspace.",
        Layer.WORKSPACE: "In your own settings for this workspace.",
        Layer.PROJECT: "In the project's .blitz/settings.toml.",
    },
)


class Count(click.ParamType[int]):
    name = "count"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        number = click.INT.convert(value, param, ctx)
        if not 1 <= number <= 10**9:
            self.fail("it must be from 1 to a billion.", param, ctx)
        return number


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_duration(str(value))
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def completer(
    find: Callable[["Client"], Iterable[tuple[str, str]]],
) -> Callable[[click.Context, click.Parameter, str], list[CompletionItem]]:
    def complete(context: click.Context, parameter: click.Parameter, start: str) -> list[CompletionItem]:
        from blitzctl.connection.client import Client

        with suppress(BlitzError), Client(autostart=False) as client:
            found = [(word, about) for word, about in find(client) if word.startswith(start)]
            return [CompletionItem(word, help=safe(one_line(about, 60))) for word, about in found]
        return []

    return complete


@completer
def complete_runs(client: "Client") -> Iterable[tuple[str, str]]:
    from blitz.v1.run_service_pb2 import ListRunsRequest

    parts = client.stream(client.runs.ListRuns, ListRunsRequest())
    return ((run.id, run.prompt) for part in parts for run in part.runs)


@completer
def complete_sessions(client: "Client") -> Iterable[tuple[str, str]]:
    from blitz.v1.session_service_pb2 import ListSessionsRequest

    parts = client.stream(client.sessions.ListSessions, ListSessionsRequest())
    return ((session.id, session.name or session.title) for part in parts for session in part.sessions)


@completer
def complete_requests(client: "Client") -> Iterable[tuple[str, str]]:
    from blitz.v1.request_service_pb2 import ListRequestsRequest

    parts = client.stream(client.requests.ListRequests, ListRequestsRequest())
    return ((request.id, request.summary) for part in parts for request in part.requests)


run_argument = click.argument("reference", metavar="ID", shell_complete=complete_runs)
