"""What a person writes to a session."""

import asyncio
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

from blitz.errors import UsageError
from blitz.text import sendable
from blitz.transport import MAX_PROMPT_BYTES
from blitz.v1.events_pb2 import MessageQueued
from blitz.words import Sender
from blitzd.agent.mentions import attach_mentions
from blitzd.system.workspace import Shell

COMPACT = "/compact"
"""How the prompt of a compaction starts, so that lists show it for what it is."""

_ADDRESS = re.compile(r"\s*@([\w.-]*\w)[,:]?(?:\s+|\Z)")


@dataclass(frozen=True)
class Letter:
    """A message, and the warnings about what it attaches."""

    message: MessageQueued
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Writing:
    """A person's text, and data after it in which an @ means nothing."""

    text: str
    data: str = ""

    def __post_init__(self) -> None:
        if len(self.whole.encode()) > MAX_PROMPT_BYTES:
            raise UsageError("the prompt is over 8 MiB. Put the text in a file, and name the file.")
        if not self.whole.strip():
            raise UsageError("the prompt is empty. Say what to do.")

    @property
    def whole(self) -> str:
        return f"{self.text}\n\n{self.data}" if self.data else self.text

    async def letter(self, shell: Shell, agents: Container[str] = ()) -> Letter:
        address = _ADDRESS.match(self.text)
        agent = address[1].lower() if address and address[1].lower() in agents else None
        if agent and not without_address(self.whole).strip():
            raise UsageError(f"say what {agent} should do, after its name.")
        text = sendable(without_address(self.text) if agent else self.text)
        attachments, warnings = await asyncio.to_thread(attach_mentions, text, shell)
        message = MessageQueued(
            sender=Sender.USER, text=sendable(self.whole), attachments=attachments, agent=agent
        )
        return Letter(message, warnings)


def without_address(text: str) -> str:
    address = _ADDRESS.match(text)
    return text[address.end() :] if address else text
