"""Telling a person who has walked away that a run needs them, or has ended."""

import asyncio
import json
import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from blitz.paths import Home
from blitz.text import one_line
from blitz.v1.events_pb2 import RequestOpened, RunEnded, RunStateChanged
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED, IN_QUEUE, LandingState, Reason, RequestKind
from blitzd.core.caller import Caller
from blitzd.core.errors import missing_extra
from blitzd.core.events import Body
from blitzd.fs.paths import find_program, small_text
from blitzd.process.tree import marked
from blitzd.runs.tree import RunNode
from blitzd.settings.schema import Settings

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 30
_UNANSWERED_SECONDS = 60
_NETWORK_VARIABLE = re.compile(r"(https?|all|no)_proxy|\w+_CA_BUNDLE|SSL_CERT_\w+", re.IGNORECASE)
_BY_USER = (Reason.USER, Reason.PARENT)
_ON_MACOS = [
    "-e",
    "on run argv",
    "-e",
    'display notification (item 1 of argv) with title "Blitz"',
    "-e",
    "end run",
]

_Step = Callable[[], Awaitable[object]]

_sending: set[asyncio.Task[None]] = set()


@dataclass(frozen=True)
class Channels:
    """Where the user wants to be told."""

    home: Home
    command: str | None = None
    """Their notify command. Empty for none, and None for the desktop."""
    urls: Sequence[str] = ()
    """Apprise's."""

    @classmethod
    def of(cls, home: Home, settings: Settings) -> Self:
        return cls(home, settings.blitz.notify, settings.blitz.notify_urls)


@dataclass(frozen=True)
class Notifier:
    node: RunNode
    caller: Caller
    channels: Channels
    _obstacles: set[str] = field(default_factory=set)
    """Those to its landing that it has told of."""

    def __call__(self, body: Body) -> None:
        run, subject = self.node.run, self.node.subject or self.node
        # A batch tells of its items' ends and landings in one notification, and a landing tells of its run's.
        in_batch = subject.batch and subject.batch.run.state not in ENDED
        is_landing = run.landing.state in IN_QUEUE and run.landing.run != run.id
        if in_batch and (
            isinstance(body, RunEnded) or (self.node.subject and run.landing.state == LandingState.WAITING)
        ):
            return
        match body:
            case RequestOpened(request=request):
                said = f"{request.agent} · {run.id} asks: {request.summary}"
                self._send(
                    {"event": "request", "request": request.id, "message": said, **_verdict(subject.run)},
                    "has a question" if request.kind == RequestKind.QUESTION else "needs your approval",
                )
            case RunStateChanged(reason=Reason.CREDENTIALS) if not run.parent:
                self._send(
                    {"event": "credentials", "message": f"{run.id} waits for its key."}, "waits for its key"
                )
            case RunStateChanged(reason=Reason.BRANCH) if run.landing.detail not in self._obstacles:
                self._obstacles.add(run.landing.detail)
                self._send(
                    {"event": "blocked", "message": f"{subject.id} can't land yet: {run.landing.detail}."},
                    "can't land yet",
                )
            case RunEnded() if (
                run.background and not (run.parent or is_landing) and body.reason not in _BY_USER
            ):
                proof, said = subject.run.proof, body.error or body.result
                state = run.landing.state if self.node.subject else run.state
                worth = f", {proof.verdict} ({one_line(proof.evidence, 100)})" if proof.verdict else ""
                worth = ", no changes" if subject.run.no_changes else worth
                self._send(
                    {
                        "event": "ended",
                        "message": f"{subject.id} {state}{worth}: {said}",
                        **_verdict(subject.run),
                    },
                    ", ".join(
                        filter(None, [state, "no changes" if subject.run.no_changes else proof.verdict])
                    ),
                )

    def _send(self, facts: dict[str, str], news: str) -> None:
        """`news` leaves the machine, so it holds nothing that a model, a file or a prompt said."""
        run, journal = (self.node.subject or self.node).run, self.node.session.journal
        is_watched = not self.node.root.run.background
        facts |= {"run": run.id, "state": run.state, "workspace": run.workspace}
        facts |= {"landing": run.landing.state} if run.HasField("landing") else {}

        async def is_still_news() -> bool:
            # Whoever watches a foreground run has seen it already, unless they have walked away.
            await asyncio.sleep(_UNANSWERED_SECONDS if is_watched else 0)
            await journal.flush()
            return not is_watched or facts.get("request") in journal.records.open_requests

        # Sent only once the event that it tells of is stored.
        if self.channels.command or not is_watched:
            notify(self.channels.command, self.caller, facts, after=journal.flush)
        push(self.channels, self.caller, facts, f"{run.id} {news}", is_still_news)


