"""A model that answers at once, as its prompt tells it to. It runs in a process of its own."""

import asyncio
import re
import socket
import time
from collections import defaultdict
from dataclasses import astuple, dataclass

from aiohttp import web

from tests.benchmarks.wires import WIRES

COMMANDS = {"read": "echo {}", "write": "echo {} >> step.txt", "feature": "echo {1} > {1}.txt"}
_CALL = re.compile(rb'"call_step(\d+)"')
_SHELL_TOOL = re.compile(rb'"name": ?"(run_shell_command|exec_command|[Bb]ash)"')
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


def _whole(frames):
    return web.Response(body=b"".join(frames), content_type="text/event-stream")


class Model:
    def __init__(self):
        self.calls = defaultdict(list)
        self.gates = defaultdict(asyncio.Event)
        self.waiting = defaultdict(lambda: asyncio.Semaphore(0))

    async def complete(self, request):
        # The body is searched and not parsed, so that a long history costs the model next to nothing.
        body = await request.read()
        wire, tool, found = WIRES[request.match_info["api"]], _SHELL_TOOL.search(body), _PLAN.search(body)
        # A request with no tools is on the side, as for a title or a commit message.
        if not (tool and found):
            return _whole(wire.reply(["Make the change"]))
        name, *rest = (part.decode() for part in found.groups())
        plan = Plan(name, *(int(part) if part.isdigit() else part for part in rest))
        self.calls[name].append((time.monotonic(), len(body)))
        step = max(map(int, _CALL.findall(body)), default=0)
        if step < plan.steps:
            line = COMMANDS[plan.command].format(step, name)
            return _whole(wire.call(f"call_step{step + 1}", tool[1].decode(), line))
        if plan.gated:
            self.waiting[name].release()
            await self.gates[name].wait()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        began = time.monotonic()
        # Each chunk is a write of its own, as a provider's is.
        for number, frame in enumerate(wire.reply(list(map(word, range(plan.chunks))))):
            await response.write(frame)
            if plan.per_second:
                await asyncio.sleep(began + (number + 1) / plan.per_second - time.monotonic())
        await response.write_eof()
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
    app.router.add_post("/v1/{api:chat/completions|messages|responses}", model.complete)
    app.router.add_get("/calls/{name}", model.report)
    app.router.add_get("/waiting/{name}/{count}", model.until_waiting)
    app.router.add_get("/open/{name}", model.open_gate)
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=0.1)


if __name__ == "__main__":
    main()
