"""An editor: a client on the protocol's own SDK, with a real `blitz acp` behind it."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass

import acp
from acp import schema

from tests.support.blitz import BIN


@dataclass
class Dialog:
    """A permission request or a form, as JSON. It stays open until the test answers it."""

    params: dict
    reply: asyncio.Future

    @property
    def call(self):
        return self.params["toolCall"]

    @property
    def options(self):
        return [option["optionId"] for option in self.params["options"]]

    def choose(self, option):
        outcome = schema.AllowedOutcome(option_id=option) if option else schema.DeniedOutcome()
        self.reply.set_result(schema.RequestPermissionResponse(outcome=outcome))

    def fill_in(self, **content):
        self.reply.set_result(schema.AcceptElicitationResponse(content=content))


class Editor:
    """`agent` has the protocol's methods. The rest is about `session`, the one last opened."""

    def __init__(self, workspace, process):
        self.cwd = str(workspace)
        self.process = process
        self.session = None
        self.received = []
        """Every message, as JSON."""
        self._dialogs = asyncio.Queue()
        self._changed = asyncio.Event()
        self.agent = acp.connect_to_agent(
            self, process.stdin, process.stdout, use_unstable_protocol=True, observers=[self._observe]
        )

    # What the person does.

    async def new(self, **more):
        opened = await self.agent.new_session(**{"cwd": self.cwd, "mcp_servers": [], **more})
        self.session = opened.session_id
        return opened

    async def load(self, session):
        self.session = session
        return await self.agent.load_session(cwd=self.cwd, session_id=session, mcp_servers=[])

    def prompt(self, *blocks):
        """Sends it without being awaited. The task gives the stop reason."""
        blocks, session = (
            [schema.TextContentBlock(text=b) if isinstance(b, str) else b for b in blocks],
            self.session,
        )

        async def turn():
            return (await self.agent.prompt(session_id=session, prompt=blocks)).stop_reason

        return asyncio.create_task(turn())

    async def cancel(self):
        await self.agent.cancel(session_id=self.session)

    async def dialog(self):
        return await self._dialogs.get()

    async def quit(self):
        self.process.stdin.close()
        return await self.process.wait()

    # What the person sees.

    def updates(self, *kinds):
        told = [each["params"] for each in self.received if each.get("method") == "session/update"]
        updates = [each["update"] for each in told if each["sessionId"] == self.session]
        return [update for update in updates if update["sessionUpdate"] in kinds]

    def texts(self, kind):
        return [update["content"]["text"] for update in self.updates(kind)]

    @property
    def said(self):
        return "".join(self.texts("agent_message_chunk"))

    @property
    def heard(self):
        """The messages of other clients, and of the past."""
        return self.texts("user_message_chunk")

    @property
    def calls(self):
        """Each tool call as it now stands, with the `statuses` that it went through."""
        calls = {}
        for update in self.updates("tool_call", "tool_call_update"):
            if update["sessionUpdate"] == "tool_call":
                calls[update["toolCallId"]] = {"statuses": []}
            call = calls[update["toolCallId"]]
            call.update(update)
            if call["statuses"][-1:] != [call["status"]]:
                call["statuses"].append(call["status"])
        return list(calls.values())

    @property
    def withdrawn(self):
        """How many dialogs the agent has taken back."""
        return sum(each.get("method") == "$/cancel_request" for each in self.received)

    async def until(self, condition):
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def sees(self, text):
        await self.until(lambda: text in self.said or text in self.heard)

    # What the agent calls.

    async def session_update(self, session_id, update, **_):
        """Here so that the SDK checks each update against the schema."""

    async def request_permission(self, session_id, tool_call, options, **_):
        return await self._open({"toolCall": _json(tool_call), "options": [_json(o) for o in options]})

    async def create_elicitation(self, message, mode, **_):
        return await self._open({"message": message, **_json(mode)})

    async def _open(self, params):
        dialog = Dialog(params, asyncio.get_running_loop().create_future())
        self._dialogs.put_nowait(dialog)
        # Like many editors, this one keeps a dialog that was taken back, and may answer it late.
        while not dialog.reply.done():
            try:
                await asyncio.shield(dialog.reply)
            except asyncio.CancelledError:
                if self.process.stdin.is_closing():
                    raise
        return dialog.reply.result()

    def _observe(self, event):
        if event.direction == "incoming":
            self.received.append(event.message)
            self._changed.set()


def _json(model):
    return json.loads(model.model_dump_json(by_alias=True, exclude_none=True))


@asynccontextmanager
async def open_editor(blitz, *, forms=False):
    process = await asyncio.create_subprocess_exec(
        BIN / "blitz",
        "acp",
        env=blitz.env,
        cwd=blitz.installation.user_home,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        limit=2**26,
    )
    editor, complaints = Editor(blitz.workspace, process), asyncio.create_task(process.stderr.read())
    try:
        able = schema.ClientCapabilities.model_validate({"elicitation": {"form": {}}} if forms else {})
        editor.greeting = await editor.agent.initialize(
            protocol_version=acp.PROTOCOL_VERSION, client_capabilities=able
        )
        yield editor
    finally:
        code = await editor.quit()
        await editor.agent.close()
        print((await complaints).decode())
    assert (code, await complaints) == (0, b"")