def _verdict(run: Run) -> dict[str, str]:
    return {"verdict": run.proof.verdict, "evidence": run.proof.evidence} if run.HasField("proof") else {}


def notify(command: str | None, caller: Caller, facts: dict[str, str], after: _Step | None = None) -> None:
    facts = facts | {"message": one_line(facts["message"], 200)}
    desktop = _desktop(caller, facts["message"]) if command is None else None
    if argv := ["/bin/sh", "-c", command] if command else desktop:
        env = {**caller.env, **{f"BLITZ_NOTIFY_{name.upper()}": text for name, text in facts.items()}}
        _in_background(_run(argv, env, json.dumps(facts).encode(), after, "the notify command exited %d"))


def push(
    channels: Channels,
    caller: Caller,
    facts: Mapping[str, str],
    title: str,
    is_due: Callable[[], Awaitable[bool]] | None = None,
) -> None:
    """Tell the user's Apprise URLs of `title`, with the way to what `facts` name."""

    async def send() -> None:
        if is_due and not await is_due():
            return
        way = await asyncio.to_thread(_way_to, channels.home, facts["run"], facts.get("request"))
        body = f"{title}, in {one_line(Path(facts['workspace']).name, 80)}.\n{way}"
        data = json.dumps({"urls": list(channels.urls), "title": f"Blitz: {title}", "body": body}).encode()
        argv = [sys.executable, "-P", "-m", "blitzd.runs.apprise_main"]
        network = {name: value for name, value in caller.env.items() if _NETWORK_VARIABLE.fullmatch(name)}
        await _run(argv, {**os.environ, **network}, data, None, "can't notify URL %d of blitz.notify_urls")

    if channels.urls and not missing_extra("notify"):
        _in_background(send())


def _way_to(home: Home, run: str, request: str | None) -> str:
    if address := small_text(home.public_url).strip():
        return "/".join(filter(None, [address, "#", run and "runs", run, request]))
    return f"blitz inbox {request}" if request else f"blitz show {run}" if run else "blitz workers list"


def _in_background(work: Coroutine[object, object, None]) -> None:
    sending = asyncio.create_task(work)
    _sending.add(sending)
    sending.add_done_callback(_sending.discard)


def _desktop(caller: Caller, message: str) -> list[str] | None:
    env = caller.env
    name = "osascript" if sys.platform == "darwin" else "notify-send"
    has_desktop = name == "osascript" or env.get("DISPLAY") or env.get("WAYLAND_DISPLAY")
    if not has_desktop or env.get("SSH_CONNECTION"):
        return None
    if not (program := find_program(name, os.get_exec_path(env), caller.workspace)):
        return None
    # A notification's summary is plain text, where its body would be read as markup.
    return [program, *_ON_MACOS, message] if name == "osascript" else [program, "-a", "Blitz", "--", message]


async def _run(
    argv: Sequence[str], env: Mapping[str, str], data: bytes, after: _Step | None, complaint: str
) -> None:
    """`complaint` is logged with a status that is not 0."""
    if after:
        await after()
    try:
        process = await asyncio.create_subprocess_exec(
            *argv,
            env=marked(env),
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        logger.warning("can't notify: %s", error)
        return
    try:
        await asyncio.wait_for(process.communicate(data), _PATIENCE_SECONDS)
    except TimeoutError:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if status := await process.wait():
        logger.warning(complaint, status)
