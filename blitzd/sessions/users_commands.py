"""Adding a command that the person ran as !COMMAND to the conversation."""

import asyncio
from pathlib import Path

from blitz.text import sendable
from blitz.v1.events_pb2 import Attachment, CommandFinished, CommandStarted, MessageQueued
from blitz.words import USERS_COMMAND, Sender
from blitzd.agent.transcript import without_middle
from blitzd.core.caller import Caller
from blitzd.masking.secrets import Secrets
from blitzd.sessions.sessions import Session

_MAX_CHARS = 30_000


async def add_users_command(session: Session, ran: CommandFinished, caller: Caller, key: str) -> None:
    workspace, checkout = Path(session.journal.records.session.workspace), session.config.checkout

    def masked() -> tuple[str, str]:
        secrets = Secrets(
            [workspace, *([Path(checkout.path)] if checkout else [])], caller.env, workspace=workspace
        )
        line, output = (
            without_middle(sendable(secrets.for_model(text)), _MAX_CHARS)
            for text in (ran.command, ran.output)
        )
        return line, output

    line, output = await asyncio.to_thread(masked)
    finished = CommandFinished(
        purpose=USERS_COMMAND, command=line, passed=ran.passed, brief=ran.brief[:80], output=output
    )
    # As an attachment, since what a command prints is data and not Blitz's own word.
    text, ran_as_data = (
        f"The user ran a command ({finished.brief}).",
        Attachment(path="command", text=f"$ {line}\n{output}"),
    )
    with session.journal.transaction():
        stored = session.journal.append(
            CommandStarted(purpose=USERS_COMMAND, command=line), finished, idempotency_key=key
        )
        session.tell_model(MessageQueued(sender=Sender.BLITZ, text=text, attachments=[ran_as_data]))
    await stored
