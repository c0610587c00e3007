"""A model that answers at once, as its prompt tells it to. It runs in a process of its own."""

import asyncio
import json
import re
import socket
import time
from collections import defaultdict
from dataclasses import astuple, dataclass

from aiohttp import web

COMMANDS = {"read": "echo {}", "write": "echo {} > step.txt"}
_TOOL_RESULT = re.compile(rb'"tool_call_id"')
_PLAN = re.compile(rb"plan/([\w-]+)/(\d+)/(\w+)/(\d+)/(\d+)/(\d)")


@dataclass(frozen=True)
class Plan:
    """So many shell steps, and then a reply of so many chunks."""

    name: str
    steps: int = 0
    command: str = "read"
    chunks: int = 1
    per_second: int = 0
    gated: int = 0
    """If 1, the last reply waits until the gate of this name is opened."""

    @property
    def prompt(self):
        return "/".join(map(str, ("plan", *astuple(self))))

    @property
    def reply(self):
        return "".join(map(word, range(self.chunks)))


def word(number):
    return f"w{number}{' ' if (number + 1) % 12 else chr(10)}"


def frame(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    if finish:
        chunk["usage"] = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    return f"data: {json.dumps(chunk)}\n\n".encode() + (b"data: [DONE]\n\n" if finish else b"")


class Model:
    def __init__(self):
        self.calls = defaultdict(list)
        self.gates = defaultdict(asyncio.Event)
        self.waiting = defaultdict(lambda: asyncio.Semaphore(0))

    async def complete(self, request):
        # The body is searched and not parsed, so that a long history costs the model next to nothing.
        body = await request.read()
        name, *rest = (part.decode() for part in _PLAN.search(body).groups())
        plan = Plan(name, *(int(part) if part.isdigit() else part for part in rest))
        self.calls[name].append((time.monotonic(), len(body)))
        step = len(_TOOL_RESULT.findall(body))
        if step < plan.steps:
            arguments = json.dumps({"command": COMMANDS[plan.command].format(step)})
            function = {"name": "run_shell_command", "arguments": arguments}
            call = {"index": 0, "id": f"call_{step}", "type": "function", "function": function}
            reply = frame(role="assistant", tool_calls=[call]) + frame("tool_calls")
            return web.Response(body=reply, content_type="text/event-stream")
        if plan.gated:
            self.waiting[name].release()
            await self.gates[name].wait()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        began = time.monotonic()
        for number in range(plan.chunks):
            # Each chunk is a write of its own, as a provider's is.
            await response.write(frame(content=word(number)))
            if plan.per_second:
                await asyncio.sleep(began + (number + 1) / plan.per_second - time.monotonic())
        await response.write_eof(frame("stop"))
        return response

    async def report(self, request):
        return web.json_response(self.calls[request.match_info["name"]])

    async def until_waiting(self, request):
        for _ in range(int(request.match_info["count"])):
            await self.waiting[request.match_info["name"]].acquire()
        return web.json_response(None)

    async def open_gate(self, request):
        self.gates[request.match_info["name"]].set()
        return web.json_response(None)


def main():
    model, app = Model(), web.Application(client_max_size=2**28)
    app.router.add_post("/v1/chat/completions", model.complete)
    app.router.add_get("/calls/{name}", model.report)
    app.router.add_get("/waiting/{name}/{count}", model.until_waiting)
    app.router.add_get("/open/{name}", model.open_gate)
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=0.1)


if __name__ == "__main__":
    main()
