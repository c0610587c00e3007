"""Stdio servers (MCP and LSP): running one's process, and the pool in which runs share them."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from blitzd.core.concurrency import uncancellable
from blitzd.fs.paths import find_program
from blitzd.process.command import Launch, Process
from blitzd.process.tree import ProcessTree
from blitzd.process.watchdog import ResourceLimits, Watchdog, shared_temp
from blitzd.sandbox.sandbox import SandboxedLaunch, SandboxSession

MAX_MESSAGE_BYTES = 32 * 2**20

PipeFds = tuple[int, int]
"""The descriptors that a server reads and writes."""

_TAIL_BYTES = 8192
_EXIT_SECONDS = 0.5
# A launch gives its program no input and one output, so the protocol's pipes come in beside those.
_PLUMBING = 'cd -- "$1" && shift && exec -- "$@" <&{0} >&{1} {0}<&- {1}>&-'

# Variables that differ between terminals, and would keep their runs from sharing a server.
_TERMINAL_VARIABLE = re.compile(
    r"""
    _ | (OLD)?PWD | SHLVL | COLUMNS | LINES | STY | WINDOW(ID)? | TTY | SECURITYSESSIONID
    | SSH_(TTY|CLIENT|CONNECTION) | XDG_SESSION_ID | WT_SESSION | SHELL_(PID|SESSION_ID)
    | (BLITZ|TERM|TMUX|ITERM|KITTY|WEZTERM|ALACRITTY|GHOSTTY|KONSOLE|GNOME_TERMINAL)_.*
    | (VSCODE|ZELLIJ|ATUIN|STARSHIP)_.* | TMUX
    """,
    re.VERBOSE,
)


class OutputTail:
    """The end of what a server has printed outside the protocol. It is kept only in memory."""

    def __init__(self) -> None:
        self._kept = b""

    def add(self, data: bytes) -> None:
        self._kept = (self._kept + data)[-_TAIL_BYTES:]

    @property
    def text(self) -> str:
        return self._kept.decode(errors="replace")


@dataclass(frozen=True)
class Pipes:
    stdin: asyncio.WriteTransport
    stdout: asyncio.StreamReader


@asynccontextmanager
async def piped(
    prepare: Callable[[SandboxSession, PipeFds], Launch], temp: Path, tail: OutputTail, limits: ResourceLimits
) -> AsyncIterator[Pipes]:
    """Run a server. Raises OSError. One over a limit is killed, and `tail` says so.

    `prepare` runs in a thread.
    """
    loop, sandbox_session = asyncio.get_running_loop(), SandboxSession(temp)
    async with AsyncExitStack() as closing:
        closing.push_async_callback(sandbox_session.close)
        with ExitStack() as theirs:
            (server_stdin, to_stdin), (from_stdout, server_stdout), (from_stderr, server_stderr) = (
                os.pipe(),
                os.pipe(),
                os.pipe(),
            )
            for descriptor in (server_stdin, server_stdout, server_stderr):
                theirs.callback(os.close, descriptor)
            stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(to_stdin, "wb", 0))
            closing.callback(stdin.close)
            stdout, stderr = await _reader(from_stdout, closing), await _reader(from_stderr, closing)
            launch = await asyncio.to_thread(prepare, sandbox_session, (server_stdin, server_stdout))
            own_temp = shared_temp(sandbox_session, temp) if isinstance(launch, SandboxedLaunch) else None
            watchdog = Watchdog(limits, temp, own_temp)
            processes = watchdog.processes
            closing.callback(_report_breach, watchdog, tail)
            await closing.enter_async_context(watchdog)
            starting = asyncio.ensure_future(launch.start(server_stderr, processes.mark))
            closing.push_async_callback(
                lambda: uncancellable(_end(launch, processes, starting, stdin, listening))
            )
            listening = asyncio.create_task(_listen(stderr, tail))
            processes.follow((await uncancellable(starting)).pid)
        closing.callback(asyncio.create_task(watchdog.watch()).cancel)
        # A child may hold the pipe open after the server itself has gone.
        exited = asyncio.ensure_future(starting.result().wait())
        exited.add_done_callback(lambda _: loop.call_later(_EXIT_SECONDS, stdout.feed_eof))
        yield Pipes(stdin, stdout)


def with_pipes(
    argv: Sequence[str], cwd: Path, pipes: PipeFds, env: Mapping[str, str], workspace: Path
) -> list[str]:
    """The command line that runs `argv` in `cwd` with the pipes as its stdin and stdout."""
    bash = find_program("bash", os.get_exec_path(env), workspace) or "/bin/bash"
    return [bash, "-pc", _PLUMBING.format(*pipes), "blitz", str(cwd), *argv]


def _report_breach(watchdog: Watchdog, tail: OutputTail) -> None:
    if watchdog.breach:
        tail.add(f"\n{watchdog.breach.explanation}".encode())


async def _reader(descriptor: int, closing: AsyncExitStack) -> asyncio.StreamReader:
    reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(descriptor, "rb", 0)
    )
    closing.callback(transport.close)
    return reader


async def _listen(stderr: asyncio.StreamReader, tail: OutputTail) -> None:
    while data := await stderr.read(2**16):
        tail.add(data)


async def _end(
    launch: Launch,
    processes: ProcessTree,
    starting: asyncio.Future[Process],
    stdin: asyncio.WriteTransport,
    listening: asyncio.Task[None],
) -> None:
    # Closing stdin is the protocol's way to ask a server to exit.
    stdin.close()
    if not starting.exception():
        process = starting.result()
        processes.follow(process.pid)
        if not await processes.gone_within(_EXIT_SECONDS):
            await processes.end()
        processes.forget()
        await launch.finish(process.returncode)
    with suppress(TimeoutError):
        await asyncio.wait_for(listening, _EXIT_SECONDS)


def without_terminal_variables(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not _TERMINAL_VARIABLE.fullmatch(name)}


class _Closable(Protocol):
    async def close(self) -> None: ...


_T = TypeVar("_T", bound=_Closable)


class ServerPool(Generic[_T]):
    def __init__(self) -> None:
        self.held: dict[str, _T] = {}
        self._users: Counter[str] = Counter()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @contextmanager
    def lend(self, key: str, make: Callable[[], _T], idle_seconds: float) -> Iterator[_T]:
        """The server for `key`, made if need be. It is closed once it has been unused for `idle_seconds`."""
        if key not in self.held:
            self.held[key] = make()
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._users[key] += 1
        try:
            yield self.held[key]
        finally:
            self._users -= Counter([key])
            if key in self.held and not self._users[key]:
                self._timers[key] = asyncio.get_running_loop().call_later(idle_seconds, self._drop, key)

    def drop_unused(self, is_outdated: Callable[[_T], bool]) -> None:
        for key, each in list(self.held.items()):
            if not self._users[key] and is_outdated(each):
                self._drop(key)

    async def close(self) -> None:
        for key in list(self.held):
            self._drop(key)
        await asyncio.gather(*self._closing)

    def _drop(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        task = asyncio.create_task(self.held.pop(key).close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
