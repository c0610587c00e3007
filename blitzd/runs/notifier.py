"""Telling a person who has walked away that a run needs them, or has ended."""

import asyncio
import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from blitz.text import one_line
from blitz.v1.events_pb2 import RequestOpened, RunEnded, RunStateChanged
from blitz.v1.types_pb2 import Run
from blitz.words import ENDED, IN_QUEUE, LandingState, Reason
from blitzd.core.caller import Caller
from blitzd.core.events import Body
from blitzd.fs.paths import find_program
from blitzd.process.tree import marked
from blitzd.runs.tree import RunNode

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 30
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
class Notifier:
    node: RunNode
    caller: Caller
    command: str | None
    """The user's notify command. Empty for no notifications, and None for the desktop's."""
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
                    {"event": "request", "request": request.id, "message": said, **_verdict(subject.run)}
                )
            case RunStateChanged(reason=Reason.CREDENTIALS) if not run.parent:
                self._send({"event": "credentials", "message": f"{run.id} waits for its key."})
            case RunStateChanged(reason=Reason.BRANCH) if run.landing.detail not in self._obstacles:
                self._obstacles.add(run.landing.detail)
                self._send(
                    {"event": "blocked", "message": f"{subject.id} can't land yet: {run.landing.detail}."}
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
                    }
                )

    def _send(self, facts: dict[str, str]) -> None:
        run = (self.node.subject or self.node).run
        # Whoever watches a foreground run has seen it already.
        if self.command or self.node.root.run.background:
            facts |= {"run": run.id, "state": run.state, "workspace": run.workspace}
            facts |= {"landing": run.landing.state} if run.HasField("landing") else {}
            # Sent only once the event that it tells of is stored.
            notify(self.command, self.caller, facts, after=self.node.session.journal.flush)


def _verdict(run: Run) -> dict[str, str]:
    return {"verdict": run.proof.verdict, "evidence": run.proof.evidence} if run.HasField("proof") else {}


def notify(command: str | None, caller: Caller, facts: dict[str, str], after: _Step | None = None) -> None:
    facts = facts | {"message": one_line(facts["message"], 200)}
    desktop = _desktop(caller, facts["message"]) if command is None else None
    if argv := ["/bin/sh", "-c", command] if command else desktop:
        env = {**caller.env, **{f"BLITZ_NOTIFY_{name.upper()}": text for name, text in facts.items()}}
        sending = asyncio.create_task(_run(argv, env, json.dumps(facts).encode(), after))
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


async def _run(argv: Sequence[str], env: Mapping[str, str], data: bytes, after: _Step | None) -> None:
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
        logger.warning("the notify command exited %d", status)
