"""The page's WebSocket. It carries any number of calls to the public API, in Blitz's JSON.

The page is first told `{workspace}`. It sends `{id, method, request, directory}` or `{id, cancel}`, and
gets `{id, response}` for each response and then `{id, error}`, whose error is null if there was none.
Two methods are the bridge's own: `Ping`, and `Submit`, which takes a line that starts with / or !.
"""

import asyncio
import json
import os
from base64 import b64encode
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from aiohttp import WSMsgType, web
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from blitz.errors import BlitzError, UsageError
from blitz.text import parse_duration
from blitz.v1.agent_service_pb2 import GetAgentFileResponse
from blitzctl.connection.aio import AsyncClient
from blitzctl.connection.caller import new_key, this_caller
from blitzctl.render.json import as_dict
from blitzctl.session import SessionHandle
from blitzctl.web.box import submit_line

# Client attribute -> (service, methods that the page may call). Keys, trust and settings are left out.
_METHODS = {
    "agents": (
        "Agent",
        "ListAgents GetAgent CreateAgent UpdateAgent PinAgent ResolveTools GetAgentFile UpdateAgentFile",
    ),
    "landings": ("Landing", "StartLandings"),
    "models": ("Model", "ListModels"),
    "permissions": ("Permission", "ListRules"),
    "requests": ("Request", "AnswerRequest"),
    "runs": ("Run", "StartRun GetRun WatchOverview SendMessage StopRun ResumeRun"),
    "sessions": ("Session", "WatchSession ConfigureSession GetOutlook"),
    "skills": ("Skill", "ListSkills"),
    "spend": ("Spend", "ListSpend"),
    "tools": ("Tool", "ListTools"),
    "workers": ("Worker", "ListWorkers"),
    "worktrees": (
        "Worktree",
        "ListWorktrees DiffWorktree MergeWorktree RemoveWorktree RestoreWorktree ReviewWorktree",
    ),
}

# Room for a prompt that is over its limit, so that the daemon can say so.
_MAX_MESSAGE_BYTES = 64 * 2**20
# Proxies close a connection that is silent for a minute.
_HEARTBEAT_SECONDS = 25
_REVOKED = 4403


@cache
def methods() -> dict[str, tuple[str, MethodDescriptor]]:
    """Name of a method that the page may call -> (client attribute of its service, descriptor)."""
    found: dict[str, tuple[str, MethodDescriptor]] = {}
    for attribute, (service, names) in _METHODS.items():
        file = import_module(f"blitz.v1.{service.lower()}_service_pb2").DESCRIPTOR
        described = file.services_by_name[f"{service}Service"].methods_by_name
        found |= {name: (attribute, described[name]) for name in names.split()}
    return found


@dataclass
class Bridge:
    """One open page, with a client of its own."""

    client: AsyncClient
    workspace: Path
    is_admitted: Callable[[], bool]
    """Asked before anything is taken or sent, since its device may be revoked at any time."""
    socket: web.WebSocketResponse = field(
        default_factory=lambda: web.WebSocketResponse(
            max_msg_size=_MAX_MESSAGE_BYTES, compress=False, heartbeat=_HEARTBEAT_SECONDS
        )
    )
    _calls: dict[int, asyncio.Task[None]] = field(default_factory=dict)

    async def serve(self, request: web.Request) -> None:
        await self.socket.prepare(request)
        watching = asyncio.create_task(self._close_once_revoked())
        try:
            await self._send({"workspace": str(self.workspace)})
            async for message in self.socket:
                if message.type is WSMsgType.TEXT and self.is_admitted():
                    self._start_or_cancel(json.loads(message.data))
        finally:
            for call in (watching, *self._calls.values()):
                call.cancel()

    async def _close_once_revoked(self) -> None:
        while self.is_admitted():  # Another process revokes it, by deleting a file.
            await asyncio.sleep(1)
        await self.socket.close(code=_REVOKED)

    def _start_or_cancel(self, asked: dict[str, Any]) -> None:
        call_id = asked["id"]
        if call_id in self._calls:
            self._calls[call_id].cancel()
        elif not asked.get("cancel"):
            self._calls[call_id] = asyncio.create_task(self._answer(asked))
            self._calls[call_id].add_done_callback(lambda _: self._calls.pop(call_id))

    async def _answer(self, asked: dict[str, Any]) -> None:
        error = None
        try:
            async with aclosing(self._responses(asked)) as responses:
                async for response in responses:
                    await self._send({"id": asked["id"], "response": response})
        except BlitzError as failure:
            error = {"status": failure.status, "message": str(failure)}
        except Exception as failure:
            # Always answer, or the page would wait for ever.
            error = {"status": "INTERNAL", "message": f"`blitz ui` failed: {failure!r}. Load the page again."}
        await self._send({"id": asked["id"], "error": error})

    async def _responses(self, asked: dict[str, Any]) -> AsyncGenerator[dict[str, Any]]:
        name, fields = asked.get("method"), asked.get("request") or {}
        # Path.expanduser would raise at an unknown user.
        directory = Path(os.path.expanduser(asked.get("directory") or self.workspace))  # noqa: PTH111
        if name == "Ping":
            return
        if name == "Submit":
            yield await submit_line(
                SessionHandle(self.client, this_caller(directory), fields["session"]), fields["text"]
            )
            return
        if name not in methods():
            raise UsageError(f"the page may not call {name}.")
        service, described = methods()[name]
        method = getattr(getattr(self.client, service), described.name)
        request = _request(described, fields, directory)
        if not described.server_streaming:
            yield _as_json(await self.client.call(method, request))
            return
        async with aclosing(self.client.stream(method, request)) as responses:
            async for response in responses:
                yield _as_json(response)

    async def _send(self, message: dict[str, Any]) -> None:
        with suppress(ConnectionError):
            if self.is_admitted():
                await self.socket.send_str(json.dumps(message))


def _as_json(response: Message) -> dict[str, Any]:
    """Blitz's JSON leaves bytes out, and the page needs those of an agent's file to mend it."""
    if isinstance(response, GetAgentFileResponse):
        return {
            "path": response.path,
            "digest": response.digest,
            "content": b64encode(response.content).decode(),
        }
    return as_dict(response)


def _request(method: MethodDescriptor, fields: dict[str, Any], directory: Path) -> Message:
    """Build a request from the page's JSON, with this process's environment. A timeout may be like `30m`."""
    request: Any = GetMessageClass(method.input_type)()
    try:
        if isinstance(typed := fields.get("limits", {}).get("timeout_seconds"), str):
            fields["limits"]["timeout_seconds"] = parse_duration(typed)
        ParseDict(fields, request)
    except (ParseError, ValueError) as error:
        raise UsageError(f"{str(error).splitlines()[0].rstrip('.')}.") from None
    if "caller" in method.input_type.fields_by_name:
        request.caller.CopyFrom(this_caller(directory))
    if "idempotency_key" in method.input_type.fields_by_name:
        request.idempotency_key = new_key()
    return request  # type: ignore[no-any-return]
