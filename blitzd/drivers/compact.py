"""`/compact`: summarising a session's context to make room."""

from dataclasses import dataclass

from blitz.v1.events_pb2 import MessagesDelivered, Notice, RunEnded
from blitz.words import Sender, State
from blitzd.agent.transcript import COMPACTED_TOPIC
from blitzd.drivers.converse import Converse
from blitzd.runs.lifecycle import Kind, LiveRun

COMPACT = "/compact"
"""How its prompt starts, so that lists show it for what it is. The rest says what the summary must keep."""


@dataclass(frozen=True)
class Compact:
    kind = Kind("compact", queues_prompt=False)

    converse: Converse

    async def work(self, run: LiveRun) -> RunEnded:
        """If a person has sent a message meanwhile, it goes on as a conversation."""
        transcript = run.session.transcript
        if any(entry.task_of == run.id for entry in transcript.context.entries):
            return await self.converse.work(run)
        if not any(
            isinstance(body, Notice) and body.topic == COMPACTED_TOPIC for body in await run.history()
        ):
            keep = (await run.prompt()).removeprefix(COMPACT).strip()
            if run.config.hooks:
                self.converse.loops.begin(run, (await self.converse.checkouts.open(run)).workdir)
            await self.converse.loops.compactor(run).summarize_all(keep)
        if any(message.sender == Sender.USER for message in transcript.undelivered.values()):
            return await self.converse.work(run)
        if transcript.undelivered:
            # The model reads Blitz's own messages with the next prompt.
            run.log.append(MessagesDelivered(messages=transcript.undelivered))
        return RunEnded(state=State.DONE)
